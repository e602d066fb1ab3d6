//! Lists and watches one kind on one member, with the columns that the member itself gives.

use std::{pin::pin, sync::Arc};

use anyhow::bail;
use fleetsync_actors::client::{discovery::Kind, request::Request};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::members::Member;

/// As for kubectl, what is listed counts as this event.
const LISTED: &str = "ADDED";

#[derive(Clone, Deserialize)]
pub struct Column {
    pub name: String,
    /// Above 0, it is for `-o wide`.
    #[serde(default)]
    pub priority: i32,
}

#[derive(Deserialize)]
pub struct Row {
    pub cells: Vec<Value>,
    #[serde(default)]
    pub object: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    #[serde(default)]
    metadata: Value,
    column_definitions: Option<Vec<Column>>,
    rows: Option<Vec<Row>>,
}

/// Some rows of one kind on one member.
pub struct Page {
    pub cluster: String,
    pub kind: Arc<Kind>,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The type of the watch's event.
    pub change: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Span {
    #[default]
    List,
    ListAndWatch,
    WatchOnly,
}

#[derive(Clone, Default)]
pub struct Query {
    pub all_namespaces: bool,
    pub name: Option<String>,
    pub labels: String,
    pub fields: Vec<String>,
    /// Whether each row is to have its whole resource, and not only the metadata.
    pub whole: bool,
    pub span: Span,
    /// 0 is no limit.
    pub page_size: u32,
}

impl Query {
    /// Returns whether there was any row.
    pub async fn run(&self, member: &Member, kind: Arc<Kind>, pages: &Sender<Page>) -> anyhow::Result<bool> {
        let collection = kind.within(Some(&*member.namespace).filter(|_| kind.namespaced && !self.all_namespaces));
        let get =
            |path| Request::get(path).as_table().with("includeObject", if self.whole { "Object" } else { "Metadata" });
        let (mut columns, mut has_rows) = (Vec::new(), false);
        let mut send = async |table: Table, change: &str| {
            // A watch gives the columns only once.
            table.column_definitions.filter(|given| !given.is_empty()).into_iter().for_each(|given| columns = given);
            let (rows, cluster) = (table.rows.unwrap_or_default(), member.name.clone());
            has_rows |= !rows.is_empty();
            _ = pages
                .send(Page { cluster, kind: kind.clone(), columns: columns.clone(), rows, change: change.into() })
                .await;
            table.metadata
        };
        // A read by name needs no right to list.
        if let Some(name) = self.name.as_ref().filter(|_| self.span == Span::List && !self.all_namespaces) {
            match member.connection.json(get(collection.join(name))).await {
                Err(error) if error.is_absence_of(name) => {}
                table => _ = send(table?, LISTED).await,
            }
            return Ok(has_rows);
        }
        let fields = self.fields.iter().cloned().chain(self.name.iter().map(|name| format!("metadata.name={name}")));
        let list =
            get(collection).with("labelSelector", &self.labels).with("fieldSelector", Vec::from_iter(fields).join(","));
        let page = |size: u32, token: &str| {
            member.connection.json::<Table>(list.clone().with("limit", size.to_string()).with("continue", token))
        };
        let position = if self.span == Span::WatchOnly {
            page(1, "").await?.metadata
        } else {
            let mut position = send(page(self.page_size, "").await?, LISTED).await;
            while let Some(token) = position["continue"].as_str().filter(|token| !token.is_empty()) {
                position = send(page(self.page_size, token).await?, LISTED).await;
            }
            position
        };
        if self.span == Span::List {
            return Ok(has_rows);
        }
        let watch = list
            .with("watch", "true")
            .with("resourceVersion", position["resourceVersion"].as_str().unwrap_or_default());
        let mut events = pin!(member.connection.stream(watch).await?.lines());
        while let Some(line) = events.try_next().await? {
            let mut event: Value = serde_json::from_str(&line)?;
            if event["type"] == "ERROR" {
                bail!("its watch has failed: {}", event["object"]["message"]);
            }
            send(serde_json::from_value(event["object"].take())?, event["type"].as_str().unwrap_or_default()).await;
        }
        bail!("it has ended the watch")
    }
}
