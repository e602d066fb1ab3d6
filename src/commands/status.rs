//! `fleetsync status`: what the operator last wrote on the hub. It contacts no member.

use std::io::{Write, stdout};

use fleetsync_model::{
    api::{Condition, DifferenceGroup},
    failure::{name_some, one_line},
    identity::ObjectKind,
    object::HubObject,
    status::find,
};

use super::{
    hub::{Hub, Scope},
    table,
};

#[derive(clap::Args)]
pub struct Options {
    /// One object: NAME, fo/NAME or cfo/NAME
    object: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let mut hub = options.scope.connect().await?;
    hub.namespace.take_if(|_| options.all_namespaces);
    let text = match &options.object {
        Some(object) => hub.find(object).await?.iter().map(describe).collect::<Vec<_>>().join("\n"),
        None => overview(&hub).await?,
    };
    Ok(write!(stdout(), "{text}")?)
}

/// Status, reason and message of `Ready`, unless it speaks of an earlier generation.
fn readiness(conditions: &[Condition], generation: i64) -> [String; 3] {
    match find(conditions, "Ready").filter(|ready| ready.observed_generation == Some(generation)) {
        Some(ready) => [&ready.status, &ready.reason, &ready.message].map(Clone::clone),
        None => {
            ["Unknown", "NotObserved", "the operator has not seen this generation yet; is it running?"].map(Into::into)
        }
    }
}

pub async fn overview(hub: &Hub) -> anyhow::Result<String> {
    let namespace = hub.namespace.as_deref();
    let (members, objects) = (hub.members().await?, hub.objects(&ObjectKind::ALL, namespace, None).await?);

    let member_rows = members.iter().map(|member| {
        let [ready, reason, message] = readiness(&member.status.conditions, member.metadata.generation);
        let message = if ready == "True" { String::new() } else { message };
        [
            member.metadata.name.clone(),
            ready,
            reason,
            member.status.kubernetes_version.clone().unwrap_or_default(),
            message,
        ]
    });
    let object_rows = objects.iter().map(|object| {
        let [ready, reason, message] = readiness(&object.status.conditions, object.metadata.generation);
        let held = find(&object.status.conditions, "RemovalHeld");
        let (reason, message) = held.map_or((reason, message), |held| (held.reason.clone(), held.message.clone()));
        let summary = object.status.summary.clone().unwrap_or_default();
        [object.id.to_string(), ready, reason, format!("{}/{}", summary.available, summary.selected), message]
    });
    let members = if members.is_empty() {
        "No MemberClusters.\n".into()
    } else {
        table(["MEMBER", "READY", "REASON", "VERSION", "MESSAGE"], member_rows)
    };
    let objects = match namespace {
        _ if !objects.is_empty() => table(["OBJECT", "READY", "REASON", "AVAILABLE", "MESSAGE"], object_rows),
        Some(namespace) => format!("No federated objects in namespace {namespace}; -A looks in all.\n"),
        None => "No federated objects.\n".into(),
    };
    Ok(format!("{members}\n{objects}"))
}

fn differences(title: &str, groups: &[DifferenceGroup]) -> Option<String> {
    let rows = groups.iter().map(|group| {
        let [hub, member, manager] =
            [&group.hub_value, &group.member_value, &group.manager].map(|text| text.clone().unwrap_or("-".into()));
        [group.resource.to_string(), group.path.clone(), hub, member, manager, name_some(&group.clusters, usize::MAX)]
    });
    (!groups.is_empty()).then(|| table([title, "PATH", "HUB", "MEMBER", "SET BY", "CLUSTERS"], rows))
}

fn describe(object: &HubObject) -> String {
    let status = &object.status;
    let [ready, reason, message] = readiness(&status.conditions, object.metadata.generation);
    let mut sections = vec![one_line(&format!("{}: Ready is {ready} ({reason}): {message}", object.id), 2048) + "\n"];
    if !status.clusters.is_empty() {
        let rows = status.clusters.iter().map(|entry| {
            let [revision, reason, message] =
                [&entry.revision, &entry.reason, &entry.message].map(|text| text.clone().unwrap_or_default());
            [entry.name.to_string(), format!("{:?}", entry.state), revision, reason, message]
        });
        sections.push(table(["CLUSTER", "STATE", "REVISION", "REASON", "MESSAGE"], rows));
    }
    if !status.failed.is_empty() {
        let more = |count: i32| if count > 0 { format!(" and {count} more") } else { String::new() };
        let rows = status.failed.iter().map(|group| {
            let resource = group.resource.as_ref().map(ToString::to_string).unwrap_or_default();
            [
                group.reason.clone(),
                resource,
                name_some(&group.clusters, usize::MAX) + &more(group.more_clusters),
                group.message.clone(),
            ]
        });
        let left_out = (status.more_failed > 0)
            .then(|| [format!("...{}", more(status.more_failed)), String::new(), String::new(), String::new()]);
        sections.push(table(["FAILURE", "RESOURCE", "CLUSTERS", "MESSAGE"], rows.chain(left_out)));
    }
    sections.extend(differences("DRIFTED", &status.drifted).into_iter().chain(differences("DIFFERS", &status.diffed)));
    if !status.inventory.is_empty() {
        sections.push(table(["INVENTORY"], status.inventory.iter().map(|id| [id.to_string()])));
    }
    sections.join("\n")
}
