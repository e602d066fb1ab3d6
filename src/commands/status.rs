//! `fleetsync status`: what the operator last wrote on the hub. It contacts no member.

use std::collections::BTreeSet;

use anstyle::Style;
use fleetsync_model::{
    api::DifferenceGroup,
    conditions::{Readiness, find},
    config::Shard,
    failure::{name_some, one_line},
    hub::{HubObject, MemberRecord, Metadata},
    identity::ObjectKind,
};
use serde_json::{Value, json};

use super::{
    hub::{Hub, Selection, member_named, refusal_code},
    operator::{Identity, NO_LEADER},
    restore,
};
use crate::output::{self, Output, Width, styled_table, table};

#[derive(clap::Args)]
pub struct Options {
    /// One object: NAME, fo/NAME, cfo/NAME, member/NAME, or one of KubeFed's such as fdeploy/NAME
    #[arg(conflicts_with = "selector")]
    object: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let hub = options.selection.connect().await?;
    let (members, objects) = match options.object.as_deref().map(|object| (object, member_named(object))) {
        Some((_, Some(name))) => (Some(vec![hub.member(name).await?]), None),
        Some((object, None)) => (None, Some(hub.find(object).await?)),
        None => {
            let mut members = visible_members(&hub).await?;
            for cluster in hub.kubefed_clusters(None).await? {
                members.get_or_insert_default().push(cluster);
            }
            (members, Some(hub.objects(&hub.all_kinds().await?, hub.namespace.as_deref(), None).await?))
        }
    };
    let leader = hub.leader().await;
    if matches!(leader, Ok(None)) {
        eprintln!("warning: {NO_LEADER}");
    }
    let is_restoring = restore::is_in_progress(&hub, &Identity::default()).await;
    if is_restoring {
        eprintln!("warning: {}", restore::IN_PROGRESS);
    }
    for shard in objects.iter().flatten().map(Shard::of).filter(|shard| !shard.is_main()).collect::<BTreeSet<_>>() {
        hub.lacks_leader(&shard).await.inspect(|warning| eprintln!("warning: {warning}"));
    }
    let data = json!({
        "leader": leader.ok(),
        "restoring": is_restoring,
        "members": Value::from_iter(members.iter().flatten().map(|member| {
            let kind = if member.kubefed().is_some() { "KubeFedCluster" } else { "MemberCluster" };
            let mut entry = entry(kind, &member.metadata, member.readiness(), json!(member.status));
            (entry["taints"], entry["suspended"]) = (json!(member.facts().taints), member.facts().suspended.into());
            entry["state"] = json!(member.state());
            entry
        })),
        "objects": Value::from_iter(objects.iter().flatten().map(|object| {
            entry(object.id.kind.name(), &object.metadata, object.readiness(), json!(object.status))
        })),
    });
    options.output.print(&data, |width| {
        let members = members.iter().map(|members| member_table(members, width));
        let objects = objects.iter().flat_map(|objects| match options.object {
            Some(_) => objects.iter().map(describe).collect(),
            None => vec![object_table(objects, hub.namespace.as_deref(), width)],
        });
        members.chain(objects).collect::<Vec<_>>().join("\n")
    })
}

/// `None` for someone with rights in one namespace only.
async fn visible_members(hub: &Hub) -> anyhow::Result<Option<Vec<MemberRecord>>> {
    match hub.members().await {
        Err(error) if refusal_code(&error) == Some(403) => Ok(None),
        members => members.map(Some),
    }
}

fn entry(kind: &str, metadata: &Metadata, ready: Readiness, status: Value) -> Value {
    let Metadata { name, namespace, labels, generation, .. } = metadata;
    json!({"kind": kind, "namespace": namespace, "name": name, "labels": labels, "generation": generation, "ready": ready, "status": status})
}

fn style(ready: &Readiness) -> Style {
    match ready.status.as_str() {
        "True" => Style::new(),
        "False" => output::BAD,
        _ => output::DOUBTFUL,
    }
}

fn labels(metadata: &Metadata) -> String {
    metadata.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub async fn overview(hub: &Hub) -> anyhow::Result<String> {
    let (members, objects) = (hub.members().await?, hub.objects(&ObjectKind::ALL, None, None).await?);
    Ok(format!("{}\n{}", member_table(&members, Width::Normal), object_table(&objects, None, Width::Normal)))
}

fn member_table(members: &[MemberRecord], width: Width) -> String {
    if members.is_empty() {
        return "No MemberClusters.\n".into();
    }
    let rows = members.iter().map(|member| {
        let (ready, version) = (member.readiness(), member.status.kubernetes_version.clone().unwrap_or_default());
        let kind = if member.kubefed().is_some() { "KubeFedCluster/" } else { "" };
        let facts = member.facts();
        let taints = facts.taints.iter().map(|taint| format!("tainted {}:{:?}", taint.key, taint.effect));
        let notes = taints
            .chain(facts.suspended.then(|| "suspended".into()))
            .chain((!ready.is_true()).then(|| ready.message.clone()));
        let message = notes.collect::<Vec<_>>().join("; ");
        let capacity = member.status.capacity.as_ref();
        let nodes = capacity.map(|capacity| capacity.nodes.to_string()).unwrap_or_default();
        let [cpu, memory] = ["cpu", "memory"].map(|name| capacity.map(|it| it.share_of(name)).unwrap_or_default());
        (
            if ready.is_true() && member.state().is_some() { output::DOUBTFUL } else { style(&ready) },
            [
                format!("{kind}{}", member.metadata.name),
                ready.status,
                ready.reason,
                member.state().map(|state| state.to_string()).unwrap_or_default(),
                version,
                nodes,
                cpu,
                memory,
                labels(&member.metadata),
                message,
            ],
        )
    });
    let header = ["MEMBER", "READY", "REASON", "STATE", "VERSION", "NODES", "CPU", "MEMORY", "LABELS", "MESSAGE"];
    styled_table(header, &["LABELS"], width, rows)
}

fn object_table(objects: &[HubObject], namespace: Option<&str>, width: Width) -> String {
    let rows = objects.iter().map(|object| {
        let (style, Readiness { status, reason, message }) = (style(&object.readiness()), object.readiness());
        let held = find(&object.status.conditions, "RemovalHeld");
        let (reason, message) =
            held.map_or((reason, message), |held| (held.reason.to_string(), held.message.to_string()));
        let summary = object.status.summary.clone().unwrap_or_default();
        let available = format!("{}/{}", summary.available, summary.selected);
        let revision = object.status.revision.clone().unwrap_or_default();
        (style, [object.id.to_string(), status, reason, available, revision, labels(&object.metadata), message])
    });
    let header = ["OBJECT", "READY", "REASON", "AVAILABLE", "REVISION", "LABELS", "MESSAGE"];
    match namespace {
        _ if !objects.is_empty() => styled_table(header, &["REVISION", "LABELS"], width, rows),
        Some(namespace) => format!("No federated objects in namespace {namespace}; -A looks in all.\n"),
        None => "No federated objects.\n".into(),
    }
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
    let Readiness { status: ready, reason, message } = object.readiness();
    let mut sections = vec![one_line(&format!("{}: Ready is {ready} ({reason}): {message}", object.id), 2048) + "\n"];
    if let Some(rollout) = &status.rollout {
        let rows = rollout.stages.iter().map(|stage| {
            let of_all = |count| format!("{count}/{}", stage.clusters);
            let passed = if stage.passed { "Yes" } else { "No" };
            [stage.name.clone(), of_all(stage.updated), of_all(stage.available), passed.into()]
        });
        sections.push(table(["STAGE", "UPDATED", "AVAILABLE", "PASSED"], rows));
    }
    if !status.clusters.is_empty() {
        let rows = status.clusters.iter().map(|entry| {
            let [revision, reason, message] =
                [&entry.revision, &entry.reason, &entry.message].map(|text| text.as_deref().unwrap_or_default().into());
            let replicas = entry.replicas.map(|count| count.to_string()).unwrap_or_default();
            [entry.name.to_string(), format!("{:?}", entry.state), revision, replicas, reason, message]
        });
        sections.push(table(["CLUSTER", "STATE", "REVISION", "REPLICAS", "REASON", "MESSAGE"], rows));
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
