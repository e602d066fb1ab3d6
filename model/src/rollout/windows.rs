//! When a batch may start: within the windows of its stage and of its member, and outside their freezes.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::{api::Window, failure::Failure};

const LONGEST: SignedDuration = SignedDuration::from_hours(366 * 24);
/// How many starts and ends are followed in search of an opening.
const MAX_STEPS: usize = 200;

#[derive(Clone, Debug)]
struct Period {
    starts: Cron,
    duration: SignedDuration,
    zone: TimeZone,
    is_freeze: bool,
}

impl Period {
    fn new(window: &Window) -> Result<Self, (&'static str, String)> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let starts = parser.parse(window.schedule.trim());
        let starts = starts.map_err(|error| ("schedule", format!("write five fields, like `0 22 * * 6`: {error}")))?;
        let duration = humantime::parse_duration(&window.duration).ok().and_then(|span| span.try_into().ok());
        let duration = duration.filter(|span| (SignedDuration::from_secs(1)..=LONGEST).contains(span));
        let duration =
            duration.ok_or(("duration", "write it like 4h, and keep it between a second and a year".into()))?;
        let zone = window.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.map_err(|_| ("timeZone", "it is not a zone's name, such as Europe/Berlin".into()))?;
        let period = Self { starts, duration, zone, is_freeze: window.deny };
        period.next_start(Timestamp::UNIX_EPOCH).ok_or(("schedule", "there is no such date".into()))?;
        Ok(period)
    }

    fn next_start(&self, after: Timestamp) -> Option<Timestamp> {
        Some(self.starts.find_next_occurrence(&after.to_zoned_datetime(self.zone.clone()), false).ok()?.timestamp())
    }

    /// Its end, if `time` is within it.
    fn end(&self, time: Timestamp) -> Option<Timestamp> {
        let start =
            self.starts.find_previous_occurrence(&time.to_zoned_datetime(self.zone.clone()), true).ok()?.timestamp();
        start.checked_add(self.duration).ok().filter(|end| *end > time)
    }
}

/// The windows and freezes of one stage or member.
#[derive(Clone, Debug, Default)]
pub struct Calendar(Vec<Period>);

impl Calendar {
    /// `field` is where they are written.
    pub fn new(field: &str, windows: &[Window]) -> Result<Self, Failure> {
        let period = |(index, window)| {
            Period::new(window).map_err(|(key, problem)| Failure::invalid(format!("{field}[{index}].{key}"), problem))
        };
        windows.iter().enumerate().map(period).collect::<Result<_, _>>().map(Self)
    }

    /// `None` if it is open at `time`.
    fn closed_until(&self, time: Timestamp) -> Option<Timestamp> {
        let thaw = self.0.iter().filter(|period| period.is_freeze).filter_map(|freeze| freeze.end(time)).max();
        let windows = || self.0.iter().filter(|period| !period.is_freeze);
        let is_within = windows().any(|window| window.end(time).is_some());
        thaw.max(windows().filter(|_| !is_within).filter_map(|window| window.next_start(time)).min())
    }
}

/// In Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opening {
    Now,
    At(i64),
    /// The search has got that far.
    NotBefore(i64),
}

/// When all of the `calendars` are open together.
pub fn opening(calendars: &[&Calendar], now: i64) -> Opening {
    let Ok(mut time) = Timestamp::from_second(now) else { return Opening::NotBefore(now) };
    for step in 0..MAX_STEPS {
        match calendars.iter().filter_map(|calendar| calendar.closed_until(time)).max() {
            Some(later) => time = later,
            None if step == 0 => return Opening::Now,
            None => return Opening::At(time.as_second()),
        }
    }
    Opening::NotBefore(time.as_second())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{from_json, seeded};

    fn calendar(windows: Value) -> Result<Calendar, Failure> {
        Calendar::new("windows", &from_json::<Vec<_>>(windows))
    }

    fn berlin(schedule: &str, duration: &str, deny: bool) -> Value {
        json!({"schedule": schedule, "duration": duration, "timeZone": "Europe/Berlin", "deny": deny})
    }

    fn second(time: &str) -> i64 {
        format!("{time}:00Z").parse::<Timestamp>().unwrap().as_second()
    }

    /// In 2027, Berlin's clocks go forward at 01:00 UTC on 28 March, and back at 01:00 UTC on 31 October.
    #[test]
    fn a_window_follows_its_zones_clock_and_lasts_its_real_duration() {
        let (saturday, nightly) = (berlin("0 22 * * 6", "6h", false), berlin("30 2 * * *", "20m", false));
        let christmas = berlin("0 0 20 12 *", "336h", true);
        for (windows, now, opens) in [
            (json!([]), "2027-01-01T00:00", ""),
            (json!([saturday]), "2027-03-27T20:59", "2027-03-27T21:00"),
            (json!([saturday]), "2027-03-27T21:00", ""),
            (json!([saturday]), "2027-03-28T02:59", ""),
            (json!([saturday]), "2027-03-28T03:00", "2027-04-03T20:00"),
            (json!([saturday]), "2027-10-31T01:59", ""),
            (json!([saturday]), "2027-10-31T02:00", "2027-11-06T21:00"),
            // A start in the hour that is skipped comes at its end, and one in the hour that repeats comes once.
            (json!([nightly]), "2027-03-28T00:00", "2027-03-28T01:00"),
            (json!([nightly]), "2027-03-28T01:10", ""),
            (json!([nightly]), "2027-10-31T00:40", ""),
            (json!([nightly]), "2027-10-31T01:40", "2027-11-01T01:30"),
            (json!([christmas]), "2026-12-19T22:59", ""),
            (json!([christmas]), "2026-12-31T12:00", "2027-01-02T23:00"),
            (json!([saturday, christmas]), "2026-12-26T22:00", "2027-01-02T23:00"),
        ] {
            let expected = if opens.is_empty() { Opening::Now } else { Opening::At(second(opens)) };
            assert_eq!(opening(&[&calendar(windows.clone()).unwrap()], second(now)), expected, "{windows} at {now}");
        }
        let [day, night] = ["0 9 * * *", "0 22 * * *"].map(|at| calendar(json!([berlin(at, "2h", false)])).unwrap());
        assert!(matches!(opening(&[&day, &night], second("2027-01-01T00:00")), Opening::NotBefore(_)));
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (change, field) in [
            (json!({"schedule": "0 0 22 * * 6"}), "schedule"),
            (json!({"schedule": "0 25 * * *"}), "schedule"),
            (json!({"schedule": "0 0 30 2 *"}), "schedule"),
            (json!({"duration": "0s"}), "duration"),
            (json!({"duration": "99999h"}), "duration"),
            (json!({"timeZone": "Europe/Berln"}), "timeZone"),
        ] {
            let mut window = berlin(" 0 22 * * SAT", "4h", false);
            assert!(calendar(json!([window])).is_ok());
            json_patch::merge(&mut window, &change);
            assert!(calendar(json!([window])).unwrap_err().message.starts_with(&format!("windows[0].{field}: ")));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_opening_is_the_first_time_that_is_open(
            windows in prop::collection::vec((0..24, 1..30, any::<bool>()), 0..4),
            (change, hours) in (prop_oneof![Just("2027-03-27T00:00"), Just("2027-10-30T00:00")], 0..48_i64),
        ) {
            let window = |(hour, length, deny)| berlin(&format!("0 {hour} * * *"), &format!("{length}h"), deny);
            let (all, now) = (calendar(windows.into_iter().map(window).collect()).unwrap(), second(change) + hours * 3600);
            if let Opening::At(first) = opening(&[&all], now) {
                prop_assert_eq!(opening(&[&all], first), Opening::Now);
                prop_assert!((now..first).step_by(1800).all(|time| opening(&[&all], time) == Opening::At(first)));
            }
        }

        #[test]
        fn no_schedule_is_a_panic(schedule in "([-*/,#LW?0-9a-z@é]{1,4} ){4}[-*/,#LW?0-9]{1,4}") {
            calendar(json!([berlin(&schedule, "1h", false)])).iter().for_each(|valid| _ = opening(&[valid], 1 << 31));
        }
    }
}
