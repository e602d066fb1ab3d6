//! `render`, and files as people save them.

use tokio::process::Command;

use crate::support::*;

const MEMBER: &str = "apiVersion: fleetsync.dev/v1
kind: MemberCluster
metadata: {name: eu-1, labels: {env: prod}}
spec: {kubeconfigSecretRef: {name: eu-1}, values: {domain: eu.example.com}}
";

async fn render(content: impl AsRef<[u8]>, more: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("member.yaml"), MEMBER).unwrap();
    std::fs::write(folder.path().join("in.yaml"), content).unwrap();
    output(
        Command::new(FLEETSYNC)
            .current_dir(folder.path())
            .env_clear()
            .args(["render", "-f", "member.yaml", "-f", "in.yaml"])
            .args(more),
    )
    .await
}

fn object(manifest: &str) -> String {
    format!(
        "apiVersion: fleetsync.dev/v1\nkind: FederatedObject\nmetadata: {{name: web}}\nspec:\n  placement: {{all: true}}\n  manifests:\n  - {manifest}\n"
    )
}

#[test]
fn every_way_of_saving_a_file_renders_the_same() {
    run(async {
        let example = std::fs::read_to_string(repository_file("examples/web.yaml")).unwrap();
        let expected = render(&example, &["--cluster=eu-1"]).await.stdout;
        let rendered = serde_saphyr::from_multiple::<Value>(&expected).unwrap();
        assert_eq!(
            (&rendered[0]["data"]["host"], &rendered[2]["spec"]["replicas"]),
            (&json!("web.eu.example.com"), &json!(3))
        );

        let documents = serde_saphyr::from_multiple::<Value>(&example).unwrap();
        let export = with(
            documents[1].clone(),
            json!({"metadata": {"uid": "1", "generation": 2, "creationTimestamp": null}, "status": {"observedGeneration": 2}}),
        );
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [export]});
        let windows = format!("\u{feff}{}", example.replace('\n', "\r\n"));
        for content in [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            windows.into(),
            format!("---\n# Source: chart/templates/empty.yaml\n---\n---\n{example}\n---\n").into(),
            example
                .replacen("{app: web}", "&app {app: web}", 1)
                .replace("labels: {app: web}", "labels: {<<: *app}")
                .into(),
            serde_saphyr::to_string(&list).unwrap().into(),
            format!("{list:#}").into(),
            list.to_string().replace("\"uid\":\"1\"", "\"uid\":\"\x7f\"").into(),
            format!("{list:#}").replace("  ", "\t").replace("\"uid\": \"1\"", r#""uid":"\ud83d\ude00\/""#).into(),
            format!("{}\n{}", documents[0], documents[1]).into(),
        ] {
            let variant = render(&content, &[]).await;
            assert_eq!(variant.stdout, expected, "{}\n{}", variant.stderr, String::from_utf8_lossy(&content));
        }
    });
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    run(async {
        let scalars = "[0644, 0o17, 0x1F, 1_000, 1e3, 1.50, yes, Off, y, 'no', ~, 2026-01-02, 1:30, 08, +1, .5, 1.2.3, !!str 5, \
            1234e567, tRuE, -0x1f, 0b101, 1., -.5e1, 0x, +-1, -inf, 1__0, _1, 18446744073709551615, !!int '7', !!binary aGk=, !x 1, <<]";
        let text = object(&format!(
            "{{apiVersion: example.com/v1, kind: Widget, metadata: {{name: w}}, spec: {{values: {scalars}, 80: port, on: 1, 010: 2, 1.50: 3, \
            'n': 4, twice: 1, twice: 2, merged: {{a: 0, <<: [{{a: 1, b: 1}}, {{b: 2, c: 2}}], c: 3}}}}}}"
        ));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let arguments = ["patch", "--local", "--type=merge", "-p={}", "-o=json", "-f"];
        let by_kubectl = output(Command::new(&PROGRAMS.kubectl).args(arguments).arg(file.path())).await;
        assert!(by_kubectl.success, "{by_kubectl:?}");
        let (ours, theirs) = (render(&text, &[]).await, render(&by_kubectl.stdout, &[]).await);
        assert_contains(&theirs.stdout, "- 420");
        assert_eq!(ours.stdout, theirs.stdout, "{ours:?}");
    });
}

#[test]
fn a_broken_or_oversized_file_is_refused_by_name() {
    run(async {
        let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{}, *a{0}, *a{0}]\n", n - 1)).collect();
        for (content, complaint) in [
            ("a: 1\nb: [2\nc: 3\n".to_owned(), "in.yaml:3: "),
            ("a:\n\n\tb: 2\n".into(), "in.yaml:3: "),
            (format!("a0: &a0 [x]\n{bomb}"), "in.yaml:11: aliases expand past"),
            (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(40)), "in.yaml:2: aliases expand past"),
            ("a: &a [*a]".into(), "in.yaml:1: "),
            (format!("a: {}{}", "[".repeat(120), "]".repeat(120)), "in.yaml:1: "),
            ("a: 1\nb: .inf\n".into(), "in.yaml:2: .inf is not a number"),
            ("{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}\n\n{}".into(), "in.yaml:3: this is not a resource"),
            ("#".repeat(33 << 20), "in.yaml is larger than 32 MiB"),
            (format!("{MEMBER}---\njust: text"), "in.yaml:6: this is not a resource"),
            (object("{}").replace("placement", "placemnt"), "in.yaml:5: spec.placemnt: unknown field"),
            (object("{kind: ConfigMap}"), "in.yaml:7: spec.manifests[0]: apiVersion is missing"),
        ] {
            let refused = render(content, &[]).await;
            assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
            assert_contains(refused.stderr, complaint);
        }
    });
}
