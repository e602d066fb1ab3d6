//! `lookup`, tenants, and Secrets' values in a chart.

use super::*;

const KEPT_PASSWORD: &str = r#"
{{- $live := lookup "v1" "Secret" .Release.Namespace "web" }}
apiVersion: v1
kind: Secret
metadata: {name: web}
data:
  password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $live }}
  upgrade: {{ print .Release.IsUpgrade | b64enc }}
  elsewhere: {{ if .Values.peek }}{{ lookup "v1" "Secret" "kube-system" "" | len | print | b64enc }}{{ else }}""{{ end }}
"#;

#[test]
fn a_tenants_chart_looks_up_as_its_account_and_keeps_its_password() {
    run(async {
        let (stage, repository) = (Stage::own_hub().await, repository(&[SETTINGS, KEPT_PASSWORD]).await);
        let (a, account) = (stage.on("a"), format!("system:serviceaccount:{}:fleetsync", stage.namespace));
        stage
            .register_with("a", &a.cluster.kubeconfig(), json!({"allowedNamespaces": {"names": [stage.namespace]}}))
            .await;
        a.create_namespace().await;
        a.grant(&account, "edit", Some(&stage.namespace)).await;
        let _operator =
            stage.operator(&format!("tenancy.enforce = true\ncharts.tenant_repositories = ['{}']", repository.url));
        let web = stage.federate("web", installing(&["a"], &repository.url, json!({"values": {"key": "1"}}))).await;
        stage.until_ready(&web).await;
        let first = a.get(&secret("web", json!({}))).await;

        stage.edit(&web, release(&repository.url, json!({"values": {"key": "2"}}))).await;
        stage.until_ready(&web).await;
        let second = a.get(&secret("web", json!({}))).await;
        assert_eq!(decoded(&first, "password"), decoded(&second, "password"));
        assert_eq!([decoded(&first, "upgrade"), decoded(&second, "upgrade")], ["false", "true"]);

        stage.edit(&web, release(&repository.url, json!({"values": {"peek": true}}))).await;
        assert_contains(message(&stage.until_verdict(&web, "False/ChartRenderFailed").await), &account);

        stage.hub().apply(&secret("values", json!({"values.yaml": "key: stored"}))).await;
        stage.edit(&web, release(&repository.url, json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]}))).await;
        assert_contains(message(&stage.until_verdict(&web, "False/SelectFailed").await), &account);
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
        stage.hub().apply(&resource("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", rules)).await;
        stage.hub().grant(&account, "reader", Some(&stage.namespace)).await;
        a.until(&config_map("web", ""), |live| live["data"]["key"] == "stored").await;

        // Helm would fail on this address, if it tried it.
        let files =
            [("templates/0.yaml", SETTINGS), ("values.schema.json", r#"{"$ref": "http://127.0.0.1:1/schema"}"#)];
        repository.add("app", "2.0.0", ChartRepository::pack("app", "2.0.0", &files).unwrap());
        stage.edit(&web, release(&repository.url, json!({"version": "2.0.0"}))).await;
        stage.until_ready(&web).await;

        let elsewhere = super::repository(&[SETTINGS]).await;
        stage.edit(&web, release(&elsewhere.url, json!({}))).await;
        assert_contains(
            message(&stage.until_verdict(&web, "False/ChartFetchFailed").await),
            "charts.tenant_repositories",
        );
    });
}

#[test]
fn a_secrets_value_shows_nowhere_wherever_a_chart_puts_it() {
    run(async {
        let careless = r#"
{{- if eq .Values.trouble "fail" }}{{ fail (print .Values.key " or " (b64enc .Values.pin)) }}{{ end }}
{{- if eq .Values.trouble "changed" }}{{ fail (print "bad key " (trunc 7 .Values.key) " " (b32enc .Values.pin)) }}{{ end }}
apiVersion: v1
kind: Service
metadata: {name: {{ if eq .Values.trouble "named" }}{{ .Values.key }}{{ else }}web{{ end }}}
spec: {ports: [{port: 80, name: {{ if eq .Values.trouble "refused" }}{{ upper .Values.key }}{{ else }}web{{ end }}}]}
"#;
        let (stage, repository) = (Stage::shared().await, repository(&[SETTINGS, careless]).await);
        let (hub, a) = (stage.hub(), stage.on("a"));
        let source = |key: &str| secret("db", json!({"key": key, "values.yaml": "pin: hunter2-pin"}));
        hub.apply(&source("hunter2-first")).await;
        let with_trouble = |trouble| {
            let values = json!({"key": "${vars.db.key}", "trouble": trouble});
            release(&repository.url, json!({"values": values, "valuesFrom": [{"kind": "Secret", "name": "db"}]}))
        };
        let variables = json!([{"as": "db", "kind": "Secret", "name": "db"}]);
        let fields =
            json!({"placement": {"clusters": ["a"]}, "variablesFrom": variables, "apply": {"mode": "ReportDrift"}});
        let web = stage.federate("web", with(with_trouble(""), fields)).await;
        stage.until_ready(&web).await;
        hub.apply(&source("hunter2-second")).await;
        a.until(&config_map("web", ""), |live| live["data"]["key"] == "hunter2-second").await;

        let diff = stage
            .fleetsync(&[
                "diff",
                "-f",
                &stage
                    .file(&[&web, &with(source("hunter2-third"), json!({"metadata": {"namespace": stage.namespace}}))]),
            ])
            .await;
        assert_contains(&diff.stdout, "/data/key: (hidden) -> (hidden)");
        let plain = stage.object("web", installing(&["a"], &repository.url, json!({"values": {"key": "plain"}})));
        let without_secrets = stage.fleetsync(&["diff", "-f", &stage.file(&[&plain])]).await;
        assert_contains(&without_secrets.stdout, "/data/key: (hidden) -> (hidden)");
        a.patch(&config_map("web", ""), json!({"data": {"key": "other"}})).await;
        let mut shown =
            vec![format!("{diff:?}"), hub.until(&web, |live| !live["status"]["drifted"].is_null()).await.to_string()];
        for (trouble, reason, part) in [
            ("changed", "ChartRenderFailed", "bad key (hidden)"),
            ("named", "ChartRenderFailed", "a Secret"),
            ("refused", "ApplyRejected", "spec.ports[0].name"),
            ("fail", "ChartRenderFailed", "(hidden) or (hidden)"),
        ] {
            stage.edit(&web, with_trouble(trouble)).await;
            let live = stage.until_verdict(&web, &format!("False/{reason}")).await;
            assert_contains(message(&live), part);
            let why = stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=a"]).await;
            shown.extend([live.to_string(), format!("{why:?}")]);
        }
        hub.apply(&secret("db", json!({"key": "", "values.yaml": "pin: [hunter2-broken"}))).await;
        shown.push(hub.until(&web, |live| message(live).contains("correct line")).await.to_string());
        shown.push(hub.cluster.get_text(&format!("/api/v1/namespaces/{}/events", stage.namespace)).await.unwrap());
        shown.extend(
            stage.shared_operator().log().lines().filter(|line| line.contains(&stage.namespace)).map(Into::into),
        );
        for text in shown {
            assert!(
                !text.to_lowercase().contains("hunter2") && !text.contains(&BASE64_STANDARD.encode("hunter")),
                "{text}"
            );
        }
    });
}
