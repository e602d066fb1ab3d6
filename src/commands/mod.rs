pub mod act;
pub mod diff;
mod hub;
pub mod render;
pub mod run;
pub mod sandbox;
pub mod status;
pub mod strays;
pub mod why;

use std::{
    io::{Write, stdout},
    path::Path,
};

use comfy_table::{Table, presets};
use fleetsync_model::failure::one_line;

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

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell, 1024))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
