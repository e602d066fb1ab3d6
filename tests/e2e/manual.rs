//! The manual's reference is what the source gives. With `FLEETSYNC_BLESS=1`, these tests write it.

use std::{fs, process::Command};

use crate::support::*;

const MARKER: &str = "<!-- The rest is generated from the source: see CONTRIBUTING.md. -->\n";

fn check(page: &str, generated: &str) {
    let path = repository_file(page);
    let stored = fs::read_to_string(&path).unwrap();
    let wanted = format!("{}{MARKER}{generated}", stored.split_once(MARKER).unwrap().0);
    if std::env::var_os("FLEETSYNC_BLESS").is_some() {
        fs::write(path, wanted).unwrap();
    } else {
        assert!(stored == wanted, "{page} is out of date: run `FLEETSYNC_BLESS=1 tests/run manual`");
    }
}

fn in_cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn type_of(schema: &Value) -> String {
    let limit =
        |key: &str, unit: &str| schema[key].as_u64().map(|most| format!(", up to {most}{unit}")).unwrap_or_default();
    let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let choices = Vec::from_iter(choices.map(|choice| format!("`{choice}`")));
    match schema["type"].as_str() {
        _ if !choices.is_empty() => choices.join(", "),
        _ if schema["x-kubernetes-int-or-string"] == true => "number or text".into(),
        Some("array") => format!("list{}", limit("maxItems", "")),
        Some("object") if schema["properties"].is_null() => format!("map{}", limit("maxProperties", " keys")),
        Some("object") => "object".into(),
        Some("string") if schema["format"] == "date-time" => "time".into(),
        Some("string") => format!("text{}", limit("maxLength", " characters")),
        Some("integer") => "number".into(),
        Some(other) => other.into(),
        None => "any".into(),
    }
}

/// A row for each field. Selectors and conditions are Kubernetes' own, and are not spelt out.
fn rows(path: &str, schema: &Value) -> String {
    let (path, schema) =
        if schema["type"] == "array" { (format!("{path}[]"), &schema["items"]) } else { (path.into(), schema) };
    let is_standard = !schema["properties"]["matchLabels"].is_null() || path.ends_with("conditions[]");
    let row = |(name, field): (&String, &Value)| {
        let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let (path, meaning) = (format!("{path}.{name}"), in_cell(field["description"].as_str().unwrap_or_default()));
        let required = if is_required && path.starts_with("spec") { "; required" } else { "" };
        format!("| `{path}` | {}{required} | {meaning} |\n{}", type_of(field), rows(&path, field))
    };
    schema["properties"].as_object().into_iter().flatten().filter(|_| !is_standard).map(row).collect()
}

#[test]
fn the_fields_are_those_of_the_crds() {
    let mut text = String::new();
    for (kind, title) in
        [("FederatedObject", "FederatedObject and ClusterFederatedObject"), ("MemberCluster", "MemberCluster")]
    {
        let crd = fleetsync_model::crds().into_iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap();
        text += &format!("\n## {title}\n");
        for part in ["spec", "status"] {
            let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part];
            text += &format!("\n| Field | Type | Meaning |\n|---|---|---|\n{}", rows(part, schema));
        }
    }
    check("docs/api.md", &text);
}

#[test]
fn the_settings_are_those_of_the_sample_file() {
    let sample = fs::read_to_string(repository_file("config/fleetsync.toml")).unwrap();
    let (mut text, mut section) = ("\n| Key | Default | Meaning |\n|---|---|---|\n".to_owned(), "");
    for (above, line) in sample.lines().zip(sample.lines().skip(1)).filter(|(_, line)| !line.starts_with('#')) {
        match line.split_once(" = ") {
            Some((key, value)) => text += &format!("| `{section}.{key}` | `{value}` | {} |\n", in_cell(&above[2..])),
            None if line.starts_with('[') => section = line.trim_matches(['[', ']']),
            None => {}
        }
    }
    check("docs/settings.md", &text);
}

/// The help of a command, and of each command within it.
fn help(words: &[&str]) -> String {
    let printed = Command::new(FLEETSYNC).args(words).arg("-h").env_remove("FLEETSYNC_URL").output().unwrap();
    let printed = String::from_iter(
        String::from_utf8(printed.stdout).unwrap().lines().map(|line| format!("{}\n", line.trim_end())),
    );
    let listed = printed
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let within = String::from_iter(listed.filter(|name| *name != "help").map(|name| help(&[words, &[name]].concat())));
    let title = [&["fleetsync"], words].concat().join(" ");
    format!("\n## `{title}`\n\n```text\n{printed}```\n{within}")
}

#[test]
fn the_commands_are_those_of_the_program() {
    check("docs/commands.md", &help(&[]));
}
