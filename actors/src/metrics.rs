//! The Prometheus metrics. Their names and labels are public API, and no label holds an object's name.
//!
//! A member's or a watch's series last for as long as someone holds its meters.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Instant,
};

use fleetsync_model::{identity::ClusterName, notice::Notice, object::HubWatch, trouble::Troubles};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{
        TypedMetric,
        counter::Counter,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::clock;

/// Takes a notice at once, whatever its receivers are doing.
pub type Notify = Arc<dyn Fn(Notice) + Send + Sync>;

#[derive(Debug, Default)]
pub struct Metrics {
    ready: AtomicBool,
    pub(crate) leader: Gauge,
    pub(crate) restoring: Gauge,
    /// By the name of the receiver.
    receivers: Mutex<BTreeMap<String, ReceiverMeters>>,
    pub(crate) removals_held: Gauge,
    pub(crate) hub: RequestMeters,
    pub(crate) hub_retries: Counter,
    pub(crate) supervisor: Arc<MailboxMeters>,
    pub(crate) objects: Arc<MailboxMeters>,
    members: Mutex<BTreeMap<ClusterName, Weak<MemberMeters>>>,
    /// When each hub watch last gave a sign of life.
    watches: Mutex<BTreeMap<HubWatch, Weak<Mutex<Instant>>>>,
}

#[derive(Clone, Debug, derive_more::Deref)]
pub struct Durations(Histogram);

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.001, 4.0, 9)))
    }
}

#[derive(Debug, Default)]
pub struct MailboxMeters {
    pub actors: Gauge,
    pub depth: Gauge,
    pub wait: Durations,
    pub messages: Counter,
    pub merged: Counter,
    pub restarts: Counter,
    pub parked: Gauge,
}

#[derive(Clone, Debug, Default)]
pub struct RequestMeters {
    pub reads: Counter,
    pub writes: Counter,
    pub throttled: Counter<f64, AtomicU64>,
}

#[derive(Clone, Debug, Default)]
pub struct ReceiverMeters {
    pub sent: Counter,
    pub dropped: Counter,
}

#[derive(Debug, Default)]
pub struct MemberMeters {
    pub ready: Gauge,
    pub probe_failures: Counter,
    pub queue_depth: Gauge,
    /// Since when objects have been waiting, while the member is ready.
    pub queued_since: Mutex<Option<Instant>>,
    pub done: Counter,
    pub waiting: Counter,
    pub failed: Counter,
    pub dispatch_time: Durations,
    pub retries: Counter,
    pub repairs: Counter,
    pub requests: RequestMeters,
    pub mailbox: Arc<MailboxMeters>,
}

/// What `key` stands for in `held`, or else what `make` gives.
fn hold<K: Ord + Clone, V>(held: &mut BTreeMap<K, Weak<V>>, key: &K, make: fn() -> V) -> Arc<V> {
    let value = held.get(key).and_then(Weak::upgrade).unwrap_or_else(|| make().into());
    held.insert(key.clone(), Arc::downgrade(&value));
    value
}

fn living<K: Ord + Clone, V>(held: &mut BTreeMap<K, Weak<V>>) -> Vec<(K, Arc<V>)> {
    held.retain(|_, value| value.strong_count() > 0);
    held.iter().filter_map(|(key, value)| Some((key.clone(), value.upgrade()?))).collect()
}

impl Metrics {
    pub fn encode(self: &Arc<Self>, troubles: Troubles) -> Result<String, fmt::Error> {
        let (mut registry, mut encoded) = (Registry::with_prefix("fleetsync"), String::new());
        registry.register_collector(Box::new(self.clone()));
        registry.register_collector(Box::new(ObjectSeries(troubles)));
        text::encode(&mut encoded, &registry).map(|()| encoded)
    }

    /// Whether it stands by, or has listed the hub and is not draining.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.restoring.get() == 1
    }

    pub fn receiver(&self, name: &str) -> ReceiverMeters {
        self.receivers.lock().entry(name.into()).or_default().clone()
    }

    pub(crate) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// Members of the same name in two dialects share their series.
    pub(crate) fn member(&self, name: &ClusterName) -> Arc<MemberMeters> {
        hold(&mut self.members.lock(), name, MemberMeters::default)
    }

    pub(crate) fn last_heard(&self, watch: &HubWatch) -> Arc<Mutex<Instant>> {
        hold(&mut self.watches.lock(), watch, || clock::instant().into())
    }

    /// In seconds.
    pub fn watch_ages(&self) -> impl Iterator<Item = (HubWatch, f64)> {
        living(&mut self.watches.lock())
            .into_iter()
            .map(|(watch, heard)| (watch, clock::since(*heard.lock()).as_secs_f64()))
    }
}

/// The series of some metrics: the labels of each, and where its values are.
type Series<'a, T> = [(Vec<(&'static str, &'a str)>, &'a T)];

struct Encoder<'a>(DescriptorEncoder<'a>);

impl Encoder<'_> {
    fn add<T, M>(&mut self, series: &Series<'_, T>, name: &str, pick: fn(&T) -> &M, help: &str) -> fmt::Result
    where
        M: EncodeMetric + TypedMetric,
    {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        series.iter().try_for_each(|(labels, meters)| pick(meters).encode(family.encode_family(labels)?))
    }
}

/// Each series once for each value of one more label.
fn split<'a, T, const N: usize>(
    series: &Series<'a, T>,
    label: &'static str,
    parts: fn(&T) -> [(&'static str, &Counter); N],
) -> Vec<(Vec<(&'static str, &'a str)>, &'a Counter)> {
    let with = |labels: &[_], (value, counter)| ([labels, &[(label, value)]].concat(), counter);
    series.iter().flat_map(|(labels, meters)| parts(meters).map(|part| with(labels, part))).collect()
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (mut out, own) = (Encoder(encoder), &[(Vec::new(), self)]);
        out.add(own, "leader", |m| &m.leader, "1 while this operator leads.")?;
        out.add(own, "restoring", |m| &m.restoring, "1 while this operator holds its work for a restore.")?;
        let receivers = self.receivers.lock().clone();
        let receivers = Vec::from_iter(receivers.iter().map(|(name, m)| (vec![("receiver", name.as_str())], m)));
        let notices = split(&receivers, "outcome", |m| [("sent", &m.sent), ("dropped", &m.dropped)]);
        out.add(&notices, "notifications", |m| m, "Notifications that were sent, or given up.")?;
        out.add(own, "removals_held", |m| &m.removals_held, "Objects with a removal that the brake holds.")?;
        out.add(own, "hub_retries", |m| &m.hub_retries, "Hub requests for an object that failed and are tried again.")?;
        out.add(own, "hub_throttled_seconds", |m| &m.hub.throttled, "Time spent waiting for the hub's rate limit.")?;
        let requests = split(own, "verb", |m| [("read", &m.hub.reads), ("write", &m.hub.writes)]);
        out.add(&requests, "hub_requests", |m| m, "Requests sent to the hub.")?;

        let mut ages = BTreeMap::<_, Gauge<f64, AtomicU64>>::new();
        for (watch, age) in self.watch_ages() {
            let oldest = ages.entry(watch.kind).or_default();
            oldest.set(oldest.get().max(age));
        }
        let ages: Vec<_> = ages.iter().map(|(kind, age)| (vec![("kind", kind.as_str())], age)).collect();
        out.add(&ages, "hub_watch_age_seconds", |m| m, "Time since a hub watch last gave a sign of life.")?;

        let members = living(&mut self.members.lock());
        let actors =
            &mut vec![(vec![("actor", "supervisor")], &self.supervisor), (vec![("actor", "object")], &self.objects)];
        actors.extend(
            members.iter().map(|(name, m)| (vec![("actor", "cluster"), ("cluster", name.as_str())], &m.mailbox)),
        );
        out.add(actors, "actors", |m| &m.actors, "Running actors.")?;
        out.add(actors, "actors_parked", |m| &m.parked, "Actors that have used up their restart budget.")?;
        out.add(actors, "actor_restarts", |m| &m.restarts, "Actors rebuilt after a failure.")?;
        out.add(actors, "mailbox_depth", |m| &m.depth, "Messages waiting.")?;
        out.add(actors, "mailbox_wait_seconds", |m| &*m.wait, "Time that a message waited.")?;
        out.add(actors, "messages", |m| &m.messages, "Messages handled.")?;
        out.add(actors, "messages_merged", |m| &m.merged, "Waiting messages replaced by a newer one.")?;

        let members = &Vec::from_iter(members.iter().map(|(name, m)| (vec![("cluster", name.as_str())], &**m)));
        out.add(members, "member_ready", |m| &m.ready, "1 while the member is ready.")?;
        out.add(members, "member_probe_failures", |m| &m.probe_failures, "Failed health probes.")?;
        out.add(members, "dispatch_queue_depth", |m| &m.queue_depth, "Objects waiting for their turn on the member.")?;
        out.add(members, "dispatch_duration_seconds", |m| &*m.dispatch_time, "Time that a pass took.")?;
        out.add(members, "retries", |m| &m.retries, "Passes started by a retry timer.")?;
        out.add(members, "drift_repairs", |m| &m.repairs, "Copies written again after they drifted.")?;
        let passes = split(members, "outcome", |m| [("done", &m.done), ("waiting", &m.waiting), ("failed", &m.failed)]);
        out.add(&passes, "dispatches", |m| m, "Passes over one object on the member.")?;
        let requests = split(members, "verb", |m| [("read", &m.requests.reads), ("write", &m.requests.writes)]);
        out.add(&requests, "member_requests", |m| m, "Requests sent to the member.")?;
        let help = "Time spent waiting for the member's rate limit.";
        out.add(members, "member_throttled_seconds", |m| &m.requests.throttled, help)
    }
}

#[derive(Debug)]
struct ObjectSeries(Troubles);

impl Collector for ObjectSeries {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (mut out, Troubles { stalled, rolled_back, not_ready, not_ready_seconds }) = (Encoder(encoder), &self.0);
        for (values, name, help) in [
            (stalled, "objects_stalled", "Objects that go no further until a user acts."),
            (rolled_back, "objects_rolled_back", "Objects whose latest revision was rolled back."),
            (not_ready, "objects_not_ready", "Objects that are not Ready."),
            (not_ready_seconds, "objects_not_ready_seconds", "The longest time that one of them has not been Ready."),
        ] {
            let gauges = Vec::from_iter(values.values().map(|value| ConstGauge::new(*value)));
            let labels =
                values.keys().map(|(namespace, reason)| vec![("namespace", &**namespace), ("reason", &**reason)]);
            out.add(&Vec::from_iter(labels.zip(&gauges)), name, |m| m, help)?;
        }
        Ok(())
    }
}
