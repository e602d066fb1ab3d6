//! What the KubeFedConfig decides.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{ConfigSpec, Scope, Switch};
use crate::config::{self, Config, Span};

const GATES: [(&str, Switch); 3] = [
    ("PushReconciler", Switch::Enabled),
    ("SchedulerPreferences", Switch::Enabled),
    ("RawResourceStatusCollection", Switch::Disabled),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub own: config::KubeFed,
    pub scope: Scope,
    pub adopts: bool,
    pub health: config::Health,
    pub propagates: bool,
    pub schedules: bool,
    pub collects_raw_status: bool,
}

impl Settings {
    pub const NAME: &str = "kubefed";

    /// The spec for a hub that has no KubeFedConfig.
    pub fn default_spec(scope: Scope) -> Value {
        json!({
            "scope": scope,
            "controllerDuration": {"availableDelay": "20s", "unavailableDelay": "60s", "cacheSyncTimeout": "5m"},
            "leaderElect": {"leaseDuration": "15s", "renewDeadline": "10s", "retryPeriod": "5s", "resourceLock": "configmaps"},
            "clusterHealthCheck": {"period": "10s", "timeout": "3s", "failureThreshold": 3, "successThreshold": 1},
            "syncController": {"maxConcurrentReconciles": 1, "adoptResources": Switch::Enabled},
            "statusController": {"maxConcurrentReconciles": 1},
            "featureGates": GATES.map(|(name, switch)| json!({"name": name, "configuration": switch})),
        })
    }

    pub fn read(own: &config::KubeFed, spec: &Value) -> Result<Self, String> {
        let invalid =
            |problem: String| format!("KubeFedConfig {}/{}: spec.{problem}: correct it", own.namespace.0, Self::NAME);
        let spec: ConfigSpec = serde_path_to_error::deserialize(spec).map_err(|error| invalid(error.to_string()))?;
        let check = &spec.cluster_health_check;
        let span = |field: &str, written: &Option<String>, usual: &str| {
            let span = Span::deserialize(json!(written.as_deref().unwrap_or(usual)));
            span.map_err(|_| invalid(format!("clusterHealthCheck.{field}: it is not a duration above 0")))
        };
        let count = |field: &str, written: Option<i64>, usual| {
            let count = u32::try_from(written.unwrap_or(usual)).ok().and_then(NonZeroU32::new);
            count.ok_or_else(|| invalid(format!("clusterHealthCheck.{field}: it is not a count above 0")))
        };
        let [propagates, schedules, collects_raw_status] = GATES.map(|(name, usual)| {
            let written = spec.feature_gates.iter().find(|gate| gate.name == name).and_then(|gate| gate.configuration);
            written.unwrap_or(usual) == Switch::Enabled
        });
        Ok(Self {
            own: own.clone(),
            scope: spec.scope.ok_or_else(|| invalid("scope: it is missing".into()))?,
            adopts: spec.sync_controller.adopt_resources != Some(Switch::Disabled),
            health: config::Health {
                interval: span("period", &check.period, "10s")?,
                timeout: span("timeout", &check.timeout, "3s")?,
                failure_threshold: count("failureThreshold", check.failure_threshold, 3)?,
                success_threshold: count("successThreshold", check.success_threshold, 1)?,
                // KubeFed keeps its period in a fleet of any size.
                probes_per_interval: NonZeroU32::MAX,
            },
            propagates,
            schedules,
            collects_raw_status,
        })
    }

    /// The only namespace that is watched, on the hub and on the members, if there is such a limit.
    pub fn confined_to(&self) -> Option<&str> {
        (self.scope == Scope::Namespaced).then_some(&self.own.namespace.0)
    }

    /// A FederatedNamespace for one of these only governs the placement of its contents.
    pub fn is_system_namespace(&self, name: &str) -> bool {
        ["default", "kube-system", "kube-public", &self.own.namespace.0].contains(&name)
    }

    /// The operator's settings, as the actors for KubeFed's kinds have them.
    pub fn applied_to(&self, native: &Config) -> Config {
        let mut config = Config {
            health: self.health.clone(),
            tenancy: Default::default(),
            cluster_profiles: Default::default(),
            ..native.clone()
        };
        config.hub.watch_namespaces.clear();
        // No object of these kinds can take over from another.
        config.brake.settle.0 = Duration::ZERO;
        config
    }
}
