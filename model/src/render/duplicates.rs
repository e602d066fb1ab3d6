//! Merges the repeated list entries that a pod spec may have, and that server-side apply refuses.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Resource;
use crate::{collections::HashMap, identity::ResourceId, kinds, managed_fields::is_within};

/// Leaves a pod that behaves the same. Returns what was repeated, in words that quote no value.
pub fn merge_repeated(id: &ResourceId, body: &mut Value) -> Vec<String> {
    let mut found = Vec::new();
    if id.group_kind() == ("", "ServiceAccount") {
        found.extend(
            merge_by(body, "secrets", by_name, |_, _| {}).iter().map(|secret| format!("the Secret {}", secret["name"])),
        );
    }
    let Some(pod) = kinds::pod_spec(id).and_then(|pointer| body.pointer_mut(pointer)) else { return found };
    let secrets = merge_by(pod, "imagePullSecrets", by_name, |_, _| {});
    found.extend(secrets.iter().map(|secret| format!("the pull Secret {}", secret["name"])));
    let aliases = merge_by(
        pod,
        "hostAliases",
        |alias| alias["ip"].clone(),
        |kept, repeat| {
            let names = [&*kept, repeat].map(|alias| alias["hostnames"].as_array().cloned().unwrap_or_default());
            kept["hostnames"] = names.concat().into();
        },
    );
    found.extend(aliases.iter().map(|alias| format!("the host alias {}", alias["ip"])));
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            found.extend(merge_env(container));
            found.extend(merge_ports(container));
        }
    }
    found
}

/// Gives the Services among `resources` the number of each port that they name, and whose name their pods lose.
pub fn retarget_services(resources: &mut [Arc<Resource>]) {
    let with_repeats: Vec<_> = resources.iter().filter(|one| !one.repeats().is_empty()).cloned().collect();
    for workload in with_repeats {
        let Some(pod_spec) = kinds::pod_spec(&workload.id) else { continue };
        let [written, sent] = [workload.body(), workload.printable()];
        let labels =
            written.pointer(&format!("{}/metadata/labels", pod_spec.trim_end_matches("/spec"))).unwrap_or(&Value::Null);
        let number_of = |body: &Value, name: &Value| {
            let containers = body.pointer(pod_spec)?["containers"].as_array()?;
            let mut ports = containers.iter().filter_map(|container| container["ports"].as_array()).flatten();
            Some(ports.find(|port| port["name"] == *name)?["containerPort"].clone())
        };
        let is_beside_it = |one: &&mut Arc<Resource>| {
            one.id.group_kind() == ("", "Service") && one.id.namespace == workload.id.namespace
        };
        for service in resources.iter_mut().filter(is_beside_it) {
            let mut body = service.body();
            if !is_within(&body["spec"]["selector"], labels) {
                continue;
            }
            let ports = body.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten();
            for target in ports.filter_map(|port| port.get_mut("targetPort")).filter(|target| target.is_string()) {
                if let (Some(number), None) = (number_of(&written, target), number_of(&sent, target)) {
                    *target = number;
                }
            }
            *service = service.moved(service.id.clone(), body).into();
        }
    }
}

fn by_name(item: &Value) -> Value {
    item["name"].clone()
}

/// Keeps the first item of each key, lets it `absorb` the later ones, and returns those.
fn merge_by(
    parent: &mut Value,
    list: &str,
    key: impl Fn(&Value) -> Value,
    absorb: impl Fn(&mut Value, &Value),
) -> Vec<Value> {
    let Some(Value::Array(items)) = parent.get_mut(list) else { return Vec::new() };
    let (mut places, mut repeats) = (HashMap::default(), Vec::new());
    for item in std::mem::take(items) {
        let place = *places.entry(key(&item)).or_insert(items.len());
        match items.get_mut(place).filter(|kept| kept.is_object() && item.is_object()) {
            Some(kept) => {
                absorb(kept, &item);
                repeats.push(item);
            }
            None => items.push(item),
        }
    }
    repeats
}

/// The last one wins. An earlier one that is read as `$(NAME)` before that stays, under another name.
fn merge_env(container: &mut Value) -> Vec<String> {
    let Some(Value::Array(env)) = container.get_mut("env") else { return Vec::new() };
    let (mut next_of_name, mut found, mut unread) = (HashMap::default(), Vec::new(), Vec::new());
    for index in (0..env.len()).rev() {
        let Some(name) = env[index]["name"].as_str().map(String::from) else { continue };
        let Some(next) = next_of_name.insert(name.clone(), index) else { continue };
        let alias = format!("{name}__{index}");
        let mut is_read = false;
        for value in env[index + 1..=next].iter_mut().filter_map(|reader| reader.get_mut("value")) {
            let Value::String(text) = value else { continue };
            // `$$` is an escaped dollar sign.
            let parts: Vec<_> =
                text.split("$$").map(|part| part.replace(&format!("$({name})"), &format!("$({alias})"))).collect();
            is_read |= std::mem::replace(text, parts.join("$$")) != *text;
        }
        if is_read {
            env[index]["name"] = alias.into()
        } else {
            unread.push(index)
        }
        found.push(format!("the env {name:?}, of which the last counts"));
    }
    unread.into_iter().for_each(|index| _ = env.remove(index));
    found
}

/// A port can keep only one name, so the container's probes and hooks get the number in place of another.
fn merge_ports(container: &mut Value) -> Vec<String> {
    let key = |port: &Value| json!([port["containerPort"], port["protocol"].as_str().unwrap_or("TCP")]);
    let repeats = merge_by(container, "ports", key, |kept, repeat| {
        for (field, value) in repeat.as_object().into_iter().flatten() {
            kept.as_object_mut().map(|kept| kept.entry(field).or_insert(value.clone()));
        }
    });
    let describe = |repeat: &Value| {
        let (number, name) = (&repeat["containerPort"], &repeat["name"]);
        let is_kept = |field| {
            repeat[field].is_null()
                || container["ports"].as_array().into_iter().flatten().any(|port| port[field] == repeat[field])
        };
        let host_port = if is_kept("hostPort") {
            String::new()
        } else {
            format!(" (its second hostPort {} is lost)", repeat["hostPort"])
        };
        if is_kept("name") {
            return format!("the port {number}{host_port}");
        }
        for user in ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/postStart", "lifecycle/preStop"] {
            for handler in ["httpGet", "tcpSocket"] {
                let port = container.pointer_mut(&format!("/{user}/{handler}/port")).filter(|port| *port == name);
                port.into_iter().for_each(|port| *port = number.clone());
            }
        }
        format!("the port {number}{host_port}, whose second name {name} is lost: outside this object, use its number")
    };
    repeats.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_behaves_as_it_did_with_its_repeats() {
        let env = |pairs: &[(&str, &str)]| {
            Value::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))
        };
        let probe = |port: Value| json!({"httpGet": {"port": port}});
        for (container, expected, repeats) in [
            (json!({"env": env(&[("A", "1"), ("B", "2")])}), json!({"env": env(&[("A", "1"), ("B", "2")])}), 0),
            (
                json!({"env": env(&[("A", "1"), ("B", "$$(A)"), ("A", "2"), ("A", "3")])}),
                json!({"env": env(&[("B", "$$(A)"), ("A", "3")])}),
                2,
            ),
            (
                json!({"env": env(&[("A", "1"), ("B", "$(A)"), ("A", "$(A):2"), ("C", "$(A)")])}),
                json!({"env": env(&[("A__0", "1"), ("B", "$(A__0)"), ("A", "$(A__0):2"), ("C", "$(A)")])}),
                1,
            ),
            (
                json!({"ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53, "protocol": "TCP", "name": "dns"}]}),
                json!({"ports": [{"containerPort": 53, "protocol": "TCP", "name": "dns"}, {"containerPort": 53, "protocol": "UDP"}]}),
                1,
            ),
            (
                json!({"ports": [{"containerPort": 80, "name": "a"}, {"containerPort": 80, "name": "b"}], "livenessProbe": probe(json!("b"))}),
                json!({"ports": [{"containerPort": 80, "name": "a"}], "livenessProbe": probe(json!(80))}),
                1,
            ),
            (json!({"ports": [1, 1], "env": [2, 2]}), json!({"ports": [1, 1], "env": [2, 2]}), 0),
        ] {
            let mut pod = json!({"spec": {"containers": [container]}});
            let found = merge_repeated(&ResourceId::new("", "Pod", None, "a"), &mut pod);
            assert_eq!((&pod["spec"]["containers"][0], found.len()), (&expected, repeats));
        }
    }
}
