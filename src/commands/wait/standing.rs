//! How one object or member stands, by a status that is checked against the hub's other resources.

use std::{collections::BTreeSet, sync::Arc};

use fleetsync_model::{
    api::{Condition, FederatedSpec},
    conditions::{Readiness, find},
    config::Shard,
    failure::{Failure, Reason, one_line},
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
    milestone::{self, Gate},
    select::{Selected, SelectionState, selection_state},
    value_source::SourceId,
};
use tokio::sync::OnceCell;

use crate::commands::{hub::Hub, inspect::Inspector, operator::Identity};

pub struct Standing {
    pub ready: Readiness,
    progress: String,
    /// The reason and the message of what only the user can clear.
    pub blocker: Option<(String, String)>,
    /// Where its rollout waits.
    pub gate: Option<Gate>,
    /// The unreachable members, if they are all that it lacks.
    pub lacks_only: BTreeSet<ClusterName>,
    pub shard: Shard,
    /// What the line has to say besides "ready".
    caveat: String,
    /// It is ready by its status, which could not be checked against what it selects.
    pub is_unchecked: bool,
}

impl Standing {
    pub fn of_object(object: &HubObject) -> (String, Self) {
        let summary = object.status.summary.clone().unwrap_or_default();
        let is_in_force = |stalled: &&Condition| {
            stalled.status == "True" && stalled.observed_generation == Some(object.metadata.generation)
        };
        let stalled = find(&object.status.conditions, "Stalled").filter(is_in_force);
        let standing = Self {
            ready: object.readiness(),
            progress: format!("{}/{} available, ", summary.available, summary.selected),
            blocker: stalled.map(|stalled| (stalled.reason.to_string(), stalled.message.to_string())),
            gate: milestone::gate(object),
            lacks_only: milestone::lacks_only(object),
            shard: Shard::of(object),
            caveat: object.pin().map(|pin| format!(", pinned to revision {pin}")).unwrap_or_default(),
            is_unchecked: false,
        };
        (object.id.to_string(), standing)
    }

    /// An edit of a selected resource, or of a source of values, leaves the object's generation as it is, so its status may speak of the past.
    pub async fn checked(object: &HubObject, inspector: &LazyInspector<'_>) -> (String, Self) {
        let (name, mut standing) = Self::of_object(object);
        // These are found before there is a revision to record.
        let is_about_the_spec = [Reason::InvalidSpec, Reason::TooLarge, Reason::ActorParked, Reason::SelectFailed]
            .iter()
            .any(|reason| reason.to_string() == standing.ready.reason);
        let is_far_enough = standing.ready.is_true() || standing.gate.is_some() || !standing.lacks_only.is_empty();
        let has_verdict = is_far_enough || (standing.blocker.is_some() && !is_about_the_spec);
        match if has_verdict { changed_source(object, inspector).await } else { Ok(None) } {
            Ok(None) => {}
            Ok(Some(id)) => {
                standing.outdate(Readiness::not_observed(&format!("the latest change to {id}")));
                return (name, standing);
            }
            Err(why) => {
                standing.caveat += &format!(", by its status; its values could not be checked: {why}");
                standing.is_unchecked = true;
            }
        }
        // Nor does the generation change when `kubectl apply` only adds a null to an override.
        let can_change = |spec: &&Arc<FederatedSpec>| !spec.select.is_empty() || !spec.overrides.is_empty();
        let Some(spec) = object.spec.as_ref().ok().filter(|spec| has_verdict && can_change(spec)) else {
            return (name, standing);
        };
        let read = async {
            if spec.select.is_empty() {
                return Ok(Ok(Ok(Selected::default())));
            }
            Ok(inspector.get().await?.select(&object.id, spec, &object.status.inventory, BTreeSet::new()).await)
        };
        let found = match read.await {
            Ok(Ok(Ok(selected))) => {
                (selection_state(object, &selected), "you and the operator may read different kinds".into())
            }
            Ok(Ok(Err(Failure { reason: Reason::SelectFailed, message: why, .. }))) | Err(why) => {
                (SelectionState::Unknown, why)
            }
            // A source has gone, which the operator is about to say, or the hub has not answered.
            Ok(_) => (SelectionState::Stale, String::new()),
        };
        match found {
            (SelectionState::Current, _) => {}
            (SelectionState::Stale, _) => {
                standing.outdate(Readiness::not_observed("the latest change to what it selects or overrides"))
            }
            (SelectionState::Unknown, why) => {
                standing.caveat += &format!(", by its status; what it selects could not be checked: {why}");
                standing.is_unchecked = true;
            }
        }
        (name, standing)
    }

    pub fn of_member(member: &MemberRecord) -> (String, Self) {
        let standing = Self {
            ready: member.readiness(),
            progress: String::new(),
            blocker: None,
            gate: None,
            lacks_only: BTreeSet::from_iter(
                (member.readiness().status == "False").then(|| member.metadata.name.as_str().into()),
            ),
            shard: Shard::default(),
            caveat: String::new(),
            is_unchecked: false,
        };
        (format!("MemberCluster/{}", member.metadata.name), standing)
    }

    /// Its status says nothing of the present.
    pub fn outdate(&mut self, why: Readiness) {
        (self.ready, self.blocker, self.gate, self.lacks_only) = (why, None, None, BTreeSet::new());
    }

    pub fn line(&self, name: &str) -> String {
        let Readiness { reason, message, .. } = &self.ready;
        match &self.blocker {
            _ if self.ready.is_true() => one_line(&format!("{name}: ready{}", self.caveat), 2048),
            Some((reason, message)) => one_line(&format!("{name}: {}{reason}: {message}", self.progress), 2048),
            None => one_line(&format!("{name}: {}{reason}: {message}", self.progress), 2048),
        }
    }
}

async fn changed_source(object: &HubObject, inspector: &LazyInspector<'_>) -> Result<Option<SourceId>, String> {
    if object.status.sources.is_empty() {
        return Ok(None);
    }
    let known = object.status.sources.iter().map(|source| (source.into(), source.resource_version.clone()));
    inspector.get().await?.hub_resources.first_outdated(known).await.map_err(|error| error.to_string())
}

/// Only an object that selects, or has sources, needs one.
pub struct LazyInspector<'a> {
    pub hub: &'a Hub,
    pub identity: &'a Identity,
    pub inspector: OnceCell<Inspector>,
}

impl LazyInspector<'_> {
    async fn get(&self) -> Result<&Inspector, String> {
        let connect = async || self.hub.own_inspector(self.identity).await.map_err(|error| format!("{error:#}"));
        self.inspector.get_or_try_init(connect).await
    }
}
