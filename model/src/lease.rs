//! The rules of leader election. No decision compares one machine's clock with another's.

use std::time::{Duration, Instant};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};

pub const NAME: &str = "fleetsync";
/// Tells the command line which id the operator runs under.
pub const HUB_ANNOTATION: &str = "fleetsync.dev/hub";
/// Tells it the `[tenancy]` settings, as JSON.
pub const TENANCY_ANNOTATION: &str = "fleetsync.dev/tenancy";

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub fn annotation<'a>(lease: &'a Lease, key: &str) -> Option<&'a str> {
    lease.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn hub_id(lease: &Lease) -> Option<&str> {
    annotation(lease, HUB_ANNOTATION)
}

/// An identity is the host's name, which in a pod is the pod's, and a suffix for the process.
pub fn host(identity: &str) -> &str {
    identity.rsplit_once('_').map_or(identity, |(host, _)| host)
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// For people to read: it trusts this machine's clock.
pub fn live_holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
    holder(lease).filter(|_| renewed.saturating_add(duration(lease)).is_ok_and(|end| end > now))
}

pub fn renewal_interval(duration: Duration) -> Duration {
    duration / 5
}

/// How long after a renewal was sent its sender may still start a write.
pub fn writing_time(duration: Duration) -> Duration {
    duration * 2 / 3
}

fn acquired(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.acquire_time.as_ref()?.0)
}

/// One holder's time with the Lease, as a candidate has seen it.
struct SeenClaim {
    /// All of it, since a restored hub gives out resource versions a second time.
    lease: Lease,
    runs_out: Instant,
}

/// What a candidate has seen of the Lease.
#[derive(Default)]
pub struct LeaseObserver {
    claim: Option<SeenClaim>,
    /// The Lease's resource version when it was last seen held, or else when it was first seen.
    pub last_renewal: Option<String>,
}

impl LeaseObserver {
    /// When `me` may take the Lease, if it stays as it is.
    ///
    /// Only its holder can end a claim early. A Lease that was deleted, or restored from a backup, has a holder who has yet to notice.
    pub fn free_at(&mut self, me: &str, lease: Option<&Lease>, now: Instant) -> Instant {
        if let Some(lease) = lease {
            if holder(lease).is_some() || self.last_renewal.is_none() {
                self.last_renewal.clone_from(&lease.metadata.resource_version);
            }
            if holder(lease).is_none_or(|holder| holder == me) {
                self.claim.take_if(|claim| acquired(&claim.lease) == acquired(lease));
            } else if self.claim.as_ref().is_none_or(|claim| claim.lease != *lease) {
                self.claim = Some(SeenClaim { lease: lease.clone(), runs_out: now + duration(lease) });
            }
        }
        self.claim.as_ref().map_or(now, |claim| claim.runs_out)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn a_claim_runs_from_when_it_was_first_seen() {
        let (mut observer, start) = (LeaseObserver::default(), crate::testing::at(0).instant);
        for (second, lease, free_at) in [
            (0, None, 0),
            (1, Some(("other", "1", 1)), 16),
            (9, Some(("other", "1", 1)), 16),
            (10, Some(("other", "2", 1)), 25),
            (11, None, 25),
            (12, Some(("", "3", 1)), 12),
            (13, Some(("me", "4", 2)), 13),
            (14, Some(("other", "5", 3)), 29),
            // Backups come back.
            (15, Some(("me", "4", 2)), 29),
            (16, Some(("", "3", 1)), 29),
            (40, Some(("other", "5", 4)), 55),
        ] {
            let lease: Option<Lease> = lease.map(|(holder, version, term)| {
                let acquired = format!("2001-01-0{term}T00:00:00.000000Z");
                let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "acquireTime": acquired});
                from_json(json!({"metadata": {"resourceVersion": version}, "spec": spec}))
            });
            let now = start + Duration::from_secs(second);
            assert_eq!((observer.free_at("me", lease.as_ref(), now) - start).as_secs(), free_at, "at {second}");
        }
    }
}
