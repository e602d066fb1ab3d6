//! kubectl's dialect of JSONPath, and its templates.

use std::str::FromStr;

use jsonpath_rust::{JsonPath as _, parser::parse_json_path};
use serde_json::Value;

const MAX_PATH_BYTES: usize = 1024;
/// Of the choices in a path, and of `range`s within one another.
const MAX_BRANCHES: usize = 32;

/// Such as `.metadata.labels.app\.kubernetes\.io/name`, held as standard paths whose results follow one another.
#[derive(Clone)]
pub struct JsonPath(Vec<String>);

/// Splits before the first of `ends` that is not escaped, quoted or within brackets.
fn split_before<'a>(text: &'a str, ends: &str) -> (&'a str, &'a str) {
    let (mut chars, mut quote, mut depth) = (text.char_indices(), None, 0);
    while let Some((place, next)) = chars.next() {
        match (next, quote) {
            ('\\', _) => _ = chars.next(),
            (_, Some(_)) => _ = quote.take_if(|quote| *quote == next),
            _ if depth == 0 && ends.contains(next) => return text.split_at(place),
            ('"' | '\'', None) => quote = Some(next),
            _ => depth += i32::from(next == '[') - i32::from(next == ']'),
        }
    }
    (text, "")
}

/// A condition such as `?(@.type=="Ready")`, with its paths in the standard's form.
fn standard_filter(mut text: &str) -> Option<String> {
    let mut standard = String::new();
    loop {
        let (before, rest) = split_before(text, "@");
        standard += before;
        let Some(rest) = rest.strip_prefix('@') else { return Some(standard) };
        let (path, after) = split_before(rest, " =!<>)&|");
        let [path] = standard_steps(path)?.try_into().ok()?;
        (standard, text) = (format!("{standard}@{path}"), after);
    }
}

/// There are several where the path has a choice, as in `['metadata.name','kind']`.
fn standard_steps(mut text: &str) -> Option<Vec<String>> {
    let mut paths = vec![String::new()];
    while !text.is_empty() {
        let (choices, rest) = if let Some(rest) = text.strip_prefix("..") {
            (vec!["..".into()], rest)
        } else if let Some(rest) = text.strip_prefix('[') {
            let (inner, rest) = split_before(rest, "]");
            let choices = if inner.starts_with(['\'', '"']) {
                let keys = inner.split(',').map(|key| standard_steps(key.trim().trim_matches(['\'', '"'])));
                keys.collect::<Option<Vec<_>>>()?.concat()
            } else {
                vec![format!("[{}]", standard_filter(inner)?)]
            };
            (choices, rest.strip_prefix(']')?)
        } else {
            let (name, rest) = split_before(text.strip_prefix('.').unwrap_or(text), ".[");
            let step = match name {
                "" => String::new(),
                "*" => "[*]".into(),
                _ if name.contains(['{', '}']) => return None,
                _ => format!("['{}']", name.replace('\\', "")),
            };
            (vec![step], rest)
        };
        paths = choices.iter().flat_map(|step| paths.iter().map(move |path| format!("{path}{step}"))).collect();
        if paths.len() > MAX_BRANCHES {
            return None;
        }
        text = rest;
    }
    Some(paths)
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        if written.len() > MAX_PATH_BYTES {
            return Err(format!("a JSONPath is longer than {MAX_PATH_BYTES} bytes, the limit"));
        }
        let text = written.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches(['$', '@']);
        let paths = standard_steps(text).map(|paths| Vec::from_iter(paths.iter().map(|path| format!("${path}"))));
        let paths = paths.filter(|paths| paths.iter().all(|path| parse_json_path(path).is_ok()));
        paths.map(Self).ok_or_else(|| format!("{written:?} is not one JSONPath with at most {MAX_BRANCHES} choices"))
    }
}

/// Text is given without its quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl JsonPath {
    pub fn find<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.0.iter().flat_map(|path| root.query(path).unwrap_or_default()).collect()
    }

    pub fn joined(&self, root: &Value, separator: &str) -> String {
        Vec::from_iter(self.find(root).into_iter().map(plain)).join(separator)
    }
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Path(JsonPath),
    Range(JsonPath, Template),
}

/// Such as `{range .items[*]}{.metadata.name}{"\n"}{end}`.
#[derive(Clone, Default)]
pub struct Template(Vec<Piece>);

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let (mut current, mut outer) = (Self::default(), Vec::new());
        while let Some((before, rest)) = text.split_once('{') {
            let (action, after) = split_before(rest, "}");
            current.0.push(Piece::Text(before.into()));
            text = after.strip_prefix('}').ok_or("the template has a {, a [ or a quote that is not closed")?;
            if outer.len() > MAX_BRANCHES {
                return Err(format!("the template has ranges more than {MAX_BRANCHES} deep, the limit"));
            }
            let piece = match action.trim() {
                "end" => {
                    let (path, enclosing) = outer.pop().ok_or("the template has an {end} without its {range}")?;
                    Piece::Range(path, std::mem::replace(&mut current, enclosing))
                }
                _ if let Some(path) = action.trim().strip_prefix("range ") => {
                    outer.push((path.parse()?, std::mem::take(&mut current)));
                    continue;
                }
                quoted if quoted.starts_with(['"', '\'']) => {
                    let text =
                        serde_json::from_str(&format!("\"{}\"", quoted.get(1..quoted.len() - 1).unwrap_or_default()));
                    Piece::Text(text.map_err(|_| format!("{quoted} is not a quoted text"))?)
                }
                path => Piece::Path(path.parse()?),
            };
            current.0.push(piece);
        }
        current.0.push(Piece::Text(text.into()));
        outer.is_empty().then_some(current).ok_or("the template has a {range} without its {end}".into())
    }
}

impl Template {
    pub fn render(&self, root: &Value) -> String {
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Path(path) => path.joined(root, " "),
            Piece::Range(path, body) => path.find(root).into_iter().map(|item| body.render(item)).collect(),
        };
        self.0.iter().map(render).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_give_what_kubectls_do() {
        let item = |name, ready| json!({"name": name, "labels": {"a.io/b-c": name}, "is": [{"type": "Ready", "status": ready}]});
        let list = json!({"items": [item("x", true), item("y", false)]});
        for (template, expected) in [
            ("{.items[*].name}", Some("x y")),
            ("at {.items[1].labels.a\\.io/b-c}!", Some("at y!")),
            ("{.items[0].labels['a\\.io/b-c']}", Some("x")),
            (
                r#"{range .items[*]}{.name}{"}\t"}{.is[?(@.type=="Ready")].status}{'\n'}{end}"#,
                Some("x}\ttrue\ny}\tfalse\n"),
            ),
            ("{..status}|{.missing}|{.items[0].labels}", Some(r#"true false||{"a.io/b-c":"x"}"#)),
            (r#"{.items[?(@.labels.a\.io/b-c == "y")].name}"#, Some("y")),
            (r#"{.items[?(@.is[0].type!="a@b.c]")].name}"#, Some("x y")),
            (r"{.items[*]['name', 'labels.a\.io/b-c']}|{.items[-1:].name}|{.items.*.name}", Some("x y x y|y|x y")),
            (&format!("{{{}}}", "['a','b']".repeat(6)), None),
            (&format!("{}{}", "{range .a}".repeat(33), "{end}".repeat(33)), None),
            ("{.items[}", None),
            ("{range .items[*]}", None),
            ("{end}", None),
            ("{.items", None),
        ] {
            assert_eq!(template.parse::<Template>().ok().map(|it| it.render(&list)).as_deref(), expected, "{template}");
        }
    }
}
