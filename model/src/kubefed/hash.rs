//! The hashes in a PropagatedVersion: MD5 of JSON as Go 1.16 writes it, with a newline.

use md5::{Digest, Md5};
use serde_json::{Number, Value};

use super::api::{ClusterOverrides, Operation, Spec};

#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    Exact,
    /// Go decodes an override's value without knowing its type.
    ThroughFloat,
}

pub fn of_template(spec: &Spec) -> String {
    spec.template.as_ref().map_or_else(String::new, |template| hash(&value(template, Numbers::Exact)))
}

pub fn of_overrides(spec: &Spec) -> String {
    let operation = |Operation { op, path, value: given }: &Operation| {
        let op = (!op.is_empty()).then(|| ("op", text(op)));
        let given = (!given.is_null()).then(|| ("value", value(given, Numbers::ThroughFloat)));
        object([op, Some(("path", text(path))), given].into_iter().flatten())
    };
    let entry = |ClusterOverrides { cluster_name, cluster_overrides: operations }: &ClusterOverrides| {
        let operations =
            (!operations.is_empty()).then(|| ("clusterOverrides", array(operations.iter().map(operation))));
        object([("clusterName", text(cluster_name))].into_iter().chain(operations))
    };
    let all = spec.overrides.as_ref().map_or("null".into(), |entries| array(entries.iter().map(entry)));
    hash(&object([("overrides", all)].into_iter()))
}

fn hash(json: &str) -> String {
    hex::encode(Md5::new().chain_update(json).chain_update("\n").finalize())
}

fn array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn object<'a>(fields: impl Iterator<Item = (&'a str, String)>) -> String {
    format!("{{{}}}", fields.map(|(key, value)| format!("{}:{value}", text(key))).collect::<Vec<_>>().join(","))
}

fn value(json: &Value, numbers: Numbers) -> String {
    match json {
        Value::String(string) => text(string),
        Value::Number(given) if numbers == Numbers::ThroughFloat || !given.is_i64() => float(given),
        Value::Array(items) => array(items.iter().map(|item| value(item, numbers))),
        Value::Object(fields) => object(fields.iter().map(|(key, field)| (key.as_str(), value(field, numbers)))),
        other => other.to_string(),
    }
}

fn float(number: &Number) -> String {
    match number.as_f64().unwrap_or_default() {
        large if large.abs() >= 1e21 => format!("{large:e}").replace('e', "e+"),
        small if small != 0.0 && small.abs() < 1e-6 => format!("{small:e}"),
        plain => plain.to_string(),
    }
}

fn text(string: &str) -> String {
    let mut quoted = String::from('"');
    for c in string.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted += "\\n",
            '\r' => quoted += "\\r",
            '\t' => quoted += "\\t",
            ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => quoted += &format!("\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn hashes_are_those_of_gos_encoding() {
        let plain: Spec = from_json(json!({"template": {"spec": {"foo": null}}}));
        assert_eq!(of_template(&plain), "a5b8d4352d5aed51c51b93900258ccf3");
        assert_eq!(of_overrides(&plain), "2979b7538b527abe06492021841caf47");
        assert_eq!(of_template(&Spec::default()), "");

        let odd = json!({"b": "<&>\u{8}\u{2028}\né", "a": [9007199254740993_i64, 1e21, 1e-7, 0.5]});
        let operations = json!([{"value": odd, "path": "/x", "op": "add"}, {"path": "/y", "op": "", "value": null}]);
        let overrides =
            json!([{"clusterOverrides": operations, "clusterName": "a"}, {"clusterName": "b", "clusterOverrides": []}]);
        let spec: Spec = from_json(json!({"template": odd, "overrides": overrides}));
        let encoded = |last: u8| {
            format!(r#"{{"a":[900719925474099{last},1e+21,1e-7,0.5],"b":"\u003c\u0026\u003e\u0008\u2028\né"}}"#)
        };
        assert_eq!(of_template(&spec), hash(&encoded(3)));
        let expected = r#"{"overrides":[{"clusterName":"a","clusterOverrides":[{"op":"add","path":"/x","value":ODD},{"path":"/y"}]},{"clusterName":"b"}]}"#;
        assert_eq!(of_overrides(&spec), hash(&expected.replace("ODD", &encoded(2))));
    }
}
