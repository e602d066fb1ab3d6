//! A real hub with simulated members, and an operator.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::http::Method;
use fleetsync::sandbox::{Cluster, Fleet};
use serde_json::{Value, json};

use crate::{
    arrivals::everyone,
    hub,
    operator::{Operator, Options},
    plain::{self, IN_FLIGHT, each},
    report::median,
    simulated::Simulation,
};

/// Each object goes to one group of members.
#[derive(Clone, Copy)]
pub struct Shape {
    pub objects: usize,
    pub members: usize,
    pub groups: usize,
    /// The objects are dealt out to these. The first is the main one.
    pub shards: usize,
    pub manifests: fn(&str, &str) -> Vec<Value>,
}

pub struct Rig {
    pub operator: Operator,
    pub simulation: Arc<Simulation>,
    pub shape: Shape,
    pub fleet: Fleet,
}

pub fn name(number: usize) -> String {
    format!("object-{number}")
}

impl Rig {
    /// Returns once the members are ready. There are no objects yet.
    pub async fn start(shape: Shape, options: &Options) -> anyhow::Result<Self> {
        let shape = Shape { objects: shape.objects / options.divide.get(), ..shape };
        let (fleet, simulation) = (hub::start(&[]).await?, Simulation::start(shape.members)?);
        let rig = Self { operator: Operator::start(&fleet, options)?, simulation, shape, fleet };
        each(shape.members, IN_FLIGHT, async |member| rig.register(member, &format!("member-{member}")).await).await?;
        rig.operator.until_members_ready(shape.members).await?;
        Ok(rig)
    }

    pub fn hub(&self) -> anyhow::Result<&Cluster> {
        self.fleet.cluster("hub")
    }

    pub async fn register(&self, member: usize, name: &str) -> anyhow::Result<()> {
        let metadata = json!({"name": name, "labels": {"group": (member % self.shape.groups).to_string()}});
        self.hub()?.register(json!({"metadata": metadata}), &self.simulation.kubeconfig(member)).await.map(drop)
    }

    pub async fn apply(&self, number: usize, stamp: &str) -> anyhow::Result<Instant> {
        let placement = json!({"selector": {"matchLabels": {"group": (number % self.shape.groups).to_string()}}});
        let mut object = hub::object(&name(number), &placement, &(self.shape.manifests)(&name(number), stamp));
        if let shard @ 1.. = number % self.shape.shards {
            object["metadata"]["labels"]["fleetsync.dev/shard"] = format!("shard-{shard}").into();
        }
        hub::apply(self.hub()?, &object).await
    }

    fn members_per_object(&self) -> usize {
        self.shape.members / self.shape.groups
    }

    pub fn kinds(&self) -> usize {
        (self.shape.manifests)("", "").len()
    }

    fn copies_per_object(&self) -> usize {
        self.members_per_object() * self.kinds()
    }

    /// Creates every object, and gives the seconds until all copies have arrived.
    pub async fn fill(&self) -> anyhow::Result<f64> {
        self.fill_with(IN_FLIGHT).await
    }

    pub async fn fill_with(&self, in_flight: usize) -> anyhow::Result<f64> {
        let start = Instant::now();
        each(self.shape.objects, in_flight, async |number| self.apply(number, "first").await.map(drop)).await?;
        let end = self.simulation.arrivals.of("first", self.shape.objects * self.copies_per_object(), everyone).await?;
        hub::until_all_ready(self.hub()?).await?;
        Ok((end - start).as_secs_f64())
    }

    pub async fn writes(&self) -> anyhow::Result<f64> {
        Ok(plain::writes(self.hub()?).await? + self.simulation.writes.load(Relaxed) as f64)
    }

    /// The median and the longest time for one object to reach the members that `counts`, which are `tenths` of its group.
    pub async fn latency(
        &self,
        first: usize,
        label: &str,
        tenths: usize,
        counts: fn(usize) -> bool,
    ) -> anyhow::Result<(f64, f64)> {
        let mut times = Vec::new();
        for number in first..first + 40 {
            let stamp = format!("{label}-{number}");
            let start = self.apply(number, &stamp).await?;
            times.push(
                self.simulation.arrivals.of(&stamp, self.copies_per_object() * tenths / 10, counts).await? - start,
            );
            // At random times, so that none of the operator's timers falls in step with the edits.
            tokio::time::sleep_until((start + Duration::from_millis(fastrand::u64(250..500))).into()).await;
        }
        let longest = times.iter().max().map_or(f64::NAN, Duration::as_secs_f64);
        Ok((median(times), longest))
    }

    /// The operator's CPU time for a change of a label that no object reads: the mean of ten, with its idle work.
    pub async fn relabel(&self) -> anyhow::Result<f64> {
        let (before, path) = (self.operator.cpu_time()?, "/apis/fleetsync.dev/v1/memberclusters/member-0");
        let mut member = self.hub()?.get(path).await?;
        for round in 0..10 {
            member["metadata"] = json!({"name": "member-0", "labels": {"group": "0", "rack": round.to_string()}});
            plain::send(self.hub()?, Method::PATCH, path, &member).await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.operator.until_passes(0).await?;
        }
        Ok((self.operator.cpu_time()? - before) / 10.0)
    }

    /// Of one core, in percent. It takes a whole `members.watch_timeout`, so that every watch is renewed in it.
    pub async fn idle(&self) -> anyhow::Result<f64> {
        let (before, start) = (self.operator.cpu_time()?, Instant::now());
        tokio::time::sleep(Duration::from_secs(60)).await;
        Ok((self.operator.cpu_time()? - before) / start.elapsed().as_secs_f64() * 100.0)
    }

    /// Ends the leader beside a standby, and edits an object at once. Gives the seconds from the signal to the last copy.
    pub async fn take_over(&self, options: &Options) -> anyhow::Result<f64> {
        let standby = Operator::start(&self.fleet, options)?;
        standby.until_ready().await?;
        let start = Instant::now();
        self.operator.terminate()?;
        let has_stopped = async || Ok(!self.operator.is_ready().await);
        hub::until("the leader to stop", Duration::from_millis(1), has_stopped).await?;
        self.apply(self.shape.objects - 2, "taken-over").await?;
        Ok((self.simulation.arrivals.of("taken-over", self.copies_per_object(), everyone).await? - start).as_secs_f64())
    }

    pub async fn restart(self, options: &Options) -> anyhow::Result<(Self, Restart)> {
        let Self { operator, simulation, shape, fleet } = self;
        let peak = operator.peak_memory()?;
        operator.stop()?;
        simulation.lists.store(0, Relaxed);
        let (before, start) =
            (plain::writes(fleet.cluster("hub")?).await? + simulation.writes.load(Relaxed) as f64, Instant::now());
        let rig = Self { operator: Operator::start(&fleet, options)?, simulation, shape, fleet };
        rig.apply(shape.objects - 1, "restarted").await?;
        let edit = rig.simulation.arrivals.of("restarted", rig.copies_per_object(), everyone).await? - start;
        let are_listed = async || Ok(rig.simulation.lists.load(Relaxed) >= shape.members * rig.kinds());
        hub::until("the members to be listed", Duration::from_millis(100), are_listed).await?;
        rig.operator.until_passes(shape.objects * rig.members_per_object()).await?;
        let resync = start.elapsed().as_secs_f64();
        // Longer than any delay before a status write.
        tokio::time::sleep(Duration::from_secs(7)).await;
        let writes = (rig.writes().await? - before - 2.0 - rig.copies_per_object() as f64).abs();
        let peak = peak.max(rig.operator.peak_memory()?);
        Ok((rig, Restart { edit: edit.as_secs_f64(), resync, writes, peak }))
    }
}

pub struct Restart {
    pub edit: f64,
    pub resync: f64,
    /// Besides the edit, its copies and its status.
    pub writes: f64,
    /// Of both processes.
    pub peak: f64,
}
