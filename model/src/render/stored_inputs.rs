//! Finds the Secrets and ConfigMaps on the hub that one cluster's variables and chart values come from.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Variables, expand_text,
    release::{StoredInputs, Values},
};
use crate::{
    api::{Chart, FederatedSpec, SourceKind, VariablesFrom},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{ObjectId, ResourceId, is_dns_label},
    value_source::{SourceId, ValueSource, ValueSources},
};

/// Finds the mistakes that do not depend on the cluster.
pub fn check(owner: &ObjectId, spec: &FederatedSpec) -> Result<(), Failure> {
    let of_variables = spec.variables_from.iter().enumerate();
    let of_variables = of_variables.map(|(index, from)| (format!("spec.variablesFrom[{index}]"), &from.namespace));
    let of_charts = spec.charts.iter().enumerate().flat_map(|(index, chart)| {
        let (login, values) = (chart.secret_ref.iter(), chart.values_from.iter());
        let namespaces = login.map(|login| &login.namespace).chain(values.map(|from| &from.namespace));
        namespaces.map(move |namespace| (format!("spec.charts[{index}]"), namespace))
    });
    for (field, written) in of_variables.chain(of_charts).filter_map(|(field, it)| Some((field, it.as_deref()?))) {
        if owner.namespace.as_deref().is_some_and(|own| own != written) {
            return Err(Failure::invalid(field, "a FederatedObject reads only in its own namespace"));
        } else if !is_dns_label(written) {
            return Err(Failure::invalid(field, "namespace is not a valid namespace name"));
        }
    }
    let mut aliases = BTreeSet::new();
    match spec.variables_from.iter().position(|from| !aliases.insert(&from.alias)) {
        Some(index) => Err(Failure::invalid(format!("spec.variablesFrom[{index}].as"), "it is taken: choose another")),
        None => Ok(()),
    }
}

/// Whether some cluster's variables or chart values could come from `id`.
pub fn could_take_values(owner: &ObjectId, spec: &FederatedSpec, id: &ResourceId) -> bool {
    let of_variables = spec.variables_from.iter().map(|from| (from.kind, &from.name));
    let of_charts = spec.charts.iter().flat_map(|chart| &chart.values_from).map(|from| (from.kind, &from.name));
    let is_meant = |(kind, name): (SourceKind, &String)| {
        let fits = name.split_once("${").map_or(*id.name == **name, |(start, _)| id.name.starts_with(start));
        fits && id.group_kind() == ("", &format!("{kind:?}"))
    };
    owner.namespace.as_ref().is_none_or(|own| id.namespace.as_ref() == Some(own))
        && of_variables.chain(of_charts).any(is_meant)
}

/// The ConfigMaps that all clusters share. Under a rollout they are a part of the revision, so that a change goes out in stages.
pub fn staged_sources(owner: &ObjectId, spec: &FederatedSpec) -> BTreeSet<SourceId> {
    let of_variables = spec.variables_from.iter().map(|from| (from.kind, &from.namespace, &from.name));
    let of_charts =
        spec.charts.iter().flat_map(|chart| &chart.values_from).map(|from| (from.kind, &from.namespace, &from.name));
    let all = of_variables.chain(of_charts).filter(|_| spec.rollout.is_some() && check(owner, spec).is_ok());
    let shared = all.filter(|(kind, _, name)| *kind == SourceKind::ConfigMap && is_name(name));
    shared.map(|(kind, namespace, name)| source_id(owner, kind, namespace.as_deref(), name)).collect()
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

fn source_id(owner: &ObjectId, kind: SourceKind, namespace: Option<&str>, name: &str) -> SourceId {
    SourceId { kind, namespace: owner.namespace.clone().or(namespace.map(Into::into)), name: name.into() }
}

/// Looks sources up for one cluster, and notes which it has asked for.
pub struct SourceLookup<'a> {
    owner: &'a ObjectId,
    cluster: &'a Facts,
    frozen: &'a ValueSources,
    known: &'a ValueSources,
    pub asked: BTreeSet<SourceId>,
}

impl<'a> SourceLookup<'a> {
    pub fn new(owner: &'a ObjectId, cluster: &'a Facts, frozen: &'a ValueSources, known: &'a ValueSources) -> Self {
        Self { owner, cluster, frozen, known, asked: BTreeSet::new() }
    }

    fn find(&mut self, kind: SourceKind, namespace: Option<&str>, name: &str) -> Result<Arc<ValueSource>, Failure> {
        let fails = |problem| Failure::new(Reason::OverrideFailed, format!("the {kind:?} {name}: {problem}"));
        let name = expand_text(name, self.cluster).map_err(fails)?;
        if !is_name(&name) {
            return Err(fails(format!("{name} is not a valid name")));
        }
        let id = source_id(self.owner, kind, namespace, &name);
        if let Some(frozen) = self.frozen.get(&id) {
            return frozen.clone();
        }
        let found = self.known.get(&id).cloned();
        let found = found.unwrap_or_else(|| Err(Failure::new(Reason::Pending, format!("{id} is being read"))));
        self.asked.insert(id);
        found
    }

    fn required(source: Arc<ValueSource>) -> Result<Arc<ValueSource>, Failure> {
        if source.exists() { Ok(source) } else { Err(source.id.missing("is not on the hub: create it")) }
    }

    pub(super) fn variables(&mut self, all: &[VariablesFrom]) -> Variables {
        let mut find = |from: &VariablesFrom| {
            let source = self.find(from.kind, from.namespace.as_deref(), &from.name)?;
            if from.optional { Ok(source) } else { Self::required(source) }
        };
        all.iter().map(|from| (from.alias.clone(), find(from))).collect()
    }

    pub(super) fn chart_inputs(&mut self, chart: &Chart) -> Result<StoredInputs, Failure> {
        let login = chart.secret_ref.as_ref().map(|login| {
            self.find(SourceKind::Secret, login.namespace.as_deref(), &login.name).and_then(Self::required)
        });
        let mut values = Vec::new();
        for from in &chart.values_from {
            let key = from.key.as_deref().unwrap_or("values.yaml");
            let source = self.find(from.kind, from.namespace.as_deref(), &from.name)?;
            if source.bytes(key).is_some() {
                values.push(Values::Stored(source, key.into()));
            } else if !from.optional {
                return Err(Self::required(source)?.id.missing(&format!("has no key {key}: add it")));
            }
        }
        Ok(StoredInputs { values, login })
    }
}
