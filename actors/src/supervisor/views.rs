//! The Supervisor's answers to `/actors` and the web page.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fleetsync_model::{
    api::API_VERSION,
    hub::{HubObject, MemberRecord},
    roster::Listed,
    trouble::Troubles,
    view::{self, ActorKind, ActorPage, ActorQuery, ActorRow, ActorState, Detail, DetailQuery, Grid, GridQuery},
};

use super::{ChildId, Federation, Supervisor};
use crate::{clock, supervision::Reading};

/// The time that an idle watch gets to be renewed.
const RENEWAL: Duration = Duration::from_secs(3);

fn row(kind: ActorKind, name: String, reading: Reading, now: Instant) -> ActorRow {
    let Reading { state, restarts, depth, oldest, handled, error } = reading;
    let retry_at = error.as_ref().and_then(|error| error.retry_at);
    ActorRow {
        kind,
        name,
        state,
        depth,
        wait_seconds: oldest.map_or(0.0, |since| now.duration_since(since).as_secs_f64()),
        queued: 0,
        queued_seconds: 0.0,
        handled,
        restarts,
        last_error: error.as_ref().map(|error| error.message.to_string()),
        last_error_seconds: error.map(|error| now.duration_since(error.at).as_secs_f64()),
        next_retry_seconds: retry_at.and_then(|due| due.checked_duration_since(now)).map(|wait| wait.as_secs_f64()),
    }
}

impl Federation {
    fn children(&self, now: Instant) -> impl Iterator<Item = ActorRow> {
        let kind = self.services.hub.dialect.member_kind();
        let prefix = if kind.api_version == API_VERSION { String::new() } else { format!("{}/", kind.name) };
        let clusters = self
            .members
            .keys()
            .map(move |name| (ActorKind::Cluster, format!("{prefix}{name}"), ChildId::Cluster(name.clone())));
        let own = self.roster.own().map(|object| &object.id);
        let objects = own.map(|id| (ActorKind::Object, id.to_string(), ChildId::Object(id.clone())));
        clusters.chain(objects).map(move |(kind, name, id)| {
            let reading = self.tree.read(&id).unwrap_or(Reading { state: ActorState::Waiting, ..Reading::default() });
            let mut row = row(kind, name, reading, now);
            if let ChildId::Cluster(name) = &id
                && let Some(member) = self.members.get(name)
            {
                row.queued = member.meters.queue_depth.get() as usize;
                row.queued_seconds =
                    member.meters.queued_since.lock().map_or(0.0, |since| now.duration_since(since).as_secs_f64());
            }
            row
        })
    }
}

impl Supervisor {
    fn objects(&self) -> impl Iterator<Item = &HubObject> {
        self.federations().flat_map(|federation| federation.roster.objects()).map(|object| &**object)
    }

    pub fn troubles(&self) -> Troubles {
        let own = self.federations().flat_map(|federation| federation.roster.own());
        Troubles::of(own.map(|object| &**object), clock::wall())
    }

    pub fn actors(&self, query: &ActorQuery) -> ActorPage {
        let now = clock::instant();
        let own = row(ActorKind::Supervisor, "supervisor".into(), self.address.read(), now);
        let children = self.federations().flat_map(|federation| federation.children(now));
        let ages = self.metrics.watch_ages().map(|(watch, age)| (watch.to_string(), age)).collect();
        let idle_limit = self.federations().map(|federation| federation.services.config.hub.watch_timeout.0).max();
        ActorPage::new(own, (ages, idle_limit.unwrap_or_default() + RENEWAL), children, query)
    }

    /// Members of the same name share a column, which shows the native one.
    fn members(&self) -> impl Iterator<Item = &MemberRecord> {
        let members = self.federations().rev().flat_map(|federation| federation.members.values());
        BTreeMap::from_iter(members.map(|entry| (&entry.record.metadata.name, &*entry.record))).into_values()
    }

    pub fn grid(&self, query: &GridQuery) -> Grid {
        let listing = self.federations().next().is_none_or(|native| native.listed() != Listed::Everything);
        Grid { restoring: self.metrics.is_restoring(), listing, ..view::grid(self.objects(), self.members(), query) }
    }

    pub fn detail(&self, query: &DetailQuery) -> Option<Detail> {
        view::detail(self.objects(), self.members(), query)
    }
}
