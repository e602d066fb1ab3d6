//! Turns the hub's watches into messages for the Supervisor.

use std::sync::Arc;

use fleetsync_model::{
    config::{self, Config},
    failure::{Failure, Reason},
    hub::{HubObject, MemberRecord, Metadata},
    identity::{ObjectId, ObjectKind},
    object::HubWatch,
    store::WatchProgress,
    tenancy::Namespaces,
};
use futures::{StreamExt, future};

use super::{FederationAddress, FederationEvent};
use crate::{
    client::{
        ApiError,
        hub::{self, Hub},
        request::{Path, Request},
        watch::{Event, Listing, watch},
    },
    clock,
    confirmer::{Concerns, Confirmer},
    metrics::Metrics,
};

const REFUSALS_UNTIL_REPORTED: u32 = 3;

/// One list of federated objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectList {
    pub kind: ObjectKind,
    /// `None` is every namespace.
    pub namespace: Option<String>,
}

impl ObjectList {
    /// A `ClusterFederatedObject` reaches any namespace, so an operator that is limited to some has none.
    pub fn all(settings: &config::Hub) -> Vec<Self> {
        if settings.watch_namespaces.is_empty() {
            return ObjectKind::ALL.map(|kind| Self { kind, namespace: None }).into();
        }
        let namespaces = settings.watch_namespaces.iter();
        namespaces
            .map(|namespace| Self { kind: ObjectKind::Namespaced, namespace: Some(namespace.0.clone()) })
            .collect()
    }

    pub fn covers(&self, id: &ObjectId) -> bool {
        id.kind == self.kind && (self.namespace.is_none() || self.namespace.as_deref() == id.namespace.as_deref())
    }
}

/// Follows the hub for one federation.
#[derive(Clone)]
pub struct HubWatcher {
    pub to: FederationAddress,
    pub config: Arc<Config>,
    pub hub: Hub,
    pub(super) confirmer: Arc<Confirmer>,
    pub(super) metrics: Arc<Metrics>,
}

impl HubWatcher {
    /// `since` is a resource version from about when the last leader stopped.
    pub async fn follow_native_kinds(self, since: Option<String>) {
        let listing = since.map_or(Listing::WithoutItems, Listing::From);
        let objects = ObjectList::all(&self.config.hub).into_iter().map(async |source| {
            let concerns = if source.kind.is_namespaced() { Concerns::SameNamespace } else { Concerns::EveryObject };
            let decode =
                |json: &str| Ok(self.config.hub.shard.abridged(self.hub.dialect.decode_object(&source.kind, json)?));
            let (edits, until_listed) = future::abortable(self.follow_edits(&source, listing.clone(), decode));
            let screen = |event: &mut _| _ = matches!(event, Event::Listed { .. }).then(|| until_listed.abort());
            _ = future::join(edits, self.follow_objects(source.clone(), concerns, decode, screen)).await;
        });
        future::join3(self.follow_members(), future::join_all(objects), self.follow_namespaces()).await;
    }

    /// A large hub takes a while to list, so a second watch finds the edits meanwhile.
    ///
    /// It may miss some, or show old ones. The list finds the first, and an actor that starts early reads its object again.
    async fn follow_edits(
        &self,
        source: &ObjectList,
        listing: Listing,
        decode: impl Fn(&str) -> serde_json::Result<HubObject>,
    ) {
        let request = Request::get(hub::objects(&source.kind, source.namespace.as_deref()));
        let mut events =
            Box::pin(watch(self.hub.connection.clone(), request, self.config.retry.clone(), listing, decode));
        while let Some(event) = events.next().await {
            if let Event::Applied(object) = event {
                self.to.send(FederationEvent::ChangedBeforeList(object.into()));
            }
            tokio::task::consume_budget().await;
        }
    }

    pub async fn follow_members(&self) {
        let (to, dialect) = (&self.to, &self.hub.dialect);
        let list = HubWatch { kind: dialect.member_kind().name.into(), namespace: None };
        let deliver = |event: Event<MemberRecord>| match event {
            Event::Listed { items, .. } => to.send(FederationEvent::MembersListed(items)),
            Event::Applied(record) => to.send(FederationEvent::MemberChanged(record.into())),
            Event::Deleted(record) => to.send(FederationEvent::MemberDeleted(record.metadata.name.as_str().into())),
            Event::Alive | Event::Failed(_) => {}
        };
        self.follow((list, Concerns::EveryObject), self.hub.members(), |json| dialect.decode_member(json), deliver)
            .await;
    }

    /// `screen` sees each event first, and may change it.
    pub async fn follow_objects(
        &self,
        source: ObjectList,
        concerns: Concerns,
        decode: impl Fn(&str) -> serde_json::Result<HubObject>,
        mut screen: impl FnMut(&mut Event<HubObject>),
    ) {
        let (to, ObjectList { kind, namespace }) = (&self.to, &source);
        let list = HubWatch { kind: kind.name().into(), namespace: namespace.clone() };
        let deliver = |mut event| {
            screen(&mut event);
            match event {
                Event::Listed { items, .. } => to.send(FederationEvent::ObjectsListed(source.clone(), items)),
                Event::Applied(object) => to.send(FederationEvent::ObjectChanged(object.into())),
                Event::Deleted(object) => to.send(FederationEvent::ObjectDeleted(object.into())),
                Event::Alive | Event::Failed(_) => {}
            }
        };
        self.follow((list, concerns), hub::objects(kind, namespace.as_deref()), decode, deliver).await;
    }

    async fn follow_namespaces(&self) {
        if !self.config.tenancy.enforce {
            return;
        }
        let (list, mut all) = (HubWatch { kind: "Namespace".into(), namespace: None }, Namespaces::new());
        let deliver = |event: Event<Metadata>| {
            match event {
                Event::Listed { items, .. } => {
                    all = items.into_iter().map(|item| (item.name, (*item.labels).clone())).collect()
                }
                Event::Applied(item) => _ = all.insert(item.name, (*item.labels).clone()),
                Event::Deleted(item) => _ = all.remove(&item.name),
                Event::Alive | Event::Failed(_) => return,
            }
            self.to.send(FederationEvent::NamespacesChanged(all.clone()));
        };
        let path = Path::core(None, "namespaces");
        self.follow((list, Concerns::EveryObject), path, Metadata::decode, deliver).await;
    }

    /// While a list that concerns other objects than its own keeps being refused, their status says so.
    pub async fn follow<T: AsRef<Metadata>>(
        &self,
        (list, concerns): (HubWatch, Concerns),
        path: Path,
        decode: impl Fn(&str) -> serde_json::Result<T>,
        mut deliver: impl FnMut(Event<T>),
    ) {
        let last_heard = self.metrics.last_heard(&list);
        let is_reported = matches!(concerns, Concerns::EveryObject | Concerns::SameNamespace);
        let tracked = self.confirmer.track(list.clone(), path.clone(), concerns);
        let (connection, request, retry) = (&self.hub.connection, Request::get(path), &self.config.retry);
        let start = || Box::pin(watch(connection.clone(), request.clone(), retry.clone(), Listing::AtOnce, &decode));
        let (mut events, mut refusals, mut is_open) = (start(), 0, false);
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = events.next() => event,
                // A list delivers nothing until it is whole, and would never be if it had to start over.
                () = tracked.restart.notified(), if is_open => {
                    (events, is_open) = (start(), false);
                    continue;
                }
            };
            is_open = !matches!(event, Event::Failed(_));
            tracked.progress.send_if_modified(|progress| note_progress(progress, &event));
            let news = match &event {
                Event::Failed(error) if error.code() == Some(410) => {
                    tracing::debug!(%list, "the watch expired");
                    None
                }
                Event::Failed(error) => {
                    let message = self.explain(&list, error);
                    tracing::warn!("{message}");
                    self.to.supervisor.note_error(&message, None);
                    // A hub that is away could not store the news, and every object would flap on its return.
                    let is_refusal = matches!(error, ApiError::Refused(_) | ApiError::Malformed);
                    refusals += u32::from(is_refusal);
                    (is_refusal && refusals >= REFUSALS_UNTIL_REPORTED)
                        .then(|| Some(Failure::new(Reason::HubReadFailed, message)))
                }
                // A list proves little if the watch after it is refused.
                Event::Listed { .. } => None,
                Event::Applied(_) | Event::Deleted(_) | Event::Alive => {
                    *last_heard.lock() = clock::instant();
                    (std::mem::take(&mut refusals) >= REFUSALS_UNTIL_REPORTED).then_some(None)
                }
            };
            deliver(event);
            if let Some(failure) = news.filter(|_| is_reported) {
                self.to.send(FederationEvent::Readability(list.clone(), failure));
            }
            // One turn for each event, so that a busy watch cannot starve the mailbox that it fills.
            tokio::task::consume_budget().await;
        }
    }

    fn explain(&self, list: &HubWatch, error: &ApiError) -> String {
        let cause = match error.code() {
            Some(404) => format!("it lacks the CRD; {}", self.hub.dialect.how_to_install()),
            _ => error.to_string(),
        };
        format!("cannot list and watch {list} on the hub: {cause}")
    }
}

fn note_progress<T: AsRef<Metadata>>(progress: &mut WatchProgress, event: &Event<T>) -> bool {
    match event {
        Event::Listed { items, version } => progress.listed(items.iter().map(AsRef::as_ref), version),
        Event::Applied(item) => progress.applied(item.as_ref()),
        Event::Deleted(item) => progress.deleted(item.as_ref()),
        Event::Alive | Event::Failed(_) => return false,
    }
    true
}
