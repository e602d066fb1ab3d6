//! `fleetsync events`.

use anyhow::Context;
use serde_json::Value;
use tokio::sync::mpsc::{self, Sender};

use super::{
    listing::{Page, Query, Row, Span},
    members::{self, Member, reference},
    printer::{self, Asked},
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Type {
    Normal,
    Warning,
}

#[derive(clap::Args)]
pub struct Options {
    /// Only the Events of this resource
    #[arg(long = "for", value_name = "KIND/NAME", value_parser = reference)]
    subject: Option<(String, String)>,
    /// Only the Events of these types
    #[arg(long, value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    types: Vec<Type>,
    /// Only Events with these fields, such as reason=BackOff
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    #[command(flatten)]
    output: printer::Options,
    #[command(flatten)]
    members: members::Options,
}

fn last_seen(row: &Row) -> Option<String> {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.iter().find_map(|time| row.object.pointer(time).and_then(Value::as_str)).map(Into::into)
}

async fn read(options: &Options, query: &Query, member: &Member, pages: &Sender<Page>) -> anyhow::Result<()> {
    let mut fields = Vec::from_iter(options.field_selector.clone());
    if let Some(only) = options.types.first().filter(|first| options.types.iter().all(|other| other == *first)) {
        fields.push(format!("type={only:?}"));
    }
    if let Some((word, name)) = &options.subject {
        let kind = member.kind(word).await?.with_context(|| format!("it has no kind {word:?}"))?;
        fields.push(format!("involvedObject.kind={},involvedObject.name={name}", kind.name));
    }
    let (watch, query) = (query.span != Span::List, Query { fields, whole: true, ..query.clone() });
    let (kind, (unsorted, mut arriving)) =
        (member.kind("events").await?.context("it has no Events")?, mpsc::channel::<Page>(1));
    let sort = async {
        let mut listed = None::<Page>;
        while let Some(mut page) = arriving.recv().await {
            page.rows.extend(listed.take().into_iter().flat_map(|earlier| earlier.rows));
            page.rows.sort_by_cached_key(last_seen);
            if watch { _ = pages.send(page).await } else { listed = Some(page) }
        }
        if let Some(page) = listed {
            _ = pages.send(page).await;
        }
    };
    futures::future::join(async move { query.run(member, kind, &unsorted).await }, sort).await.0.map(drop)
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let members = options.members.choose().await?;
    let mut printer = options.output.printer(&members, Asked::OneKind)?;
    let query = printer.query();
    let read = async |member: &Member, pages: &_| read(options, &query, member, pages).await;
    if members.gather(read, async |pages| printer.print(pages).await).await? == 0 {
        printer.print_empty()?;
        eprintln!("No events found.");
    }
    Ok(())
}
