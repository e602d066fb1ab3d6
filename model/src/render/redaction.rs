//! Keeps the values of Secrets out of what a chart makes public: Helm's messages, and the names and keys of resources.
//!
//! A template can change a value in any way, so no list of its forms is complete. Instead, a word is shown only if it
//! is known to come from elsewhere: from the chart, from values that are no secret, or from Helm's own messages.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::collections::HashSet;

const MASK: &str = "(hidden)";
/// A shorter value is hidden only where it is a whole word, or no message would be left to read.
const SHORT: usize = 4;
/// A shorter text could be within another by chance.
const TELLING: usize = 6;

/// Those of Helm, of Go's templates, of the YAML parsers and of the schema validator.
const MESSAGE_WORDS: &str = "a access additional alias allowed an anchor and api are args arguments array associated at \
    bad base64 be been block bool boolean but byte call called calling can cannot character chart charts colon command \
    compatible comparison constraint context convert converting could data define defined did directory document does \
    don duplicate end entry eof error escape evaluate evaluating executing execution expected failed false field find \
    float64 flow following for forbidden found function get given go got group has have hexadecimal illegal in include \
    incompatible indentation index indicator input install installation int int64 integer interface into invalid is \
    item json key kind kubernetes kubeversion len length line list lookup map mapping match maximum meet minimum \
    missing must name namespace nil no node not null number object of on one operand or out parse pattern pointer \
    properties property quoted range referenced required requires resource s scalar scanning schema secrets sequence \
    serviceaccount simple slice specifications start stream string struct such system t tab template templates that \
    the this to token too true type types unable undefined unexpected unknown unmarshal unmarshaling upgrade user \
    validation value values variable version want was which while with wrong yaml";

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Visits every key of a map, and every text and number.
fn walk(value: &Value, on_key: &mut impl FnMut(&str), on_leaf: &mut impl FnMut(&str)) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            on_key(key);
            walk(field, on_key, on_leaf);
        }),
        Value::Array(items) => items.iter().for_each(|item| walk(item, on_key, on_leaf)),
        Value::String(text) => on_leaf(text),
        Value::Number(number) => on_leaf(&number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}

#[derive(Default)]
pub struct Redaction {
    /// In the forms that templates and Go's messages commonly give them.
    secrets: BTreeSet<String>,
    /// In lower case.
    public_words: HashSet<String>,
}

impl Redaction {
    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn add_secret(&mut self, secret: &str) {
        let (quoted, encoded) = (Value::from(secret).to_string(), BASE64_STANDARD.encode(secret));
        let forms = [secret, quoted.trim_matches('"'), &encoded, &secret.to_uppercase(), &secret.to_lowercase()];
        let forms = forms.into_iter().chain(secret.lines()).map(str::trim);
        self.secrets.extend(forms.filter(|form| !form.is_empty()).map(Into::into));
    }

    /// For chart values from a Secret. Their keys are no secret.
    pub fn add_secret_values(&mut self, values: &Value) {
        walk(values, &mut |key| self.add_public(key), &mut |_| {});
        walk(values, &mut |_| {}, &mut |leaf| self.add_secret(leaf));
    }

    /// For the `data` of a Secret.
    pub fn add_secret_data(&mut self, data: &Value) {
        for (key, encoded) in data.as_object().into_iter().flatten() {
            let bytes = BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default();
            self.add_secret(&String::from_utf8_lossy(&bytes));
            self.add_public(key);
        }
    }

    pub fn add_public(&mut self, text: &str) {
        self.public_words.extend(words(text));
    }

    /// For other chart values, into which variables may have put secrets.
    pub fn add_public_values(&mut self, values: &Value, from_variables: &[String]) {
        let mut variables = Self::default();
        from_variables.iter().for_each(|secret| variables.add_secret(secret));
        walk(values, &mut |key| self.add_public(key), &mut |_| {});
        walk(values, &mut |_| {}, &mut |leaf| self.add_public(&variables.without_secrets(leaf).replace(MASK, " ")));
    }

    fn without_secrets(&self, text: &str) -> String {
        let (short, mut long): (Vec<_>, Vec<_>) = self.secrets.iter().partition(|form| form.len() < SHORT);
        long.sort_by_key(|form| Reverse(form.len()));
        let text = long.iter().fold(text.to_owned(), |text, form| text.replace(*form, MASK));
        let parts = text.split_inclusive(|c: char| !c.is_alphanumeric()).map(|part| {
            let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
            if short.iter().any(|form| *form == word) { part.replacen(word, MASK, 1) } else { part.to_owned() }
        });
        parts.collect()
    }

    /// `message` without any part between spaces that may come from a secret.
    pub fn apply(&self, message: &str) -> String {
        let is_place = |word: &str| word.len() < SHORT && word.chars().all(|c| c.is_ascii_digit());
        let is_known = |word: String| {
            self.public_words.contains(&word) || is_place(&word) || MESSAGE_WORDS.split(' ').any(|it| it == word)
        };
        let is_shown = |part: &str| !self.has_secrets() || words(&part.replace(MASK, " ")).all(is_known);
        let message = self.without_secrets(message);
        Vec::from_iter(message.split_whitespace().map(|part| if is_shown(part) { part } else { MASK })).join(" ")
    }

    /// Refuses a manifest that has a secret where it cannot be hidden: the status lists names, and gives paths of keys.
    pub fn check_names(&self, manifest: &Value) -> Result<(), String> {
        let identity = ["/apiVersion", "/kind", "/metadata/name", "/metadata/generateName", "/metadata/namespace"];
        let mut found =
            BTreeSet::from_iter(identity.iter().flat_map(|at| manifest.pointer(at)?.as_str()).flat_map(words));
        walk(manifest, &mut |key| found.extend(words(key)), &mut |_| {});
        found.retain(|word| word.len() >= SHORT && !self.public_words.contains(word));
        let is_from = |word: &String, secret: &String| {
            word == secret
                || (word.len().min(secret.len()) >= TELLING && (word.contains(secret) || secret.contains(word)))
        };
        let secret_words = self.secrets.iter().flat_map(|secret| words(secret));
        let mut secret_words = secret_words.filter(|word| !self.public_words.contains(word));
        if found.is_empty() || !secret_words.any(|secret| found.iter().any(|word| is_from(word, &secret))) {
            return Ok(());
        }
        let kind = self.apply(manifest["kind"].as_str().unwrap_or_default());
        Err(format!(
            "a {kind} has a Secret's value in its name or in a key, where all could read it: if that value is no secret, give it in values"
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redaction() -> Redaction {
        let mut redaction = Redaction::default();
        redaction.add_public("web app templates/db.yaml {{ fail \"too weak:\" }} Secret redis stringData metadata");
        redaction.add_secret_values(&json!({"auth": {"password": "*Hunter2xyz", "pin": 77, "host": "web-redis"}}));
        redaction.add_secret_data(&json!({"tls": BASE64_STANDARD.encode("first line\nsecond line")}));
        redaction.add_secret("tiger");
        redaction.add_public_values(&json!({"url": "amqp://guest:tiger@broker"}), &["tiger".into()]);
        redaction
    }

    #[test]
    fn a_message_keeps_only_the_words_that_come_from_no_secret() {
        for (message, expected) in [
            ("execution error at (app/templates/db.yaml:3:12): too weak:", None),
            ("at <auth.password>: nil pointer evaluating interface {}.pin", None),
            ("*Hunter2xyz KkhVTlRFUg== 77 177 second line", Some("(hidden) (hidden) (hidden) 177 (hidden)")),
            ("yaml: unknown anchor 'Hunter2xyz' referenced", Some("yaml: unknown anchor (hidden) referenced")),
            ("too weak: zyx2retnuH*, Hunt... Tiger", Some("too weak: (hidden) (hidden) (hidden)")),
            ("invalid amqp://guest:tiger@broker", Some("invalid amqp://guest:(hidden)@broker")),
        ] {
            assert_eq!(redaction().apply(message), expected.unwrap_or(message));
        }
        assert_eq!(Redaction::default().apply("any word at all"), "any word at all");
    }

    #[test]
    fn a_secret_in_a_name_or_a_key_is_refused_unless_its_words_are_public() {
        for (name, key, is_refused) in [
            ("web-redis", "password", false),
            ("web-5f1c09ab", "guest", false),
            ("web-hunter2xyz", "password", true),
            ("web-hunter2", "password", true),
            ("web", "dbHunter2xyz.conf", true),
            ("web", "tiger", true),
        ] {
            let manifest = json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {key: "tiger"}});
            assert_eq!(redaction().check_names(&manifest).is_err(), is_refused, "{name} {key}");
        }
    }
}
