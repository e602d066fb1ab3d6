//! `managedFields` and server-side apply. Every list counts as one value, and every apply is forced.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

type Field = Vec<String>;
type Fields = BTreeSet<Field>;

/// Who writes, and how.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub manager: &'a str,
    pub is_apply: bool,
    pub is_status: bool,
}

impl Writer<'_> {
    fn has(self, entry: &Value) -> bool {
        entry["manager"] == self.manager
            && (entry["operation"] == "Apply") == self.is_apply
            && (entry["subresource"] == "status") == self.is_status
    }
}

fn leaves(value: &Value, prefix: &str, path: &mut Field, found: &mut Fields) {
    let inner = value.as_object().into_iter().flatten().filter_map(|(key, it)| Some((key.strip_prefix(prefix)?, it)));
    let mut inner = inner.peekable();
    if inner.peek().is_none() && !path.is_empty() {
        found.insert(path.clone());
    }
    for (key, value) in inner {
        path.push(key.into());
        leaves(value, prefix, path, found);
        path.pop();
    }
}

/// Those that a manager can own.
fn fields_of(resource: &Value) -> Fields {
    let (mut content, mut found) = (resource.as_object().cloned().unwrap_or_default(), Fields::new());
    content.retain(|key, _| key != "apiVersion" && key != "kind");
    leaves(&content.into(), "", &mut Vec::new(), &mut found);
    found.retain(|field| {
        field[0] != "metadata" || field.get(1).is_some_and(|key| key == "labels" || key == "annotations")
    });
    found
}

fn owned(entry: &Value) -> Fields {
    let mut found = Fields::new();
    leaves(&entry["fieldsV1"], "f:", &mut Vec::new(), &mut found);
    found
}

fn encode(fields: &Fields) -> Value {
    let mut set = json!({});
    for field in fields {
        *field.iter().fold(&mut set, |set, key| &mut set[format!("f:{key}")]) = json!({});
    }
    set
}

fn at<'a>(resource: &'a Value, field: &[String]) -> &'a Value {
    field.iter().fold(resource, |value, key| &value[key])
}

fn remove(value: &mut Value, field: &[String]) {
    let (Value::Object(fields), [key, rest @ ..]) = (value, field) else { return };
    fields.get_mut(key).into_iter().for_each(|inner| remove(inner, rest));
    if rest.is_empty() || fields.get(key).and_then(Value::as_object).is_some_and(Map::is_empty) {
        fields.remove(key);
    }
}

fn entries(resource: &Value) -> &[Value] {
    resource["metadata"]["managedFields"].as_array().map_or(&[], Vec::as_slice)
}

/// `old` with `body` merged in, and without what only `writer` had applied and no longer does.
pub fn apply(old: &Value, body: &Value, writer: Writer<'_>) -> Value {
    let (own, others): (Vec<_>, Vec<_>) = entries(old).iter().partition(|entry| writer.has(entry));
    let staying: Fields = others.into_iter().flat_map(owned).chain(fields_of(body)).collect();
    let mut new = old.clone();
    own.into_iter().flat_map(owned).filter(|field| !staying.contains(field)).for_each(|field| remove(&mut new, &field));
    json_patch::merge(&mut new, body);
    new
}

/// Whoever changes a field takes it from the others. An apply also owns all that its `body` gives.
pub fn record(old: &Value, new: &mut Value, body: &Value, writer: Writer<'_>) {
    let present = fields_of(new);
    let changed: Fields = present.iter().filter(|field| at(old, field) != at(new, field)).cloned().collect();
    let unchanged = &present - &changed;
    // A client may write the entries itself.
    let mut all = if entries(new).is_empty() { entries(old) } else { entries(new) }.to_vec();
    if !all.iter().any(|entry| writer.has(entry)) {
        let operation = if writer.is_apply { "Apply" } else { "Update" };
        let mut entry = json!({"manager": writer.manager, "operation": operation, "apiVersion": new["apiVersion"]});
        json_patch::merge(&mut entry, &json!({"subresource": writer.is_status.then_some("status")}));
        all.push(entry);
    }
    all.retain_mut(|entry| {
        let mut fields = owned(entry);
        fields.retain(|field| unchanged.contains(field) || field[..] == ["metadata", "name"]);
        if writer.has(entry) {
            fields = if writer.is_apply { fields_of(body) } else { &fields | &changed };
        }
        entry["fieldsV1"] = encode(&fields);
        !fields.is_empty()
    });
    new["metadata"]["managedFields"] = all.into();
}
