//! A create that has had no answer may still land. Until it cannot, a copy that is absent or deleted may come back.

use std::time::Instant;

use crate::identity::ResourceId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// No answer came, and the member has not been heard from since this time.
    Unanswered(Instant),
    /// The member is running, so it will have finished or dropped the request by then.
    Until(Instant),
}

impl Pending {
    fn end(self) -> Option<Instant> {
        if let Self::Until(end) = self { Some(end) } else { None }
    }

    fn is_over(self, now: Instant) -> bool {
        self.end().is_some_and(|end| end <= now)
    }
}

/// Those of one object on one member.
#[derive(Default)]
pub struct PendingCreates {
    /// Of any resource, by whoever came before this actor or by an object that hands a copy over.
    pub inherited: Option<Pending>,
    /// By resource, so that a create that always hangs does not keep the other copies from being replaced.
    own: Box<[(ResourceId, Pending)]>,
}

/// The resources that an earlier request could still create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LateCreates {
    Of(Vec<ResourceId>),
    OfAny,
}

impl LateCreates {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Of(resources) if resources.is_empty())
    }

    pub fn includes(&self, resource: &ResourceId) -> bool {
        match self {
            Self::Of(resources) => resources.contains(resource),
            Self::OfAny => true,
        }
    }
}

impl PendingCreates {
    pub fn has_never_had_any(&self) -> bool {
        self.inherited.is_none() && self.own.is_empty()
    }

    pub fn expect_write(&mut self, end: Instant) {
        if !matches!(self.inherited, Some(Pending::Unanswered(_))) {
            self.inherited = Some(Pending::Until(end));
        }
    }

    pub fn went_unanswered(&mut self, resource: ResourceId, now: Instant) {
        let others = std::mem::take(&mut self.own).into_iter();
        let others = others.filter(|(other, pending)| *other != resource && !pending.is_over(now));
        self.own = others.chain([(resource.clone(), Pending::Unanswered(now))]).collect();
    }

    /// Gives an end to those that went unanswered up to `asked`, and returns whether there were any.
    pub fn member_answered(&mut self, asked: Instant, end: Instant) -> bool {
        let all = self.inherited.iter_mut().chain(self.own.iter_mut().map(|(_, pending)| pending));
        let earlier = all.filter(|pending| matches!(pending, Pending::Unanswered(since) if *since <= asked));
        earlier.map(|pending| *pending = Pending::Until(end)).count() > 0
    }

    pub fn at(&self, now: Instant) -> LateCreates {
        if self.inherited.is_some_and(|pending| !pending.is_over(now)) {
            return LateCreates::OfAny;
        }
        let own = self.own.iter().filter(|(_, pending)| !pending.is_over(now));
        LateCreates::Of(own.map(|(resource, _)| resource.clone()).collect())
    }

    /// When all are over. `None` if there are none, or one has no end yet.
    pub fn end(&self) -> Option<Instant> {
        let all = self.inherited.iter().chain(self.own.iter().map(|(_, pending)| pending));
        all.map(|pending| pending.end()).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}
