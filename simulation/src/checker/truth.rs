//! What the hub asks for, read from its stored JSON by the rules of the manual. It uses nothing of the product.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Removal;
use crate::{
    helm,
    history::{BROKEN, Installation},
    server::{ApiServer, Kind, Target, kinds::*},
};

pub const HUB_ID: &str = "simulated";

/// A resource on a member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub member: String,
    pub kind: &'static str,
    pub name: String,
}

impl Place {
    pub fn new(member: &str, kind: &Kind, name: &str) -> Self {
        Self { member: member.into(), kind: kind.name, name: name.into() }
    }
}

/// A federated object as a copy's marks name it, and one place.
pub type OwnedCopy = (String, Place);

/// How one object stands to one member.
#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    /// Why a copy that is not wanted there is to go.
    pub removal: Removal,
    pub may_delete: bool,
    /// The object is suspended there, and its status shows that the operator knows.
    pub is_frozen: bool,
    /// Nothing on the hub is a reason to leave the member out.
    pub is_eligible: bool,
}

#[derive(Default, PartialEq)]
pub struct Truth {
    /// With the content that the object asks for.
    pub wanted: BTreeMap<OwnedCopy, Value>,
    /// The object has its finalizer, and its status says that it may have this copy.
    pub recorded: BTreeSet<OwnedCopy>,
    /// How each object stands to each member.
    pub standings: BTreeMap<(String, String), Standing>,
    /// The names that each object's `deletion` leaves in place. `*` is all.
    pub kept: BTreeSet<(String, String)>,
    pub members: BTreeSet<String>,
    /// The replicas of each object that is to move without a dip. 0 if it is broken, or asks for no cluster.
    pub kept_running: BTreeMap<String, u64>,
    has_tenants: bool,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn name(resource: &Value) -> &str {
    resource["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn is_deleting(resource: &Value) -> bool {
    !resource["metadata"]["deletionTimestamp"].is_null()
}

/// The one value that the edits change.
pub fn content(resource: &Value) -> &Value {
    resource.pointer("/spec/template/spec/containers/0/image").unwrap_or(&resource["data"]["value"])
}

/// The spec's own resources, or those of its chart.
pub fn manifests(spec: &Value) -> Vec<Value> {
    let of_charts = items(&spec["charts"]).flat_map(|chart| helm::resources(&chart["values"]["image"], ""));
    items(&spec["manifests"]).cloned().chain(of_charts).collect()
}

pub fn is_broken(resource: &Value) -> bool {
    content(resource).as_str().is_some_and(|image| image.starts_with(BROKEN))
}

pub fn is_kubefeds(owner: &str) -> bool {
    owner.starts_with(FEDERATED_CONFIG_MAP.name)
}

pub fn owner_name(kind: &'static Kind, object: &Value) -> String {
    let Target { namespace, name, .. } = Target::of(kind, object);
    if kind.is_namespaced { format!("{}/{namespace}/{name}", kind.name) } else { format!("{}/{name}", kind.name) }
}

/// `None` unless its marks name this hub and the copy itself.
pub fn owners(kind: &'static Kind, copy: &Value) -> Option<Vec<String>> {
    let (metadata, Target { namespace, name, .. }) = (&copy["metadata"], Target::of(kind, copy));
    if metadata["labels"]["kubefed.io/managed"] == "true" {
        return Some(vec![format!("Federated{}/{namespace}/{name}", kind.name)]);
    }
    let itself = format!("{}/{}/{namespace}/{name}", kind.group(), kind.name);
    let is_marked =
        metadata["labels"]["fleetsync.dev/hub"] == HUB_ID && metadata["annotations"]["fleetsync.dev/copy"] == itself;
    let listed = metadata["annotations"]["fleetsync.dev/owners"].as_str().into_iter().flat_map(|all| all.split(','));
    is_marked.then(|| listed.map(Into::into).collect())
}

pub fn objects(hub: &ApiServer) -> impl Iterator<Item = (&'static Kind, &Value)> {
    [OBJECT, CLUSTER_OBJECT, FEDERATED_CONFIG_MAP]
        .into_iter()
        .flat_map(|kind| hub.all(kind).map(move |it| (kind, &**it)))
}

pub fn is_matched(placement: &Value, member: &Value) -> bool {
    let selector = if placement["selector"].is_null() { &placement["clusterSelector"] } else { &placement["selector"] };
    let tier = &selector["matchLabels"]["tier"];
    match &placement["clusters"] {
        Value::Array(named) => named.iter().any(|one| one == name(member) || one["name"] == name(member)),
        _ => tier.is_null() || *tier == member["metadata"]["labels"]["tier"],
    }
}

fn kind_named(name: &Value) -> Option<&'static Kind> {
    KINDS.into_iter().find(|kind| name == kind.name)
}

/// A status that has yet to be written is stood in for by an annotation, unless a tenant could have written that.
fn first_status(kind: &'static Kind, object: &Value, installation: Installation) -> Option<Value> {
    let key = format!("fleetsync.dev/intent-{}", object["metadata"]["uid"].as_str()?);
    let first: Value = serde_json::from_str(object["metadata"]["annotations"][key].as_str()?).ok()?;
    let is_unwritten = object["status"]["summary"].is_null() && object["status"]["clusters"].is_null();
    let is_tenants = installation.enforces_tenancy && kind == OBJECT;
    let clusters =
        items(&first["clusters"]).map(|name| json!({"name": name, "reached": true, "picked": first["picked"]}));
    (is_unwritten && !is_tenants)
        .then(|| json!({"clusters": Value::from_iter(clusters), "inventory": first["inventory"]}))
}

/// Where a status says that copies may exist.
fn intent(status: &Value) -> impl Iterator<Item = Place> {
    items(&status["clusters"]).filter(|entry| entry["reached"] == true).flat_map(|entry| {
        let others = || items(&status["clusters"]).filter(|other| other["name"] != entry["name"]);
        items(&status["inventory"])
            .filter(move |id| others().flat_map(|other| items(&other["only"])).all(|anothers| anothers != *id))
            .filter_map(|id| Some(Place::new(entry["name"].as_str()?, kind_named(&id["kind"])?, id["name"].as_str()?)))
    })
}

impl Truth {
    pub fn of(hub: &ApiServer, installation: Installation) -> Self {
        let mut truth = Self { has_tenants: installation.enforces_tenancy, ..Self::default() };
        // Without the finalizer, or with `onLeave: Orphan`, a member that is being deleted is left alone.
        let is_member = |record: &Value| !is_deleting(record) || record["spec"]["onLeave"] == "Delete";
        truth.members = hub.all(MEMBER).filter(|record| is_member(record)).map(|record| name(record).into()).collect();
        for (kind, object) in objects(hub) {
            // KubeFed's status has no room for the intent.
            let stored = object["metadata"]["annotations"]["fleetsync.dev/state"].as_str();
            let stored: Value = stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            let first = first_status(kind, object, installation);
            let status = if kind == FEDERATED_CONFIG_MAP {
                &stored["status"]
            } else {
                first.as_ref().unwrap_or(&object["status"])
            };
            if !object["metadata"]["finalizers"].is_null() {
                truth.recorded.extend(intent(status).map(|place| (owner_name(kind, object), place)));
            }
            let (placement, workload) = (&object["spec"]["placement"], &object["spec"]["manifests"][0]);
            if !placement["failover"].is_null() && !is_deleting(object) {
                let is_kept =
                    placement["addFirst"] != false && placement["clusters"] != json!([]) && !is_broken(workload);
                let replicas = workload["spec"]["replicas"].as_u64().filter(|_| is_kept);
                truth.kept_running.insert(owner_name(kind, object), replicas.unwrap_or(0));
            }
            let members = hub.all(if kind == FEDERATED_CONFIG_MAP { KUBEFED_CLUSTER } else { MEMBER });
            for member in members.filter(|record| is_member(record)) {
                let is_refused =
                    installation.enforces_tenancy && kind == OBJECT && member["spec"]["allowedNamespaces"].is_null();
                truth.add(hub, (kind, object, status), member, is_refused);
            }
        }
        truth
    }

    fn add(
        &mut self,
        hub: &ApiServer,
        (kind, object, status): (&'static Kind, &Value, &Value),
        member: &Value,
        is_refused: bool,
    ) {
        let (owner, spec, cluster) = (owner_name(kind, object), &object["spec"], name(member));
        let entry = items(&status["clusters"]).find(|entry| entry["name"] == cluster).unwrap_or_default();
        let is_matched = is_matched(&spec["placement"], member);
        let is_placed = is_matched && (spec["placement"]["pick"].is_null() || entry["picked"] == true);
        let is_leaving = is_deleting(object) || is_deleting(member);
        let removal = match () {
            _ if kind == FEDERATED_CONFIG_MAP => Removal::ForKubeFed,
            _ if is_deleting(object) => Removal::WithItsObject,
            _ if is_deleting(member) => Removal::WithItsMember,
            _ if !is_matched => Removal::Evicted,
            _ if !is_placed => Removal::PickMoved,
            _ => Removal::Dropped,
        };
        let is_object_suspended = spec["suspend"] == true || items(&spec["suspendOn"]).any(|it| it == cluster);
        let is_member_suspended = member["spec"]["suspend"] == true;
        // A suspension protects what the object has written, and not what it was handed after it was held.
        let is_only_heir = entry["inherited"] == true && is_deleting(object);
        let is_protected = is_member_suspended || (is_object_suspended && !is_only_heir);
        // A tenant that loses its access keeps its copies, for as long as it asks for the member.
        let is_locked_out = is_refused && is_placed && !is_leaving;
        let is_released = items(&status["evictions"])
            .all(|it| it["cluster"] != cluster || !["Waiting", "Held"].iter().any(|state| it["state"] == *state));
        let standing = Standing {
            removal,
            // Deleting an object has no grace.
            may_delete: !is_protected && !is_locked_out && (is_released || is_deleting(object)),
            is_frozen: is_object_suspended && status["observedGeneration"] == object["metadata"]["generation"],
            is_eligible: is_matched
                && !is_leaving
                && !is_refused
                && !is_member_suspended
                && spec["placement"]["rebalance"].is_null()
                && !is_broken(&spec["manifests"][0]),
        };
        self.standings.insert((owner.clone(), cluster.into()), standing);
        let kept = items(&spec["deletion"]["keep"]).filter_map(|target| target["name"].as_str());
        self.kept.extend(
            kept.chain((spec["deletion"]["policy"] == "Orphan").then_some("*")).map(|it| (owner.clone(), it.into())),
        );

        if !is_placed || is_leaving || is_refused {
            return;
        }
        let selected = hub
            .all(CONFIG_MAP)
            .filter(|source| !spec["select"].is_null() && !source["metadata"]["labels"]["app"].is_null());
        for resource in manifests(spec).iter().chain(selected.map(|source| &**source)) {
            let place = kind_named(&resource["kind"]).map(|kind| Place::new(cluster, kind, name(resource)));
            self.wanted.extend(place.map(|place| ((owner.clone(), place), content(resource).clone())));
        }
        if kind == FEDERATED_CONFIG_MAP {
            self.wanted
                .insert((owner, Place::new(cluster, CONFIG_MAP, name(object))), content(&spec["template"]).clone());
        }
    }

    pub fn wanting(&self, place: &Place) -> impl Iterator<Item = &String> {
        self.wanted.keys().filter(move |(_, its)| its == place).map(|(owner, _)| owner)
    }

    pub fn standing(&self, owner: &str, member: &str) -> Option<Standing> {
        self.standings.get(&(owner.into(), member.into())).copied()
    }

    pub fn wants(&self, owner: &str, place: &Place) -> bool {
        self.wanting(place).any(|wanting| wanting == owner)
    }

    pub fn keeps(&self, owner: &str, name: &str) -> bool {
        [name, "*"].iter().any(|name| self.kept.contains(&(owner.into(), (*name).into())))
    }

    /// Whether the copy may be left behind with its marks: its member has left, or its owner orphans it.
    pub fn gives_up(&self, owner: &str, place: &Place) -> bool {
        let is_orphaned = self.keeps(owner, "*") && !self.wants(owner, place);
        !is_kubefeds(owner) && (!self.members.contains(&place.member) || is_orphaned)
    }

    pub fn justifies_delete(&self, owner: &str, place: &Place) -> bool {
        // A tenant cannot keep what an administrator takes away.
        let is_tenant = |object: &str| self.has_tenants && object.starts_with(OBJECT.name);
        let is_wanted = self.wanting(place).any(|heir| is_tenant(owner) || !is_tenant(heir));
        self.standing(owner, &place.member).is_some_and(|standing| standing.may_delete)
            && !self.keeps(owner, &place.name)
            && !is_wanted
    }
}
