//! `fleetsync kubefed`: the way from KubeFed to fleetsync, and back.

mod check;
mod convert;
mod cutover;
mod installation;

use fleetsync_model::{config, kubefed};

use super::{block_on, hub::Hub, print_documents};
use crate::hub_access::HubAccess;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report what is installed, and anything that would behave differently
    Check(Place),
    /// Stop KubeFed's controller, and let its webhooks fail open
    Takeover(cutover::Options),
    /// Undo `takeover`
    Handback(cutover::Options),
    /// Move clusters and objects to the native API; the copies change hands in place
    Convert(convert::Options),
    /// Print CRDs that are compatible with KubeFed's, for a hub that has none
    Crds {
        /// Print the ten default FederatedTypeConfigs instead
        #[arg(long)]
        type_configs: bool,
        #[command(flatten)]
        system: SystemNamespace,
    },
}

#[derive(clap::Args)]
pub struct SystemNamespace {
    /// KubeFed's system namespace
    #[arg(long, value_name = "NAME", default_value_t = config::KubeFed::default().namespace.0)]
    kubefed_namespace: String,
}

// Where KubeFed is.
#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    system: SystemNamespace,
    #[command(flatten)]
    access: HubAccess,
}

impl Place {
    async fn connect(&self) -> anyhow::Result<(Hub, &str)> {
        Ok((Hub::connect(&self.access).await?, &self.system.kubefed_namespace))
    }
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::Check(place) => block_on(check::run(place)),
        Command::Takeover(options) => block_on(cutover::takeover(options)),
        Command::Handback(options) => block_on(cutover::handback(options)),
        Command::Convert(options) => block_on(convert::run(options)),
        Command::Crds { type_configs: false, .. } => print_documents(&kubefed::crds()),
        Command::Crds { system, .. } => print_documents(&kubefed::default_type_configs(&system.kubefed_namespace)),
    }
}
