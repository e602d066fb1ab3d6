//! `withDependencies`: what a resource needs beside it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::identity::ResourceId;

/// Where a pod names something of each kind. `*` is every item of a list.
const IN_A_POD: [(&str, &str); 12] = [
    ("ServiceAccount", "serviceAccountName"),
    ("Secret", "imagePullSecrets/*/name"),
    ("ConfigMap", "volumes/*/configMap/name"),
    ("ConfigMap", "volumes/*/projected/sources/*/configMap/name"),
    ("Secret", "volumes/*/secret/secretName"),
    ("Secret", "volumes/*/projected/sources/*/secret/name"),
    ("Secret", "volumes/*/csi/nodePublishSecretRef/name"),
    ("PersistentVolumeClaim", "volumes/*/persistentVolumeClaim/claimName"),
    ("ConfigMap", "containers/*/envFrom/*/configMapRef/name"),
    ("ConfigMap", "containers/*/env/*/valueFrom/configMapKeyRef/name"),
    ("Secret", "containers/*/envFrom/*/secretRef/name"),
    ("Secret", "containers/*/env/*/valueFrom/secretKeyRef/name"),
];

fn names<'a>(start: &'a Value, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let found = path.split('/').fold(vec![start], |values, step| {
        let inner = values.into_iter().flat_map(|value| match step {
            "*" => value.as_array().into_iter().flatten().collect(),
            "containers" => vec![&value["containers"], &value["initContainers"]],
            field => vec![&value[field]],
        });
        inner.collect()
    });
    found.into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty())
}

pub fn references(id: &ResourceId, resource: &Value) -> BTreeSet<ResourceId> {
    let spec = &resource["spec"];
    let (start, paths): (_, &[_]) = match id.group_kind() {
        ("networking.k8s.io", "Ingress") => (spec, &[("Secret", "tls/*/secretName")]),
        ("", "ServiceAccount") => (resource, &[("Secret", "imagePullSecrets/*/name")]),
        ("", "Pod") => (spec, &IN_A_POD),
        ("batch", "CronJob") => (&spec["jobTemplate"]["spec"]["template"]["spec"], &IN_A_POD),
        // Custom workloads keep their pod template in the same place as the built-in ones.
        _ => (&spec["template"]["spec"], &IN_A_POD),
    };
    let all = paths.iter().flat_map(|&(kind, path)| names(start, path).map(move |name| (kind, name)));
    all.map(|(kind, name)| ResourceId::new("", kind, id.namespace.as_deref(), name)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_place_in_a_pod_is_followed() {
        let pod = json!({
            "serviceAccountName": "a",
            "initContainers": [{"envFrom": [{"secretRef": {"name": "b"}}]}],
            "containers": [{}, {"env": [{"valueFrom": {"configMapKeyRef": {"name": "c"}}}]}],
            "volumes": [{"projected": {"sources": [{"secret": {"name": "d"}}]}}, {"persistentVolumeClaim": {"claimName": "e"}}, 7],
        });
        let job = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}});
        let found = references(&ResourceId::new("batch", "CronJob", Some("n"), "j"), &job);
        let expected = "ConfigMap n/c, PersistentVolumeClaim n/e, Secret n/b, Secret n/d, ServiceAccount n/a";
        assert_eq!(crate::failure::name_some(found, 9), expected);
    }
}
