//! The two ends of a tunnel, and a Service between them.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use fleetsync::sandbox::{Fleet, free_port};
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::until;

/// An operator's port for relays, with the certificate of its fleet.
pub struct TunnelListener {
    pub port: u16,
    pub ca: PathBuf,
    /// For the operator.
    pub settings: String,
}

impl TunnelListener {
    pub fn new(fleet: &Fleet) -> Self {
        let (port, folder) = (free_port().unwrap(), fleet.directory().display());
        let files = format!("certificate_file = '{folder}/server.crt', key_file = '{folder}/server.key'");
        let settings = format!("tunnel = {{address = '127.0.0.1:{port}', {files}}}\n");
        Self { port, ca: fleet.directory().join("ca.crt"), settings }
    }

    /// For a relay that dials `port`, which may be that of something in between.
    pub fn arguments(&self, port: u16, member: &str, token: &Path) -> Vec<String> {
        let files = [format!("--token-file={}", token.display()), format!("--hub-ca={}", self.ca.display())];
        [["relay".into(), format!("--hub=wss://127.0.0.1:{port}"), format!("--member={member}")].as_slice(), &files]
            .concat()
    }
}

/// The program of a relay's pod, which is killed on drop.
pub struct RelayProcess(Child, PathBuf);

impl RelayProcess {
    pub fn start(fleet: &Fleet, arguments: &[String], kubeconfig: &Value, proxy: Option<String>) -> Self {
        let name = format!("relay-{}", free_port().unwrap());
        let file = fleet.directory().join(format!("{name}.kubeconfig"));
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        // The fleet takes this variable away from what it starts.
        let mut command = Command::new("/usr/bin/env");
        command
            .env_clear()
            .args(proxy.map(|url| format!("HTTPS_PROXY={url}")))
            .arg(env!("CARGO_BIN_EXE_fleetsync-relay"));
        command.args(arguments).arg("--kubeconfig").arg(file);
        Self(fleet.spawn_unwatched(&name, command).unwrap(), fleet.log(&name))
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.1).unwrap()
    }

    pub async fn until_logged(&self, text: &str, times: usize) {
        until(text, async || self.log(), |log| log.matches(text).count() >= times).await;
    }
}

impl Drop for RelayProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("A relay's log:\n{}", self.log());
        }
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Gives each connection to one of some ports on loopback, at random.
pub struct Balancer {
    pub port: u16,
    is_frozen: watch::Sender<bool>,
    _server: JoinSet<()>,
}

impl Balancer {
    pub async fn to(ports: &[u16]) -> Self {
        let (listener, ports) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), ports.to_vec());
        let (port, is_frozen, mut _server) =
            (listener.local_addr().unwrap().port(), watch::Sender::new(false), JoinSet::new());
        let frozen = is_frozen.subscribe();
        _server.spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let (port, mut frozen) = (*fastrand::choice(&ports).unwrap(), frozen.clone());
                open.spawn(async move {
                    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                    tokio::select! {
                        biased;
                        _ = frozen.wait_for(|&is_frozen| is_frozen) => {}
                        ended = tokio::io::copy_bidirectional(&mut client, &mut server) => return ended,
                    }
                    std::future::pending().await
                });
            }
        });
        Self { port, is_frozen, _server }
    }

    /// As a NAT that has forgotten them, it keeps the connections of that time open for good, and passes nothing on.
    pub fn freeze(&self, is_frozen: bool) {
        self.is_frozen.send_replace(is_frozen);
    }
}
