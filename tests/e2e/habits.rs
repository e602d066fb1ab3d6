//! The command line behaves as kubectl's users expect.

use std::path::Path;

use tokio::process::Command;

use crate::support::*;

#[test]
fn status_takes_selectors_and_formats_and_runs_as_a_kubectl_plugin() {
    run(async {
        let stage = Stage::shared().await;
        let namespace = stage.namespace.as_str();
        let labelled = json!({"metadata": {"labels": {"team": namespace}}});
        let object = with(stage.object("web", spec(&["typo"], [config_map("settings", "1")])), labelled);
        stage.hub().apply(&object).await;
        stage.federate("other", spec(&["a"], [config_map("other", "1")])).await;
        stage.until_verdict(&object, "False/ClusterNotFound").await;

        let selector = format!("team={namespace}");
        let status = async |format| stage.fleetsync(&["status", "-A", "-l", &selector, "-o", format]).await.ok();
        let [json, yaml] =
            [status("json").await, status("yaml").await].map(|text| serde_saphyr::from_str::<Value>(&text).unwrap());
        assert_eq!((names(&json["objects"]), &json["objects"]), (vec!["web"], &yaml["objects"]));
        assert_eq!(
            (&json["objects"][0]["ready"]["reason"], &json["leader"]["namespace"]),
            (&json!("ClusterNotFound"), &json!("fleetsync-system"))
        );
        assert_contains(status("wide").await, &selector);
        assert_contains(stage.fleetsync(&["status", "-l", "a b"]).await.refused(), "unable to parse");
        assert_contains(stage.fleetsync(&["--context=hub", "-owide", "-n", namespace, "status"]).await.ok(), "/other");

        let is_coloured = async |variables: &[&str]| {
            let mut command = Command::new(FLEETSYNC);
            command.env_remove("NO_COLOR").envs(variables.iter().map(|name| (name, "1")));
            stage.command(command, &["status", "-n", namespace]).await.ok().contains('\x1b')
        };
        assert!(is_coloured(&["CLICOLOR_FORCE"]).await);
        assert!(!is_coloured(&[]).await && !is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]).await);

        let plugin = async |arguments: &[&str]| {
            let mut kubectl = Command::new(&PROGRAMS.kubectl);
            kubectl.arg("fleetsync").env("PATH", Path::new(env!("CARGO_BIN_EXE_kubectl-fleetsync")).parent().unwrap());
            stage.command(kubectl, arguments).await.ok()
        };
        assert_contains(plugin(&["status", "member/a"]).await, "Connected");
        assert_contains(plugin(&["wait", "--help"]).await, "Usage: kubectl fleetsync wait");
    });
}

#[test]
fn wait_shows_progress_and_names_the_blocker() {
    run(async {
        let stage = Stage::shared().await;
        let wait = async |more: &[&str]| stage.fleetsync(&[&["wait", "-n", &stage.namespace], more].concat()).await;
        let object = stage.federate("web", spec(&["a", "b"], [deployment("web", "broken")])).await;
        stage.until_verdict(&object, "False/NotAvailable").await;
        let late = wait(&["web", "--timeout=1s"]).await;
        assert_contains(&late.stdout, "/web: 0/2 available, NotAvailable");
        assert_contains(late.refused(), &format!("Deployment {}/web", stage.namespace));

        stage.edit(&object, json!({"manifests": [deployment("web", "app")]})).await;
        assert_contains(wait(&["fo/web", "member/a"]).await.ok(), "/web: ready");
        assert_eq!(stage.hub().get(&object).await["status"]["summary"]["available"], 2);

        stage.edit(&object, json!({"placement": {"clusters": ["a", "b", "typo"]}})).await;
        assert_contains(wait(&["web", "--timeout=1h"]).await.refused(), "no MemberCluster is named typo");
        assert_contains(wait(&["web", "--timeout=0s", "--keep-waiting"]).await.refused(), "timed out");
        assert_contains(wait(&["missing"]).await.refused(), "no federated object is named");
        assert_contains(wait(&["-l", "no=such"]).await.refused(), "no federated object is selected");

        stage.hub().delete(&object).await;
        wait(&["web", "--for=delete"]).await.ok();
        assert_eq!(stage.hub().get(&object).await, Value::Null);
    });
}

#[test]
fn every_command_has_an_example_and_completes_in_bash() {
    run(async {
        let help = output(Command::new(FLEETSYNC).arg("--help")).await.ok();
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        let commands: Vec<_> = listed.filter(|command| *command != "help").collect();
        assert!(commands.contains(&"uninstall"));
        let manual = std::fs::read_to_string(repository_file("docs/commands.md")).unwrap();
        for command in commands {
            assert_contains(output(Command::new(FLEETSYNC).args([command, "--help"])).await.ok(), "Example");
            assert_contains(&manual, &format!("`fleetsync {command}"));
        }
        let script = r#"source <("$0" completions bash); COMP_WORDS=(fleetsync wait --ti); COMP_CWORD=2; _fleetsync fleetsync --ti wait; echo "${COMPREPLY[@]}""#;
        assert_eq!(output(Command::new("bash").args(["-c", script, FLEETSYNC])).await.ok(), "--timeout\n");
    });
}
