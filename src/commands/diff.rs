//! `fleetsync diff`: what applying some files to the hub would change on the members.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::anyhow;
use fleetsync_actors::{Change, Inspector};
use fleetsync_model::{
    api::{FederatedStatus, Mode},
    copy::Difference,
    failure::{name_some, one_line},
    fleet::{Fleet, Member},
    identity::{ClusterName, ObjectId, ObjectKind, ResourceId},
    intent::Intent,
    kinds,
    object::{HubObject, MemberRecord},
    plan::{self, Aim, Life, Plan, Planner, Situation},
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::{hub::Scope, operator::Identity};
use crate::{files::Documents, output};

pub const MEMBERS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// Federated objects, in YAML or JSON; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

/// How one cluster would fare. Clusters with deletions sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Forecast {
    Changes(Vec<Change>),
    Held(String),
    Unchecked(String),
}

/// Everything that a forecast needs but the member.
pub struct Proposal<'a> {
    pub id: &'a ObjectId,
    pub plan: &'a Plan,
    pub fleet: &'a Fleet,
    pub stored: &'a FederatedStatus,
    pub listings: &'a [Listing<'a>],
}

/// A resource that an object on the hub lists, and would go on listing.
pub struct Listing<'a> {
    resource: ResourceId,
    /// The present object, and the proposed one if there is one.
    versions: Vec<&'a HubObject>,
}

pub fn listings<'a>(present: &'a [HubObject], proposed: &'a [HubObject]) -> Vec<Listing<'a>> {
    let of_object = |object: &'a HubObject| {
        let versions: Vec<_> =
            [object].into_iter().chain(proposed.iter().filter(|next| next.id == object.id)).collect();
        let listed = versions.iter().map(|version| version.presumably_listed()).reduce(|now, next| &now & &next);
        listed.into_iter().flatten().map(move |resource| Listing { resource, versions: versions.clone() })
    };
    present.iter().flat_map(of_object).collect()
}

/// Reads what the object selects or is pinned to, as the operator does.
pub async fn planner(inspector: &Inspector, object: &HubObject) -> anyhow::Result<Planner> {
    let spec =
        object.spec.as_ref().map_err(|failure| anyhow!("{} is left as it is everywhere: {failure}", object.id))?;
    let (mut spec, mut selected) =
        (spec.clone(), inspector.select(&object.id, spec, &object.status.inventory).await.map_err(anyhow::Error::msg)?);
    if let Some((pin, selected)) =
        spec.rollout.as_ref().and_then(|rollout| rollout.pin.as_ref()).zip(selected.as_mut().ok())
    {
        let pinned = inspector.revision(&object.id, pin).await.map_err(anyhow::Error::msg)?;
        selected.manifests = pinned.selected_with(&selected.manifests);
        let spec = std::sync::Arc::make_mut(&mut spec);
        (spec.manifests, spec.overrides) = (Some(pinned.manifests.iter().map(Into::into).collect()), pinned.overrides);
    }
    Ok(Planner::new(&object.id, spec, selected.as_ref()))
}

impl Proposal<'_> {
    pub async fn forecast(&self, inspector: &Inspector, member: &MemberRecord) -> Forecast {
        let Some(Member { facts, .. }) = self.fleet.get(member.metadata.name.as_str()) else {
            return Forecast::Unchecked("it is not a member".into());
        };
        let order = match (self.plan.aim(&facts.name), self.plan.eventual_order(facts, self.stored)) {
            (Aim::Hold(failure), _) => return Forecast::Held(failure.to_string()),
            _ if facts.suspended => return Forecast::Held("the member is suspended".into()),
            (_, order) => order.unwrap_or_default(),
        };
        // An heir that is not on the hub yet may arrive too late to prevent the delete.
        let heir = |resource: &ResourceId| {
            let inherits = |version: &&HubObject| {
                facts.lets_inherit(&version.id, self.id) && plan::wants(version, facts, resource)
            };
            let mut listings = self.listings.iter().filter(|listing| listing.resource == *resource);
            Some(listings.find(|listing| listing.versions.iter().all(inherits))?.versions.first()?.id.clone())
        };
        let in_a_removed_container =
            |inner: &&ResourceId| order.remove.iter().any(|(outer, _)| kinds::may_contain(outer, inner));
        let listed = self.listings.iter().map(|listing| &listing.resource).filter(in_a_removed_container);
        let tenants: Vec<_> = listed.filter(|inner| heir(inner).is_some()).cloned().collect();
        let preview = async { inspector.member(member).await?.preview(self.id, &order, heir, &tenants).await };
        preview.await.map_or_else(Forecast::Unchecked, Forecast::Changes)
    }
}

impl Forecast {
    pub fn lines(&self) -> Vec<String> {
        let fields = |found: &[Difference]| {
            let show = |value: &Option<String>| value.clone().unwrap_or("(none)".into());
            found
                .iter()
                .map(|field| format!("    {}: {} -> {}", field.path, show(&field.member), show(&field.hub)))
                .collect::<Vec<_>>()
        };
        let describe = |change: &Change| match change {
            Change::Delete(id) => vec![format!("- delete {id}")],
            Change::Recreate(id) => vec![format!("- delete and create again, if the replacement is valid: {id}")],
            Change::Leave(id) => vec![format!("= leave in place {id}")],
            Change::HandOver(id) => vec![format!("= hand over to another object {id}")],
            Change::Create(id) => vec![format!("+ create {id}")],
            Change::CreateUnchecked(id) => {
                vec![format!("+ create {id} (cannot be checked yet: its kind or namespace is not there)")]
            }
            Change::Adopt(id, found) => [vec![format!("~ take over {id}")], fields(found)].concat(),
            Change::Update(id, found) => [vec![format!("~ update {id}")], fields(found)].concat(),
            Change::Fail(failure) => vec![format!("! {}: {failure}", failure.reason)],
        };
        let lines = match self {
            Self::Changes(changes) => changes.iter().flat_map(describe).collect(),
            Self::Held(why) => vec![format!("! left as it is: {why}")],
            Self::Unchecked(why) => vec![format!("? unchecked: {why}")],
        };
        lines.iter().map(|line| one_line(line, 2048)).collect()
    }
}

/// Exits as `kubectl diff` does: 0 for no difference, 1 for some, and 2 when it cannot tell.
pub async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let hub = options.scope.connect().await?;
    let proposed = Documents::read(&options.files, hub.namespace.as_deref().unwrap_or("default"))?;
    if !proposed.members.is_empty() {
        eprintln!("The MemberClusters in the files are passed over: the members are taken as they are on the hub.");
    }
    let (members, present) = (hub.members().await?, hub.objects(&ObjectKind::ALL, None, None).await?);
    let inspector = hub.inspector(&options.identity).await?;
    let (listings, fleet) = (listings(&present, &proposed.objects), hub.fleet(&members, &inspector.config).await?);

    let mut exit = 0;
    for object in &proposed.objects {
        let Ok(spec) = &object.spec else { continue };
        let stored = present.iter().find(|old| old.id == object.id).map(|old| old.status.clone()).unwrap_or_default();
        let situation = Situation { fleet: &fleet, life: Life::Living, stored: &stored, now: Timestamp::now() };
        let mut plan = planner(&inspector, object).await?.plan(situation);
        // A diff shows where things end up.
        plan.gates.clear();
        if let Some(failure) = plan.defect() {
            return Err(anyhow!("{}: {failure}", object.id));
        }
        let (before, after): (_, BTreeSet<_>) = (Intent::of(&stored).clusters, plan.selected.keys().cloned().collect());
        let proposal = Proposal { id: &object.id, plan: &plan, fleet: &fleet, stored: &stored, listings: &listings };
        let concerned = members
            .iter()
            .filter(|member| [&before, &after].iter().any(|names| names.contains(member.metadata.name.as_str())));
        let mut forecasts = stream::iter(concerned)
            .map(async |member| (proposal.forecast(&inspector, member).await, &member.metadata.name))
            .buffered(MEMBERS_AT_ONCE);
        let mut groups: BTreeMap<Forecast, Vec<_>> = BTreeMap::new();
        while let Some((forecast, name)) = forecasts.next().await {
            groups.entry(forecast).or_default().push(name);
        }
        groups.remove(&Forecast::Changes(Vec::new()));

        let mut lines = Vec::new();
        let mut mention = |what: &str, names: &BTreeSet<ClusterName>| {
            lines.extend((!names.is_empty()).then(|| format!("  {what}: {}", name_some(names, usize::MAX))))
        };
        mention("clusters lost", &(&before - &after));
        mention(
            "clusters gained",
            &after.iter().filter(|name| stored.clusters.iter().all(|entry| entry.name != **name)).cloned().collect(),
        );
        mention("not members", &plan.unknown);
        for (forecast, names) in &groups {
            lines.push(format!("  on {}:", name_some(names, usize::MAX)));
            lines.extend(forecast.lines().iter().map(|line| format!("    {}", output::change(line))));
            exit = exit.max(if matches!(forecast, Forecast::Unchecked(_)) { 2 } else { 1 });
        }
        if !lines.is_empty() {
            exit = exit.max(1);
            let mode = match spec.apply.mode {
                Mode::ReportDiff => " (ReportDiff: none of this is written)",
                Mode::ReportDrift => " (ReportDrift: drift is written over only where the manifest changes)",
                Mode::Enforce | Mode::CreateOnly => "",
            };
            output::print(&format!("{}{mode}\n{}\n", one_line(&object.id.to_string(), 1024), lines.join("\n")))?;
        }
    }
    Ok(ExitCode::from(exit))
}
