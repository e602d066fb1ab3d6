//! Runs the jobs that an object's `RenderQueue` calls for.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use fleetsync_model::{
    charts::{ChartIndex, Installation, RenderQueue},
    failure::{Failure, Reason},
    fleet::Contact,
    identity::ClusterName,
    plan::{Aim, NeededRendering, Plan, RenderingKey},
    render::Rendering,
};

use crate::{
    charts::{ChartKeeper, ChartStorage, Destination, HelmPool, MemberReader, Rights},
    clock,
    cluster::MemberConnections,
    object::{Host, Job, State},
};

/// What the objects with charts share.
pub struct ChartServices {
    pub pool: Arc<HelmPool>,
    pub members: Arc<MemberConnections>,
}

#[derive(Default)]
enum Keeper {
    #[default]
    Closed,
    Opening(Job<Result<ChartKeeper, Failure>>),
    /// What is known has yet to be compared with its index.
    Opened(Rc<ChartKeeper>),
    Open(Rc<ChartKeeper>),
    Trimming(Rc<ChartKeeper>, Job<Result<(), Failure>>),
    Failed(Failure),
    /// The object is being deleted, and has no copy left.
    Clearing(Job<Result<(), Failure>>),
    Cleared,
}

#[derive(Default)]
pub struct Charts {
    pub queue: RenderQueue,
    keeper: Keeper,
    jobs: BTreeMap<RenderingKey, Job<Result<Arc<Rendering>, Failure>>>,
    times_listed: u32,
}

fn storage(state: &State, host: &Host<'_>) -> ChartStorage {
    ChartStorage::on(&host.services.hub, &host.services.config, &state.object.id, Rights::Write)
}

impl Charts {
    pub fn is_unused(&self) -> bool {
        matches!(self.keeper, Keeper::Closed)
    }

    pub fn is_reading(&self) -> bool {
        (matches!(self.keeper, Keeper::Opening(_)) && !self.queue.has_failed()) || self.queue.is_reading()
    }

    fn failed(&mut self, failure: &Failure, host: &Host<'_>) {
        let retry_at = self.queue.retry_later(failure, &host.services.config.retry, clock::now());
        host.address.note_error(&failure.to_string(), Some(retry_at));
    }

    /// Returns whether the plan has to be made again.
    pub fn take_outcomes(&mut self, state: &State, host: &mut Host<'_>) -> bool {
        // The hub may have been restored, and so have lost what was stored since its backup.
        if std::mem::replace(&mut self.times_listed, state.times_listed) != state.times_listed && !self.is_unused() {
            (self.keeper, self.jobs) = Default::default();
            self.queue.stop_all();
        }
        let ended = self.jobs.iter_mut().filter_map(|(key, job)| Some((key.clone(), job.finished()?)));
        let ended: Vec<_> = ended.collect();
        let mut has_news = !ended.is_empty();
        for (key, outcome) in ended {
            outcome.as_ref().err().inspect(|failure| self.failed(failure, host));
            self.jobs.remove(&key);
            self.queue.finish(key, outcome);
        }
        let next = match &mut self.keeper {
            Keeper::Opening(job) => job.finished().map(|opened| match opened {
                Ok(keeper) => (Keeper::Opened(keeper.into()), None),
                Err(failure) => (Keeper::Failed(failure.clone()), Some(failure)),
            }),
            Keeper::Trimming(keeper, job) => job.finished().map(|done| (Keeper::Open(keeper.clone()), done.err())),
            Keeper::Clearing(job) => job.finished().map(|done| match done {
                Err(failure) if failure.reason == Reason::HubReadFailed => {
                    (Keeper::Failed(failure.clone()), Some(failure))
                }
                // A hub that refuses must not hold the object for ever.
                _ => (Keeper::Cleared, None),
            }),
            _ => None,
        };
        if let Some((keeper, failure)) = next {
            (self.keeper, has_news) = (keeper, true);
            failure.inspect(|failure| self.failed(failure, host));
        }
        if host.when(self.queue.release_retry(clock::instant())).is_some() {
            has_news = true;
            if matches!(self.keeper, Keeper::Open(_)) && self.queue.awaits_restore() {
                self.keeper = Keeper::Closed;
            }
        }
        has_news
    }

    /// Starts on what `plan` lacks. Returns whether there is more to tell it at once.
    pub fn provide(&mut self, plan: &mut Plan, services: &ChartServices, state: &State, host: &mut Host<'_>) -> bool {
        let needed = &plan.needs.renderings;
        let is_needed = !needed.is_empty() || !state.object.status.charts.is_empty();
        self.jobs.retain(|key, _| needed.contains_key(key));
        self.queue.keep_only(needed);
        match &self.keeper {
            _ if state.has_no_copies => {}
            Keeper::Failed(failure) if self.queue.awaits_retry() => return self.queue.fail_unknown(needed, failure),
            // Nothing is stored before the finalizer, which sees to it that it goes again.
            Keeper::Closed | Keeper::Failed(_) if is_needed && state.object.has_finalizer() => {
                let open = ChartKeeper::open(services.pool.clone(), storage(state, host), state.object.id.clone());
                self.keeper = Keeper::Opening(host.start(open));
            }
            Keeper::Opened(keeper) => {
                self.queue.forget_unkept(&keeper.index(), needed, &state.fleet.members);
                self.keeper = Keeper::Open(keeper.clone());
                return true;
            }
            Keeper::Open(keeper) => {
                let keeper = keeper.clone();
                for ((cluster, _), need) in
                    needed.iter().filter(|(_, need)| matches!(need, NeededRendering::Requested(_)))
                {
                    let member =
                        state.fleet.members.get(cluster).filter(|_| matches!(plan.aim(cluster), Aim::Deliver(_)));
                    member.inspect(|member| keeper.note_given(&member.facts, need.release()));
                }
                self.start_jobs(&keeper, plan, services, state, host);
                self.trim_if_idle(&keeper, plan, state, host);
                plan.charts = Some(keeper.index().statuses().into());
            }
            Keeper::Trimming(keeper, _) => plan.charts = Some(keeper.index().statuses().into()),
            _ => {}
        }
        false
    }

    fn start_jobs(
        &mut self,
        keeper: &Rc<ChartKeeper>,
        plan: &Plan,
        services: &ChartServices,
        state: &State,
        host: &mut Host<'_>,
    ) {
        if self.queue.may_forget_outcomes() {
            keeper.forget_finished();
        }
        let fleet = &state.fleet.members;
        let connection = |cluster: &ClusterName| {
            services.members.get(cluster).filter(|_| fleet.get(cluster).is_some_and(|it| it.contact == Contact::Ready))
        };
        let may_render = |cluster: &ClusterName| plan.is_turn_of(cluster) && connection(cluster).is_some();
        let due = self.queue.start(&keeper.index(), &plan.needs.renderings, fleet, may_render);
        let entries = BTreeMap::from_iter(state.object.status.clusters.iter().map(|entry| (&entry.name, entry)));
        for (key, need, facts) in due {
            let entry = entries.get(&facts.name);
            let destination = Destination {
                installation: entry.map_or(Installation::None, |entry| Installation::of(entry, plan, need.release())),
                member: connection(&facts.name).map(|it| MemberReader::new(it, plan.account_on(&facts))),
                version: None,
                facts,
            };
            let keeper = keeper.clone();
            self.jobs.insert(key, host.start(async move { keeper.provide(&destination, &need).await }));
        }
    }

    fn trim_if_idle(&mut self, keeper: &Rc<ChartKeeper>, plan: &Plan, state: &State, host: &mut Host<'_>) {
        let Some(trimmed) = self.queue.trimmed(&keeper.index(), plan, &state.object) else { return };
        if keeper.exceeds(&trimmed) {
            let trimming = keeper.clone();
            self.keeper = Keeper::Trimming(keeper.clone(), host.start(async move { trimming.trim_to(trimmed).await }));
        }
    }

    /// Returns whether the hub holds something that must go before the object does.
    pub fn clear_if_deleted(&mut self, state: &State, host: &mut Host<'_>) -> bool {
        let has_charts = state.object.spec.as_ref().is_ok_and(|spec| !spec.charts.is_empty());
        let may_hold_any = has_charts || !self.is_unused() || !state.object.status.charts.is_empty();
        if !may_hold_any || !state.is_deleted_by_user() || matches!(self.keeper, Keeper::Cleared) {
            return false;
        }
        let is_waiting = matches!(self.keeper, Keeper::Failed(_)) && self.queue.awaits_retry();
        if state.has_no_copies && !is_waiting && !matches!(self.keeper, Keeper::Clearing(_)) {
            let storage = storage(state, host);
            self.keeper = Keeper::Clearing(host.start(async move { storage.trim(&ChartIndex::default()).await }));
        }
        true
    }
}
