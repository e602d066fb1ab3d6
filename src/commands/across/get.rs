//! `fleetsync get`.

use std::cell::Cell;

use anyhow::{Context, anyhow, ensure};
use futures::future::try_join_all;

use super::{
    listing::Query,
    members::{self, Member, reference},
    printer,
};

/// What kubectl's `all` stands for on a cluster without custom resources.
const ALL: &str =
    "pods,services,daemonsets,deployments,replicasets,statefulsets,horizontalpodautoscalers,cronjobs,jobs";

#[derive(clap::Args)]
pub struct Options {
    /// KIND[,KIND...] [NAME...], or KIND/NAME...
    #[arg(required = true, value_name = "KIND [NAME]")]
    words: Vec<String>,
    /// Only resources with these labels, such as app=web,tier!=test
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Only resources with these fields, such as status.phase!=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// Succeed even if no member has the named resource
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    output: printer::Options,
    #[command(flatten)]
    members: members::Options,
}

/// Each kind, with a name unless all of it is meant.
fn wanted(words: &[String]) -> anyhow::Result<Vec<(String, Option<String>)>> {
    if words.iter().any(|word| word.contains('/')) {
        let named = |word: &String| {
            reference(word).map(|(kind, name)| (kind, Some(name))).map_err(|rule| anyhow!("{word:?}: {rule}"))
        };
        return words.iter().map(named).collect();
    }
    let (kinds, names) = words.split_first().context("name a kind")?;
    let kinds = kinds.split(',').flat_map(|kind| if kind == "all" { ALL } else { kind }.split(','));
    let names = || names.iter().cloned().map(Some).chain(names.is_empty().then_some(None));
    Ok(kinds.flat_map(|kind| names().map(move |name| (kind.to_owned(), name))).collect())
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (wanted, output) = (wanted(&options.words)?, &options.output);
    let has_names = wanted.iter().any(|(_, name)| name.is_some());
    let has_selector = options.selector.is_some() || options.field_selector.is_some();
    ensure!(!has_names || !has_selector, "give names or a selector, not both");
    let members = options.members.choose().await?;
    let query = Query {
        all_namespaces: output.all_namespaces,
        name: None,
        labels: options.selector.clone().unwrap_or_default(),
        fields: options.field_selector.iter().cloned().collect(),
        whole: output.needs_whole_resources(),
        watch: output.watch,
    };
    let is_served = vec![Cell::new(false); wanted.len()];
    let read = async |member: &Member, pages: &_| {
        let reads = wanted.iter().zip(&is_served).map(async |((word, name), is_served)| {
            // A member without the kind has none of it.
            let Some(kind) = member.kind(word).await? else { return Ok(()) };
            is_served.set(true);
            Query { name: name.clone(), ..query.clone() }.run(member, kind, pages).await
        });
        try_join_all(reads).await.map(drop)
    };
    let printer = output.printer(members.longest_name(), wanted.iter().any(|(kind, _)| *kind != wanted[0].0));
    let rows = members.gather(read, async |pages| printer.print(pages).await).await?;
    for ((word, _), is_served) in wanted.iter().zip(&is_served) {
        ensure!(is_served.get(), "no member has the kind {word:?}; check its spelling");
    }
    if rows == 0 && !options.ignore_not_found {
        let place = if output.all_namespaces { String::new() } else { format!(" in namespace {}", members.namespace) };
        ensure!(!has_names, "no member has {}{place}", options.words.join(" "));
        eprintln!("No resources found{place}.");
    }
    Ok(())
}
