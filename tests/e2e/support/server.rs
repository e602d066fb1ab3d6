//! Reads and changes resources on one cluster.

use fleetsync::sandbox::Cluster;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::{resource, sum, until};

/// One cluster, where a namespaced manifest that names no namespace means the test's.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub cluster: &'a Cluster,
    pub folder: &'a std::path::Path,
    pub namespace: &'a str,
}

fn name(manifest: &Value) -> &str {
    manifest["metadata"]["name"].as_str().unwrap()
}

impl Server<'_> {
    fn placed(&self, manifest: &Value) -> Value {
        let mut manifest = manifest.clone();
        let kind = manifest["kind"].as_str().unwrap();
        let cluster_scoped = ["Namespace", "Node", "CustomResourceDefinition"].contains(&kind)
            || (kind.contains("Cluster") && !["ClusterProfile", "KubeFedCluster"].contains(&kind))
            || kind.ends_with("Class")
            || kind.contains("Admission")
            || kind.contains("Webhook");
        if !cluster_scoped && manifest["metadata"]["namespace"].is_null() {
            manifest["metadata"]["namespace"] = self.namespace.into();
        }
        manifest
    }

    fn api(&self, manifest: &Value) -> kube::Api<kube::api::DynamicObject> {
        self.cluster.api_for(&self.placed(manifest)).unwrap()
    }

    pub fn namespace(&self) -> Value {
        resource("v1", "Namespace", self.namespace, json!({}))
    }

    pub async fn create_namespace(&self) {
        self.apply(&self.namespace()).await;
    }

    pub async fn apply(&self, manifest: &Value) -> Value {
        self.cluster.apply(&self.placed(manifest)).await.unwrap()
    }

    pub async fn create(&self, manifest: &Value) {
        self.create_as("sandbox", manifest).await;
    }

    pub async fn create_as(&self, manager: &str, manifest: &Value) -> Value {
        let params = PostParams { dry_run: false, field_manager: Some(manager.into()) };
        json!(
            self.api(manifest).create(&params, &serde_json::from_value(self.placed(manifest)).unwrap()).await.unwrap()
        )
    }

    /// `Null` if it does not exist.
    pub async fn get(&self, manifest: &Value) -> Value {
        match self.api(manifest).get(name(manifest)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            found => json!(found.unwrap()),
        }
    }

    pub async fn patch(&self, manifest: &Value, patch: Value) -> Value {
        json!(self.api(manifest).patch(name(manifest), &PatchParams::default(), &Patch::Merge(patch)).await.unwrap())
    }

    pub async fn patch_as(&self, manager: &str, manifest: &Value, patch: Value) {
        let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        self.api(manifest).patch(name(manifest), &params, &Patch::Merge(patch)).await.unwrap();
    }

    /// What a server-side apply would store.
    pub async fn dry_run(&self, manifest: &Value) -> kube::Result<Value> {
        let params = PatchParams::apply("sandbox").dry_run();
        Ok(json!(self.api(manifest).patch(name(manifest), &params, &Patch::Apply(self.placed(manifest))).await?))
    }

    pub async fn replace(&self, live: &Value) -> kube::Result<()> {
        self.api(live)
            .replace(
                name(live),
                &PostParams::default(),
                &serde_json::from_value(live.clone()).map_err(kube::Error::SerdeError)?,
            )
            .await
            .map(drop)
    }

    pub async fn apply_status(&self, manager: &str, live: &Value, status: &Value) -> kube::Result<Value> {
        let body = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "status": status});
        Ok(json!(
            self.api(live).patch_status(name(live), &PatchParams::apply(manager).force(), &Patch::Apply(body)).await?
        ))
    }

    /// Applies a CRD, and waits until its first version is served and can be discovered.
    pub async fn install(&self, crd: &Value) {
        self.apply(crd).await;
        let text = |pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap();
        let version = format!("/apis/{}/{}", text("/spec/group"), text("/spec/versions/0/name"));
        for path in [format!("{version}/{}", text("/spec/names/plural")), version] {
            until(&path, async || self.cluster.get(&path).await.is_ok(), |&served| served).await;
        }
    }

    pub async fn set_status(&self, manifest: &Value, status: Value) {
        self.api(manifest)
            .patch_status(name(manifest), &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
    }

    pub async fn delete(&self, manifest: &Value) {
        self.api(manifest).delete(name(manifest), &DeleteParams::default()).await.unwrap();
    }

    pub async fn until(&self, manifest: &Value, test: impl Fn(&Value) -> bool) -> Value {
        let what = format!("{} {} on {}", manifest["kind"], name(manifest), self.cluster.name);
        serde_json::from_str(
            &until(
                &what,
                async || self.get(manifest).await.to_string(),
                |text| test(&serde_json::from_str(text).unwrap()),
            )
            .await,
        )
        .unwrap()
    }

    /// Waits until the resource has the `data` of `manifest`.
    pub async fn until_holds(&self, manifest: &Value) -> Value {
        self.until(manifest, |live| !live.is_null() && live["data"] == manifest["data"]).await
    }

    pub async fn until_gone(&self, manifest: &Value) {
        self.until(manifest, Value::is_null).await;
    }

    /// Makes admission refuse `operation` on `plural` in the test's namespace. Returns the binding to delete to lift it.
    pub async fn deny(&self, operation: &str, plural: &str, message: &str) -> Value {
        self.create_namespace().await;
        let admission =
            |kind, spec| resource("admissionregistration.k8s.io/v1", kind, self.namespace, json!({"spec": spec}));
        // Creating an Endpoints is refused too, which shows when the policy is in force.
        let rules = [(operation, plural), ("CREATE", "endpoints")].map(|(operation, plural)| {
            json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [plural]})
        });
        let constraints = json!({"resourceRules": rules, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}});
        let validations = json!([{"expression": "false", "messageExpression": message, "message": "denied"}]);
        self.apply(&admission(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": constraints, "validations": validations}),
        ))
        .await;
        let binding = admission(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": self.namespace, "validationActions": ["Deny"]}),
        );
        self.apply(&binding).await;
        let canary = self.placed(&resource("v1", "Endpoints", "canary", json!({})));
        let (api, dry_run) = (self.api(&canary), PostParams { dry_run: true, field_manager: None });
        let canary = serde_json::from_value(canary).unwrap();
        until("the policy", async || api.create(&dry_run, &canary).await, Result::is_err).await.unwrap_err();
        binding
    }

    /// Binds a user, or a service account by its user name, to a ClusterRole. Returns the binding.
    pub async fn grant(&self, user: &str, role: &str, namespace: Option<&str>) -> Value {
        let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
        let binding = json!({
            "metadata": {"namespace": namespace},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        self.apply(&resource("rbac.authorization.k8s.io/v1", kind, &format!("{user}:{role}"), binding)).await
    }

    /// From this API server's audit log: fleetsync's writes whose path has the test's name, as "delete configmaps/web".
    pub fn audited(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join(format!("{}.audit", self.cluster.name))).unwrap();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(self.namespace));
        let describe = |line| {
            let event: Value = serde_json::from_str(line).unwrap();
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            (text("/userAgent").starts_with("fleetsync/") && !text("/requestURI").contains("dryRun="))
                .then(|| format!("{} {}/{}", text("/verb"), text("/objectRef/resource"), text("/objectRef/name")))
        };
        lines.filter_map(describe).collect()
    }

    /// The deletes among those, as "configmaps/web".
    pub fn deleted(&self) -> Vec<String> {
        self.audited().iter().filter_map(|write| write.strip_prefix("delete ")).map(Into::into).collect()
    }

    pub async fn writes(&self) -> f64 {
        self.requests(&["POST", "PUT", "PATCH", "APPLY", "DELETE"]).await
    }

    /// What this API server has counted for the kinds that tests use, dry runs aside.
    pub async fn requests(&self, verbs: &[&str]) -> f64 {
        let has = |series: &str, label: &str, values: &[&str]| {
            values.iter().any(|value| series.contains(&format!(",{label}=\"{value}\"")))
        };
        let kinds =
            ["configmaps", "secrets", "deployments", "namespaces", "events", "federatedobjects", "memberclusters"];
        sum(&self.cluster.get_text("/metrics").await.unwrap(), |series| {
            series.starts_with("apiserver_request_total")
                && has(series, "verb", verbs)
                && has(series, "dry_run", &[""])
                && has(series, "resource", &kinds)
        })
    }
}
