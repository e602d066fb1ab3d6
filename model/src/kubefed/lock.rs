//! KubeFed's leader lock, which fleetsync only reads.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

pub const NAME: &str = "kubefed-controller-manager";
/// It is on one of these, as `leaderElect.resourceLock` says.
pub const PLURALS: [&str; 2] = ["configmaps", "endpoints"];
pub const ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
/// How far KubeFed's clock may be behind ours.
const SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LockHolder {
    pub holder_identity: String,
    lease_duration_seconds: u32,
    renew_time: Option<Timestamp>,
}

impl LockHolder {
    /// `None` if nobody holds it. One that cannot be read counts as held for KubeFed's default duration.
    pub fn of(lock: &Value) -> Option<Self> {
        let written = lock["metadata"]["annotations"][ANNOTATION].as_str()?;
        let unreadable =
            |_| Self { holder_identity: "an unknown holder".into(), lease_duration_seconds: 15, renew_time: None };
        Some(serde_json::from_str(written).unwrap_or_else(unreadable))
            .filter(|claim: &Self| !claim.holder_identity.is_empty())
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.lease_duration_seconds.into())
    }

    /// How long ago it ran out by our clock; negative while it runs.
    fn overdue(&self, now: Timestamp) -> SignedDuration {
        let end = self.renew_time.and_then(|renewed| renewed.checked_add(self.duration()).ok());
        end.map_or(SignedDuration::ZERO, |end| now.duration_since(end))
    }

    pub fn seems_live(&self, now: Timestamp) -> bool {
        self.overdue(now).is_negative()
    }
}

/// What has been seen of one lock.
#[derive(Default)]
pub struct LockObserver {
    looked: bool,
    /// The last claim, and when it runs out if it is not renewed.
    seen: Option<(LockHolder, Instant)>,
}

impl LockObserver {
    /// The holder, if it may still be at work. A claim that is seen to change is live whatever the clocks say.
    pub fn holder(&mut self, claim: Option<LockHolder>, steady: Instant, wall: Timestamp) -> Option<&str> {
        let is_first = !std::mem::replace(&mut self.looked, true);
        if self.seen.as_ref().map(|(seen, _)| seen) != claim.as_ref() {
            self.seen = claim.map(|claim| {
                let is_long_dead = is_first && claim.overdue(wall) > SKEW;
                let end = if is_long_dead { steady } else { steady + claim.duration() };
                (claim, end)
            });
        }
        let (claim, end) = self.seen.as_ref()?;
        (*end > steady || claim.seems_live(wall)).then_some(&claim.holder_identity)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lock_is_live_until_both_clocks_say_otherwise() {
        let (start, noon) = (crate::testing::at(0).instant, "2026-01-01T12:00:00Z".parse::<Timestamp>().unwrap());
        let claim = |holder, renewed| {
            let record = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": format!("2026-01-01T{renewed}Z")});
            LockHolder::of(&json!({"metadata": {"annotations": {ANNOTATION: record.to_string()}}}))
        };
        for looks in [
            &[(0, "k", "11:00:00", false), (1, "k", "11:00:05", true), (17, "k", "11:00:05", false)][..],
            &[(0, "k", "11:59:00", true), (14, "k", "11:59:00", true), (15, "k", "11:59:00", false)],
            &[(0, "k", "12:10:00", true), (60, "k", "12:10:00", true), (61, "", "12:10:00", false)],
        ] {
            let mut observer = LockObserver::default();
            for &(second, holder, renewed, is_live) in looks {
                let passed = Duration::from_secs(second);
                assert_eq!(
                    observer.holder(claim(holder, renewed), start + passed, noon + passed).is_some(),
                    is_live,
                    "{looks:?} at {second}"
                );
            }
        }
    }
}
