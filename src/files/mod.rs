//! Reads manifests from files as kubectl does.

mod dialect;
mod inputs;
mod scalar;
mod text;
mod tree;
mod writer;

use std::sync::Arc;

use anyhow::anyhow;
use fleetsync_model::{
    api::{API_VERSION, FederatedSpec},
    failure::{Failure, one_line},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    identity::ObjectKind,
    plan::{Plan, Planner, Situation},
    render::Resource,
    select::{Selected, StandIns},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value};

pub use inputs::Inputs;
pub use text::read_text;
use tree::{Mistake, Node};
pub use writer::to_yaml;

const MAX_MEBIBYTES: usize = 32;

/// What some files hold.
#[derive(Default)]
pub struct Documents {
    pub objects: Vec<HubObject>,
    pub members: Vec<MemberRecord>,
    /// The resources of other kinds, which an object may select.
    pub others: StandIns,
    /// All of them, as they were written.
    pub manifests: Vec<Value>,
}

/// Where a resource is written, or where a file cannot be read.
pub struct Source {
    pub file: String,
    place: Place,
}

enum Place {
    Resource(Node, Value),
    Line(usize),
}

impl Source {
    pub fn resource(&self) -> Option<&Value> {
        if let Place::Resource(_, value) = &self.place { Some(value) } else { None }
    }

    /// `problem` may start with a field's path.
    pub fn line_of(&self, problem: &str) -> usize {
        match &self.place {
            Place::Resource(node, _) => node.blame(problem).line,
            Place::Line(line) => *line,
        }
    }
}

impl Documents {
    /// A namespaced resource that names no namespace gets `namespace`.
    pub fn read(inputs: &Inputs, namespace: &str) -> anyhow::Result<Self> {
        let mut documents = Self::default();
        for_each_resource(inputs, |node, value| documents.take(node, value, namespace))?;
        Ok(documents)
    }

    /// The same, but it goes on past a resource that it cannot take. `seen` gets each, with what is wrong with it.
    pub fn read_all(
        inputs: &Inputs,
        namespace: &str,
        mut seen: impl FnMut(Source, Option<String>),
    ) -> anyhow::Result<Self> {
        let mut documents = Self::default();
        inputs.for_each(|name, text| {
            let mut take = |node: &Node, value: Value| {
                let problem = documents.take(node, value.clone(), namespace).err().map(|mistake| mistake.problem);
                seen(Source { file: name.into(), place: Place::Resource(node.clone(), value) }, problem);
                Ok(())
            };
            if let Err(Mistake { line, problem }) = tree::parse(text, |document| visit(&document, None, &mut take)) {
                seen(Source { file: name.into(), place: Place::Line(line) }, Some(problem));
            }
            Ok(())
        })?;
        Ok(documents)
    }

    /// The same for manifests that another process has read.
    pub fn of(manifests: Vec<Value>, namespace: &str) -> anyhow::Result<Self> {
        let mut documents = Self::default();
        for (index, manifest) in manifests.iter().enumerate() {
            let mut take = |node: &Node, value| documents.take(node, value, namespace);
            parse(&format!("manifests[{index}]"), &to_yaml(manifest)?, |document| visit(&document, None, &mut take))?;
        }
        Ok(documents)
    }

    fn take(&mut self, node: &Node, value: Value, namespace: &str) -> Result<(), Mistake> {
        self.manifests.push(value.clone());
        if value["apiVersion"].as_str().is_some_and(|version| version.starts_with("fleetsync.dev/")) {
            return self.add(node, value, namespace);
        }
        // One that is no valid manifest, such as a Kustomization with no name, cannot be selected either.
        Resource::new(value, None).iter().for_each(|resource| self.others.add(resource, namespace));
        Ok(())
    }

    /// A later document replaces an earlier one of the same name.
    fn add(&mut self, node: &Node, value: Value, namespace: &str) -> Result<(), Mistake> {
        if value["apiVersion"] != API_VERSION {
            return Err(node.blame(&format!("apiVersion: it must be {API_VERSION}")));
        }
        let (kind, mut value) = (value["kind"].as_str().unwrap_or_default().to_owned(), as_applied(value));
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
                offline_plan(&object, spec, &Selected::default(), &Fleet::new())
                    .defect()
                    .map(invalid)
                    .map_or(Ok(()), Err)?;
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

fn for_each_resource(inputs: &Inputs, mut take: impl FnMut(&Node, Value) -> Result<(), Mistake>) -> anyhow::Result<()> {
    inputs.for_each(|name, text| parse(name, text, |document| visit(&document, None, &mut take)))
}

fn parse(name: &str, text: &str, take: impl FnMut(Node) -> Result<(), Mistake>) -> anyhow::Result<()> {
    tree::parse(text, take).map_err(|Mistake { line, problem }| anyhow!("{name}:{line}: {}", one_line(&problem, 1024)))
}

/// The resources in one file, unchecked.
pub fn manifests(name: &str, content: &[u8]) -> anyhow::Result<Vec<Value>> {
    let (text, mut all) = (text::read_from(content, name, MAX_MEBIBYTES)?, Vec::new());
    let mut take = |_: &Node, manifest| {
        all.push(manifest);
        Ok(())
    };
    parse(name, &text, |document| visit(&document, None, &mut take)).map(|()| all)
}

fn one_map(text: &str) -> Result<Map<String, Value>, Mistake> {
    let mut found = None;
    tree::parse(text, |document| match (document.to_value(), &found) {
        (Value::Object(fields), None) => {
            found = Some(fields);
            Ok(())
        }
        _ => Err(document.blame("the file must hold one map, and no more")),
    })?;
    Ok(found.unwrap_or_default())
}

/// A file that holds one map, or nothing.
pub fn fields(name: &str, text: &str) -> anyhow::Result<Map<String, Value>> {
    one_map(text).map_err(|Mistake { line, problem }| anyhow!("{name}:{line}: {}", one_line(&problem, 1024)))
}

/// The same for chart values. They may be a Secret's, so no error quotes them.
pub fn values(name: &str, content: &[u8]) -> anyhow::Result<Value> {
    let fields = one_map(&text::read_from(content, name, MAX_MEBIBYTES)?);
    fields.map(Value::Object).map_err(|Mistake { line, .. }| anyhow!("{name} is not one YAML map: correct line {line}"))
}

/// `implied` is the `apiVersion` and the kind that a typed list, such as a `ConfigMapList`, gives its items.
fn visit(
    node: &Node,
    implied: Option<(&str, &str)>,
    take: &mut impl FnMut(&Node, Value) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    let text = |field| node.field(field).and_then(Node::text).filter(|text| !text.is_empty());
    let (api_version, kind) = match (text("apiVersion"), text("kind"), implied) {
        (Some(api_version), Some(kind), _) | (None, None, Some((api_version, kind))) => (api_version, kind),
        _ => return Err(node.blame("this is not a resource: it needs apiVersion and kind")),
    };
    let items = node.field("items").and_then(|items| items.items().or(items.is_null().then_some(&[])));
    if let Some((items, item_kind)) = items.zip(kind.strip_suffix("List")) {
        let implied = (!item_kind.is_empty()).then_some((api_version, item_kind));
        return items.iter().try_for_each(|item| visit(item, implied, take));
    }
    let Value::Object(mut fields) = node.to_value() else {
        return Err(node.blame("this is not a resource: it must be a map"));
    };
    fields.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    take(node, fields.into())
}

/// The resources of any kind in some files, checked as manifests.
pub fn resources(inputs: &Inputs) -> anyhow::Result<Vec<Resource>> {
    let mut all = Vec::new();
    for_each_resource(inputs, |node, value| {
        all.push(Resource::new(value, None).map_err(|problem| node.blame(&problem))?);
        Ok(())
    })?;
    Ok(all)
}

pub fn offline_plan(object: &HubObject, spec: &Arc<FederatedSpec>, selected: &Selected, fleet: &Fleet) -> Plan {
    let situation = Situation::new(fleet, &object.status, Timestamp::now());
    Planner::new(&object.id, spec.clone(), Ok(selected)).plan(situation)
}

/// As in an apply, only the spec and the author's metadata count.
pub fn as_applied(mut resource: Value) -> Value {
    resource["status"].take();
    for fields in ["/metadata", "/spec"] {
        if let Some(Value::Object(fields)) = resource.pointer_mut(fields) {
            fields.retain(|key, field| !field.is_null() && key != "deletionTimestamp");
        }
    }
    resource
}
