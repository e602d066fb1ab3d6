//! Prints the members' rows in kubectl's forms, with a column for the cluster.

use std::{cmp::Ordering, collections::BTreeMap, time::Duration};

use anyhow::anyhow;
use fleetsync_model::{capacity::parse_quantity, failure::one_line};
use serde_json::{Value, json};
use tokio::{sync::mpsc::Receiver, time::Instant};

use super::{
    format::{Document, FORMATS, Format},
    json_path::{JsonPath, plain},
    listing::{Page, Query, Row, Span},
    members::Members,
};
use crate::output::print_data;

const CLUSTER: &str = "fleetsync.dev/cluster";
/// Rows that come within this time are sorted and aligned together.
const BATCH_TIME: Duration = Duration::from_millis(200);
const MAX_CELL_BYTES: usize = 2048;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Go on, and print each change
    #[arg(short, long, conflicts_with = "sort_by")]
    watch: bool,
    /// Print only the changes
    #[arg(long, conflicts_with = "sort_by")]
    watch_only: bool,
    /// Say of each change whether it was ADDED, MODIFIED or DELETED
    #[arg(long)]
    output_watch_events: bool,
    /// How many to read with one request; 0 is all
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    chunk_size: u32,
    #[arg(short = 'o', long = "output", value_name = "FORMAT", help = FORMATS)]
    format: Option<String>,
    /// The template or the file for -o, which is then go-template by default
    #[arg(long)]
    template: Option<String>,
    /// Sort by a field, such as .metadata.creationTimestamp. It waits for every member
    #[arg(long, value_name = "JSONPATH")]
    sort_by: Option<JsonPath>,
    /// Print no header
    #[arg(long)]
    no_headers: bool,
    /// Start each name with its kind
    #[arg(long)]
    show_kind: bool,
    /// Add a column with all labels
    #[arg(long)]
    show_labels: bool,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_name = "KEY", value_delimiter = ',')]
    label_columns: Vec<String>,
    /// Keep managedFields in JSON and YAML
    #[arg(long)]
    show_managed_fields: bool,
}

/// What the command line asks each member for.
#[derive(Clone, Copy, PartialEq)]
pub enum Asked {
    OneResource,
    OneKind,
    SeveralKinds,
}

pub struct Printer<'a> {
    options: &'a Options,
    format: Option<Format>,
    asked: Asked,
    members: &'a Members,
    /// By header. They only grow, since what has been printed cannot be moved.
    widths: BTreeMap<Vec<String>, Vec<usize>>,
    last_header: Option<Vec<String>>,
}

fn compare(a: Option<&&Value>, b: Option<&&Value>) -> Ordering {
    let amount = |value: &Value| value.as_str().and_then(|text| parse_quantity(text, 3));
    let key = |value: Option<&&Value>| value.map(|it| (it.as_f64(), amount(it), plain(it)));
    key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal)
}

fn with_kind(page: &Page, row: &Row) -> String {
    let kind = format!("{}.{}", page.kind.name.to_lowercase(), page.kind.group);
    format!("{}/{}", kind.trim_end_matches('.'), plain(&row.object["metadata"]["name"]))
}

impl Options {
    pub fn printer<'a>(&'a self, members: &'a Members, asked: Asked) -> anyhow::Result<Printer<'a>> {
        let with_template = |template| format!("{}={template}", self.format.as_deref().unwrap_or("go-template"));
        let format = self.template.as_ref().map(with_template).or(self.format.clone());
        let format = format.map(|text| text.parse()).transpose().map_err(|rule| anyhow!("check -o: {rule}"))?;
        Ok(Printer { options: self, format, asked, members, widths: BTreeMap::new(), last_header: None })
    }

    fn span(&self) -> Span {
        match (self.watch, self.watch_only) {
            (_, true) => Span::WatchOnly,
            (true, _) => Span::ListAndWatch,
            _ => Span::List,
        }
    }
}

impl Printer<'_> {
    /// Asks for all that is to be printed.
    pub fn query(&self) -> Query {
        let Options { all_namespaces, chunk_size, sort_by, .. } = self.options;
        let whole = sort_by.is_some() || matches!(self.format, Some(Format::Columns(_) | Format::Document(_)));
        let span = self.options.span();
        Query { all_namespaces: *all_namespaces, whole, span, page_size: *chunk_size, ..Query::default() }
    }

    /// For a run that has ended well without a row: a program still needs its `List`.
    pub fn print_empty(&mut self) -> anyhow::Result<()> {
        print_data(&self.text_of(Vec::new())?)
    }

    /// Returns how many rows there were.
    pub async fn print(&mut self, mut pages: Receiver<Page>) -> anyhow::Result<usize> {
        let is_one_document = matches!(self.format, Some(Format::Document(_))) && self.options.span() == Span::List;
        let needs_all = self.options.sort_by.is_some() || is_one_document;
        let (mut count, mut is_open) = (0, true);
        while is_open {
            let (mut batch, mut deadline) = (Vec::new(), None);
            loop {
                let next = match deadline {
                    Some(deadline) => tokio::time::timeout_at(deadline, pages.recv()).await,
                    None => Ok(pages.recv().await),
                };
                is_open = !matches!(next, Ok(None));
                let Ok(Some(page)) = next else { break };
                batch.push(page);
                deadline = deadline.or((!needs_all).then(|| Instant::now() + BATCH_TIME));
            }
            let rows: usize = batch.iter().map(|page| page.rows.len()).sum();
            if rows > 0 {
                print_data(&self.text_of(batch)?)?;
            }
            count += rows;
        }
        Ok(count)
    }

    fn text_of(&mut self, mut pages: Vec<Page>) -> anyhow::Result<String> {
        pages.sort_by(|a, b| (&a.kind.group, &a.kind.name, &a.cluster).cmp(&(&b.kind.group, &b.kind.name, &b.cluster)));
        for Page { cluster, rows, .. } in &mut pages {
            for metadata in rows.iter_mut().filter_map(|row| row.object.get_mut("metadata")?.as_object_mut()) {
                metadata.retain(|field, _| field != "managedFields" || self.options.show_managed_fields);
                let annotations = metadata.entry("annotations").or_insert(json!({})).as_object_mut();
                annotations.map(|annotations| annotations.insert(CLUSTER.into(), json!(cluster)));
            }
        }
        let mut rows = Vec::from_iter(pages.iter().flat_map(|page| page.rows.iter().map(move |row| (page, row))));
        if let Some(path) = &self.options.sort_by {
            rows.sort_by(|(_, a), (_, b)| compare(path.find(&a.object).first(), path.find(&b.object).first()));
        }
        match &self.format {
            Some(Format::Document(document)) => self.documents(document, &rows),
            _ => Ok(self.table(&rows)),
        }
    }

    fn documents(&self, document: &Document, rows: &[(&Page, &Row)]) -> anyhow::Result<String> {
        if self.options.span() != Span::List {
            let separator = if matches!(document, Document::Yaml) { "---\n" } else { "" };
            let change = |(page, row): &(&Page, &Row)| {
                let event =
                    self.options.output_watch_events.then(|| json!({"type": page.change, "object": row.object}));
                Ok(format!("{separator}{}", document.render(event.as_ref().unwrap_or(&row.object))?))
            };
            return rows.iter().map(change).collect();
        }
        if self.asked != Asked::OneResource || !matches!(document, Document::Template { reads_items: false, .. }) {
            let items = Vec::from_iter(rows.iter().map(|(_, row)| &row.object));
            return document.render(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
        }
        let of_member = |(page, row): &(&Page, &Row)| {
            let (text, width) = (document.render(&row.object)?, self.members.longest_name());
            let named = |line| format!("{:width$} {line}\n", page.cluster);
            Ok(if self.members.is_one_by_name { text } else { text.trim_end().split('\n').map(named).collect() })
        };
        rows.iter().map(of_member).collect()
    }

    /// Each with its header.
    fn cells(&self, page: &Page, row: &Row) -> Vec<(String, String)> {
        let (options, metadata) = (self.options, &row.object["metadata"]);
        let or_none = |text: String| if text.is_empty() { "<none>".into() } else { text };
        let mut cells = vec![("CLUSTER".to_owned(), page.cluster.clone())];
        cells.extend(options.output_watch_events.then(|| ("EVENT".into(), page.change.clone())));
        let shows_kind = options.show_kind || self.asked == Asked::SeveralKinds;
        match &self.format {
            Some(Format::Name) => cells.push(("NAME".into(), with_kind(page, row))),
            Some(Format::Columns(columns)) => {
                cells.extend(
                    columns.iter().map(|(header, path)| (header.clone(), or_none(path.joined(&row.object, ",")))),
                );
            }
            format => {
                let namespace = metadata["namespace"].as_str().filter(|_| options.all_namespaces);
                cells.extend(namespace.map(|namespace| ("NAMESPACE".into(), namespace.into())));
                let shown =
                    page.columns.iter().zip(&row.cells).filter(|(column, _)| column.priority == 0 || format.is_some());
                cells.extend(shown.map(|(column, cell)| match cell {
                    _ if shows_kind && column.name == "Name" => ("NAME".into(), with_kind(page, row)),
                    Value::Null => (column.name.to_uppercase(), String::new()),
                    cell => (column.name.to_uppercase(), plain(cell)),
                }));
                cells.extend(options.label_columns.iter().map(|key| {
                    let header = key.rsplit('/').next().unwrap_or(key).to_uppercase();
                    (header, metadata["labels"][key].as_str().unwrap_or_default().into())
                }));
                let labels = metadata["labels"].as_object().into_iter().flatten();
                let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", plain(value)))).join(",");
                cells.extend(options.show_labels.then(|| ("LABELS".into(), or_none(labels))));
            }
        }
        cells.iter().map(|(header, cell)| (one_line(header, MAX_CELL_BYTES), one_line(cell, MAX_CELL_BYTES))).collect()
    }

    fn table(&mut self, rows: &[(&Page, &Row)]) -> String {
        let rows: Vec<(Vec<_>, Vec<_>)> =
            rows.iter().map(|(page, row)| self.cells(page, row).into_iter().unzip()).collect();
        for (header, cells) in &rows {
            let widths = self.widths.entry(header.clone()).or_insert_with(|| vec![self.members.longest_name()]);
            widths.resize(header.len(), 0);
            for ((width, title), cell) in widths.iter_mut().zip(header).zip(cells) {
                *width = title.chars().count().max(cell.chars().count()).max(*width);
            }
        }
        let has_headers = !self.options.no_headers && !matches!(self.format, Some(Format::Name));
        let mut text = String::new();
        for (header, cells) in &rows {
            let line = |cells: &[String]| {
                let padded = cells.iter().zip(&self.widths[header]).map(|(cell, &width)| format!("{cell:width$}   "));
                format!("{}\n", String::from_iter(padded).trim_end())
            };
            if has_headers && self.last_header.as_ref() != Some(header) {
                text += if self.last_header.replace(header.clone()).is_some() { "\n" } else { "" };
                text += &line(header);
            }
            text += &line(cells);
        }
        text
    }
}
