//! FederatedTypeConfigs, and the kinds that follow from them.

use std::sync::Arc;

use derive_more::AsRef;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Settings,
    api::{ApiResource, Scope, Switch, TypeConfigSpec, TypeConfigStatus},
};
use crate::{
    hub::Metadata,
    identity::{ForeignKind, ObjectId, ObjectKind, ResourceId, is_dns_label},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FederatedType {
    pub federated: ApiResource,
    pub target: ApiResource,
    pub collection: Collection,
}

/// Where the copies' status goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Collection {
    Off,
    /// Into `remoteStatus`.
    Raw,
    /// Into an object of this kind.
    Separate(ApiResource),
}

impl FederatedType {
    pub fn object_kind(&self) -> ObjectKind {
        let ApiResource { group, version, kind: name, plural_name: plural, scope } = self.federated.clone();
        let (is_namespaced, settings) = (scope == Scope::Namespaced, serde_json::json!(self).to_string());
        let finalizer = super::FINALIZER;
        ObjectKind::Foreign(ForeignKind { group, version, name, plural, is_namespaced, finalizer, settings }.into())
    }

    /// `None` for a native kind.
    pub fn of(kind: &ObjectKind) -> Option<Self> {
        if let ObjectKind::Foreign(kind) = kind { serde_json::from_str(&kind.settings).ok() } else { None }
    }

    pub fn is_namespace(&self) -> bool {
        (&*self.target.group, &*self.target.kind) == ("", "Namespace")
    }

    /// The one resource that an object of this kind stands for.
    pub fn resource(&self, object: &ObjectId) -> ResourceId {
        let namespace = object.namespace.as_deref().filter(|_| self.target.scope == Scope::Namespaced);
        ResourceId::new(&self.target.group, &self.target.kind, namespace, &object.name)
    }

    /// The reverse.
    pub fn object(&self, copy: &ResourceId) -> ObjectId {
        let namespace = if self.is_namespace() { Some(copy.name.clone()) } else { copy.namespace.clone() };
        ObjectId::new(self.object_kind(), namespace.as_deref(), &copy.name)
    }
}

#[derive(Clone, Debug, AsRef)]
pub struct TypeConfig {
    #[as_ref]
    pub metadata: Metadata,
    pub spec: Result<TypeConfigSpec, String>,
    pub status: TypeConfigStatus,
}

fn checked(name: &str, mut spec: TypeConfigSpec) -> Result<TypeConfigSpec, String> {
    let TypeConfigSpec { target_type: target, federated_type: federated, status_type, .. } = &mut spec;
    if target.group.is_empty() {
        target.group = name.split_once('.').map_or("", |(_, group)| group).into();
    }
    let is_valid = |kind: &ApiResource| {
        let words = [&kind.version, &kind.plural_name, &kind.kind.to_lowercase()];
        words.iter().all(|word| is_dns_label(word)) && kind.group.split_terminator('.').all(is_dns_label)
    };
    let scope = if target.qualified_name() == "namespaces" { Scope::Namespaced } else { target.scope };
    if name != target.qualified_name() {
        Err(format!("its name must be {}", target.qualified_name()))
    } else if ![&*target, &*federated].into_iter().chain(&*status_type).all(is_valid) {
        Err("a group, version, kind or pluralName in it is not a valid name".into())
    } else if federated.scope != scope {
        Err(format!("spec.federatedType.scope must be {scope:?}"))
    } else {
        Ok(spec)
    }
}

impl TypeConfig {
    pub fn decode(json: &str) -> serde_json::Result<Self> {
        let (metadata, whole) = (Metadata::decode(json)?, serde_json::from_str::<Value>(json).unwrap_or_default());
        let spec = serde_path_to_error::deserialize(&whole["spec"]).map_err(|error| format!("spec.{error}"));
        let spec = spec.and_then(|spec| checked(&metadata.name, spec));
        Ok(Self { metadata, spec, status: TypeConfigStatus::deserialize(&whole["status"]).unwrap_or_default() })
    }

    /// The kind as it is declared, whether it runs or not.
    pub fn declared(&self) -> Option<FederatedType> {
        let spec = self.spec.as_ref().ok()?;
        Some(FederatedType {
            federated: spec.federated_type.clone(),
            target: spec.target_type.clone(),
            collection: Collection::Off,
        })
    }

    /// The kind to run, or why there is none. `knows_namespaces` says that the FederatedNamespaces have been listed.
    pub fn running(&self, settings: &Settings, knows_namespaces: bool) -> Result<Arc<FederatedType>, String> {
        let spec = self.spec.as_ref()?;
        let obstacle = match spec.target_type.scope {
            _ if self.metadata.deletion_timestamp.is_some() => Some("it is being deleted"),
            _ if spec.propagation == Switch::Disabled => Some("its propagation is disabled"),
            Scope::Cluster if settings.scope == Scope::Namespaced => {
                Some("it is cluster-scoped, and the KubeFedConfig is not")
            }
            Scope::Namespaced if !knows_namespaces => Some("it needs the FederatedTypeConfig `namespaces` and its CRD"),
            _ => None,
        };
        obstacle.map_or(Ok(()), Err)?;
        let collection = match &spec.status_type {
            _ if spec.status_collection != Some(Switch::Enabled) => Collection::Off,
            _ if settings.collects_raw_status => Collection::Raw,
            Some(kind) if self.metadata.name == "services" => Collection::Separate(kind.clone()),
            _ => Collection::Off,
        };
        Ok(FederatedType { federated: spec.federated_type.clone(), target: spec.target_type.clone(), collection }
            .into())
    }

    pub fn status_for(&self, running: Option<&FederatedType>) -> TypeConfigStatus {
        let word = |runs| if runs { "Running" } else { "NotRunning" }.into();
        TypeConfigStatus {
            observed_generation: self.metadata.generation,
            propagation_controller: word(running.is_some()),
            status_controller: word(running.is_some_and(|kind| matches!(kind.collection, Collection::Separate(_)))),
        }
    }
}
