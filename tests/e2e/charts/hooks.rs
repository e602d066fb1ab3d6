//! Hooks run in Helm's order, on Helm's occasions, and once.

use super::*;

/// With `manual` in its values, the test ends the Job. Otherwise the member runs it at once, and it fails if `broken` names it.
fn hook_job(name: &str, events: &str, annotations: &str) -> String {
    format!(
        r#"
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}, annotations: {{helm.sh/hook: "{events}", {annotations}}}}}
spec:
  backoffLimit: 0
  {{{{ if .Values.manual }}}}managedBy: example.com/test{{{{ end }}}}
  template:
    spec:
      restartPolicy: Never
      containers: [{{name: hook, image: {{{{ if eq (print .Values.broken) "{name}" }}}}broken{{{{ else }}}}hook{{{{ end }}}}}}]
"#
    )
}

/// Waits for that run of the hook, and lets it succeed.
async fn finish(member: &Server<'_>, name: &str, run: &str) {
    let hook = job(name, "");
    member.until(&hook, |live| live["metadata"]["annotations"]["fleetsync.dev/hook-run"] == run).await;
    let time = "2020-01-01T00:00:00Z";
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    member
        .set_status(&hook, json!({"succeeded": 1, "startTime": time, "completionTime": time, "conditions": conditions}))
        .await;
}

/// fleetsync's writes to the member, from where the last call has left off.
fn new_writes(member: &Server<'_>, seen: &mut usize) -> Vec<String> {
    let mut writes = member.audited().split_off(*seen);
    *seen += writes.len();
    writes.retain(|write| !write.contains("namespaces/"));
    // The first write into a new namespace is refused, and made again.
    writes.dedup();
    writes
}

#[test]
fn hooks_run_in_helms_order_on_each_occasion() {
    run(async {
        let account = r#"{apiVersion: v1, kind: ServiceAccount, metadata: {name: setup, annotations: {helm.sh/hook: "pre-install,post-install", helm.sh/hook-delete-policy: hook-succeeded}}}"#;
        let jobs = [
            hook_job("a-late", "pre-install", "helm.sh/hook-weight: '10'"),
            hook_job("z-early", "pre-install, pre-upgrade", "helm.sh/hook-weight: '-5'"),
            hook_job("after", "post-install,post-upgrade", "helm.sh/hook-delete-policy: hook-succeeded"),
            hook_job("back", "pre-rollback", ""),
            hook_job("test", "test", ""),
            hook_job("farewell", "pre-delete", ""),
            hook_job("sweep", "post-delete", ""),
        ];
        let templates = Vec::from_iter(jobs.iter().map(String::as_str).chain([account, SETTINGS]));
        let (stage, repository, mut seen) = (Stage::shared().await, repository(&templates).await, 0);
        let (a, spec) = (stage.on("a"), installing(&["a"], &repository.url, json!({"values": {"key": "1"}})));
        let web = stage.federate("web", with(spec, json!({"rollout": {"maxUnavailable": 2}}))).await;
        stage.until_ready(&web).await;
        let (setup, cleared) = ("patch serviceaccounts/setup", "delete serviceaccounts/setup");
        let (early, settings, after) = ("patch jobs/z-early", "patch configmaps/web", "patch jobs/after");
        let install =
            [early, setup, "patch jobs/a-late", cleared, settings, setup, after, "delete jobs/after", cleared];
        assert_eq!(new_writes(&a, &mut seen), install);

        stage.edit(&web, json!({"placement": {"clusters": ["a", "c"]}})).await;
        stage.until_ready(&web).await;
        assert_eq!(new_writes(&a, &mut seen), [""; 0]);

        let mut next = with(
            stage.hub().get(&web).await,
            json!({"spec": release(&repository.url, json!({"values": {"key": "2"}}))}),
        );
        next["metadata"] = web["metadata"].clone();
        let diff = stage.fleetsync(&["diff", "-f", &stage.file(&[&next])]).await.stdout;
        assert!(diff.contains("+ run the pre-upgrade hook Job") && !diff.contains("a-late"), "{diff}");
        stage.edit(&web, next["spec"].take()).await;
        stage.until_ready(&web).await;
        assert_eq!(new_writes(&a, &mut seen), ["delete jobs/z-early", early, settings, after, "delete jobs/after"]);

        stage.fleetsync(&["rollback", "web", "-n", &stage.namespace]).await.ok();
        stage.until_ready(&web).await;
        assert_eq!(new_writes(&a, &mut seen), ["patch jobs/back", settings]);

        stage.remove(&web).await;
        let writes = new_writes(&a, &mut seen);
        assert_eq!(writes[..3], ["patch jobs/farewell", "delete configmaps/web", "patch jobs/sweep"]);
        let jobs = a.cluster.get(&format!("/apis/batch/v1/namespaces/{}/jobs", stage.namespace)).await.unwrap();
        assert_eq!(jobs["items"], json!([]));
    });
}

#[test]
fn a_hook_runs_once_across_crashes_and_a_post_hook_waits_for_no_pod() {
    run(async {
        let hooks = ["pre", "post"]
            .map(|phase| hook_job(phase, &format!("{phase}-install"), "helm.sh/hook-delete-policy: hook-succeeded"));
        let (stage, repository) = (Stage::own_hub().await, repository(&[&hooks[0], &hooks[1], WORKLOAD]).await);
        let (a, values) = (stage.on("a"), json!({"values": {"manual": true, "image": "broken"}}));
        stage.join("a").await;
        let web = stage.federate("web", installing(&["a"], &repository.url, values)).await;
        for phase in ["pre", "post"] {
            let operator = stage.operator("");
            a.until(&job(phase, ""), |live| !live.is_null()).await;
            assert_eq!(a.get(&deployment("web", "")).await.is_null(), phase == "pre");
            stage
                .hub()
                .until(&web, |live| verdict(live, "Ready").ends_with("WaitingForHook") && message(live).contains(phase))
                .await;
            operator.end(Signal::KILL).await;
            finish(&a, phase, &format!("1-{phase}-install")).await;
            let operator = stage.operator("");
            a.until_gone(&job(phase, "")).await;
            operator.end(Signal::KILL).await;
        }
        let operator = stage.operator("");
        stage.hub().until(&web, |live| entry(live, "a")["state"] == "Applied").await;
        operator.idle_a_while("a").await;
        // After a restart, a hook's delete waits until no earlier create can land. The release does not wait for it.
        let (deletes, applies): (Vec<_>, Vec<_>) =
            new_writes(&a, &mut 0).into_iter().partition(|write| write.starts_with("delete"));
        assert_eq!(applies, ["patch jobs/pre", "patch deployments/web", "patch jobs/post"]);
        assert_eq!(deletes, ["delete jobs/pre", "delete jobs/post"]);
    });
}

#[test]
fn a_failed_hook_stops_its_cluster_and_its_stage_and_a_delete_hook_has_a_way_out() {
    run(async {
        let hooks = [
            hook_job("migrate", "pre-install,pre-upgrade", "helm.sh/hook-delete-policy: hook-failed"),
            hook_job("farewell", "pre-delete", ""),
        ];
        let (stage, repository) = (Stage::shared().await, repository(&[&hooks[0], &hooks[1], SETTINGS]).await);
        let with_values = |key, broken| release(&repository.url, json!({"values": {"key": key, "broken": broken}}));
        let stages = json!([{"name": "test", "selector": {"matchLabels": {"env": "test"}}}, {"name": "prod"}]);
        let fields = json!({"placement": {"clusters": ["a", "c"]}, "rollout": {"stages": stages}});
        let (web, c) = (stage.federate("web", with(with_values("1", ""), fields)).await, stage.on("c"));
        stage.until_ready(&web).await;
        let (mut seen, untouched) = (c.audited().len(), stage.on("a").audited());

        stage.edit(&web, with_values("2", "migrate")).await;
        let failed = stage.until_verdict(&web, "False/RolloutFailed").await;
        assert_contains(message(&failed), &format!("{}/migrate: the pre-upgrade hook has failed", stage.namespace));
        assert_eq!(entry(&failed, "c")["reason"], "HookFailed");
        c.until_gone(&job("migrate", "")).await;
        stage.shared_operator().idle_a_while("c").await;
        assert_eq!(new_writes(&c, &mut seen), ["delete jobs/migrate", "patch jobs/migrate", "delete jobs/migrate"]);
        assert_eq!(stage.on("a").audited(), untouched);

        stage.edit(&web, with_values("3", "farewell")).await;
        stage.until_ready(&web).await;
        // Neither an override that fails nor a spec that is not valid changes what the delete hook is.
        let broken = json!({"target": {"name": "farewell"}, "rename": "${cluster.values.unset}"});
        stage.edit(&web, json!({"rollout": null, "overrides": [broken]})).await;
        stage.until_verdict(&web, "False/OverrideFailed").await;
        stage.edit(&web, json!({"manifests": [config_map("twice", ""), config_map("twice", "")]})).await;
        stage.until_verdict(&web, "False/InvalidSpec").await;
        stage.hub().delete(&web).await;
        let stuck = stage.hub().until(&web, |live| entry(live, "c")["reason"] == "HookFailed").await;
        assert_contains(
            &entry(&stuck, "c")["message"],
            "hook has failed; to go on without, set spec.deletion.skipHooks",
        );
        assert_eq!(c.get(&config_map("web", "")).await["data"]["key"], "3");
        stage.edit(&web, json!({"deletion": {"skipHooks": true}})).await;
        stage.hub().until_gone(&web).await;
        assert_eq!(
            (c.get(&config_map("web", "")).await, c.get(&job("farewell", "")).await),
            (Value::Null, Value::Null)
        );
    });
}

#[test]
fn delete_hooks_run_for_a_dropped_chart_and_not_for_one_that_is_handed_over() {
    run(async {
        let farewell = hook_job("farewell", "pre-delete", "");
        let unwanted = hook_job("unwanted", "pre-delete", "");
        let kept = "{apiVersion: v1, kind: Secret, metadata: {name: once, annotations: {helm.sh/hook: pre-install}}}";
        let role = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: role, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}}}";
        let (stage, repository) =
            (Stage::shared().await, repository(&[&farewell, &unwanted, kept, role, SETTINGS]).await);
        let overrides = json!([
            {"target": {"name": "unwanted"}, "omit": true},
            {"target": {"name": "farewell"}, "rename": "farewell-${cluster.name}"},
        ]);
        let (a, spec) =
            (stage.on("a"), with(installing(&["a"], &repository.url, json!({})), json!({"overrides": overrides})));
        let web = stage.federate("web", spec.clone()).await;
        stage.until_ready(&web).await;
        let renamed = stage.federate("renamed", spec).await;
        stage.remove(&web).await;
        stage.until_ready(&renamed).await;
        assert!(a.audited().iter().all(|write| !write.contains("farewell") && !write.starts_with("delete")));

        let mut seen = a.audited().len();
        stage.edit(&renamed, json!({"charts": null, "overrides": null, "manifests": [config_map("other", "1")]})).await;
        stage.until_ready(&renamed).await;
        let expected = [
            "patch configmaps/other",
            "patch serviceaccounts/role",
            "patch jobs/farewell-a",
            "delete serviceaccounts/role",
            "delete jobs/farewell-a",
            "delete configmaps/web",
            "patch secrets/once",
        ];
        assert_eq!(new_writes(&a, &mut seen), expected);
        until("the hub to drop the chart", async || kept_on_hub(&stage).await, |&count| count == 0).await;
    });
}

#[test]
fn federate_gives_a_templated_chart_the_same_hooks_and_older_objects_have_none() {
    run(async {
        let stage = Stage::shared().await;
        let client = json!({"url": "https://127.0.0.1:1"});
        let webhook = json!({"name": "a.example.com", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
        let webhooks = resource(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            &stage.namespace,
            json!({"webhooks": [webhook]}),
        );
        let hooks = [hook_job("migrate", "pre-upgrade", ""), hook_job("patch", "post-install", "")];
        let (a, archive, mut seen) = (stage.on("a"), stage.save("app.tgz", ""), 0);
        std::fs::write(&archive, pack("1.0.0", &[&hooks[0], &hooks[1], SETTINGS, &webhooks.to_string()])).unwrap();
        let more = "placement: {clusters: [a]}\noverrides:\n- {target: {kind: ConfigMap}, merge: {data: {at: '${cluster.name}'}}}\n";
        let more = format!("--spec={}", stage.save("more.yaml", more).display());
        let install = async |key: &str| {
            let rendered = stage.save(
                "rendered.yaml",
                stage.helm(&["template", "web", archive.to_str().unwrap(), "--set", key]).await.ok(),
            );
            let federate = ["federate", &stage.namespace, "-f", rendered.to_str().unwrap(), "-n", &stage.namespace];
            let objects =
                stage.fleetsync(&[&federate[..], &["--split", "--create-namespace", &more]].concat()).await.ok();
            stage.kubectl(&["apply", "-f", stage.save("objects.yaml", objects).to_str().unwrap()]).await.ok();
            stage
                .until_ready(&resource("fleetsync.dev/v1", "ClusterFederatedObject", &stage.namespace, json!({})))
                .await;
        };
        install("key=1").await;
        let webhooks = format!("patch validatingwebhookconfigurations/{}", stage.namespace);
        assert_eq!(new_writes(&a, &mut seen), ["patch configmaps/web", &webhooks, "patch jobs/patch"]);
        assert_eq!(a.get(&config_map("web", "")).await["data"]["at"], "a");
        install("key=2").await;
        assert_eq!(new_writes(&a, &mut seen), ["patch jobs/migrate", "patch configmaps/web"]);

        let plain = with(job("plain", "hook"), json!({"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}}));
        stage.until_ready(&stage.federate("older", spec(&["a"], [plain])).await).await;
        assert_eq!(new_writes(&a, &mut seen), ["patch jobs/plain"]);
    });
}

#[test]
fn an_undo_finds_the_rendering_and_the_record_of_a_release_that_was_not_removed() {
    run(async {
        let migrate =
            hook_job("migrate", "pre-install,pre-upgrade", "").replace("backoffLimit: 0", "ttlSecondsAfterFinished: 0");
        let generated =
            "{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {password: {{ randAlpha 20 }}}}";
        let account = |annotations| {
            format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: web, annotations: {{{annotations}}}}}}}")
        };
        let accounts = [account("helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded"), account("")];
        let (stage, repository) =
            (Stage::own_hub().await, repository(&[&migrate, generated, &accounts[0], &accounts[1]]).await);
        let (a, operator) = (stage.on("a"), stage.operator("brake.settle = '1h'"));
        stage.join("a").await;
        let web = stage.federate("web", installing(&["a"], &repository.url, json!({}))).await;
        stage.until_ready(&web).await;
        let mut seen = 0;
        assert_eq!(new_writes(&a, &mut seen), ["patch serviceaccounts/web", "patch jobs/migrate", "patch secrets/web"]);
        assert_eq!(a.get(&job("migrate", "")).await["spec"]["ttlSecondsAfterFinished"], 86_400);

        stage.edit(&web, json!({"charts": null, "manifests": [config_map("other", "1")]})).await;
        stage.hub().until(&web, |live| entry(live, "a")["reason"] == "RemovalPending").await;
        operator.idle_a_while("a").await;
        stage.edit(&web, release(&repository.url, json!({}))).await;
        stage.until_ready(&web).await;
        assert_eq!(new_writes(&a, &mut seen), ["patch configmaps/other"]);
    });
}

#[test]
fn a_pod_is_a_hook_until_it_ends_and_a_lasting_hook_is_missed() {
    run(async {
        let pod = r#"{apiVersion: v1, kind: Pod, metadata: {name: check, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}},
            spec: {restartPolicy: Never, containers: [{name: check, image: {{ .Values.check }}}]}}"#;
        let map = |name, annotations| {
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, annotations: {{{annotations}}}}}}}")
        };
        let early = "helm.sh/hook: 'pre-install,pre-upgrade'";
        let maps = [map("lasting", early), map("both", early), map("both", "")];
        let (stage, repository) =
            (Stage::shared().await, repository(&[pod, &maps[0], &maps[1], &maps[2], SETTINGS]).await);
        let (a, checking) = (stage.on("a"), |image| json!({"values": {"check": image}}));
        a.create_namespace().await;
        // No pod is admitted without it.
        a.until(&resource("v1", "ServiceAccount", "default", json!({})), |live| !live.is_null()).await;
        let web = stage.federate("web", installing(&["a"], &repository.url, checking("broken"))).await;
        assert_contains(message(&stage.until_verdict(&web, "False/HookFailed").await), "check");
        assert_eq!(a.get(&config_map("web", "")).await, Value::Null);
        stage.edit(&web, release(&repository.url, checking("fine"))).await;
        assert!(!message(&stage.until_ready(&web).await).contains("but"));

        a.delete(&config_map("both", "")).await;
        a.until(&config_map("both", ""), |live| !live.is_null()).await;
        a.delete(&config_map("lasting", "")).await;
        let live = stage.hub().until(&web, |live| verdict(live, "Drifted") == "True/DriftFound").await;
        assert_contains(message(&live), "lasting: this hook is gone");
        stage.edit(&web, release(&repository.url, checking("finer"))).await;
        assert!(stage.until_ready(&web).await["status"]["drifted"].is_null());
    });
}

#[test]
fn a_release_and_its_hooks_go_to_the_mapped_namespace() {
    run(async {
        let hook = hook_job("setup", "pre-install,pre-delete", "");
        let (stage, repository) = (Stage::own_hub().await, repository(&[&hook, SETTINGS]).await);
        let a = stage.on("a");
        stage.register_with("a", &a.cluster.kubeconfig(), json!({"namespaceTemplate": "m-${namespace}"})).await;
        let _operator = stage.operator("");
        let web = stage.federate("web", installing(&["a"], &repository.url, json!({}))).await;
        stage.until_ready(&web).await;
        for copy in [job("setup", ""), config_map("web", "")] {
            let mapped = with(copy.clone(), json!({"metadata": {"namespace": format!("m-{}", stage.namespace)}}));
            assert_eq!((a.get(&mapped).await.is_null(), a.get(&copy).await.is_null()), (false, true));
        }
        stage.remove(&web).await;
        let writes = new_writes(&a, &mut 0);
        assert_eq!(writes[2..4], ["delete jobs/setup", "patch jobs/setup"]);
        assert!(writes[4..].contains(&"delete configmaps/web".into()), "{writes:?}");
    });
}
