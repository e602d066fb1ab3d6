//! The supervision tree: one supervisor, and a page of its children.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Page, search::Search};

/// Work that has waited for longer is behind.
const PROMPT_SECONDS: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ActorKind {
    Supervisor,
    Cluster,
    Object,
}

/// In the order of how much attention each needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ActorState {
    Parked,
    Restarting,
    /// It starts once the hub's lists are in.
    Waiting,
    #[default]
    Running,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorRow {
    pub kind: ActorKind,
    pub name: String,
    pub state: ActorState,
    pub depth: usize,
    pub wait_seconds: f64,
    /// The objects that wait for their turn on a member.
    #[serde(default)]
    pub queued: usize,
    /// How long there have been any, while the member is ready.
    #[serde(default)]
    pub queued_seconds: f64,
    pub handled: u64,
    pub restarts: u64,
    pub last_error: Option<String>,
    pub last_error_seconds: Option<f64>,
    pub next_retry_seconds: Option<f64>,
}

impl ActorRow {
    fn has_problem(&self) -> bool {
        let failed_lately = self.last_error_seconds.is_some_and(|age| age < 60.0);
        self.state != ActorState::Running || self.next_retry_seconds.is_some() || failed_lately || self.is_behind()
    }

    fn is_behind(&self) -> bool {
        self.wait_seconds.max(self.queued_seconds) > PROMPT_SECONDS
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ActorQuery {
    pub kind: Option<ActorKind>,
    /// Words of the name or the state.
    pub name: String,
    pub problems: bool,
    pub offset: usize,
    pub limit: usize,
}

impl Default for ActorQuery {
    fn default() -> Self {
        Self { kind: None, name: String::new(), problems: false, offset: 0, limit: 100 }
    }
}

/// All the actors of one kind, whatever the filter.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub actors: usize,
    pub problems: usize,
    pub depth: usize,
    pub wait_seconds: f64,
    #[serde(default)]
    pub queued: usize,
    /// How many of them are behind.
    #[serde(default)]
    pub behind: usize,
    /// How many are parked or restarting.
    #[serde(default)]
    pub down: usize,
    pub handled: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorPage {
    pub supervisor: ActorRow,
    pub hub_watch_age_seconds: BTreeMap<String, f64>,
    /// Those that have been silent for longer than an idle watch is.
    #[serde(default)]
    pub deaf_watches: Vec<String>,
    pub totals: BTreeMap<ActorKind, Totals>,
    pub children: Page<ActorRow>,
}

impl ActorPage {
    /// Children with a problem come first, and otherwise keep their order.
    pub fn new(
        supervisor: ActorRow,
        (hub_watch_age_seconds, idle_limit): (BTreeMap<String, f64>, Duration),
        children: impl Iterator<Item = ActorRow>,
        query: &ActorQuery,
    ) -> Self {
        let mut totals = BTreeMap::<_, Totals>::new();
        let mut count = |row: &ActorRow| {
            let total = totals.entry(row.kind).or_default();
            total.actors += 1;
            total.problems += usize::from(row.has_problem());
            total.depth += row.depth;
            total.wait_seconds = total.wait_seconds.max(row.wait_seconds);
            total.queued += row.queued;
            total.down += usize::from(row.state < ActorState::Waiting);
            total.behind += usize::from(row.is_behind());
            total.handled += row.handled;
        };
        count(&supervisor);
        let search = Search::new(&query.name);
        let is_wanted = |row: &ActorRow| {
            let kind = if row.kind == ActorKind::Cluster { "MemberCluster/" } else { "" };
            query.kind.is_none_or(|kind| kind == row.kind)
                && search.matches((kind, &row.name), &[format!("{:?}", row.state)])
                && (!query.problems || row.has_problem())
        };
        let mut rows: Vec<_> = children.inspect(count).filter(is_wanted).collect();
        rows.sort_by_key(|row| (row.state, Reverse(row.has_problem())));
        let deaf = hub_watch_age_seconds.iter().filter(|(_, age)| **age > idle_limit.as_secs_f64());
        let deaf_watches = deaf.map(|(watch, _)| watch.clone()).collect();
        Self {
            supervisor,
            hub_watch_age_seconds,
            deaf_watches,
            totals,
            children: Page::of(rows, query.offset, query.limit),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn among_fifty_thousand_the_troubled_come_first_and_a_page_is_bounded() {
        let running: ActorRow = from_json(
            json!({"kind": "object", "name": "", "state": "Running", "depth": 1, "waitSeconds": 0, "handled": 0, "restarts": 0}),
        );
        let child = |n| ActorRow {
            name: format!("n{n}"),
            state: if n == 49_999 { ActorState::Parked } else { ActorState::Running },
            next_retry_seconds: (n == 700).then_some(1.0),
            ..running.clone()
        };
        for (query, matched, first, shown) in [
            (json!({}), 50_000, "n49999 n700 n0", 100),
            (json!({"problems": true}), 2, "n49999 n700", 2),
            (json!({"name": "n4999", "offset": 9}), 11, "n49997 n49998", 2),
            (json!({"name": "parked"}), 1, "n49999", 1),
            (json!({"kind": "cluster"}), 0, "", 0),
            (json!({"limit": u64::MAX, "offset": 1}), 50_000, "n700 n0 n1", 1000),
            (json!({"offset": u64::MAX}), 50_000, "", 0),
        ] {
            let supervisor = ActorRow { kind: ActorKind::Supervisor, ..running.clone() };
            let page = ActorPage::new(supervisor, Default::default(), (0..50_000).map(child), &from_json(query));
            let names: Vec<_> = page.children.items.iter().take(3).map(|row| row.name.as_str()).collect();
            assert_eq!((page.children.matched, &*names.join(" "), page.children.items.len()), (matched, first, shown));
            assert_eq!(page.totals[&ActorKind::Object].depth, 50_000);
        }
    }
}
