//! The values of `--output`.

use std::{path::Path, str::FromStr};

use anyhow::Context;
use serde_json::Value;

use super::{
    go_template::GoTemplate,
    json_path::{JsonPath, Template},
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
    JsonPath(Template),
    JsonPathAsJson(JsonPath),
    GoTemplate(GoTemplate),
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
        let document = match text.split_once('=').filter(|(_, value)| !value.is_empty()) {
            None if text == "wide" => return Ok(Self::Wide),
            None if text == "name" => return Ok(Self::Name),
            None if text == "json" => Document::Json,
            None if text == "yaml" => Document::Yaml,
            Some(("custom-columns", columns)) => return inline_columns(columns),
            Some(("custom-columns-file", file)) => return saved_columns(&read(file)?),
            Some(("jsonpath", template)) => Document::JsonPath(template.parse()?),
            Some(("jsonpath-file", file)) => Document::JsonPath(read(file)?.parse()?),
            Some(("jsonpath-as-json", path)) => Document::JsonPathAsJson(path.parse()?),
            Some(("go-template" | "template", template)) => Document::GoTemplate(template.parse()?),
            Some(("go-template-file" | "templatefile", file)) => Document::GoTemplate(read(file)?.parse()?),
            _ => return Err(format!("use {FORMATS}")),
        };
        Ok(Self::Document(document))
    }
}

impl Document {
    pub fn render(&self, value: &Value) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => to_yaml(value)?,
            Self::JsonPath(template) => template.render(value),
            Self::JsonPathAsJson(path) => serde_json::to_string_pretty(&path.find(value))? + "\n",
            Self::GoTemplate(template) => template
                .render(value)
                .context("the template has failed; run the command with -o json to see what it is given")?,
        })
    }
}
