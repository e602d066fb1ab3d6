//! What the operator would do on one member, for `diff` and `why`.

use std::collections::BTreeSet;

use anyhow::anyhow;
use fleetsync_model::{
    api::{FederatedStatus, Target},
    copy::Difference,
    failure::{Class, Failure, Reason, one_line},
    fleet::{Fleet, Member},
    hub::{HubObject, MemberRecord},
    identity::{ObjectId, ResourceId},
    kinds,
    plan::{Aim, Plan, Planner},
    removal,
    rollout::Revision,
    select::Selected,
};
use serde::{Deserialize, Serialize};

use super::inspect::{Change, Inspector};

/// How one cluster would fare. Clusters with deletions sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Forecast {
    Changes(Vec<Change>),
    Held(Failure),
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
pub async fn planner(inspector: &Inspector, object: &HubObject, stored: &FederatedStatus) -> anyhow::Result<Planner> {
    let spec =
        object.spec.as_ref().map_err(|failure| anyhow!("{} is left as it is everywhere: {failure}", object.id))?;
    let Some(pin) = object.pin() else {
        let selected = inspector.select(&object.id, spec, &stored.inventory, BTreeSet::new()).await;
        return Ok(Planner::new(&object.id, spec.clone(), selected.map_err(anyhow::Error::msg)?.as_ref()));
    };
    let pinned = inspector.revision(&object.id, pin).await.map_err(anyhow::Error::msg)?;
    let selected = selected_at(inspector, object, &pinned, &stored.inventory).await?;
    Ok(Planner::new(&object.id, pinned.restore(spec).into(), selected.as_ref()).with_frozen(&pinned.sources))
}

/// What `revision` selects, with its Secrets as they are on the hub now.
pub async fn selected_at(
    inspector: &Inspector,
    object: &HubObject,
    revision: &Revision,
    inventory: &[ResourceId],
) -> anyhow::Result<Result<Selected, Failure>> {
    let spec = object.spec.as_ref().map_err(|failure| anyhow!("{}: {failure}", object.id))?;
    let now = inspector.select(&object.id, spec, inventory, revision.secrets.iter().cloned().collect()).await;
    Ok(now.map_err(anyhow::Error::msg)?.and_then(|mut now| {
        revision.check_secrets(&now, inventory)?;
        now.retained.extend(revision.secrets.iter().map(Target::of));
        Ok(Selected { manifests: revision.selected_with(&now), ..now })
    }))
}

impl Proposal<'_> {
    pub async fn forecast(&self, inspector: &Inspector, member: &MemberRecord) -> Forecast {
        let Some(Member { facts, .. }) = self.fleet.get(member.metadata.name.as_str()) else {
            return Forecast::Unchecked("it is not a member".into());
        };
        let order = match (self.plan.aim(&facts.name), self.plan.eventual_order(facts, self.stored)) {
            (Aim::Hold(failure), _) => return Forecast::Held(failure),
            _ if facts.suspended => return Forecast::Held(Failure::new(Reason::Suspended, "the member is suspended")),
            (_, order) => order.unwrap_or_default(),
        };
        // An heir that is not on the hub yet may arrive too late to prevent the delete.
        let heir = |resource: &ResourceId| {
            let inherits = |version: &&HubObject| {
                facts.lets_inherit(&version.id, self.id) && removal::wants(version, facts, resource)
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
    /// Whether the change would not arrive, or it is not known that it would.
    pub fn is_error(&self) -> bool {
        match self {
            Self::Changes(changes) => changes.iter().any(|change| matches!(change, Change::Fail(_))),
            Self::Held(failure) => failure.reason.class() != Class::Waiting,
            Self::Unchecked(_) => true,
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        let step = |action, text: String| Step {
            action,
            text: one_line(&text, 2048),
            resource: None,
            cause: None,
            fields: Vec::new(),
        };
        let on = |action, words: &str, id: &ResourceId| Step {
            resource: Some(id.clone()),
            ..step(action, format!("{words} {id}"))
        };
        let with = |found: &[Difference], step| {
            let field = |it: &Difference| Field { path: it.path.clone(), from: it.member.clone(), to: it.hub.clone() };
            Step { fields: found.iter().map(field).collect(), ..step }
        };
        let failed = |action, text, failure: &Failure| Step {
            resource: failure.resource.clone(),
            cause: Some(failure.reason.to_string()),
            ..step(action, text)
        };
        let describe = |change: &Change| match change {
            Change::Delete(id) => on(Action::Delete, "- delete", id),
            Change::Recreate(id) => on(Action::Recreate, "- delete and create again, if the replacement is valid:", id),
            Change::Leave(id) => on(Action::Leave, "= leave in place", id),
            Change::HandOver(id) => on(Action::HandOver, "= hand over to another object", id),
            Change::Create(id) => on(Action::Create, "+ create", id),
            Change::CreateUnchecked(id) => {
                let mut step = on(Action::Create, "+ create", id);
                step.text += " (cannot be checked yet: its kind or namespace is not there)";
                step
            }
            Change::Adopt(id, found) => with(found, on(Action::Adopt, "~ take over", id)),
            Change::Update(id, found) => with(found, on(Action::Update, "~ update", id)),
            Change::RunHook(id, event) => on(Action::RunHook, &format!("+ run the {event} hook"), id),
            Change::Fail(failure) => failed(Action::Fail, format!("! {}: {failure}", failure.reason), failure),
        };
        match self {
            Self::Changes(changes) => changes.iter().map(describe).collect(),
            Self::Held(why) => vec![failed(Action::Hold, format!("! left as it is: {why}"), why)],
            Self::Unchecked(why) => vec![step(Action::Unchecked, format!("? unchecked: {why}"))],
        }
    }
}

/// Their names are public API.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Delete,
    Recreate,
    Leave,
    HandOver,
    Create,
    Adopt,
    Update,
    RunHook,
    Fail,
    Hold,
    Unchecked,
}

/// One line of a forecast, as `-o json` has it.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    resource: Option<ResourceId>,
    pub cause: Option<String>,
    text: String,
    fields: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
struct Field {
    path: String,
    from: Option<String>,
    to: Option<String>,
}

impl Step {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let fields = self.fields.iter().map(|Field { path, from, to }| {
            let [from, to] = [from, to].map(|value| value.as_deref().unwrap_or("(none)"));
            one_line(&format!("    {path}: {from} -> {to}"), 2048)
        });
        [self.text.clone()].into_iter().chain(fields)
    }
}
