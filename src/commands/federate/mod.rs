//! `fleetsync federate`: prints federated objects for live resources, a namespace or some files. It changes nothing.

mod spec_file;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use fleetsync_model::{
    api::{API_VERSION, FederatedSpec},
    bundle,
    failure::Reason,
    fleet::Fleet,
    hook,
    hub::HubObject,
    identity::{ObjectId, ObjectKind, ResourceId, is_dns_label},
    kinds, marks,
    render::{Resource, add_rendered},
};
use serde_json::{Value, json};

use spec_file::SpecFile;

use super::{hub::Hub, member::pair, operator::Identity};
use crate::{
    files::{self, Inputs},
    hub_access::HubAccess,
    output::print,
};

/// On every chunk, so that one which a later split no longer has can be pruned.
const BUNDLE: &str = "fleetsync.dev/bundle";

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true).args(["resources", "contents", "files", "kustomize"])))]
#[command(group(clap::ArgGroup::new("where").args(["all", "clusters", "labels"])))]
#[command(group(clap::ArgGroup::new("placement").required(true).multiple(true).args(["all", "clusters", "labels", "spec"])))]
pub struct Options {
    /// The name of the federated object
    #[arg(value_parser = label)]
    name: String,
    /// Resources on the hub, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    resources: Vec<String>,
    /// Everything that a user put in the namespace on the hub
    #[arg(long)]
    contents: bool,
    #[command(flatten)]
    inputs: Inputs,
    /// Place it on every member
    #[arg(long)]
    all: bool,
    /// Place it on this member; repeat it for more
    #[arg(long = "cluster", value_name = "NAME")]
    clusters: Vec<String>,
    /// Place it on the members with this label; repeat it for more
    #[arg(long = "cluster-label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// A YAML file of further fields for the spec, such as overrides and rollout
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Also take what the resources refer to
    #[arg(long, conflicts_with_all = ["files", "kustomize", "contents"])]
    with_dependencies: bool,
    /// Copy the resources into the object as they are now, instead of following them
    #[arg(long, conflicts_with_all = ["files", "kustomize"])]
    inline: bool,
    /// Make several objects that each fit on the hub, joined by dependsOn
    #[arg(long)]
    split: bool,
    /// Add the namespace to the manifests
    #[arg(long, conflicts_with_all = ["resources", "contents"])]
    create_namespace: bool,
    /// Make a ClusterFederatedObject, so that each member decides the scope of a custom kind
    #[arg(long, conflicts_with_all = ["resources", "contents"])]
    cluster_wide: bool,
    /// The namespace of resources that name none [default: the context's, or with -f, default]
    #[arg(short, long, value_parser = label)]
    namespace: Option<String>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

fn label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("it is 1 to 63 lowercase letters, digits or inner '-'")
}

impl Options {
    fn object(&self, name: &str, namespace: Option<&str>, mut spec: Value) -> Value {
        spec["placement"] = match (self.all, self.clusters.is_empty()) {
            (true, _) => json!({"all": true}),
            (_, false) => json!({"clusters": self.clusters}),
            _ if self.labels.is_empty() => json!({}),
            _ => json!({"selector": {"matchLabels": Value::from_iter(self.labels.iter().cloned())}}),
        };
        let mut metadata = json!({"name": name});
        namespace.inspect(|namespace| metadata["namespace"] = json!(namespace));
        json!({"apiVersion": API_VERSION, "kind": kind_for(namespace).name(), "metadata": metadata, "spec": spec})
    }
}

fn kind_for(namespace: Option<&str>) -> ObjectKind {
    if namespace.is_some() { ObjectKind::Namespaced } else { ObjectKind::Cluster }
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let keys: BTreeSet<_> = options.labels.iter().map(|(key, _)| key).collect();
    ensure!(
        keys.len() == options.labels.len(),
        "--cluster-label repeats a key, and a member has one value for each: give it once"
    );
    ensure!(!options.split || options.inline || !options.inputs.is_empty(), "--split goes with -f or --inline");
    let more = options.spec.as_deref().map(SpecFile::read).transpose()?.unwrap_or_default();
    let is_placed = options.all || !options.clusters.is_empty() || !options.labels.is_empty() || more.has_placement();
    ensure!(is_placed, "give --all, --cluster or --cluster-label, or a placement in the file of --spec");
    let mut objects = if options.inputs.is_empty() { from_hub(options).await? } else { from_files(options)? };
    more.add_to(&mut objects)?;
    let mut text = String::new();
    for object in &objects {
        let decoded = HubObject::decode(kind_for(object["metadata"]["namespace"].as_str()), &object.to_string())?;
        let spec = decoded.spec.as_ref().map_err(|failure| anyhow!("{}: {failure}", decoded.id))?;
        let has_hooks = spec.manifests().any(|manifest| hook::Hook::read(&manifest).is_some());
        let hint = match (options.split, has_hooks) {
            (false, _) => "; --split does that",
            (true, true) => "; a release with hooks is split only from its CRDs, so give its chart in spec.charts",
            (true, false) => "",
        };
        ensure!(spec.manifests().len() <= 1000, "an object takes 1,000 manifests: split it into several{hint}");
        ensure!(
            spec.depends_on.len() <= 100,
            "{} would depend on more than 100 objects: divide the bundle",
            decoded.id
        );
        if let Some(failure) = files::offline_plan(&decoded, spec, &Default::default(), &Fleet::new()).defect() {
            let hint = if failure.reason == Reason::TooLarge { hint } else { "" };
            return Err(anyhow!("{}: {failure}{hint}", decoded.id));
        }
        text += &format!("---\n{}", files::to_yaml(object)?);
    }
    print(&text)
}

async fn from_hub(options: &Options) -> anyhow::Result<Vec<Value>> {
    let hub = Hub::connect(&options.hub).await?;
    let inspector = hub.inspector(&options.identity).await?;
    let namespace = options.namespace.as_ref().or(hub.namespace.as_ref()).context("name the namespace with -n")?;
    let mut entries = Vec::from_iter(options.contents.then(|| (true, json!({"contentsOf": namespace}))));
    for resource in &options.resources {
        let (word, name) = resource.split_once('/').with_context(|| format!("write {resource:?} as KIND/NAME"))?;
        let (api_version, kind, is_namespaced) = inspector.kind(word).await.map_err(anyhow::Error::msg)?;
        let mut entry = json!({"apiVersion": api_version, "kind": kind, "name": name});
        options.with_dependencies.then(|| entry["withDependencies"] = true.into());
        entries.push((is_namespaced, entry));
    }
    let own = entries.iter().all(|(is_namespaced, _)| *is_namespaced).then_some(namespace.as_str());
    for (_, entry) in entries.iter_mut().filter(|(is_namespaced, _)| *is_namespaced && own.is_none()) {
        entry["namespace"] = json!(namespace);
    }
    let object = options.object(
        &options.name,
        own,
        json!({"select": Value::from_iter(entries.into_iter().map(|(_, entry)| entry))}),
    );

    let id = ObjectId::new(kind_for(own), own, &options.name);
    let spec: Arc<FederatedSpec> = serde_json::from_value(object["spec"].clone())?;
    let selected = inspector
        .select(&id, &spec, &[], BTreeSet::new())
        .await
        .map_err(anyhow::Error::msg)?
        .map_err(|failure| anyhow!("{failure}"))?;
    eprintln!("{id} takes {} resources", selected.manifests.len());
    if !options.inline {
        return Ok(vec![object]);
    }
    let as_written = |manifest| {
        let resource = Resource::new(manifest, None).map_err(anyhow::Error::msg)?;
        let additions = selected.hub_additions.get(&resource.id).into_iter().flatten();
        Ok(resource.with_hub_additions(additions))
    };
    let resources = selected.manifests.iter().cloned().map(as_written).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(wrap(options, &resources, only_namespace(&resources)))
}

/// Gives each namespaced resource its namespace. As with kubectl, a later one replaces an earlier of the same name.
fn from_files(options: &Options) -> anyhow::Result<Vec<Value>> {
    let (mut all, namespace) = (files::resources(&options.inputs)?, options.namespace.as_deref().unwrap_or("default"));
    all.retain(|resource| {
        hook::is_never_run(&resource.body()).then(|| eprintln!("passed over the Helm hook {}", resource.id)).is_none()
    });
    ensure!(!all.is_empty(), "there is no resource in the files");
    if options.create_namespace {
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        all.insert(0, Resource::new(body, None).map_err(anyhow::Error::msg)?);
    }
    let definitions = all.iter().filter(|one| &*one.id.kind == "CustomResourceDefinition");
    let definitions: Vec<_> = definitions.map(|one| one.body()["spec"].take()).collect();
    let scope_of = |id: &ResourceId| {
        definitions
            .iter()
            .find(|spec| spec["group"] == *id.group && spec["names"]["kind"] == *id.kind)
            .map(|spec| &spec["scope"])
    };
    let mut placed = BTreeMap::new();
    for resource in &all {
        let (group, kind) = resource.id.group_kind();
        let mut body = resource.body();
        if body["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" {
            body["metadata"]["annotations"][marks::KEEP] = "true".into();
        }
        if !body["metadata"]["annotations"][hook::EVENTS].is_null() {
            body["metadata"]["annotations"][hook::HOOK_OF] = hook::WHOLE_OBJECT.into();
        }
        let is_namespaced = !kinds::is_known_cluster_scoped(group, kind)
            && scope_of(&resource.id).is_none_or(|scope| scope != "Cluster");
        body["metadata"]["namespace"] =
            json!(is_namespaced.then(|| resource.id.namespace.as_deref().unwrap_or(namespace)));
        let resource = Resource::new(body, None).map_err(anyhow::Error::msg)?;
        add_rendered(&mut placed, resource).map_err(anyhow::Error::msg)?;
    }
    let placed: Vec<_> = placed.into_values().collect();
    let mut namespace = only_namespace(&placed).filter(|_| !options.cluster_wide);
    let mut ids = all.iter().map(|one| &one.id);
    let of_unknown_scope =
        ids.find(|id| id.namespace.is_none() && !kinds::is_built_in(&id.group) && scope_of(id).is_none());
    match of_unknown_scope.filter(|_| namespace.is_some()) {
        Some(id) if options.namespace.is_some() => {
            eprintln!("{id} is taken to be namespaced; if it is not, add --cluster-wide")
        }
        // Nothing says that it has a namespace, so the members decide.
        Some(_) => namespace = None,
        None => {}
    }
    Ok(wrap(options, &placed, namespace))
}

fn only_namespace(resources: &[Resource]) -> Option<&str> {
    let namespace = resources.first()?.id.namespace.as_deref();
    namespace.filter(|only| resources.iter().all(|other| other.id.namespace.as_deref() == Some(only)))
}

/// With a `namespace` they are FederatedObjects.
fn wrap(options: &Options, resources: &[Resource], namespace: Option<&str>) -> Vec<Value> {
    let manifests = |resources: Vec<&Resource>| json!({"manifests": Value::from_iter(resources.into_iter().map(Resource::manifest))});
    if !options.split {
        return vec![options.object(&options.name, namespace, manifests(resources.iter().collect()))];
    }
    let chunks = bundle::split(&options.name, resources).into_iter().map(|chunk| {
        let mut object = options.object(&chunk.name, namespace, manifests(chunk.resources));
        object["metadata"]["labels"] = json!({BUNDLE: options.name});
        if !chunk.depends_on.is_empty() {
            object["spec"]["dependsOn"] = chunk.depends_on.iter().map(|name| json!({"name": name})).collect();
        }
        object
    });
    chunks.collect()
}
