//! The record that a hub is being restored. From `fleetsync restore begin` until `finish`, no object is worked on.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

/// In the operator's namespace. It stays when the restore has finished, so that its absence never means "go on".
pub const CONFIG_MAP: &str = "fleetsync-restore";

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Record {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

fn config_map(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data})
}

fn acknowledgement_key(lease: &str) -> String {
    format!("held-by.{lease}")
}

/// To be applied. A restore is known by when it `began`.
pub fn manifest(began: Timestamp, is_finished: bool) -> Value {
    config_map(json!({"began": began.to_string(), "finished": is_finished.to_string()}))
}

/// To be applied by the holder of `lease` once it has stopped its work.
pub fn acknowledgement(lease: &str, began: Timestamp) -> Value {
    config_map(json!({acknowledgement_key(lease): began.to_string()}))
}

impl Record {
    pub fn began(&self) -> Timestamp {
        self.data.get("began").and_then(|time| time.parse().ok()).unwrap_or_default()
    }

    /// When the restore began, unless it has finished.
    pub fn in_progress(&self) -> Option<Timestamp> {
        self.data.get("finished").is_none_or(|finished| finished != "true").then(|| self.began())
    }

    pub fn is_held_by(&self, lease: &str) -> bool {
        self.data.get(&acknowledgement_key(lease)) == Some(&self.began().to_string())
    }
}

/// Whether `record` is from before the restore that an operator is `holding` for, as after a snapshot has been put back.
pub fn is_lost(record: Option<&Record>, holding: Option<Timestamp>) -> bool {
    holding.is_some() && record.map(Record::began) < holding
}

/// The restore that an operator has to hold for now.
pub fn to_hold_for(record: Option<&Record>, holding: Option<Timestamp>) -> Option<Timestamp> {
    if is_lost(record, holding) { holding } else { record?.in_progress() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_json;

    #[test]
    fn only_the_end_of_the_same_restore_or_of_a_later_one_ends_a_hold() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (record, holding, expected) in [
            (None, None, None),
            (Some((5, false)), None, Some(5)),
            (Some((5, true)), None, None),
            (Some((5, true)), Some(5), None),
            (Some((6, true)), Some(5), None),
            (Some((4, true)), Some(5), Some(5)),
            (None, Some(5), Some(5)),
        ] {
            let record = record.map(|(began, is_finished)| from_json(manifest(at(began), is_finished)));
            assert_eq!(to_hold_for(record.as_ref(), holding.map(at)), expected.map(at));
        }
    }
}
