//! Checks what an operator does to a copy.

use std::time::Duration;

use super::{
    Checker, Removal, Sender,
    truth::{Place, Truth, content, is_kubefeds, owners},
};
use crate::{
    history::{Fault, HUB},
    server::{
        Change,
        kinds::{CONFIG_MAP, OBJECT},
    },
};

const SETTLE: Duration = Duration::from_secs(2);
/// A second less than `brake.grace`, since a status has only whole seconds.
const GRACE: Duration = Duration::from_secs(9);

impl Checker {
    pub(super) fn copy_written(&mut self, place: &Place, Change { target, before, after, .. }: &Change, by: &Sender) {
        let [had, has] = [before, after].map(|copy| copy.as_ref().and_then(|copy| owners(target.kind, copy)));
        // KubeFed's rule is to take over whatever is in the way.
        if before.is_some() && had.is_none() && !has.iter().flatten().any(|owner| is_kubefeds(owner)) {
            self.violation(format_args!("only ours: {place:?} was somebody else's"));
        }
        let had = had.unwrap_or_default();
        let Some(copy) = after else { return self.check_delete(place, &had, by) };
        let (is_marked, has) = (has.is_some(), has.unwrap_or_default());
        let gained = Vec::from_iter(has.iter().filter(|owner| !had.contains(owner)));
        let removal = match () {
            _ if !is_marked => Removal::Orphaned,
            _ if has.is_empty() => Removal::Kept,
            _ if gained.is_empty() => Removal::LeftToOtherOwners,
            _ => Removal::HandedOver,
        };
        had.iter()
            .filter(|owner| !has.contains(owner))
            .for_each(|owner| self.check_lost_owner(place, owner, removal, by));
        for owner in gained {
            if self.installation.enforces_tenancy
                && owner.starts_with(OBJECT.name)
                && before.is_none()
                && by.account.is_none()
            {
                self.violation(format_args!(
                    "tenancy: {place:?} was created for {owner} with the operator's own rights"
                ));
            }
            let owned = (owner.clone(), place.clone());
            if !self.since(self.oldest_read(by)).any(|truth| truth.recorded.contains(&owned)) && !self.was_restored() {
                self.violation(format_args!("nothing leaks: {place:?} was written before {owner} had it on record"));
            }
        }
        let is_frozen =
            |truth: &Truth| has.iter().all(|owner| truth.standing(owner, &place.member).is_some_and(|it| it.is_frozen));
        let has_new_content = before.as_deref().map(content) != Some(content(copy));
        if has_new_content && self.since(self.oldest_read(by)).all(is_frozen) && !self.was_restored() {
            self.violation(format_args!("suspension: {place:?} was written for {has:?}"));
        }
        self.note_if_stray(place, target.kind, copy, by.sent);
    }

    /// A copy that loses its last owner is never deleted, so that takes a wish of the user's.
    fn check_lost_owner(&mut self, place: &Place, owner: &str, removal: Removal, by: &Sender) {
        let is_left_behind = matches!(removal, Removal::Orphaned | Removal::Kept);
        let is_asked_for =
            |truth: &Truth| !truth.wants(owner, place) && (!is_left_behind || truth.keeps(owner, &place.name));
        if !self.since(self.oldest_read(by)).any(is_asked_for) {
            self.violation(format_args!(
                "nothing leaks: {owner} has let go of {place:?}, and the hub did not ask for that"
            ));
        }
        self.count(removal);
    }

    fn check_delete(&mut self, place: &Place, owners: &[String], by: &Sender) {
        let [owner] = owners else {
            return self.violation(format_args!("only ours: {place:?} was deleted with the owners {owners:?}"));
        };
        let justifying = self.since(self.oldest_read(by)).filter(|truth| truth.justifies_delete(owner, place)).last();
        let Some(standing) = justifying.and_then(|truth| truth.standing(owner, &place.member)) else {
            return self.violation(format_args!(
                "stale never deletes: {place:?} of {owner} was deleted, and the hub did not ask for that"
            ));
        };
        if standing.removal != Removal::ForKubeFed && !self.has_waited(place, owner, by) {
            self.violation(format_args!(
                "stale never deletes: {place:?} of {owner} was deleted before brake.settle or brake.grace was over"
            ));
        }
        self.count(standing.removal);
    }

    /// The wait may have begun before the copy was last wanted, since a watch can skip that. But not before its owner was last `Ready`.
    fn has_waited(&self, place: &Place, owner: &str, by: &Sender) -> bool {
        let may_have_misjudged = self.has_suffered(|fault| match fault {
            Fault::DeafWatch(HUB, plural) | Fault::LateWatch(HUB, plural, _) | Fault::Unreadable(HUB, plural, _) => {
                plural == CONFIG_MAP.plural
            }
            other => matches!(other, Fault::RestoreHub),
        });
        let start = self.ready_at.get(owner).copied().filter(|_| !may_have_misjudged).unwrap_or(self.truths[0].0);
        let is_unwanted = |truth: &&Truth| !truth.wants(owner, place);
        let is_eviction =
            |truth: &Truth| truth.standing(owner, &place.member).is_some_and(|it| it.removal == Removal::Evicted);
        // A grace is counted on the wall clock, since it has to outlast a restart.
        let has_grace = self.since(start).filter(is_unwanted).all(is_eviction)
            && !self.has_suffered(|fault| matches!(fault, Fault::ClockJump(_)));
        self.between(start, by.sent - if has_grace { GRACE } else { SETTLE }).any(|truth| is_unwanted(&truth))
    }
}
