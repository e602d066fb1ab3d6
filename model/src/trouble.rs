//! Counts the objects that are not well, by namespace and reason, for the metrics.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::{api::Phase, conditions::find, hub::HubObject, interned::Text};

/// The namespace is empty for a `ClusterFederatedObject`.
pub type NamespaceAndReason = (Text, Text);

/// It has no entry for a count of zero, so a healthy fleet has no series.
#[derive(Debug, Default)]
pub struct Troubles {
    pub stalled: BTreeMap<NamespaceAndReason, i64>,
    pub rolled_back: BTreeMap<NamespaceAndReason, i64>,
    pub not_ready: BTreeMap<NamespaceAndReason, i64>,
    /// Of the one that has not been ready for longest.
    pub not_ready_seconds: BTreeMap<NamespaceAndReason, i64>,
}

impl Troubles {
    pub fn of<'a>(objects: impl Iterator<Item = &'a HubObject>, now: Timestamp) -> Self {
        let mut all = Self::default();
        for HubObject { metadata, status, .. } in objects {
            let Some(ready) = find(&status.conditions, "Ready").filter(|ready| ready.status != "True") else {
                continue;
            };
            let key = |reason: &Text| (metadata.namespace.clone().unwrap_or_default(), reason.clone());
            *all.not_ready.entry(key(&ready.reason)).or_default() += 1;
            let longest = all.not_ready_seconds.entry(key(&ready.reason)).or_default();
            *longest = (*longest).max(now.duration_since(ready.last_transition_time.0).as_secs());
            if let Some(stalled) = find(&status.conditions, "Stalled").filter(|stalled| stalled.status == "True") {
                *all.stalled.entry(key(&stalled.reason)).or_default() += 1;
            }
            if status.rollout.as_ref().is_some_and(|rollout| rollout.phase == Phase::RolledBack) {
                *all.rolled_back.entry(key(&"RolledBack".into())).or_default() += 1;
            }
        }
        all
    }
}
