//! Many histories, and the shortest form of one that fails.

use std::{collections::BTreeMap, fmt, io, num::NonZero, ops::RangeInclusive, thread};

use parking_lot::Mutex;
use strum::VariantNames;

use crate::{
    checker::{Counts, Milestone, Removal},
    history::{Fault, History, Installation, WriteFault},
    run::run,
};

#[derive(Default)]
pub struct Campaign {
    pub counts: Counts,
    /// By seed.
    pub violations: BTreeMap<u64, String>,
}

impl Campaign {
    /// Uses every core. Each history runs on one thread.
    pub fn run(seeds: RangeInclusive<u64>) -> io::Result<Self> {
        let (seeds, campaign) = (Mutex::new(seeds), Mutex::new(Self::default()));
        let work = || {
            while let Some(seed) = { seeds.lock().next() } {
                let (outcome, campaign) = (run(&History::generate(seed))?, &mut *campaign.lock());
                outcome.counts.into_iter().for_each(|(what, count)| *campaign.counts.entry(what).or_default() += count);
                campaign.violations.extend(outcome.violation.map(|what| (seed, what)));
            }
            io::Result::Ok(())
        };
        thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..thread::available_parallelism().map_or(1, NonZero::get)).map(|_| scope.spawn(work)));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        Ok(campaign.into_inner())
    }

    /// The campaign has not tested these.
    pub fn never_occurred(&self) -> Vec<&'static str> {
        let all = [Fault::VARIANTS, WriteFault::VARIANTS, Removal::VARIANTS, Milestone::VARIANTS].concat();
        all.into_iter().filter(|what| !self.counts.contains_key(what)).collect()
    }
}

/// A history that breaks a guarantee, and from which no step can be taken.
pub struct Counterexample {
    pub history: History,
    pub violation: String,
}

impl Counterexample {
    /// `None` if the history passes.
    pub fn find(mut history: History) -> io::Result<Option<Self>> {
        let Some(mut violation) = run(&history)?.violation else { return Ok(None) };
        let guarantee = |what: &str| what.split(':').next().map(String::from);
        let mut index = 0;
        while let Some(simpler) = simplifications(&history).into_iter().nth(index) {
            match run(&simpler)?.violation.filter(|what| guarantee(what) == guarantee(&violation)) {
                Some(what) => (history, violation, index) = (simpler, what, 0),
                None => index += 1,
            }
        }
        Ok(Some(Self { history, violation }))
    }
}

/// The boldest come first.
fn simplifications(history: &History) -> Vec<History> {
    let mut simpler = Vec::new();
    for size in [8, 3, 1] {
        for start in (0..history.steps.len()).step_by(size).rev() {
            let mut shorter = history.clone();
            shorter.steps.drain(start..history.steps.len().min(start + size));
            simpler.push(shorter);
        }
    }
    let parts: [fn(&mut Installation) -> &mut bool; 4] = [
        |it| &mut it.has_standby,
        |it| &mut it.has_second_shard,
        |it| &mut it.serves_kubefed,
        |it| &mut it.enforces_tenancy,
    ];
    for part in parts {
        let mut plainer = history.clone();
        simpler.extend(std::mem::take(part(&mut plainer.installation)).then_some(plainer));
    }
    simpler
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}: {}\n  {:?}", self.history.seed, self.violation, self.history.installation)?;
        self.history.steps.iter().try_for_each(|step| writeln!(f, "  {:?}, then {:?}", step.action, step.then_wait))
    }
}
