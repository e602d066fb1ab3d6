//! The container image. `tests/install` checks its size, which needs a release build.

use std::{fs, os::unix::fs::PermissionsExt};

use fleetsync::sandbox::free_port;
use tokio::process::Command;

use crate::support::*;

#[test]
fn the_image_builds_from_a_local_program_and_runs_the_operator_unprivileged() {
    run(async {
        let (stage, folder, program) = (Stage::own_hub().await, tempfile::tempdir().unwrap(), tool("buildah"));
        let path = |name: &str| folder.path().join(name).display().to_string();
        let buildah = |arguments: &[&str]| {
            let mut command = Command::new(&program);
            command.args(["--storage-driver=vfs", "--root", &path("storage"), "--runroot", &path("run")]);
            command.env("BUILDAH_ISOLATION", "chroot").args(arguments).kill_on_drop(true);
            command
        };
        output(Command::new(repository_file("deploy/image-root")).args([FLEETSYNC, &path("root")])).await.ok();
        let file = repository_file("deploy/Containerfile");
        let build = ["build", "--pull-never", "--build-arg=ROOT=prebuilt", "-f", &file, "-t=fleetsync", &path("root")];
        output(&mut buildah(&build)).await.ok();
        let image = output(&mut buildah(&["inspect", "--type=image", "fleetsync"])).await.ok();
        let config = serde_json::from_str::<Value>(&image).unwrap()["OCIv1"]["config"].take();
        assert_eq!(config["User"], "65532:65532");
        output(&mut buildah(&["from", "--pull-never", "--name=pod", "fleetsync"])).await.ok();
        let root = output(&mut buildah(&["mount", "pod"])).await.ok();
        let roots = fs::read_to_string(format!("{}/etc/ssl/certs/ca-certificates.crt", root.trim())).unwrap();
        assert!(roots.matches("BEGIN CERTIFICATE").count() > 50);

        assert_contains(
            output(&mut buildah(&["run", "pod", "fleetsync-relay", "relay", "--help"])).await.ok(),
            "--member",
        );

        let port = free_port().unwrap();
        let http =
            format!("http = {{address = '127.0.0.1:{port}', ui_address = '127.0.0.1:{}'}}", free_port().unwrap());
        // By name, so that the image's resolver is used.
        let kubeconfig = stage.hub().cluster.kubeconfig().to_string().replace("127.0.0.1", "localhost");
        for (name, content) in [("kubeconfig", kubeconfig), ("fleetsync.toml", http)] {
            let file = format!("{}/{name}", root.trim());
            fs::write(&file, content).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        }
        let entry = config["Entrypoint"][0].as_str().unwrap();
        let mut operator =
            buildah(&["run", "pod", entry, "run", "--config=/fleetsync.toml", "--kubeconfig=/kubeconfig"]);
        let operator = Group::spawn(operator.as_std_mut());
        stage.join("a").await;
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await).await;
        crate::charts::whole_life(&stage).await;
        drop(operator);
        let probe = async || fetch(port, axum::http::Request::get("/healthz"), "").await.0;
        until("the container to end", probe, |&code| code == 0).await;
    });
}
