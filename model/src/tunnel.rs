//! Which relays may speak for a member, and which of their tunnels a request takes.

use std::{collections::BTreeSet, time::Duration};

use crate::{identity::Digest, lease, pacing::Now};

/// The keys of a member's Secret.
pub const TOKEN: &str = "token";
pub const PREVIOUS_TOKEN: &str = "previous-token";
/// On that Secret during a rotation: the relay's own Secret on the member, as NAMESPACE/NAME, which is to get the token.
pub const DELIVER_TO: &str = "fleetsync.dev/deliver-to";

/// How long a member may have no tunnel before it is unreachable. A relay dials again within half of that.
pub const GRACE: Duration = Duration::from_secs(10);
/// Enough for a few replicas, each with two tokens.
const MAX_TUNNELS: usize = 8;

/// A token as it was saved, without what an editor or `echo` has added. `None` if no header could carry it.
pub fn token_in(saved: &[u8]) -> Option<&str> {
    let token = str::from_utf8(saved).ok()?.trim_start_matches('\u{feff}').trim();
    Some(token).filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
}

/// For a relay with these tunnels, each to a shard and with the current token or not: the shards that it need not dial.
/// `None` if that is all that are `led`.
pub fn shards_to_pass_over<'a>(
    open: impl Iterator<Item = (&'a str, bool)> + Clone,
    led: &BTreeSet<String>,
) -> Option<BTreeSet<String>> {
    let mut done =
        BTreeSet::from_iter(open.clone().filter(|(_, is_current)| *is_current).map(|(shard, _)| shard.to_owned()));
    if led.iter().all(|shard| shard == lease::NAME || done.contains(shard)) {
        return (!done.contains(lease::NAME)).then_some(done);
    }
    // The old token is revoked once the main shard has seen the new one, so that shard comes last.
    done.extend(open.filter(|(shard, _)| *shard == lease::NAME).map(|(shard, _)| shard.to_owned()));
    Some(done)
}

/// Only digests are compared, so the time that a comparison takes says nothing of the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenDigest(Digest);

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        Self(Digest::of(&token.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    pub current: TokenDigest,
    pub previous: Option<TokenDigest>,
}

impl Tokens {
    pub fn accept(&self, token: TokenDigest) -> bool {
        self.current == token || self.previous == Some(token)
    }
}

pub struct Tunnel<C> {
    /// The UID of kube-system behind it. One manifest may have been applied to two clusters.
    pub cluster_id: String,
    pub token: TokenDigest,
    pub channel: C,
}

#[derive(Debug)]
pub enum Reach {
    Up {
        cluster_id: String,
        has_current_token: bool,
    },
    /// `trouble` is what was wrong with the last relay that connected.
    Down {
        since: Now,
        trouble: Option<String>,
    },
}

/// The open tunnels of one member. Dropping a channel closes its tunnel.
pub struct MemberTunnels<C> {
    pub tokens: Tokens,
    pub trouble: Option<String>,
    /// The newest is last.
    open: Vec<Tunnel<C>>,
    down_since: Now,
}

impl<C> MemberTunnels<C> {
    pub fn new(tokens: Tokens, now: Now) -> Self {
        Self { tokens, trouble: None, open: Vec::new(), down_since: now }
    }

    /// Closes the tunnels of a token that is gone.
    pub fn set_tokens(&mut self, tokens: Tokens, now: Now) {
        self.tokens = tokens;
        self.close(|tunnel| !tokens.accept(tunnel.token), now);
    }

    /// No tunnel ever displaces another, so replicas cannot fight.
    pub fn has_room(&self) -> bool {
        self.open.len() < MAX_TUNNELS
    }

    pub fn add(&mut self, tunnel: Tunnel<C>) {
        if self.has_room() && self.tokens.accept(tunnel.token) {
            self.trouble = None;
            self.open.push(tunnel);
        }
    }

    pub fn close(&mut self, is_over: impl Fn(&Tunnel<C>) -> bool, now: Now) {
        if !self.open.is_empty() {
            self.down_since = now;
        }
        self.open.retain(|tunnel| !is_over(tunnel));
    }

    /// The newest of those with the current token, since an older one may have died unnoticed.
    pub fn to_cluster(&self, cluster_id: &str) -> Option<&Tunnel<C>> {
        let candidates = self.open.iter().filter(|tunnel| tunnel.cluster_id == cluster_id);
        candidates.max_by_key(|tunnel| tunnel.token == self.tokens.current)
    }

    /// Without a tunnel to the `pinned` cluster it gives another, so that the probe reports the wrong identity.
    pub fn reach(&self, pinned: Option<&str>) -> Reach {
        let first = || self.to_cluster(&self.open.first()?.cluster_id);
        match pinned.and_then(|pinned| self.to_cluster(pinned)).or_else(first) {
            Some(Tunnel { cluster_id, token, .. }) => {
                Reach::Up { cluster_id: cluster_id.clone(), has_current_token: *token == self.tokens.current }
            }
            None => Reach::Down { since: self.down_since, trouble: self.trouble.clone() },
        }
    }

    /// The member is probed when this changes, and not when one more replica connects.
    pub fn summary(&self) -> BTreeSet<(String, TokenDigest)> {
        self.open.iter().map(|tunnel| (tunnel.cluster_id.clone(), tunnel.token)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{at, seeded};

    fn tokens(current: &str, previous: Option<&str>) -> Tokens {
        Tokens { current: TokenDigest::of(current), previous: previous.map(TokenDigest::of) }
    }

    fn tunnel(cluster: &str, token: &str, channel: usize) -> Tunnel<usize> {
        Tunnel { cluster_id: cluster.into(), token: TokenDigest::of(token), channel }
    }

    #[test]
    fn a_token_is_read_as_it_was_saved() {
        for saved in ["abc", "abc\n", "\u{feff}abc\r\n", "  abc "] {
            assert_eq!(token_in(saved.as_bytes()), Some("abc"));
        }
        assert_eq!([&b""[..], b"\n", b"a b", b"a\nb", b"\xff\xfea\0"].map(token_in), [None; 5]);
    }

    #[test]
    fn a_relay_dials_the_shards_that_it_lacks_and_shows_a_new_token_to_the_main_one_last() {
        let (main, led) = (lease::NAME, BTreeSet::from(["east".to_owned()]));
        for (open, expected) in [
            (&[][..], Some("")),
            (&[(main, true)], Some(main)),
            (&[(main, true), ("east", true)], None),
            (&[(main, false), ("east", false)], Some(main)),
            (&[(main, false), ("east", false), ("east", true)], Some("east")),
        ] {
            assert_eq!(shards_to_pass_over(open.iter().copied(), &led).map(String::from_iter).as_deref(), expected);
        }
    }

    #[test]
    fn a_rotation_has_a_tunnel_at_every_step() {
        let mut member = MemberTunnels::new(tokens("old", None), at(0));
        let used = |member: &MemberTunnels<usize>| match member.reach(Some("x")) {
            Reach::Up { has_current_token, .. } => Ok((member.to_cluster("x").unwrap().channel, has_current_token)),
            Reach::Down { since, .. } => Err(since.wall),
        };
        member.add(tunnel("x", "old", 1));
        member.set_tokens(tokens("new", Some("old")), at(1));
        assert_eq!(used(&member), Ok((1, false)));
        member.add(tunnel("x", "new", 2));
        member.add(tunnel("x", "old", 3));
        assert_eq!(used(&member), Ok((2, true)));
        member.set_tokens(tokens("new", None), at(2));
        member.close(|tunnel| tunnel.channel == 2, at(3));
        member.set_tokens(tokens("new", None), at(4));
        assert_eq!(used(&member), Err(at(3).wall));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_request_takes_only_a_tunnel_to_its_own_cluster_with_a_valid_token(
            steps in prop::collection::vec((0..3, "[xy]", "[abc]"), 0..40),
        ) {
            let mut member = MemberTunnels::new(tokens("a", None), at(0));
            for (channel, (step, cluster, token)) in steps.into_iter().enumerate() {
                match step {
                    0 => member.set_tokens(tokens(&token, Some("a")), at(0)),
                    _ => member.add(tunnel(&cluster, &token, channel)),
                }
                let taken = member.to_cluster("x");
                prop_assert!(taken.is_none_or(|it| it.cluster_id == "x" && member.tokens.accept(it.token)));
                let reaches_x = matches!(member.reach(Some("x")), Reach::Up { cluster_id, .. } if cluster_id == "x");
                prop_assert_eq!(reaches_x, taken.is_some());
                prop_assert!(member.open.len() <= MAX_TUNNELS);
            }
        }
    }
}
