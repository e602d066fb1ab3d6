//! How long a relay waits before it dials the hub again.

use std::time::Duration;

use crate::{pacing::Backoff, tunnel::GRACE};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// After a miss, so that a new leader among many pods is found within its grace.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);
/// Past this many misses in a row, the shard probably has no leader.
const QUICK_SEARCHES: u32 = 200;

/// How a dial has ended.
#[derive(Clone, Copy, Debug)]
pub enum Dial {
    Connected,
    /// The pod is not the leader, or is gone and still behind the Service. The next dial may reach another.
    Missed,
    /// The hub has turned the relay away, and would again.
    Refused,
}

impl Dial {
    /// `code` is the HTTP status, if an answer came. A proxy gives a 5xx for a pod that is gone.
    pub fn failed(code: Option<u16>) -> Self {
        if matches!(code, Some(400..500)) { Self::Refused } else { Self::Missed }
    }
}

#[derive(Default)]
pub struct Redial {
    backoff: Backoff,
    misses: u32,
}

impl Redial {
    /// `jitter` is from 0 to 1.
    pub fn pause(&mut self, jitter: f64) -> Duration {
        match self.misses {
            1..QUICK_SEARCHES => SEARCH_PAUSE.mul_f64(0.5 + jitter / 2.0),
            _ => self.backoff.next(SHORTEST_PAUSE, GRACE / 2, jitter),
        }
    }

    pub fn dialled(&mut self, dial: Dial) {
        self.misses = match dial {
            Dial::Missed => self.misses.saturating_add(1),
            Dial::Connected | Dial::Refused => 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_search_stays_quick_and_not_for_ever() {
        for (dial, times, is_quick) in [
            (Dial::Missed, 30, true),
            (Dial::failed(None), 30, true),
            (Dial::failed(Some(503)), 30, true),
            (Dial::failed(None), QUICK_SEARCHES + 30, false),
            (Dial::failed(Some(401)), 30, false),
            (Dial::failed(Some(429)), 30, false),
            // Tunnels that end as soon as they are open.
            (Dial::Connected, 30, false),
        ] {
            let mut redial = Redial::default();
            for _ in 0..times {
                redial.pause(0.5);
                redial.dialled(dial);
            }
            assert_eq!(redial.pause(0.5) <= SEARCH_PAUSE, is_quick, "{dial:?} {times} times");
        }
    }
}
