//! A new custom resource is not available before its controller has had time to look at it.

use std::time::Instant;

use fleetsync_model::{
    copy::{Observed, first_status_wait},
    failure::{Failure, Reason},
};
use k8s_openapi::jiff::Timestamp;

use super::pass::Pass;
use crate::client::discovery::Kind;

impl Pass {
    /// Many kinds never get a status, so the wait has a limit.
    pub(super) fn await_first_status(&mut self, kind: &Kind, copy: &Observed) -> Result<(), Failure> {
        let (now, limit) = (Instant::now(), self.services.config.members.first_status_wait.0);
        let created = copy.without_status_since.filter(|_| kind.has_status);
        let left = created.map(|created| first_status_wait(created, limit, Timestamp::now())).unwrap_or_default();
        let waits = &mut self.outcome.memory.first_status_due;
        let known = waits.remove(&copy.id).filter(|(uid, _)| *uid == copy.uid);
        if left.is_zero() {
            return Ok(());
        }
        let due = known.map_or(now + left, |(_, due)| due);
        waits.insert(copy.id.clone(), (copy.uid.clone(), due));
        if due <= now {
            return Ok(());
        }
        self.outcome.retries.push(due);
        let message =
            format!("its controller has not given it a status yet; without one it counts as available after {limit:?}");
        Err(Failure::of(&copy.id, Reason::NotAvailable, message))
    }
}
