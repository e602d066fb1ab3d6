//! The running operator, a restarted one and `diff` agree on what has drifted.

use fastrand::Rng;

use crate::support::*;

/// A field, and the values that a manifest or a change on the member may give it besides null.
type Field = (&'static str, Vec<Value>);

fn kinds(group: &str) -> Vec<(Value, Vec<Field>)> {
    let map = || vec![json!({}), json!({"a": ""}), json!({"a": null}), json!({"a": "eA"}), json!({"b": "eQ"})];
    let env = |value: Value| json!([{"name": "A", "value": value}]);
    let metadata = || [("/metadata/labels", map()), ("/metadata/annotations", map())];
    let in_pod = vec![
        ("/spec/template/spec/hostNetwork", vec![json!(false), json!(true)]),
        ("/spec/minReadySeconds", vec![json!(0), json!(5)]),
        ("/spec/template/spec/priorityClassName", vec![json!(""), json!("high")]),
        ("/spec/template/spec/nodeSelector", map()),
        ("/spec/template/metadata/annotations", map()),
        ("/spec/template/spec/tolerations", vec![json!([]), json!([{"operator": "Exists"}])]),
        ("/spec/template/spec/imagePullSecrets", vec![json!([]), json!([{"name": "a"}])]),
        ("/spec/template/spec/securityContext", vec![json!({}), json!({"runAsUser": 0}), json!({"runAsUser": 1})]),
        ("/spec/template/spec/containers/0/args", vec![json!([]), json!([""]), json!(["a"])]),
        ("/spec/template/spec/containers/0/env", vec![json!([]), env(json!("")), env(Value::Null), env(json!("a"))]),
    ];
    let encoded =
        vec![json!({}), json!({"a": ""}), json!({"a": null}), json!({"a": "eA=="}), json!({"a": null, "b": "eQ=="})];
    let anything = || [map(), vec![json!([]), json!([1]), json!(0), json!(false), json!("")]].concat();
    vec![
        (deployment("", "app"), in_pod.clone()),
        (deployment("", "app"), in_pod),
        (resource("v1", "ConfigMap", "", json!({})), [vec![("/data", map())], metadata().into()].concat()),
        (resource("v1", "Secret", "", json!({})), vec![("/data", encoded.clone()), ("/stringData", encoded)]),
        (widget(group, "v1", json!({})), vec![("/spec/one", anything()), ("/spec/two", anything())]),
    ]
}

fn set(resource: &mut Value, (path, values): &Field, rng: &mut Rng) {
    let (parent, key) = path.rsplit_once('/').unwrap();
    resource.pointer_mut(parent).unwrap()[key] = values.get(rng.usize(..=values.len())).cloned().unwrap_or_default();
}

fn named(manifest: &Value, name: String) -> Value {
    with(manifest.clone(), json!({"metadata": {"name": name}}))
}

/// Without what differs between two copies of one manifest.
fn content(mut live: Value) -> Value {
    let mut metadata = live["metadata"].take();
    for list in ["labels", "annotations"] {
        metadata[list].as_object_mut().unwrap().retain(|key, _| !key.starts_with("fleetsync.dev/"));
    }
    json!([metadata["labels"], metadata["annotations"], live])
}

struct Case {
    manifest: Value,
    field: Field,
    change_seed: u64,
}

impl Case {
    /// As `kubectl edit` would. The server may refuse the value, which leaves the copy as it is.
    async fn change(&self, member: Server<'_>, copy: &Value) -> Value {
        let mut live = member.get(copy).await;
        let marks = live["metadata"].clone();
        set(&mut live, &self.field, &mut Rng::with_seed(self.change_seed));
        for list in ["labels", "annotations"] {
            let ours = marks[list].as_object().unwrap().iter().filter(|(key, _)| key.starts_with("fleetsync.dev/"));
            ours.for_each(|(key, mark)| live["metadata"][list][key] = mark.clone());
        }
        _ = member.replace(&live).await;
        member.get(copy).await
    }
}

#[test]
fn whatever_a_restart_repairs_the_running_operator_repairs_and_diff_shows() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let (a, group) = (stage.on("a"), stage.group());
        let mut crd = widget_crd(&group, "v1", &[]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        a.install(&crd).await;
        a.create_namespace().await;
        stage.join("a").await;
        let mut cases = Vec::new();
        for seed in seeds(1..=100) {
            let mut rng = Rng::with_seed(seed);
            let (mut manifest, fields) = rng.choice(kinds(&group)).unwrap();
            let field = rng.choice(&fields).unwrap().clone();
            set(&mut manifest, &field, &mut rng);
            set(&mut manifest, rng.choice(&fields).unwrap(), &mut rng);
            let copies = ["live", "cold"].map(|when| named(&manifest, format!("{when}-{seed}")));
            if a.dry_run(&copies[0]).await.is_ok() {
                cases.push((Case { manifest, field, change_seed: rng.u64(..) }, copies));
            }
        }
        let operator = stage.operator("members.timeout = '1m'\nhealth.failure_threshold = 100");
        let object = stage.federate("all", spec(&["a"], cases.iter().flat_map(|(_, copies)| copies.clone()))).await;
        stage.hub().until(&object, |live| verdict(live, "Applied") == "True/Applied").await;
        let file = stage.file(&[&object]);
        let diff = async || stage.fleetsync(&["diff", "-f", &file]).await;

        for (case, [live, _]) in &cases {
            case.change(a, live).await;
        }
        until("the running operator's repairs", diff, |found| found.success).await;
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let mut before = Vec::new();
        for (case, [live, cold]) in &cases {
            before.push((a.get(live).await, case.change(a, cold).await));
        }
        let shown = diff().await.stdout;
        let operator = stage.operator("members.timeout = '1m'\nhealth.failure_threshold = 100");
        operator.until_metric("dispatches_total", |passes| passes >= 1.0).await;
        until("the restarted operator's repairs", diff, |found| found.success).await;

        let mut repairs = 0;
        for ((case, [live, cold]), (live_before, drifted)) in cases.iter().zip(before) {
            let (name, about) =
                (cold["metadata"]["name"].as_str().unwrap(), format!("{} of {}", case.field.0, case.manifest));
            let (live, cold) = (a.get(live).await, a.get(cold).await);
            assert_eq!(live, live_before, "the restart wrote to the twin of {name}: {about}");
            assert_eq!(content(live), content(cold.clone()), "{name}: {about}");
            let is_repaired = content(cold) != content(drifted);
            assert_eq!(shown.contains(&format!("/{name}\n")), is_repaired, "is {name} in the diff? {about}");
            repairs += usize::from(is_repaired);
        }
        assert!(repairs * 5 > cases.len() && repairs < cases.len(), "{repairs} of {} were repaired", cases.len());
    });
}

#[test]
fn a_change_to_an_empty_value_is_reported_and_so_is_its_undoing() {
    run(async {
        let stage = Stage::shared().await;
        let host_network = |on: bool| json!({"spec": {"template": {"spec": {"hostNetwork": on}}}});
        let web = with(deployment("web", "app"), host_network(false));
        let object =
            stage.federate("web", with(spec(&["a"], [web.clone()]), json!({"apply": {"mode": "ReportDrift"}}))).await;
        let settings = stage
            .federate(
                "settings",
                with(spec(&["a"], [config_map("settings", "")]), json!({"apply": {"mode": "ReportDrift"}})),
            )
            .await;
        stage.until_ready(&object).await;
        stage.on("a").patch(&web, host_network(true)).await;
        stage.hub().until(&object, |live| live["status"]["drifted"].to_string().contains("/hostNetwork")).await;

        stage.until_ready(&settings).await;
        for (value, expected) in [("one", json!("\"one\"")), ("two", json!("\"two\"")), ("", Value::Null)] {
            stage.on("a").patch(&config_map("settings", ""), json!({"data": {"key": value}})).await;
            stage.hub().until(&settings, |live| live["status"]["drifted"][0]["memberValue"] == expected).await;
        }
    });
}

#[test]
fn an_injected_ca_outlasts_an_edit_and_a_restart() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, operator) = (stage.on("a"), stage.operator(""));
        stage.join("a").await;
        // It has no rules, so nothing calls it.
        let webhook = |ca: &str, seconds: u8| {
            let hook = json!({"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": seconds,
                "clientConfig": {"service": {"namespace": "none", "name": "none"}, "caBundle": ca}});
            resource(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                &stage.namespace,
                json!({"webhooks": [hook]}),
            )
        };
        let object = stage.federate_cluster_wide(spec(&["a"], [webhook("", 1)])).await;
        stage.until_ready(&object).await;
        a.patch(&webhook("", 1), json!({"webhooks": webhook("Y2E=", 1)["webhooks"]})).await;
        operator.end(Signal::KILL).await;
        let (writes, operator) = (a.audited(), stage.operator(""));
        operator.until_metric("dispatches_total", |passes| passes >= 1.0).await;
        assert_eq!(a.audited(), writes);
        stage.edit(&object, json!({"manifests": [webhook("", 2)]})).await;
        let edited = a.until(&webhook("", 2), |live| live["webhooks"][0]["timeoutSeconds"] == 2).await;
        assert_eq!(edited["webhooks"][0]["clientConfig"]["caBundle"], "Y2E=");
    });
}
