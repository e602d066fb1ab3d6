//! What the operator shows of itself: its metrics and, while it leads, the members' clients and answers from the Supervisor.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use fleetsync_model::{
    lease,
    view::{ActorPage, ActorQuery, Detail, DetailQuery, Grid, GridQuery},
};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::{
    cluster::MemberConnections,
    metrics::{Metrics, Notify},
    supervision::Address,
    supervisor::{Supervisor, SupervisorMessage},
};

const SCRAPE_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// Why there is no Supervisor to ask.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    #[error("this operator is a standby; ask the leader, {0}")]
    Standby(String),
    #[error("this operator does not lead: it is waiting for the hub or the Lease, and its log says which")]
    Waiting,
}

pub struct Observer {
    pub metrics: Arc<Metrics>,
    /// `None` if there is no receiver.
    pub notify: Option<Notify>,
    supervisor: Mutex<Result<Address<SupervisorMessage>, Absent>>,
    members: watch::Sender<Option<Arc<MemberConnections>>>,
    questions: AtomicU64,
}

impl Default for Observer {
    fn default() -> Self {
        Self {
            metrics: Arc::default(),
            notify: None,
            supervisor: Mutex::new(Err(Absent::Waiting)),
            members: Default::default(),
            questions: AtomicU64::new(0),
        }
    }
}

impl Observer {
    pub(crate) fn lead(&self, supervisor: Address<SupervisorMessage>, members: Arc<MemberConnections>) {
        *self.supervisor.lock() = Ok(supervisor);
        self.members.send_replace(Some(members));
        self.metrics.leader.set(1);
    }

    pub(crate) fn step_down(&self) {
        self.members.send_if_modified(|members| members.take().is_some());
        self.metrics.leader.set(0);
    }

    /// The clients of the present term, or `None` while this operator does not lead.
    pub fn members(&self) -> watch::Receiver<Option<Arc<MemberConnections>>> {
        self.members.subscribe()
    }

    pub(crate) fn stand_by(&self, holder: Option<&str>) {
        let restarting = holder.map_or(Absent::Waiting, |holder| Absent::Standby(lease::host(holder).into()));
        if std::mem::replace(&mut *self.supervisor.lock(), Err(restarting.clone())).err() != Some(restarting) {
            holder.inspect(|holder| tracing::info!(holder, "standing by"));
        }
        self.step_down();
        // A standby that was not ready would stall every rolling update.
        self.metrics.set_ready(holder.is_some());
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Supervisor) -> T + Send + 'static,
    ) -> Result<T, Absent> {
        let supervisor = self.supervisor.lock().clone()?;
        let (reply, answer) = oneshot::channel();
        let question = move |supervisor: &Supervisor| {
            if !reply.is_closed() {
                _ = reply.send(question(supervisor));
            }
        };
        supervisor.send(SupervisorMessage::Question(self.questions.fetch_add(1, Relaxed), Box::new(question)));
        answer.await.map_err(|_| Absent::Waiting)
    }

    /// The metrics in the OpenMetrics text format. A Supervisor that is far behind only lacks its objects' series.
    pub async fn scrape(&self) -> Result<String, std::fmt::Error> {
        let troubles = tokio::time::timeout(SCRAPE_PATIENCE, self.ask(Supervisor::troubles)).await;
        self.metrics.encode(troubles.ok().and_then(Result::ok).unwrap_or_default())
    }

    pub async fn actors(&self, query: ActorQuery) -> Result<ActorPage, Absent> {
        self.ask(move |supervisor| supervisor.actors(&query)).await
    }

    pub async fn grid(&self, query: GridQuery) -> Result<Grid, Absent> {
        self.ask(move |supervisor| supervisor.grid(&query)).await
    }

    /// `None` if there is no such object or member.
    pub async fn detail(&self, query: DetailQuery) -> Result<Option<Detail>, Absent> {
        self.ask(move |supervisor| supervisor.detail(&query)).await
    }
}
