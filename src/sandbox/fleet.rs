//! Starts one etcd, and on it an API server and a controller manager for each cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, anyhow};
use tokio::task::JoinSet;

use super::{
    Cluster, Programs, cluster, kubelet,
    logs::LogServer,
    pki,
    processes::{Processes, free_port},
};

const PATIENCE: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controllers {
    Running,
    /// Nothing is scheduled or collected, and a deleted namespace stays.
    Absent,
}

pub struct Fleet {
    clusters: Vec<Cluster>,
    /// The process id of etcd, whose data is the folder `etcd`.
    pub etcd: u32,
    etcd_url: String,
    kubelets: JoinSet<()>,
    processes: Processes,
}

impl Fleet {
    /// If the folder is prepared with this file, each API server keeps the audit log `NAME.audit` by it.
    pub const AUDIT_POLICY: &str = "audit-policy.json";
    /// If it is prepared with this one, each API server also gets the flags in it, one on a line.
    pub const FLAGS: &str = "apiserver-flags";

    /// Returns once every API server is ready.
    pub async fn start(programs: &Programs, names: &[&str], controllers: Controllers) -> anyhow::Result<Self> {
        Self::start_prepared(programs, names, controllers, |_| Ok(())).await
    }

    /// `prepare` may put files into the fleet's folder first, such as etcd's data from another fleet.
    pub async fn start_prepared(
        programs: &Programs,
        names: &[&str],
        controllers: Controllers,
        prepare: impl FnOnce(&Path) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let processes = Processes::new()?;
        prepare(processes.directory())?;
        let admin = pki::write(processes.directory())?;
        let etcd_url = format!("http://127.0.0.1:{}", free_port()?);
        let etcd = processes.spawn("etcd", etcd(programs, &etcd_url)?)?;

        let mut fleet = Self { clusters: Vec::new(), etcd, etcd_url, kubelets: JoinSet::new(), processes };
        for &name in names {
            let port = free_port()?;
            let pid = fleet.start_api_server(programs, name, port)?;
            fleet.clusters.push(Cluster::new(name, port, pid, admin.clone()).await?);
        }
        let contexts = fleet.clusters.iter().map(|cluster| (cluster.name.as_str(), cluster.port));
        fs::write(fleet.kubeconfig(), serde_saphyr::to_string(&cluster::kubeconfig(&admin, contexts))?)?;

        for cluster in &fleet.clusters {
            let ready = async || {
                cluster.get_text("/readyz").await.ok().and(cluster.get("/api/v1/namespaces/default").await.ok())
            };
            fleet.wait_for(&format!("the API server of {}", cluster.name), ready).await?;
        }
        for cluster in fleet.clusters.iter().filter(|_| controllers == Controllers::Running) {
            let kubeconfig = format!("{}.kubeconfig", cluster.name);
            fs::write(fleet.processes.directory().join(&kubeconfig), cluster.kubeconfig().to_string())?;
            fleet
                .processes
                .spawn(&format!("{}-controllers", cluster.name), controller_manager(programs, &kubeconfig))?;
            let logs = LogServer::bind(cluster.client.clone(), fleet.processes.directory()).await?;
            cluster.apply(&kubelet::node(logs.port()?)).await?;
            fleet.kubelets.spawn(logs.run());
            fleet.kubelets.spawn(kubelet::run(cluster.client.clone()));
        }
        Ok(fleet)
    }

    fn start_api_server(&self, programs: &Programs, name: &str, port: u16) -> anyhow::Result<u32> {
        let mut server = api_server(programs, name, port, &self.etcd_url);
        server.args(fs::read_to_string(self.directory().join(Self::FLAGS)).unwrap_or_default().lines());
        if self.directory().join(Self::AUDIT_POLICY).exists() {
            server
                .arg(format!("--audit-policy-file={}", Self::AUDIT_POLICY))
                .arg(format!("--audit-log-path={name}.audit"));
        }
        self.spawn(&format!("{name}-apiserver"), server)
    }

    /// Kills an API server and starts it again. Returns its new process id at once, which `Cluster::pid` does not follow.
    pub fn restart(&self, programs: &Programs, name: &str) -> anyhow::Result<u32> {
        self.processes.kill(&format!("{name}-apiserver"))?;
        self.start_api_server(programs, name, self.cluster(name)?.port)
    }

    pub fn cluster(&self, name: &str) -> anyhow::Result<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.name == name).with_context(|| format!("the fleet has no {name}"))
    }

    pub fn directory(&self) -> &Path {
        self.processes.directory()
    }

    /// Has a context for each cluster.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory().join("kubeconfig")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.processes.log(name)
    }

    pub fn spawn(&self, name: &str, command: Command) -> anyhow::Result<u32> {
        self.processes.spawn(name, command)
    }

    pub fn spawn_unwatched(&self, name: &str, command: Command) -> anyhow::Result<Child> {
        self.processes.spawn_unwatched(name, command)
    }

    pub async fn install_crds(&self, hub: &Cluster) -> anyhow::Result<()> {
        for crd in fleetsync_model::crds() {
            hub.apply(&crd).await?;
            let path =
                format!("/apis/fleetsync.dev/v1/{}", crd["spec"]["names"]["plural"].as_str().unwrap_or_default());
            self.wait_for("a CRD to be served", async || hub.get(&path).await.ok()).await?;
        }
        Ok(())
    }

    /// Gives up at once if one of the fleet's processes ends.
    pub async fn wait_for<T>(&self, what: &str, condition: impl AsyncFn() -> Option<T>) -> anyhow::Result<T> {
        let met = async {
            loop {
                match condition().await {
                    Some(value) => return value,
                    None => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        };
        tokio::select! {
            met = tokio::time::timeout(PATIENCE, met) => met.map_err(|_| anyhow!("waited {PATIENCE:?} for {what}; is the machine short of memory or CPU?")),
            error = self.first_exit() => Err(error),
        }
    }

    pub async fn first_exit(&self) -> anyhow::Error {
        loop {
            match self.processes.check() {
                Ok(()) => tokio::time::sleep(POLL_INTERVAL).await,
                Err(error) => return error,
            }
        }
    }
}

fn etcd(programs: &Programs, url: &str) -> anyhow::Result<Command> {
    let peer = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = Command::new(&programs.etcd);
    // As a variable, since a release that lacks the option would refuse the flag.
    command.env("ETCD_UNSAFE_NO_FSYNC", "true").arg("--data-dir=etcd").args([
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ]);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

fn api_server(programs: &Programs, name: &str, port: u16, etcd_url: &str) -> Command {
    let mut command = Command::new(&programs.api_server);
    command
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            // No kubelet is there to lift the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        ])
        .args([
            format!("--secure-port={port}"),
            format!("--etcd-servers={etcd_url}"),
            format!("--etcd-prefix=/{name}"),
            format!("--tls-cert-file={}", pki::SERVER_CERTIFICATE),
            format!("--tls-private-key-file={}", pki::SERVER_KEY),
            format!("--client-ca-file={}", pki::CA),
            format!("--requestheader-client-ca-file={}", pki::CA),
            format!("--requestheader-allowed-names={}", pki::FRONT_PROXY_NAME),
            format!("--proxy-client-cert-file={}", pki::FRONT_PROXY_CERTIFICATE),
            format!("--proxy-client-key-file={}", pki::FRONT_PROXY_KEY),
            format!("--token-auth-file={}", pki::TOKENS),
            format!("--service-account-key-file={}", pki::ACCOUNT_PUBLIC_KEY),
            format!("--service-account-signing-key-file={}", pki::ACCOUNT_KEY),
        ]);
    command
}

fn controller_manager(programs: &Programs, kubeconfig: &str) -> Command {
    let mut command = Command::new(&programs.controller_manager);
    // The node sends no heartbeat, so the lifecycle controller would evict its pods.
    command
        .args([
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=*,-nodelifecycle",
            "--flex-volume-plugin-dir=volume-plugins",
        ])
        .args([
            format!("--kubeconfig={kubeconfig}"),
            format!("--root-ca-file={}", pki::CA),
            format!("--service-account-private-key-file={}", pki::ACCOUNT_KEY),
        ]);
    command
}
