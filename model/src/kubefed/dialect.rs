//! How the engine reads and writes KubeFed's kinds.

use serde_json::{Value, json};

use super::{MANAGED, STATE, Settings, cluster, mirror, object};
use crate::{
    api::{Condition, FederatedStatus},
    dialect::{Dialect, HubWrite, MemberKind},
    hub::{HubObject, MemberRecord},
    identity::{HubId, ObjectKind},
    status::{Event, Learned, MemberVerdict},
};

impl Dialect for Settings {
    fn member_kind(&self) -> MemberKind<'_> {
        let namespace = Some(self.own.namespace.0.as_str());
        MemberKind {
            api_version: "core.kubefed.io/v1beta1",
            name: "KubeFedCluster",
            plural: "kubefedclusters",
            namespace,
        }
    }

    fn decode_member(&self, json: &str) -> serde_json::Result<MemberRecord> {
        cluster::decode(json)
    }

    fn decode_object(&self, kind: &ObjectKind, json: &str) -> serde_json::Result<HubObject> {
        object::decode_any(kind, json)
    }

    fn status_write(&self, object: &HubObject, status: &FederatedStatus) -> HubWrite {
        HubWrite::Patch(json!({"metadata": {"annotations": {STATE: object::state(object, status)}}}))
    }

    fn conditions_write(&self, object: &HubObject, conditions: &[Condition]) -> HubWrite {
        let (observed_generation, conditions) = (object.metadata.generation, conditions.to_vec().into());
        self.status_write(object, &FederatedStatus { observed_generation, conditions, ..object.status.clone() })
    }

    fn member_status(&self, record: &MemberRecord, verdict: &MemberVerdict, learned: &Learned) -> Option<Value> {
        record.kubefed()?.status_for(verdict, learned).map(|status| json!(status))
    }

    fn copies(&self, _: &HubId) -> (Option<&str>, String) {
        (self.confined_to(), format!("{MANAGED}=true"))
    }

    fn how_to_install(&self) -> &'static str {
        "`fleetsync kubefed crds` prints KubeFed's"
    }

    fn event_source(&self, kind: &str) -> String {
        format!("{}-controller", kind.to_lowercase())
    }

    fn status_events(&self, object: &HubObject, next: &FederatedStatus, events: Vec<Event>) -> Vec<Event> {
        object.kubefed().map(|theirs| mirror::events(object, theirs, next, events)).unwrap_or_default()
    }

    fn member_event(&self, verdict: &MemberVerdict) -> Option<Event> {
        cluster::warning(verdict)
    }

    fn finalizer_refused(&self, error: &str) -> Option<Event> {
        Some(Event::warning("EnsureFinalizerError", error))
    }

    fn status_refused(&self, error: &str) -> Option<Event> {
        let way_out = "if its annotations are too large, use `kubectl apply --server-side`";
        Some(Event::warning("StateNotStored", format!("nothing new is propagated; {way_out}: {error}")))
    }
}
