//! A *dialect* is one family of hub kinds. The engine reads and writes each through [`Dialect`].

use serde_json::{Value, json};

use crate::{
    api::{API_VERSION, Condition, FederatedStatus},
    config::Tenancy,
    first_intent,
    hub::{HubObject, MemberRecord},
    identity::{HubId, ObjectKind},
    marks::HUB_LABEL,
    status::{Event, Learned, MemberVerdict},
};

/// The kind that registers a member.
pub struct MemberKind<'a> {
    pub api_version: &'a str,
    pub name: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
}

/// A change to a hub object. It applies only to the version that it was decided on.
#[derive(Debug, PartialEq)]
pub enum HubWrite {
    /// A merge patch of the object.
    Patch(Value),
    /// A merge patch of its status.
    PatchStatus(Value),
    /// Its whole status.
    ReplaceStatus(Value),
}

pub trait Dialect: Send + Sync {
    fn member_kind(&self) -> MemberKind<'_>;

    fn decode_member(&self, json: &str) -> serde_json::Result<MemberRecord>;

    fn decode_object(&self, kind: &ObjectKind, json: &str) -> serde_json::Result<HubObject>;

    /// Stores the status, and with it the intent.
    fn status_write(&self, object: &HubObject, status: &FederatedStatus) -> HubWrite;

    /// The annotations that store the intent of a new object's `status`, if it can go with the finalizer.
    fn intent_annotations(&self, _object: &HubObject, _status: &FederatedStatus) -> Option<Value> {
        None
    }

    /// Leaves the rest of the status as it is.
    fn conditions_write(&self, object: &HubObject, conditions: &[Condition]) -> HubWrite;

    /// `None` if the record says this already.
    fn member_status(&self, record: &MemberRecord, verdict: &MemberVerdict, learned: &Learned) -> Option<Value>;

    /// The namespace that the copies are confined to, if any, and the label selector that finds them.
    fn copies(&self, hub: &HubId) -> (Option<&str>, String);

    /// What to do when the hub lacks one of the kinds.
    fn how_to_install(&self) -> &'static str;

    /// The `source.component` of an Event about an object of this kind.
    fn event_source(&self, _kind: &str) -> String {
        "fleetsync".into()
    }

    /// The Events to record with the `next` status, given the engine's own.
    fn status_events(&self, _object: &HubObject, _next: &FederatedStatus, events: Vec<Event>) -> Vec<Event> {
        events
    }

    fn member_event(&self, _verdict: &MemberVerdict) -> Option<Event> {
        None
    }

    fn finalizer_refused(&self, _error: &str) -> Option<Event> {
        None
    }

    fn status_refused(&self, _error: &str) -> Option<Event> {
        None
    }
}

/// `FederatedObject`, `ClusterFederatedObject` and `MemberCluster`.
#[derive(Default)]
pub struct Native {
    has_tenants: bool,
}

impl Native {
    pub fn new(tenancy: &Tenancy) -> Self {
        Self { has_tenants: tenancy.enforce }
    }

    /// A tenant could write there that it has copies on any member, and sway that member's brake.
    fn trusts_annotations(&self, kind: &ObjectKind) -> bool {
        !(self.has_tenants && kind.is_namespaced())
    }
}

impl Dialect for Native {
    fn member_kind(&self) -> MemberKind<'_> {
        MemberKind { api_version: API_VERSION, name: "MemberCluster", plural: "memberclusters", namespace: None }
    }

    fn decode_member(&self, json: &str) -> serde_json::Result<MemberRecord> {
        MemberRecord::decode(json)
    }

    fn decode_object(&self, kind: &ObjectKind, json: &str) -> serde_json::Result<HubObject> {
        let mut object = HubObject::decode(kind.clone(), json)?;
        if self.trusts_annotations(kind) {
            first_intent::restore(&mut object, json);
        }
        Ok(object)
    }

    fn intent_annotations(&self, object: &HubObject, status: &FederatedStatus) -> Option<Value> {
        let text = first_intent::encode(status).filter(|_| self.trusts_annotations(&object.id.kind))?;
        Some(json!({first_intent::annotation(object): text}))
    }

    fn status_write(&self, _: &HubObject, status: &FederatedStatus) -> HubWrite {
        HubWrite::ReplaceStatus(json!(status))
    }

    fn conditions_write(&self, object: &HubObject, conditions: &[Condition]) -> HubWrite {
        HubWrite::PatchStatus(json!({"observedGeneration": object.metadata.generation, "conditions": conditions}))
    }

    fn member_status(&self, record: &MemberRecord, verdict: &MemberVerdict, learned: &Learned) -> Option<Value> {
        verdict.status_for(record, learned).map(|status| json!(status))
    }

    fn copies(&self, hub: &HubId) -> (Option<&str>, String) {
        (None, format!("{HUB_LABEL}={}", hub.as_str()))
    }

    fn how_to_install(&self) -> &'static str {
        "run `fleetsync crds | kubectl apply --server-side -f -`"
    }
}
