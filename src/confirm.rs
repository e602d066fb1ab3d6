//! Asks before a command does something that removes things.

use std::io::{IsTerminal, stdin};

use anyhow::ensure;

#[derive(clap::Args)]
pub struct Consent {
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask before removing anything
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, warning: &str) -> anyhow::Result<()> {
        if self.yes || self.dry_run {
            return Ok(());
        }
        ensure!(stdin().is_terminal(), "{warning}; nothing was changed, so add --yes to go ahead");
        eprint!("{warning}. Go ahead? [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim(), "y" | "Y" | "yes"), "nothing was changed");
        Ok(())
    }

    pub fn note(&self) -> &'static str {
        if self.dry_run { " (dry run)" } else { "" }
    }
}
