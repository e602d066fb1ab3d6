//! The Supervisor's answers to `/actors` and the web page.

use std::time::Instant;

use fleetsync_model::view::{
    self, ActorKind, ActorPage, ActorQuery, ActorRow, ActorState, Cell, CellQuery, Grid, GridQuery,
};

use super::Supervisor;
use crate::{messages::ChildId, supervision::Reading};

fn row(kind: ActorKind, name: String, reading: Reading, now: Instant) -> ActorRow {
    let Reading { state, restarts, depth, oldest, handled, error } = reading;
    let retry_at = error.as_ref().and_then(|error| error.retry_at);
    ActorRow {
        kind,
        name,
        state,
        depth,
        wait_seconds: oldest.map_or(0.0, |since| now.duration_since(since).as_secs_f64()),
        handled,
        restarts,
        last_error: error.as_ref().map(|error| error.message.to_string()),
        last_error_seconds: error.map(|error| now.duration_since(error.at).as_secs_f64()),
        next_retry_seconds: retry_at.and_then(|due| due.checked_duration_since(now)).map(|wait| wait.as_secs_f64()),
    }
}

impl Supervisor {
    pub fn actors(&self, query: &ActorQuery) -> ActorPage {
        let now = Instant::now();
        let clusters =
            self.members.keys().map(|name| (ActorKind::Cluster, name.to_string(), ChildId::Cluster(name.clone())));
        let objects = self.objects.keys().map(|id| (ActorKind::Object, id.to_string(), ChildId::Object(id.clone())));
        let children = clusters.chain(objects).map(|(kind, name, id)| {
            let reading = self.tree.read(&id).unwrap_or(Reading { state: ActorState::Waiting, ..Reading::default() });
            row(kind, name, reading, now)
        });
        let supervisor = row(ActorKind::Supervisor, "supervisor".into(), self.address.read(), now);
        ActorPage::new(supervisor, self.shared.metrics.watch_ages(), children, query)
    }

    pub fn grid(&self, query: &GridQuery) -> Grid {
        let members = self.members.values().map(|entry| &*entry.record);
        view::grid(self.objects.values().map(|entry| &*entry.object), members, query)
    }

    pub fn cell(&self, query: &CellQuery) -> Option<Cell> {
        let (_, entry) = self.objects.iter().find(|(id, _)| id.to_string() == query.object)?;
        Some(view::cell(&entry.object, &query.cluster.as_str().into()))
    }
}
