//! Lists and watches one kind on one member, with the columns that the member itself gives.

use std::{pin::pin, sync::Arc};

use anyhow::bail;
use fleetsync_actors::client::{discovery::Kind, request::Request};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::members::Member;

const PAGE_SIZE: &str = "500";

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
}

#[derive(Clone, Default)]
pub struct Query {
    pub all_namespaces: bool,
    pub name: Option<String>,
    pub labels: String,
    pub fields: Vec<String>,
    /// Whether each row is to have its whole resource, and not only the metadata.
    pub whole: bool,
    pub watch: bool,
}

impl Query {
    pub async fn run(&self, member: &Member, kind: Arc<Kind>, pages: &Sender<Page>) -> anyhow::Result<()> {
        let collection = kind.within(Some(&*member.namespace).filter(|_| kind.namespaced && !self.all_namespaces));
        let get =
            |path| Request::get(path).as_table().with("includeObject", if self.whole { "Object" } else { "Metadata" });
        let mut columns = Vec::new();
        let mut send = async |table: Table| {
            // A watch gives the columns only once.
            table.column_definitions.filter(|given| !given.is_empty()).into_iter().for_each(|given| columns = given);
            let rows = table.rows.unwrap_or_default();
            _ = pages
                .send(Page { cluster: member.name.clone(), kind: kind.clone(), columns: columns.clone(), rows })
                .await;
            table.metadata
        };
        // A read by name needs no right to list.
        if let Some(name) = self.name.as_ref().filter(|_| !self.watch && !self.all_namespaces) {
            match member.connection.json(get(collection.join(name))).await {
                Err(error) if error.is_absence_of(name) => {}
                table => _ = send(table?).await,
            }
            return Ok(());
        }
        let fields = self.fields.iter().cloned().chain(self.name.iter().map(|name| format!("metadata.name={name}")));
        let list =
            get(collection).with("labelSelector", &self.labels).with("fieldSelector", Vec::from_iter(fields).join(","));
        let page = |token: &str| member.connection.json(list.clone().with("limit", PAGE_SIZE).with("continue", token));
        let mut position = send(page("").await?).await;
        while let Some(token) = position["continue"].as_str().filter(|token| !token.is_empty()) {
            position = send(page(token).await?).await;
        }
        if !self.watch {
            return Ok(());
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
            send(serde_json::from_value(event["object"].take())?).await;
        }
        bail!("it has ended the watch")
    }
}
