//! From an object and the fleet to what each cluster should do.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::{Cause, DeletionPolicy, EvictionState, FederatedSpec, FederatedStatus, Mode, Target},
    config,
    failure::{Failure, Reason},
    fleet::{Contact, Facts, Fleet, Member},
    identity::{ClusterName, ObjectId, ResourceId},
    intent::Intent,
    kinds,
    order::{Author, Disposal, Order, Policy},
    placement::{self, Exclusion},
    render::{Rendered, Template},
    tenancy::{Account, Standing},
};

/// What the object wants of one cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Aim {
    Deliver(Rendered),
    Evacuate,
    /// Leave the cluster as it is, for this reason.
    Hold(Failure),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub revision: Option<String>,
    /// The selected clusters, with what they render to. A failure concerns that cluster alone.
    pub selected: BTreeMap<ClusterName, Result<Rendered, Failure>>,
    /// Clusters that the placement matches, and that are left out all the same.
    pub excluded: BTreeMap<ClusterName, Exclusion>,
    /// Clusters that the placement names and the fleet lacks.
    pub unknown: BTreeSet<ClusterName>,
    /// Clusters that an override names and the fleet lacks. They may have yet to join.
    pub unknown_in_overrides: BTreeSet<ClusterName>,
    /// Why nothing at all may be done.
    pub halt: Option<Failure>,
    /// A read of the hub that keeps failing. What it would show may save a copy, so nothing is removed.
    pub unread: Option<Failure>,
    pub policy: Arc<Policy>,
    pub suspended_on: BTreeSet<ClusterName>,
    pub approvals: Vec<String>,
    /// Every resource in the manifests, whatever the overrides leave out.
    pub listed: BTreeSet<ResourceId>,
    pub life: Life,
    /// That of the object.
    pub namespace: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Living,
    Deleting,
}

/// Whether this spec puts `resource` on that cluster, so that it can take over from an owner that leaves.
pub fn wants(id: &ObjectId, spec: &Arc<FederatedSpec>, cluster: &Arc<Facts>, resource: &ResourceId) -> bool {
    let fleet = [(cluster.name.clone(), Member { facts: cluster.clone(), contact: Contact::Ready })].into();
    let plan = Planner::new(id, spec.clone()).plan(&fleet, Life::Living, &[cluster.name.clone()].into());
    // One that does not render there may still want it, and unknown never deletes.
    let renders_it = |rendered: &Result<Rendered, Failure>| {
        rendered.as_ref().map_or_else(
            |failure| failure.reason != Reason::NotAllowed,
            |all| all.iter().any(|one| one.id == *resource),
        )
    };
    spec.apply.mode != Mode::ReportDiff && plan.selected.get(&cluster.name).is_some_and(renders_it)
}

/// Plans one generation of an object. It renders a cluster again only when that cluster's facts change.
#[derive(Debug)]
pub struct Planner {
    id: ObjectId,
    spec: Arc<FederatedSpec>,
    template: Result<Template, Failure>,
    rendered: BTreeMap<ClusterName, (Arc<Facts>, Result<Rendered, Failure>)>,
}

impl Planner {
    pub fn new(id: &ObjectId, spec: Arc<FederatedSpec>) -> Self {
        Self { id: id.clone(), template: Template::new(id, spec.clone()), spec, rendered: BTreeMap::new() }
    }

    /// `reached` are the clusters that may hold copies already.
    pub fn plan(&mut self, fleet: &Fleet, life: Life, reached: &BTreeSet<ClusterName>) -> Plan {
        let (apply, deletion) = (self.spec.apply.clone(), self.spec.deletion.clone());
        let account = apply.service_account_name.as_ref().map(|name| Account::named(name, &self.id)).transpose();
        let mut plan = Plan {
            revision: self.template.as_ref().ok().map(|template| template.revision.clone()),
            policy: Policy { apply, deletion, account: account.clone().ok().flatten(), ..Policy::default() }.into(),
            namespace: self.id.namespace.clone(),
            suspended_on: self.spec.suspend_on.iter().map(|name| name.as_str().into()).collect(),
            approvals: self.spec.approvals.clone(),
            listed: self.template.iter().flat_map(Template::resources).cloned().collect(),
            life,
            ..Plan::default()
        };
        // Deleting needs only the inventory, so a broken manifest does not stand in its way.
        let placed = if life == Life::Living { self.place(fleet, reached, &mut plan) } else { Ok(()) };
        let suspended =
            || Failure::new(Reason::Suspended, "spec.suspend is set: unset it to let changes reach the members");
        plan.halt =
            check_policy(&plan.policy, life).and(account).and(placed).err().or(self.spec.suspend.then(suspended));
        plan
    }

    fn place(&mut self, fleet: &Fleet, reached: &BTreeSet<ClusterName>, plan: &mut Plan) -> Result<(), Failure> {
        let selection = placement::select(&self.spec.placement, fleet)?;
        plan.unknown = selection.unknown;
        let named = self.spec.overrides.iter().flat_map(|rule| rule.clusters.iter().flatten());
        plan.unknown_in_overrides =
            named.filter(|name| !fleet.contains_key(name.as_str())).map(|name| name.as_str().into()).collect();
        let mut earlier = std::mem::take(&mut self.rendered);
        for (name, member) in selection.selected.iter().filter_map(|name| fleet.get_key_value(name)) {
            let is_refused = member.facts.standing(self.id.namespace.as_deref()) == Standing::Refused;
            // A tenant is told of a member that it names or has copies on. Those copies are left as they are.
            let is_out_of_sight = is_refused && !reached.contains(name) && self.spec.placement.clusters.is_none();
            let repelled = placement::repels(&member.facts, &self.spec.placement, reached.contains(name));
            if let Some(exclusion) = repelled.or(is_out_of_sight.then_some(Exclusion::NotAdmitted)) {
                plan.excluded.insert(name.clone(), exclusion);
                continue;
            }
            let rendered = match earlier.remove(name) {
                _ if is_refused => Err(Failure::new(Reason::NotAllowed, Exclusion::NotAdmitted.to_string())),
                Some((facts, rendered)) if facts == member.facts => rendered,
                _ => self.template.as_ref().map_err(Clone::clone).and_then(|template| template.render(&member.facts)),
            };
            plan.selected.insert(name.clone(), rendered.clone());
            self.rendered.insert(name.clone(), (member.facts.clone(), rendered));
        }
        let template = self.template.as_ref().map_err(Clone::clone)?;
        let per_cluster = 120 + 230 * plan.listed.iter().filter(|id| kinds::is_job(id)).count();
        check_size(template.bytes + template.inventory_bytes, per_cluster, plan.selected.keys())
    }
}

/// An intent that cannot be stored must stall the object before anything is written.
fn check_size<'a>(
    once: usize,
    per_cluster: usize,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Result<(), Failure> {
    /// etcd's default limit on a request.
    const MAX_OBJECT_BYTES: usize = 1536 << 10;
    /// For metadata, conditions and the capped parts of the status.
    const RESERVE: usize = 256 << 10;
    let needed = once + clusters.map(|name| name.as_str().len() + per_cluster).sum::<usize>() + RESERVE;
    if needed <= MAX_OBJECT_BYTES {
        return Ok(());
    }
    let message = format!(
        "with its status this object needs {} KiB, and the hub stores at most 1536: split it into several",
        needed >> 10
    );
    Err(Failure::new(Reason::TooLarge, message))
}

fn check_policy(policy: &Policy, life: Life) -> Result<(), Failure> {
    for (field, targets) in
        [("deletion.alsoDelete", &policy.deletion.also_delete), ("apply.recreate", &policy.apply.recreate)]
    {
        if let Some(index) = targets.iter().position(|target| *target == Target::default()) {
            return Err(Failure::invalid(format!("spec.{field}[{index}]"), "it is empty: name a kind"));
        }
    }
    let is_identity = |path: &String| {
        let kept_whole = ["/metadata/labels/", "/metadata/annotations/"].iter().any(|prefix| path.starts_with(prefix));
        ["/apiVersion", "/kind"].contains(&path.as_str()) || (path.starts_with("/metadata") && !kept_whole)
    };
    match policy.apply.ignore.iter().position(|rule| life == Life::Living && rule.paths.iter().any(is_identity)) {
        Some(index) => Err(Failure::invalid(
            format!("spec.apply.ignore[{index}].paths"),
            "of a resource's identity and metadata, only single labels and annotations can be ignored",
        )),
        None => Ok(()),
    }
}

impl Plan {
    pub fn aim(&self, cluster: &ClusterName) -> Aim {
        match (&self.halt, self.selected.get(cluster)) {
            (None, _) if self.suspended_on.contains(cluster) => {
                Aim::Hold(Failure::new(Reason::Suspended, "spec.suspendOn names this cluster"))
            }
            (Some(failure), _) | (None, Some(Err(failure))) => Aim::Hold(failure.clone()),
            (None, Some(Ok(rendered))) => Aim::Deliver(rendered.clone()),
            (None, None) => self.unread.clone().map_or(Aim::Evacuate, Aim::Hold),
        }
    }

    /// Whether the removals from `cluster` have to pass through the brake. Orphaning deletes nothing, so it does not.
    pub fn eviction(&self, cluster: &ClusterName, intent: &Intent, brake: &config::Brake) -> Option<Cause> {
        if !intent.clusters.contains(cluster)
            || intent.resources.is_empty()
            || self.policy.deletion.policy == DeletionPolicy::Orphan
        {
            return None;
        }
        let explicit = brake.deletions.then_some(Cause::Explicit);
        match self.aim(cluster) {
            Aim::Hold(_) => None,
            Aim::Evacuate if self.life == Life::Deleting => explicit,
            Aim::Deliver(rendered) if !rendered.is_empty() => {
                explicit.filter(|_| !intent.resources.is_subset(&self.listed))
            }
            Aim::Evacuate | Aim::Deliver(_) => Some(Cause::Displaced),
        }
    }

    /// What is wrong with the spec itself.
    pub fn defect(&self) -> Option<&Failure> {
        self.halt.as_ref().filter(|halt| halt.reason != Reason::Suspended)
    }

    /// The order that `member` would get once the intent is stored and the brake has let go.
    pub fn eventual_order(&self, member: &Facts, stored: &FederatedStatus) -> Option<Order> {
        let mut intent = Intent::of(stored);
        if intent.clusters.insert(member.name.clone()) {
            intent.resources.clear();
        }
        intent.resources.extend(self.listed.iter().cloned());
        self.order_if(true, member, &intent, stored)
    }

    /// The order for `member`. `None` means that it must be left alone: it is held, or `durable`,
    /// the intent that is sure to be on the hub, does not yet cover what would be written.
    pub fn order(
        &self,
        member: &Facts,
        durable: &Intent,
        stored: &FederatedStatus,
        brake: &config::Brake,
    ) -> Option<Order> {
        let is_released = |cause| {
            stored.evictions.iter().any(|eviction| {
                (&eviction.cluster, eviction.cause, eviction.state) == (&member.name, cause, EvictionState::Released)
            })
        };
        let may_remove = self.unread.is_none() && self.eviction(&member.name, durable, brake).is_none_or(is_released);
        self.order_if(may_remove, member, durable, stored)
    }

    fn order_if(&self, may_remove: bool, member: &Facts, durable: &Intent, stored: &FederatedStatus) -> Option<Order> {
        let cluster = &member.name;
        let apply = match self.aim(cluster) {
            Aim::Deliver(rendered) => rendered,
            Aim::Evacuate => Rendered::default(),
            Aim::Hold(_) => return None,
        };
        let wanted: BTreeSet<_> = apply.iter().map(|resource| &resource.id).collect();
        if !durable.clusters.contains(cluster) || !wanted.iter().all(|id| durable.resources.contains(id)) {
            return None;
        }
        let unwanted = durable.resources.iter().filter(|id| may_remove && !wanted.contains(id));
        let mut remove: Vec<_> = unwanted.map(|id| (id.clone(), Disposal::of(id, &self.policy.deletion))).collect();
        for (id, disposal) in &mut remove {
            *disposal = disposal.sparing(id, wanted.iter().copied());
        }
        remove.sort_by_key(|(id, _)| Reverse(kinds::rank(id)));
        let mut policy = self.policy.clone();
        if member.suspended {
            Arc::make_mut(&mut policy).apply.mode = Mode::ReportDiff;
        }
        if let Some(usual) = member.tenant_account(self.namespace.as_ref()) {
            let policy = Arc::make_mut(&mut policy);
            policy.account.get_or_insert(usual);
            policy.author =
                if self.life == Life::Deleting || member.leaving { Author::DepartingTenant } else { Author::Tenant };
        }
        let has_jobs = apply.iter().any(|resource| kinds::is_job(&resource.id));
        let entry = has_jobs.then(|| stored.clusters.iter().find(|entry| entry.name == *cluster)).flatten();
        Some(Order {
            apply,
            remove,
            policy,
            jobs: entry.map(|entry| entry.jobs.clone()).unwrap_or_default(),
            ..Order::default()
        })
    }
}
