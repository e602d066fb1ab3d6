//! `select`: ordinary resources on the hub, as manifests, and their status on the way back.

mod authorship;
mod export;
mod job_status;
mod references;
mod stand_ins;
pub mod status_back;
pub mod status_writes;
mod sum;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use authorship::hub_additions;
pub use export::{export, is_generated, is_never_content};
pub use references::references;
pub use stand_ins::StandIns;

use crate::{
    api::{Select, Selector, Target},
    failure::Failure,
    hub::HubObject,
    identity::{ObjectId, ResourceId, is_dns_label, split_api_version},
    kinds,
    render::{HubAddition, Template},
};

pub const MAX_RESOURCES: usize = 1000;
pub const MAX_MEBIBYTES: usize = 3;

/// What an object's `select` comes to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selected {
    /// In the order of their ids.
    pub manifests: Vec<Value>,
    /// What may be selected and could not be read, or is referred to and missing.
    pub retained: Vec<Target>,
    /// The parts of the manifests that no user wrote.
    pub hub_additions: BTreeMap<ResourceId, Vec<HubAddition>>,
    /// Resources that were sent, and that turn out to be the hub's own. Their copies are orphaned, not deleted.
    pub to_orphan: BTreeSet<ResourceId>,
    /// Secrets that only earlier revisions name, as they are on the hub now. `None` if one is not there.
    pub earlier_secrets: BTreeMap<ResourceId, Option<Value>>,
    pub hub_cluster_id: Option<String>,
}

/// The reasons of a false `StatusReturned`. Their names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusBackProblem {
    Conflict,
    NotSummable,
    Rejected,
}

/// One entry of `select`, checked.
#[derive(Clone, Debug, PartialEq)]
pub enum Request<'a> {
    Named(Kind<'a>, &'a str),
    Labelled(Kind<'a>, &'a Selector),
    ContentsOf(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub name: &'a str,
    pub namespace: Option<&'a str>,
}

pub fn request<'a>(owner: &'a ObjectId, index: usize, entry: &'a Select) -> Result<Request<'a>, Failure> {
    let invalid = |problem: &str| Failure::invalid(format!("spec.select[{index}]"), problem);
    let written = entry.contents_of.as_deref().or(entry.namespace.as_deref());
    let own = owner.namespace.as_deref();
    if own.zip(written).is_some_and(|(own, written)| own != written) {
        return Err(invalid("a FederatedObject selects only in its own namespace"));
    }
    if !written.is_none_or(is_dns_label) {
        return Err(invalid("that is not the name of a namespace"));
    }
    let kind = entry.api_version.as_deref().map(split_api_version).zip(entry.kind.as_deref());
    let kind = kind.map(|((group, version), name)| Kind { group, version, name, namespace: own.or(written) });
    match (kind, &entry.name, &entry.selector, &entry.contents_of) {
        (Some(kind), Some(name), None, None) => Ok(Request::Named(kind, name)),
        (Some(kind), None, Some(selector), None) => {
            selector.check().map(|()| Request::Labelled(kind, selector)).map_err(invalid)
        }
        (None, None, None, Some(namespace)) => Ok(Request::ContentsOf(namespace)),
        _ => Err(invalid("give apiVersion and kind with a name or a selector, or give contentsOf alone")),
    }
}

/// Whether `object` selects `id`, or could after an edit of that resource alone.
pub fn could_select_after_edit(object: &HubObject, id: &ResourceId) -> bool {
    let mut entries = object.spec.iter().flat_map(|spec| spec.select.iter().enumerate());
    let is_in = |namespace: Option<&str>| namespace.is_none() || namespace == id.namespace.as_deref();
    entries.any(|(index, entry)| match request(&object.id, index, entry) {
        _ if object.status.inventory.contains(id) => true,
        Ok(Request::Named(kind, name)) => {
            id.group_kind() == (kind.group, kind.name) && *id.name == *name && is_in(kind.namespace)
        }
        Ok(Request::Labelled(kind, _)) => id.group_kind() == (kind.group, kind.name) && is_in(kind.namespace),
        Ok(Request::ContentsOf(namespace)) => is_in(Some(namespace)),
        Err(_) => false,
    })
}

/// How the selection that a status speaks of stands to one that has just been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectionState {
    Current,
    Stale,
    /// The reader may not see all that the operator does.
    Unknown,
}

pub fn selection_state(object: &HubObject, now: &Selected) -> SelectionState {
    let status = &object.status;
    let is_recorded = |manifests: &[Value]| {
        let template =
            object.spec.as_ref().ok().and_then(|spec| Template::new(&object.id, spec.clone(), manifests).ok());
        template.map(|template| template.revision).as_ref()
            == status.spec_revision.as_ref().or(status.revision.as_ref())
    };
    // `contentsOf` passes over the kinds that its reader may not read, and the operator may have fewer rights.
    let takes_contents = object.spec.iter().flat_map(|spec| &spec.select).any(|entry| entry.contents_of.is_some());
    let is_of_a_sent_kind = |manifest: &&Value| status.inventory.iter().any(|id| manifest["kind"] == *id.kind);
    let of_sent_kinds = || Vec::from_iter(now.manifests.iter().filter(is_of_a_sent_kind).cloned());
    let mut unread_kinds = now.retained.iter().filter(|target| target.name.is_none() && target.group.is_some());
    if is_recorded(&now.manifests) {
        SelectionState::Current
    } else if (takes_contents && is_recorded(&of_sent_kinds()))
        || unread_kinds.any(|kind| status.inventory.iter().any(|id| kind.matches(id)))
    {
        SelectionState::Unknown
    } else {
        SelectionState::Stale
    }
}

/// Whether the `select` of `object` could find `id`, or something that `id` holds. Only a read of the hub can tell.
pub fn could_find_copy(object: &HubObject, id: &ResourceId) -> bool {
    let is_crd = kinds::is_container(id) && !id.is_namespace();
    let namespace = if id.is_namespace() { Some(&*id.name) } else { id.namespace.as_deref() };
    let finds = |(index, entry): (usize, &Select)| {
        let (kind, name) = match request(&object.id, index, entry) {
            Ok(Request::Named(kind, name)) => (kind, Some(name)),
            Ok(Request::Labelled(kind, _)) => (kind, None),
            Ok(Request::ContentsOf(contents)) => return is_crd || namespace == Some(contents),
            Err(_) => return false,
        };
        let is_near = kind.namespace.is_none() || kind.namespace == namespace;
        let is_it = id.group_kind() == (kind.group, kind.name) && name.is_none_or(|name| name == &*id.name);
        let defines_it = is_crd && id.name.split_once('.').is_some_and(|(_, group)| group == kind.group);
        // A cluster-scoped kind is found whatever namespace the entry gives.
        (is_it && (is_near || id.namespace.is_none()))
            || (is_near && (id.is_namespace() || (entry.with_dependencies && id.group.is_empty())))
            || defines_it
    };
    !object.is_deleting() && object.spec.iter().flat_map(|spec| spec.select.iter().enumerate()).any(finds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_removal_reads_only_the_selections_that_could_find_its_copy() {
        let named = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "a", "name": "web"});
        let with_dependencies = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "a", "name": "web", "withDependencies": true});
        let widgets =
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": {"matchLabels": {"a": "b"}}});
        let ids = [
            ResourceId::new("apps", "Deployment", Some("a"), "web"),
            ResourceId::new("apps", "Deployment", Some("b"), "web"),
            ResourceId::new("", "Secret", Some("a"), "login"),
            ResourceId::new("", "Namespace", None, "a"),
            ResourceId::new("", "Namespace", None, "b"),
            ResourceId::new("apiextensions.k8s.io", "CustomResourceDefinition", None, "widgets.example.com"),
        ];
        for (entry, expected) in [
            (named, "x..x.."),
            (with_dependencies, "x.xx.."),
            (json!({"contentsOf": "a"}), "x.xx.x"),
            (widgets, "...xxx"),
        ] {
            let object = json!({"metadata": {}, "spec": {"placement": {"all": true}, "select": [entry]}});
            let object = HubObject::decode(crate::identity::ObjectKind::Cluster, &object.to_string()).unwrap();
            let found = String::from_iter(ids.iter().map(|id| if could_find_copy(&object, id) { 'x' } else { '.' }));
            assert_eq!(found, expected, "{entry}");
        }
    }
}
