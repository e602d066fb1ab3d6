//! What one pass does about a release with hooks: before its resources, after them, and around their removal.

use std::collections::BTreeSet;

use super::Release;
use crate::{
    api::{HookPhase, Occasion, ReleaseRun},
    copy::Observed,
    failure::Failure,
    identity::ResourceId,
    order::{Disposal, Order},
    removal::RemovalStep,
};

/// The step before the resources of a release that is wanted.
#[derive(Debug, PartialEq)]
pub enum BeforeApply<'o> {
    /// Put a new run on record. With no occasion, that depends on whether the member has any of the resources.
    Begin(Option<Occasion>),
    RunHooks(&'o ReleaseRun),
    Proceed(&'o ReleaseRun),
}

/// The step after them.
#[derive(Debug, PartialEq)]
pub enum AfterApply {
    Wait,
    RunHooks,
    /// The change is over. What its hooks have left has to stay.
    CheckLasting,
}

/// The step before the resources of a release that is leaving are removed.
#[derive(Debug, PartialEq)]
pub enum BeforeRemoval<'o> {
    /// Put a run on record, if the release's [`Fate`] is to be deleted.
    Begin,
    RunHooks(&'o ReleaseRun),
    Proceed(&'o ReleaseRun),
}

/// What a removal does to a release. The greatest among its resources counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Untouched,
    Deleted,
    /// Under another object, or as it was before it was adopted. A delete hook might destroy what that needs.
    LivesOn,
}

impl Fate {
    pub fn of(step: &RemovalStep, live: &Observed, disposal: Disposal) -> Self {
        match step {
            RemovalStep::HandOver(..) => Self::LivesOn,
            RemovalStep::Leave(_) if live.marks.adopted && disposal == Disposal::Delete => Self::LivesOn,
            RemovalStep::Delete(_) => Self::Deleted,
            _ => Self::Untouched,
        }
    }
}

/// What the delete hooks let a pass remove.
#[derive(Debug, PartialEq)]
pub enum Removable {
    All,
    /// The hooks that are still to run may need the rest.
    Only(BTreeSet<ResourceId>),
    Nothing,
}

impl Removable {
    pub fn contains(&self, id: &ResourceId) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.contains(id),
            Self::Nothing => false,
        }
    }

    /// For two releases that leave together.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(ours), Self::Only(theirs)) => Self::Only(&ours | &theirs),
            (Self::Nothing, _) | (_, Self::Nothing) => Self::Nothing,
            (Self::All, narrower) | (narrower, Self::All) => narrower,
        }
    }
}

impl Release<'_> {
    pub fn before_apply<'o>(&self, order: &'o Order, cluster_id: Option<&str>) -> BeforeApply<'o> {
        let record = self.record(order, cluster_id);
        match record.filter(|run| self.is_brought_by(run)) {
            None => BeforeApply::Begin(Self::occasion_after(record, order)),
            Some(run) if run.phase == HookPhase::Pre => BeforeApply::RunHooks(run),
            Some(run) => BeforeApply::Proceed(run),
        }
    }

    /// The resources have to be applied, and need not be available: some wait for these hooks.
    pub fn after_apply(&self, run: &ReleaseRun, failures: &[Failure]) -> AfterApply {
        match run.phase {
            HookPhase::Done => AfterApply::CheckLasting,
            HookPhase::Post if run.failed.is_some() || self.is_applied(failures) => AfterApply::RunHooks,
            _ => AfterApply::Wait,
        }
    }

    pub fn before_removal<'o>(&self, order: &'o Order, cluster_id: Option<&str>) -> BeforeRemoval<'o> {
        match self.record(order, cluster_id).filter(|run| run.occasion == Occasion::Delete) {
            None => BeforeRemoval::Begin,
            Some(run) if run.phase == HookPhase::Pre => BeforeRemoval::RunHooks(run),
            Some(run) => BeforeRemoval::Proceed(run),
        }
    }

    /// Once the hooks before the removal are over.
    pub fn removable(&self, run: &ReleaseRun) -> Removable {
        match run.phase {
            HookPhase::Post => Removable::Only(self.resources.iter().map(|one| one.id.clone()).collect()),
            _ => Removable::All,
        }
    }

    /// The hooks that have yet to run for this order, each with its event. `is_new` is whether the member lacks all of the release.
    pub fn hooks_ahead(&self, order: &Order, cluster_id: Option<&str>, is_new: bool) -> Vec<(ResourceId, String)> {
        match self.before_apply(order, cluster_id) {
            BeforeApply::Begin(Some(occasion)) => self.hooks_from(HookPhase::Pre, occasion),
            BeforeApply::Begin(None) if is_new => self.hooks_from(HookPhase::Pre, Occasion::Install),
            BeforeApply::Begin(None) => self.hooks_from(HookPhase::Pre, Occasion::Upgrade),
            BeforeApply::RunHooks(run) | BeforeApply::Proceed(run) if run.failed.is_some() => Vec::new(),
            BeforeApply::RunHooks(run) | BeforeApply::Proceed(run) => self.hooks_from(run.phase, run.occasion),
        }
    }
}
