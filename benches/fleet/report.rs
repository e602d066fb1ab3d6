//! Prints figures, and remembers whether one missed its limit.

use std::{process::ExitCode, time::Duration};

#[derive(Default)]
pub struct Report {
    has_miss: bool,
}

impl Report {
    pub fn note(&self, what: &str, value: f64, unit: &str) {
        println!("{what:<58} {value:>10.3} {unit}");
    }

    pub fn check(&mut self, what: &str, value: f64, unit: &str, limit: f64) {
        let is_met = value <= limit;
        self.has_miss |= !is_met;
        println!("{what:<58} {value:>10.3} {unit:<4} at most {limit}{}", if is_met { "" } else { "  MISSED" });
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.has_miss { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// In seconds.
pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times.get(times.len() / 2).map_or(f64::NAN, Duration::as_secs_f64)
}
