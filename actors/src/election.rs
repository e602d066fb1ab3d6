//! Leader election on a Lease. It has a thread and a connection of its own, so no actor can delay a renewal.
//!
//! The crates for this do not fit. kube-lease-manager's standby sleeps through a release, and its
//! leader is not told when renewals fail. kube-leader-election compares different machines' clocks.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetsync_model::{
    config::{self, Config},
    identity::HubId,
    lease::{self, LeaseObserver},
};
use futures::StreamExt;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    client::{
        ApiError, Fence, Moment,
        hub::Hub,
        optional,
        request::{Path, Request},
        watch::{Listing, watch},
    },
    clock,
    platform::Thread,
    task::Task,
};

pub struct Election {
    _thread: Thread,
    hub: Hub,
    hub_id: HubId,
    identity: String,
    namespace: String,
    name: String,
    duration: Duration,
    retry: config::Retry,
    tenancy: String,
    /// Where the members of each dialect are listed.
    members: Vec<Path>,
}

enum Attempt {
    Won,
    Wait(Instant),
    /// Under our id, every copy of that hub would be a conflict, and would leak when its object is deleted.
    OtherHub(String),
}

pub fn leases(namespace: &str) -> Path {
    Path::collection("coordination.k8s.io", "v1", Some(namespace), "leases")
}

/// One time as the leader.
pub struct Term {
    /// The Lease is renewed until this is dropped, and it completes when the Lease is lost.
    pub renewals: Task<()>,
    /// A resource version from about when the last leader stopped work.
    pub unled_since: Option<String>,
}

impl Election {
    /// `connect` runs on the election's thread, which then drives that connection.
    pub async fn new(
        connect: impl FnOnce() -> kube::Result<Hub> + Send + 'static,
        hub_id: HubId,
        config: &Config,
        members: Vec<Path>,
    ) -> io::Result<Arc<Self>> {
        let (thread, (reply, connected)) = (Thread::new()?, oneshot::channel());
        thread.run(move || _ = reply.send(connect()));
        let hub = connected.await.map_err(io::Error::other)?.map_err(io::Error::other)?;
        let host = std::env::var("HOSTNAME").unwrap_or("fleetsync".into());
        Ok(Arc::new(Self {
            _thread: thread,
            hub,
            hub_id,
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            namespace: config.hub.namespace.0.clone(),
            name: config.hub.shard.lease(),
            duration: config.leader_election.lease_duration.0,
            retry: config.retry.clone(),
            tenancy: json!(config.tenancy).to_string(),
            members,
        }))
    }

    /// Returns once the Lease is ours and no other leader can write, with `fence` open. `on_holder` hears who has it meanwhile.
    pub async fn win(self: &Arc<Self>, fence: Fence, on_holder: impl Fn(&str) + Send + Sync + 'static) -> Term {
        let (this, (tell, won)) = (self.clone(), oneshot::channel());
        let renewals = self.hub.connection.spawn(async move {
            let (holding, observer) = loop {
                let (overlap, observer) = this.acquire(&fence, &on_holder).await;
                let mut holding = Box::pin(this.hold(&fence));
                if tokio::time::timeout(overlap, &mut holding).await.is_err() {
                    break (holding, observer);
                }
            };
            tracing::info!(identity = this.identity, "leading");
            _ = tell.send(observer.last_renewal);
            holding.await;
        });
        Term { unled_since: won.await.ok().flatten(), renewals }
    }

    fn leases(&self) -> Path {
        leases(&self.namespace)
    }

    async fn call(&self, request: Request) -> Result<String, ApiError> {
        self.hub.connection.call_now(request, self.duration / 3).await
    }

    /// Returns how long an earlier leader may go on writing, and what was seen of it.
    async fn acquire(&self, fence: &Fence, on_holder: impl Fn(&str)) -> (Duration, LeaseObserver) {
        // The watch only prompts a read, so one that goes deaf delays a takeover and does no more.
        let request = Request::get(self.leases()).with("fieldSelector", format!("metadata.name={}", self.name));
        let mut changes =
            Box::pin(watch(self.hub.connection.clone(), request, self.retry.clone(), Listing::AtOnce, |_| Ok(())));
        // The overlap outlasts an attempt, since a create that seems to fail may have landed.
        let (mut observer, mut overlap) = (LeaseObserver::default(), Duration::ZERO);
        loop {
            let soon = || clock::instant() + lease::renewal_interval(self.duration);
            let next = match self.attempt(&mut observer, &mut overlap, fence, &on_holder).await {
                Ok(Attempt::Won) => return (overlap, observer),
                Ok(Attempt::Wait(until)) => until,
                Ok(Attempt::OtherHub(id)) => {
                    tracing::error!(
                        "this hub has run as {id:?}, and this operator is {:?}: correct hub.id, or to change it, stop the old operator and delete the Lease {}/{}",
                        self.hub_id.as_str(),
                        self.namespace,
                        self.name
                    );
                    soon()
                }
                Err(error) if error.code() == Some(409) => soon(),
                Err(error) => {
                    tracing::warn!(%error, namespace = self.namespace, "cannot read or take the Lease; trying again");
                    soon()
                }
            };
            _ = tokio::time::timeout_at(next.into(), changes.next()).await;
        }
    }

    async fn attempt(
        &self,
        observer: &mut LeaseObserver,
        overlap: &mut Duration,
        fence: &Fence,
        on_holder: impl Fn(&str),
    ) -> Result<Attempt, ApiError> {
        let found = optional(self.call(Request::get(self.leases().join(&self.name))).await)?;
        let found: Option<Lease> = found.map(|text| serde_json::from_str(&text)).transpose()?;
        if let Some(other) = found.as_ref().and_then(lease::hub_id).filter(|id| *id != self.hub_id.as_str()) {
            return Ok(Attempt::OtherHub(other.into()));
        }
        let free_at = observer.free_at(&self.identity, found.as_ref(), clock::instant());
        if free_at > clock::instant() {
            found.as_ref().and_then(lease::holder).map(on_holder);
            return Ok(Attempt::Wait(free_at));
        }
        if found.is_none() && self.has_had_leader().await? {
            *overlap = lease::writing_time(self.duration);
            tracing::warn!(
                ?overlap,
                "there is no Lease; in case it was deleted, work waits until its last holder has stopped"
            );
        }
        let (now, end) = (MicroTime(clock::wall()), Moment::after(lease::writing_time(self.duration)));
        let transitions = found.as_ref().and_then(|found| found.spec.as_ref()?.lease_transitions);
        let annotations = json!({lease::HUB_ANNOTATION: self.hub_id.as_str(), lease::TENANCY_ANNOTATION: self.tenancy});
        let mut claim = json!({
            "metadata": {"name": self.name, "annotations": annotations},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": self.duration.as_secs(),
                "acquireTime": now,
                "renewTime": now,
                "leaseTransitions": transitions.map_or(0, |count| count.saturating_add(1)),
            },
        });
        match found {
            Some(found) => {
                claim["metadata"]["resourceVersion"] =
                    found.metadata.resource_version.ok_or(ApiError::Malformed)?.into();
                self.call(Request::merge_patch(self.leases().join(&self.name), &claim)).await?
            }
            None => self.hub.create_in(&self.namespace, Request::create(self.leases(), &claim)).await?,
        };
        fence.open_until(end);
        Ok(Attempt::Won)
    }

    /// Tells a deleted Lease from a first start: a leader gives each member a status.
    async fn has_had_leader(&self) -> Result<bool, ApiError> {
        for path in &self.members {
            let list = optional(self.call(Request::get(path.clone()).with("limit", "100")).await)?;
            let list: Value = list.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
            if list["items"].as_array().into_iter().flatten().any(|member| member["status"]["conditions"].is_array()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Changes one field, if the Lease is still ours.
    async fn set(&self, field: &str, value: Value) -> Result<(), ApiError> {
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "add", "path": format!("/spec/{field}"), "value": value},
        ]);
        self.call(Request::json_patch(self.leases().join(&self.name), &patch)).await.map(drop)
    }

    /// Renews the Lease, and returns once it is lost, with `fence` closed.
    async fn hold(&self, fence: &Fence) {
        let mut due = clock::instant();
        loop {
            let renewal = async {
                tokio::time::sleep_until(due.into()).await;
                due = clock::instant() + lease::renewal_interval(self.duration);
                let end = Moment::after(lease::writing_time(self.duration));
                self.set("renewTime", json!(MicroTime(clock::wall()))).await.map(|()| end)
            };
            match tokio::time::timeout(fence.remaining(), renewal).await {
                Ok(Ok(end)) if !fence.remaining().is_zero() => fence.open_until(end),
                Ok(Err(error)) if !matches!(error.code(), Some(404 | 422)) => {
                    tracing::warn!(%error, "cannot renew the Lease; trying again");
                }
                _ => return fence.close(),
            }
        }
    }

    pub async fn release(&self) {
        match self.set("holderIdentity", "".into()).await {
            Ok(()) => tracing::info!("gave up the Lease"),
            Err(error) => tracing::warn!(%error, "cannot give up the Lease; it will expire"),
        }
    }
}
