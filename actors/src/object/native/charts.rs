//! Gets the renderings that an object's plan asks for, each cluster's apart from the others'.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    chart_index::ChartIndex,
    failure::{Failure, Reason},
    fleet::Contact,
    pacing::{Backoff, Due},
    plan::{Aim, Plan, Renderings, Wish, WishKey},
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

struct Providing {
    job: Job<Result<Arc<Rendering>, Failure>>,
    /// It only reads the hub. The plan waits for such, so that a restart changes no status.
    is_kept: bool,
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
    pub known: Arc<Renderings>,
    keeper: Keeper,
    providing: BTreeMap<WishKey, Providing>,
    /// When all that has failed is tried again.
    retry_at: Option<Instant>,
    is_retry_due: bool,
    backoff: Backoff,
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
        let is_first_try = |key| !self.known.contains_key(key);
        (matches!(self.keeper, Keeper::Opening(_)) && !self.backoff.has_failed())
            || self.providing.iter().any(|(key, providing)| providing.is_kept && is_first_try(key))
    }

    /// An edit may be the cure for what has failed.
    pub fn retry_now(&mut self) {
        (self.retry_at, self.is_retry_due, self.backoff) = (None, true, Backoff::default());
    }

    fn failed(&mut self, failure: &Failure, host: &Host<'_>) {
        let (retry, now) = (&host.services.config.retry, clock::now());
        let backoff = &mut self.backoff;
        // The same values mostly fail in the same way, and each try costs a run of Helm for each cluster.
        let longest = retry.rejected.0 * if failure.reason == Reason::ChartRenderFailed { 10 } else { 1 };
        let next = || now.instant + backoff.next(retry.rejected.0 / 8, longest, now.jitter);
        host.address.note_error(&failure.to_string(), Some(*self.retry_at.get_or_insert_with(next)));
    }

    /// Returns whether the plan has to be made again.
    pub fn take_outcomes(&mut self, state: &State, host: &mut Host<'_>) -> bool {
        // The hub may have been restored, and so have lost what was stored since its backup.
        if std::mem::replace(&mut self.times_listed, state.times_listed) != state.times_listed && !self.is_unused() {
            (self.keeper, self.providing) = Default::default();
        }
        let ended = self.providing.iter_mut().filter_map(|(key, one)| Some((key.clone(), one.job.finished()?)));
        let ended: Vec<_> = ended.collect();
        let mut has_news = !ended.is_empty();
        for (key, outcome) in ended {
            outcome.as_ref().err().inspect(|failure| self.failed(failure, host));
            self.providing.remove(&key);
            Arc::make_mut(&mut self.known).insert(key, outcome);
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
        let retry = self.retry_at.map_or(Due::Never, |due| Due::not_before(Some(due), clock::instant(), ()));
        if host.when(retry).is_some() {
            (self.retry_at, self.is_retry_due, has_news) = (None, true, true);
        }
        has_news
    }

    /// Starts on what `plan` lacks. Returns whether there is more to tell it at once.
    pub fn provide(&mut self, plan: &mut Plan, services: &ChartServices, state: &State, host: &mut Host<'_>) -> bool {
        let wishes = &plan.needs.renderings;
        let is_needed = !wishes.is_empty() || !state.object.status.charts.is_empty();
        self.providing.retain(|key, _| wishes.contains_key(key));
        if self.known.keys().any(|key| !wishes.contains_key(key)) {
            Arc::make_mut(&mut self.known).retain(|key, _| wishes.contains_key(key));
        }
        match &self.keeper {
            _ if state.has_no_copies => {}
            Keeper::Failed(failure) if !self.is_retry_due => {
                let lacking: Vec<_> = wishes.keys().filter(|key| !self.known.contains_key(key)).collect();
                Arc::make_mut(&mut self.known).extend(lacking.iter().map(|&key| (key.clone(), Err(failure.clone()))));
                return !lacking.is_empty();
            }
            // Nothing is stored before the finalizer, which sees to it that it goes again.
            Keeper::Closed | Keeper::Failed(_) if is_needed && state.object.has_finalizer() => {
                let open = ChartKeeper::open(services.pool.clone(), storage(state, host), state.object.id.clone());
                self.is_retry_due = false;
                self.keeper = Keeper::Opening(host.start(open));
            }
            Keeper::Opened(keeper) => {
                let is_kept = |key: &WishKey| {
                    let member = state.fleet.members.get(&key.0);
                    member.zip(wishes.get(key)).is_some_and(|(member, wish)| keeper.has(&member.facts, wish))
                };
                Arc::make_mut(&mut self.known).retain(|key, known| known.is_err() || is_kept(key));
                self.keeper = Keeper::Open(keeper.clone());
                return true;
            }
            Keeper::Open(keeper) => {
                let keeper = keeper.clone();
                for ((cluster, _), wish) in wishes.iter().filter(|(_, wish)| matches!(wish, Wish::Release(_))) {
                    let member =
                        state.fleet.members.get(cluster).filter(|_| matches!(plan.aim(cluster), Aim::Deliver(_)));
                    member.inspect(|member| keeper.note_given(&member.facts, wish.release()));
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
        // Unless a retry is on its way, a failure that is known is one whose cluster could not be tried then.
        let is_retry = std::mem::take(&mut self.is_retry_due) || self.retry_at.is_none();
        if self.providing.is_empty() || (is_retry && self.known.values().any(Result::is_err)) {
            keeper.forget_finished();
        }
        let entries = BTreeMap::from_iter(state.object.status.clusters.iter().map(|entry| (&entry.name, entry)));
        for (key, wish) in &plan.needs.renderings {
            let is_open = self.known.get(key).is_none_or(|known| known.is_err() && is_retry);
            let member = state.fleet.members.get(&key.0).filter(|_| is_open && !self.providing.contains_key(key));
            let Some(member) = member else { continue };
            let is_kept = keeper.has(&member.facts, wish);
            let connection = services.members.get(&key.0).filter(|_| member.contact == Contact::Ready);
            if !is_kept && (connection.is_none() || !plan.is_turn_of(&key.0)) {
                continue;
            }
            let destination = Destination {
                facts: member.facts.clone(),
                is_installed: entries.get(&key.0).is_some_and(|entry| entry.has_got_past_install(wish.release())),
                member: connection.map(|connection| MemberReader::new(connection, plan.account_on(&member.facts))),
                version: None,
            };
            let (keeper, wish) = (keeper.clone(), Wish::clone(wish));
            let job = host.start(async move { keeper.provide(&destination, &wish).await });
            self.providing.insert(key.clone(), Providing { job, is_kept });
        }
        if self.providing.is_empty() && self.retry_at.is_none() {
            self.backoff = Backoff::default();
        }
    }

    fn trim_if_idle(&mut self, keeper: &Rc<ChartKeeper>, plan: &Plan, state: &State, host: &mut Host<'_>) {
        if !self.providing.is_empty() || self.retry_at.is_some() || plan.halt.is_some() || state.object.is_deleting() {
            return;
        }
        let mut trimmed = ChartIndex::clone(&keeper.index());
        let may_need_charts =
            state.object.spec.as_ref().is_ok_and(|spec| !spec.charts.is_empty() || spec.rollout.is_some());
        trimmed.trim(plan.releases_in_use(&state.object.status), may_need_charts);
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
        let is_waiting = matches!(self.keeper, Keeper::Failed(_)) && self.retry_at.is_some();
        if state.has_no_copies && !is_waiting && !matches!(self.keeper, Keeper::Clearing(_)) {
            let storage = storage(state, host);
            self.keeper = Keeper::Clearing(host.start(async move { storage.trim(&ChartIndex::default()).await }));
        }
        true
    }
}
