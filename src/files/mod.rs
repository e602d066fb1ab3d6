//! Reads manifests from files as kubectl does.

mod scalar;
mod text;
mod tree;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use fleetsync_model::{
    api::{API_VERSION, FederatedSpec},
    failure::{Failure, one_line},
    fleet::Fleet,
    identity::ObjectKind,
    object::{HubObject, MemberRecord},
    plan::{Life, Plan, Planner, Situation},
    render::Resource,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

pub use text::read_text;
use tree::{Mistake, Node};

const MAX_MEBIBYTES: usize = 32;

/// fleetsync's own kinds, out of some files.
#[derive(Default)]
pub struct Documents {
    pub objects: Vec<HubObject>,
    pub members: Vec<MemberRecord>,
}

impl Documents {
    /// A `FederatedObject` that names no namespace gets `namespace`. Other kinds are passed over, with a note.
    pub fn read(paths: &[PathBuf], namespace: &str) -> anyhow::Result<Self> {
        let mut documents = Self::default();
        for path in paths {
            let mut passed_over = 0;
            for_each_resource(path, |node, api_version, kind| match api_version.starts_with("fleetsync.dev/") {
                true => documents.add(node, api_version, kind, namespace),
                false => {
                    passed_over += 1;
                    Ok(())
                }
            })?;
            if passed_over > 0 {
                eprintln!("{}: passed over {passed_over} resources that are not of fleetsync's kinds", path.display());
            }
        }
        ensure!(!documents.objects.is_empty(), "there is no FederatedObject or ClusterFederatedObject in the files");
        Ok(documents)
    }

    /// A later document replaces an earlier one of the same name.
    fn add(&mut self, node: &Node, api_version: &str, kind: &str, namespace: &str) -> Result<(), Mistake> {
        if api_version != API_VERSION {
            return Err(node.blame(&format!("apiVersion: it must be {API_VERSION}")));
        }
        let mut value = as_applied(node.to_value());
        if !value["metadata"]["name"].is_string() {
            return Err(node.blame("metadata.name: it is missing, or is not text"));
        }
        let invalid = |failure: &Failure| node.blame(&failure.to_string());
        let unreadable = |error: serde_json::Error| {
            node.blame(&format!("metadata: {}", error.to_string().split(" at line ").next().unwrap_or_default()))
        };
        match ObjectKind::ALL.into_iter().find(|known| known.name() == kind) {
            Some(kind) => {
                let written = value["metadata"]["namespace"].as_str().filter(|written| !written.is_empty());
                value["metadata"]["namespace"] =
                    kind.is_namespaced().then(|| written.unwrap_or(namespace).to_owned()).into();
                let object = HubObject::decode(kind, &value.to_string()).map_err(unreadable)?;
                let spec = object.spec.as_ref().map_err(invalid)?;
                offline_plan(&object, spec, &Fleet::new()).defect().map(invalid).map_or(Ok(()), Err)?;
                self.objects.retain(|earlier| earlier.id != object.id);
                self.objects.push(object);
            }
            None if kind == "MemberCluster" => {
                let member = MemberRecord::decode(&value.to_string()).map_err(unreadable)?;
                member.spec.as_ref().map_err(invalid)?;
                self.members.retain(|earlier| earlier.metadata.name != member.metadata.name);
                self.members.push(member);
            }
            None => return Err(node.blame(&format!("kind: fleetsync has no kind {kind:?}"))),
        }
        Ok(())
    }
}

fn for_each_resource(
    path: &Path,
    mut take: impl FnMut(&Node, &str, &str) -> Result<(), Mistake>,
) -> anyhow::Result<()> {
    let mut visit_all = |mut nodes: Vec<Node>| {
        nodes.reverse();
        while let Some(node) = nodes.pop() {
            let text = |field| node.field(field).and_then(Node::text);
            let (Some(api_version), Some(kind)) = (text("apiVersion"), text("kind")) else {
                return Err(node.blame("this is not a resource: it needs apiVersion and kind"));
            };
            match node.field("items").and_then(Node::items).filter(|_| kind.ends_with("List")) {
                Some(items) => nodes.extend(items.iter().rev().cloned()),
                None => take(&node, api_version, kind)?,
            }
        }
        Ok(())
    };
    tree::parse(read_text(path, MAX_MEBIBYTES)?.trim_start_matches('\u{feff}'))
        .and_then(&mut visit_all)
        .map_err(|Mistake { line, problem }| anyhow!("{}:{line}: {}", path.display(), one_line(&problem, 1024)))
}

/// The resources of any kind in some files, checked as manifests.
pub fn resources(paths: &[PathBuf]) -> anyhow::Result<Vec<Resource>> {
    let mut all = Vec::new();
    for path in paths {
        for_each_resource(path, |node, _, _| {
            all.push(Resource::new(node.to_value(), None).map_err(|problem| node.blame(&problem))?);
            Ok(())
        })?;
    }
    Ok(all)
}

/// With no hub, nothing is selected.
pub fn offline_plan(object: &HubObject, spec: &Arc<FederatedSpec>, fleet: &Fleet) -> Plan {
    let situation = Situation { fleet, life: Life::Living, stored: &object.status, now: Timestamp::now() };
    Planner::new(&object.id, spec.clone(), Ok(&Default::default())).plan(situation)
}

/// As in an apply, only the spec and the author's metadata count.
fn as_applied(mut resource: Value) -> Value {
    resource["status"].take();
    for fields in ["/metadata", "/spec"] {
        if let Some(Value::Object(fields)) = resource.pointer_mut(fields) {
            fields.retain(|key, field| !field.is_null() && key != "deletionTimestamp");
        }
    }
    resource
}
