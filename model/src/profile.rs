//! SIG-Multicluster's ClusterProfile: the one that is published for a member, and the access that another offers.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{API_VERSION, Condition, MemberCapacity},
    conditions::{self, Truth},
    config::Config,
    failure::MemberReason,
    hub::MemberRecord,
    identity::{Digest, HubId},
    marks::HUB_LABEL,
    status::{Learned, MemberVerdict},
};

pub const GROUP: &str = "multicluster.x-k8s.io";
pub const PLURAL: &str = "clusterprofiles";
pub const MISSING_CRD: &str = "the hub does not serve ClusterProfiles: install their CRD";
const MANAGER: &str = "fleetsync";
/// Shows that a label has been dropped, which comparing what is wanted would not.
const DIGEST: &str = "fleetsync.dev/profile";
const HEALTHY: &str = "ControlPlaneHealthy";

/// What is known of a member, to be published.
pub struct Subject<'a> {
    pub record: &'a MemberRecord,
    pub hub: &'a HubId,
    pub learned: &'a Learned,
    pub verdict: Option<&'a MemberVerdict>,
    /// The `cluster` of its kubeconfig, once that has proved to lead to this member.
    pub endpoint: Option<&'a Value>,
    pub access_provider: &'a str,
}

pub fn is_ours(profile: &Value, hub: &HubId) -> bool {
    profile["spec"]["clusterManager"]["name"] == MANAGER && profile["metadata"]["labels"][HUB_LABEL] == hub.as_str()
}

/// Whether applying `wanted` would leave `live` as it is.
pub fn holds(live: &Value, wanted: &Value) -> bool {
    match wanted {
        // An access provider is ours whole, so a field that it has lost counts.
        Value::Object(fields) if fields.contains_key("server") => live == wanted,
        Value::Object(fields) => fields.iter().all(|(key, field)| holds(&live[key], field)),
        Value::Array(items) => {
            items.iter().all(|item| live.as_array().into_iter().flatten().any(|present| holds(present, item)))
        }
        _ => live == wanted,
    }
}

impl Subject<'_> {
    fn cluster_id(&self) -> Option<&String> {
        self.learned.cluster_id.as_ref().or(self.record.status.cluster_id.as_ref())
    }

    /// Everything but the type and the status.
    pub fn profile(&self) -> Value {
        let member = &self.record.metadata;
        let mut labels = json!(member.labels);
        (labels["x-k8s.io/cluster-manager"], labels[HUB_LABEL]) = (MANAGER.into(), self.hub.as_str().into());
        self.cluster_id().inspect(|id| labels["multicluster.x-k8s.io/inventory-member-id"] = json!(id));
        json!({
            "metadata": {
                "name": member.name,
                "annotations": {DIGEST: Digest::of(&labels).short()},
                "labels": labels,
                // For when the operator is uninstalled before the member goes.
                "ownerReferences": [{"apiVersion": API_VERSION, "kind": "MemberCluster", "name": member.name, "uid": member.uid}],
            },
            "spec": {"displayName": member.name, "clusterManager": {"name": MANAGER}},
        })
    }

    /// Our part of the status. `None` while the actor knows less than `live` says, as just after a restart.
    pub fn status(&self, live: &Value, now: Timestamp) -> Option<Value> {
        let before: Vec<Condition> = serde_json::from_value(live["status"]["conditions"].clone()).unwrap_or_default();
        let finding = match self.verdict.map(|verdict| (verdict.reason, verdict.ready.message.as_str())) {
            None if conditions::find(&before, HEALTHY).is_some() => return None,
            None => (Truth::Unknown, "NotProbed", "the member has not been probed yet"),
            Some((MemberReason::Connected, message)) => (Truth::True, "Healthy", message),
            Some((MemberReason::Unhealthy, message)) => (Truth::False, "Unhealthy", message),
            Some((_, message)) => (Truth::False, "ContactLost", message),
        };
        let generation = live["metadata"]["generation"].as_i64().unwrap_or_default();
        let properties = [
            ("fleetsync.dev/hub", Some(self.hub.as_str())),
            ("cluster.clusterset.k8s.io", self.cluster_id().map(String::as_str)),
        ];
        let properties = properties.iter().filter_map(|(name, value)| Some(json!({"name": name, "value": (*value)?})));
        let capacity = self.record.status.capacity.iter().flat_map(|capacity| capacity_properties(capacity));
        let properties = properties.chain(capacity);
        let mut status = json!({
            "conditions": [conditions::condition(&before, generation, now, HEALTHY, finding)],
            "properties": Value::from_iter(properties),
        });
        if let Some(version) = self.learned.version.as_ref().or(self.record.status.kubernetes_version.as_ref()) {
            status["version"] = json!({"kubernetes": version.trim_start_matches('v')});
        }
        let name = self.record.spec.as_ref().ok().and_then(|spec| spec.credential_provider.as_deref());
        let name = name.unwrap_or(self.access_provider);
        let published =
            live["status"]["accessProviders"].as_array().into_iter().flatten().find(|one| one["name"] == name);
        if let Some(endpoint) = self.endpoint.or(published.map(|provider| &provider["cluster"])) {
            status["accessProviders"] = json!([{"name": name, "cluster": public(endpoint)}]);
        }
        Some(status)
    }
}

const CAPACITY: &str = "capacity.fleetsync.dev/";

fn capacity_properties(capacity: &MemberCapacity) -> Vec<Value> {
    let sums = [("allocatable", &capacity.allocatable), ("requested", &capacity.requested)];
    let sums =
        sums.iter().flat_map(|(sum, all)| all.iter().map(move |(name, it)| (format!("{sum}.{name}"), it.clone())));
    let all = [("nodes".to_owned(), capacity.nodes.to_string())].into_iter().chain(sums);
    all.map(|(name, value)| json!({"name": format!("{CAPACITY}{}", name.replace('/', ".")), "value": value})).collect()
}

/// Whether applying the `wanted` status would leave `live` as it is. A property that it drops counts too.
pub fn holds_status(live: &Value, wanted: &Value) -> bool {
    let is_ours = |property: &&Value| property["name"].as_str().is_some_and(|name| name.starts_with(CAPACITY));
    let count = |status: &Value| status["properties"].as_array().into_iter().flatten().filter(is_ours).count();
    holds(live, wanted) && count(live) == count(wanted)
}

/// A URL may hold a password, and extensions anything.
fn public(endpoint: &Value) -> Value {
    let fields =
        ["server", "certificate-authority-data", "tls-server-name", "proxy-url"].into_iter().filter_map(|key| {
            let text = endpoint[key].as_str().filter(|text| !text.is_empty())?;
            let without_user = text
                .split_once("://")
                .and_then(|(scheme, rest)| Some(format!("{scheme}://{}", rest.rsplit_once('@')?.1)));
            Some((key, without_user.unwrap_or(text.into())))
        });
    fields.collect()
}

/// The name and the `cluster` of the first access provider that the operator has a credential provider for.
pub fn access<'a>(profile: &'a Value, only: Option<&str>, settings: &Config) -> Result<(&'a str, &'a Value), String> {
    let offered =
        ["accessProviders", "credentialProviders"].iter().filter_map(|field| profile["status"][field].as_array());
    let offered: Vec<_> =
        offered.flatten().filter_map(|provider| Some((provider["name"].as_str()?, &provider["cluster"]))).collect();
    let is_usable = |name: &str| only.map_or(settings.credential_providers.contains_key(name), |only| only == name);
    offered.iter().find(|(name, _)| is_usable(name)).copied().ok_or_else(|| {
        let names = crate::failure::name_some(offered.iter().map(|(name, _)| name), 5);
        match only {
            _ if offered.is_empty() => "its status offers no access provider yet".into(),
            Some(only) => format!("it offers {names}, and spec.credentialProvider is {only}: make them agree"),
            None => {
                format!("it offers {names}: add a [credential_providers] table of that name to the operator's settings")
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_of_an_endpoint_is_published() {
        let endpoint = json!({"server": "https://a:6443/x", "proxy-url": "http://user:p@ss@proxy:3128", "extensions": [{"name": "token"}]});
        assert_eq!(public(&endpoint), json!({"server": "https://a:6443/x", "proxy-url": "http://proxy:3128"}));
    }

    #[test]
    fn the_first_provider_that_is_configured_wins_and_the_new_field_beats_the_old() {
        let settings = Config::parse("credential_providers = {b.command = 'x', c.command = 'x'}").unwrap();
        let provider = |name, server| json!({"name": name, "cluster": server});
        let status = json!({"accessProviders": [provider("a", 1), provider("b", 2)], "credentialProviders": [provider("b", 3), provider("c", 4)]});
        let profile = json!({"status": status});
        assert_eq!(access(&profile, None, &settings), Ok(("b", &json!(2))));
        assert_eq!(access(&profile, Some("c"), &settings), Ok(("c", &json!(4))));
        assert!(access(&profile, None, &Config::default()).unwrap_err().starts_with("it offers a, b"));
    }
}
