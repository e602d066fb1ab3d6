//! The commands, and the files that must stay in step with the program.

use std::fs;

use fleetsync_model::config::Config;
use tokio::process::Command;

use crate::support::*;

async fn fleetsync(arguments: &[&str]) -> Output {
    output(Command::new(FLEETSYNC).args(arguments)).await
}

fn read(path: &str) -> String {
    fs::read_to_string(repository_file(path)).unwrap()
}

#[test]
fn the_sample_settings_list_every_key_at_its_default_with_a_reason() {
    let (text, manual) = (read("config/fleetsync.toml"), read("docs/settings.md"));
    let defaults = toml::Table::try_from(Config::default()).unwrap();
    assert_eq!(text.parse::<toml::Table>().unwrap(), defaults);
    for (above, line) in text.lines().zip(text.lines().skip(1)) {
        assert!(!line.contains(" = ") || above.starts_with("# "), "{line} has no reason");
    }
    for (section, keys) in &defaults {
        for (key, value) in keys.as_table().unwrap() {
            assert_contains(&manual, &format!("| `{section}.{key}` | `{value}` |"));
        }
    }
}

#[test]
fn config_check_reads_files_as_saved_and_names_each_mistake() {
    run(async {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |text: &str| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let sample = read("config/fleetsync.toml");
        for content in [sample.clone().into(), windows(&sample).into(), utf16(&sample)] {
            fs::write(path, content).unwrap();
            assert_eq!(fleetsync(&["config", "check", path]).await.stdout, format!("{path} is valid\n"));
        }
        for (content, complaint) in [
            (utf16("[members]\n\nqsp = 1\n"), ":3: members.qsp: unknown key"),
            (b"[health]\ninterval = 'soon'".into(), ":2: health.interval: expected a quoted duration"),
            (b"[hub]\n# caf\xe9".into(), ":2: this is not UTF-8 text"),
            (vec![b'#'; 2 << 20], " is larger than 1 MiB"),
            (format!("a = {}", "[".repeat(100_000)).into(), ":1: a: "),
        ] {
            fs::write(path, content).unwrap();
            for arguments in [["config", "check", path], ["run", "--config", path]] {
                let refused = fleetsync(&arguments).await;
                assert!(!refused.success);
                assert_contains(refused.stderr, &format!("{path}{complaint}"));
            }
        }
    });
}

#[test]
fn the_stored_crds_are_what_the_program_prints() {
    run(async {
        let printed = fleetsync(&["crds"]).await.stdout;
        assert!(printed == read("deploy/crds.yaml"), "run deploy/generate");
        assert_eq!(serde_saphyr::from_multiple::<Value>(&printed).unwrap(), fleetsync_model::crds());
    });
}

#[test]
fn the_operator_waits_for_its_crds_and_kubectl_can_install_them() {
    run(async {
        let stage = Stage::own_hub().await;
        assert!(stage.kubectl(&["delete", "-f", &repository_file("deploy/crds.yaml")]).await.success);
        let operator = stage.operator("");
        until("the hint", async || operator.log(), |log| log.contains("fleetsync crds | kubectl apply")).await;
        assert_contains(stage.fleetsync(&["status"]).await.stderr, "no fleetsync CRDs");
        assert_eq!(operator.get("/readyz").await.0, 503);
        assert!(stage.kubectl(&["apply", "--server-side", "-f", &repository_file("deploy/crds.yaml")]).await.success);
        operator.until_ready().await;
    });
}

#[test]
fn status_shows_the_fleet_and_the_example_of_a_cluster_wide_object() {
    run(async {
        let stage = Stage::shared().await;
        assert!(stage.kubectl(&["apply", "-f", &repository_file("examples/platform.yaml")]).await.success);
        assert!(stage.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "cfo/platform"]).await.success);
        let backup =
            stage.on("b").cluster.get("/apis/example.com/v1/namespaces/platform/backups/nightly").await.unwrap();
        assert_eq!(backup["spec"]["bucket"], "backups-b");

        let words =
            async |arguments| stage.fleetsync(arguments).await.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_contains(stage.kubectl(&["get", "members"]).await.stdout, "Connected");
        let overview = words(&["status", "-A"][..]).await;
        assert_contains(&overview, "a True Connected v1.");
        assert_contains(&overview, "ClusterFederatedObject/platform True Available 2/2");
        let detail = words(&["status", "cfo/platform"]).await;
        assert_contains(&detail, "b Available");
        assert_contains(&detail, "Backup platform/nightly");
        let missing = stage.fleetsync(&["status", "fo/platform"]).await;
        assert!(!missing.success);
        assert_contains(missing.stderr, "fleetsync status -A");
    });
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_are_served() {
    run(async {
        let stage = Stage::shared().await;
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await).await;
        let operator = stage.shared_operator();
        let page = operator.get("/metrics").await.1;
        let served = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        let mut served: Vec<_> =
            served.map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" })).collect();
        let manual = read("docs/metrics.md");
        let mut listed: Vec<_> = manual
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .filter(|name| name.starts_with("fleetsync_"))
            .collect();
        served.sort();
        listed.sort_unstable();
        assert_eq!(served, listed);

        for labels in [r#"{actor="supervisor"}"#, r#"{actor="object"}"#, r#"{actor="cluster",cluster="a"}"#] {
            for name in ["actors", "messages_total", "mailbox_wait_seconds_count"] {
                assert!(operator.metric(&format!("{name}{labels}")).await > 0.0, "{name}{labels}");
            }
            assert_contains(&page, &format!("fleetsync_mailbox_depth{labels}"));
        }
        assert!(!page.contains(&stage.namespace), "a label holds an object's name");
    });
}
