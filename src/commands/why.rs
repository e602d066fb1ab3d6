//! `fleetsync why`: how one object stands on one cluster, and what to do about it.

use fleetsync_model::{
    api::{ClusterShare, ClusterState, Division},
    conditions::find,
    copy::diagnosis::split_command,
    failure::{Reason, name_some, one_line},
    gateway::{PreviewSpec, PreviewStatus},
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
    plan::{Life, Plan, Situation},
    view,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    forecast::{Proposal, Step, listings, planner},
    gateway,
    hub::{Hub, Scope},
    inputs::InputLoader,
    inspect::Inspector,
    operator::Identity,
    pipeline::{JsonOutput, conclude, print_json},
    survey::Survey,
};
use crate::output::print;

#[derive(clap::Args)]
pub struct Options {
    /// NAME, fo/NAME, cfo/NAME, or one of KubeFed's such as fdeploy/NAME
    object: String,
    /// The member
    #[arg(long, value_name = "NAME")]
    cluster: String,
    #[command(flatten)]
    output: JsonOutput,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let status = options.output.or_report(ask(options).await)?;
    if options.output.is_wanted() {
        print_json(&status.data)?
    } else {
        print(&status.output)?
    }
    status.error.map_or(Ok(()), |error| Err(anyhow::Error::msg(error)))
}

async fn ask(options: &Options) -> anyhow::Result<PreviewStatus> {
    let (hub, Options { object, cluster, identity, .. }) = (options.scope.connect().await?, options);
    let spec = PreviewSpec::Why { object: object.clone(), cluster: cluster.clone(), namespace: hub.namespace.clone() };
    // As in FederatedObject/NAMESPACE/NAME.
    let namespace = object.rsplit('/').nth(1).filter(|_| object.matches('/').count() == 2).or(hub.namespace.as_deref());
    if !identity.is_given()
        && let Some(status) = gateway::preview(&hub, &spec, namespace).await?
    {
        return Ok(status);
    }
    let mut status = PreviewStatus::default();
    let outcome = explain(&hub, async || hub.inspector(identity).await, (object, cluster), &mut status).await;
    Ok(conclude(status, outcome))
}

pub async fn explain(
    hub: &Hub,
    inspector: impl AsyncFnOnce() -> anyhow::Result<Inspector>,
    (object, cluster): (&str, &str),
    answer: &mut PreviewStatus,
) -> anyhow::Result<()> {
    let object = hub.find_one_of_any_kind(object).await?;
    if object.kubefed().is_some() {
        let (plan, member) = hub.kubefed_plan(&object, cluster).await?;
        *answer = standing(cluster, &object, &member, &plan, Vec::new());
        return Ok(());
    }
    let (member, inspector) = (hub.member(cluster).await?, inspector().await?);
    let mut planner = planner(&inspector, &object, &object.status).await?;
    let (members, others) = (hub.members().await?, hub.neighbours().await?);
    let (fleet, survey) = (hub.fleet(&members, &inspector.config).await?, Survey::new(&inspector, &members, &others));
    let life = if object.is_deleting() { Life::Deleting } else { Life::Living };
    let situation = Situation { life, ..Situation::new(&fleet, &object.status, Timestamp::now()) };
    // Charts are rendered for this member alone.
    let loader = InputLoader::of_hub(&inspector, &survey, std::slice::from_ref(&member));
    let plan = loader.plan(&object, &mut planner, situation).await?;
    let room = survey.explain_room(&cluster.into(), (&mut planner, &plan), situation).await;
    *answer = standing(cluster, &object, &member, &plan, room);

    // The status is capped, so the member is asked for the rest.
    let status = &object.status;
    if status.clusters.iter().any(|entry| entry.name.as_str() == cluster) {
        let proposal =
            Proposal { id: &object.id, plan: &plan, fleet: &fleet, stored: status, listings: &listings(&others, &[]) };
        let steps = proposal.forecast(&inspector, &member).await.steps();
        let lines = Vec::from_iter(steps.iter().flat_map(Step::lines));
        answer.data["leftToDo"] = json!(steps);
        let still = if lines.is_empty() { "nothing".into() } else { format!("\n  {}", lines.join("\n  ")) };
        let when = match object.pin() {
            Some(pin) => format!(" to reach the pinned revision {pin}"),
            None if status.rollout.is_some() => " to reach the spec's own revision".into(),
            None => String::new(),
        };
        answer.output += &format!("\nLeft to do{when}, by the member's own account: {still}\n");
    }
    Ok(())
}

fn standing(cluster: &str, object: &HubObject, member: &MemberRecord, plan: &Plan, room: Vec<String>) -> PreviewStatus {
    let ranking = plan.rankings.get(cluster);
    let status = &object.status;
    let entry = status.clusters.iter().find(|entry| entry.name.as_str() == cluster);
    let reason = entry.and_then(|entry| Reason::parse(entry.reason.as_deref()?));

    let wanted = match plan.selected.get(cluster) {
        _ if object.is_deleting() => "nothing: the object is being deleted".into(),
        Some(Ok(rendered)) => {
            format!("{} resources, at revision {}", rendered.len(), plan.revision.as_deref().unwrap_or_default())
        }
        Some(Err(failure)) => format!("unknown: {failure}"),
        None if let Some(exclusion) = plan.excluded.get(cluster) => format!("nothing: {exclusion}"),
        None if ranking.is_some() => "nothing".into(),
        None => plan.defect().map_or_else(
            || format!("nothing: {}", not_selected(object, member, plan)),
            |failure| format!("unknown: {failure}"),
        ),
    };
    let mut rows = vec![("Wanted", wanted)];
    let paused = if plan.failover_paused { "; failover waits, since too many members are down" } else { "" };
    rows.extend(ranking.map(|ranking| ("Choice", format!("{ranking}{paused}"))));
    rows.extend(status.rollout.iter().map(|rollout| {
        let given = rollout.assignments().get(&ClusterName::from(cluster)).map_or("no revision", |id| id).to_owned();
        ("Stage", format!("it has been given {given}; {}", rollout.message))
    }));
    rows.extend(share(object, member, plan).map(|share| ("Share", share)));
    rows.extend(room.into_iter().map(|room| ("Room", room)));
    match entry {
        Some(entry) => {
            let revision = entry
                .revision
                .as_ref()
                .map(|revision| format!(", last applied in full at revision {revision}"))
                .unwrap_or_default();
            rows.push(("Actual", format!("{:?}{revision}", entry.state)));
            let message = entry.message.as_deref().unwrap_or("see below");
            let message = split_command(message).map_or(message, |(cause, _)| cause);
            rows.extend(entry.reason.as_ref().map(|reason| ("Cause", format!("{reason}: {message}"))));
            let eviction = status
                .evictions
                .iter()
                .find(|eviction| eviction.cluster == entry.name && entry.state == ClusterState::Removing);
            let (conditions, of) = if reason == Some(Reason::Unreachable) {
                (&member.status.conditions[..], "the member's")
            } else {
                (&status.conditions[..], "the object's")
            };
            let ready = find(conditions, "Ready")
                .map(|ready| format!("{} ({of} Ready turned {})", ready.last_transition_time.0, ready.status));
            rows.extend(eviction.map(|eviction| eviction.since.0.to_string()).or(ready).map(|since| ("Since", since)));
        }
        None => rows.push(("Actual", "the hub has no record of a copy there".into())),
    }
    let next = match reason {
        _ if status.observed_generation != object.metadata.generation => {
            "the operator has not seen this generation: check that it is running"
        }
        None if entry.is_none() => "to send it there, change spec.placement or the member",
        _ => entry.and_then(|entry| view::next_step(object, entry)).unwrap_or("nothing"),
    };
    rows.push(("Next", next.into()));
    let cause = match entry {
        _ if status.observed_generation != object.metadata.generation => "NotObserved".into(),
        Some(entry) => entry.reason.as_ref().map_or_else(|| format!("{:?}", entry.state), ToString::to_string),
        None => plan.defect().map_or("NotSelected".into(), |failure| failure.reason.to_string()),
    };
    let mut data = json!({"object": object.id.to_string(), "cluster": cluster, "cause": cause, "status": entry});
    let mut output = format!("{} on {cluster}\n", object.id);
    for (label, text) in rows.into_iter().map(|(label, text)| (label, one_line(&text, 2048))) {
        output += &format!("{:<8}{text}\n", format!("{label}:"));
        let field = &mut data["explanation"][label.to_lowercase()];
        *field = field.as_str().map_or_else(|| text.clone(), |earlier| format!("{earlier}\n{text}")).into();
    }
    PreviewStatus { output, data, ..PreviewStatus::default() }
}

fn share(object: &HubObject, member: &MemberRecord, plan: &Plan) -> Option<String> {
    let (cluster, total) = (member.metadata.name.as_str().into(), plan.replicas.values().sum::<i64>());
    let mut text = format!("{} of {total} replicas, by {}", plan.replicas.get(&cluster)?, share_rule(object, member));
    let Some(record) = &plan.scheduling else { return Some(text) };
    for Division { resource, total, shares, .. } in &record.divisions {
        let own = shares.iter().find(|share| share.cluster == cluster);
        if let Some(ClusterShare { replicas, room: Some(room), .. }) = own {
            let others = shares.iter().filter(|share| share.cluster != cluster);
            let others = others.filter_map(|it| Some(format!("{} on {}", it.room?, it.cluster)));
            let others = Some(name_some(others, 5)).filter(|names| !names.is_empty()).map(|it| format!(", and {it}"));
            let others = others.unwrap_or_default();
            text +=
                &format!("; {resource} has {replicas} of {total}, by weight times room: {room} fitted here{others}");
        }
    }
    if record.failed_over.contains(&cluster) {
        text += "; it has failed over, and `fleetsync rebalance` gives it a share again";
    }
    Some(text)
}

fn share_rule(object: &HubObject, member: &MemberRecord) -> String {
    let mut rules = object.spec.iter().flat_map(|spec| spec.placement.divide_replicas.iter().enumerate());
    match rules.find(|(_, rule)| rule.covers(&member.metadata.labels)) {
        Some((index, rule)) => format!("spec.placement.divideReplicas[{index}], {}", json!(rule)),
        None => "matching no entry of spec.placement.divideReplicas".into(),
    }
}

fn not_selected(object: &HubObject, member: &MemberRecord, plan: &Plan) -> String {
    if object.kubefed().is_some() {
        return plan
            .shortfall
            .as_ref()
            .map_or("spec.placement, or that of its FederatedNamespace, leaves it out".into(), ToString::to_string);
    }
    match object
        .spec
        .iter()
        .find_map(|spec| spec.placement.selector.as_ref())
        .and_then(|selector| selector.first_miss(&member.metadata.labels))
    {
        Some(miss) => format!("spec.placement.selector {miss}"),
        None => "spec.placement.clusters does not name it".into(),
    }
}
