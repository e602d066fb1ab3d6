//! kubectl is the oracle for files: what it reads we read, and it reads our output back the same.

use std::{fs, path::Path};

use fastrand::Rng;
use tokio::process::Command;

use crate::support::*;

/// Plain scalars, most of which some YAML reader takes for something other than text.
const WORDS: &str = "a b_c 0 -1 +1 0644 0o17 08 0x1F 0b11 1_000 1e3 1.50 .5 1. 1.2.3 1234e567 1:30 2026-01-02 2026-01-02T03:04:05Z \
    y n yes No ON off true False tRuE ~ null Null = << é 日本 a:b a#b a\"#b -a _1 0x +-1 1__0 0_1 1e 1e+3 -0 9223372036854775807 http://a/b?c=d";
const PIECES: [&str; 30] = [
    " ", "  ", "\n", "\n\n", "\t", "\r", "#", " #", ": ", "- ", "'", "\"", "\\", "---", "...", "|", ">", "[", "}", ",",
    "&", "*", "!", "%", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{1b}", "😀",
];

struct Generator {
    rng: Rng,
    anchors: usize,
}

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.rng.usize(..choices.len())].into()
    }

    fn word(&mut self) -> String {
        self.pick(&Vec::from_iter(WORDS.split(' ')))
    }

    fn text(&mut self) -> String {
        let length = if self.rng.u8(..12) == 0 { 60 } else { self.rng.usize(..4) };
        (0..length).map(|_| if self.rng.bool() { self.word() } else { self.pick(&PIECES) }).collect()
    }

    fn double_quoted(&mut self) -> String {
        let escaped =
            |c: char| if ('\u{7f}'..='\u{ffff}').contains(&c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
        json!(self.text()).to_string().chars().map(escaped).collect()
    }

    fn key(&mut self) -> String {
        match self.rng.u8(..4) {
            0 => self.double_quoted(),
            1 => self.pick(&["on", "80", "010", "1.5", "'<<'", "'y'", "!!str 1", "a b"]),
            _ => self.pick(&["a", "b", "c"]),
        }
    }

    fn merge(&mut self) -> String {
        let source = format!("*m{}", self.rng.usize(..self.anchors));
        let sources = self.pick(&[&source, &format!("[{source}, *m0]"), "{a: inline}"]);
        format!("{}: {sources}", self.pick(&["<<", "!!merge <<"]))
    }

    fn flow(&mut self, depth: u8) -> String {
        let (count, comma) = (self.rng.usize(..4), self.pick(&[", ", ",", " ,\n      ", ",# note\n      "]));
        match self.rng.u8(..if depth == 0 { 5 } else { 8 }) {
            0 | 1 => self.word().replace('?', ""),
            2 => self.double_quoted(),
            3 => format!("'{}''{}'", self.word(), self.pick(&["", " # b", "\n\n      c"])),
            4 => format!("{} {}", self.pick(&["!!str", "!custom", "&unused"]), self.pick(&["1", "yes", "'2'"])),
            5 => format!("[{}]", Vec::from_iter((0..count).map(|_| self.flow(depth - 1))).join(&comma)),
            6 => format!("{{{}}}", self.merge()),
            _ => format!(
                "{{{}}}",
                Vec::from_iter((0..count).map(|_| format!("{}: {}", self.key(), self.flow(depth - 1)))).join(&comma)
            ),
        }
    }

    /// What follows a key's colon or a dash, up to the end of its last line.
    fn block(&mut self, indent: usize) -> String {
        let (pad, count) = (" ".repeat(indent), self.rng.usize(1..4));
        match self.rng.u8(..if indent > 6 { 4 } else { 7 }) {
            0 => {
                let lines: String = (0..count)
                    .map(|_| format!("{pad}{}{}", self.word(), self.pick(&["\n", " \n", "\n\n", " # x\n"])))
                    .collect();
                format!(
                    " {}{}\n{lines}",
                    self.pick(&["|", "|-", "|+", ">", ">-"]),
                    self.pick(&["", " # note", "# note"])
                )
            }
            1..4 => format!(
                "{}{}{}\n",
                self.pick(&[" ", "  "]),
                self.flow(2),
                self.pick(&["", "", " ", "\t", " # note", "# note"])
            ),
            4 => (0..count).fold("\n".into(), |text, _| text + &pad + "-" + &self.block(indent + 2)),
            _ => (0..count).fold("\n".into(), |text, _| match self.rng.u8(..5) {
                0 => format!("{text}{pad}{}\n", self.merge()),
                _ => format!("{text}{pad}{}:{}", self.key(), self.block(indent + 2)),
            }),
        }
    }

    fn document(&mut self, name: usize) -> String {
        let mut spec = String::from("spec:\n  m0: &m0 {a: 0, z: 0}\n");
        for index in 1..6 {
            self.anchors = index;
            spec += &format!("  m{index}: &m{index} {{b: {}}}\n  f{index}:{}", self.flow(1), self.block(4));
        }
        let (head, metadata) =
            ("apiVersion: example.com/v1\nkind: Widget", format!("metadata: {{name: w{name}, namespace: shop}}\n"));
        if self.rng.u8(..4) > 0 {
            return format!("{head}\n{metadata}{spec}");
        }
        let item: String = spec.lines().map(|line| format!("  {line}\n")).collect();
        format!("{head}List\nitems:\n- {metadata}{item}")
    }

    fn file(&mut self) -> String {
        let separators = ["---\n", "--- \n", "--- # note\n", "---# note\n", "...\n---\n", "---\n# empty\n---\n"];
        let file = format!(
            "{}{}{}{}",
            self.pick(&["", "# head\n", "---\n"]),
            self.document(0),
            self.pick(&separators),
            self.document(1)
        );
        match self.rng.u8(..6) {
            0 => file.replace('\n', "\r\n"),
            1 => file.trim_end().into(),
            _ => file,
        }
    }
}

/// `None` if kubectl refuses the file.
async fn read_by_kubectl(file: &Path) -> Option<Vec<Value>> {
    let read =
        output(Command::new(&PROGRAMS.kubectl).args(["label", "--local", "seen=yes", "-o=json", "-f"]).arg(file)).await;
    read.success.then(|| serde_json::Deserializer::from_str(&read.stdout).into_iter().map(Result::unwrap).collect())
}

async fn federate(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(FLEETSYNC);
    command.current_dir(folder).env("PATH", PROGRAMS.kubectl.parent().unwrap());
    output(command.args(["federate", "all", "--all"]).args(arguments)).await
}

#[test]
fn generated_files_mean_the_same_to_kubectl_and_so_does_what_is_printed_from_them() {
    run(async {
        let (folder, seeds, mut compared) = (tempfile::tempdir().unwrap(), seeds(1..=60), 0);
        let (given, printed) = (folder.path().join("in.yaml"), folder.path().join("out.yaml"));
        for seed in seeds.clone() {
            let file = Generator { rng: Rng::with_seed(seed), anchors: 1 }.file();
            fs::write(&given, &file).unwrap();
            let Some(theirs) = read_by_kubectl(&given).await else { continue };
            let ours = federate(folder.path(), &["-f", "in.yaml"]).await;
            assert!(ours.success, "seed {seed}: {}\n{file}", ours.stderr);
            fs::write(&printed, &ours.stdout).unwrap();
            let again = read_by_kubectl(&printed)
                .await
                .unwrap_or_else(|| panic!("seed {seed}: kubectl refuses:\n{}", ours.stdout));
            let manifests = again[0]["spec"]["manifests"].as_array().unwrap();
            assert_eq!(manifests.len(), theirs.len(), "seed {seed}:\n{file}");
            for (ours, theirs) in manifests.iter().zip(theirs) {
                assert_eq!(ours["kind"], theirs["kind"], "seed {seed}:\n{file}");
                for (key, value) in theirs["spec"].as_object().unwrap() {
                    assert_eq!(ours["spec"][key], *value, "seed {seed}, {key}:\n{file}");
                }
            }
            compared += 1;
        }
        assert!(compared * 2 > seeds.count(), "kubectl took only {compared} files");
    });
}

#[test]
fn a_directory_and_a_kustomization_give_the_resources_that_they_give_kubectl() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("all/a.yaml", config_map("a", "1").to_string()),
            ("all/b.json", config_map("b", "1").to_string()),
            ("all/README.md", "not: [yaml".into()),
            ("all/inner/c.yml", config_map("c", "1").to_string()),
            ("overlay/c.yml", config_map("c", "1").to_string()),
            ("overlay/kustomization.yaml", json!({"resources": ["c.yml"], "namePrefix": "made-"}).to_string()),
            ("empty/inner/notes.txt", String::new()),
        ] {
            fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            fs::write(folder.path().join(path), content).unwrap();
        }
        for (arguments, expected) in [
            (&["-f", "all"][..], &["a", "b"][..]),
            (&["-R", "-f", "all"], &["a", "b", "c"]),
            (&["-k", "overlay"], &["made-c"]),
        ] {
            let object: Value = serde_saphyr::from_str(&federate(folder.path(), arguments).await.ok()).unwrap();
            let manifests = object["spec"]["manifests"].as_array().unwrap();
            assert_eq!(Vec::from_iter(manifests.iter().map(|one| &one["metadata"]["name"])), expected);
        }
        assert_contains(federate(folder.path(), &["-f", "empty"]).await.refused(), "holds no .yaml");
        assert_contains(federate(folder.path(), &["-k", "all"]).await.refused(), "cannot build the kustomization");
    });
}

#[test]
fn a_huge_flat_list_is_refused_within_a_gigabyte() {
    run(async {
        let file = tempfile::NamedTempFile::new().unwrap();
        for content in ["- 1\n".repeat(7_500_000), format!("{{\"a\": [{}1]}}", "1,".repeat(15_000_000))] {
            fs::write(&file, content).unwrap();
            let mut limited = Command::new("bash");
            limited.args(["-c", r#"ulimit -v 1000000 && exec "$0" render -f "$1""#, FLEETSYNC]).arg(file.path());
            assert_contains(output(&mut limited).await.refused(), "past the limit of 1000000 keys and values");
        }
    });
}
