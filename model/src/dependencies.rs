//! The objects that `dependsOn` names.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{
    api::{Dependency, DependencyKind},
    failure::Failure,
    hub::HubObject,
    identity::{ObjectId, ObjectKind},
};

pub fn resolve(owner: &ObjectId, index: usize, named: &Dependency) -> Result<ObjectId, Failure> {
    let kind = match named.kind {
        Some(DependencyKind::FederatedObject) => ObjectKind::Namespaced,
        Some(DependencyKind::ClusterFederatedObject) => ObjectKind::Cluster,
        None => owner.kind.clone(),
    };
    let invalid = |problem| Err(Failure::invalid(format!("spec.dependsOn[{index}].namespace"), problem));
    let namespace = match (&kind, owner.namespace.as_deref(), named.namespace.as_deref()) {
        (ObjectKind::Cluster, _, None) => None,
        (ObjectKind::Cluster, ..) => return invalid("it goes with kind: FederatedObject"),
        (_, Some(own), Some(other)) if own != other => {
            return invalid("a FederatedObject depends only on its own namespace");
        }
        (_, None, None) => return invalid("it is needed for a FederatedObject"),
        (_, own, written) => own.or(written),
    };
    Ok(ObjectId::new(kind, namespace, &named.name))
}

pub fn of(object: &HubObject) -> impl Iterator<Item = ObjectId> {
    let named = object.spec.iter().flat_map(|spec| spec.depends_on.iter().enumerate());
    named.filter_map(|(index, named)| resolve(&object.id, index, named).ok())
}

/// The shortest way from `object` back to itself.
pub fn cycle(object: &HubObject, find: &impl Fn(&ObjectId) -> Option<Arc<HubObject>>) -> Option<Vec<ObjectId>> {
    let (mut came_from, mut queue) =
        (BTreeMap::new(), VecDeque::from_iter(of(object).map(|next| (object.id.clone(), next))));
    while let Some((from, next)) = queue.pop_front() {
        if next == object.id {
            let mut way: Vec<_> = std::iter::successors(Some(from), |step| came_from.get(step).cloned()).collect();
            way.reverse();
            return Some([way, vec![next]].concat());
        }
        came_from.entry(next).or_insert_with_key(|next| {
            queue.extend(find(next).iter().flat_map(|found| of(found)).map(|further| (next.clone(), further)));
            from
        });
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_object_on_a_cycle_is_told_of_it() {
        let objects = [("a", "b"), ("b", "cd"), ("c", "b"), ("d", ""), ("e", "e")].map(|(name, needs)| {
            let needs: Vec<_> = needs.chars().map(|name| json!({"name": name})).collect();
            let object = json!({"metadata": {"name": name}, "spec": {"placement": {"all": true}, "dependsOn": needs}});
            Arc::new(HubObject::decode(ObjectKind::Cluster, &object.to_string()).unwrap())
        });
        let find = |id: &ObjectId| objects.iter().find(|object| object.id == *id).cloned();
        let way = |object: &Arc<HubObject>| {
            cycle(object, &find).into_iter().flatten().map(|id| id.name.to_string()).collect::<String>()
        };
        assert_eq!(objects.each_ref().map(way), ["", "bcb", "cbc", "", "ee"]);
    }
}
