//! `validate`, and what `diff`, `wait` and `why` offer a pipeline.

use tokio::process::Command;

use crate::support::*;

const MEMBERS: &str = "
apiVersion: fleetsync.dev/v1
kind: MemberCluster
metadata: {name: eu-1, labels: {env: prod}}
spec: {kubeconfigSecretRef: {name: eu-1}, values: {size: big}}
";

const WEB: &str = "apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: web}
spec:
  placement: {selector: {matchLabels: {env: prod}}}
  manifests:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {spec: {containers: [{name: web, image: web}]}}
  overrides:
  - selector: {matchLabels: {env: 'prod'}}
    merge: {metadata: {labels: {site: '${cluster.name}'}}, spec: {paused: false}}
  rollout:
    stages:
    - {name: prod, selector: {matchLabels: {env: \"prod\"}}, windows: [{schedule: 0 22 * * 6, duration: 4h}]}
";

fn parsed(output: &Output) -> Value {
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

async fn validate(text: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    output(
        Command::new(FLEETSYNC)
            .args(["validate", "-o", "json", "-f"])
            .arg(file.path())
            .env("KUBECONFIG", "/nonexistent"),
    )
    .await
}

#[test]
fn validate_names_each_mistake_once_with_its_line() {
    run(async {
        assert_eq!(
            parsed(&validate(&format!("{WEB}---{MEMBERS}")).await),
            json!({"cause": "Valid", "members": 1, "findings": []})
        );
        for (right, wrong, cause, line) in [
            ("replicas", "replcas", "UnknownField", 11),
            ("replicas: 2", "replicas: '2'", "InvalidValue", 11),
            ("  rollout:", "  rolout:", "UnknownField", 17),
            ("paused", "pasued", "UnknownField", 16),
            ("paused: false", "replicas: '${cluster.values.size}'", "InvalidValue", 14),
            ("cluster.name", "cluster.nmae", "UnknownVariable", 1),
            ("cluster.name", "cluster.values.zone", "OverrideFailed", 1),
            ("{env: prod}}}", "{env: prd}}}", "MatchesNothing", 5),
            ("'prod'", "prd", "MatchesNothing", 15),
            ("\"prod\"", "prd", "MatchesNothing", 19),
            ("{selector: {matchLabels: {env: prod}}}", "{clusters: [eu-1, us-2]}", "ClusterNotFound", 5),
            ("0 22 * * 6", "0 22 * *", "InvalidSpec", 19),
            ("{name: web}\nspec", "{name: web]\nspec", "Unreadable", 3),
        ] {
            let output = validate(&format!("{}---{MEMBERS}", WEB.replace(right, wrong))).await;
            let findings = parsed(&output)["findings"].as_array().unwrap().clone();
            let found =
                Vec::from_iter(findings.iter().map(|it| (it["cause"].as_str().unwrap(), it["line"].as_u64().unwrap())));
            assert_eq!((output.code, found), (Some(1), vec![(cause, line)]), "{wrong}: {findings:?}");
        }
        let examples = ["validate", "-f", &repository_file("examples")];
        assert_contains(output(Command::new(FLEETSYNC).args(examples)).await.ok(), "add MemberClusters");
    });
}

#[test]
fn a_pipeline_gets_causes_a_members_change_and_a_way_past_an_unreachable_member() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (b, _operator) = (stage.join_behind_relay("b").await, stage.operator(""));
        let command = async |words: &[&str]| stage.fleetsync(&[words, &["-n", &stage.namespace]].concat()).await;
        let cause = async |words: &[&str]| {
            let output = command(&[words, &["-o", "json"]].concat()).await;
            format!("{} {}", output.code.unwrap(), parsed(&output)["cause"].as_str().unwrap())
        };
        for name in ["a", "b"] {
            stage.until_verdict(&stage.member(name), "True/Connected").await;
            stage.fleetsync(&["label", name, "env=prod"]).await.ok();
        }
        let site = json!([{"merge": {"data": {"site": "${cluster.values.site:-none}"}}}]);
        let placed = json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}}, "manifests": [config_map("settings", "1")], "overrides": site});
        let object = stage.federate("web", placed).await;
        let other = stage.federate("other", spec(&["a"], [config_map("other", "1")])).await;
        assert_eq!(cause(&["wait"]).await, "0 Ready");
        assert_eq!(cause(&["wait", "missing"]).await, "1 Error");
        assert_eq!(cause(&["why", "web", "--cluster=a"]).await, "0 Available");
        assert_eq!(cause(&["why", "other", "--cluster=b"]).await, "0 NotSelected");

        // The file lacks the label, which a command has set.
        let member = with(stage.member("a"), json!({"spec": stage.hub().get(&stage.member("a")).await["spec"]}));
        assert_eq!(cause(&["diff", "-f", &stage.file(&[&member, &other])]).await, "0 Same");
        let file = stage.file(&[&with(member.clone(), json!({"spec": {"values": {"site": "```"}}}))]);
        let report = parsed(&command(&["diff", "-f", &file, "-o=json"]).await);
        let [change] = &report["objects"].as_array().unwrap()[..] else { panic!("{report}") };
        let field = json!({"path": "/data/site", "from": "\"none\"", "to": "\"```\""});
        assert_eq!(
            (&change["groups"][0]["clusters"], &change["groups"][0]["steps"][0]["fields"][0]),
            (&json!(["a"]), &field)
        );
        let file = stage.file(&[&with(member, json!({"metadata": {"labels": {"env": "test"}}}))]);
        let markdown = command(&["diff", "-f", &file, "-o=markdown"]).await;
        assert_eq!(markdown.code, Some(1));
        assert_contains(&markdown.stdout, "**Copies: 1 to delete, 0 to update and 0 to create.**");
        assert_contains(&markdown.stdout, &format!("\n-     delete ConfigMap {}/settings\n```\n", stage.namespace));

        b.set(|_| Action::Answer(503));
        stage.until_verdict(&object, "Unknown/Unreachable").await;
        let edited = with(object.clone(), json!({"spec": {"manifests": [config_map("settings", "2")]}}));
        for (manifest, flag, expected) in
            [(&object, "0", "2 Unreachable"), (&object, "1", "0 Same"), (&edited, "1", "1 Different")]
        {
            assert_eq!(
                cause(&["diff", "-f", &stage.file(&[manifest]), "--tolerate-unreachable", flag]).await,
                expected
            );
        }
        stage.hub().apply(&edited).await;
        assert_eq!(cause(&["wait", "--tolerate-unreachable=1"]).await, "0 Unreachable");
        assert_eq!(stage.on("a").get(&config_map("settings", "")).await["data"]["key"], "2");
        assert_eq!(cause(&["wait", "--timeout=1s"]).await, "1 Timeout");
        stage.edit(&object, json!({"overrides": [{"jsonPatch": [{"op": "remove", "path": "/missing"}]}]})).await;
        assert_eq!(cause(&["wait", "--tolerate-unreachable=1"]).await, "1 OverrideFailed");
    });
}
