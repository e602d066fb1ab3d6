//! Turns the clusters' reports into the next status, and decides whether its write may wait for more of them.

use std::{sync::Arc, time::Instant};

use super::{Context, Effect, State, Stored, Write};
use crate::{
    api::FederatedStatus,
    brake::Brake,
    failure::{Class, Failure, Reason},
    identity::ClusterName,
    intent::Intent,
    order::{Report, Urgency},
    staggering::Outstanding,
    status::{self, Assessment, Inputs},
};

/// How many times `hub.status_delay` a report may wait if it only confirms the stored status.
const CONFIRMATION_DELAYS: u32 = 5;

/// The object's place in the queue of writes that only report.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Turn {
    #[default]
    Unasked,
    Awaited,
    Granted,
}

#[derive(Default)]
pub struct Reporting {
    pub turn: Turn,
    /// Since when the status has differed from the stored one.
    differs_since: Option<Instant>,
    /// Since every member last had answered, or one failed.
    reports_written: u32,
}

impl Reporting {
    pub fn start_over(&mut self) {
        self.reports_written = 0;
    }

    pub fn sent(&mut self, write: &Write) {
        self.differs_since = None;
        self.reports_written = self.reports_written.saturating_add(matches!(write, Write::Report(..)).into());
    }
}

impl<A: Clone> State<A> {
    /// Assessing after each of many reports would cost the square of the fleet's size, so most wait for others.
    pub(super) fn reported(
        &mut self,
        cluster: &ClusterName,
        serial: u64,
        report: Arc<Report>,
        context: &Context<'_>,
    ) -> Option<Effect<A>> {
        if report.failures.iter().any(|failure| failure.reason.class() != Class::Waiting) {
            self.reporting.start_over();
        }
        let has_runs = !report.jobs.is_empty() || !report.releases.is_empty();
        let confirms = self.links.reported(cluster, serial, report) && self.object.is_ready();
        if confirms && self.links.any_unanswered(Urgency::Resync, &self.fleet) {
            Some(Effect::StepAt(context.now.instant + context.config.hub.status_delay.0 * CONFIRMATION_DELAYS))
        } else if has_runs || !self.links.any_unanswered(Urgency::Edit, &self.fleet) {
            Some(Effect::Step)
        } else if self.reporting.turn == Turn::Awaited {
            None
        } else {
            Some(self.report_waits_until(context).map_or(Effect::Step, Effect::StepAt))
        }
    }

    /// The status that the plan and the reports call for.
    pub(super) fn assess(&self, Context { config, store, now, .. }: &Context<'_>) -> Option<Assessment> {
        let is_counted = store.lock().evictions.uncounted_until(now.instant).is_none();
        let losses = &|cluster: &_| store.lock().evictions.losses(cluster, &config.brake, now.wall);
        let mut next = status::assess(&Inputs {
            generation: self.object.metadata.generation,
            plan: self.plan.as_ref()?,
            fleet: &self.fleet.members,
            stored: &self.object.status,
            progress: &self.links.progress(),
            brake: Brake { settings: &config.brake, object: &self.object.id, losses, is_counted },
            now: now.wall,
        });
        next.status.shard = config.hub.shard.name();
        Some(next)
    }

    /// The write for a new status, if one is due.
    pub(super) fn next_status(&mut self, context: &Context<'_>, effects: &mut Vec<Effect<A>>) -> Option<Write> {
        let (Context { config, store, now, .. }, object) = (context, &*self.object);
        let mut next = self.assess(context)?;
        next.events = context.dialect.status_events(object, &next.status, next.events);
        store.lock().record_status(&object.id, &next.status);

        let (evictions, uncounted_until) =
            (&next.status.evictions, store.lock().evictions.uncounted_until(now.instant));
        // No grace ends while the losses are being counted.
        let graces = evictions.iter().filter_map(|eviction| eviction.grace_ends(&config.brake));
        let graces = graces.map(|end| now.instant_of(end).max(uncounted_until.unwrap_or(now.instant)));
        effects.extend(graces.chain(next.wake_at.map(|end| now.instant_of(end))).min().map(Effect::StepAt));

        let intent = Intent::of(&next.status);
        if object.is_deleting() && intent.resources.is_empty() {
            // The renderings go before the finalizer. While a release is on record, a successor would need them.
            let has_releases = object.status.clusters.iter().any(|entry| !entry.releases.is_empty());
            return Some(match has_releases && !Intent::of(&object.status).resources.is_empty() {
                true => Write::Status(next.status.into(), next.events),
                false => Write::RemoveFinalizer(next.events),
            });
        }
        let holds_up_work = !intent.is_within(&self.durable_intent());
        if !holds_up_work && next.status == object.status {
            self.reporting.differs_since = None;
            if !self.links.any_unanswered(Urgency::Edit, &self.fleet) {
                self.reporting.start_over();
            }
            if object.id.kind.is_native() && object.is_ready() {
                self.stored = Stored::AtRest;
            }
            return None;
        }
        if holds_up_work || next.is_urgent {
            let status = next.bare_intent(object).unwrap_or(next.status);
            return Some(Write::Status(status.into(), next.events));
        }
        if !next.is_news
            && let Some(due) = self.report_waits_until(context)
        {
            effects.push(Effect::StepAt(due));
            return None;
        }
        Some(Write::Report(next.status.into(), next.events))
    }

    /// A plan that comes soon spares the hub this write.
    pub(super) fn withdraw_ready(&mut self, context: &Context<'_>, effects: &mut Vec<Effect<A>>) -> Option<Write> {
        let object = Some(self.object.clone()).filter(|object| object.is_ready())?;
        if let Some(due) = self.report_waits_until(context) {
            effects.push(Effect::StepAt(due));
            return None;
        }
        let why =
            Failure::new(Reason::Pending, "what it selects, or a member, has changed, and it is being planned again");
        let conditions = status::halted(&object.status.conditions, object.metadata.generation, context.now.wall, &why);
        Some(Write::Report(FederatedStatus { conditions, ..object.status.clone() }.into(), Vec::new()))
    }

    /// Starts the wait if it has not begun. `None` once it is over.
    fn report_waits_until(&mut self, context: &Context<'_>) -> Option<Instant> {
        let may_wait = self.links.any_unanswered(Urgency::Edit, &self.fleet)
            && context.store.lock().dependants(&self.object.id).is_empty();
        let outstanding = match may_wait {
            true => Outstanding::Answers {
                reports_written: self.reporting.reports_written,
                is_connecting: context.is_connecting,
            },
            false => Outstanding::Nothing,
        };
        let since = *self.reporting.differs_since.get_or_insert(context.now.instant);
        Some(since + outstanding.report_delay(context.config.hub.status_delay.0))
            .filter(|&due| due > context.now.instant)
    }
}
