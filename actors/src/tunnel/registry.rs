//! The tunnels of one term as the leader. It carries out what `model::tunnel` decides.

use std::{
    num::NonZeroU32,
    sync::{Arc, OnceLock},
};

use fleetsync_model::{
    collections::HashMap,
    identity::ClusterName,
    tunnel::{MemberTunnels, Reach, TokenDigest, Tokens, Tunnel},
};
use http::StatusCode;
use hyper::upgrade::Upgraded;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::BoxError;

use super::channel::Channel;
use crate::{
    client::{
        ApiError, Limiter,
        transport::{self, Client},
    },
    clock,
};

/// How often the relays of one member may connect.
const DIALS_PER_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(1);
const DIALS_AT_ONCE: NonZeroU32 = NonZeroU32::MIN.saturating_add(15);

struct Member {
    tunnels: MemberTunnels<(Channel, DropGuard)>,
    dials: Limiter,
}

#[derive(Default)]
pub struct Tunnels {
    members: Mutex<HashMap<ClusterName, Member>>,
    /// The shards that have a leader, as the relays are told.
    pub(super) shards: watch::Sender<String>,
    on_change: OnceLock<Box<dyn Fn(ClusterName) + Send + Sync>>,
    /// Cancelled when the term ends, which closes every tunnel.
    pub(super) term: CancellationToken,
}

impl Tunnels {
    /// `tell` hears of each member that can now be reached in another way, or not at all.
    pub fn on_change(&self, tell: impl Fn(ClusterName) + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(tell));
    }

    /// From now on, relays with these tokens and no others may speak for `member`.
    pub fn admit(&self, member: &ClusterName, tokens: Tokens, pinned: Option<&str>) -> Reach {
        let new = || Member {
            tunnels: MemberTunnels::new(tokens, clock::now()),
            dials: Limiter::new(DIALS_PER_SECOND, DIALS_AT_ONCE),
        };
        self.members.lock().entry(member.clone()).or_insert_with(new);
        let mut reach = Reach::Down { since: clock::now(), trouble: None };
        self.update(member, |tunnels| {
            tunnels.set_tokens(tokens, clock::now());
            reach = tunnels.reach(pinned);
        });
        reach
    }

    pub fn revoke(&self, member: &ClusterName) {
        self.members.lock().remove(member);
    }

    /// Why a relay may not connect. It asks nothing of the hub, and a wrong token uses up nothing of the member's.
    pub(super) fn check(&self, member: &str, token: TokenDigest) -> Result<(), (StatusCode, &'static str)> {
        let members = self.members.lock();
        let unknown =
            "the hub has no such member with this token, or has only just started: check --member and --token-file";
        let member = members.get(member).filter(|member| member.tunnels.tokens.accept(token));
        let member = member.ok_or((StatusCode::UNAUTHORIZED, unknown))?;
        let too_many = "this member's relays are too many, or connect too often: run fewer replicas";
        let may_connect = member.tunnels.has_room() && member.dials.try_take().is_ok();
        may_connect.then_some(()).ok_or((StatusCode::TOO_MANY_REQUESTS, too_many))
    }

    fn update(&self, name: &ClusterName, change: impl FnOnce(&mut MemberTunnels<(Channel, DropGuard)>)) {
        let is_news = self.members.lock().get_mut(name).is_some_and(|Member { tunnels, .. }| {
            let before = tunnels.summary();
            change(tunnels);
            tunnels.summary() != before
        });
        self.on_change.get().filter(|_| is_news).into_iter().for_each(|tell| tell(name.clone()));
    }

    /// Keeps one tunnel until it ends.
    pub(super) async fn serve(&self, member: ClusterName, token: TokenDigest, socket: Upgraded) {
        let Ok(channel) = Box::pin(Channel::open(socket)).await else { return };
        let (_ends_here, ends_there) = (channel.end.clone().drop_guard(), channel.end.clone().drop_guard());
        let cluster_id = match Box::pin(channel.cluster_id()).await {
            Ok(cluster_id) => cluster_id,
            Err(error) => return self.update(&member, |tunnels| tunnels.trouble = Some(error.to_string())),
        };
        tracing::debug!(cluster = %member, "a relay has connected");
        self.update(&member, |tunnels| {
            tunnels.add(Tunnel { cluster_id, token, channel: (channel.clone(), ends_there) })
        });
        let announce = async {
            let mut shards = self.shards.subscribe();
            loop {
                let led = shards.borrow_and_update().clone();
                Box::pin(channel.announce(&led)).await?;
                shards.changed().await?;
            }
        };
        let _: Option<Option<Result<(), BoxError>>> =
            self.term.run_until_cancelled(channel.end.run_until_cancelled(announce)).await;
        channel.end.cancel();
        tracing::debug!(cluster = %member, "a tunnel has ended");
        self.update(&member, |tunnels| tunnels.close(|tunnel| tunnel.channel.0.end.is_cancelled(), clock::now()));
    }

    /// Sends each request through whichever tunnel leads to that very cluster at the time.
    pub fn client(self: &Arc<Self>, member: ClusterName, cluster_id: String) -> Client {
        let (this, target) = (self.clone(), Arc::new((member, cluster_id)));
        transport::boxed(tower::service_fn(move |request| {
            let members = this.members.lock();
            let tunnel = members.get(&target.0).and_then(|member| member.tunnels.to_cluster(&target.1));
            let channel = tunnel.map(|tunnel| tunnel.channel.0.clone());
            async move { channel.ok_or_else(|| ApiError::Connect("its tunnel is down".into()))?.send(request).await }
        }))
    }
}
