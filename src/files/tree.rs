//! YAML and JSON documents as trees that remember their lines.
//!
//! The parser's events are used, since its serde layer gives neither kubectl's scalars nor the line of a field.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{MAX_MEBIBYTES, scalar};

const MAX_DEPTH: usize = 100;
const MAX_ALIASED_NODES: usize = 100_000;

pub struct Mistake {
    pub line: usize,
    pub problem: String,
}

#[derive(Clone)]
pub struct Node {
    /// For a field, the line of its key.
    line: usize,
    content: Rc<Content>,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
    /// An unquoted `<<`.
    MergeKey,
}

impl Node {
    fn from_json(value: Value, line: usize) -> Self {
        let inner = |value| Self::from_json(value, line);
        let content = match value {
            Value::Array(items) => Content::List(items.into_iter().map(inner).collect()),
            Value::Object(fields) => Content::Map(fields.into_iter().map(|(key, field)| (key, inner(field))).collect()),
            scalar => Content::Scalar(scalar),
        };
        Self { line, content: content.into() }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        if let Content::Map(fields) = &*self.content { fields.get(name) } else { None }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Content::List(items) = &*self.content { Some(items) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar(value) = &*self.content { value.as_str() } else { None }
    }

    pub fn to_value(&self) -> Value {
        match &*self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(fields) => fields.iter().map(|(key, field)| (key, field.to_value())).collect(),
            Content::MergeKey => "<<".into(),
        }
    }

    /// If `problem` starts with a path such as `spec.manifests[0]:`, the line is as far along it as there is one.
    pub fn blame(&self, problem: &str) -> Mistake {
        let path = problem.split_once(": ").map_or("", |(path, _)| path);
        let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let along = steps.scan(self, |node, step| {
            *node = node.field(step).or_else(|| node.items()?.get(step.parse::<usize>().ok()?))?;
            Some(node.line)
        });
        Mistake { line: along.last().unwrap_or(self.line), problem: problem.into() }
    }
}

/// The documents that are not empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Mistake> {
    let mut documents = Vec::new();
    let mut lines_before = 0;
    let Some(parts) = json_documents(text) else { return parse_yaml(text, 0) };
    for part in parts {
        let as_yaml = parse_yaml(part, lines_before);
        // YAML gives the lines, but refuses or folds a few things that JSON allows.
        documents.extend(match (as_yaml, serde_json::from_str::<Value>(part)) {
            (Ok(nodes), _) if !part.contains(['\u{85}', '\u{2028}', '\u{2029}']) => nodes,
            (_, Ok(value)) => vec![Node::from_json(value, lines_before + 1)],
            (nodes, Err(_)) => nodes?,
        });
        lines_before += part.matches('\n').count();
    }
    Ok(documents)
}

fn parse_yaml(text: &str, lines_before: usize) -> Result<Vec<Node>, Mistake> {
    let events = Parser::new_from_str(text);
    let mut reader = Reader { events, lines_before, anchors: HashMap::new(), aliased_nodes: 0, aliased_bytes: 0 };
    let nodes = std::iter::from_fn(|| reader.node(0).transpose());
    nodes
        .filter(|node| !node.as_ref().is_ok_and(|node| matches!(*node.content, Content::Scalar(Value::Null))))
        .collect()
}

/// JSON documents may follow one another with no `---` between them.
fn json_documents(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(document) = stream.next() {
        document.ok()?;
        parts.push(text.get(start..stream.byte_offset()).filter(|part| part.trim_start().starts_with('{'))?);
        start = stream.byte_offset();
    }
    Some(parts)
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: HashMap<usize, Node>,
    aliased_nodes: usize,
    aliased_bytes: usize,
}

impl Reader<'_> {
    /// `None` at the end of the enclosing list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        while let Some(event) = self.events.next() {
            let (event, span) = event
                .map_err(|error| Mistake { line: self.lines_before + error.marker().line(), problem: error.info() })?;
            let line = self.lines_before + span.start.line();
            let here = |problem| Mistake { line, problem };
            check_depth(depth).map_err(here)?;
            let (content, anchor) = match event {
                Event::Scalar(text, style, anchor, tag) => {
                    (read_scalar(&text, style, tag.as_deref()).map_err(here)?, anchor)
                }
                Event::SequenceStart(_, anchor, _) => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Content::List(items.collect::<Result<_, _>>()?), anchor)
                }
                Event::MappingStart(_, anchor, _) => (Content::Map(self.fields(depth + 1)?), anchor),
                Event::Alias(anchor) => {
                    let node = self.anchors.get(&anchor).cloned();
                    let node = node.ok_or_else(|| here("an alias cannot be inside its own anchor".into()))?;
                    self.charge(&node, depth).map_err(here)?;
                    return Ok(Some(Node { line, ..node }));
                }
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => continue,
            };
            let node = Node { line, content: content.into() };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    /// A later field replaces an earlier one, even if it comes from a merge.
    fn fields(&mut self, depth: usize) -> Result<BTreeMap<String, Node>, Mistake> {
        let mut fields = BTreeMap::new();
        while let Some(key) = self.node(depth)?
            && let Some(value) = self.node(depth)?
        {
            let name = match &*key.content {
                Content::Scalar(Value::String(text)) => text.clone(),
                Content::Scalar(other) if !other.is_null() => other.to_string(),
                Content::MergeKey => {
                    for source in value.items().unwrap_or(std::slice::from_ref(&value)).iter().rev() {
                        let Content::Map(merged) = &*source.content else {
                            return Err(key.blame("<< takes a map or a list of maps"));
                        };
                        fields.extend(merged.clone());
                    }
                    continue;
                }
                _ => return Err(key.blame("a key must be text; quote it")),
            };
            fields.insert(name, Node { line: key.line, ..value });
        }
        Ok(fields)
    }

    /// Counts what an alias stands for against the limits.
    fn charge(&mut self, node: &Node, depth: usize) -> Result<(), String> {
        check_depth(depth)?;
        self.aliased_nodes += 1;
        self.aliased_bytes += node.text().map_or(0, str::len);
        match &*node.content {
            Content::List(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1))?,
            Content::Map(fields) => {
                self.aliased_bytes += fields.keys().map(String::len).sum::<usize>();
                fields.values().try_for_each(|field| self.charge(field, depth + 1))?;
            }
            Content::Scalar(_) | Content::MergeKey => {}
        }
        if self.aliased_nodes > MAX_ALIASED_NODES || self.aliased_bytes > MAX_MEBIBYTES << 20 {
            return Err(format!(
                "aliases expand past the limit of {MAX_ALIASED_NODES} nodes or {MAX_MEBIBYTES} MiB; split the file"
            ));
        }
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        Err(format!("this is nested past the limit of {MAX_DEPTH} levels; flatten it"))
    } else {
        Ok(())
    }
}

fn read_scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, String> {
    let tag = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    Ok(Content::Scalar(match (tag.as_deref(), style) {
        (None, ScalarStyle::Plain) if text == "<<" => return Ok(Content::MergeKey),
        (None, ScalarStyle::Plain) | (Some("null" | "bool" | "int" | "float"), _) => scalar::resolve(text)?,
        (Some("binary"), _) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\n', '\r'], ""));
            String::from_utf8_lossy(&bytes.map_err(|_| "!!binary takes base64")?).into()
        }
        _ => text.into(),
    }))
}
