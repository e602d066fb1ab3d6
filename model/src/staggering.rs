//! Spreads out the work of a restart or a large change, so that an edit does not wait behind it.

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

/// Connecting to one member takes about twice this, and `supervisor.arbiters` threads share the work.
const SHORTEST_TURN: Duration = Duration::from_millis(2);
/// While the hub is being listed, each connection is followed by this many empty turns.
const TURNS_LEFT_TO_THE_HUB: u32 = 4;

/// Starting an object costs about this many times what each of its clusters does.
const OWN_WEIGHT: usize = 8;
const BATCH_WEIGHT: usize = 3000;

/// The order in which members are first connected.
#[derive(Debug)]
pub struct ConnectQueue {
    turn: Duration,
    end: Instant,
    /// All the time by which turns have been put off.
    delay: Duration,
    /// No edit can start before the hub's lists are in, so connections give way to them.
    pub is_hub_unlisted: bool,
}

/// One member's place in a [`ConnectQueue`].
#[derive(Clone, Copy, Debug)]
pub struct Place {
    at: Instant,
    delay_then: Duration,
}

impl ConnectQueue {
    /// Each connection reads a Secret. Those reads must not pile up at the hub's rate limit, ahead of an edit's.
    pub fn new(hub_qps: NonZeroU32, now: Instant) -> Self {
        let turn = SHORTEST_TURN.max(Duration::from_millis(800) / hub_qps.get());
        Self { turn, end: now, delay: Duration::ZERO, is_hub_unlisted: false }
    }

    pub fn join(&mut self, now: Instant) -> Place {
        let at = now.max(self.end);
        self.end = at + self.turn;
        Place { at, delay_then: self.delay }
    }

    /// Takes the turn, or says when it will have come.
    pub fn take_turn(&mut self, place: Place, now: Instant) -> Result<(), Instant> {
        let due = place.at + (self.delay - place.delay_then);
        if due > now {
            return Err(due);
        }
        // A turn that nobody follows holds nothing up.
        if self.is_hub_unlisted && self.end > due + self.turn {
            self.put_off(TURNS_LEFT_TO_THE_HUB);
        }
        Ok(())
    }

    /// An edit needs a member at once, and the others make room.
    pub fn go_first(&mut self) {
        self.put_off(1);
    }

    fn put_off(&mut self, turns: u32) {
        self.end += self.turn * turns;
        self.delay += self.turn * turns;
    }

    /// When every member will have had its turn.
    pub fn end(&self) -> Instant {
        self.end
    }
}

/// How many of the waiting objects start now, given the number of clusters of each.
///
/// While members are being connected none does, unless one batch holds them all.
pub fn batch_size(mut clusters: impl Iterator<Item = usize>, is_connecting: bool) -> usize {
    let (mut size, mut weight) = (0, 0);
    while weight < BATCH_WEIGHT {
        let Some(count) = clusters.next() else { return size };
        (size, weight) = (size + 1, weight + OWN_WEIGHT + count);
    }
    if is_connecting && clusters.next().is_some() { 0 } else { size }
}

/// What a status that only tells of progress is waiting for.
#[derive(Clone, Copy, Debug)]
pub enum Outstanding {
    /// Every member has answered, or another object depends on this one.
    Nothing,
    /// Busy members, whose next answer would outdate the write.
    Answers { reports_written: u32, is_connecting: bool },
}

impl Outstanding {
    /// How long the write is put off. `base` is `hub.status_delay`.
    pub fn report_delay(self, base: Duration) -> Duration {
        match self {
            Self::Nothing => base,
            Self::Answers { reports_written, is_connecting } => {
                base * 4_u32.pow(reports_written.clamp(is_connecting.into(), 3))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;
    use crate::config::Hub;

    /// The turn in which each member that waits is connected, and the end of the line.
    fn turns(is_hub_unlisted: bool, hurried: usize) -> Vec<u128> {
        let start = crate::testing::at(0).instant;
        let mut queue = ConnectQueue { is_hub_unlisted, ..ConnectQueue::new(Hub::default().qps, start) };
        let places = [(); 3].map(|()| queue.join(start));
        (0..hurried).for_each(|_| queue.go_first());
        let wait = |place| {
            let Err(due) = queue.take_turn(place, start) else { return start };
            assert_eq!(queue.take_turn(place, due), Ok(()));
            due
        };
        let times = places.map(wait).into_iter().chain([queue.end()]);
        times.map(|time| (time - start).as_millis() / queue.turn.as_millis()).collect()
    }

    #[test]
    fn members_connect_in_turn_and_give_way_to_the_hubs_lists_and_to_edits() {
        assert_eq!(turns(false, 0), [0, 1, 2, 3]);
        assert_eq!(turns(true, 0), [0, 5, 10, 11]);
        assert_eq!(turns(false, 7), [7, 8, 9, 10]);
    }

    #[test]
    fn connections_go_as_fast_as_the_hub_may_be_asked_for_their_secrets() {
        let start = crate::testing::at(0).instant;
        for (qps, milliseconds) in [(10, 80), (100, 8), (100_000, 2)] {
            let mut queue = ConnectQueue::new(qps.try_into().unwrap(), start);
            queue.join(start);
            assert_eq!((queue.end() - start).as_millis(), milliseconds, "{qps}");
        }
    }

    #[test]
    fn a_member_that_joins_later_connects_at_once() {
        let start = crate::testing::at(0).instant;
        let (mut queue, later) = (ConnectQueue::new(Hub::default().qps, start), start + Duration::from_secs(1));
        queue.go_first();
        let place = queue.join(later);
        assert_eq!(queue.take_turn(place, later), Ok(()));
    }

    #[test]
    fn a_batch_is_bounded_by_its_clusters_and_a_small_hub_never_waits() {
        for (objects, clusters, is_connecting, expected) in [
            (0, 1, false, 0),
            (1000, 92, false, 30),
            (1000, 0, false, 375),
            (2, 5000, false, 1),
            (31, 92, true, 0),
            (30, 92, true, 30),
            (3, 3, true, 3),
        ] {
            assert_eq!(batch_size(repeat_n(clusters, objects), is_connecting), expected, "{objects} on {clusters}");
        }
    }

    #[test]
    fn reports_of_progress_slow_down_to_a_bound_and_the_last_does_not() {
        let seconds = |outstanding: Outstanding| outstanding.report_delay(Duration::from_secs(1)).as_secs();
        let delays = |is_connecting| {
            [0, 1, 2, 3, u32::MAX]
                .map(|reports_written| seconds(Outstanding::Answers { reports_written, is_connecting }))
        };
        assert_eq!((delays(false), delays(true)), ([1, 4, 16, 64, 64], [4, 4, 16, 64, 64]));
        assert_eq!(seconds(Outstanding::Nothing), 1);
    }
}
