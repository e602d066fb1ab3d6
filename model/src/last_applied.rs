//! Gives overrides back the nulls that plain `kubectl apply` drops on the way to the hub.
//!
//! In a `merge` a null removes a key, so without it the override would do less than its author wrote.
//! kubectl keeps the file as it was in an annotation.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Override;

pub const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// `read` gives the annotation. An override that has been edited since by other means stays as it is.
pub fn restore_nulls(overrides: &mut [Override], read: impl FnOnce() -> Option<String>) {
    let written = || {
        let file: Value = serde_json::from_str(&read()?).ok()?;
        Vec::<Override>::deserialize(&file["spec"]["overrides"]).ok()
    };
    let mut written = if overrides.is_empty() { Vec::new() } else { written().unwrap_or_default() };
    let mut as_stored: Vec<_> = written.iter().map(|rule| without_nulls(json!(rule))).collect();
    for stored in overrides {
        let wanted = json!(stored);
        if let Some(index) = as_stored.iter().position(|candidate| *candidate == wanted) {
            as_stored.remove(index);
            *stored = written.remove(index);
        }
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter_map(|(key, field)| (!field.is_null()).then(|| (key, without_nulls(field))))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_json;

    #[test]
    fn a_null_comes_back_unless_its_override_has_been_edited_since() {
        let written = json!([{"merge": {"data": {"debug": null, "a": "1"}}}, {"jsonPatch": [{"op": "add", "path": "/a", "value": null}]}]);
        let annotation = json!({"spec": {"overrides": written}}).to_string();
        let edited = json!([{"merge": {"data": {"a": "2"}}}]);
        for (stored, expected) in [(without_nulls(written.clone()), &written), (edited.clone(), &edited)] {
            let mut overrides: Vec<Override> = from_json(stored);
            restore_nulls(&mut overrides, || Some(annotation.clone()));
            assert_eq!(json!(overrides), *expected);
        }
    }
}
