//! Hub objects as the engine sees them, decoded one by one so that a bad one harms no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::AsRef;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use crate::{
    api::{Condition, FINALIZER, FederatedSpec, FederatedStatus, MemberSpec, MemberStatus, OnLeave},
    conditions::{self, Readiness},
    extension::Extension,
    failure::{Failure, MemberReason},
    fleet::{CORDONED, Contact, DRAINED, Facts, MemberState, NamespaceTemplate, minor_version},
    identity::{ObjectId, ObjectKind, ResourceId},
    interned::{Interned, Text},
    last_applied, render,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<Text>,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Interned<BTreeMap<String, String>>,
    pub finalizers: Interned<Vec<String>>,
    pub deletion_timestamp: Option<Text>,
    pub owner_references: Box<[IgnoredAny]>,
}

impl AsRef<Self> for Metadata {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Metadata {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    pub fn foreign_finalizers(&self) -> Vec<String> {
        self.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned().collect()
    }

    pub fn object_id(&self, kind: ObjectKind) -> ObjectId {
        ObjectId::new(kind, self.namespace.as_deref(), &self.name)
    }

    /// Reads the metadata of any resource.
    pub fn decode(json: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<Envelope<'_>>(json)?.metadata)
    }
}

/// Leaves spec and status as text: even one nested past the parser's limit yields its metadata.
#[derive(Deserialize)]
struct Envelope<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

/// One annotation of a whole resource. Few need any, so [`Metadata`] holds none.
pub(crate) fn annotation(json: &str, key: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Resource {
        metadata: Annotated,
    }

    #[derive(Deserialize)]
    struct Annotated {
        annotations: BTreeMap<String, String>,
    }

    serde_json::from_str::<Resource>(json).ok()?.metadata.annotations.remove(key)
}

pub(crate) fn decode<T: DeserializeOwned>(field: &str, raw: Option<&RawValue>) -> Result<T, Failure> {
    let mut text = serde_json::Deserializer::from_str(raw.map_or("{}", RawValue::get));
    serde_path_to_error::deserialize(&mut text).map_err(|error| {
        let path = crate::failure::one_line(error.path().to_string().trim_matches('.'), 200);
        let cause = error.inner().to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let problem = format!("{cause}. Correct it, or run the release of fleetsync that wrote it");
        Failure::invalid(format!("{field}.{path}").trim_end_matches('.'), problem)
    })
}

/// What the hub holds of a [`HubObject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Whole,
    /// Its status has an intent from an earlier version, which the hub does not.
    LacksIntent,
    /// It is a [tombstone](crate::tombstone).
    Gone,
}

/// A federated object of any kind.
#[derive(Clone, Debug, AsRef)]
pub struct HubObject {
    pub id: ObjectId,
    #[as_ref]
    pub metadata: Metadata,
    /// An error if the spec or the status cannot be read. Nothing may then be done on its behalf.
    pub spec: Result<Arc<FederatedSpec>, Failure>,
    pub status: FederatedStatus,
    pub record: Record,
    /// What a foreign kind holds. Its `spec` above then has only its approvals.
    pub dialect: Extension,
}

impl HubObject {
    /// Reads the spec and the status. `Dialect::decode_object` also reads an intent that is in an annotation.
    pub fn decode(kind: ObjectKind, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Verdict {
            observed_generation: i64,
            conditions: Interned<Vec<Condition>>,
        }

        let Envelope { metadata, spec, status } = serde_json::from_str(json)?;
        let (spec, mut status) = match decode::<FederatedStatus>("status", status) {
            Ok(status) => {
                let spec = decode("spec", spec).map(|mut spec: FederatedSpec| {
                    last_applied::restore_nulls(&mut spec.overrides, || annotation(json, last_applied::ANNOTATION));
                    spec.manifests.iter_mut().for_each(Vec::shrink_to_fit);
                    Arc::new(spec)
                });
                (spec, status)
            }
            Err(failure) => {
                let readable = decode("status", status).map(|Verdict { observed_generation, conditions }| {
                    FederatedStatus { observed_generation, conditions, ..FederatedStatus::default() }
                });
                (Err(failure), readable.unwrap_or_default())
            }
        };
        // Every object's is held for as long as it lives.
        status.clusters.shrink_to_fit();
        status.inventory.shrink_to_fit();
        Ok(Self {
            id: metadata.object_id(kind),
            metadata,
            spec,
            status,
            record: Record::Whole,
            dialect: Extension::default(),
        })
    }

    /// `kubectl replace` drops the annotation with the first intent, and copies may have been written under it.
    pub fn keep_first_intent(this: &mut Arc<Self>, earlier: &Self) {
        let known = &earlier.status;
        if this.status.is_blank()
            && this.record != Record::Gone
            && !known.is_blank()
            && !known.is_assessed()
            && this.metadata.uid == earlier.metadata.uid
        {
            let Self { status, record, .. } = Arc::make_mut(this);
            (status.shard, status.clusters, status.inventory) =
                (known.shard.clone(), known.clusters.clone(), known.inventory.clone());
            *record = Record::LacksIntent;
        }
    }

    /// Most versions differ from the one before in their status alone, and the actors hold on to a spec.
    pub fn share_spec_with(&mut self, earlier: &Self) {
        if self.spec == earlier.spec {
            self.spec.clone_from(&earlier.spec);
        }
    }

    pub fn readiness(&self) -> Readiness {
        Readiness::of(&self.status.conditions, self.metadata.generation)
    }

    /// Whether its status says that this generation is in place everywhere.
    pub fn is_ready(&self) -> bool {
        conditions::is_ready(&self.status.conditions, self.metadata.generation) && !self.is_deleting()
    }

    pub fn selects(&self) -> bool {
        self.spec.as_ref().is_ok_and(|spec| !spec.select.is_empty())
    }

    pub fn pin(&self) -> Option<&String> {
        self.spec.as_ref().ok()?.rollout.as_ref()?.pin.as_ref()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The resources in its manifests, unless it is being deleted.
    pub fn listed(&self) -> impl Iterator<Item = ResourceId> {
        let manifests = self.spec.iter().filter(|_| !self.is_deleting()).flat_map(|spec| spec.manifests());
        manifests.filter_map(|manifest| Some(render::identify(&manifest, self.id.namespace.as_deref()).ok()?.0))
    }

    /// What its copies may be, as far as can be told without reading what it selects or its revisions.
    pub fn presumably_listed(&self) -> BTreeSet<ResourceId> {
        let selects = !self.is_deleting()
            && self
                .spec
                .as_ref()
                .is_ok_and(|spec| !spec.select.is_empty() || spec.rollout.is_some() || spec.has_names_by_cluster());
        self.listed().chain(self.status.inventory.iter().filter(|_| selects).cloned()).collect()
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().any(|finalizer| finalizer == self.id.kind.finalizer())
    }
}

/// A `MemberCluster`, or what stands for one in another dialect.
#[derive(Clone, Debug, AsRef)]
pub struct MemberRecord {
    #[as_ref]
    pub metadata: Metadata,
    pub spec: Result<MemberSpec, Failure>,
    pub status: MemberStatus,
    /// For a member that is reached by an address and a token. Such a one is asked `/healthz`, and has no pinned identity.
    pub endpoint: Option<Box<Endpoint>>,
    pub dialect: Extension,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// As a kubeconfig's `cluster`.
    pub cluster: serde_json::Value,
    pub waivers: Waivers,
}

/// The checks of a server's certificate that are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waivers {
    pub subject_name: bool,
    pub validity_period: bool,
}

impl MemberRecord {
    pub fn decode(json: &str) -> serde_json::Result<Self> {
        let Envelope { metadata, spec, status } = serde_json::from_str(json)?;
        let (spec, status) = (decode("spec", spec), decode("status", status).unwrap_or_default());
        Ok(Self { metadata, spec, status, endpoint: None, dialect: Extension::default() })
    }

    pub fn readiness(&self) -> Readiness {
        Readiness::of(&self.status.conditions, self.metadata.generation)
    }

    /// The UID of kube-system that it has to show, once that is known.
    pub fn pinned_id(&self) -> Option<&String> {
        self.spec.as_ref().ok().and_then(|spec| spec.cluster_id.as_ref()).or(self.status.cluster_id.as_ref())
    }

    pub fn has_tunnel(&self) -> bool {
        self.spec.as_ref().is_ok_and(|spec| spec.tunnel.is_some())
    }

    /// Whether the two name the same way to the same cluster.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        let way = |spec: MemberSpec| {
            (
                spec.kubeconfig_secret_ref,
                spec.cluster_profile_ref,
                spec.tunnel,
                spec.credential_provider,
                spec.cluster_id,
            )
        };
        self.spec.clone().map(way) == other.spec.clone().map(way) && self.endpoint == other.endpoint
    }

    /// What becomes of its copies, once it is being deleted. Only our finalizer gives them time to be removed.
    pub fn departure(&self) -> Option<OnLeave> {
        let spec = self.spec.as_ref().ok().filter(|_| self.metadata.has_finalizer());
        self.metadata.deletion_timestamp.as_ref().map(|_| spec.map(|spec| spec.on_leave).unwrap_or_default())
    }

    /// `None` if it is in service.
    pub fn state(&self) -> Option<MemberState> {
        let has_taint = |key| self.spec.iter().flat_map(|spec| &spec.taints).any(|taint| taint.key == key);
        let states = [
            (self.departure().is_some(), MemberState::Leaving),
            (self.spec.as_ref().is_ok_and(|spec| spec.suspend), MemberState::Suspended),
            (has_taint(DRAINED), MemberState::Drained),
            (has_taint(CORDONED), MemberState::Cordoned),
        ];
        states.into_iter().find_map(|(holds, state)| holds.then_some(state))
    }

    /// What its status says, for those who do not probe it themselves.
    pub fn contact(&self) -> Contact {
        let Some(ready) = conditions::find(&self.status.conditions, "Ready") else { return Contact::NotProbed };
        match serde_json::from_value(ready.reason.as_str().into()) {
            Ok(MemberReason::Connected) => Contact::Ready,
            Ok(reason) => Contact::Lost { reason, since: ready.last_transition_time.0 },
            Err(_) => Contact::NotProbed,
        }
    }

    /// Without its admission, which depends on the hub's namespaces.
    pub fn facts(&self) -> Facts {
        let spec = self.spec.as_ref().ok();
        Facts {
            name: self.metadata.name.as_str().into(),
            labels: BTreeMap::clone(&self.metadata.labels),
            values: spec.map(|spec| spec.values.clone()),
            suspended: spec.is_some_and(|spec| spec.suspend),
            approvals: spec.map(|spec| spec.approvals.clone()).unwrap_or_default(),
            taints: spec.map(|spec| spec.taints.clone()).unwrap_or_default(),
            windows: spec.map(|spec| spec.windows.clone()).unwrap_or_default().into(),
            leaving: self.departure() == Some(OnLeave::Delete),
            namespace_template: spec.and_then(|spec| spec.namespace_template.clone()).map(NamespaceTemplate),
            admission: None,
            cluster_id: self.status.cluster_id.clone(),
            minor_version: self.status.kubernetes_version.as_deref().map(|version| minor_version(version).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_read_is_named_and_the_object_survives() {
        let spec = |extra: &str| format!(r#""spec": {{"placement": {{"all": true}}, "manifests": [{extra}}}"#);
        let deep = format!("{}{}]", "[".repeat(500), "]".repeat(500));
        for (body, start) in [
            (spec(r#"], "deletion": {"policy": "Shred"}"#), "spec.deletion.policy: unknown variant `Shred`"),
            (spec(r#"], "future": 1"#), "spec.future: unknown field"),
            (spec(&deep), "spec.manifests[0][0]"),
            (r#""spec": {"manifests": []}"#.into(), "spec: missing field `placement`"),
            (spec("]") + r#", "status": {"moreFailed": 99999999999}"#, "status.moreFailed: invalid value"),
        ] {
            let json = format!(r#"{{"metadata": {{"name": "a"}}, {body}}}"#);
            let object = HubObject::decode(ObjectKind::Cluster, &json).unwrap();
            let message = object.spec.unwrap_err().message;
            assert_eq!(object.id.to_string(), "ClusterFederatedObject/a");
            assert!(message.starts_with(start), "{message}");
        }
    }

    /// With an `Arc`'s two counts it fills 512 bytes. The allocator's next size is 640, for every object.
    #[test]
    fn an_object_stays_within_its_allocation() {
        assert!(size_of::<HubObject>() <= 496);
    }
}
