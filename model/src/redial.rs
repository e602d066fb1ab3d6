//! How long a relay waits before it dials the hub again.

use std::time::Duration;

use crate::{pacing::Backoff, tunnel::GRACE};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// After a miss, so that a new leader among many pods is found within its grace.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);
/// Past this many answers from other pods, the shard probably has no leader.
const QUICK_SEARCHES: u32 = 200;
/// Past this many dials in a row with no answer, the whole hub is away, and a fleet of relays must not storm it.
const QUICK_FAILURES: u32 = 10;

/// How a dial has ended.
#[derive(Clone, Copy, Debug)]
pub enum Dial {
    Connected,
    /// A pod has answered that it is not the leader. The next dial may reach another.
    Misdirected,
    /// No pod has answered. One may be gone and still behind the Service, or all may be.
    Unanswered,
    /// The hub has turned the relay away, and would again.
    Refused,
}

impl Dial {
    /// `code` is the HTTP status, if an answer came. A proxy gives a 5xx for a pod that is gone.
    pub fn failed(code: Option<u16>) -> Self {
        if matches!(code, Some(400..500)) { Self::Refused } else { Self::Unanswered }
    }
}

/// A search for a leader.
#[derive(Clone, Copy, Default)]
struct Search {
    misdirected: u32,
    unanswered_in_a_row: u32,
}

#[derive(Default)]
pub struct Redial {
    backoff: Backoff,
    search: Option<Search>,
}

impl Redial {
    /// `jitter` is from 0 to 1.
    pub fn pause(&mut self, jitter: f64) -> Duration {
        match self.search {
            Some(Search { misdirected: ..QUICK_SEARCHES, unanswered_in_a_row: ..=QUICK_FAILURES }) => {
                SEARCH_PAUSE.mul_f64(0.5 + jitter / 2.0)
            }
            _ => self.backoff.next(SHORTEST_PAUSE, GRACE / 2, jitter),
        }
    }

    pub fn dialled(&mut self, dial: Dial) {
        let search = self.search.unwrap_or_default();
        self.search = match dial {
            Dial::Connected | Dial::Refused => None,
            Dial::Unanswered => {
                Some(Search { unanswered_in_a_row: search.unanswered_in_a_row.saturating_add(1), ..search })
            }
            // The hub is back, and is about to have a leader.
            Dial::Misdirected if search.unanswered_in_a_row > QUICK_FAILURES => Some(Search::default()),
            Dial::Misdirected => {
                Some(Search { misdirected: search.misdirected.saturating_add(1), unanswered_in_a_row: 0 })
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{Dial::*, *};

    #[test]
    fn only_a_search_stays_quick_and_not_for_ever() {
        let (gone, behind_proxy) = (Dial::failed(None), Dial::failed(Some(503)));
        for (case, dials, is_quick) in [
            ("standbys", vec![Misdirected; 30], true),
            ("standbys and gone pods", [gone, behind_proxy, Misdirected, gone].repeat(30), true),
            ("no leader", vec![Misdirected; 230], false),
            ("no leader, and a gone pod", [Misdirected, gone].repeat(230), false),
            ("the hub is away", vec![gone; 20], false),
            ("the hub is back", [vec![gone; 300], vec![Misdirected; 30]].concat(), true),
            ("it had no leader before", [vec![Misdirected; 230], vec![gone; 20], vec![Misdirected]].concat(), true),
            ("a wrong token", vec![Dial::failed(Some(401)); 30], false),
            ("too many dials", vec![Dial::failed(Some(429)); 30], false),
            ("tunnels that end at once", vec![Connected; 30], false),
        ] {
            let mut redial = Redial::default();
            for dial in dials {
                redial.pause(0.5);
                redial.dialled(dial);
            }
            assert_eq!(redial.pause(0.5) <= SEARCH_PAUSE, is_quick, "{case}");
        }
    }
}
