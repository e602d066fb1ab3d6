//! A tenant of the hub gets no more on a member than it was given there.

use crate::support::*;

const ENFORCED: &str = "tenancy.enforce = true";

fn account(stage: &Stage, name: &str) -> String {
    format!("system:serviceaccount:{}:{name}", stage.namespace)
}

/// Members a and b, of which a admits the test's namespace and lets its default account edit there.
async fn admitted(stage: &Stage) -> (Value, Relay) {
    let a = stage.on("a");
    stage.hub().patch(&a.namespace(), json!({"metadata": {"labels": {"team": "shop"}}})).await;
    let allowed = json!({"allowedNamespaces": {"selector": {"matchLabels": {"team": "shop"}}}});
    stage.register_with("a", &a.cluster.kubeconfig(), allowed).await;
    a.create_namespace().await;
    (a.grant(&account(stage, "fleetsync"), "edit", Some(&stage.namespace)).await, stage.join_behind_relay("b").await)
}

#[test]
fn a_tenant_is_refused_all_but_its_namespace_on_the_members_that_admit_it() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, (_, b)) = (stage.on("a"), admitted(&stage).await);
        let _operator =
            stage.operator(&format!("{ENFORCED}\nleader_election = {{enabled = true, lease_duration = '1h'}}"));
        let web =
            stage.federate("web", json!({"placement": {"all": true}, "manifests": [config_map("web", "1")]})).await;
        assert_eq!(names(&stage.until_ready(&web).await["status"]["clusters"]), ["a"]);
        assert_contains(
            stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=b"]).await.ok(),
            "allowedNamespaces",
        );

        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let binding = |kind| resource("rbac.authorization.k8s.io/v1", kind, "mine", json!({"roleRef": role}));
        let elsewhere = json!({"metadata": {"namespace": "kube-system"}});
        let plain = || spec(&["a"], [config_map("plain", "1")]);
        let overridden = |merge| with(plain(), json!({"overrides": [{"merge": merge}]}));
        let acting_as = |name| with(plain(), json!({"apply": {"serviceAccountName": name}}));
        let attempts = [
            (spec(&["b"], [config_map("plain", "1")]), "NotAllowed", "spec.allowedNamespaces"),
            (spec(&["a"], [binding("ClusterRoleBinding")]), "InvalidSpec", "cluster-scoped"),
            (spec(&["a"], [binding("RoleBinding")]), "ApplyRejected", &*account(&stage, "fleetsync")),
            (spec(&["a"], [with(config_map("plain", "1"), elsewhere.clone())]), "InvalidSpec", "metadata.namespace"),
            (overridden(elsewhere), "OverrideFailed", "namespace"),
            (overridden(json!({"kind": "Secret"})), "OverrideFailed", "kind"),
            (acting_as("kube-system/default"), "InvalidSpec", "serviceAccountName"),
            (acting_as("powerless"), "ApplyRejected", &*account(&stage, "powerless")),
        ];
        for (n, (spec, reason, rule)) in attempts.into_iter().enumerate() {
            let object = stage.federate(&format!("attempt{n}"), spec).await;
            assert_contains(condition(&stage.until_verdict(&object, &format!("False/{reason}")).await, "Ready"), rule);
            stage.remove(&object).await;
        }
        assert_eq!((a.get(&config_map("plain", "")).await, b.seen(|seen| !seen.is_probe()).len()), (Value::Null, 0));

        // Reading is judged too, or a comparison would show what the account may not see.
        a.apply(&config_map("plain", "hidden-value")).await;
        let peek = stage.federate("peek", with(acting_as("powerless"), json!({"apply": {"mode": "ReportDiff"}}))).await;
        assert!(!stage.until_verdict(&peek, "False/ApplyRejected").await.to_string().contains("hidden-value"));

        let granted = with(binding("RoleBinding"), json!({"metadata": {"namespace": stage.namespace}}));
        let grant = stage.federate_cluster_wide(spec(&["a"], [granted.clone()])).await;
        stage.until_ready(&grant).await;
        stage
            .until_verdict(&stage.federate("squatter", spec(&["a"], [granted.clone()])).await, "False/ApplyRejected")
            .await;
        stage.remove(&grant).await;
        assert_eq!(a.get(&granted).await, Value::Null, "a tenant kept what an administrator took away");
    });
}

#[test]
fn withdrawn_rights_delete_nothing_and_leave_no_object_undeletable() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, (binding, _b), _operator) = (stage.on("a"), admitted(&stage).await, stage.operator(ENFORCED));
        let mut objects = Vec::new();
        for name in ["first", "second"] {
            objects.push(
                stage.federate(name, json!({"placement": {"all": true}, "manifests": [config_map(name, "1")]})).await,
            );
            stage.until_ready(objects.last().unwrap()).await;
        }
        stage.hub().patch(&a.namespace(), json!({"metadata": {"labels": {"team": null}}})).await;
        stage.until_verdict(&objects[0], "False/NotAllowed").await;
        stage.edit(&objects[0], json!({"manifests": [config_map("first", "2")]})).await;
        assert_eq!(stage.until_verdict(&objects[0], "False/NotAllowed").await["status"]["evictions"], Value::Null);
        assert_eq!(a.get(&config_map("first", "")).await["data"]["key"], "1");
        stage.remove(&objects[0]).await;
        assert_eq!(a.get(&config_map("first", "")).await, Value::Null);

        a.delete(&binding).await;
        stage.remove(&objects[1]).await;
        assert_contains(stage.event(&objects[1], "Abandoned").await, "second on a");
        assert_eq!(a.get(&config_map("second", "")).await["data"]["key"], "1");
    });
}

#[test]
fn a_tenant_creates_no_namespace_and_an_administrator_can_act_as_an_account() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, allowed) = (stage.on("a"), json!({"allowedNamespaces": {"names": [stage.namespace]}}));
        stage.register_with("a", &a.cluster.kubeconfig(), allowed).await;
        let binding = a.grant(&account(&stage, "fleetsync"), "cluster-admin", None).await;
        let operator = stage.operator(ENFORCED);
        let object = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        assert_contains(
            condition(&stage.until_verdict(&object, "False/NamespaceNotReady").await, "Ready"),
            "creates none",
        );
        a.delete(&binding).await;
        operator.end(Signal::KILL).await;
        let _operator = stage.operator(&format!("{ENFORCED}\ntenancy.trusted_namespaces = ['{}']", stage.namespace));
        stage.until_ready(&object).await;

        let copy = with(config_map("base", "1"), json!({"metadata": {"namespace": stage.namespace}}));
        let acting = json!({"apply": {"serviceAccountName": format!("{}/deployer", stage.namespace)}});
        let base = stage.federate_cluster_wide(with(spec(&["a"], [copy]), acting)).await;
        stage.until_verdict(&base, "False/ApplyRejected").await;
        a.grant(&account(&stage, "deployer"), "edit", Some(&stage.namespace)).await;
        stage.until_ready(&base).await;
    });
}

#[test]
fn the_manuals_recipe_admits_a_tenant_beside_the_earlier_ones() {
    run(async {
        let stage = Stage::alone(&["hub"]).await;
        let earlier = json!({"allowedNamespaces": {"names": ["early"]}});
        stage.register_with("eu-1", &stage.hub().cluster.kubeconfig(), earlier).await;
        let manual = std::fs::read_to_string(repository_file("docs/security.md")).unwrap();
        let recipe = Vec::from_iter(manual.lines().filter(|line| line.starts_with("kubectl") && line.contains("eu-1")))
            .join("\n");
        for tenant in ["shop", "blog"] {
            stage.hub().apply(&resource("v1", "Namespace", tenant, json!({}))).await;
            let mut bash = tokio::process::Command::new("/bin/bash");
            bash.env("PATH", PROGRAMS.kubectl.parent().unwrap());
            stage.command(bash, &["-ec", &recipe.replace("shop", tenant)]).await.ok();
        }
        let allowed = stage.hub().get(&stage.member("eu-1")).await["spec"]["allowedNamespaces"].take();
        let (key, value) = allowed["selector"]["matchLabels"].as_object().unwrap().iter().next().unwrap();
        let selected =
            stage.kubectl(&["get", "ns", "-o=name", "-l", &format!("{key}={}", value.as_str().unwrap())]).await.ok();
        assert_eq!((selected.as_str(), &allowed["names"]), ("namespace/blog\nnamespace/shop\n", &json!(["early"])));
    });
}
