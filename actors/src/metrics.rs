//! The Prometheus metrics. Their names and labels are public API, and no label holds an object's name.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Instant,
};

use fleetsync_model::{identity::ClusterName, object::HubWatch};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

pub use fleetsync_model::view::ActorKind;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;
type Seconds = Counter<f64, AtomicU64>;

const OUTCOMES: [&str; 3] = ["done", "waiting", "failed"];
const VERBS: [&str; 2] = ["read", "write"];

pub struct Metrics {
    registry: Registry,
    ready: AtomicBool,
    heard: Mutex<BTreeMap<HubWatch, Instant>>,
    holders: Mutex<BTreeMap<ClusterName, usize>>,
    pub(crate) leader: Gauge,
    pub(crate) removals_held: Gauge,
    watch_age: Family<Labels, Gauge<f64, AtomicU64>>,
    actors: Family<Labels, Gauge>,
    parked: Family<Labels, Gauge>,
    restarts: Family<Labels, Counter>,
    depth: Family<Labels, Gauge>,
    wait: Histograms,
    messages: Family<Labels, Counter>,
    merged: Family<Labels, Counter>,
    member_ready: Family<Labels, Gauge>,
    probe_failures: Family<Labels, Counter>,
    queue_depth: Family<Labels, Gauge>,
    dispatches: Family<Labels, Counter>,
    dispatch_time: Histograms,
    retries: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    member_requests: Family<Labels, Counter>,
    member_throttled: Family<Labels, Seconds>,
    hub_requests: Family<Labels, Counter>,
    hub_throttled: Seconds,
    pub(crate) hub_retries: Counter,
}

#[derive(Clone)]
pub(crate) struct MailboxMeters {
    pub actors: Gauge,
    pub depth: Gauge,
    pub wait: Histogram,
    pub messages: Counter,
    pub merged: Counter,
    pub restarts: Counter,
    pub parked: Gauge,
}

#[derive(Clone)]
pub(crate) struct RequestMeters {
    pub reads: Counter,
    pub writes: Counter,
    pub throttled: Seconds,
}

#[derive(Clone)]
pub(crate) struct MemberMeters {
    pub ready: Gauge,
    pub probe_failures: Counter,
    pub queue_depth: Gauge,
    pub done: Counter,
    pub waiting: Counter,
    pub failed: Counter,
    pub dispatch_time: Histogram,
    pub retries: Counter,
    pub repairs: Counter,
    pub requests: RequestMeters,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn histograms() -> Histograms {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)))
}

fn actor_labels(kind: ActorKind, cluster: Option<&ClusterName>) -> Labels {
    let actor = ("actor", format!("{kind:?}").to_lowercase());
    [actor].into_iter().chain(cluster.map(|name| ("cluster", name.to_string()))).collect()
}

fn cluster_labels(name: &ClusterName, extra: Option<(&'static str, &str)>) -> Labels {
    [("cluster", name.as_str())].into_iter().chain(extra).map(|(key, value)| (key, value.to_owned())).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("fleetsync");
        let r = &mut registry;
        Self {
            ready: AtomicBool::new(false),
            heard: Mutex::default(),
            holders: Mutex::default(),
            leader: register(r, "leader", "1 while this operator leads", Gauge::default()),
            removals_held: register(
                r,
                "removals_held",
                "Objects with a removal that the brake holds",
                Gauge::default(),
            ),
            watch_age: register(
                r,
                "hub_watch_age_seconds",
                "Time since a hub watch last gave a sign of life",
                Family::default(),
            ),
            actors: register(r, "actors", "Running actors", Family::default()),
            parked: register(r, "actors_parked", "Actors that have used up their restart budget", Family::default()),
            restarts: register(r, "actor_restarts", "Actors rebuilt after a failure", Family::default()),
            depth: register(r, "mailbox_depth", "Messages waiting", Family::default()),
            wait: register(r, "mailbox_wait_seconds", "Time that a message waited", histograms()),
            messages: register(r, "messages", "Messages handled", Family::default()),
            merged: register(r, "messages_merged", "Waiting messages replaced by a newer one", Family::default()),
            member_ready: register(r, "member_ready", "1 while the member is ready", Family::default()),
            probe_failures: register(r, "member_probe_failures", "Failed health probes", Family::default()),
            queue_depth: register(
                r,
                "dispatch_queue_depth",
                "Objects waiting for their turn on the member",
                Family::default(),
            ),
            dispatches: register(r, "dispatches", "Passes over one object on the member", Family::default()),
            dispatch_time: register(r, "dispatch_duration_seconds", "Time that a pass took", histograms()),
            retries: register(r, "retries", "Passes started by a retry timer", Family::default()),
            repairs: register(r, "drift_repairs", "Copies written again after they drifted", Family::default()),
            member_requests: register(r, "member_requests", "Requests sent to the member", Family::default()),
            member_throttled: register(
                r,
                "member_throttled_seconds",
                "Time spent waiting for the member's rate limit",
                Family::default(),
            ),
            hub_requests: register(r, "hub_requests", "Requests sent to the hub", Family::default()),
            hub_throttled: register(
                r,
                "hub_throttled_seconds",
                "Time spent waiting for the hub's rate limit",
                Seconds::default(),
            ),
            hub_retries: register(
                r,
                "hub_retries",
                "Hub requests for an object that failed and are tried again",
                Counter::default(),
            ),
            registry,
        }
    }
}

impl Metrics {
    /// The metrics in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        self.watch_age.clear();
        for (watch, heard) in self.heard.lock().iter() {
            let oldest = self.watch_age.get_or_create(&vec![("kind", watch.kind.clone())]);
            oldest.set(oldest.get().max(heard.elapsed().as_secs_f64()));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }

    /// Whether it stands by, or has listed the hub and is not draining.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub(crate) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub(crate) fn heard_from_hub(&self, watch: &HubWatch) {
        self.heard.lock().insert(watch.clone(), Instant::now());
    }

    /// The seconds since each hub watch gave a sign of life.
    pub(crate) fn watch_ages(&self) -> BTreeMap<String, f64> {
        self.heard.lock().iter().map(|(watch, heard)| (watch.to_string(), heard.elapsed().as_secs_f64())).collect()
    }

    pub(crate) fn forget_watch(&self, watch: &HubWatch) {
        self.heard.lock().remove(watch);
    }

    /// Members of the same name in two dialects share their series.
    pub(crate) fn hold_member(&self, name: &ClusterName) {
        *self.holders.lock().entry(name.clone()).or_default() += 1;
    }

    pub(crate) fn mailbox(&self, kind: ActorKind, cluster: Option<&ClusterName>) -> MailboxMeters {
        let labels = actor_labels(kind, cluster);
        MailboxMeters {
            actors: self.actors.get_or_create_owned(&labels),
            depth: self.depth.get_or_create_owned(&labels),
            wait: self.wait.get_or_create_owned(&labels),
            messages: self.messages.get_or_create_owned(&labels),
            merged: self.merged.get_or_create_owned(&labels),
            restarts: self.restarts.get_or_create_owned(&labels),
            parked: self.parked.get_or_create_owned(&labels),
        }
    }

    pub(crate) fn hub(&self) -> RequestMeters {
        let [reads, writes] = VERBS.map(|verb| self.hub_requests.get_or_create_owned(&vec![("verb", verb.to_owned())]));
        RequestMeters { reads, writes, throttled: self.hub_throttled.clone() }
    }

    pub(crate) fn member(&self, name: &ClusterName) -> MemberMeters {
        let labels = cluster_labels(name, None);
        let [done, waiting, failed] = OUTCOMES
            .map(|outcome| self.dispatches.get_or_create_owned(&cluster_labels(name, Some(("outcome", outcome)))));
        let [reads, writes] =
            VERBS.map(|verb| self.member_requests.get_or_create_owned(&cluster_labels(name, Some(("verb", verb)))));
        MemberMeters {
            ready: self.member_ready.get_or_create_owned(&labels),
            probe_failures: self.probe_failures.get_or_create_owned(&labels),
            queue_depth: self.queue_depth.get_or_create_owned(&labels),
            done,
            waiting,
            failed,
            dispatch_time: self.dispatch_time.get_or_create_owned(&labels),
            retries: self.retries.get_or_create_owned(&labels),
            repairs: self.repairs.get_or_create_owned(&labels),
            requests: RequestMeters { reads, writes, throttled: self.member_throttled.get_or_create_owned(&labels) },
        }
    }

    /// Drops the series of a member that has left.
    pub(crate) fn forget_member(&self, name: &ClusterName) {
        let mut holders = self.holders.lock();
        if let Some(others @ 1..) = holders.remove(name).map(|count| count - 1) {
            holders.insert(name.clone(), others);
            return;
        }
        for labels in [actor_labels(ActorKind::Cluster, Some(name)), cluster_labels(name, None)] {
            for gauges in [&self.actors, &self.parked, &self.depth, &self.member_ready, &self.queue_depth] {
                gauges.remove(&labels);
            }
            for counters in
                [&self.restarts, &self.messages, &self.merged, &self.probe_failures, &self.retries, &self.repairs]
            {
                counters.remove(&labels);
            }
            self.wait.remove(&labels);
            self.dispatch_time.remove(&labels);
            self.member_throttled.remove(&labels);
        }
        for outcome in OUTCOMES {
            self.dispatches.remove(&cluster_labels(name, Some(("outcome", outcome))));
        }
        for verb in VERBS {
            self.member_requests.remove(&cluster_labels(name, Some(("verb", verb))));
        }
    }
}
