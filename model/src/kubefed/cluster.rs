//! A KubeFedCluster as a member.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{ClusterCondition, ClusterSpec, ClusterStatus},
    object::approvals,
};
use crate::{
    api::{Condition, MemberSpec, MemberStatus},
    extension::Extension,
    failure::{Failure, MemberReason, one_line},
    hub::{Endpoint, MemberRecord, Metadata, Waivers},
    status::{Event, Learned, MemberVerdict},
};

/// For each outcome of a probe: the type, status and reason of its conditions.
const OUTCOMES: [(MemberReason, &[[&str; 3]]); 4] = [
    (MemberReason::Connected, &[["Ready", "True", "ClusterReady"]]),
    (MemberReason::Unhealthy, &[["Ready", "False", "ClusterNotReady"], ["Offline", "False", "ClusterReachable"]]),
    (MemberReason::Unreachable, &[["Offline", "True", "ClusterNotReachable"]]),
    (MemberReason::CredentialsInvalid, &[["ConfigMalformed", "True", "ClusterConfigMalformed"]]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub spec: ClusterSpec,
    status: ClusterStatus,
}

impl ClusterSpec {
    fn waives(&self, check: &str) -> bool {
        self.disabled_tls_validations.iter().any(|disabled| disabled == check)
    }

    pub fn waivers(&self) -> Waivers {
        Waivers { subject_name: self.waives("SubjectName"), validity_period: self.waives("ValidityPeriod") }
    }

    /// A kubeconfig's `cluster`, which has no place for the waivers.
    pub fn endpoint(&self) -> Value {
        let scheme = if self.api_endpoint.contains("://") { "" } else { "https://" };
        let mut endpoint = json!({"server": format!("{scheme}{}", self.api_endpoint)});
        if self.waives("*") {
            endpoint["insecure-skip-tls-verify"] = true.into();
        } else if !self.ca_bundle.is_empty() {
            endpoint["certificate-authority-data"] = self.ca_bundle.as_str().into();
        }
        if !self.proxy_url.is_empty() {
            endpoint["proxy-url"] = self.proxy_url.as_str().into();
        }
        endpoint
    }

    fn check(&self) -> Result<(), Failure> {
        let known = ["SubjectName", "ValidityPeriod"].iter().filter(|check| self.waives(check)).count();
        if self.disabled_tls_validations != ["*"] && known != self.disabled_tls_validations.len() {
            return Err(Failure::invalid(
                "spec.disabledTLSValidations",
                "give SubjectName, ValidityPeriod, or * alone",
            ));
        }
        if self.api_endpoint.is_empty() || self.secret_ref.name.is_empty() {
            return Err(Failure::invalid("spec", "give apiEndpoint and secretRef.name"));
        }
        Ok(())
    }
}

pub fn decode(json: &str) -> serde_json::Result<MemberRecord> {
    let (metadata, whole) = (Metadata::decode(json)?, serde_json::from_str::<Value>(json).unwrap_or_default());
    let cluster = Cluster {
        spec: ClusterSpec::deserialize(&whole["spec"]).unwrap_or_default(),
        status: ClusterStatus::deserialize(&whole["status"]).unwrap_or_default(),
    };
    let secret = json!({"name": cluster.spec.secret_ref.name, "namespace": metadata.namespace, "key": "token"});
    let spec = MemberSpec::deserialize(
        json!({"kubeconfigSecretRef": secret, "approvals": approvals(&whole["metadata"]["annotations"])}),
    )?;
    let ready = cluster.status.conditions.iter().find_map(|stored| {
        let (reason, _) = OUTCOMES.iter().find(|(_, conditions)| conditions[0][2] == stored.reason)?;
        Some(Condition {
            type_: "Ready".into(),
            status: if *reason == MemberReason::Connected { "True" } else { "False" }.into(),
            reason: format!("{reason:?}").into(),
            message: stored.message.as_str().into(),
            observed_generation: Some(metadata.generation),
            last_transition_time: Time(time(&stored.last_transition_time)),
        })
    });
    let status = MemberStatus {
        observed_generation: metadata.generation,
        kubernetes_version: Some(cluster.status.kubernetes_version.clone()).filter(|version| !version.is_empty()),
        conditions: ready.into_iter().collect(),
        ..MemberStatus::default()
    };
    let endpoint = Some(Endpoint { cluster: cluster.spec.endpoint(), waivers: cluster.spec.waivers() }.into());
    Ok(MemberRecord {
        metadata,
        spec: cluster.spec.check().map(|()| spec),
        status,
        endpoint,
        dialect: Extension::new(cluster),
    })
}

fn time(written: &Option<String>) -> Timestamp {
    written.as_ref().and_then(|written| written.parse().ok()).unwrap_or_default()
}

fn outcome(reason: MemberReason) -> MemberReason {
    match reason {
        MemberReason::Connected | MemberReason::Unhealthy => reason,
        MemberReason::CredentialsInvalid | MemberReason::InvalidSpec => MemberReason::CredentialsInvalid,
        _ => MemberReason::Unreachable,
    }
}

impl MemberRecord {
    pub fn kubefed(&self) -> Option<&Cluster> {
        self.dialect.get()
    }
}

impl Cluster {
    /// `None` if it says this already. Each probe moves `lastProbeTime`.
    pub fn status_for(&self, verdict: &MemberVerdict, learned: &Learned) -> Option<ClusterStatus> {
        let (_, conditions) = OUTCOMES.iter().find(|(reason, _)| *reason == outcome(verdict.reason))?;
        let since = verdict.ready.last_transition_time.0;
        let probed = self
            .status
            .conditions
            .iter()
            .map(|stored| time(&stored.last_probe_time))
            .chain([learned.probed, since])
            .max();
        let condition = |[name, status, reason]: &[&str; 3]| ClusterCondition {
            r#type: (*name).into(),
            status: (*status).into(),
            reason: (*reason).into(),
            message: verdict.ready.message.to_string(),
            last_probe_time: probed.map(|probed| format!("{probed:.0}")),
            last_transition_time: Some(format!("{since:.0}")),
        };
        let version = learned.version.as_ref().filter(|_| verdict.reason == MemberReason::Connected);
        let status = ClusterStatus {
            conditions: conditions.iter().map(condition).collect(),
            kubernetes_version: version.map(|version| one_line(version, 64)).unwrap_or_default(),
        };
        (status != self.status).then_some(status)
    }
}

pub fn warning(verdict: &MemberVerdict) -> Option<Event> {
    let reason = match outcome(verdict.reason) {
        MemberReason::CredentialsInvalid => "MalformedClusterConfig",
        MemberReason::Unreachable => "RetrievingClusterHealthFailed",
        _ => return None,
    };
    Some(Event::warning(reason, &verdict.ready.message))
}
