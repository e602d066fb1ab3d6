//! `fleetsync strays`: copies with this hub's marks that no object on the hub accounts for. It deletes nothing.

use std::collections::HashMap;

use anyhow::ensure;
use fleetsync_model::{
    failure::one_line,
    identity::{ObjectKind, ResourceId},
    intent::Intent,
};
use futures::{StreamExt, stream};

use super::{hub::Scope, operator::Identity, survey::MEMBERS_AT_ONCE};
use crate::output::{Output, table};

#[derive(clap::Args)]
pub struct Options {
    /// Only this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    scope: Scope,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Stray<'a> {
    member: &'a str,
    resource: ResourceId,
    owners: Box<[std::sync::Arc<str>]>,
    why: &'static str,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let hub = options.scope.connect().await?;
    let inspector = hub.inspector(&options.identity).await?;
    let members = match &options.cluster {
        Some(name) => vec![hub.member(name).await?],
        None => hub.members().await?,
    };
    let look = async |member| inspector.member(member).await?.copies().await;
    let found: Vec<_> = stream::iter(&members).map(look).buffered(MEMBERS_AT_ONCE).collect().await;
    // Read second: an intent is stored before its copy, so a new copy is never taken for a stray.
    let objects = hub.objects(&ObjectKind::ALL, None, None).await?;
    let intents: HashMap<_, _> =
        objects.iter().map(|object| (object.id.to_string(), Intent::of(&object.status))).collect();

    let (mut rows, mut unchecked) = (Vec::new(), 0);
    for (member, found) in members.iter().zip(found) {
        let (name, template) = (&member.metadata.name, member.facts().namespace_template);
        let lists = |intent: &Intent, id: &ResourceId| match &template {
            Some(template) => intent.resources.iter().any(|listed| template.id(listed) == *id),
            None => intent.resources.contains(id),
        };
        let (copies, problems) = found.unwrap_or_else(|problem| (Vec::new(), vec![problem]));
        unchecked += usize::from(!problems.is_empty());
        problems.iter().for_each(|problem| eprintln!("{name}: unchecked: {}", one_line(problem, 1024)));
        for copy in copies {
            let known: Vec<_> = copy.marks.owners.iter().filter_map(|owner| intents.get(&**owner)).collect();
            let is_listed =
                known.iter().any(|intent| intent.clusters.contains(name.as_str()) && lists(intent, &copy.id));
            let why = match (known.len(), copy.marks.owners.len()) {
                // A copy without an owner was kept on purpose.
                (_, 0) => continue,
                (0, _) => "its owner is not on the hub",
                (present, owners) if present < owners => "one of its owners is not on the hub",
                _ if is_listed => continue,
                _ => "its owner does not list it for this member",
            };
            rows.push(Stray { member: name, resource: copy.id.clone(), owners: copy.marks.owners.clone(), why });
        }
    }
    rows.sort();
    options.output.print(&rows, |_| {
        let cells = |row: &Stray| [row.member.into(), row.resource.to_string(), row.owners.join(", "), row.why.into()];
        if rows.is_empty() {
            "No strays were found.\n".into()
        } else {
            table(["MEMBER", "RESOURCE", "OWNER", "WHY"], rows.iter().map(cells))
        }
    })?;
    ensure!(unchecked == 0, "{unchecked} members could not be checked in full; run this again when they are back");
    Ok(())
}
