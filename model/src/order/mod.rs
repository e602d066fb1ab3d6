//! What an object asks of one cluster, and what it hears back.

mod sources;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use sources::Sources;
pub(crate) use sources::renamed;

use crate::{
    api::{Apply, Deletion, DeletionPolicy, JobRun, ReleaseRun, Target},
    copy::{Difference, Observed},
    extension::Extension,
    failure::{Failure, Reason},
    hook::DeletePolicy,
    identity::{Incarnation, ObjectId, ResourceId},
    interned::{Interned, Text},
    kinds,
    marks::{Owner, Ownership, Serial},
    observation::{CopyStatus, Observation},
    render::{Rendered, Resource},
    tenancy::Account,
};

/// The default order asks for nothing, and so stops an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    pub apply: Rendered,
    /// In the order of removal. It starts only once everything in `apply` is in place.
    pub remove: Vec<(ResourceId, Disposal)>,
    pub policy: Arc<Policy>,
    /// The runs that the hub has on record. The cluster's own memory of them is newer.
    pub jobs: Interned<Vec<JobRun>>,
    /// `None` if it has nothing to do with hooks.
    pub releases: Option<Box<Releases>>,
    /// Whether a change goes back to an earlier revision.
    pub is_rollback: bool,
    /// That of the object. A new one alone is no reason to give the order again.
    pub serial: Serial,
    pub sources: Sources,
    /// The version of the copy that the hub has on record, in a dialect that keeps one.
    pub recorded: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Releases {
    /// As the hub has them on record.
    pub runs: Vec<ReleaseRun>,
    /// The resources of the releases that are leaving the cluster, and that have delete hooks.
    pub departing: Rendered,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub apply: Apply,
    pub deletion: Deletion,
    pub observation: Arc<Observation>,
    /// Whom to act as, instead of the member's own credential.
    pub account: Option<Account>,
    pub author: Author,
    /// For copies that follow another dialect's rules.
    pub dialect: Extension,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    #[default]
    Administrator,
    /// It creates no namespace.
    Tenant,
    /// Its object or the member is being deleted, so a copy that its account may no longer touch is abandoned.
    DepartingTenant,
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.apply.is_empty() && self.remove.is_empty()
    }

    /// Whether carrying it out can delete a copy or drop an owner.
    pub fn may_remove(&self) -> bool {
        !self.remove.is_empty() || !self.policy.apply.recreate.is_empty() || self.releases.is_some()
    }

    pub fn runs(&self) -> &[ReleaseRun] {
        self.releases.as_ref().map_or(&[], |releases| &releases.runs)
    }

    /// Without the records of releases that no longer have hooks here.
    pub fn runs_to_keep(&self) -> Vec<ReleaseRun> {
        let has_hooks =
            |run: &&ReleaseRun| self.written().filter_map(Resource::hook).any(|hook| hook.release == run.name);
        self.runs().iter().filter(has_hooks).cloned().collect()
    }

    pub fn departing(&self) -> &[Arc<Resource>] {
        self.releases.as_ref().map_or(&[], |releases| &releases.departing)
    }

    /// All that it may write.
    pub fn written(&self) -> impl Iterator<Item = &Resource> {
        self.apply.iter().chain(self.departing().iter().filter(|one| one.hook().is_some())).map(|one| &**one)
    }

    /// Whether this order asks for the same as `other`, apart from removals that are over and have left the `inventory`.
    pub fn covers(&self, other: &Self, inventory: &BTreeSet<ResourceId>) -> bool {
        self.is_empty() == other.is_empty()
            && (&self.apply, &self.policy) == (&other.apply, &other.policy)
            && (self.runs(), self.departing()) == (other.runs(), other.departing())
            && self.remove.iter().filter(|(id, _)| inventory.contains(id)).eq(&other.remove)
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceId> {
        self.apply.iter().map(|resource| &resource.id).chain(self.remove.iter().map(|(id, _)| id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposal {
    /// Unless it was adopted.
    Delete,
    /// `alsoDelete` names it.
    DeleteAsNamed,
    /// Leaves the copy without an owner, for any object of this hub to take back.
    Keep,
    /// Leaves the copy without any mark.
    Orphan,
}

impl Disposal {
    /// Only what the object could delete anyway is replaced, and only once for the same content.
    /// A namespace or a CRD never is: what it holds would not come back.
    pub fn may_recreate(policy: &Policy, wanted: &Resource, live: &Observed) -> bool {
        let deletable = match Self::of(&live.id, &policy.deletion) {
            Self::Delete => !live.marks.adopted,
            Self::DeleteAsNamed => true,
            Self::Keep | Self::Orphan => false,
        };
        deletable
            && !live.pinned
            && !kinds::is_container(&live.id)
            && live.marks.owners.len() == 1
            && policy.apply.recreate.iter().any(|target| target.matches(&live.id))
            && live.marks.content != Some(wanted.digest)
    }

    /// Whether `live`, a run of the hook `wanted`, may be deleted at that point. What holds data never is.
    pub fn may_delete_hook(
        owner: Owner<'_>,
        policy: &Policy,
        (wanted, live): (&Resource, &Observed),
        when: DeletePolicy,
    ) -> bool {
        // Changing a Job would not run it again.
        let is_needed = when == DeletePolicy::BeforeCreation && kinds::is_run(&live.id);
        let is_kept = live.pinned
            || kinds::is_kept_by_default(&live.id)
            || policy.deletion.keep.iter().any(|target| target.matches(&live.id));
        wanted.hook().is_some_and(|hook| is_needed || (hook.is_deleted(when) && !is_kept))
            && (live.marks.ownership(owner), live.marks.owners.len()) == (Ownership::First, 1)
    }

    /// Helm removes no hook. A chart may count on that, for one that it renders only once, or for the password of a volume that stays.
    pub fn sparing_hook(self, live: &Observed, order: &Order) -> Self {
        let may_be_needed = live.id.is_secret() || (!kinds::is_run(&live.id) && !order.apply.is_empty());
        if self == Self::Delete && live.is_hook && may_be_needed { Self::Keep } else { self }
    }

    /// A namespace or a CRD stays while something that it holds does.
    pub fn sparing<'a>(self, id: &ResourceId, mut staying: impl Iterator<Item = &'a ResourceId>) -> Self {
        if self.deletes() && kinds::is_container(id) && staying.any(|inner| kinds::may_contain(id, inner)) {
            Self::Keep
        } else {
            self
        }
    }

    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::DeleteAsNamed)
    }

    pub fn of(id: &ResourceId, deletion: &Deletion) -> Self {
        let listed = |targets: &[Target]| targets.iter().any(|target| target.matches(id));
        match deletion.policy {
            DeletionPolicy::Orphan => Self::Orphan,
            DeletionPolicy::Delete if listed(&deletion.keep) => Self::Keep,
            DeletionPolicy::Delete if listed(&deletion.also_delete) => Self::DeleteAsNamed,
            DeletionPolicy::Delete if kinds::is_kept_by_default(id) => Self::Keep,
            DeletionPolicy::Delete => Self::Delete,
        }
    }
}

/// Why `id` may not be deleted yet. `unapplied` is what stands in the way of the wanted resources,
/// and `stuck` is an unfinished removal from a later wave or kind.
pub fn deletion_waits(id: &ResourceId, unapplied: &[Failure], stuck: Option<&ResourceId>) -> Option<Failure> {
    // What is on its way out may be all that works until its replacement does.
    let blocks = |failure: &&Failure| match &failure.resource {
        Some(wanted) if failure.reason.is_about_health() => wanted.group_kind() == id.group_kind(),
        wanted => wanted.is_some(),
    };
    let message = if let Some(wanted) = unapplied.iter().find(blocks).and_then(|failure| failure.resource.as_ref()) {
        format!(
            "its removal waits until {wanted} works; if it is in the way, drop both, and add that one back afterwards"
        )
    } else {
        // A controller, and its rights, must outlast the resources that it finalizes.
        format!("its removal waits until {} is gone", stuck?)
    };
    Some(Failure::of(id, Reason::RemovalPending, message))
}

/// How one order stands on its cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Empty when everything is applied, available and removed.
    pub failures: Vec<Failure>,
    pub drifted: Vec<Difference>,
    pub diffed: Vec<Difference>,
    pub jobs: Vec<JobRun>,
    /// What the hub is to have on record.
    pub releases: Vec<ReleaseRun>,
    pub feedback: BTreeMap<String, String>,
    /// For `statusBack`, under the hub's names.
    pub statuses: BTreeMap<ResourceId, CopyStatus>,
    /// Workloads that have no pod to run.
    pub idle: BTreeSet<ResourceId>,
    /// Confirmed by a live read to be absent, or no longer this object's.
    pub gone: BTreeSet<ResourceId>,
    /// The part of `gone` that was left in place on purpose.
    pub kept: BTreeSet<ResourceId>,
    /// The part of `gone` that was to be orphaned, but whose marks the member would not let go.
    pub abandoned: BTreeSet<ResourceId>,
    pub dialect: Extension,
}

impl Report {
    pub fn without_absences(self) -> Self {
        Self { gone: BTreeSet::new(), kept: BTreeSet::new(), abandoned: BTreeSet::new(), ..self }
    }
}

/// Tells one order from all others: the life of the actor that gave it, and a number within that life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderId {
    pub incarnation: Incarnation,
    pub serial: u64,
}

/// An order, which stands until the next one from its object.
#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub object: ObjectId,
    pub id: OrderId,
    pub order: Arc<Order>,
    pub urgency: Urgency,
    pub history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Edit,
    /// Probably done already, as after a restart.
    Resync,
}

/// Whether anyone but the receiver may have written to the member for this object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    Untouched,
    MayHoldCopies,
    /// By another process, until a moment ago.
    JustWritten,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::marks;
    use crate::testing::from_json;

    #[test]
    fn a_crd_is_never_recreated_whatever_the_spec_allows() {
        let named = json!([{"name": "a"}]);
        let policy = Policy {
            apply: from_json(json!({"recreate": named})),
            deletion: from_json(json!({"alsoDelete": named})),
            ..Policy::default()
        };
        for (api_version, kind, expected) in
            [("v1", "PersistentVolume", true), ("apiextensions.k8s.io/v1", "CustomResourceDefinition", false)]
        {
            let wanted =
                Resource::new(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}), None)
                    .unwrap();
            let mut body = wanted.body();
            body["metadata"]["labels"] = json!({marks::HUB_LABEL: "hub"});
            body["metadata"]["annotations"] =
                json!({marks::COPY: marks::copy_mark(&wanted.id), marks::OWNERS: "ClusterFederatedObject/base"});
            let live = Observed::new(&body);
            assert_eq!(Disposal::may_recreate(&policy, &wanted, &live), expected, "{kind}");
        }
    }

    #[test]
    fn containers_of_other_peoples_data_are_deleted_only_on_request() {
        let claims = json!([{"kind": "PersistentVolumeClaim"}]);
        for (deletion, kind, expected) in [
            (json!({}), "ConfigMap", Disposal::Delete),
            (json!({}), "Namespace", Disposal::Keep),
            (json!({}), "PersistentVolume", Disposal::Keep),
            (json!({}), "PersistentVolumeClaim", Disposal::Keep),
            (json!({"alsoDelete": claims}), "PersistentVolumeClaim", Disposal::DeleteAsNamed),
            (json!({"alsoDelete": claims}), "Namespace", Disposal::Keep),
            (json!({"alsoDelete": claims, "keep": [{"name": "a"}]}), "PersistentVolumeClaim", Disposal::Keep),
            (json!({"keep": [{"kind": "Secret"}]}), "Secret", Disposal::Keep),
            (json!({"policy": "Orphan", "alsoDelete": claims}), "PersistentVolumeClaim", Disposal::Orphan),
        ] {
            let id = ResourceId::new("", kind, None, "a");
            assert_eq!(Disposal::of(&id, &from_json(deletion.clone())), expected, "{kind} {deletion}");
        }
    }
}
