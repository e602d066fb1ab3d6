//! The sandbox's members, and how each is registered.

use std::{net::SocketAddr, path::Path, process::Command};

use serde_json::json;

use crate::sandbox::{Fleet, pki};

/// The name, the `env` and the `region` of the first three. Further ones are like them.
const PATTERNS: [(&str, &str, &str); 3] = [("eu", "prod", "eu"), ("us", "prod", "us"), ("lab", "test", "eu")];

pub struct Member {
    pub name: String,
    pub env: &'static str,
    region: &'static str,
    has_tunnel: bool,
}

pub fn plan(count: usize, with_tunnel: bool) -> Vec<Member> {
    let numbered = (1..).flat_map(|number| {
        PATTERNS.map(|(prefix, env, region)| Member {
            name: format!("{prefix}-{number}"),
            env,
            region,
            has_tunnel: false,
        })
    });
    let edge = Member { name: "edge-1".into(), env: "prod", region: "edge", has_tunnel: true };
    numbered.take(count).chain(with_tunnel.then_some(edge)).collect()
}

impl Member {
    /// `tunnel` is the operator's listener for relays.
    pub async fn join(&self, fleet: &Fleet, this_program: &Path, tunnel: SocketAddr) -> anyhow::Result<()> {
        let Self { name, env, region, .. } = self;
        let (hub, cluster) = (fleet.cluster("hub")?, fleet.cluster(name)?);
        let member = json!({
            "metadata": {"name": name, "labels": {"env": env, "region": region}},
            "spec": {"values": {"domain": format!("{name}.example.com")}},
        });
        cluster.admit_hub_administrators().await?;
        if !self.has_tunnel {
            return hub.register(member, &cluster.kubeconfig()).await.map(drop);
        }
        let mut token = [0; 32];
        getrandom::fill(&mut token)?;
        let [token_file, kubeconfig] = ["token", "relay.kubeconfig"].map(|ending| format!("{name}.{ending}"));
        std::fs::write(fleet.directory().join(&token_file), hex::encode(token))?;
        std::fs::write(fleet.directory().join(&kubeconfig), cluster.kubeconfig().to_string())?;
        hub.register_tunnel(member, &hex::encode(token)).await?;
        let mut relay = Command::new(this_program);
        relay.args(["relay", "--hub", &format!("wss://{tunnel}"), "--hub-ca", pki::CA, "--member", name]);
        relay.args(["--token-file", &token_file, "--kubeconfig", &kubeconfig]);
        fleet.spawn(&format!("{name}-relay"), relay).map(drop)
    }
}
