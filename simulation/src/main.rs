//! `simulate FIRST-LAST` runs those seeds. `simulate SEED` shrinks one, and prints its trace.

use std::{
    error::Error,
    io::{Write, stdout},
    process::ExitCode,
};

use fleetsync_simulation::{Campaign, Counterexample, History, run};

/// With the system's, a fifth of a history's time goes to allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "give a seed, or a range such as 1-10000";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let (seeds, mut out) = (std::env::args().nth(1).ok_or(USAGE)?, stdout());
    let seed = |text: &str| text.parse::<u64>().map_err(|_| USAGE);
    let Some((first, last)) = seeds.split_once('-') else {
        let history = History::generate(seed(&seeds)?);
        let found = Counterexample::find(history.clone())?;
        write!(out, "{}", run(found.as_ref().map_or(&history, |found| &found.history))?.trace)?;
        found.iter().try_for_each(|found| write!(out, "{found}"))?;
        return Ok(u8::from(found.is_some()).into());
    };
    let campaign = Campaign::run(seed(first)?..=seed(last)?)?;
    campaign.counts.iter().try_for_each(|(what, count)| writeln!(out, "{count:>9} {what}"))?;
    campaign.never_occurred().iter().try_for_each(|what| writeln!(out, "    never {what}"))?;
    campaign.violations.iter().try_for_each(|(seed, what)| writeln!(out, "seed {seed}: {what}"))?;
    if let Some(&seed) = campaign.violations.keys().next() {
        Counterexample::find(History::generate(seed))?.iter().try_for_each(|found| write!(out, "\n{found}"))?;
    }
    Ok(u8::from(!campaign.violations.is_empty() || !campaign.never_occurred().is_empty()).into())
}
