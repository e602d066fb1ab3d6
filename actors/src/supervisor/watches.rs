//! Turns the hub's watches into messages for the Supervisor.

use std::sync::Arc;

use fleetsync_model::{
    config,
    failure::{Failure, Reason},
    hub::{HubObject, MemberRecord, Metadata},
    identity::{ObjectId, ObjectKind},
    store::WatchProgress,
    tenancy::Namespaces,
};
use futures::{StreamExt, future};

use crate::{
    client::{
        ApiError, hub,
        request::{Path, Request},
        watch::{Event, watch},
    },
    confirmer::Concerns,
    messages::SupervisorMessage,
    metrics::{HubWatch, Metrics},
    operator::Shared,
    supervision::Address,
};

const REFUSALS_UNTIL_REPORTED: u32 = 3;

/// One list of federated objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub kind: ObjectKind,
    /// `None` is every namespace.
    pub namespace: Option<String>,
}

impl Source {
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

pub async fn follow_hub(shared: Arc<Shared>, to: Address<SupervisorMessage>) {
    let (shared, to) = (&shared, &to);
    let members = follow_members(shared, to, "MemberCluster", hub::members(), MemberRecord::decode);
    let objects = Source::all(&shared.config.hub).into_iter().map(|source| {
        let concerns = if source.kind.is_namespaced() { Concerns::SameNamespace } else { Concerns::EveryObject };
        follow_objects(shared, to, source, concerns, |_| {})
    });
    future::join3(members, future::join_all(objects), follow_namespaces(shared, to)).await;
}

pub async fn follow_members(
    shared: &Shared,
    to: &Address<SupervisorMessage>,
    kind: &str,
    path: Path,
    decode: fn(&str) -> serde_json::Result<MemberRecord>,
) {
    let list = HubWatch { kind: kind.into(), namespace: None };
    follow(shared, to, (list, Concerns::EveryObject), path, decode, |event| match event {
        Event::Listed { items, .. } => to.send(SupervisorMessage::MembersListed(items)),
        Event::Applied(record) => to.send(SupervisorMessage::MemberChanged(record.into())),
        Event::Deleted(record) => to.send(SupervisorMessage::MemberDeleted(record.metadata.name.as_str().into())),
        Event::Alive | Event::Failed(_) => {}
    })
    .await;
}

/// `screen` sees each event first, and may change it.
pub async fn follow_objects(
    shared: &Shared,
    to: &Address<SupervisorMessage>,
    source: Source,
    concerns: Concerns,
    mut screen: impl FnMut(&mut Event<HubObject>),
) {
    let Source { kind, namespace } = &source;
    let list = HubWatch { kind: kind.name().into(), namespace: namespace.clone() };
    let decode = |json: &str| HubObject::decode(kind.clone(), json);
    follow(shared, to, (list, concerns), hub::objects(kind, namespace.as_deref()), decode, |mut event| {
        screen(&mut event);
        match event {
            Event::Listed { items, .. } => to.send(SupervisorMessage::ObjectsListed(source.clone(), items)),
            Event::Applied(object) => to.send(SupervisorMessage::ObjectChanged(object.into())),
            Event::Deleted(object) => to.send(SupervisorMessage::ObjectDeleted(object.id)),
            Event::Alive | Event::Failed(_) => {}
        }
    })
    .await;
}

async fn follow_namespaces(shared: &Shared, to: &Address<SupervisorMessage>) {
    if !shared.config.tenancy.enforce {
        return;
    }
    let (list, mut all) = (HubWatch { kind: "Namespace".into(), namespace: None }, Namespaces::new());
    follow(
        shared,
        to,
        (list, Concerns::EveryObject),
        Path::collection("", "v1", None, "namespaces"),
        Metadata::decode,
        |event| {
            match event {
                Event::Listed { items, .. } => all = items.into_iter().map(|item| (item.name, item.labels)).collect(),
                Event::Applied(item) => _ = all.insert(item.name, item.labels),
                Event::Deleted(item) => _ = all.remove(&item.name),
                Event::Alive | Event::Failed(_) => return,
            }
            to.send(SupervisorMessage::NamespacesChanged(all.clone()));
        },
    )
    .await;
}

/// Takes a watch out of the metrics when it ends.
struct Followed<'a>(&'a Metrics, &'a HubWatch);

impl Drop for Followed<'_> {
    fn drop(&mut self) {
        self.0.forget_watch(self.1);
    }
}

/// While a list that concerns other objects than its own keeps being refused, their status says so.
pub async fn follow<T: AsRef<Metadata>>(
    shared: &Shared,
    to: &Address<SupervisorMessage>,
    (list, concerns): (HubWatch, Concerns),
    path: Path,
    decode: impl Fn(&str) -> serde_json::Result<T>,
    mut deliver: impl FnMut(Event<T>),
) {
    let _followed = Followed(&shared.metrics, &list);
    shared.metrics.heard_from_hub(&list);
    let is_reported = matches!(concerns, Concerns::EveryObject | Concerns::SameNamespace);
    let tracked = shared.confirmer.track(list.clone(), path.clone(), concerns);
    let start = || {
        Box::pin(watch(shared.hub.connection.clone(), Request::get(path.clone()), shared.config.retry.clone(), &decode))
    };
    let (mut events, mut refusals) = (start(), 0);
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = tracked.restart.notified() => {
                events = start();
                continue;
            }
        };
        tracked.progress.send_if_modified(|progress| note_progress(progress, &event));
        let news = match &event {
            Event::Failed(error) if error.code() == Some(410) => {
                tracing::debug!(%list, "the watch expired");
                None
            }
            Event::Failed(error) => {
                let message = explain(shared, &list, error);
                tracing::warn!("{message}");
                to.note_error(&message, None);
                // A hub that is away could not store the news, and every object would flap on its return.
                let is_refusal = matches!(error, ApiError::Refused(_) | ApiError::Malformed);
                refusals += u32::from(is_refusal);
                (is_refusal && refusals >= REFUSALS_UNTIL_REPORTED)
                    .then(|| Some(Failure::new(Reason::HubReadFailed, message)))
            }
            // A list proves little if the watch after it is refused.
            Event::Listed { .. } => None,
            Event::Applied(_) | Event::Deleted(_) | Event::Alive => {
                shared.metrics.heard_from_hub(&list);
                (std::mem::take(&mut refusals) >= REFUSALS_UNTIL_REPORTED).then_some(None)
            }
        };
        deliver(event);
        if let Some(failure) = news.filter(|_| is_reported) {
            to.send(SupervisorMessage::Readability(list.clone(), failure));
        }
        // One turn for each event, so that a busy watch cannot starve the mailbox that it fills.
        tokio::task::consume_budget().await;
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

fn explain(shared: &Shared, list: &HubWatch, error: &ApiError) -> String {
    let cause = match error.code() {
        Some(404) if shared.kubefed.is_some() => "it lacks the CRD; `fleetsync kubefed crds` prints KubeFed's".into(),
        Some(404) => "it lacks the CRD; run `fleetsync crds | kubectl apply --server-side -f -`".into(),
        _ => error.to_string(),
    };
    format!("cannot list and watch {list} on the hub: {cause}")
}
