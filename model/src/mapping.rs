//! Where a member's names differ from the hub's, an order is translated on its way there, and its report on the way back.
//!
//! The hub's records keep the hub's names. The names that `namespaceTemplate` gives are stored data: never change their form.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    api::JobRun,
    failure::{Failure, Reason},
    fleet::NamespaceTemplate,
    identity::{Digest, HubId, ResourceId},
    marks::HUB_LABEL,
    order::{Order, renamed},
    pointer,
    render::Resource,
};

/// On a mapped namespace: what it is called on its hub.
const SOURCE: &str = "fleetsync.dev/source-namespace";
const MAX_NAME: usize = 63;
const HASH_DIGITS: usize = 16;

/// Drops the namespace of the resources that the member holds at cluster scope, as kubectl does. `None` if none has one.
///
/// An id that would collide with another keeps its namespace. There it is nothing that could be written or deleted.
pub fn without_namespaces(order: &Order, is_cluster_scoped: impl Fn(&ResourceId) -> bool) -> Option<Order> {
    let mut taken: BTreeSet<_> = order.apply.iter().map(|resource| resource.id.clone()).collect();
    let mut moves = BTreeMap::new();
    let mut find = |id: &ResourceId, taken: &mut BTreeSet<_>| {
        let moved = id.in_namespace(None);
        if id.namespace.is_some() && is_cluster_scoped(id) && taken.insert(moved.clone()) {
            moves.insert(id.clone(), moved);
        }
    };
    order.apply.iter().for_each(|resource| find(&resource.id, &mut taken));
    let wanted = taken.clone();
    taken.extend(order.remove.iter().map(|(id, _)| id.clone()));
    order.remove.iter().for_each(|(id, _)| find(id, &mut taken));
    if moves.is_empty() {
        return None;
    }
    let mut order = order.clone();
    let unscoped = |resource: &Arc<Resource>| {
        let Some(id) = moves.get(&resource.id) else { return resource.clone() };
        let mut body = resource.body();
        pointer::remove(&mut body, "/metadata/namespace");
        resource.moved(id.clone(), body).into()
    };
    order.apply = order.apply.iter().map(unscoped).collect();
    order
        .releases
        .iter_mut()
        .for_each(|releases| releases.departing = releases.departing.iter().map(unscoped).collect());
    for (id, _) in &mut order.remove {
        // A manifest that has gained a namespace still means the same copy, so its earlier id must not reach that.
        if wanted.contains(id) {
            let alias = id.in_namespace(Some(""));
            order.sources.cluster_scoped.insert(alias.clone(), std::mem::replace(id, alias));
        } else if let Some(moved) = moves.get(id) {
            *id = moved.clone();
        }
    }
    order.sources.cluster_scoped.extend(moves.into_iter().map(|(before, now)| (now, before)));
    Some(order)
}

/// The namespace that `id` is, or is in.
pub fn namespace_of(id: &ResourceId) -> Option<&Arc<str>> {
    if id.is_namespace() { Some(&id.name) } else { id.namespace.as_ref() }
}

fn move_subject(subject: &mut Value, from: &str, to: &str) {
    if subject["namespace"] == from {
        subject["namespace"] = to.into();
    }
    let mut parts: Vec<_> = subject["name"].as_str().unwrap_or_default().split(':').collect();
    if let ["system", "serviceaccount" | "serviceaccounts", namespace, ..] = &mut parts[..]
        && *namespace == from
    {
        *namespace = to;
        subject["name"] = parts.join(":").into();
    }
}

impl NamespaceTemplate {
    pub fn name(&self, source: &str) -> Arc<str> {
        let name = self.0.replace("${namespace}", source);
        if name.len() <= MAX_NAME {
            return name.into();
        }
        let start = &name[..name.floor_char_boundary(MAX_NAME - HASH_DIGITS - 1)];
        format!("{start}-{}", &Digest::of(&json!(name)).to_string()[..HASH_DIGITS]).into()
    }

    pub fn id(&self, id: &ResourceId) -> ResourceId {
        renamed(id, |namespace| self.name(namespace))
    }

    pub fn resource(&self, resource: &Resource) -> Resource {
        let (id, mut body) = (self.id(&resource.id), resource.body());
        if id.is_namespace() {
            body["metadata"]["name"] = json!(id.name);
            body["metadata"]["annotations"][SOURCE] = json!(resource.id.name);
        } else if id.namespace.is_some() {
            body["metadata"]["namespace"] = json!(id.namespace);
        }
        // Left as they are, these would give the role to whoever has the hub's name on the member.
        if let (("rbac.authorization.k8s.io", "RoleBinding"), Some(Value::Array(subjects))) =
            (id.group_kind(), body.get_mut("subjects"))
        {
            let [from, to] = [&resource.id, &id].map(|id| id.namespace.as_deref().unwrap_or_default());
            subjects.iter_mut().for_each(|subject| move_subject(subject, from, to));
        }
        resource.moved(id, body)
    }

    pub fn order(&self, order: &Order) -> Order {
        let mut order = order.clone();
        let sources = order.resources().filter_map(namespace_of).map(|source| (self.name(source), source.clone()));
        order.sources.namespaces = sources.collect();
        for resources in [&mut order.apply].into_iter().chain(order.releases.as_mut().map(|it| &mut it.departing)) {
            *resources = resources.iter().map(|resource| self.resource(resource).into()).collect();
        }
        order.remove.iter_mut().for_each(|(id, _)| *id = self.id(id));
        let runs = order.jobs.iter().map(|run| JobRun { resource: self.id(&run.resource), ..run.clone() });
        order.jobs = Vec::from_iter(runs).into();

        let policy = Arc::make_mut(&mut order.policy);
        policy.account.iter_mut().for_each(|account| account.namespace = self.name(&account.namespace));
        let ignored = policy.apply.ignore.iter_mut().filter_map(|rule| rule.target.as_mut());
        let disposed = policy.deletion.keep.iter_mut().chain(&mut policy.deletion.also_delete);
        for target in ignored.chain(&mut policy.apply.recreate).chain(disposed) {
            let is_namespace = target.kind.as_deref() == Some("Namespace");
            let name = if is_namespace { &mut target.name } else { &mut target.namespace };
            *name = name.as_deref().map(|name| self.name(name).to_string());
        }
        order
    }
}

pub fn record_source(namespace: &mut Value, source: &str) {
    namespace["metadata"]["annotations"][SOURCE] = source.into();
}

/// Whether `wanted` may be written into `namespace`, which is to stand for this hub's `source`.
pub fn check_source(wanted: &ResourceId, namespace: &Value, hub: &HubId, source: &str) -> Result<(), Failure> {
    let metadata = &namespace["metadata"];
    let problem = match (metadata["labels"][HUB_LABEL].as_str(), metadata["annotations"][SOURCE].as_str()) {
        (Some(found), Some(recorded)) if (found, recorded) == (hub.as_str(), source) => return Ok(()),
        (Some(found), Some(recorded)) => {
            format!("stands for {recorded} of the hub {found}: use another namespaceTemplate")
        }
        (Some(found), None) if found != hub.as_str() => {
            format!("belongs to the hub {found}: use another namespaceTemplate")
        }
        // Adoption decides about a Namespace that is in the manifests.
        _ if wanted.is_namespace() => return Ok(()),
        _ => format!(
            "is not this hub's: to use it, label it {HUB_LABEL}={} and annotate it {SOURCE}={source}",
            hub.as_str()
        ),
    };
    let name = metadata["name"].as_str().unwrap_or_default();
    Err(Failure::of(wanted, Reason::Conflict, format!("the member's namespace {name} {problem}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{identity::is_dns_label, order::Report, testing::seeded};

    fn template() -> NamespaceTemplate {
        NamespaceTemplate("hub1-${namespace}".into())
    }

    #[test]
    fn a_binding_follows_its_namespace_and_leaves_other_subjects_alone() {
        let subjects = |own| json!([{"namespace": own}, {"namespace": "monitoring"}, {"name": format!("system:serviceaccounts:{own}")}, 7]);
        let body = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "b"}, "subjects": subjects("shop")});
        let moved = template().resource(&Resource::new(body, Some("shop")).unwrap());
        assert_eq!(moved.body()["metadata"]["namespace"], "hub1-shop");
        assert_eq!(moved.body()["subjects"], subjects("hub1-shop"));
    }

    #[test]
    fn the_name_of_a_long_namespace_never_changes() {
        assert_eq!(
            &*template().name(&"n".repeat(63)),
            "hub1-nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn-919e9336f684d689"
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_are_valid_distinct_and_find_their_way_back(start in "[a-z][-a-z]{0,61}") {
            let ids = ["a", "b"].map(|end| ResourceId::new("", "ConfigMap", Some(&format!("{start}{end}")), "c"));
            let remove = ids.iter().map(|id| (id.clone(), crate::order::Disposal::Delete)).collect();
            let order = template().order(&Order { remove, ..Order::default() });
            let report = Report { gone: order.resources().cloned().collect(), ..Report::default() };
            prop_assert!(report.gone.iter().filter_map(namespace_of).all(|name| is_dns_label(name) && name.starts_with("hub1-")));
            prop_assert_eq!(order.sources.report(report).gone, ids.into());
        }
    }
}
