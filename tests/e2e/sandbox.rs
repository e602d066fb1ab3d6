//! `fleetsync sandbox`, and the ways in which it gets its programs.

use std::{collections::HashMap, fs, path::Path, process::Stdio, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

use crate::support::*;

/// A machine with nothing on PATH and an empty cache.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("tmp")).unwrap();
        Self(home)
    }

    fn sandbox(&self) -> Command {
        let mut command = Command::new(FLEETSYNC);
        command
            .arg("sandbox")
            .env_clear()
            .env("HOME", self.0.path())
            .env("TMPDIR", self.0.path().join("tmp"))
            .kill_on_drop(true);
        command
    }

    /// The sandbox's processes all work in its folder.
    fn leftovers(&self) -> Vec<String> {
        let tmp = self.0.path().join("tmp");
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(|process| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&tmp)));
        processes.chain(fs::read_dir(&tmp).unwrap().flatten()).map(|entry| entry.path().display().to_string()).collect()
    }
}

fn launcher(program: &Path) -> Vec<u8> {
    format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.display()).into()
}

fn archive<const N: usize>(files: [(&str, Vec<u8>); N]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// The files of the upstream releases, by the last part of their path. Each launches the real program.
fn releases() -> HashMap<String, Vec<u8>> {
    let checksum = |content: &[u8]| hex::encode(Sha256::digest(content));
    let mut files = HashMap::new();
    for (name, program) in [
        ("kube-apiserver", &PROGRAMS.api_server),
        ("kube-controller-manager", &PROGRAMS.controller_manager),
        ("kubectl", &PROGRAMS.kubectl),
    ] {
        files.insert(format!("{name}.sha256"), checksum(&launcher(program)).into());
        files.insert(name.into(), launcher(program));
    }
    let helm = archive([("linux/helm", launcher(Path::new(&*HELM)))]);
    for name in ["amd64", "arm64"].map(|arch| format!("helm-v4.2.0-linux-{arch}.tar.gz")) {
        files.insert(format!("{name}.sha256sum"), format!("{}  {name}\n", checksum(&helm)).into());
        files.insert(name, helm.clone());
    }
    let archive = archive([("etcd-release/etcdctl", Vec::new()), ("etcd-release/etcd", launcher(&PROGRAMS.etcd))]);
    let mut listing = format!("{}  etcd-v3.6.5-darwin-amd64.zip\n", "0".repeat(64));
    for name in ["amd64", "arm64"].map(|arch| format!("etcd-v3.6.5-linux-{arch}.tar.gz")) {
        listing += &format!("{}  {name}\n", checksum(&archive));
        files.insert(name, archive.clone());
    }
    files.insert("SHA256SUMS".into(), listing.into());
    files
}

async fn mirror(files: HashMap<String, Vec<u8>>) -> [(&'static str, String); 3] {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, files) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(files));
    let serve = move |uri: Uri| {
        std::future::ready(files.get(uri.path().rsplit('/').next().unwrap()).cloned().ok_or(StatusCode::NOT_FOUND))
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
    ["FLEETSYNC_KUBERNETES_MIRROR", "FLEETSYNC_ETCD_MIRROR", "FLEETSYNC_HELM_MIRROR"].map(|name| (name, url.clone()))
}

#[test]
fn it_downloads_checked_programs_does_the_main_job_and_leaves_nothing() {
    run(async {
        let machine = Machine::new();
        let mut tampered = releases();
        tampered.insert("kubectl".into(), b"something else".into());
        let refused = output(machine.sandbox().arg("--once").envs(mirror(tampered).await)).await;
        assert!(!refused.success);
        assert_contains(refused.stderr, "kubectl has the checksum");
        assert!(!machine.0.path().join(".cache/fleetsync/kubernetes-1.34.3/bin/kubectl").exists());

        let done = output(machine.sandbox().args(["--once", "--rollout"]).envs(mirror(releases()).await)).await;
        assert!(done.success, "{done:?}");
        assert_contains(&done.stderr, "kube-apiserver: 0 of 0 MiB");
        let readme = fs::read_to_string(repository_file("README.md")).unwrap();
        for line in [
            "eu-1   3/3 pods ready, host web.eu-1.example.com",
            "us-1   2/2 pods ready",
            "lab-1  1/1 pods ready",
            "FederatedObject/shop/web   True",
        ] {
            assert_contains(&done.stdout, line);
            assert_contains(&readme, line);
        }
        assert_contains(&done.stdout, "lab-1  checkout:1, rolled back");
        assert_eq!(done.stdout.matches("never touched").count(), 2, "{}", done.stdout);
        assert_eq!(machine.leftovers(), [""; 0]);
    });
}

#[test]
fn it_stays_up_for_kubectl_and_leaves_nothing_however_it_ends() {
    run(async {
        let folders = [&PROGRAMS.etcd, &PROGRAMS.api_server, &PROGRAMS.controller_manager, &PROGRAMS.kubectl]
            .map(|program| program.parent().unwrap());
        for ending in [Signal::INT, Signal::KILL] {
            let machine = Machine::new();
            let printed = machine.0.path().join("stdout");
            let mut command = machine.sandbox();
            command
                .env("PATH", std::env::join_paths(folders).unwrap())
                .stdout(fs::File::create(&printed).unwrap())
                .stderr(Stdio::null());
            let mut sandbox = command.spawn().unwrap();
            if ending == Signal::INT {
                let text = until(
                    "the directions",
                    async || fs::read_to_string(&printed).unwrap(),
                    |text| text.contains("Ctrl-C"),
                )
                .await;
                let export = text.lines().find(|line| line.contains("export KUBECONFIG")).unwrap();
                let script = format!(
                    "{export}; kubectl --context us-1 -n shop get deploy web && fleetsync status web -n shop && fleetsync actors"
                );
                let seen =
                    output(Command::new("/bin/sh").args(["-c", &script]).env_clear().env("HOME", machine.0.path()))
                        .await;
                assert_contains(&seen.stdout, "2/2");
                assert_contains(&seen.stdout, "Ready is True");
                assert_contains(&seen.stdout, "─ FederatedObject/shop/web");
                assert_contains(&text, "Web page: http://127.0.0.1:");
            }
            until("the servers", async || machine.leftovers(), |running| running.len() >= 6).await;
            signal(sandbox.id().unwrap(), ending);
            assert_eq!(sandbox.wait().await.unwrap().success(), ending == Signal::INT);
            until("the clean-up", async || machine.leftovers(), Vec::is_empty).await;
        }
    });
}

#[test]
fn a_folder_without_the_programs_is_an_error_and_installs_nothing() {
    run(async {
        let machine = Machine::new();
        let refused = output(machine.sandbox().env("FLEETSYNC_KUBE_BIN", machine.0.path())).await;
        assert_contains(refused.stderr, "or unset it to have the programs installed: etcd was not found");
        assert!(!refused.success && !machine.0.path().join(".cache").exists());
    });
}

#[test]
fn it_downloads_helm_and_installs_its_chart_offline() {
    run(async {
        let machine = Machine::new();
        let shown = output(machine.sandbox().args(["--once", "--chart"]).envs(mirror(releases()).await)).await;
        assert!(shown.success, "{shown:?}");
        assert_contains(shown.stderr, "Installing Helm");
        assert_contains(&shown.stdout, "eu-1   2 ready, host guestbook.eu-1.example.com");
        assert_contains(&shown.stdout, "lab-1  1 ready, host guestbook.lab-1.example.com");
    });
}

/// Its `sh` blocks run in order, and each line of a `text` block has to be in what the block before it has printed.
#[test]
fn the_tutorial_works_as_it_is_written() {
    run(async {
        let (machine, tutorial) = (Machine::new(), fs::read_to_string(repository_file("docs/tutorial.md")).unwrap());
        let mut blocks = tutorial.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let flags = blocks.next().unwrap().1.trim().split_once("-- sandbox ").unwrap().1.split(' ');
        let programs =
            [&PROGRAMS.etcd, &PROGRAMS.api_server, &PROGRAMS.controller_manager, &PROGRAMS.kubectl, Path::new(&*HELM)];
        let (printed, settings) = (machine.0.path().join("stdout"), machine.0.path().join("settings.toml"));
        fs::write(&settings, "hub.id = 'tutorial'").unwrap();
        let mut command = machine.sandbox();
        command.env("PATH", std::env::join_paths(programs.map(|program| program.parent().unwrap())).unwrap());
        let mut sandbox = command
            .args(flags)
            .arg("--config")
            .arg(settings)
            .stdout(fs::File::create(&printed).unwrap())
            .spawn()
            .unwrap();
        for step in ["Read back", "Ctrl-C"] {
            until(step, async || fs::read_to_string(&printed).unwrap(), |text| text.contains(step)).await;
        }
        let directions = fs::read_to_string(&printed).unwrap();
        let export = directions.lines().find(|line| line.contains("export KUBECONFIG")).unwrap();
        let shell = async |script: &str| {
            let mut bash = Command::new("/bin/bash");
            bash.args(["-c", &format!("{export}; exec 2>&1\n{script}")]).current_dir(machine.0.path());
            output(bash.env_clear().env("HOME", machine.0.path()).env("PATH", "/usr/bin:/bin")).await
        };
        let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let mut last = String::new();
        for (language, block) in blocks {
            if language == "sh" {
                let ran = shell(&format!("set -e\n{block}")).await;
                assert_eq!(ran.success, !block.contains("# fails"), "{block}\n{}", ran.stdout);
                last = words(&ran.stdout);
            } else {
                block.lines().flat_map(|line| line.split('…')).for_each(|part| assert_contains(&last, &words(part)));
            }
        }
        assert_contains(shell("kubectl --context eu-1 get deploy -n shop --show-labels").await.ok(), "hub=tutorial");
        signal(sandbox.id().unwrap(), Signal::INT);
        assert!(sandbox.wait().await.unwrap().success());
    });
}

#[test]
fn it_takes_a_number_of_members_and_one_behind_the_tunnel() {
    run(async {
        let folders = [&PROGRAMS.etcd, &PROGRAMS.api_server, &PROGRAMS.controller_manager, &PROGRAMS.kubectl];
        let (machine, path) =
            (Machine::new(), std::env::join_paths(folders.map(|program| program.parent().unwrap())).unwrap());
        let with_settings = |text: &str| {
            let (file, mut command) = (machine.0.path().join("settings.toml"), machine.sandbox());
            fs::write(&file, text).unwrap();
            command.arg("--config").arg(file).env("PATH", &path);
            command
        };
        // The examples belong to no tenant, and have to arrive all the same.
        let printed =
            output(with_settings("tenancy.enforce = true").args(["--once", "--members=1", "--tunnel"])).await.ok();
        assert_contains(&printed, "edge-1 2/2 pods ready");
        assert_contains(&printed, "available on 2 of 2 clusters");
        assert_contains(output(machine.sandbox().args(["--config", "absent.toml"])).await.refused(), "absent.toml");
        for (key, value) in [("hub.shard", "'one'"), ("hub.watch_namespaces", "['shop']")] {
            let refusal = output(&mut with_settings(&format!("{key} = {value}"))).await.refused();
            assert_contains(refusal, &format!("take {key} out of --config"));
        }
    });
}
