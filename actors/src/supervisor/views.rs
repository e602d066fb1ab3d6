//! The Supervisor's answers to `/actors` and the web page.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use fleetsync_model::{
    hub::{HubObject, MemberRecord},
    view::{self, ActorKind, ActorPage, ActorQuery, ActorRow, ActorState, Cell, CellQuery, Grid, GridQuery},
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

/// What the Supervisor of KubeFed's kinds has, to be shown with the native ones.
#[derive(Default)]
pub struct Snapshot {
    actors: Vec<ActorRow>,
    objects: Vec<Arc<HubObject>>,
    members: Vec<Arc<MemberRecord>>,
}

impl Supervisor {
    fn children(&self, now: Instant) -> impl Iterator<Item = ActorRow> {
        let kind = if self.shared.kubefed.is_some() { "KubeFedCluster/" } else { "" };
        let clusters = self
            .members
            .keys()
            .map(move |name| (ActorKind::Cluster, format!("{kind}{name}"), ChildId::Cluster(name.clone())));
        let objects = self
            .objects
            .iter()
            .filter(|(_, entry)| entry.is_own)
            .map(|(id, _)| (ActorKind::Object, id.to_string(), ChildId::Object(id.clone())));
        clusters.chain(objects).map(move |(kind, name, id)| {
            let reading = self.tree.read(&id).unwrap_or(Reading { state: ActorState::Waiting, ..Reading::default() });
            row(kind, name, reading, now)
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        let now = Instant::now();
        let own = row(ActorKind::Supervisor, "kubefed".into(), self.address.read(), now);
        Snapshot {
            actors: [own].into_iter().chain(self.children(now)).collect(),
            objects: self.objects.values().map(|entry| entry.object.clone()).collect(),
            members: self.members.values().map(|entry| entry.record.clone()).collect(),
        }
    }

    fn objects_with<'a>(&'a self, kubefed: &'a Snapshot) -> impl Iterator<Item = &'a HubObject> {
        self.objects.values().map(|entry| &entry.object).chain(&kubefed.objects).map(|object| &**object)
    }

    pub fn actors(&self, query: &ActorQuery, kubefed: Snapshot) -> ActorPage {
        let now = Instant::now();
        let supervisor = row(ActorKind::Supervisor, "supervisor".into(), self.address.read(), now);
        ActorPage::new(supervisor, self.shared.metrics.watch_ages(), self.children(now).chain(kubefed.actors), query)
    }

    /// A MemberCluster and a KubeFedCluster of the same name share a column.
    pub fn grid(&self, query: &GridQuery, kubefed: &Snapshot) -> Grid {
        let members = kubefed.members.iter().chain(self.members.values().map(|entry| &entry.record));
        let members: BTreeMap<_, _> = members.map(|record| (&record.metadata.name, &**record)).collect();
        view::grid(self.objects_with(kubefed), members.into_values(), query)
    }

    pub fn cell(&self, query: &CellQuery, kubefed: &Snapshot) -> Option<Cell> {
        let object = self.objects_with(kubefed).find(|object| object.id.to_string() == query.object)?;
        Some(view::cell(object, &query.cluster.as_str().into()))
    }
}
