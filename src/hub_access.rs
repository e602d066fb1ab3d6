//! The flags that say how to reach the hub.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};

// How to reach the hub.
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
    pub fn of(kubeconfig: Option<PathBuf>) -> Self {
        Self { kubeconfig, context: None }
    }

    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    pub fn file(&self) -> Option<&Path> {
        self.kubeconfig.as_deref()
    }

    pub async fn load(&self) -> anyhow::Result<kube::Config> {
        self.load_any().await.context("cannot load the hub's kubeconfig; name one with --kubeconfig and --context")
    }

    /// Its error does not say whose kubeconfig it is.
    pub async fn load_any(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let loaded = match &self.kubeconfig {
            Some(file) => async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await }
                .await
                .map_err(anyhow::Error::from),
            None if self.context.is_some() => kube::Config::from_kubeconfig(&options).await.map_err(Into::into),
            None => kube::Config::infer().await.map_err(Into::into),
        };
        loaded.map_err(without_causes)
    }
}

/// The causes of a parse error quote the file, which holds credentials.
pub fn without_causes(error: impl ToString) -> anyhow::Error {
    anyhow::Error::msg(error.to_string().lines().next().unwrap_or_default().to_owned())
}

pub fn read_kubeconfig(file: Option<&Path>) -> anyhow::Result<Kubeconfig> {
    file.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(without_causes)
}
