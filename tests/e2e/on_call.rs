//! `get`, `logs`, `events` and `rotate`, and the causes that the status gives for a workload in trouble.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::*;

async fn fleetsync(stage: &Stage, command: &str) -> Output {
    stage.fleetsync(&[&Vec::from_iter(command.split(' '))[..], &["-n", &stage.namespace]].concat()).await
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    let mut rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    rows[1..].sort();
    rows
}

#[test]
fn get_logs_and_events_give_what_kubectl_does_for_each_member() {
    run(async {
        let stage = Stage::shared().await;
        let manifests = [deployment("web", "app"), config_map("web", "1")];
        stage.until_ready(&stage.federate("web", spec(&["a", "b", "c"], manifests)).await).await;
        let run = async |command: &str| fleetsync(&stage, command).await;
        for flags in ["", " -o=wide", " --show-labels -L=fleetsync.dev/hub"] {
            let (ours, command) = (
                run(&format!("get deploy --cluster-label=env=prod{flags}")).await.ok(),
                format!("get deploy --context=a -n {}{flags}", stage.namespace),
            );
            let theirs = stage.kubectl(&Vec::from_iter(command.split(' '))).await.ok();
            let (ours, theirs) = (cells(&ours), cells(&theirs));
            assert_eq!(Vec::from_iter(ours.iter().map(|row| row[0])), ["CLUSTER", "a", "b"]);
            // The age may have changed in between.
            assert_eq!(
                (&ours[0][1..], &ours[1][1..5], &ours[1][6..]),
                (&theirs[0][..], &theirs[1][..4], &theirs[1][5..])
            );
        }
        let list: Value = serde_json::from_str(&run("get configmap web -o=json").await.ok()).unwrap();
        let cluster = |item: &Value| item["metadata"]["annotations"]["fleetsync.dev/cluster"].clone();
        assert_eq!(
            json!([list["kind"], Vec::from_iter(list["items"].as_array().unwrap().iter().map(cluster))]),
            json!(["List", ["a", "b", "c"]])
        );
        assert_eq!(run("get cm/web -o=jsonpath={.items[*].data.key}").await.ok(), "1 1 1");
        assert_eq!(
            run("get cm web --cluster=c -o=custom-columns=KEY:.data.key,NO:.no").await.ok(),
            "CLUSTER   KEY   NO\nc         1     <none>\n"
        );
        let (go, columns) = (
            r#"{{range .items}}{{printf "%s:%d" .metadata.name .spec.replicas}}{{if eq .spec.replicas 1}}!{{end}}
                {{- .absent}} {{exists . "spec" "template" "spec" "containers" 0}} {{exists . "spec" "no"}}
                {{range $key, $value := .spec.selector.matchLabels}}{{$key}}={{$value}}{{end}}{{end}}{{"aGk=" | base64decode}}"#,
            "\u{feff}NAME  KEY\r\n.metadata.name\t.data.key\r\n\r\n",
        );
        for format in [
            format!("go-template={go}"),
            format!("go-template-file={}", stage.save("go", go).display()),
            format!("jsonpath-file={}", stage.save("path", "{.items[*].spec.replicas}\n").display()),
            "jsonpath-as-json={.items[*].spec.selector}".into(),
        ] {
            let get = |place| ["get", "deploy", place, "-n", &stage.namespace, "-o", &format];
            let both = [stage.fleetsync(&get("--cluster=a")).await, stage.kubectl(&get("--context=a")).await];
            let [ours, theirs] = both.map(|printed| Vec::from_iter(printed.ok().lines().map(str::trim)).join("\n"));
            assert!(ours == theirs && !ours.is_empty(), "{format}\n{ours}\n{theirs}");
        }
        let columns =
            format!("get cm web --cluster=c -o=custom-columns-file={}", stage.save("columns", columns).display());
        assert_eq!(run(&columns).await.ok(), "CLUSTER   NAME   KEY\nc         web    1\n");
        assert_eq!(run("get cm web -o=jsonpath={.data.key}").await.ok(), "a 1\nb 1\nc 1\n");
        assert_eq!(run(r#"get cm web --cluster=a --template={{.data.key}}{{"\x00\x1b[m"}}"#).await.ok(), "1\0\x1b[m");
        assert_contains(run("get cm -l=no=such -o=json").await.ok(), r#""items": []"#);
        let flags = "--show-kind=true --show-labels=false --no-headers --chunk-size=1 --request-timeout=0";
        let named = run(&format!("get deployments.v1.apps --cluster=a {flags}")).await.ok();
        assert!(named.contains("deployment.apps/web") && !named.contains("NAME") && !named.contains('='), "{named}");
        for size in ["10Gi", "2Gi", "500Mi"] {
            let sized = json!({"metadata": {"labels": {"size": size}}});
            stage.on("a").apply(&with(config_map(&size.to_lowercase(), ""), sized)).await;
        }
        assert_eq!(
            run("get cm -l=size --chunk-size=2 --sort-by=.metadata.labels.size -o=jsonpath={..labels.size}").await.ok(),
            "500Mi 2Gi 10Gi"
        );
        assert_contains(run("get all --cluster=a").await.ok(), "replicaset.apps/web-");
        assert_contains(
            run("get clusterrole admin --cluster=a,b --sort-by=.metadata.name").await.ok(),
            "b         admin",
        );
        for (mistake, complaint) in [
            ("get pods absent", "no member has pods absent"),
            ("get cm -o=go-template={{if}}", "not a Go template"),
            ("get cm -o=go-template={{.kind|len|base64decode}}", "base64decode takes one text"),
            ("get cm -o=go-template-file=absent", "cannot read absent"),
            (r#"get cm --template={{"/w=="|base64decode}}"#, "pipe it to `base64 -d`"),
            ("get cm -o=jsonpath-as-json={.kind}{.items}", "not one JSONPath"),
            ("get cm web absent", "no member has cm absent in namespace"),
            ("get podz", "no member has the kind"),
            ("get pods --cluster=z", "no MemberCluster"),
            ("logs absent", "no member has such a pod"),
        ] {
            assert_contains(run(mistake).await.refused(), complaint);
        }

        let logs = run("logs deploy/web --tail=1").await.ok();
        assert!(
            ["a", "b", "c"].iter().all(|name| logs.lines().any(|line| line.starts_with(&format!("{name} web-")))),
            "{logs}"
        );
        assert!(logs.lines().all(|line| line.ends_with(" ready")), "{logs}");
        let container = deployment("web", "")["spec"]["template"]["spec"]["containers"][0]["name"].clone();
        let (container, flags) = (container.as_str().unwrap(), "--cluster=a --prefix --all-pods=true");
        assert_contains(run(&format!("logs deploy/web {container} {flags}")).await.ok(), &format!("/{container} "));
        assert_contains(run("logs deploy/web -c=absent").await.refused(), "of its logs cannot be read");
        assert_eq!(run("logs deploy/web -c=absent --ignore-errors").await.ok(), "");
        let events =
            until("Events", async || run("events --for=deploy/web --cluster=b").await.ok(), |it| !it.is_empty()).await;
        assert!(events.starts_with("CLUSTER   LAST SEEN   TYPE") && events.contains("ScalingReplicaSet"), "{events}");
        assert!(
            !events.contains("SuccessfulCreate")
                && run("events --types=warning --for=deploy/web").await.ok().is_empty()
        );
    });
}

#[test]
fn a_watch_can_leave_out_the_list_and_name_each_change() {
    run(async {
        let stage = Stage::shared().await;
        let a = stage.on("a");
        a.create_namespace().await;
        a.apply(&config_map("old", "1")).await;
        let mut get = Command::new(FLEETSYNC);
        get.args(["get", "cm", "--watch-only", "--output-watch-events", "--cluster=a", "-n", &stage.namespace]);
        let printed = stage.save("printed", "");
        get.arg("--field-selector=metadata.name!=kube-root-ca.crt").stdout(std::fs::File::create(&printed).unwrap());
        let _get = get.env("KUBECONFIG", stage.fleet().kubeconfig()).kill_on_drop(true).spawn().unwrap();
        // Nothing shows when the watch has begun, so the changes go on until one is seen.
        let change = async || {
            a.apply(&config_map("new", &fastrand::u64(..).to_string())).await;
            std::fs::read_to_string(&printed).unwrap()
        };
        let table = until("a change", change, |text| text.contains("MODIFIED")).await;
        assert!(table.starts_with("CLUSTER   EVENT ") && !table.contains("old"), "{table}");
    });
}

#[test]
fn a_member_that_hangs_is_named_and_holds_back_no_row_of_another() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, hanging, operator) = (stage.on("a"), stage.join_behind_relay("b").await, stage.operator(""));
        stage.join("a").await;
        operator.until_ready().await;
        a.create_namespace().await;
        a.apply(&config_map("first", "1")).await;
        hanging.on(|seen| seen.uri.contains("configmaps"), Action::Hang);
        let mut get = Command::new(FLEETSYNC);
        get.args(["get", "cm", "--watch", "--request-timeout=1h", "-n", &stage.namespace]).env_clear();
        let mut get = get
            .env("KUBECONFIG", stage.fleet().kubeconfig())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut rows = BufReader::new(get.stdout.take().unwrap()).lines();
        while !rows.next_line().await.unwrap().unwrap().contains("first") {}
        a.apply(&config_map("second", "1")).await;
        while !rows.next_line().await.unwrap().unwrap().contains("second") {}

        hanging.set(|_| Action::Answer(500));
        let partial = fleetsync(&stage, "get cm first").await;
        assert_contains(&partial.stdout, "a         first");
        assert_contains(partial.refused(), "b: HTTP 500");
    });
}

#[test]
fn a_workload_in_trouble_says_why_and_what_to_run_and_a_healthy_one_costs_no_read() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, watched, operator) = (stage.on("a"), stage.join_behind_relay("a").await, stage.operator(""));
        let web = stage.federate("web", spec(&["a"], [deployment("web", "app")])).await;
        let said = |live: &Value| entry(live, "a")["message"].as_str().unwrap_or_default().to_owned();
        for (image, cause, shown) in [
            ("broken", "ImagePullBackOff: the sandbox has no image", ""),
            ("crashing", "CrashLoopBackOff: its container app exits with 1", "this image always fails"),
            ("unschedulable", "Unschedulable: 0/1 nodes are available", ""),
        ] {
            stage.edit(&web, spec(&["a"], [deployment("web", image)])).await;
            let live = stage.hub().until(&web, |live| said(live).contains(cause)).await;
            assert_contains(&condition(&live, "Ready")["message"], cause);
            let (message, why) = (said(&live), fleetsync(&stage, "why web --cluster=a").await.ok());
            let command = message.rsplit('`').nth(1).unwrap();
            assert!(why.contains(cause) && why.contains(&format!("Next:   run `{command}`")), "{why}");
            let cell = fetch_json(
                operator.ui_port,
                &format!("/page/cell?object=FederatedObject/{}/web&cluster=a", stage.namespace),
            )
            .await;
            assert_eq!(cell["nextStep"], format!("run `{command}`"));
            assert_contains(stage.fleetsync(&Vec::from_iter(command.split(' ').skip(1))).await.ok(), shown);
        }
        stage.edit(&web, spec(&["a"], [deployment("web", "app")])).await;
        assert_eq!(said(&stage.until_ready(&web).await), "");
        let pod_reads = || watched.seen(|seen| seen.uri.contains("/pods")).len();
        let before = pod_reads();
        a.patch(&deployment("web", "app"), json!({"metadata": {"labels": {"touched": "yes"}}})).await;
        operator.idle_a_while("a").await;
        assert!(before > 0 && pod_reads() == before);

        let quota = resource("v1", "ResourceQuota", "none", json!({"spec": {"hard": {"pods": "0"}}}));
        a.apply(&quota).await;
        a.until(&quota, |live| live["status"]["used"].is_object()).await;
        for kind in ["Deployment", "StatefulSet"] {
            let name = kind.to_lowercase();
            let refused = stage.federate(&name, spec(&["a"], [workload(kind, &name, "app")])).await;
            stage.hub().until(&refused, |live| said(live).contains("FailedCreate: exceeded quota: none")).await;
        }
    });
}

#[test]
fn rotate_revokes_the_old_credential_only_once_the_new_one_is_in_use() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, operator) = (stage.on("a"), stage.operator(""));
        operator.until_ready().await;
        let admin = stage.save("a.kubeconfig", a.cluster.kubeconfig()).display().to_string();
        let join = ["join", "a", "--member-context=a", "--member-kubeconfig", &admin];
        stage.fleetsync(&join).await.ok();
        stage.join("b").await;
        let stored = async |name: &str| {
            let read =
                ["get", "secret/member-a", "-n=fleetsync-system", "-o=go-template={{.data.kubeconfig|base64decode}}"];
            format!("--kubeconfig={}", stage.save(name, stage.kubectl(&read).await.ok()).display())
        };
        let works = async |kubeconfig: &str| stage.kubectl(&["get", "namespace/default", kubeconfig]).await.success;
        let (first, joined) = (stored("first").await, stage.hub().get(&stage.member("a")).await);
        operator.signal(Signal::STOP);
        assert_contains(
            stage.fleetsync(&["rotate", "a", "--timeout=1s"]).await.refused(),
            "the old credential stays valid",
        );
        let second = stored("second").await;
        assert!(works(&first).await);
        operator.end(Signal::KILL).await;

        let _operator = stage.operator("");
        assert_contains(stage.fleetsync(&["rotate", "b"]).await.refused(), "was not made by join");
        assert_contains(stage.fleetsync(&["rotate", "--all"]).await.ok(), "a has a new credential");
        stage.fleetsync(&join).await.ok();
        // An API server remembers a good token for some seconds.
        until("the old tokens to fail", async || [works(&first).await, works(&second).await], |it| *it == [false; 2])
            .await;
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("web", "1")])).await).await;
        assert_eq!(condition(&stage.hub().get(&stage.member("a")).await, "Ready"), condition(&joined, "Ready"));
    });
}
