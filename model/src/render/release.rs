//! From `spec.charts` to what Helm is asked for on one cluster, and from Helm's output to resources.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ChartTraits, Origin, Resource,
    variables::{Expansion, SecretValues},
};
use crate::{
    api::{Chart, Override, VariablesFrom},
    failure::{Failure, Reason},
    fleet::Facts,
    hook,
    identity::{Digest, ObjectId, ResourceId, is_dns_label},
    kinds, marks,
    value_source::ValueSource,
};

pub const MAX_RELEASE_RESOURCES: usize = 2000;
pub const MAX_RELEASE_MEBIBYTES: usize = 32;

/// Which chart, and where it is.
#[derive(Clone, Debug, PartialEq)]
pub struct ChartRef {
    pub repository: String,
    pub plain_http: bool,
    pub chart: String,
    pub version: String,
    pub digest: Option<String>,
}

impl ChartRef {
    pub fn id(&self) -> Digest {
        Digest::of(&json!([self.repository, self.chart, self.version, self.digest]))
    }
}

/// One file of values. A later one wins.
#[derive(Clone, Debug)]
pub enum Values {
    /// The YAML under this key.
    Stored(Arc<ValueSource>, String),
    Inline(Value),
}

/// The overrides of one cluster, as they were when it got a release. Its delete hooks get them too, whatever the spec
/// says by then. It is stored data: never change its form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedOverrides {
    pub overrides: Vec<Override>,
    pub variables_from: Vec<VariablesFrom>,
}

/// All that the hub decides about one release on one cluster.
#[derive(Debug)]
pub struct ReleaseRequest {
    /// Stored data: with another id, an upgrade of fleetsync would render every chart again.
    pub id: Digest,
    pub name: String,
    pub chart: ChartRef,
    /// As the member names it.
    pub namespace: Arc<str>,
    hub_namespace: Arc<str>,
    pub values: Vec<Values>,
    /// The values of variables that come from Secrets.
    pub secrets: Vec<String>,
    pub saved_overrides: Arc<SavedOverrides>,
    /// Needed only if the chart has to be fetched.
    pub login: Option<Result<Arc<ValueSource>, Failure>>,
}

/// Finds the mistakes that do not depend on the cluster.
pub fn check(owner: &ObjectId, chart: &Chart) -> Result<(), &'static str> {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_+".contains(c));
    let (scheme, address) = chart.repository.split_once("://").unwrap_or_default();
    let release = chart.version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let is_exact = release.split('.').all(|number| number.parse::<u64>().is_ok()) && is_word(&chart.version);
    match (owner.namespace.as_deref(), chart.namespace.as_deref()) {
        _ if !is_dns_label(&chart.name) || chart.name.len() > 53 => {
            Err("name must be at most 53 lowercase letters, digits or inner '-'")
        }
        _ if !["https", "http", "oci"].contains(&scheme) || address.is_empty() => {
            Err("repository must start with https://, http:// or oci://")
        }
        _ if address.split('/').next().is_some_and(|host| host.contains('@')) || address.contains(['?', '#']) => {
            Err("repository must hold no login and no query: give the login in secretRef")
        }
        _ if !is_word(&chart.chart) || chart.chart.starts_with('.') => {
            Err("chart must be the chart's name alone: its path belongs in repository")
        }
        _ if !is_exact => Err("version must be one exact version, such as 1.2.3, and no range"),
        (None, None) => Err("namespace is missing: a ClusterFederatedObject names the release's namespace"),
        (None, Some(written)) if !is_dns_label(written) => Err("namespace is not a valid namespace name"),
        (Some(own), Some(written)) if own != written => Err(
            "a FederatedObject installs into its own namespace: leave namespace out, or use a ClusterFederatedObject",
        ),
        _ => Ok(()),
    }
}

/// As in a `merge`, this stands for a null, which not every client keeps.
fn with_nulls(value: Value) -> Value {
    match value {
        Value::Object(_) if value["$patch"] == "delete" => Value::Null,
        Value::Object(fields) => fields.into_iter().map(|(key, field)| (key, with_nulls(field))).collect(),
        other => other,
    }
}

/// What the hub's Secrets and ConfigMaps give one chart on one cluster.
pub struct StoredInputs {
    pub values: Vec<Values>,
    pub login: Option<Result<Arc<ValueSource>, Failure>>,
}

impl ReleaseRequest {
    /// `rules` are the overrides for the cluster, with their places in the spec.
    pub(super) fn new(
        owner: &ObjectId,
        (index, chart): (usize, &Chart),
        (rules, saved_overrides): (&[(usize, &Override)], Arc<SavedOverrides>),
        (cluster, variables): (&Facts, &super::Variables),
        StoredInputs { mut values, login }: StoredInputs,
    ) -> Result<Self, Failure> {
        let mut expansion = Expansion::new(cluster, variables, SecretValues::Allowed);
        let overrides = rules.iter().filter(|(_, rule)| rule.chart.as_ref().is_none_or(|name| *name == chart.name));
        let overrides = overrides.map(|(index, rule)| (("overrides", *index), &rule.values));
        for ((list, index), written) in [(("charts", index), &chart.values)].into_iter().chain(overrides) {
            let Some(written) = written else { continue };
            let expanded = expansion.value(&written.clone().into()).map_err(|problem| {
                Failure::new(Reason::OverrideFailed, format!("spec.{list}[{index}].values: {problem}"))
            })?;
            values.push(Values::Inline(with_nulls(expanded)));
        }
        let hub_namespace = owner.namespace.clone().or(chart.namespace.as_deref().map(Into::into)).unwrap_or_default();
        let mapped = cluster.namespace_template.as_ref().map(|template| template.name(&hub_namespace));
        let (name, namespace) = (chart.name.clone(), mapped.unwrap_or_else(|| hub_namespace.clone()));
        let chart = ChartRef {
            repository: chart.repository.trim_end_matches('/').into(),
            plain_http: chart.plain_http,
            chart: chart.chart.clone(),
            version: chart.version.clone(),
            digest: chart.digest.clone(),
        };
        let contents = values.iter().map(|values| match values {
            Values::Stored(source, key) => json!(source.bytes(key).map(hex::encode)),
            Values::Inline(values) => values.clone(),
        });
        let id = Digest::of(&json!([name, namespace, chart.id().to_string(), Value::from_iter(contents)]));
        Ok(Self {
            id,
            name,
            chart,
            namespace,
            hub_namespace,
            values,
            secrets: expansion.secrets,
            saved_overrides,
            login,
        })
    }

    pub fn has_secret_values(&self) -> bool {
        let is_secret = |values: &Values| matches!(values, Values::Stored(source, _) if source.is_secret());
        !self.secrets.is_empty() || self.values.iter().any(is_secret)
    }

    /// A chart can take its values as templates too.
    pub fn traits_with(&self, mut of_chart: ChartTraits) -> ChartTraits {
        for values in &self.values {
            match values {
                Values::Stored(source, key) => {
                    of_chart.scan(&String::from_utf8_lossy(source.bytes(key).unwrap_or_default()))
                }
                Values::Inline(values) => of_chart.scan(&values.to_string()),
            }
        }
        of_chart
    }

    pub fn failure(&self, reason: Reason, problem: impl std::fmt::Display) -> Failure {
        Failure::new(reason, format!("release {} ({} {}): {problem}", self.name, self.chart.chart, self.chart.version))
    }

    /// Makes manifests of Helm's output, with the hub's name for the namespace. `definitions` are from `crds/`.
    pub fn manifests(&self, definitions: Vec<Value>, templates: Vec<Value>) -> Vec<Value> {
        let templates = templates.into_iter().filter(|manifest| !hook::is_never_run(manifest));
        let definitions = definitions.into_iter().map(|mut manifest| {
            if has_usable_metadata(&manifest) {
                manifest["metadata"]["annotations"][marks::CHART] =
                    format!("{}@{}", self.chart.chart, self.chart.version).into();
            }
            manifest
        });
        let mut manifests: Vec<_> = definitions.chain(templates.map(|one| self.marked(one))).collect();
        for metadata in manifests.iter_mut().filter_map(|one| one.get_mut("metadata")?.as_object_mut()) {
            let written = metadata.get("namespace").and_then(Value::as_str).unwrap_or_default();
            if written.is_empty() || *written == *self.namespace {
                metadata.insert("namespace".into(), json!(self.hub_namespace));
            }
        }
        manifests
    }

    fn marked(&self, mut manifest: Value) -> Value {
        if !has_usable_metadata(&manifest) {
            return manifest;
        }
        let metadata = &mut manifest["metadata"];
        if metadata["annotations"]["helm.sh/resource-policy"] == "keep" {
            metadata["annotations"][marks::KEEP] = "true".into();
        }
        if !metadata["annotations"][hook::EVENTS].is_null() {
            metadata["annotations"][hook::HOOK_OF] = json!(self.name);
            if let (None, Some(prefix)) = (metadata["name"].as_str(), metadata["generateName"].as_str()) {
                metadata["name"] = format!("{prefix}hook").into();
            }
            return manifest;
        }
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"][hook::RELEASE_NAME] = json!(self.name);
        metadata["annotations"][hook::RELEASE_NAMESPACE] = json!(self.namespace);
        manifest
    }
}

/// Any other is refused as a manifest.
fn has_usable_metadata(manifest: &Value) -> bool {
    let is_map = |path| manifest.pointer(path).is_none_or(|field| field.is_object() || field.is_null());
    ["/metadata", "/metadata/annotations", "/metadata/labels"].into_iter().all(is_map)
}

/// What Helm has made of one request.
#[derive(Debug)]
pub struct Rendering {
    pub id: Digest,
    pub resources: Vec<Arc<Resource>>,
    pub saved_overrides: Arc<SavedOverrides>,
}

/// Checks a rendering's manifests.
pub fn release_resources(owner: &ObjectId, manifests: Vec<Value>, origin: Origin) -> Result<Vec<Resource>, String> {
    let mut resources = BTreeMap::new();
    for manifest in manifests {
        let what = format!("{} {}", manifest["kind"], manifest["metadata"]["name"]);
        let definition_of = manifest["metadata"]["annotations"][marks::CHART].as_str().map(Into::into);
        let resource = Resource::new(manifest, owner.namespace.as_deref());
        let resource = resource.map_err(|problem| format!("{what}: {problem}"))?;
        add_rendered(&mut resources, Resource { origin, definition_of, ..resource })?;
    }
    if resources.len() > MAX_RELEASE_RESOURCES {
        return Err(format!("it has more than {MAX_RELEASE_RESOURCES} resources, the limit"));
    }
    Ok(resources.into_values().collect())
}

/// A later resource replaces an earlier one of the same name. Helm keeps hooks apart, so those are merged instead.
pub fn add_rendered(all: &mut BTreeMap<ResourceId, Resource>, later: Resource) -> Result<(), String> {
    let merged = match all.remove(&later.id) {
        Some(earlier) if earlier.hook().is_some() || later.hook().is_some() => {
            let body = hook::merged(earlier.body(), later.body(), kinds::is_run(&later.id));
            let problem = "is there twice, as a hook and with other content: turn one of them off";
            later.moved(later.id.clone(), body.ok_or_else(|| format!("{} {problem}", later.id))?)
        }
        _ => later,
    };
    all.insert(merged.id.clone(), merged);
    Ok(())
}

/// Notes on each hook what its release holds, so that any change of the release is one of the hook.
pub(super) fn with_release_contents(mut resources: Vec<Arc<Resource>>) -> Vec<Arc<Resource>> {
    let mut contents = BTreeMap::new();
    for release in resources.iter().filter_map(|resource| Some(&resource.hook()?.release)) {
        let parts = resources.iter().filter(|one| one.is_part_of(release)).map(|one| one.digest.to_string());
        contents.entry(release.clone()).or_insert_with(|| Digest::of(&parts.collect()).to_string());
    }
    for resource in &mut resources {
        if let Some(content) = resource.hook().and_then(|hook| contents.get(&hook.release)) {
            *resource = resource.annotated(hook::RELEASE_CONTENT, content).into();
        }
    }
    resources
}
