//! Turns the hub's watches into messages for the Supervisor.

use std::sync::Arc;

use fleetsync_model::{
    failure::{Failure, Reason},
    identity::ObjectKind,
    object::{HubObject, MemberRecord},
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
    operator::Shared,
    supervision::Address,
};

const REFUSALS_UNTIL_REPORTED: u32 = 3;

pub async fn follow_hub(shared: Arc<Shared>, to: Address<SupervisorMessage>) {
    let members = follow(&shared, &to, "MemberCluster", hub::members(), MemberRecord::decode, |event| match event {
        Event::Listed { items, .. } => to.send(SupervisorMessage::MembersListed(items)),
        Event::Applied(record) => to.send(SupervisorMessage::MemberChanged(record.into())),
        Event::Deleted(record) => to.send(SupervisorMessage::MemberDeleted(record.metadata.name.as_str().into())),
        Event::Alive | Event::Failed(_) => {}
    });
    let to = &to;
    let objects = ObjectKind::ALL.map(|kind| {
        let decode = move |json: &str| HubObject::decode(kind, json);
        follow(&shared, to, kind.name(), hub::objects(kind), decode, move |event| match event {
            Event::Listed { items, .. } => to.send(SupervisorMessage::ObjectsListed(kind, items)),
            Event::Applied(object) => to.send(SupervisorMessage::ObjectChanged(object.into())),
            Event::Deleted(object) => to.send(SupervisorMessage::ObjectDeleted(object.id)),
            Event::Alive | Event::Failed(_) => {}
        })
    });
    future::join(members, future::join_all(objects)).await;
}

async fn follow<T>(
    shared: &Shared,
    to: &Address<SupervisorMessage>,
    kind: &'static str,
    path: Path,
    decode: impl Fn(&str) -> serde_json::Result<T>,
    deliver: impl Fn(Event<T>),
) {
    shared.metrics.heard_from_hub(kind);
    let mut events =
        Box::pin(watch(shared.hub.connection.clone(), Request::get(path), shared.config.retry.clone(), decode));
    let mut refusals = 0;
    while let Some(event) = events.next().await {
        match &event {
            Event::Failed(error) if error.code() == Some(404) => {
                tracing::warn!(
                    kind,
                    "the hub lacks this CRD; install it with `fleetsync crds | kubectl apply --server-side -f -`"
                );
            }
            Event::Failed(error) if error.code() == Some(410) => tracing::debug!(kind, "the watch expired"),
            Event::Failed(error) => tracing::warn!(kind, %error, "cannot follow the hub; trying again"),
            _ => shared.metrics.heard_from_hub(kind),
        }
        let news = match &event {
            // A hub that is away is not told so: it could not store it, and every object would flap on its return.
            Event::Failed(error @ (ApiError::Refused(_) | ApiError::Malformed)) if error.code() != Some(410) => {
                refusals += 1;
                let message = format!("cannot list and watch {kind}s on the hub, so nothing is removed: {error}");
                (refusals >= REFUSALS_UNTIL_REPORTED).then(|| Some(Failure::new(Reason::HubReadFailed, message)))
            }
            Event::Failed(_) | Event::Listed { .. } => None,
            _ => (std::mem::take(&mut refusals) >= REFUSALS_UNTIL_REPORTED).then_some(None),
        };
        deliver(event);
        if let Some(failure) = news {
            to.send(SupervisorMessage::Readability(kind.into(), failure));
        }
        // One turn for each event, so that a busy watch cannot starve the mailbox that it fills.
        tokio::task::consume_budget().await;
    }
}
