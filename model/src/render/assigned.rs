//! Drops what a cluster fills in by itself, and which would be wrong, or fought over, on another.

use serde_json::Value;

use crate::identity::ResourceId;

const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
const ANNOTATIONS: [&str; 9] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];
/// Stale owner references would get the copy collected.
const METADATA: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

fn remove(body: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = body.pointer_mut(pointer) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

pub fn strip(id: &ResourceId, body: &mut Value) -> Result<(), &'static str> {
    // In a manifest that someone wrote, an address or a volume is a choice. In an export it is not.
    let is_export =
        ["uid", "resourceVersion", "creationTimestamp"].iter().any(|field| !body["metadata"][field].is_null());
    match id.group_kind() {
        ("", "Secret") if body["type"] == "kubernetes.io/service-account-token" => {
            if ["data", "stringData"].iter().any(|field| body[field].as_object().is_some_and(|data| !data.is_empty())) {
                return Err(
                    "a service account token works on one cluster only: remove its data, and each member fills in its own",
                );
            }
            remove(body, "", &["data", "stringData"]);
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            remove(body, "", &["rules"])
        }
        ("", "ServiceAccount") if is_export => remove(body, "", &["secrets"]),
        ("", "Service") if is_export && body["spec"]["clusterIP"] != "None" => {
            remove(body, "/spec", &["clusterIP", "clusterIPs", "healthCheckNodePort"])
        }
        ("", "PersistentVolumeClaim") if is_export => remove(body, "/spec", &["volumeName"]),
        ("", "PersistentVolume") if is_export => remove(body, "/spec/claimRef", &["uid", "resourceVersion"]),
        ("batch", "Job") if is_export && body["spec"]["manualSelector"] != true => {
            remove(body, "/spec", &["selector"]);
            remove(body, "/metadata/labels", &JOB_LABELS);
            remove(body, "/spec/template/metadata/labels", &JOB_LABELS);
        }
        _ => {}
    }
    if is_export {
        remove(body, "/metadata", &["finalizers"]);
    }
    remove(body, "", &["status"]);
    remove(body, "/metadata", &METADATA);
    remove(body, "/metadata/annotations", &ANNOTATIONS);
    Ok(())
}
