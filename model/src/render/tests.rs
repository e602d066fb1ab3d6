use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::{
    identity::ObjectKind,
    testing::{config_map, fleet, from_json, seeded, web},
};

fn template(owner: &ObjectId, manifests: Value, overrides: Value) -> Result<Template, Failure> {
    Template::new(
        owner,
        from_json(json!({"manifests": manifests, "overrides": overrides, "placement": {"all": true}})),
        &[],
    )
}

fn render(cluster: &str, manifests: Value, overrides: Value) -> Result<Vec<Value>, Failure> {
    let rendered =
        template(&web(), manifests, overrides)?.render(&fleet()[cluster].facts, &mut Meter::new(u64::MAX))?;
    Ok(rendered.iter().map(|resource| resource.stored_form()).collect())
}

fn named(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", "namespace": "shop"}})
}

fn pod(containers: Value) -> Value {
    json!([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}}])
}

#[test]
fn overrides_apply_in_order_to_the_clusters_they_pick() {
    let overrides = json!([
        {"merge": {"data": {"a": "all", "host": "web.${cluster.values.domain}"}}},
        {"clusters": ["a"], "jsonPatch": [{"op": "replace", "path": "/data/a", "value": "${cluster.labels.env}"}]},
        {"selector": {"matchLabels": {"env": "test"}}, "merge": {"data": {"host": null, "${cluster.name}": "key"}}},
        {"clusters": [], "omit": true},
    ]);
    for (cluster, data) in [
        ("a", json!({"a": "prod", "host": "web.a.example.com"})),
        ("b", json!({"a": "all", "b": "key"})),
        ("c", json!({"a": "all", "host": "web.c.example.com"})),
    ] {
        assert_eq!(render(cluster, json!([config_map("x")]), overrides.clone()).unwrap()[0]["data"], data);
    }
}

#[test]
fn omit_drops_its_target_whatever_else_would_fail_on_it() {
    let overrides = json!([
        {"target": {"name": "x"}, "jsonPatch": [{"op": "remove", "path": "/missing"}]},
        {"target": {"kind": "ConfigMap", "name": "x"}, "omit": true},
        {"target": {"name": "y"}, "omit": false},
    ]);
    let rendered = render("a", json!([config_map("x"), config_map("y")]), overrides).unwrap();
    assert_eq!(rendered.iter().map(|body| &body["metadata"]["name"]).collect::<Vec<_>>(), ["y"]);
}

#[test]
fn lists_merge_by_name_only_when_names_identify_their_items() {
    let base = json!([{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]);
    let twice = json!([{"name": "v", "path": "/1"}, {"name": "v", "path": "/2"}]);
    for (before, patch, after) in [
        (
            &base,
            json!([{"name": "b", "image": "2"}]),
            json!([{"name": "a", "image": "1"}, {"name": "b", "image": "2"}]),
        ),
        (
            &base,
            json!([{"name": "a", "$patch": "delete"}, {"name": "c"}]),
            json!([{"name": "b", "image": "1"}, {"name": "c"}]),
        ),
        (&base, json!([]), json!([])),
        (&base, twice.clone(), twice.clone()),
        (&json!(["x"]), json!(["y"]), json!(["y"])),
    ] {
        let overrides = json!([{"merge": {"spec": {"containers": patch}}}]);
        assert_eq!(render("a", pod(before.clone()), overrides).unwrap()[0]["spec"]["containers"], after);
    }
}

#[test]
fn a_merge_by_name_into_items_that_names_do_not_identify_is_an_error() {
    for before in
        [json!([{"name": "v", "path": "/1"}, {"name": "v", "path": "/2"}]), json!([{"name": "v"}, {"port": 80}])]
    {
        let overrides = json!([{"merge": {"spec": {"containers": [{"name": "w"}]}}}]);
        let failure = render("a", pod(before), overrides).unwrap_err();
        assert!(failure.message.starts_with("spec.overrides[0].merge: spec.containers: "), "{failure}");
    }
}

#[test]
fn only_cluster_variables_in_overrides_are_expanded() {
    let mut manifest = config_map("x");
    manifest["data"]["a"] = json!("${cluster.name}");
    let text = "${HOME} ${cluster.other} $${cluster.name} ${cluster.${cluster.name}} ${cluster.name";
    let rendered = render("a", json!([manifest]), json!([{"merge": {"data": {"b": text}}}])).unwrap();
    assert_eq!(
        rendered[0]["data"],
        json!({"a": "${cluster.name}", "b": "${HOME} ${cluster.other} $a ${cluster.a} ${cluster.name"})
    );
}

#[test]
fn a_failing_override_names_its_field_and_renders_nothing() {
    let patch = |op: &str, path: &str| json!({"jsonPatch": [{"op": op, "path": path, "value": "hunter2"}]});
    let doubling: Vec<_> =
        (0..60).map(|n| json!({"op": "copy", "from": "/data", "path": format!("/data/{n}")})).collect();
    let nesting = (0..120).flat_map(|_| {
        [
            json!({"op": "add", "path": "/x", "value": {}}),
            json!({"op": "move", "from": "/data", "path": "/x/y"}),
            json!({"op": "move", "from": "/x", "path": "/data"}),
        ]
    });
    for (rule, text) in [
        (patch("replace", "/data/missing"), ".jsonPatch[0]: /data/missing does not exist"),
        (patch("test", "/data/a"), ".jsonPatch[0]: /data/a: value did not match"),
        (patch("add", "/data/~x"), ".jsonPatch[0]: path and from must be JSON Pointers"),
        (patch("replace", "/metadata/name"), "cannot change a resource's"),
        (patch("replace", "/metadata/namespace"), "cannot change a resource's"),
        (patch("replace", "/metadata"), "metadata.name is missing"),
        (patch("add", "/metadata/labels"), "metadata.labels must be a map"),
        (json!({"merge": {"kind": "Secret"}}), "cannot change a resource's"),
        (json!({"merge": {"apiVersion": "other/v1"}}), "cannot change a resource's"),
        (json!({"merge": {"metadata": {"labels": {"fleetsync.dev/hub": "x"}}}}), "cannot set fleetsync's marks"),
        (json!({"merge": {"data": {"a": "${cluster.labels.env}"}}}), ".merge: ${cluster.labels.env} is not set"),
        (json!({"target": {"kind": "configmap"}, "omit": true}), ".target: no manifest matches"),
        (json!({"jsonPatch": doubling}), "would exceed 3 MiB"),
        (json!({"jsonPatch": nesting.collect::<Vec<_>>()}), "more than 100 levels"),
    ] {
        let failure = render("c", json!([config_map("x")]), json!([rule])).unwrap_err();
        assert_eq!(failure.reason, Reason::OverrideFailed, "{failure}");
        assert!(failure.message.starts_with("spec.overrides[0]") && failure.message.contains(text), "{failure}");
        assert!(!failure.message.contains("hunter2"), "{failure}");
    }
}

#[test]
fn an_invalid_spec_names_its_field() {
    let with = |pointer: &str, value: Value| {
        let mut manifest = named("v1", "ConfigMap");
        *manifest.pointer_mut(pointer).unwrap() = value;
        json!([manifest])
    };
    for (manifests, overrides, start) in [
        (
            json!([config_map("x"), config_map("x")]),
            json!([]),
            "spec.manifests[1]: ConfigMap shop/x is already spec.manifests[0]",
        ),
        (json!(["text"]), json!([]), "spec.manifests[0]: apiVersion is missing"),
        (with("/apiVersion", json!("../v1")), json!([]), "spec.manifests[0]: apiVersion must"),
        (with("/metadata/name", json!("a/status")), json!([]), "spec.manifests[0]: metadata.name must"),
        (with("/metadata/namespace", json!("other")), json!([]), "spec.manifests[0]: metadata.namespace must be shop"),
        (with("/metadata/namespace", json!(7)), json!([]), "spec.manifests[0]: metadata.namespace is not"),
        (with("/kind", json!("Namespace")), json!([]), "spec.manifests[0]: kind Namespace is cluster-scoped"),
        (json!([]), json!([{}]), "spec.overrides[0]: give exactly one"),
        (json!([]), json!([{"selector": {}, "omit": true}]), "spec.overrides[0]: an empty selector"),
        (json!([]), json!([{"target": {}, "omit": true}]), "spec.overrides[0]: target is empty"),
        (
            json!([]),
            json!([{"jsonPatch": [{"op": "add", "path": "/a"}]}]),
            "spec.overrides[0]: jsonPatch[0].value is missing",
        ),
    ] {
        let failure = template(&web(), manifests, overrides).unwrap_err();
        assert!(failure.reason == Reason::InvalidSpec && failure.message.starts_with(start), "{failure}");
    }
}

#[test]
fn resources_come_in_kind_order() {
    let expected = [
        ("v1", "Namespace"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        ("v1", "ServiceAccount"),
        ("v1", "Secret"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding"),
        ("apps/v1", "Deployment"),
        ("example.com/v1", "Widget"),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ];
    let manifests = expected.iter().rev().map(|(api_version, kind)| named(api_version, kind)).collect();
    let owner = ObjectId::new(ObjectKind::Cluster, None, "base");
    let base = template(&owner, manifests, json!([])).unwrap().base;
    assert!(base.iter().map(|resource| &*resource.id.kind).eq(expected.map(|(_, kind)| kind)));
    assert_eq!(base[0].id.namespace, None);
}

#[test]
fn an_export_from_a_cluster_renders_as_its_author_wrote_it() {
    let mut export = config_map("x");
    export["status"] = json!({});
    export["metadata"] = json!({
        "name": "x", "namespace": "shop", "uid": "1", "resourceVersion": "2", "creationTimestamp": null,
        "ownerReferences": [{}], "labels": {"fleetsync.dev/hub": "other"},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    });
    assert_eq!(render("a", json!([export]), json!([])), render("a", json!([config_map("x")]), json!([])));
}

#[test]
fn string_data_is_folded_into_data_after_overrides() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "x"}, "data": {"a": "", "b": "Yg=="}, "stringData": {"a": "x"}});
    let overrides = json!([{"jsonPatch": [{"op": "replace", "path": "/stringData/a", "value": "${cluster.name}"}]}]);
    let rendered = render("a", json!([secret]), overrides).unwrap();
    assert_eq!((&rendered[0]["data"], &rendered[0]["stringData"]), (&json!({"a": "YQ==", "b": "Yg=="}), &Value::Null));
}

fn any_json() -> impl Strategy<Value = Value> {
    let key = "name|metadata|kind|namespace|labels|data|a";
    let leaf = prop_oneof![
        Just(Value::Null),
        (0..3).prop_map(Value::from),
        r"x|y|\$\{cluster\.(name|values\.no)\}?".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_override_changes_identity_or_panics(
        value in any_json(),
        op in "add|replace|remove|test",
        path in "(/(metadata|name|namespace|labels|kind|data|a|0|-)){1,3}",
    ) {
        let merge = json!({"merge": {"metadata": value, "data": value}});
        for rule in [merge, json!({"jsonPatch": [{"op": op, "path": path, "value": value}]})] {
            let template = template(&web(), json!([config_map("x")]), json!([rule])).unwrap();
            match template.render(&fleet()["a"].facts, &mut Meter::new(u64::MAX)) {
                Ok(rendered) => {
                    prop_assert_eq!(&rendered[0].id, &template.base[0].id);
                    prop_assert_eq!(&rendered[0].body()["metadata"]["namespace"], "shop");
                }
                Err(failure) => prop_assert_eq!(failure.reason, Reason::OverrideFailed),
            }
        }
    }

    #[test]
    fn merging_twice_equals_merging_once(mut target in any_json(), patch in any_json()) {
        if merge::merge(&mut target, &patch).is_ok() {
            let once = target.clone();
            prop_assert!(merge::merge(&mut target, &patch).is_ok());
            prop_assert_eq!(target, once);
        }
    }

    #[test]
    fn a_merge_finds_its_container_in_any_order(names in Just(vec!["a", "b", "c", "d"]).prop_shuffle()) {
        let containers = |c_image| names.iter().map(|&name| json!({"name": name, "image": if name == "c" { c_image } else { "old" }})).collect::<Value>();
        let overrides = json!([{"merge": {"spec": {"containers": [{"name": "c", "image": "new"}]}}}]);
        prop_assert_eq!(&render("a", pod(containers("old")), overrides).unwrap()[0]["spec"]["containers"], &containers("new"));
    }

    #[test]
    fn a_variable_yields_its_text_exactly(text in r"(\$\{cluster\.name\}|[$\{\}a-zé])*") {
        let cluster = Facts { values: Some([("v".into(), text.clone())].into()), ..Facts::clone(&fleet()["a"].facts) };
        prop_assert_eq!(expand_text("<${cluster.values.v}>", &cluster), Ok(format!("<{text}>")));
    }
}
