//! From an object and the fleet to what each cluster should do.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::{Deletion, FederatedSpec, Target},
    failure::{Failure, Reason},
    fleet::{Facts, Fleet},
    identity::{ClusterName, ObjectId},
    intent::Intent,
    kinds,
    order::{Disposal, Order},
    placement,
    render::{Rendered, Template},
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
    /// Clusters that the placement names and the fleet lacks.
    pub unknown: BTreeSet<ClusterName>,
    /// Clusters that an override names and the fleet lacks. They may have yet to join.
    pub unknown_in_overrides: BTreeSet<ClusterName>,
    /// Why nothing at all may be done.
    pub halt: Option<Failure>,
    pub deletion: Deletion,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Living,
    Deleting,
}

/// Plans one generation of an object. It renders a cluster again only when that cluster's facts change.
#[derive(Debug)]
pub struct Planner {
    spec: Arc<FederatedSpec>,
    template: Result<Template, Failure>,
    rendered: BTreeMap<ClusterName, (Arc<Facts>, Result<Rendered, Failure>)>,
}

impl Planner {
    pub fn new(id: &ObjectId, spec: Arc<FederatedSpec>) -> Self {
        Self { template: Template::new(id, spec.clone()), spec, rendered: BTreeMap::new() }
    }

    pub fn plan(&mut self, fleet: &Fleet, life: Life) -> Plan {
        let mut plan = Plan {
            revision: self.template.as_ref().ok().map(|template| template.revision.clone()),
            deletion: self.spec.deletion.clone(),
            life,
            ..Plan::default()
        };
        // Deleting needs only the inventory, so a broken manifest does not stand in its way.
        let placed = if life == Life::Living { self.place(fleet, &mut plan) } else { Ok(()) };
        let suspended =
            || Failure::new(Reason::Suspended, "spec.suspend is set: unset it to let changes reach the members");
        plan.halt = check_deletion(&plan.deletion).and(placed).err().or(self.spec.suspend.then(suspended));
        plan
    }

    fn place(&mut self, fleet: &Fleet, plan: &mut Plan) -> Result<(), Failure> {
        let selection = placement::select(&self.spec.placement, fleet)?;
        plan.unknown = selection.unknown;
        let named = self.spec.overrides.iter().flat_map(|rule| rule.clusters.iter().flatten());
        plan.unknown_in_overrides =
            named.filter(|name| !fleet.contains_key(name.as_str())).map(|name| name.as_str().into()).collect();
        let mut earlier = std::mem::take(&mut self.rendered);
        for (name, member) in selection.selected.iter().filter_map(|name| fleet.get_key_value(name)) {
            let rendered = match earlier.remove(name) {
                Some((facts, rendered)) if facts == member.facts => rendered,
                _ => self.template.as_ref().map_err(Clone::clone).and_then(|template| template.render(&member.facts)),
            };
            plan.selected.insert(name.clone(), rendered.clone());
            self.rendered.insert(name.clone(), (member.facts.clone(), rendered));
        }
        let template = self.template.as_ref().map_err(Clone::clone)?;
        check_size(template.bytes, template.inventory_bytes, plan.selected.keys())
    }
}

/// An intent that cannot be stored must stall the object before anything is written.
fn check_size<'a>(
    spec: usize,
    inventory: usize,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Result<(), Failure> {
    /// etcd's default limit on a request.
    const MAX_OBJECT_BYTES: usize = 1536 << 10;
    /// For metadata, conditions and the capped parts of the status.
    const RESERVE: usize = 256 << 10;
    let needed = spec + inventory + clusters.map(|name| name.as_str().len() + 120).sum::<usize>() + RESERVE;
    if needed <= MAX_OBJECT_BYTES {
        return Ok(());
    }
    let message = format!(
        "with its status this object needs {} KiB, and the hub stores at most 1536: split it into several",
        needed >> 10
    );
    Err(Failure::new(Reason::TooLarge, message))
}

fn check_deletion(deletion: &Deletion) -> Result<(), Failure> {
    match deletion.also_delete.iter().position(|target| *target == Target::default()) {
        Some(index) => Err(Failure::invalid(format!("spec.deletion.alsoDelete[{index}]"), "it is empty: name a kind")),
        None => Ok(()),
    }
}

impl Plan {
    pub fn aim(&self, cluster: &ClusterName) -> Aim {
        match (&self.halt, self.selected.get(cluster)) {
            (Some(failure), _) | (None, Some(Err(failure))) => Aim::Hold(failure.clone()),
            (None, Some(Ok(rendered))) => Aim::Deliver(rendered.clone()),
            (None, None) => Aim::Evacuate,
        }
    }

    /// The order for `cluster`. `None` means that it must be left alone: it is held, or `durable`,
    /// the intent that is sure to be on the hub, does not yet cover what would be written.
    pub fn order(&self, cluster: &ClusterName, durable: &Intent) -> Option<Order> {
        let apply = match self.aim(cluster) {
            Aim::Deliver(rendered) => rendered,
            Aim::Evacuate => Rendered::default(),
            Aim::Hold(_) => return None,
        };
        let wanted: BTreeSet<_> = apply.iter().map(|resource| &resource.id).collect();
        if !durable.clusters.contains(cluster) || !wanted.iter().all(|id| durable.resources.contains(id)) {
            return None;
        }
        let unwanted = durable.resources.iter().filter(|id| !wanted.contains(id));
        let mut remove: Vec<_> = unwanted.map(|id| (id.clone(), Disposal::of(id, &self.deletion))).collect();
        let kept = remove.iter().filter(|(_, disposal)| *disposal == Disposal::Keep).map(|(id, _)| id);
        let staying: Vec<_> = kept.chain(wanted).cloned().collect();
        for (id, disposal) in
            remove.iter_mut().filter(|(id, disposal)| *disposal == Disposal::Delete && kinds::is_kept_by_default(id))
        {
            if staying.iter().any(|inner| kinds::may_contain(id, inner)) {
                *disposal = Disposal::Keep;
            }
        }
        remove.sort_by_key(|(id, _)| Reverse(kinds::rank(id)));
        Some(Order { apply, remove })
    }
}
