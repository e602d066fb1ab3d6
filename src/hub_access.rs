//! The flags that say how to reach the hub.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// How to reach the hub.
#[derive(Args)]
pub struct HubAccess {
    /// The hub's kubeconfig [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl HubAccess {
    pub fn file(&self) -> Option<&Path> {
        self.kubeconfig.as_deref()
    }

    pub async fn load(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let loaded = match &self.kubeconfig {
            Some(file) => async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await }
                .await
                .map_err(anyhow::Error::from),
            None if self.context.is_some() => kube::Config::from_kubeconfig(&options).await.map_err(Into::into),
            None => kube::Config::infer().await.map_err(Into::into),
        };
        // The causes of a parse error quote the file, which holds credentials.
        loaded
            .map_err(|error| anyhow::Error::msg(error.to_string().lines().next().unwrap_or_default().to_owned()))
            .context("cannot load the hub's kubeconfig; name one with --kubeconfig and --context")
    }
}
