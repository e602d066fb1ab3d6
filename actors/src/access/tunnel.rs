//! From a `MemberCluster` with a tunnel to a client.

use std::sync::Arc;

use fleetsync_model::{
    api::TokenRef,
    config::Config,
    hub::{MemberRecord, Waivers},
    identity::{ClusterName, Digest},
    member::Route,
    pacing::Now,
    tunnel::{self, Reach, TokenDigest, Tokens, token_in},
};
use serde_json::json;

use super::{Access, Denied, limits, not_read};
use crate::{
    client::{
        Connection,
        hub::Hub,
        request::{Path, Request},
    },
    clock,
    metrics::RequestMeters,
    tunnel::Tunnels,
};

/// Lets the member's relays in, and gives a client once one of them is there.
pub async fn connect(
    (hub, settings, tunnels): (&Hub, &Config, &Arc<Tunnels>),
    (record, secret): (&MemberRecord, &TokenRef),
    current: Option<Access>,
    meters: RequestMeters,
) -> Result<Access, Denied> {
    let namespace = secret.namespace.as_ref().unwrap_or(&settings.hub.namespace.0);
    let origin = format!("Secret {namespace}/{}", secret.name);
    let found = match (hub.secret(namespace, &secret.name).await.map_err(|error| not_read(&origin, error)), &current) {
        (Err(Denied::Unknown(_)), Some(current)) => return Ok(current.clone()),
        (found, _) => found?,
    };
    let stored = |key| token_in(&found.data.as_ref()?.get(key)?.0);
    let missing = || Denied::Invalid(format!("{origin}: it has no key token with one line of text: add it"));
    let token = stored(tunnel::TOKEN).ok_or_else(missing)?;
    let tokens =
        Tokens { current: TokenDigest::of(token), previous: stored(tunnel::PREVIOUS_TOKEN).map(TokenDigest::of) };
    let (name, pinned) = (ClusterName::from(record.metadata.name.as_str()), record.pinned_id());
    let admit = || tunnels.admit(&name, tokens, pinned.map(String::as_str));
    if let Reach::Down { since, .. } = admit() {
        // A tunnel that comes meanwhile starts a new probe.
        tokio::time::sleep_until((since.instant + tunnel::GRACE).into()).await;
    }
    let (cluster_id, has_current_token) = match admit() {
        Reach::Up { cluster_id, has_current_token } => (cluster_id, has_current_token),
        Reach::Down { since, trouble } => return Err(Denied::NoTunnel(why_down(since, trouble))),
    };

    let identity = Digest::of(&json!(cluster_id));
    let connection = match current.filter(|current| current.route.identity == identity) {
        Some(current) => current.connection,
        None => {
            let (client, fence) = (tunnels.client(name, cluster_id.clone()), hub.connection.fence().clone());
            let connection = Connection::through(client, limits(settings, Waivers::default()), meters, fence);
            connection.map_err(|error| Denied::Invalid(error.to_string()))?
        }
    };
    let relay_secret = found.metadata.annotations.as_ref().and_then(|all| all.get(tunnel::DELIVER_TO)?.split_once('/'));
    let relay_secret = relay_secret.filter(|_| !has_current_token && pinned == Some(&cluster_id));
    if let Some((namespace, name)) = relay_secret {
        let patch = json!({"stringData": {tunnel::TOKEN: token}});
        let request = Request::merge_patch(Path::core(Some(namespace), "secrets").join(name), &patch);
        if let Err(error) = connection.call_now(request, settings.health.timeout.0).await {
            tracing::warn!(
                code = error.code(),
                "cannot put the new token into the member's Secret {namespace}/{name}; trying again"
            );
        }
    }
    let route = Route {
        identity,
        credential: identity,
        version: found.metadata.resource_version.clone().unwrap_or_default(),
        proves_secret: has_current_token,
        renew_at: relay_secret.map(|_| clock::instant() + settings.health.interval.0),
    };
    Ok(Access { route, endpoint: None, connection, expires: None })
}

fn why_down(since: Now, trouble: Option<String>) -> String {
    let cause = match trouble {
        Some(trouble) => format!("its relay connects, but cannot read the namespace kube-system: {trouble}"),
        None => "read the log of its relay on the member".into(),
    };
    format!("it has had no tunnel since {:.0}: {cause}", since.wall)
}
