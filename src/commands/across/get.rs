//! `fleetsync get`.

use std::cell::Cell;

use anyhow::{Context, anyhow, bail, ensure};
use futures::future::try_join_all;

use super::{
    listing::Query,
    members::{self, Member, reference},
    printer::{self, Asked},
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

/// The most that any member has of something that is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    NoKind,
    NoneInCluster,
    NoneInNamespace,
    Some,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let wanted = wanted(&options.words)?;
    let has_names = wanted.iter().any(|(_, name)| name.is_some());
    let has_selector = options.selector.is_some() || options.field_selector.is_some();
    ensure!(!has_names || !has_selector, "give names or a selector, not both");
    let asked = match &wanted[..] {
        [(_, Some(_))] => Asked::OneResource,
        [(first, _), others @ ..] if others.iter().any(|(kind, _)| kind != first) => Asked::SeveralKinds,
        _ => Asked::OneKind,
    };
    let members = options.members.choose().await?;
    let mut printer = options.output.printer(&members, asked)?;
    let query = Query {
        labels: options.selector.clone().unwrap_or_default(),
        fields: options.field_selector.iter().cloned().collect(),
        ..printer.query()
    };
    let found = vec![Cell::new(Found::NoKind); wanted.len()];
    let read = async |member: &Member, pages: &_| {
        let reads = wanted.iter().zip(&found).map(async |((word, name), found)| {
            // A member without the kind has none of it.
            let Some(kind) = member.kind(word).await? else { return Ok(()) };
            let none =
                if kind.namespaced && !query.all_namespaces { Found::NoneInNamespace } else { Found::NoneInCluster };
            let has_rows = Query { name: name.clone(), ..query.clone() }.run(member, kind, pages).await?;
            found.update(|so_far| so_far.max(if has_rows { Found::Some } else { none }));
            anyhow::Ok(())
        });
        try_join_all(reads).await.map(drop)
    };
    let rows = members.gather(read, async |pages| printer.print(pages).await).await?;
    let mut place = String::new();
    for ((word, name), found) in wanted.iter().zip(&found) {
        place = match found.get() {
            Found::NoKind => bail!("no member has the kind {word:?}; check its spelling"),
            Found::NoneInCluster => String::new(),
            Found::NoneInNamespace => format!(" in namespace {}", members.namespace),
            Found::Some => continue,
        };
        if let Some(name) = name.as_ref().filter(|_| !options.ignore_not_found) {
            bail!("no member has {word} {name}{place}");
        }
    }
    if rows == 0 {
        printer.print_empty()?;
        if !options.ignore_not_found {
            eprintln!("No resources found{place}.");
        }
    }
    Ok(())
}
