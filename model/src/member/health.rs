//! Judges a member's health from its probes.

use std::time::{Duration, Instant};

use crate::{
    config::Config,
    failure::MemberReason,
    fleet::Contact,
    hub::MemberRecord,
    identity::{ClusterName, Digest},
    pacing::{Backoff, Now, Thresholds},
    status::{Learned, MemberVerdict, check_identity},
};

const UNACCEPTED: &str = "the main shard has not accepted this cluster: see that it runs, and the status that it gives";

#[derive(Clone, Debug)]
pub enum Probe {
    Passed {
        version: String,
        cluster_id: Option<String>,
    },
    Failed(MemberReason, String),
    /// The hub would not give us the credential, which says nothing about the member.
    Inconclusive(String),
    /// It has answered 429, which says nothing about its health, and has asked for this long a pause.
    Busy(String, Duration),
}

/// The way by which a probe went.
#[derive(Clone, Debug)]
pub struct Route {
    /// Of all that the client was built from, but the credential.
    pub identity: Digest,
    /// Of the credential in the Secret. A new one keeps the connection, and with it the watches and the cache.
    pub credential: Digest,
    /// The resource version of the Secret or the ClusterProfile.
    pub version: String,
    /// Whether it rests on what the Secret holds now. A relay may have shown the previous token.
    pub proves_secret: bool,
    pub renew_at: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum HealthEffect {
    /// The member has answered, whether or not it counts as ready yet.
    Answered,
    CountFailure,
    ShowError(String),
    Connect,
    Disconnect,
    /// A probe has confirmed the verdict, or has changed it.
    Judged {
        is_news: bool,
    },
    /// With the number of outages so far.
    TellSupervisor(Contact, u64),
}

#[derive(Default, PartialEq)]
enum Connection {
    #[default]
    Down,
    Up {
        cluster_id: Option<String>,
    },
}

#[derive(Default)]
pub struct Health {
    pub verdict: Option<MemberVerdict>,
    pub learned: Learned,
    /// False after a failed probe or a refusal: the Secret is read again before the next.
    pub route_is_proven: bool,
    /// Whether the last probe was refused as unauthorized.
    pub is_refused: bool,
    route: Option<Route>,
    connection: Connection,
    backoff: Backoff,
    thresholds: Thresholds,
    outages: u64,
    /// What the Supervisor last heard.
    told: Option<(Contact, u64)>,
}

impl Health {
    /// There is another way to the member, or its tunnel has come or gone. The next probe's outcome counts at once.
    pub fn moved(&mut self) {
        (self.route_is_proven, self.thresholds) = (false, Thresholds::default());
    }

    /// When the next probe is due. `route` is `None` if there was no way to the member.
    pub fn next_probe(
        &mut self,
        probe: &Probe,
        route: Option<&Route>,
        members: usize,
        config: &Config,
        now: Now,
    ) -> Instant {
        // Also for one that fails: those probes connect anew, and an overloaded operator must not answer with more of them.
        let intervals = members as f64 / f64::from(config.health.probes_per_interval.get());
        let usual = config.health.interval.0.mul_f64(intervals.max(1.0) * (0.9 + now.jitter / 5.0));
        let delay = match route.map(|route| route.renew_at) {
            // A Secret that is applied together with its MemberCluster may be a moment late.
            None => self.backoff.next(config.retry.min_backoff.0, usual, now.jitter),
            Some(Some(renewal)) => renewal.saturating_duration_since(now.instant).clamp(usual / 10, usual),
            Some(None) => usual,
        };
        now.instant + if let Probe::Busy(_, pause) = probe { delay.max(*pause) } else { delay }
    }

    /// `pin` gives the member a `clusterID`, or names the member that has it.
    pub fn probed(
        &mut self,
        (probe, route): (Probe, Option<Route>),
        record: &MemberRecord,
        config: &Config,
        pin: impl FnOnce(&str) -> Result<(), ClusterName>,
        now: Now,
    ) -> Vec<HealthEffect> {
        let mut effects = Vec::new();
        if let Some(route) = route {
            self.take_route(route, &mut effects);
        }
        let (reason, message) = match self.check_cluster(probe, record, config, pin) {
            Ok(Probe::Passed { version, cluster_id }) => {
                if self.connection != (Connection::Up { cluster_id: cluster_id.clone() }) {
                    self.disconnect(&mut effects);
                }
                let is_unpinned = cluster_id.is_none() && record.endpoint.is_none();
                let advice = "; to pin its identity, let the credential `get` the namespace kube-system";
                (self.learned.version, self.learned.cluster_id) = (Some(version), cluster_id);
                effects.push(HealthEffect::Answered);
                (MemberReason::Connected, format!("the API server is ready{}", if is_unpinned { advice } else { "" }))
            }
            Ok(Probe::Failed(reason, message)) => {
                effects.extend([HealthEffect::CountFailure, HealthEffect::ShowError(format!("{reason:?}: {message}"))]);
                (reason, message)
            }
            Ok(Probe::Inconclusive(error)) => return with_error(effects, format!("the hub: {error}")),
            Ok(Probe::Busy(error, _)) => return with_error(effects, format!("the member is busy: {error}")),
            Err(why) => return with_error(effects, why.into()),
        };
        let passed = reason == MemberReason::Connected;
        (self.route_is_proven, self.is_refused) = (passed, reason == MemberReason::Unauthorized);
        if self.thresholds.accepts(&config.health, passed) {
            if !passed {
                self.disconnect(&mut effects);
            } else if self.connection == Connection::Down {
                self.connection = Connection::Up { cluster_id: self.learned.cluster_id.clone() };
                effects.push(HealthEffect::Connect);
            }
            let before =
                self.verdict.as_ref().map_or(&record.status.conditions[..], |old| std::slice::from_ref(&old.ready));
            self.learned.probed = now.wall;
            self.judge(MemberVerdict::new(before, reason, &message, now.wall), &mut effects);
        }
        effects
    }

    fn take_route(&mut self, route: Route, effects: &mut Vec<HealthEffect>) {
        self.learned.secret_version = route.proves_secret.then(|| route.version.clone());
        let Some(old) = self.route.replace(route.clone()) else { return };
        if old.identity != route.identity {
            self.disconnect(effects);
        }
        // The first answer by a new way, or to a new credential, counts at once.
        if (old.identity, old.credential) != (route.identity, route.credential) {
            self.thresholds = Thresholds::default();
        }
    }

    /// Fails a probe that has reached the wrong cluster. An error is why there can be no verdict yet.
    fn check_cluster(
        &mut self,
        probe: Probe,
        record: &MemberRecord,
        config: &Config,
        pin: impl FnOnce(&str) -> Result<(), ClusterName>,
    ) -> Result<Probe, &'static str> {
        let Probe::Passed { cluster_id: Some(found), .. } = &probe else { return Ok(probe) };
        // Two shards could each prefer another of two members that are the same cluster.
        let awaits_main_shard = !config.hub.shard.is_main()
            && record.status.cluster_id.as_ref() != Some(found)
            && check_identity(record, None, found).is_ok();
        let (reason, message) = if awaits_main_shard {
            match record.contact() {
                Contact::NotProbed => return Err(UNACCEPTED),
                Contact::Lost { reason, .. } => (reason, UNACCEPTED.into()),
                Contact::Ready => (MemberReason::IdentityChanged, UNACCEPTED.into()),
            }
        } else if let Err(message) = check_identity(record, self.learned.cluster_id.as_deref(), found) {
            (MemberReason::IdentityChanged, message)
        } else if let Err(other) = pin(found) {
            let message =
                format!("this cluster is the member {other} already, so nothing is written: remove one of them");
            (MemberReason::DuplicateCluster, message)
        } else {
            return Ok(probe);
        };
        // The wrong cluster gets no benefit of the doubt.
        self.thresholds = Thresholds::default();
        Ok(Probe::Failed(reason, message))
    }

    fn disconnect(&mut self, effects: &mut Vec<HealthEffect>) {
        if std::mem::take(&mut self.connection) != Connection::Down {
            self.outages += 1;
            effects.push(HealthEffect::Disconnect);
        }
    }

    fn judge(&mut self, verdict: MemberVerdict, effects: &mut Vec<HealthEffect>) {
        let news = (verdict.contact(), self.outages);
        if self.told.replace(news.clone()).as_ref() != Some(&news) {
            effects.push(HealthEffect::TellSupervisor(news.0, news.1));
        }
        effects.push(HealthEffect::Judged { is_news: self.verdict.replace(verdict) != self.verdict });
    }
}

fn with_error(mut effects: Vec<HealthEffect>, error: String) -> Vec<HealthEffect> {
    effects.push(HealthEffect::ShowError(error));
    effects
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_fleet_is_probed_less_often() {
        let digest = Digest::of(&"any".into());
        let route =
            Route { identity: digest, credential: digest, version: String::new(), proves_secret: true, renew_at: None };
        let failed = Probe::Failed(MemberReason::Unreachable, String::new());
        let now = Now { jitter: 0.5, ..crate::testing::at(0) };
        for (members, seconds) in [(3, 10), (2000, 10), (3000, 15), (10_000, 50)] {
            let due = Health::default().next_probe(&failed, Some(&route), members, &Config::default(), now);
            assert_eq!((due - now.instant).as_secs(), seconds, "{members}");
        }
    }
}
