//! Turns the hub's watches into messages for the Supervisor.

use std::sync::Arc;

use fleetsync_model::{
    config,
    failure::{Failure, Reason},
    identity::{ObjectId, ObjectKind},
    object::{HubObject, MemberRecord, Metadata},
    tenancy::Namespaces,
};
use futures::{StreamExt, future};

use crate::{
    client::{
        ApiError,
        request::{Path, Request},
        watch::{Event, watch},
    },
    hub,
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
    let objects = Source::all(&shared.config.hub)
        .into_iter()
        .map(|source| follow_objects(shared, to, source, Weight::Vital, |_| {}));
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
    follow(shared, to, (list, Weight::Vital), path, decode, |event| match event {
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
    weight: Weight,
    mut screen: impl FnMut(&mut Event<HubObject>),
) {
    let Source { kind, namespace } = &source;
    let list = HubWatch { kind: kind.name().into(), namespace: namespace.clone() };
    let decode = |json: &str| HubObject::decode(kind.clone(), json);
    follow(shared, to, (list, weight), hub::objects(kind, namespace.as_deref()), decode, |mut event| {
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
        (list, Weight::Vital),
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

/// What a list that keeps being refused means for the objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// It might save a copy, so nothing is removed.
    Vital,
    Isolated,
}

/// Takes a watch out of the metrics when it ends.
struct Followed<'a>(&'a Metrics, &'a HubWatch);

impl Drop for Followed<'_> {
    fn drop(&mut self) {
        self.0.forget_watch(self.1);
    }
}

pub async fn follow<T>(
    shared: &Shared,
    to: &Address<SupervisorMessage>,
    (list, weight): (HubWatch, Weight),
    path: Path,
    decode: impl Fn(&str) -> serde_json::Result<T>,
    mut deliver: impl FnMut(Event<T>),
) {
    let _followed = Followed(&shared.metrics, &list);
    shared.metrics.heard_from_hub(&list);
    let mut events =
        Box::pin(watch(shared.hub.connection.clone(), Request::get(path), shared.config.retry.clone(), decode));
    let mut refusals = 0;
    while let Some(event) = events.next().await {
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
        if let Some(failure) = news.filter(|_| weight == Weight::Vital) {
            to.send(SupervisorMessage::Readability(list.clone(), failure));
        }
        // One turn for each event, so that a busy watch cannot starve the mailbox that it fills.
        tokio::task::consume_budget().await;
    }
}

fn explain(shared: &Shared, list: &HubWatch, error: &ApiError) -> String {
    let cause = match error.code() {
        Some(404) if shared.kubefed.is_some() => "it lacks the CRD; `fleetsync kubefed crds` prints KubeFed's".into(),
        Some(404) => "it lacks the CRD; run `fleetsync crds | kubectl apply --server-side -f -`".into(),
        _ => error.to_string(),
    };
    format!("cannot list and watch {list} on the hub: {cause}")
}
