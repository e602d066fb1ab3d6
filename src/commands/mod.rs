pub mod act;
pub mod actors;
pub mod diff;
pub mod federate;
pub mod history;
mod hub;
pub mod member;
mod operator;
pub mod render;
pub mod run;
pub mod sandbox;
pub mod status;
pub mod strays;
pub mod uninstall;
pub mod wait;
pub mod why;

use std::{
    io::{Write, stdout},
    path::Path,
};

pub fn crds() -> anyhow::Result<()> {
    for crd in fleetsync_model::crds() {
        write!(stdout(), "---\n{}", serde_saphyr::to_string(&crd)?)?;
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
