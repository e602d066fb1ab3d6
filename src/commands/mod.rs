pub mod across;
pub mod act;
pub mod actors;
mod consequences;
pub mod diff;
pub mod federate;
mod forecast;
pub mod gateway;
pub mod history;
mod hub;
mod inputs;
mod inspect;
pub mod kubefed;
pub mod member;
mod operator;
mod pipeline;
mod previews;
pub mod rebalance;
pub mod relay;
pub mod render;
pub mod restore;
pub mod run;
pub mod sandbox;
pub mod status;
pub mod strays;
mod survey;
pub mod uninstall;
pub mod validate;
pub mod wait;
pub mod why;

use std::{
    io::{Write, stdout},
    path::Path,
};

pub fn crds() -> anyhow::Result<()> {
    print_documents(&fleetsync_model::crds())
}

fn print_documents(documents: &[serde_json::Value]) -> anyhow::Result<()> {
    for document in documents {
        write!(stdout(), "---\n{}", crate::files::to_yaml(document)?)?;
    }
    Ok(())
}

pub fn check_config(file: &Path) -> anyhow::Result<()> {
    crate::settings::load(file)?;
    Ok(writeln!(stdout(), "{} is valid", file.display())?)
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
