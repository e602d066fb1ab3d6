//! `approve`, `suspend`, `resume` and `release`. Each only sets fields, so that Git can do the same.

use std::io::{Write, stdout};

use anyhow::{Context, bail, ensure};
use fleetsync_actors::client::request::{Path, Request};
use fleetsync_model::{
    advice,
    api::{Eviction, FederatedSpec, Mode},
    brake,
    conditions::find,
    hub::{HubObject, Metadata},
    identity::ObjectKind,
    intent::Intent,
    kubefed, serial,
};
use serde_json::{Value, json};

use super::hub::{Hub, MEMBERS, Scope, member_named, objects_of};

/// An older approval has done its work, and the list has a limit.
const APPROVALS_KEPT: usize = 50;

#[derive(clap::Args)]
pub struct Approve {
    /// The id that the status gives, such as that of a held removal, or STAGE@REVISION
    id: String,
    /// The object, if several wait for the same id
    object: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Pause {
    /// NAME, fo/NAME, cfo/NAME or member/NAME
    object: String,
    /// Only this object on this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Release {
    /// NAME, fo/NAME or cfo/NAME
    object: String,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Suspended,
    Resumed,
}

fn spec(object: &HubObject) -> anyhow::Result<&FederatedSpec> {
    object.spec.as_deref().map_err(|failure| anyhow::anyhow!("{}: {failure}", object.id))
}

/// Fails, instead of undoing someone's change, if the record has moved on since its list was read.
fn list_patch(read_from: &Metadata, field: &str, items: &[String]) -> Value {
    json!({"metadata": {"resourceVersion": read_from.resource_version}, "spec": {field: (!items.is_empty()).then_some(items)}})
}

fn with_id(earlier: &[String], id: &String) -> Vec<String> {
    [&earlier[earlier.len().saturating_sub(APPROVALS_KEPT - 1)..], std::slice::from_ref(id)].concat()
}

/// The hub's name for the user. The approvers' policy refuses any other.
async fn user_name(hub: &Hub) -> anyhow::Result<Value> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reviews = Path::collection("authentication.k8s.io", "v1", None, "selfsubjectreviews");
    let answer = hub.send(Request::create(reviews, &review)).await.context("cannot ask the hub who you are")?;
    Ok(serde_json::from_str::<Value>(&answer)?["status"]["userInfo"]["username"].take())
}

async fn add_approval(hub: &Hub, object: &HubObject, id: &String) -> anyhow::Result<()> {
    let spec = spec(object)?;
    let approvals = with_id(&spec.approvals, id);
    let mut patch = list_patch(&object.metadata, "approvals", &approvals);
    let over = spec.approved_by.keys().filter(|earlier| !approvals.contains(earlier));
    let names = over.map(|earlier| (earlier, Value::Null)).chain([(id, user_name(hub).await?)]);
    patch["spec"]["approvedBy"] = names.collect();
    hub.patch(object.id.kind.plural(), &object.metadata, patch).await
}

async fn approve_stage(hub: &Hub, Approve { id, object, .. }: &Approve) -> anyhow::Result<()> {
    let mut waiting = match object {
        Some(object) => hub.find(object).await?,
        None => hub.objects(&ObjectKind::ALL, hub.namespace.as_deref(), None).await?,
    };
    waiting.retain(|object| advice::awaited_approvals(object).any(|awaited| awaited == *id));
    let object = match &waiting[..] {
        [object] => object,
        [] => bail!("no rollout in this namespace waits for {id:?}; check -n, or see `fleetsync status -A`"),
        _ => bail!("several rollouts wait for {id:?}; name the object after the id"),
    };
    add_approval(hub, object, id).await?;
    Ok(writeln!(stdout(), "{} may go on with {id}", object.id)?)
}

/// A stage's name alone would approve whichever revision happens to wait.
fn refuse_bare_stage(object: &HubObject, name: &str) -> anyhow::Result<()> {
    let awaited = object.status.rollout.as_ref().and_then(|rollout| rollout.awaits.as_ref());
    match awaited.filter(|id| id.split('@').next() == Some(name)) {
        Some(id) => {
            bail!("stage {name} is approved for one revision at a time: run `fleetsync approve {id} {}`", object.id)
        }
        None => Ok(()),
    }
}

pub async fn approve(options: &Approve) -> anyhow::Result<()> {
    let (hub, id) = (options.scope.connect().await?, &options.id);
    if id.contains('@') {
        return approve_stage(&hub, options).await;
    }
    // The user's own namespace goes first, and may be all that they can read.
    for object in hub.objects(&ObjectKind::ALL, hub.namespace.as_deref(), None).await? {
        refuse_bare_stage(&object, id)?;
    }
    let objects = hub.objects(&hub.all_kinds().await?, None, None).await?;
    objects.iter().try_for_each(|object| refuse_bare_stage(object, id))?;
    let held = objects.iter().flat_map(|object| object.status.evictions.iter().map(move |eviction| (object, eviction)));
    let Some((object, eviction)) = held.clone().find(|(_, eviction)| eviction.id.as_ref() == Some(id)) else {
        bail!(
            "no removal is held under the id {id:?}, and no stage of that name waits; `fleetsync status -A` shows what is"
        );
    };
    if object.kubefed().is_some() {
        for (object, _) in held
            .clone()
            .filter(|(object, eviction)| object.kubefed().is_some() && brake::is_approved_by(id, &object.id, eviction))
        {
            let patch = json!({"metadata": {"annotations": {kubefed::APPROVALS: with_id(&spec(object)?.approvals, id).join(",")}}});
            hub.patch_in(objects_of(&object.id.kind, object.id.namespace.as_deref())?, &object.metadata, patch).await?;
        }
    } else if brake::is_cluster_hold(id, eviction) {
        let member = hub.member(eviction.cluster.as_str()).await?;
        let approvals = with_id(&member.facts().approvals, id);
        hub.patch(MEMBERS, &member.metadata, list_patch(&member.metadata, "approvals", &approvals)).await?;
    } else {
        add_approval(&hub, object, id).await?;
    }
    let is_released = |object: &HubObject, eviction: &Eviction| {
        eviction.released.is_none() && brake::is_approved_by(id, &object.id, eviction)
    };
    for (object, eviction) in held.filter(|(object, eviction)| is_released(object, eviction)) {
        writeln!(stdout(), "{} may be removed from {}", object.id, eviction.cluster)?;
    }
    Ok(())
}

pub async fn set_activity(options: &Pause, activity: Activity) -> anyhow::Result<()> {
    let hub = options.scope.connect().await?;
    let (flag, done) = match activity {
        Activity::Suspended => (json!({"spec": {"suspend": true}}), "suspended"),
        Activity::Resumed => (json!({"spec": {"suspend": null}}), "resumed"),
    };
    if let Some(name) = member_named(&options.object) {
        ensure!(options.cluster.is_none(), "--cluster goes with a federated object; leave it out for a member");
        hub.patch(MEMBERS, &hub.member(name).await?.metadata, flag).await?;
        return Ok(writeln!(stdout(), "MemberCluster/{name} {done}")?);
    }
    let object = hub.find_one(&options.object).await?;
    ensure!(
        activity == Activity::Resumed || !serial::is_held(&object.status),
        "{} is held as MemberAhead, and a suspension is an edit, which would end that hold; suspend the members instead",
        object.id
    );
    let (patch, place) = match &options.cluster {
        Some(cluster) => (on_cluster(&hub, &object, cluster, activity).await?, format!(" on {cluster}")),
        None => (flag, String::new()),
    };
    hub.patch(object.id.kind.plural(), &object.metadata, patch).await?;
    Ok(writeln!(stdout(), "{} {done}{place}", object.id)?)
}

async fn on_cluster(hub: &Hub, object: &HubObject, cluster: &str, activity: Activity) -> anyhow::Result<Value> {
    let mut clusters = spec(object)?.suspend_on.to_vec();
    clusters.retain(|name| name != cluster);
    if activity == Activity::Suspended {
        // A misspelt name would protect nothing.
        clusters.push(hub.member(cluster).await?.metadata.name);
    }
    Ok(list_patch(&object.metadata, "suspendOn", &clusters))
}

pub async fn release(options: &Release) -> anyhow::Result<()> {
    let hub = options.scope.connect().await?;
    let object = hub.find_one(&options.object).await?;
    let spec = spec(&object)?;
    ensure!(
        !spec.suspend && spec.suspend_on.is_empty(),
        "{} is suspended, so its marks cannot be removed; resume it first",
        object.id
    );
    let reached = Intent::of(&object.status).clusters;
    for member in hub.members().await?.iter().filter(|member| reached.contains(member.metadata.name.as_str())) {
        let is_ready = find(&member.status.conditions, "Ready").is_some_and(|ready| ready.status == "True");
        if !is_ready || member.facts().suspended || spec.apply.mode == Mode::ReportDiff {
            eprintln!(
                "{} cannot be written to now, so any copies there keep their marks; `fleetsync strays` will list them",
                member.metadata.name
            );
        }
    }
    let plural = object.id.kind.plural();
    hub.patch(plural, &object.metadata, json!({"spec": {"deletion": {"policy": "Orphan"}}})).await?;
    hub.delete(plural, &object.metadata).await?;
    Ok(writeln!(stdout(), "{} is being released: its copies lose fleetsync's marks and keep running", object.id)?)
}
