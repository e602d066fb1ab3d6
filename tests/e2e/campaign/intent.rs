//! Watches the order of writes. A copy that precedes its intent leaks only after a rare run of faults, which few seeds have.

use std::collections::BTreeSet;

use super::model::{OBJECTS, Place, is_kubefed};
use crate::support::*;

/// For the native kinds.
#[derive(Default)]
pub struct Intents {
    /// Each place that an intent has ever named. A late write of a dead operator may outlive the entry.
    announced: BTreeSet<(String, String)>,
    pub copies_checked: usize,
    pub premature: Vec<Place>,
}

impl Intents {
    pub fn see_on_hub(&mut self, write: &Seen) {
        let first = first_intents(&write.body).pop().unwrap_or_default();
        for member in first["clusters"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.announced.extend(names(&first["inventory"]).into_iter().map(|name| (member.into(), name.into())));
        }
        let status = &write.body["status"];
        let clusters = status["clusters"].as_array().into_iter().flatten();
        for member in clusters.filter(|entry| entry["reached"] == true).filter_map(|entry| entry["name"].as_str()) {
            self.announced.extend(names(&status["inventory"]).into_iter().map(|name| (member.into(), name.into())));
        }
    }

    pub fn see_on_member(&mut self, member: &'static str, write: &Seen) {
        let Some(name) = write.body["metadata"]["name"].as_str() else { return };
        if OBJECTS.iter().any(|object| name.starts_with(object) && !is_kubefed(object)) {
            self.copies_checked += 1;
            if !self.announced.contains(&(member.into(), name.into())) {
                self.premature.push((member, name.into()));
            }
        }
    }
}
