//! A `Federated<Kind>` as a native object that puts the same resource on the same clusters.

use serde_json::{Value, json};

use super::{
    Limit, MANAGED, Object, PlanInputs,
    api::{Placement, Scope},
    overrides, plan,
};
use crate::{
    api::{self, API_VERSION, Adopt},
    fleet::Fleet,
    hub::HubObject,
    identity::ObjectKind,
    intent::Intent,
    plan::{Planner, Situation},
    render::Resource,
    select::Selected,
};

/// On a native object or member: the KubeFed object that it was made from.
pub const ORIGIN: &str = "fleetsync.dev/converted-from";

pub struct Conversion {
    pub manifest: Value,
    /// What stops being followed.
    pub notes: Vec<&'static str>,
}

/// A placement by labels, if the object's and its namespace's both are.
fn selector(object: &Object, own: &Placement, inputs: &PlanInputs<'_>) -> Option<Value> {
    let outer = match &inputs.limit {
        Limit::Within(outer) if object.kind.target.scope == Scope::Namespaced => Some(Result::as_ref(outer).ok()?),
        _ => None,
    };
    let mut both = api::Selector::default();
    for placement in [own].into_iter().chain(outer) {
        let selector = placement.cluster_selector.as_ref().filter(|_| placement.clusters.is_none())?.checked().ok()?;
        both.match_labels.extend(selector.match_labels);
        both.match_expressions.extend(selector.match_expressions);
    }
    Some(if both == api::Selector::default() { json!({"all": true}) } else { json!({"selector": both}) })
}

fn unlabelled(mut body: Value) -> Value {
    body.pointer_mut("/metadata/labels").and_then(Value::as_object_mut).map(|labels| labels.remove(MANAGED));
    body
}

/// `members` is the native fleet, with the KubeFedClusters in it. An error says why the object is left as it is.
pub fn convert(
    hub_object: &HubObject,
    object: &Object,
    inputs: &PlanInputs<'_>,
    members: &Fleet,
) -> Result<Conversion, String> {
    let theirs = plan(hub_object, object, inputs);
    let spec = object.spec.as_ref().map_err(ToString::to_string)?;
    // AlreadyExists is what it says of a copy that an earlier, unfinished conversion has taken.
    let is_propagated = object.status.observed_generation == hub_object.metadata.generation
        && object.status.clusters.iter().all(|entry| ["", "AlreadyExists"].contains(&entry.status.as_str()))
        && object.status.conditions.iter().any(|condition| ["", "CheckClusters"].contains(&condition.reason.as_str()));
    if hub_object.is_deleting() || !is_propagated || theirs.halt.is_some() {
        return Err("its Propagation condition is not True, or it is being deleted: settle that first".into());
    }
    let mut reached = Intent::of(&hub_object.status).clusters.into_iter();
    if let Some(name) = reached.find(|name| inputs.fleet.contains_key(name) && !theirs.selected.contains_key(name)) {
        return Err(format!("{name} may hold a copy and is not selected: let that cluster catch up, or unjoin it"));
    }
    let options = object.delete_options.as_ref().ok_or("its kubefed.io/deleteoption is malformed: correct it")?;

    let id = object.kind.resource(&hub_object.id);
    let base = super::copy::base(&object.kind, &id, spec.template.as_ref())?;
    let (mut rules, mut expected) = (Vec::new(), Vec::new());
    for entry in spec.overrides.iter().flatten().filter(|entry| inputs.fleet.contains_key(entry.cluster_name.as_str()))
    {
        let mut body = base.clone();
        let strict = entry.cluster_overrides.iter().map(|operation| overrides::apply(&mut body, operation));
        let strict = strict.collect::<Result<Vec<_>, _>>().map_err(|problem| format!("spec.overrides: {problem}"))?;
        rules.extend(strict.chunks(100).map(|chunk| json!({"clusters": [entry.cluster_name], "jsonPatch": chunk})));
        if body["metadata"]["labels"][MANAGED].is_string() {
            rules.push(json!({"clusters": [entry.cluster_name], "merge": {"metadata": {"labels": {MANAGED: null}}}}));
        }
        expected.push((entry.cluster_name.as_str(), unlabelled(body)));
    }

    let kind = if id.namespace.is_some() { ObjectKind::Namespaced } else { ObjectKind::Cluster };
    // Two groups may each have a federated kind of this name.
    let (group, mut names) = (&object.kind.federated.group, super::mirror::version_names(&hub_object.id, object));
    let name = names.swap_remove(if group == super::TYPES_GROUP { 0 } else { names.len() - 1 });
    let mut manifest = json!({
        "apiVersion": API_VERSION,
        "kind": kind.name(),
        "metadata": {"name": name, "annotations": {ORIGIN: format!("{group}/{}", hub_object.id)}},
        "spec": {"manifests": [unlabelled(base.clone())], "overrides": rules, "apply": {"adopt": Adopt::KubeFed}},
    });
    id.namespace.iter().for_each(|namespace| manifest["metadata"]["namespace"] = json!(namespace));
    let settings = [
        (["apply", "ignore"], json!(spec.retain_replicas.then(|| json!([{"paths": ["/spec/replicas"]}])))),
        (["deletion", "policy"], json!(object.orphans.then_some("Orphan"))),
        (["deletion", "propagationPolicy"], json!(options.propagation_policy)),
        (["deletion", "gracePeriodSeconds"], json!(options.grace_period_seconds)),
    ];
    for ([section, field], value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
        manifest["spec"][section][field] = value;
    }

    let mut notes = Vec::from_iter(
        inputs.preference_for(object).map(|_| "its replicas stay as they are now; see placement.divideReplicas"),
    );
    let by_name = json!({"clusters": Vec::from_iter(theirs.selected.keys())});
    for placement in selector(object, &spec.placement, inputs).into_iter().chain([by_name]) {
        manifest["spec"]["placement"] = placement;
        let native = HubObject::decode(kind.clone(), &manifest.to_string()).map_err(|error| error.to_string())?;
        let situation = Situation::new(members, &native.status, Default::default());
        let ours = Planner::new(
            &native.id,
            native.spec.clone().map_err(|failure| failure.to_string())?,
            Ok(&Selected::default()),
        )
        .plan(situation);
        ours.halt.map_or(Ok(()), |failure| Err(format!("as a native object: {failure}")))?;
        if !ours.selected.keys().eq(theirs.selected.keys()) {
            continue;
        }
        for (cluster, rendered) in ours.selected {
            let body = expected.iter().find(|(name, _)| *name == cluster.as_str()).map_or(&base, |(_, body)| body);
            if *rendered.map_err(|failure| format!("as a native object: {failure}"))?
                != [Resource::new(unlabelled(body.clone()), None)?.into()]
            {
                return Err(format!(
                    "a native override would give {cluster} something else, as `${{cluster.name}}` in a value does"
                ));
            }
        }
        if spec.placement.clusters.is_none() && manifest["spec"]["placement"]["clusters"].is_array() {
            notes.push("its clusters are named, since no selector would choose the same ones");
        }
        return Ok(Conversion { manifest, notes });
    }
    Err("a MemberCluster that it needs is missing or tainted".into())
}
