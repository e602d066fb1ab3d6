//! What each cluster gets, and that it keeps it.

use super::*;

#[test]
fn each_cluster_gets_its_own_values_and_the_commands_agree() {
    run(async {
        let capabilities = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  version: {{ .Capabilities.KubeVersion.Version }}
  widgets: {{ .Capabilities.APIVersions.Has (print .Values.group "/v1/Widget") | quote }}
  values: {{ omit .Values "group" "key" | toJson | quote }}
"#;
        let (stage, repository) = (Stage::shared().await, repository(&[SETTINGS, WORKLOAD, capabilities]).await);
        let (hub, a, c, settings) = (stage.hub(), stage.on("a"), stage.on("c"), config_map("web", ""));
        a.install(&widget_crd(&stage.group(), "v1", &[])).await;
        let file = "\u{feff}stored: true\r\nreplicas: 9\r\ndropped: 1\r\n";
        hub.apply(&resource("v1", "ConfigMap", "values-a", json!({"data": {"values.yaml": file}}))).await;
        let values = json!({"key": "${cluster.values.domain}", "group": stage.group(), "replicas": 1, "dropped": {"$patch": "delete"}});
        let from = json!([{"kind": "ConfigMap", "name": "values-${cluster.name}", "optional": true}]);
        let overrides = json!([
            {"selector": {"matchLabels": {"env": "prod"}}, "chart": "web", "values": {"replicas": "${cluster.values.replicas:-2|int}"}},
            {"target": {"kind": "ConfigMap", "name": "web"}, "merge": {"data": {"after": "${cluster.name}"}}},
        ]);
        let spec = installing(&["a", "c"], &repository.url, json!({"values": values, "valuesFrom": from}));
        let web = stage.federate("web", with(spec, json!({"overrides": overrides}))).await;
        let status = stage.until_ready(&web).await["status"].take();
        assert_contains(&status["charts"][0]["digest"], "sha256:");

        let version = a.cluster.get("/version").await.unwrap()["gitVersion"].take();
        for (member, widgets, values, replicas) in
            [(&a, "true", json!({"stored": true, "replicas": 2}), 2), (&c, "false", json!({"replicas": 1}), 1)]
        {
            let (name, seen) = (&member.cluster.name, member.get(&config_map("seen", "")).await["data"].take());
            let expected = json!({"key": format!("{name}.example.com"), "chart": "1.0.0", "after": name});
            assert_eq!(member.get(&settings).await["data"], expected);
            assert_eq!((&seen["version"], &seen["widgets"]), (&version, &json!(widgets)));
            let mut given: Value = serde_json::from_str(seen["values"].as_str().unwrap()).unwrap();
            given.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            assert_eq!(given, values);
            assert_eq!(member.get(&deployment("web", "")).await["spec"]["replicas"], replicas);
        }

        assert_eq!(stage.fleetsync(&["diff", "-f", &stage.file(&[&web])]).await.ok(), "");
        assert_contains(
            stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=a"]).await.ok(),
            "account: nothing",
        );
        repository.add("app", "2.0.0", pack("2.0.0", &[SETTINGS]));
        let mut next = web.clone();
        next["spec"]["charts"][0]["version"] = "2.0.0".into();
        let diff = stage.fleetsync(&["diff", "-f", &stage.file(&[&next])]).await;
        assert_contains(&diff.stdout, r#"/data/chart: "1.0.0" -> "2.0.0""#);
        assert_contains(&diff.stdout, "- delete Deployment");
        let member = hub.get(&stage.member("c")).await;
        assert_contains(
            stage.fleetsync(&["render", "-f", &stage.file(&[&next, &member])]).await.ok(),
            "key: c.example.com",
        );

        hub.apply(&next).await;
        stage.until_ready(&web).await;
        assert_eq!(a.get(&deployment("web", "")).await, Value::Null);
        assert!(kept_on_hub(&stage).await > 0);
        stage.remove(&web).await;
        assert_eq!((a.get(&settings).await, kept_on_hub(&stage).await), (Value::Null, 0));
    });
}

#[test]
fn a_rendering_is_made_once_and_outlasts_a_restart_and_its_repository() {
    run(async {
        let generated =
            "apiVersion: v1\nkind: Secret\nmetadata: {name: web}\nstringData: {password: {{ randAlphaNum 20 }}}";
        let (stage, repository) = (Stage::own_hub().await, repository(&[SETTINGS]).await);
        repository.add("app", "2.0.0", pack("2.0.0", &[SETTINGS, generated]));
        let ((settings, runs), url) = (counted_helm(&stage), repository.url.clone());
        for name in ["a", "b", "c"] {
            stage.join(name).await;
        }
        let operator = stage.operator(&settings);
        let web = stage.federate("web", installing(&["a", "b"], &url, json!({}))).await;
        stage.until_ready(&web).await;
        assert_eq!(runs(), 1);

        stage.edit(&web, release(&url, json!({"version": "2.0.0"}))).await;
        stage.until_ready(&web).await;
        let password = async |name| decoded(&stage.on(name).get(&secret("web", json!({}))).await, "password");
        let passwords = [password("a").await, password("b").await];
        assert!(runs() == 3 && passwords[0] != passwords[1]);

        // A new API must not make a new password either.
        stage.on("a").install(&widget_crd(&stage.group(), "v1", &[])).await;
        drop(repository);
        operator.end(Signal::TERM).await;
        let (before, writes) = (stage.hub().get(&web).await, stage.on("a").audited());
        let operator = stage.operator(&settings);
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        stage.on("b").delete(&secret("web", json!({}))).await;
        stage.on("b").until(&secret("web", json!({})), |live| !live.is_null()).await;
        operator.idle_a_while("a").await;
        assert_eq!(([password("a").await, password("b").await], runs()), (passwords, 3));
        assert_eq!((stage.hub().get(&web).await, stage.on("a").audited()), (before, writes));

        stage.edit(&web, json!({"placement": {"clusters": ["a", "b", "c"]}})).await;
        stage.until_ready(&web).await;
        assert_eq!(runs(), 4);
    });
}

#[test]
fn a_chart_with_megabytes_of_crds_is_one_object_and_makes_its_namespace() {
    run(async {
        let (stage, repository) = (Stage::shared().await, ChartRepository::start().await.unwrap());
        // Random text, so that the hub needs several Secrets for it.
        let crd = |index| {
            let mut crd = widget_crd(&format!("n{index}.{}", stage.group()), "v1", &["size"]);
            let text = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(700_000));
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = text.into();
            (format!("crds/{index}.yaml"), crd.to_string())
        };
        let instance = widget(
            &format!("n0.{}", stage.group()),
            "v1",
            json!({"size": "{{ len (lookup `v1` `Namespace` `` `default`) | min 1 }}"}),
        );
        let files = Vec::from_iter((0..5).map(crd).chain([("templates/widget.yaml".into(), instance.to_string())]));
        let files = Vec::from_iter(files.iter().map(|(path, content)| (path.as_str(), content.as_str())));
        repository.add("app", "1.0.0", ChartRepository::pack("app", "1.0.0", &files).unwrap());
        let spec = installing(&["c"], &repository.url, json!({"namespace": stage.namespace}));
        let spec = with(spec, json!({"deletion": {"alsoDelete": [{"kind": "CustomResourceDefinition"}]}}));
        let object = stage.federate_cluster_wide(spec).await;
        assert_eq!(stage.until_ready(&object).await["status"]["inventory"].as_array().unwrap().len(), 6);
        assert_eq!(stage.on("c").get(&instance).await["spec"]["size"], "1");
        stage.remove(&object).await;
    });
}

#[test]
fn a_release_of_helms_is_adopted_with_no_new_pod_and_outlasts_a_new_name_for_its_object() {
    run(async {
        let on_install =
            "{{ if .Release.IsInstall }}{apiVersion: v1, kind: ConfigMap, metadata: {name: first}}{{ end }}";
        let (stage, repository) = (Stage::shared().await, repository(&[SETTINGS, WORKLOAD, on_install]).await);
        let a = stage.on("a");
        let kubeconfig = format!("--kubeconfig={}", stage.save("a.kubeconfig", a.cluster.kubeconfig()).display());
        let archive = stage.save("app.tgz", "");
        std::fs::write(&archive, pack("1.0.0", &[SETTINGS, WORKLOAD])).unwrap();
        let (archive, namespace) = (archive.to_str().unwrap(), &stage.namespace);
        stage
            .helm(&["install", "web", archive, "-n", namespace, "--create-namespace", "--set=key=1", &kubeconfig])
            .await
            .ok();
        let pods = async || {
            let live = a.get(&deployment("web", "")).await;
            (uid(&live).to_owned(), live["spec"]["template"].clone())
        };
        let before = pods().await;

        let spec = installing(&["a"], &repository.url, json!({"values": {"key": "1"}}));
        let web = stage.federate("web", spec.clone()).await;
        stage.until_verdict(&web, "False/Conflict").await;
        let policy = json!({"apply": {"adopt": "IfNoDiff"}, "deletion": {"alsoDelete": [{"kind": "Deployment"}]}});
        stage.edit(&web, policy.clone()).await;
        stage.until_ready(&web).await;
        assert_eq!(pods().await, before);

        assert_eq!(a.get(&config_map("first", "")).await, Value::Null);

        // The old object's copies have to wait until the new one's chart shows what it wants.
        let renamed =
            stage.federate("renamed", with(with(spec.clone(), policy), release("http://127.0.0.1:1", json!({})))).await;
        stage.until_verdict(&renamed, "False/ChartFetchFailed").await;
        stage.hub().delete(&web).await;
        stage.hub().until(&web, |live| message(live).contains("renamed is rendered")).await;
        stage.edit(&renamed, spec).await;
        stage.hub().until_gone(&web).await;
        stage.until_ready(&renamed).await;
        assert_eq!((pods().await, a.deleted()), (before, vec![]));
    });
}

#[test]
fn a_chart_that_fails_or_runs_away_deletes_nothing_and_delays_no_other() {
    run(async {
        let troubles = r#"
{{- if eq .Values.key "fail" }}{{ fail "this key is not supported" }}{{ end }}
{{- if eq .Values.key "slow" }}{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}{{ end }}
{{- if eq .Values.key "hungry" }}{{ len (repeat 2000000000 "x") }}{{ end }}
{{- if eq .Values.key "wordy" }}#{{ repeat 34000000 "x" }}{{ end }}
"#;
        let (stage, repository) = (Stage::own_hub().await, repository(&[SETTINGS, troubles]).await);
        stage.join("a").await;
        stage.join("b").await;
        let operator = stage.operator("charts.timeout = '1h'");
        let with_key = |key| release(&repository.url, json!({"values": {"key": key}}));
        let web = stage.federate("web", with(with_key("1"), json!({"placement": {"all": true}}))).await;
        stage.until_ready(&web).await;
        for (key, cause) in
            [("fail", "this key is not supported"), ("hungry", "charts.memory_mebibytes"), ("wordy", "32 MiB")]
        {
            stage.edit(&web, with_key(key)).await;
            assert_contains(message(&stage.until_verdict(&web, "False/ChartRenderFailed").await), cause);
        }
        stage.edit(&web, release(&repository.url, json!({"version": "9.0.0"}))).await;
        assert_contains(message(&stage.until_verdict(&web, "False/ChartFetchFailed").await), "only the versions 1.0.0");

        stage.edit(&web, with_key("slow")).await;
        stage.hub().until(&web, |live| entry(live, "a")["reason"] == "RenderingChart").await;
        let other = installing(&["a"], &repository.url, json!({"name": "other", "values": {"key": "2"}}));
        stage.until_ready(&stage.federate("other", other).await).await;
        operator.end(Signal::TERM).await;
        let _operator = stage.operator("charts.timeout = '1s'");
        assert_contains(message(&stage.until_verdict(&web, "False/ChartRenderFailed").await), "charts.timeout");
        assert_eq!(stage.on("a").get(&config_map("web", "")).await["data"]["key"], "1");
        assert_eq!(stage.on("a").deleted(), [""; 0]);
    });
}

#[test]
fn a_rollout_freezes_the_chart_and_rolls_it_back() {
    run(async {
        let (stage, repository) = (Stage::shared().await, ChartRepository::start().await.unwrap());
        let crd = |fields: &[&str]| widget_crd(&stage.group(), "v1", fields);
        let publish = |version, fields: &[&str]| {
            let files = [
                ("templates/0.yaml", SETTINGS),
                ("templates/1.yaml", WORKLOAD),
                ("crds/0.yaml", &crd(fields).to_string()),
            ];
            repository.add("app", version, ChartRepository::pack("app", version, &files).unwrap());
        };
        publish("1.0.0", &["old"]);
        let release = |url, more| release(url, with(more, json!({"namespace": stage.namespace})));
        let (name, spec) =
            (format!("cfo/{}", stage.namespace), release(&repository.url, json!({"values": {"key": "1"}})));
        let stages =
            json!([{"name": "test", "selector": {"matchLabels": {"env": "test"}}}, {"name": "prod", "approval": true}]);
        let fields = json!({"placement": {"clusters": ["a", "c"]}, "rollout": {"stages": stages}});
        let web = stage.federate_cluster_wide(with(spec, fields)).await;
        let approve = async || {
            let waiting = stage.hub().until(&web, |live| verdict(live, "Ready").ends_with("AwaitingApproval")).await;
            let target = waiting["status"]["rollout"]["target"].as_str().unwrap().to_owned();
            stage.edit(&web, json!({"approvals": [format!("prod@{target}")]})).await;
            stage.until_ready(&web).await;
            target
        };
        let held = async |name| stage.on(name).get(&config_map("web", "")).await["data"].take();
        let first = approve().await;

        publish("2.0.0", &["old", "added"]);
        stage
            .edit(&web, release(&repository.url, json!({"version": "2.0.0", "values": {"key": "two-${cluster.name}"}})))
            .await;
        stage.on("c").until(&config_map("web", ""), |live| live["data"]["key"] == "two-c").await;
        assert_eq!(held("a").await, json!({"key": "1", "chart": "1.0.0"}));
        // Both tags move on, and neither the later stage nor a rollback may follow.
        ["1.0.0", "2.0.0"].into_iter().for_each(|version| repository.add("app", version, pack("6.6.6", &[SETTINGS])));
        approve().await;
        assert_eq!(held("a").await, json!({"key": "two-a", "chart": "2.0.0"}));
        let history = stage.fleetsync(&["history", &name, &first]).await.ok();
        assert_contains(history, r#"/version: "1.0.0" -> "2.0.0""#);

        stage.fleetsync(&["rollback", &name]).await.ok();
        stage.edit(&web, json!({"approvals": [format!("prod@{first}")]})).await;
        stage.until_ready(&web).await;
        assert_eq!([held("a").await, held("c").await], [(); 2].map(|()| json!({"key": "1", "chart": "1.0.0"})));
        // Nor does the old version in the spec, with no pin, take the CRD back.
        stage
            .edit(
                &web,
                with(
                    release(&repository.url, json!({"values": {"key": "3"}})),
                    json!({"rollout": {"pin": null, "stages": null}}),
                ),
            )
            .await;
        assert_contains(message(&stage.until_ready(&web).await), "it is kept as it came with app@2.0.0");
        assert_contains(&stage.on("a").get(&crd(&[])).await["spec"], "added");
    });
}

#[test]
fn shared_values_go_out_in_stages_and_a_canary_without_pods_tests_nothing() {
    run(async {
        let (stage, repository) =
            (Stage::shared().await, repository(&[SETTINGS, &WORKLOAD.replace(" | default 1", "")]).await);
        let values = |text: &str| resource("v1", "ConfigMap", "values", json!({"data": {"values.yaml": text}}));
        stage.hub().apply(&values("{key: first, replicas: 1}")).await;
        let fields = json!({
            "rollout": {"stages": [{"name": "test", "selector": {"matchLabels": {"env": "test"}}}, {"name": "prod"}]},
            "overrides": [{"target": {"kind": "Deployment"}, "rename": "web-${cluster.name}"}],
        });
        let spec =
            installing(&["a", "c"], &repository.url, json!({"valuesFrom": [{"kind": "ConfigMap", "name": "values"}]}));
        let web = stage.federate("web", with(spec, fields)).await;
        stage.until_ready(&web).await;
        let key = async |name| stage.on(name).get(&config_map("web", "")).await["data"]["key"].take();

        stage.hub().apply(&values("{key: second, replicas: 0}")).await;
        stage.until_verdict(&web, "False/StageUntested").await;
        assert_eq!([key("a").await, key("c").await], ["first", "second"]);
        stage.fleetsync(&["rollback", "web", "-n", &stage.namespace]).await.ok();
        stage.until_ready(&web).await;
        assert_eq!([key("a").await, key("c").await], ["first", "first"]);
        assert_contains(
            stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=c"]).await.ok(),
            "account: nothing",
        );
    });
}

#[test]
fn a_member_that_moves_to_a_new_kubernetes_gets_a_new_rendering() {
    run(async {
        let template = SETTINGS.replace(".Values.key", ".Capabilities.KubeVersion.Minor");
        let (stage, repository) = (Stage::own_hub().await, repository(&[&template]).await);
        let (relay, _operator) = (stage.join_behind_relay("a").await, stage.operator(""));
        stage.until_ready(&stage.federate("web", installing(&["a"], &repository.url, json!({}))).await).await;
        let mut version = stage.on("a").cluster.get("/version").await.unwrap();
        version["gitVersion"] = "v1.99.0".into();
        relay.intercept(move |seen, forward| {
            let answer = axum::response::IntoResponse::into_response(version.to_string());
            if seen.uri.starts_with("/version") { Box::pin(async { answer }) } else { forward }
        });
        stage.on("a").until(&config_map("web", ""), |live| live["data"]["key"] == "99").await;
    });
}

#[test]
fn a_release_does_not_move_to_another_namespace() {
    run(async {
        let (stage, repository) = (Stage::shared().await, repository(&[SETTINGS]).await);
        let into = |name, namespace| installing(&[], &repository.url, json!({"name": name, "namespace": namespace}));
        let object = stage.federate_cluster_wide(into("web", "first")).await;
        let change = async |spec| stage.kubectl_apply(&with(object.clone(), json!({"spec": spec})), &[]).await;
        assert_contains(change(into("web", "second")).await.refused(), "a release cannot move");
        change(into("other", "second")).await.ok();
        stage.remove(&object).await;
    });
}
