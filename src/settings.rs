//! Reads the settings file.

use std::path::Path;

use fleetsync_model::config::Config;

const MAX_MEBIBYTES: usize = 1;

pub fn load(path: &Path) -> anyhow::Result<Config> {
    Config::parse(&crate::files::read_text(path, MAX_MEBIBYTES)?)
        .map_err(|error| anyhow::anyhow!("{}:{error}", path.display()))
}
