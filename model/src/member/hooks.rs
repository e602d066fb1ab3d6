//! Which of a release's hooks run, and which are deleted, at each point of a change.
//!
//! A [`ReleaseRun`] on the hub says how far a change has got on a cluster. A pass does only what that record calls for, and
//! then reports the next record. So nothing is done twice, whenever the operator stops.

use std::{collections::BTreeSet, sync::Arc};

use super::jobs::short;
use crate::{
    api::{HookPhase, Mode, Occasion, ReleaseRun},
    copy::Observed,
    failure::{Failure, Reason},
    hook::{self, DeletePolicy, Hook},
    identity::ResourceId,
    kinds,
    order::Order,
    render::Resource,
};

/// In seconds. A finished Job has to be there until its outcome is on record, even if the operator is away.
const SHORTEST_TTL: u64 = 24 * 3600;

/// The resources of one release that has hooks.
pub struct Release<'a> {
    pub name: &'a str,
    content: &'a str,
    /// In the order in which they run.
    hooks: Vec<(&'a Resource, &'a Hook)>,
    /// What the hooks come before and after. A namespace or a CRD is there before any hook.
    pub resources: Vec<&'a Resource>,
}

/// How far a release has got in this pass.
pub enum ReleaseProgress {
    /// Nothing has been done about it.
    Unopened,
    /// Its resources have to wait, and the report says why.
    Held,
    /// The hooks before its resources are over.
    Open(ReleaseRun),
}

fn short_name(resource: &Resource) -> String {
    format!("{}/{}", resource.id.kind, resource.id.name)
}

impl<'a> Release<'a> {
    pub fn all(resources: &'a [Arc<Resource>]) -> Vec<Self> {
        let hooks = || resources.iter().filter_map(|resource| Some((&**resource, resource.hook()?)));
        let release = |name: &'a str| {
            let mut hooks: Vec<_> = hooks().filter(|(_, hook)| hook.release == name).collect();
            // Helm goes by weight and then by name. A Job goes after the account and the roles of its own weight.
            hooks.sort_by_key(|(resource, hook)| (hook.weight, kinds::is_run(&resource.id), &resource.id.name));
            let content = hooks.first().map_or("", |(_, hook)| &hook.release_content);
            let release = Self { name, content, hooks, resources: Vec::new() };
            Self { resources: resources.iter().map(|one| &**one).filter(|one| release.has(one)).collect(), ..release }
        };
        BTreeSet::from_iter(hooks().map(|(_, hook)| &*hook.release)).into_iter().map(release).collect()
    }

    pub fn hooks(&self) -> impl Iterator<Item = &'a Resource> {
        self.hooks.iter().map(|(resource, _)| *resource)
    }

    /// The hub's record for this release, unless the cluster has been rebuilt since.
    pub fn record<'o>(&self, order: &'o Order, cluster_id: Option<&str>) -> Option<&'o ReleaseRun> {
        let is_here = |run: &&ReleaseRun| run.cluster_id.is_none() || run.cluster_id == short(cluster_id);
        order.runs().iter().find(|run| run.name == self.name).filter(is_here)
    }

    /// Whether `run` is the one that brings this content.
    pub(super) fn is_brought_by(&self, run: &ReleaseRun) -> bool {
        run.content == self.content && run.occasion != Occasion::Delete
    }

    /// What follows `earlier`. `None` if that depends on whether the member has any of the release's resources.
    pub(super) fn occasion_after(earlier: Option<&ReleaseRun>, order: &Order) -> Option<Occasion> {
        match earlier? {
            ReleaseRun { occasion: Occasion::Delete, .. } => None,
            // Its hooks have never run to their end.
            ReleaseRun { occasion: Occasion::Install, phase: HookPhase::Pre | HookPhase::Post, .. } => {
                Some(Occasion::Install)
            }
            _ if order.is_rollback => Some(Occasion::Rollback),
            _ => Some(Occasion::Upgrade),
        }
    }

    /// Whether this resource shows that the release is installed. One that outlasts an uninstall does not.
    pub fn shows_install(live: &Observed) -> bool {
        !live.pinned && live.terminating.is_none() && (live.marks.hub.is_none() || !live.marks.owners.is_empty())
    }

    /// Not while the brake holds its removal.
    pub fn is_removed_by(&self, order: &Order) -> bool {
        self.hooks().any(|hook| order.remove.iter().any(|(id, _)| *id == hook.id))
    }

    pub fn has(&self, resource: &Resource) -> bool {
        resource.is_part_of(self.name) && resource.hook().is_none() && !kinds::is_container(&resource.id)
    }

    fn troubles(&self, failures: &[Failure]) -> impl Iterator<Item = Reason> {
        let is_its = |failure: &&Failure| self.resources.iter().any(|one| failure.resource.as_ref() == Some(&one.id));
        failures.iter().filter(is_its).map(|failure| failure.reason)
    }

    pub(super) fn is_applied(&self, failures: &[Failure]) -> bool {
        self.troubles(failures).all(Reason::is_about_health)
    }

    /// Helm waits for a chart's CRDs. A webhook that came first could refuse their resources until a later hook has run.
    pub fn must_wait(&self, resource: &Resource, run: &ReleaseRun, failures: &[Failure]) -> bool {
        (kinds::rank(&resource.id), run.phase) == (kinds::LAST, HookPhase::Post)
            && self.troubles(failures).any(|reason| reason == Reason::KindNotServed)
    }

    pub fn begin(&self, order: &Order, occasion: Occasion, cluster_id: Option<&str>) -> ReleaseRun {
        let earlier = order.runs().iter().find(|run| run.name == self.name);
        let changes_nothing =
            order.policy.apply.mode == Mode::CreateOnly && matches!(occasion, Occasion::Upgrade | Occasion::Rollback);
        let phases = [HookPhase::Pre, HookPhase::Post].into_iter().filter(|_| !changes_nothing);
        ReleaseRun {
            name: self.name.into(),
            number: earlier.map_or(1, |run| run.number.wrapping_add(1)),
            content: self.content.into(),
            occasion,
            phase: self.first_with_hooks(phases, occasion),
            passed: None,
            failed: None,
            cluster_id: short(cluster_id),
        }
    }

    /// The hooks that `run` calls for, and how many of its phase are over after them, unless that is all.
    ///
    /// A Job or a Pod starts only when those before it are on record, since it may change them or outlast them.
    fn step(&self, run: &ReleaseRun) -> (Vec<&'a Resource>, Option<u32>) {
        let passed = run.passed.unwrap_or(0);
        let mut left: Vec<_> = self.of_phase(run, run.phase).skip(passed as usize).map(|(hook, _)| hook).collect();
        let length = (1..).zip(left.iter().skip(1)).find(|(_, next)| kinds::is_run(&next.id)).map(|(length, _)| length);
        length.inspect(|&length| left.truncate(length as usize));
        (left, length.map(|length| passed + length))
    }

    /// The record once every hook that is due has succeeded.
    pub fn advance(&self, run: &ReleaseRun) -> ReleaseRun {
        if let (_, passed @ Some(_)) = self.step(run) {
            return ReleaseRun { passed, ..run.clone() };
        }
        let later = [HookPhase::Post].into_iter().filter(|phase| *phase > run.phase);
        ReleaseRun { phase: self.first_with_hooks(later, run.occasion), passed: None, ..run.clone() }
    }

    fn first_with_hooks(&self, mut phases: impl Iterator<Item = HookPhase>, occasion: Occasion) -> HookPhase {
        phases
            .find(|&phase| self.hooks.iter().any(|(_, hook)| hook.runs_on(phase, occasion)))
            .unwrap_or(HookPhase::Done)
    }

    pub fn fail(run: &ReleaseRun, hook: &Resource) -> ReleaseRun {
        ReleaseRun { failed: Some(short_name(hook)), ..run.clone() }
    }

    fn of_phase(&self, run: &ReleaseRun, phase: HookPhase) -> impl Iterator<Item = (&'a Resource, &'a Hook)> {
        self.hooks.iter().copied().filter(move |(_, hook)| hook.runs_on(phase, run.occasion))
    }

    fn as_run(resource: &Resource, run: &ReleaseRun, phase: HookPhase) -> Resource {
        let mut body = resource.body();
        body["metadata"]["annotations"][hook::RUN] =
            format!("{}-{}", run.number, hook::event(phase, run.occasion)).into();
        if let Some(seconds) = body.pointer_mut("/spec/ttlSecondsAfterFinished").filter(|_| kinds::is_job(&resource.id))
        {
            *seconds = seconds.as_u64().map(|seconds| seconds.max(SHORTEST_TTL)).into();
        }
        resource.moved(resource.id.clone(), body)
    }

    /// The hooks to run now, in order, as they are sent.
    pub fn due(&self, run: &ReleaseRun) -> Vec<Resource> {
        self.step(run).0.into_iter().map(|resource| Self::as_run(resource, run, run.phase)).collect()
    }

    /// In the order in which they run, each with its event.
    pub fn hooks_from(&self, first: HookPhase, occasion: Occasion) -> Vec<(ResourceId, String)> {
        let phases = [HookPhase::Pre, HookPhase::Post].into_iter().filter(|phase| *phase >= first);
        let of_phase = |phase| {
            let hooks = self.hooks.iter().filter(move |(_, hook)| hook.runs_on(phase, occasion));
            hooks.map(move |(resource, _)| (resource.id.clone(), hook::event(phase, occasion)))
        };
        phases.flat_map(of_phase).collect()
    }

    /// What a finished run has left on the member for good, such as an account or a webhook, as it was last sent.
    pub fn lasting(&self, run: &ReleaseRun) -> Vec<Resource> {
        let stays = |(resource, hook): &&(&Resource, &Hook)| {
            !kinds::is_run(&resource.id) && !hook.is_deleted(DeletePolicy::Succeeded)
        };
        let as_sent = |(resource, hook): &(&Resource, &Hook)| {
            let last = [HookPhase::Post, HookPhase::Pre].into_iter().find(|&phase| hook.runs_on(phase, run.occasion));
            Some(Self::as_run(resource, run, last?))
        };
        self.hooks.iter().filter(stays).filter_map(as_sent).collect()
    }

    /// The hooks whose outcome is on record and whose policy deletes them, as they were sent.
    pub fn spent(&self, run: &ReleaseRun) -> Vec<(Resource, DeletePolicy)> {
        let mut spent = Vec::new();
        let is_over = |phase: &HookPhase| *phase < run.phase || (*phase == run.phase && run.failed.is_some());
        for phase in [HookPhase::Pre, HookPhase::Post].into_iter().filter(is_over) {
            for (resource, hook) in self.of_phase(run, phase) {
                let has_failed = phase == run.phase && run.failed == Some(short_name(resource));
                let outcome = if has_failed { DeletePolicy::Failed } else { DeletePolicy::Succeeded };
                spent.extend(hook.is_deleted(outcome).then(|| (Self::as_run(resource, run, phase), outcome)));
                if has_failed {
                    break;
                }
            }
        }
        spent.reverse();
        spent
    }

    /// Whether a hook that is to be deleted after one phase has to run again in the next.
    pub fn is_spent_hook_due(&self, run: &ReleaseRun) -> bool {
        let is_due = |id: &ResourceId| self.step(run).0.iter().any(|hook| hook.id == *id);
        run.failed.is_none() && self.spent(run).iter().any(|(hook, _)| is_due(&hook.id))
    }

    /// Why the release is not done while it stands at `run`.
    pub fn holdup(&self, run: &ReleaseRun) -> Failure {
        let failed = self.hooks().find(|hook| run.failed == Some(short_name(hook)));
        let (event, way_out) = (hook::event(run.phase, run.occasion), way_out(run));
        let (reason, message) = match failed {
            Some(_) if run.occasion == Occasion::Delete => {
                (Reason::HookFailed, format!("the {event} hook has failed{way_out}"))
            }
            Some(_) => {
                (Reason::HookFailed, format!("the {event} hook has failed; any change of the release runs it again"))
            }
            None => (Reason::WaitingForHook, format!("the hooks of this change have yet to end{way_out}")),
        };
        let resource = failed.or_else(|| self.step(run).0.first().copied()).or(self.hooks().next());
        Failure { resource: resource.map(|resource| resource.id.clone()), ..Failure::new(reason, message) }
    }

    /// What a hook's own trouble means for the release. `None` if the hook counts as done.
    pub fn judge(run: &ReleaseRun, hook: &Resource, trouble: Failure) -> Option<Failure> {
        let reason = match trouble.reason {
            // Helm waits only for Jobs and Pods.
            reason if reason.is_about_health() && !kinds::is_run(&hook.id) => return None,
            Reason::Unhealthy | Reason::OutcomeUnknown => Reason::HookFailed,
            Reason::NotAvailable => Reason::WaitingForHook,
            reason => reason,
        };
        let message = format!("{} hook: {}{}", hook::event(run.phase, run.occasion), trouble.message, way_out(run));
        Some(Failure::of(&hook.id, reason, message))
    }
}

fn way_out(run: &ReleaseRun) -> &'static str {
    if run.occasion == Occasion::Delete { "; to go on without, set spec.deletion.skipHooks" } else { "" }
}
