//! Reads on a member what scheduling needs to know: its capacity, and an object's copies.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetsync_model::{
    capacity::Source,
    fleet::Facts,
    identity::ResourceId,
    marks::{Marks, Owner, Ownership},
    render::Resource,
};

use crate::client::{
    ApiError, Connection,
    discovery::{Discovery, Lookups, Served},
    request::{Path, Request},
};

/// One member that hangs must not hold up the placing of a new object for longer.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn capacity_request(source: Source) -> Request {
    let (group, plural) = source.group_and_plural();
    let request = Request::get(Path::collection(group, "v1", None, plural));
    match source {
        Source::Pods => request.with("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed"),
        _ => request,
    }
}

/// The member's own words are left out, since they reach the status of tenants' objects.
pub fn capacity_refusal(source: Source) -> String {
    format!("its credential may not list and watch {}", source.group_and_plural().1)
}

/// Those of `sought` that are the owner's on this member, with their replicas. `None` if it has not answered.
pub async fn find_copies(
    connection: &Connection,
    (member, owner): (&Facts, Owner<'_>),
    sought: &[Arc<Resource>],
) -> Option<BTreeMap<ResourceId, Option<i64>>> {
    let find = async {
        let (discovery, mut lookups, mut found) = (Discovery::default(), Lookups::default(), BTreeMap::new());
        for resource in sought {
            let id = member.namespace_template.as_ref().map_or_else(|| resource.id.clone(), |it| it.id(&resource.id));
            let served = discovery.find(connection, &mut lookups, &id, Some(&resource.version)).await?;
            let Served::Yes(kind) = served else { continue };
            let id = if kind.namespaced { id } else { id.in_namespace(None) };
            let Some(live) = discovery.read(connection, &kind, &id, None).await? else { continue };
            if matches!(Marks::read(&id, &live["metadata"]).ownership(owner), Ownership::First | Ownership::Behind(_)) {
                found.insert(resource.id.clone(), live["spec"]["replicas"].as_i64());
            }
        }
        Ok::<_, ApiError>(found)
    };
    let found = tokio::time::timeout(PATIENCE, find).await.unwrap_or(Err(ApiError::Timeout(PATIENCE)));
    match found.inspect_err(|error| tracing::warn!(cluster = %member.name, %error, "cannot look for copies")) {
        // A credential that may not read them has not written them.
        Err(error) if error.code() == Some(403) => Some(BTreeMap::new()),
        found => found.ok(),
    }
}
