//! Takes Secrets' values out of Helm's messages.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

const MASK: &str = "(hidden)";
/// A shorter value is hidden only where it is a whole word, or no message would be left to read.
const SHORT: usize = 4;

#[derive(Default)]
pub struct Redaction(BTreeSet<String>);

impl Redaction {
    /// In the forms that templates and Go's messages commonly give it.
    pub fn add(&mut self, secret: &str) {
        let quoted = Value::from(secret).to_string();
        let forms = [
            secret,
            quoted.trim_matches('"'),
            &BASE64_STANDARD.encode(secret),
            &secret.to_uppercase(),
            &secret.to_lowercase(),
        ];
        self.0.extend(
            forms.into_iter().chain(secret.lines()).map(str::trim).filter(|form| !form.is_empty()).map(Into::into),
        );
    }

    pub fn add_leaves(&mut self, values: &Value) {
        match values {
            Value::Object(fields) => fields.values().for_each(|field| self.add_leaves(field)),
            Value::Array(items) => items.iter().for_each(|item| self.add_leaves(item)),
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            Value::Bool(_) | Value::Null => {}
        }
    }

    /// For the `data` of a Secret.
    pub fn add_encoded(&mut self, data: &Value) {
        let values = data.as_object().into_iter().flat_map(|data| data.values().filter_map(Value::as_str));
        for bytes in values.filter_map(|encoded| BASE64_STANDARD.decode(encoded).ok()) {
            self.0.extend((!bytes.is_empty()).then(|| BASE64_STANDARD.encode(&bytes)));
            self.add(&String::from_utf8_lossy(&bytes));
        }
    }

    pub fn apply(&self, message: &str) -> String {
        let (short, mut long): (Vec<_>, Vec<_>) = self.0.iter().partition(|form| form.len() < SHORT);
        long.sort_by_key(|form| Reverse(form.len()));
        let message = long.iter().fold(message.to_owned(), |message, form| message.replace(*form, MASK));
        let words = message.split_inclusive(|c: char| !c.is_alphanumeric()).map(|part| {
            let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
            if short.iter().any(|form| *form == word) { part.replacen(word, MASK, 1) } else { part.to_owned() }
        });
        words.collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_in_each_common_form() {
        let mut redaction = Redaction::default();
        redaction.add_leaves(&json!({"auth": {"password": "hun\"ter2", "pin": 77, "on": true}}));
        redaction.add_encoded(&json!({"key": BASE64_STANDARD.encode("first line\nsecond line")}));
        let message = r#"hun"ter2 "hun\"ter2" aHVuInRlcjI= HUN"TER2, 77 of 177, second line, true"#;
        let expected = r#"(hidden) "(hidden)" (hidden) (hidden), (hidden) of 177, (hidden), true"#;
        assert_eq!(redaction.apply(message), expected);
    }
}
