//! YAML and JSON documents as trees that remember their lines.
//!
//! The parser's events are used, since its serde layer reads numbers, keys and `<<` otherwise than kubectl does.

use std::{collections::HashMap, rc::Rc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, ScalarStyle, Tag};

use super::{MAX_MEBIBYTES, dialect, scalar};

const MAX_DEPTH: usize = 100;
/// Of one document. Each takes far more memory than its text.
const MAX_NODES: usize = 1_000_000;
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
    /// As written: a later field replaces an earlier one, even if it comes from a merge.
    Map(Vec<(String, Node)>),
    /// `<<`, unquoted or tagged `!!merge`.
    MergeKey,
}

impl Node {
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Content::Map(fields) = &*self.content else { return None };
        fields.iter().rfind(|(key, _)| key == name).map(|(_, field)| field)
    }

    pub fn is_null(&self) -> bool {
        matches!(*self.content, Content::Scalar(Value::Null))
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

/// Gives `take` each document that is not empty. Only one is in memory at a time.
pub fn parse(text: &str, mut take: impl FnMut(Node) -> Result<(), Mistake>) -> Result<(), Mistake> {
    let (mut aliased_nodes, mut aliased_bytes) = (0, 0);
    for (lines_before, document) in dialect::documents(text) {
        let events = dialect::events(&document);
        let mut reader =
            Reader { events, lines_before, nodes: 0, anchors: HashMap::new(), aliased_nodes, aliased_bytes };
        while let Some(node) = reader.node(0)? {
            if !node.is_null() {
                take(node)?;
            }
        }
        (aliased_nodes, aliased_bytes) = (reader.aliased_nodes, reader.aliased_bytes);
    }
    Ok(())
}

struct Reader<'a> {
    events: dialect::Events<'a>,
    lines_before: usize,
    nodes: usize,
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
            self.nodes += 1;
            if self.nodes > MAX_NODES {
                return Err(here(format!("this document is past the limit of {MAX_NODES} keys and values; split it")));
            }
            let node = Node { line, content: content.into() };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<(String, Node)>, Mistake> {
        let mut fields = Vec::new();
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
            fields.push((name, Node { line: key.line, ..value }));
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
                self.aliased_bytes += fields.iter().map(|(key, _)| key.len()).sum::<usize>();
                fields.iter().try_for_each(|(_, field)| self.charge(field, depth + 1))?;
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
        (None, ScalarStyle::Plain) | (Some("merge"), _) if text == "<<" => return Ok(Content::MergeKey),
        (None, ScalarStyle::Plain) | (Some("null" | "bool" | "int" | "float"), _) => scalar::resolve(text)?,
        (Some("binary"), _) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\n', '\r'], ""));
            String::from_utf8_lossy(&bytes.map_err(|_| "!!binary takes base64")?).into()
        }
        _ => text.into(),
    }))
}
