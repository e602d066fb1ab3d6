//! kubectl's dialect of JSONPath, and its templates.

use std::str::FromStr;

use jsonpath_rust::{JsonPath as _, parser::parse_json_path};
use serde_json::Value;

/// Such as `.metadata.labels.app\.kubernetes\.io/name`, held in the standard's form.
#[derive(Clone)]
pub struct JsonPath(String);

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let text = written.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches(['$', '@']);
        let (mut standard, mut name, mut depth, mut chars) =
            (String::from("$"), String::new(), 0, text.chars().peekable());
        let end_name = |standard: &mut String, name: &mut String| match std::mem::take(name).as_str() {
            "" => {}
            "*" => *standard += "[*]",
            name => *standard += &format!("['{name}']"),
        };
        while let Some(next) = chars.next() {
            depth += i32::from(next == '[') - i32::from(next == ']');
            match next {
                '\\' if depth > 0 => standard.extend(chars.next()),
                '\\' => name.extend(chars.next()),
                '.' if depth == 0 => {
                    end_name(&mut standard, &mut name);
                    standard += chars.next_if_eq(&'.').map_or("", |_| "..");
                }
                _ if depth > 0 || next == ']' => {
                    end_name(&mut standard, &mut name);
                    standard.push(next);
                }
                _ => name.push(next),
            }
        }
        end_name(&mut standard, &mut name);
        parse_json_path(&standard).map(|_| Self(standard)).map_err(|_| format!("{written:?} is not a JSONPath"))
    }
}

/// Text is given without its quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl JsonPath {
    pub fn find<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        root.query(&self.0).unwrap_or_default()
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

/// The first that is not within quotes.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut chars, mut quote) = (text.char_indices(), None);
    while let Some((place, next)) = chars.next() {
        match (next, quote) {
            ('\\', _) => _ = chars.next(),
            ('}', None) => return Some(place),
            ('"' | '\'', None) => quote = Some(next),
            _ => _ = quote.take_if(|quote| *quote == next),
        }
    }
    None
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let (mut current, mut outer) = (Self::default(), Vec::new());
        while let Some((before, rest)) = text.split_once('{') {
            let (action, after) = rest.split_at(closing_brace(rest).ok_or("the template has a { without its }")?);
            current.0.push(Piece::Text(before.into()));
            text = &after[1..];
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
            ("{.items[}", None),
            ("{range .items[*]}", None),
            ("{end}", None),
            ("{.items", None),
        ] {
            assert_eq!(template.parse::<Template>().ok().map(|it| it.render(&list)).as_deref(), expected, "{template}");
        }
    }
}
