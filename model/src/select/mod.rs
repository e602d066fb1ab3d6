//! `select`: ordinary resources on the hub, as manifests, and their status on the way back.

mod export;
mod references;
pub mod status_back;
mod sum;

use serde_json::Value;

pub use export::{export, is_generated, is_never_content};
pub use references::references;

use crate::{
    api::{Select, Selector, Target},
    failure::Failure,
    identity::{ObjectId, split_api_version},
    render::is_dns_label,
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
    pub hub_cluster_id: Option<String>,
}

/// The reasons of a false `StatusReturned`. Their names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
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
