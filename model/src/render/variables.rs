//! Expands `${cluster.…}` and `${vars.…}`. What a variable yields is never expanded again.
//!
//! A variable may end in `:-DEFAULT`, and then in `|int`, `|bool` or `|base64`.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::limits::{MAX_RENDERED_BYTES, TOO_LARGE};
use crate::{failure::Failure, fleet::Facts, value_source::ValueSource};

/// One cluster's `variablesFrom`, by the word that follows `vars.`.
pub type Variables = BTreeMap<String, Result<Arc<ValueSource>, Failure>>;

/// Where the `${cluster.…}` variables alone count.
pub fn expand_text(text: &str, cluster: &Facts) -> Result<String, String> {
    Expansion::new(cluster, &Variables::new(), SecretValues::Refused).text(text)
}

/// The names of the cluster's variables in `text`, each as written and without its default and type. Some may be no variable.
pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
    let written = text.split("${cluster.").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    written.flat_map(|written| [written, Variable::parse(written).name])
}

/// `None` if the cluster's variable is none. Its value is `None` if it is not set.
pub fn value_of<'a>(variable: &str, cluster: &'a Facts) -> Option<Option<&'a str>> {
    let found = match variable.split_once('.') {
        None if variable == "name" => return Some(Some(cluster.name.as_str())),
        Some(("labels", key)) => cluster.labels.get(key),
        Some(("values", key)) => cluster.values.as_ref().and_then(|values| values.get(key)),
        _ => return None,
    };
    Some(found.map(String::as_str))
}

/// What looks like one of our variables and is none, so that it stays text.
pub fn misspelt_variables(text: &str) -> impl Iterator<Item = String> {
    text.split("${").skip(1).filter_map(|rest| {
        // Only a name is quoted, since the text around it may be a Secret's.
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !" .-_/".contains(c)).unwrap_or(rest.len());
        let (inside, is_closed) = (&rest[..end], rest[end..].starts_with('}'));
        let (root, variable) = inside.trim_start_matches([' ', '.']).split_once('.')?;
        let is_known = variable == "name" || variable.starts_with("labels.") || variable.starts_with("values.");
        let is_ours = is_known
            && inside.starts_with("cluster.")
            && rest.find(['}', '$']).is_some_and(|end| rest[end..].starts_with('}'));
        let looks_like_ours = ["cluster", "clusters"].contains(&root.to_lowercase().as_str());
        (looks_like_ours && !is_ours).then(|| if is_closed { format!("${{{inside}}}") } else { format!("${{{root}.…") })
    })
}

struct Variable<'a> {
    name: &'a str,
    default: Option<&'a str>,
    conversion: Option<&'a str>,
}

impl<'a> Variable<'a> {
    fn parse(written: &'a str) -> Self {
        let converted = written.rsplit_once('|').filter(|(_, word)| ["int", "bool", "base64"].contains(word));
        let (rest, conversion) = converted.map_or((written, None), |(rest, word)| (rest, Some(word)));
        let (name, default) = rest.split_once(":-").map_or((rest, None), |(name, default)| (name, Some(default)));
        Self { name, default, conversion }
    }

    /// No error quotes `text`, which may be a Secret's.
    fn convert(&self, text: &str) -> Result<Value, String> {
        let is_not = |what| format!("${{{}}} is not {what}: correct its value", self.name);
        match self.conversion {
            Some("int") => text.trim().parse::<i64>().map(Into::into).map_err(|_| is_not("a whole number")),
            Some("bool") => text.trim().parse::<bool>().map(Into::into).map_err(|_| is_not("true or false")),
            Some(_) => Ok(BASE64_STANDARD.encode(text).into()),
            None => Ok(text.into()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretValues {
    Allowed,
    Refused,
}

pub struct Expansion<'a> {
    cluster: &'a Facts,
    variables: &'a Variables,
    secret_values: SecretValues,
    /// The values that it has taken from Secrets.
    pub secrets: Vec<String>,
    bytes: usize,
}

impl<'a> Expansion<'a> {
    pub fn new(cluster: &'a Facts, variables: &'a Variables, secret_values: SecretValues) -> Self {
        Self { cluster, variables, secret_values, secrets: Vec::new(), bytes: 0 }
    }

    pub fn value(&mut self, value: &Value) -> Result<Value, String> {
        match value {
            Value::String(text) => {
                // Only a variable that stands alone can be other than text.
                let alone = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
                match alone.filter(|written| !written.contains(['}', '$'])).map(|written| self.look_up(written)) {
                    Some(found) => Ok(found?.unwrap_or_else(|| value.clone())),
                    None => self.text(text).map(Value::String),
                }
            }
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(map) => map.iter().map(|(key, item)| Ok((self.name(key)?, self.value(item)?))).collect(),
            other => Ok(other.clone()),
        }
    }

    /// For a key, a path or a name. Those show in statuses, and so hold no Secret's value.
    pub fn name(&mut self, text: &str) -> Result<String, String> {
        let otherwise = std::mem::replace(&mut self.secret_values, SecretValues::Refused);
        let expanded = self.text(text);
        self.secret_values = otherwise;
        expanded
    }

    fn text(&mut self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            // Stopping at the next '$' keeps text full of unclosed openings linear.
            let (written, tail) = after.split_at(after.find(['}', '$']).unwrap_or(after.len()));
            if let Some(tail) = tail.strip_prefix('}')
                && let Some(value) = self.look_up(written)?
            {
                expanded.push_str(&value.as_str().map_or_else(|| Cow::from(value.to_string()), Cow::from));
                rest = tail;
            } else {
                expanded.push_str("${");
                rest = after;
            }
        }
        Ok(expanded + rest)
    }

    /// `None` when this is not one of our variables.
    fn look_up(&mut self, written: &str) -> Result<Option<Value>, String> {
        // A key of `spec.values` may itself look like one with a default or a type.
        let literal = written.strip_prefix("cluster.").and_then(|name| value_of(name, self.cluster)?);
        let variable = match literal {
            Some(_) => Variable { name: written, default: None, conversion: None },
            None => Variable::parse(written),
        };
        let found = match variable.name.split_once('.') {
            Some(("cluster", name)) => self.of_cluster(name)?,
            Some(("vars", name)) => self.of_source(name)?,
            _ => None,
        };
        let text = match found {
            None => return Ok(None),
            Some(Ok(text)) => text,
            Some(Err(remedy)) => {
                variable.default.ok_or_else(|| format!("${{{}}} is not set: {remedy}", variable.name))?
            }
        };
        self.bytes += text.len();
        if self.bytes > MAX_RENDERED_BYTES {
            return Err(TOO_LARGE.into());
        }
        variable.convert(text).map(Some)
    }

    fn of_cluster(&self, name: &str) -> Result<Option<Found<'a>>, String> {
        let (field, key) = name.split_once('.').unwrap_or_default();
        if field == "values" && self.cluster.values.is_none() {
            // A default must not stand in for a value that is only unknown.
            return Err(format!(
                "${{cluster.{name}}} is not set: correct the MemberCluster, whose spec.values cannot be read"
            ));
        }
        let parent = if field == "labels" { "metadata" } else { "spec" };
        let remedy = || format!("add {key} to the MemberCluster's {parent}.{field}");
        Ok(value_of(name, self.cluster).map(|value| value.ok_or_else(remedy)))
    }

    fn of_source(&mut self, name: &str) -> Result<Option<Found<'a>>, String> {
        let (alias, key) = name.split_once('.').unwrap_or_default();
        let Some(source) = self.variables.get(alias) else { return Ok(None) };
        let source = source.as_ref().map_err(ToString::to_string)?;
        if source.is_secret() && self.secret_values == SecretValues::Refused {
            return Err(format!(
                "${{vars.{name}}} is a Secret's value, which may be only a value in a Secret or a chart: take it from a ConfigMap"
            ));
        }
        let text = source.text(key)?;
        self.secrets.extend(text.filter(|_| source.is_secret()).map(Into::into));
        Ok(Some(text.ok_or_else(|| format!("add the key {key} to {}", source.id))))
    }
}

/// A variable's text, or how to set it.
type Found<'a> = Result<&'a str, String>;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::SourceKind, value_source::SourceId};

    #[test]
    fn defaults_types_and_secrets() {
        let values =
            [("n", " 3\n"), ("on", "true"), ("odd:-key", "literal")].map(|(key, text)| (key.into(), text.into()));
        let cluster = Facts { values: Some(values.into()), ..Facts::default() };
        let id = SourceId { kind: SourceKind::Secret, namespace: None, name: "db".into() };
        let source = ValueSource::new(id, Some(&json!({"stringData": {"pw": "${cluster.name}"}})));
        let variables = [("db".into(), Ok(source.into()))].into();
        let expand = |written: &Value, secrets| Expansion::new(&cluster, &variables, secrets).value(written);
        for (written, expected) in [
            ("${cluster.values.n|int}", json!(3)),
            ("n=${cluster.values.n|int}", json!("n=3")),
            ("${cluster.values.on:-false|bool}", json!(true)),
            ("${cluster.values.none:--2|int}", json!(-2)),
            ("${cluster.labels.none:-}", json!("")),
            ("${cluster.labels.none:-a|b}", json!("a|b")),
            ("${cluster.values.odd:-key}", json!("literal")),
            ("${vars.db.pw}", json!("${cluster.name}")),
            ("${vars.db.none:-x|base64}", json!("eA==")),
            ("${vars.other.pw} ${HOME:-x}", json!("${vars.other.pw} ${HOME:-x}")),
        ] {
            assert_eq!(expand(&json!(written), SecretValues::Allowed), Ok(expected), "{written}");
        }
        for (written, secrets, cause) in [
            (json!("${vars.db.pw|int}"), SecretValues::Allowed, "${vars.db.pw} is not a whole number"),
            (json!("${vars.db.none}"), SecretValues::Allowed, "add the key none"),
            (json!({"${vars.db.pw}": 1}), SecretValues::Allowed, "is a Secret's value"),
            (json!("${vars.db.pw}"), SecretValues::Refused, "is a Secret's value"),
        ] {
            assert!(expand(&written, secrets).unwrap_err().contains(cause), "{written}");
        }
        assert!(expand_text("${cluster.values.n:-1}", &Facts::default()).is_err(), "the values are only unknown");
    }

    #[test]
    fn only_near_misses_of_a_variable_are_reported() {
        for text in [
            "${cluster.value.pw}",
            "${cluster.Name}",
            "${ cluster.name }",
            "${Cluster.name}",
            "${clusters.name}",
            "${cluster.labels}",
        ] {
            assert_eq!(Vec::from_iter(misspelt_variables(&format!("a{text}b"))), [text]);
        }
        assert_eq!(Vec::from_iter(misspelt_variables("${cluster.name hunter2")), ["${cluster.…"]);
        for text in [
            "${cluster.name}",
            "${cluster.labels.a.io/b}",
            "${cluster.values.a:b}",
            "${CLUSTER_NAME}",
            "${cluster}",
            "${env.cluster.x}",
        ] {
            assert_eq!(misspelt_variables(text).next(), None, "{text}");
        }
    }
}
