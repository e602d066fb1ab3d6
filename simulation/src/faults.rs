//! Sets the faults of a history going.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    history::{Fault, HUB},
    network::Network,
    process::{Process, Processes},
    server::{Backup, Target, Verb, kinds::LEASE},
    user,
};

pub struct Faults {
    pub network: Network,
    pub processes: Processes,
    pub backup: Backup,
}

impl Faults {
    fn leader(&self) -> Option<Arc<Process>> {
        let number = self.network.world.lock().checker.leader("")?;
        self.processes.lock().get(number).cloned()
    }

    pub fn inject(&mut self, fault: Fault) {
        let (now, leader) = (Instant::now(), self.leader());
        let (network, end) = (&self.network, |seconds| now + Duration::from_secs(seconds));
        let mut world = network.world.lock();
        let needs_leader =
            matches!(fault, Fault::Crash | Fault::Terminate | Fault::PauseLeader(_) | Fault::ClockJump(_));
        if needs_leader && leader.as_ref().is_none_or(|leader| !leader.is_alive()) {
            return;
        }
        world.checker.injected(fault);
        match fault {
            Fault::Write { server, skip, fault } => network.link(server, |link| link.write_faults.push((skip, fault))),
            Fault::DeafWatch(server, plural) => network.link(server, |link| _ = link.deafened.insert(plural, now)),
            Fault::LateWatch(server, plural, seconds) => {
                network.link(server, |link| _ = link.late.insert(plural, end(seconds)))
            }
            Fault::Unreadable(server, plural, seconds) => {
                network.link(server, |link| link.unreadable.insert(plural, end(seconds)));
                world.servers.entry(server).and_modify(|server| server.end_watches());
            }
            Fault::Compact(server) => {
                world
                    .servers
                    .entry(server)
                    .and_modify(|server| server.compact())
                    .and_modify(|server| server.end_watches());
            }
            Fault::Slow(server, seconds) => network.link(server, |link| link.slow = Some(end(seconds))),
            Fault::Partition(server, seconds) => network.link(server, |link| link.partitioned = Some(end(seconds))),
            Fault::Crash => leader.iter().for_each(|process| process.kill()),
            Fault::Terminate => leader.iter().for_each(|process| process.terminate()),
            Fault::PauseLeader(seconds) => leader.iter().for_each(|process| process.pause(end(seconds))),
            Fault::DeleteLease => {
                world.delete(HUB, &Target::new(LEASE, user::SYSTEM, "fleetsync"));
                // A standby that has just started has seen nothing of the leader.
                let is_standby = |process: &&Arc<Process>| {
                    process.shard.is_empty() && leader.as_ref().is_some_and(|it| it.number != process.number)
                };
                self.processes.lock().iter().filter(is_standby).for_each(|process| process.kill());
            }
            Fault::ClockJump(seconds) => {
                leader.iter().for_each(|process| *process.clock_error.lock() += SignedDuration::from_secs(seconds))
            }
            Fault::BackUpHub => self.backup = world.on(HUB).backup(),
            Fault::RestoreHub => {
                network.link(HUB, |link| link.reset = Some(now));
                let world = &mut *world;
                world.servers.entry(HUB).and_modify(|hub| hub.restore(self.backup.clone()));
                world.checker.hub_restored(&world.servers);
            }
            Fault::Drift(member, name) => {
                world.write(member, Verb::Merge, &user::shared(name), &json!({"data": {"value": "ZHJpZnQ="}}))
            }
            Fault::DeleteCopy(member, name) => world.delete(member, &user::shared(name)),
        }
    }
}
