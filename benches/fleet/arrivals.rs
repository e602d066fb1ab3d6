//! When copies reach the members. Each version of a resource carries a label of its own, its stamp.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Context;
use serde_json::Value;
use tokio::sync::watch;

pub const PATIENCE: Duration = Duration::from_secs(1200);

#[derive(Clone, Default)]
pub struct Arrivals(watch::Sender<HashMap<String, Vec<(usize, Instant)>>>);

impl Arrivals {
    pub fn record(&self, member: usize, copy: &Value) {
        let Some(stamp) = copy["metadata"]["labels"]["stamp"].as_str() else { return };
        self.0.send_modify(|all| all.entry(stamp.into()).or_default().push((member, Instant::now())));
    }

    /// Waits for `count` copies with this stamp on the members that `counts`, and gives the time of the last.
    pub async fn of(&self, stamp: &str, count: usize, counts: impl Fn(usize) -> bool) -> anyhow::Result<Instant> {
        let mut changes = self.0.subscribe();
        let last = async {
            loop {
                let found =
                    changes.borrow_and_update().get(stamp).filter(|seen| seen.len() >= count).and_then(|seen| {
                        seen.iter().filter(|(member, _)| counts(*member)).nth(count - 1).map(|(_, at)| *at)
                    });
                match found {
                    Some(at) => return anyhow::Ok(at),
                    None => changes.changed().await?,
                }
            }
        };
        tokio::time::timeout(PATIENCE, last)
            .await
            .with_context(|| format!("the copies stamped {stamp} did not arrive"))?
    }

    pub fn forget(&self, stamp: &str) {
        self.0.send_modify(|all| _ = all.remove(stamp));
    }
}

pub fn everyone(_: usize) -> bool {
    true
}
