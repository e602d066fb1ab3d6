//! The values of `--output`.

use std::{path::Path, str::FromStr};

use anyhow::Context;
use serde_json::Value;

use super::{
    go_template::GoTemplate,
    json_path::{self, JsonPath},
};
use crate::files::{read_text, to_yaml};

pub const FORMATS: &str = "wide, name, json, yaml, jsonpath=TEMPLATE, jsonpath-as-json=PATH, go-template=TEMPLATE or \
    custom-columns=HEADER:PATH,...; jsonpath-file, go-template-file and custom-columns-file take a FILE";

#[derive(Clone)]
pub enum Format {
    Wide,
    Name,
    Columns(Vec<(String, JsonPath)>),
    Document(Document),
}

#[derive(Clone)]
pub enum Document {
    Json,
    Yaml,
    Template { template: Template, reads_items: bool },
}

#[derive(Clone)]
pub enum Template {
    JsonPath(json_path::Template),
    JsonPathAsJson(JsonPath),
    Go(GoTemplate),
}

/// Whether a template is written for a `List`. A volume's `configMap.items` is no sign of that.
fn reads_items(text: &str) -> bool {
    let starts_a_path = |place| !text[..place].ends_with(|c: char| c.is_alphanumeric() || c == ']');
    [".items", "\"items\"", "['items']", "{items"]
        .iter()
        .any(|it| text.match_indices(it).any(|(at, _)| starts_a_path(at)))
}

fn inline_columns(text: &str) -> Result<Format, String> {
    let column = |column: &str| {
        let (header, path) = column.split_once(':').ok_or("write each column as HEADER:PATH")?;
        Ok((header.to_owned(), path.parse()?))
    };
    text.split(',').map(column).collect::<Result<_, _>>().map(Format::Columns)
}

fn saved_columns(text: &str) -> Result<Format, String> {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace())).filter(|words| !words.is_empty());
    match &Vec::from_iter(lines)[..] {
        [headers, paths] if headers.len() == paths.len() => {
            let columns = headers.iter().zip(paths).map(|(&header, path)| Ok((header.to_owned(), path.parse()?)));
            columns.collect::<Result<_, _>>().map(Format::Columns)
        }
        _ => Err("the file needs a line of headers, and below it a line with a path for each".into()),
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |file| read_text(Path::new(file), 1).map_err(|error| format!("{error:#}"));
        let (name, value) = match text.split_once('=').unwrap_or((text, "")) {
            (name @ ("jsonpath-file" | "go-template-file" | "custom-columns-file" | "templatefile"), file) => {
                (name, read(file)?)
            }
            (name, value) => (name, value.to_owned()),
        };
        let template = match (name, value.is_empty()) {
            ("wide", true) => return Ok(Self::Wide),
            ("name", true) => return Ok(Self::Name),
            ("json", true) => return Ok(Self::Document(Document::Json)),
            ("yaml", true) => return Ok(Self::Document(Document::Yaml)),
            ("custom-columns", _) => return inline_columns(&value),
            ("custom-columns-file", _) => return saved_columns(&value),
            ("jsonpath" | "jsonpath-file", false) => Template::JsonPath(value.parse()?),
            ("jsonpath-as-json", false) => Template::JsonPathAsJson(value.parse()?),
            ("go-template" | "go-template-file" | "template" | "templatefile", false) => Template::Go(value.parse()?),
            _ => return Err(format!("use {FORMATS}")),
        };
        Ok(Self::Document(Document::Template { template, reads_items: reads_items(&value) }))
    }
}

impl Document {
    pub fn render(&self, value: &Value) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => to_yaml(value)?,
            Self::Template { template, .. } => match template {
                Template::JsonPath(template) => template.render(value),
                Template::JsonPathAsJson(path) => serde_json::to_string_pretty(&path.find(value))? + "\n",
                Template::Go(template) => template.render(value).context("the template has failed")?,
            },
        })
    }
}
