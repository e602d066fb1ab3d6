//! What an API server and its controllers add to an applied resource, so that reading it back costs as much.

use serde_json::{Map, Value, json};

const TIME: &str = "2026-01-01T00:00:00Z";

/// The key of an item in a list that is merged item by item.
fn key(item: &Value) -> Option<Value> {
    let port = |field: &str| item.get(field).map(|port| json!({field: port, "protocol": "TCP"}));
    port("port").or_else(|| port("containerPort")).or_else(|| item.get("name").map(|name| json!({"name": name})))
}

fn field_set(value: &Value) -> Value {
    let set: Option<Map<_, _>> = match value {
        Value::Object(fields) => {
            Some(fields.iter().map(|(name, value)| (format!("f:{name}"), field_set(value))).collect())
        }
        Value::Array(items) => items.iter().map(|item| Some((format!("k:{}", key(item)?), field_set(item)))).collect(),
        _ => None,
    };
    set.unwrap_or_default().into()
}

fn fill(target: &mut Value, defaults: Value) {
    if let (Value::Object(target), Value::Object(defaults)) = (target, defaults) {
        target.extend(defaults);
    }
}

pub fn complete(body: &mut Value, applied: &Value) {
    let mut owned = applied.clone();
    owned["metadata"] =
        json!({"labels": applied["metadata"]["labels"], "annotations": applied["metadata"]["annotations"]});
    owned
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| name != "apiVersion" && name != "kind"));
    let version = body["apiVersion"].clone();
    let entry = |manager, operation, fields: &Value| json!({"manager": manager, "operation": operation, "apiVersion": version, "time": TIME, "fieldsType": "FieldsV1", "fieldsV1": field_set(fields)});
    let mut managers = vec![entry("fleetsync", "Apply", &owned)];
    if body["kind"] == "Service" {
        body["spec"]["ports"][0]["protocol"] = "TCP".into();
        let defaults = json!({"type": "ClusterIP", "clusterIP": "10.96.0.10", "clusterIPs": ["10.96.0.10"], "sessionAffinity": "None", "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack", "internalTrafficPolicy": "Cluster"});
        fill(&mut body["spec"], defaults);
        body["status"] = json!({"loadBalancer": {}});
    } else if body["kind"] == "Deployment" {
        let (replicas, pod) = (body["spec"]["replicas"].clone(), &mut body["spec"]["template"]["spec"]);
        pod["containers"][0]["ports"][0]["protocol"] = "TCP".into();
        fill(
            &mut pod["containers"][0],
            json!({"imagePullPolicy": "IfNotPresent", "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}),
        );
        fill(
            pod,
            json!({"restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst", "securityContext": {}, "schedulerName": "default-scheduler"}),
        );
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}});
        fill(
            &mut body["spec"],
            json!({"strategy": strategy, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600}),
        );
        let conditions = ["Available", "Progressing"].map(|name| json!({"type": name, "status": "True", "lastUpdateTime": TIME, "lastTransitionTime": TIME, "reason": "Simulated", "message": "Every replica of this Deployment is simulated."}));
        body["status"] = json!({"observedGeneration": body["metadata"]["generation"], "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas, "conditions": conditions});

        managers.push(entry("kube-controller-manager", "Update", &json!({"status": body["status"]})));
    }
    body["metadata"]["managedFields"] = managers.into();
}
