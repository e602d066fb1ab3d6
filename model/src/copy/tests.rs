use serde_json::json;

use super::*;
use crate::{
    api::Deletion,
    identity::HubId,
    marks::Owner,
    order::Disposal,
    removal::{self, RemovalStep},
    render::HubAddition,
    testing::{config_map, web},
};

fn with_owner<T>(test: impl FnOnce(Owner<'_>) -> T) -> T {
    test(Owner { hub: &HubId::parse("hub1").unwrap(), object: &web() })
}

fn removal_step(owner: Owner<'_>, disposal: Disposal, live: &Observed) -> RemovalStep {
    removal::removal_step(owner, &Deletion::default(), live, disposal, None)
}

fn resource(manifest: Value) -> Resource {
    Resource::new(manifest, Some("shop")).unwrap()
}

/// `wanted` as a server holds it, where our field manager owns `fields` and the marks.
fn stored(wanted: &Resource, mut fields: Value) -> Value {
    let mut live =
        with_owner(|owner| patches::marked(owner, &wanted.id, wanted.stored_form(), Some(wanted.digest), None));
    fields["f:metadata"] = json!({"f:labels": {"f:fleetsync.dev/hub": {}}});
    live["metadata"]["managedFields"] = json!([{"manager": "fleetsync", "operation": "Apply", "fieldsV1": fields}]);
    live
}

fn changed(live: &Value, patch: Value) -> Value {
    let mut live = live.clone();
    json_patch::merge(&mut live, &patch);
    live
}

#[test]
fn marks_keep_their_stored_form() {
    let body = stored(&resource(config_map("x")), json!({}));
    assert_eq!(body["metadata"]["labels"], json!({"fleetsync.dev/hub": "hub1"}));
    assert_eq!(
        body["metadata"]["annotations"],
        json!({
            "fleetsync.dev/owners": "FederatedObject/shop/web",
            "fleetsync.dev/copy": "/ConfigMap/shop/x",
            "fleetsync.dev/content": "7e9a33e2d4b0af2455786a9ece33a44d",
        })
    );
}

#[test]
fn only_a_copy_marked_for_this_hub_owner_and_resource_is_changed_or_deleted() {
    let wanted = resource(config_map("x"));
    let ours = stored(&wanted, json!({"f:data": {"f:a": {}}}));
    with_owner(|owner| {
        assert_eq!(apply_step(owner, &Apply::default(), &wanted, &Observed::new(&ours), None), ApplyStep::InSync);
        assert!(matches!(removal_step(owner, Disposal::Delete, &Observed::new(&ours)), RemovalStep::Delete(_)));
        for (metadata, named) in [
            (json!({"labels": null}), "does not carry"),
            (json!({"annotations": null}), "does not carry"),
            (json!({"name": "marks-were-copied"}), "does not carry"),
            (json!({"labels": {"fleetsync.dev/hub": "hub2"}}), "hub2"),
            (
                json!({"annotations": {"fleetsync.dev/owners": "FederatedObject/shop/web2", "fleetsync.dev/content": null}}),
                "shop/web2",
            ),
        ] {
            let live = Observed::new(&changed(&ours, json!({"metadata": metadata})));
            let step = apply_step(owner, &Apply::default(), &wanted, &live, None);
            assert!(matches!(&step, ApplyStep::Blocked(failure) if failure.message.contains(named)), "{step:?}");
            for disposal in [Disposal::Delete, Disposal::Keep, Disposal::Orphan] {
                assert_eq!(removal_step(owner, disposal, &live), RemovalStep::Forget, "{metadata}");
            }
        }
    });
}

#[test]
fn a_kept_copy_can_be_taken_back_and_an_orphan_cannot() {
    let wanted = resource(config_map("x"));
    let ours = stored(&wanted, json!({"f:data": {"f:a": {}}}));
    with_owner(|owner| {
        let after = |disposal| match removal_step(owner, disposal, &Observed::new(&ours)) {
            RemovalStep::Leave(patch) => Observed::new(&changed(&ours, patch.0)),
            other => panic!("{other:?}"),
        };
        assert_eq!(removal_step(owner, Disposal::Delete, &after(Disposal::Keep)), RemovalStep::Forget);
        assert_eq!(apply_step(owner, &Apply::default(), &wanted, &after(Disposal::Keep), None), ApplyStep::Join);
        assert!(matches!(
            apply_step(owner, &Apply::default(), &wanted, &after(Disposal::Orphan), None),
            ApplyStep::Blocked(_)
        ));
    });
}

#[test]
fn a_normalised_value_is_not_drift_and_a_lost_field_is() {
    let container = json!({"name": "c", "cpu": "1000m", "env": [], "ports": [{"containerPort": 80}]});
    let wanted = resource(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": {"containers": [container], "free": {"size": 1}}}),
    );
    let port = json!({r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}});
    let fields = |container: Value, free: Value| json!({"f:spec": {"f:containers": {r#"k:{"name":"c"}"#: container}, "f:free": free}});
    let served = |fields: Value, size: i32| {
        let container =
            json!({"name": "c", "cpu": "1", "defaulted": true, "ports": [{"containerPort": 80, "protocol": "TCP"}]});
        changed(
            &stored(&wanted, fields),
            json!({"spec": {"containers": [{"name": "injected"}, container], "free": {"size": size}}}),
        )
    };
    let whole = json!({".": {}, "f:name": {}, "f:cpu": {}, "f:ports": port});
    let intact = served(fields(whole.clone(), json!({".": {}, "f:size": {}})), 1);
    let container = json!({"name": "c", "cpu": "1", "ports": [{"containerPort": 80}]});
    let ours = changed(&wanted.stored_form(), json!({"spec": {"containers": [container]}}));
    assert_eq!(Observed::new(&intact).applied, Digest::of(&ours));
    // Nobody owns an empty `env`.
    assert_eq!(drift(&wanted, &[], &intact), Drift::Possible);
    assert_eq!(drift(&wanted, &["/spec/containers/0/env".into()], &intact), Drift::None);

    let accepted = Accepted { content: wanted.digest, applied: Observed::new(&intact).applied };
    let step = |live: &Value, accepted| {
        with_owner(|owner| apply_step(owner, &Apply::default(), &wanted, &Observed::new(live), accepted))
    };
    assert_eq!(step(&intact, None), ApplyStep::Compare);
    assert_eq!(step(&intact, Some(accepted)), ApplyStep::InSync);
    for drifted in [
        served(fields(changed(&whole, json!({"f:cpu": null})), json!({"f:size": {}})), 1),
        served(fields(changed(&whole, json!({"f:ports": null})), json!({"f:size": {}})), 1),
        served(fields(whole, json!({})), 2),
        changed(&intact, json!({"metadata": {"managedFields": null}})),
    ] {
        assert_eq!(drift(&wanted, &[], &drifted), Drift::Certain, "{drifted}");
        assert_eq!(step(&drifted, Some(accepted)), ApplyStep::Compare);
    }
}

#[test]
fn a_sidecar_of_the_hubs_is_sent_only_to_a_copy_that_has_it() {
    let containers = json!([{"name": "sidecar"}, {"name": "app"}]);
    let pod = resource(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": {"containers": containers}}),
    );
    let wanted =
        pod.with_hub_additions(&[HubAddition { path: "/spec/containers/0".into(), value: containers[0].clone() }]);
    for sent in [json!([{"name": "app"}]), containers] {
        let owned =
            Value::from_iter(sent.as_array().unwrap().iter().map(|key| (format!("k:{key}"), json!({"f:name": {}}))));
        let live = changed(
            &stored(&wanted, json!({"f:spec": {"f:containers": owned}})),
            json!({"spec": {"containers": sent}}),
        );
        assert_eq!(ignore::body(&wanted, &[], Some(&live))["spec"]["containers"], sent);
        assert_eq!(drift(&wanted, &[], &live), Drift::None);
    }
}
