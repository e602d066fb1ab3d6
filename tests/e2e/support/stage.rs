//! The clusters that one test works with, and a namespace of its own on them.

use std::{
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
};

use fleetsync::sandbox::{Controllers, Fleet};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{process::Command, sync::OnceCell};

use super::{
    FLEETSYNC, HELM, Operator, Output, PROGRAMS, Relay, output, repository_file, resource, server::Server, until,
    verdict,
};

struct SharedFleet {
    fleet: Fleet,
    operator: Operator,
}

/// Its API servers log each write before they act on it.
async fn audited(names: &[&str], controllers: Controllers) -> Fleet {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let writes = json!({"level": "Metadata", "verbs": verbs, "omitStages": ["ResponseComplete"]});
    // Only the last stage names an impersonated user.
    let who_am_i = json!({"level": "Metadata", "resources": [{"group": "authentication.k8s.io", "resources": ["selfsubjectreviews"]}]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [who_am_i, writes]});
    let prepare = |folder: &Path| {
        // A test's kubelet then gets `exec` as the WebSocket that kubectl has opened, and need not speak SPDY.
        std::fs::write(folder.join(Fleet::FLAGS), "--feature-gates=TranslateStreamCloseWebsocketRequests=false")?;
        Ok(std::fs::write(folder.join(Fleet::AUDIT_POLICY), policy.to_string())?)
    };
    Fleet::start_prepared(&PROGRAMS, names, controllers, prepare).await.unwrap()
}

/// A hub with a running operator, and members a, b and c. It ends with the test process.
async fn shared_fleet() -> &'static SharedFleet {
    static SHARED: OnceCell<SharedFleet> = OnceCell::const_new();
    let start = async || {
        let fleet = audited(&["hub", "a", "b", "c"], Controllers::Running).await;
        let hub = fleet.cluster("hub").unwrap();
        fleet.install_crds(hub).await.unwrap();
        for name in ["a", "b", "c"] {
            let values = if name == "b" { json!({}) } else { json!({"domain": format!("{name}.example.com")}) };
            let member = json!({"metadata": {"name": name, "labels": {"env": if name == "c" { "test" } else { "prod" }}}, "spec": {"values": values}});
            hub.register(member, &fleet.cluster(name).unwrap().kubeconfig()).await.unwrap();
        }
        // No test takes these members down, so a slow probe must not either.
        let operator = Operator::start(
            &fleet,
            &fleet.kubeconfig(),
            "health.failure_threshold = 100\nmembers.timeout = '10s'\nleader_election = {enabled = true, lease_duration = '5m'}",
        );
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        SharedFleet { fleet, operator }
    };
    SHARED.get_or_init(start).await
}

pub struct Stage {
    shared: Option<&'static SharedFleet>,
    own: Option<Fleet>,
    pub namespace: String,
}

impl Stage {
    /// For a test that disturbs neither the operator nor a member.
    pub async fn shared() -> Self {
        Self::new(Some(shared_fleet().await), None).await
    }

    /// A hub of the test's own, with no operator and no members registered. The shared members can join it.
    pub async fn own_hub() -> Self {
        Self::own(&["hub"]).await
    }

    /// Servers of the test's own, without controllers, in place of the shared ones of those names.
    pub async fn own(names: &[&str]) -> Self {
        Self::own_with(names, Controllers::Absent).await
    }

    pub async fn own_with(names: &[&str], controllers: Controllers) -> Self {
        Self::beside(Some(shared_fleet().await), names, controllers).await
    }

    /// Servers of the test's own, and no others.
    pub async fn alone(names: &[&str]) -> Self {
        Self::beside(None, names, Controllers::Absent).await
    }

    async fn beside(shared: Option<&'static SharedFleet>, names: &[&str], controllers: Controllers) -> Self {
        let fleet = audited(names, controllers).await;
        fleet.install_crds(fleet.cluster("hub").unwrap()).await.unwrap();
        Self::new(shared, Some(fleet)).await
    }

    async fn new(shared: Option<&'static SharedFleet>, own: Option<Fleet>) -> Self {
        static STAGES: AtomicU32 = AtomicU32::new(100);
        let stage = Self { shared, own, namespace: format!("test-{}", STAGES.fetch_add(1, Ordering::Relaxed)) };
        stage.hub().create_namespace().await;
        stage
    }

    pub fn fleet(&self) -> &Fleet {
        self.own.as_ref().unwrap_or_else(|| &self.shared.unwrap().fleet)
    }

    pub fn on(&self, name: &str) -> Server<'_> {
        let fleet = if self.fleet().cluster(name).is_ok() { self.fleet() } else { &self.shared.unwrap().fleet };
        Server { cluster: fleet.cluster(name).unwrap(), folder: fleet.directory(), namespace: &self.namespace }
    }

    pub fn hub(&self) -> Server<'_> {
        self.on("hub")
    }

    /// The deletes that each of these API servers has counted.
    pub async fn deletes(&self, names: &[&str]) -> Vec<u32> {
        join_all(names.iter().map(async |name| self.on(name).requests(&["DELETE"]).await as u32)).await
    }

    /// An API group that no other test uses.
    pub fn group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    pub fn shared_operator(&self) -> &Operator {
        &self.shared.unwrap().operator
    }

    pub fn operator(&self, settings: &str) -> Operator {
        Operator::start(self.fleet(), &self.fleet().kubeconfig(), settings)
    }

    pub async fn operator_behind_relay(&self) -> (Relay, impl Fn(&str) -> Operator) {
        let relay = Relay::to(&self.hub().cluster.client).await;
        let file = self.fleet().directory().join("relayed.kubeconfig");
        std::fs::write(&file, relay.kubeconfig().to_string()).unwrap();
        (relay, move |settings: &str| Operator::start(self.fleet(), &file, settings))
    }

    pub async fn register(&self, name: &str, kubeconfig: &Value) {
        self.register_with(name, kubeconfig, json!({})).await;
    }

    pub async fn register_with(&self, name: &str, kubeconfig: &Value, spec: Value) {
        self.hub().cluster.register(json!({"metadata": {"name": name}, "spec": spec}), kubeconfig).await.unwrap();
    }

    /// The upstream CRD if it is at hand and has this version, and otherwise one that takes anything.
    pub async fn install_profile_crd(&self, version: &str) {
        let upstream =
            std::fs::read_to_string(repository_file(&format!("../shared/data/clusterprofile/crd-{version}.yaml")));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = upstream.map(|text| serde_saphyr::from_str(&text).unwrap()).unwrap_or_else(|_| {
            let spec = json!({
                "group": "multicluster.x-k8s.io",
                "scope": "Namespaced",
                "names": {"kind": "ClusterProfile", "plural": "clusterprofiles"},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            });
            let name = "clusterprofiles.multicluster.x-k8s.io";
            resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({"spec": spec}))
        });
        self.hub().apply(&crd).await;
        let path = format!("/apis/multicluster.x-k8s.io/{version}/clusterprofiles");
        until("ClusterProfiles", async || self.hub().cluster.get(&path).await.is_ok(), |&served| served).await;
    }

    pub async fn join(&self, name: &str) {
        self.register(name, &self.on(name).cluster.kubeconfig()).await;
    }

    /// Registers a member with a tunnel, and gives the path of a file with its token.
    pub async fn register_tunnel(&self, name: &str, token: &str) -> std::path::PathBuf {
        self.hub().cluster.register_tunnel(self.member(name), token).await.unwrap();
        self.save(&format!("{name}.token"), format!("{token}\n"))
    }

    pub async fn join_behind_relay(&self, name: &str) -> Relay {
        let relay = Relay::to(&self.on(name).cluster.client).await;
        self.register(name, &relay.kubeconfig()).await;
        relay
    }

    pub fn member(&self, name: &str) -> Value {
        resource("fleetsync.dev/v1", "MemberCluster", name, json!({}))
    }

    pub fn object(&self, name: &str, spec: Value) -> Value {
        resource(
            "fleetsync.dev/v1",
            "FederatedObject",
            name,
            json!({"metadata": {"namespace": self.namespace}, "spec": spec}),
        )
    }

    /// Applies a `FederatedObject`, and returns its manifest.
    pub async fn federate(&self, name: &str, spec: Value) -> Value {
        let object = self.object(name, spec);
        self.hub().apply(&object).await;
        object
    }

    pub async fn federate_cluster_wide(&self, spec: Value) -> Value {
        let object = resource("fleetsync.dev/v1", "ClusterFederatedObject", &self.namespace, json!({"spec": spec}));
        self.hub().apply(&object).await;
        object
    }

    pub async fn edit(&self, object: &Value, spec: Value) {
        self.hub().patch(object, json!({"spec": spec})).await;
    }

    /// Waits until the `Ready` condition of an object or a member reads like "False/Conflict".
    pub async fn until_verdict(&self, object: &Value, expected: &str) -> Value {
        self.hub().until(object, |live| verdict(live, "Ready") == expected).await
    }

    pub async fn until_ready(&self, object: &Value) -> Value {
        self.until_verdict(object, "True/Available").await
    }

    /// Deletes a hub object, and waits until it is gone.
    pub async fn remove(&self, object: &Value) {
        self.hub().delete(object).await;
        self.hub().until_gone(object).await;
    }

    /// Waits for an Event with this reason, and returns the messages of all such.
    pub async fn event(&self, object: &Value, reason: &str) -> String {
        let name = object["metadata"]["name"].as_str().unwrap();
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let path =
            format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name={name},reason={reason}");
        let events =
            until(reason, async || self.hub().cluster.get(&path).await.unwrap(), |list| !list["items"][0].is_null())
                .await;
        events["items"].as_array().unwrap().iter().map(|event| event["message"].as_str().unwrap()).collect()
    }

    pub async fn command(&self, mut command: Command, arguments: &[&str]) -> Output {
        command
            .env("KUBECONFIG", self.fleet().kubeconfig())
            .env("KUBECACHEDIR", self.fleet().directory().join("cache"));
        output(command.env_remove("HTTPS_PROXY").env_remove("https_proxy").args(arguments)).await
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Output {
        self.command(Command::new(&PROGRAMS.kubectl), arguments).await
    }

    pub async fn helm(&self, arguments: &[&str]) -> Output {
        self.command(Command::new(&*HELM), arguments).await
    }

    pub async fn kubectl_apply(&self, manifest: &Value, flags: &[&str]) -> Output {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest.to_string()).unwrap();
        self.kubectl(&[&["apply", "-f", file.path().to_str().unwrap()], flags].concat()).await
    }

    /// A kubeconfig for `cluster` with a token of this service account.
    pub async fn kubeconfig_as(&self, cluster: &str, namespace: &str, account: &str) -> Value {
        let mut kubeconfig = self.on(cluster).cluster.kubeconfig();
        let admin = format!("--kubeconfig={}", self.save("admin.kubeconfig", &kubeconfig).display());
        let token = self.kubectl(&["create", "token", account, "-n", namespace, &admin]).await.ok();
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        kubeconfig
    }

    /// Applies a file of `examples/`, and waits until its last object is ready. Returns that.
    pub async fn example(&self, name: &str) -> Value {
        let file = repository_file(&format!("examples/{name}.yaml"));
        self.kubectl(&["apply", "-f", &file]).await.ok();
        let documents = serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(file).unwrap()).unwrap();
        self.until_ready(documents.last().unwrap()).await
    }

    /// Writes a file in the fleet's folder.
    pub fn save(&self, name: &str, content: impl ToString) -> std::path::PathBuf {
        let path = self.fleet().directory().join(format!("{}-{name}", self.namespace));
        std::fs::write(&path, content.to_string()).unwrap();
        path
    }

    /// Writes the manifests to a file, and returns its path.
    pub fn file(&self, manifests: &[&Value]) -> String {
        let path = self.fleet().directory().join(format!("{}.json", self.namespace));
        std::fs::write(&path, json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string()).unwrap();
        path.display().to_string()
    }

    pub async fn fleetsync(&self, arguments: &[&str]) -> Output {
        let (mut command, path) = (Command::new(FLEETSYNC), std::env::var("PATH").unwrap());
        command.env("PATH", format!("{path}:{}", Path::new(&*HELM).parent().unwrap().display()));
        self.command(command, arguments).await
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() && self.own.is_none() {
            self.shared_operator().print_log(&self.namespace);
        }
    }
}
