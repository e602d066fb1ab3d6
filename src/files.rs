//! Reads manifests from files as kubectl does.

use std::{
    fs::File,
    io::{Read, stdin},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use fleetsync_model::{
    api::API_VERSION,
    failure::one_line,
    identity::ObjectKind,
    object::{HubObject, MemberRecord},
};
use serde_json::Value;

const MAX_MEBIBYTES: usize = 32;
const MAX_DEPTH: usize = 100;
const MAX_ALIAS_EVENTS: usize = 100_000;

/// Reads a text file of at most `mebibytes`. `-` is standard input.
pub fn read_text(path: &Path, mebibytes: usize) -> anyhow::Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    let limit = (mebibytes << 20) as u64 + 1;
    let read = if path == Path::new("-") {
        stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= mebibytes << 20,
        "{name} is larger than {mebibytes} MiB, the limit; check that it is the right file"
    );
    decode(&bytes).map_err(|line| anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8"))
}

/// Takes UTF-16 too, which Windows PowerShell writes for `>`. An error is the line at fault.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let line_of = |offset| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
            return str::from_utf8(bytes).map(Into::into).map_err(|error| line_of(error.valid_up_to()));
        }
    };
    let (pairs, []) = bytes.as_chunks() else { return Err(1) };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|_| 1)
}

/// fleetsync's own kinds, out of some files.
#[derive(Default)]
pub struct Documents {
    pub objects: Vec<HubObject>,
    pub members: Vec<MemberRecord>,
}

impl Documents {
    /// A `FederatedObject` that names no namespace gets `namespace`. Other kinds are passed over, with a note.
    pub fn read(paths: &[PathBuf], namespace: &str) -> anyhow::Result<Self> {
        let mut documents = Self::default();
        for path in paths {
            let name = path.display();
            let values = parse(read_text(path, MAX_MEBIBYTES)?.trim_start_matches('\u{feff}'))
                .map_err(|(line, problem)| anyhow!("{name}:{line}: {problem}"))?;
            let mut passed_over = 0;
            for (index, mut value) in values.into_iter().filter(|value| !value.is_null()).enumerate() {
                whole_numbers(&mut value);
                passed_over +=
                    documents.add(value, namespace).with_context(|| format!("{name}: document {}", index + 1))?;
            }
            if passed_over > 0 {
                eprintln!("{name}: passed over {passed_over} resources that are not of fleetsync's kinds");
            }
        }
        ensure!(!documents.objects.is_empty(), "there is no FederatedObject or ClusterFederatedObject in the files");
        Ok(documents)
    }

    /// Returns how many resources were passed over. A later document replaces an earlier one of the same name.
    fn add(&mut self, mut value: Value, namespace: &str) -> anyhow::Result<usize> {
        let (Some(api_version), Some(kind)) = (value["apiVersion"].as_str(), value["kind"].as_str()) else {
            bail!("it is not a resource: it needs apiVersion and kind");
        };
        let (api_version, kind) = (api_version.to_owned(), kind.to_owned());
        if kind.ends_with("List")
            && let Value::Array(items) = value["items"].take()
        {
            return items.into_iter().map(|item| self.add(item, namespace)).sum();
        }
        if !api_version.starts_with("fleetsync.dev/") {
            return Ok(1);
        }
        ensure!(api_version == API_VERSION, "apiVersion must be {API_VERSION}");
        ensure!(value["metadata"]["name"].is_string(), "metadata.name is missing");
        // As in an apply, only the spec and the author's metadata count.
        value["status"].take();
        for fields in ["/metadata", "/spec"] {
            if let Some(Value::Object(fields)) = value.pointer_mut(fields) {
                fields.retain(|key, field| !field.is_null() && key != "deletionTimestamp");
            }
        }
        let invalid = |failure: &fleetsync_model::failure::Failure| anyhow!("{}", failure.message);
        match ObjectKind::ALL.into_iter().find(|known| known.name() == kind) {
            Some(kind) => {
                let written = value["metadata"]["namespace"].as_str().filter(|written| !written.is_empty());
                value["metadata"]["namespace"] =
                    (kind == ObjectKind::Namespaced).then(|| written.unwrap_or(namespace).to_owned()).into();
                let object = HubObject::decode(kind, &value.to_string()).context("metadata")?;
                object.spec.as_ref().map_err(invalid)?;
                self.objects.retain(|earlier| earlier.id != object.id);
                self.objects.push(object);
            }
            None if kind == "MemberCluster" => {
                let member = MemberRecord::decode(&value.to_string()).context("metadata")?;
                member.spec.as_ref().map_err(invalid)?;
                self.members.retain(|earlier| earlier.metadata.name != member.metadata.name);
                self.members.push(member);
            }
            None => bail!("fleetsync has no kind {kind:?}"),
        }
        Ok(0)
    }
}

/// kubectl sends `1e3` and `2.0` as integers.
fn whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {
            if let Some(float) =
                value.as_f64().filter(|float| value.is_f64() && float.fract() == 0.0 && float.abs() < 9e15)
            {
                *value = (float as i64).into();
            }
        }
    }
}

/// An error is a line and a problem.
fn parse(text: &str) -> Result<Vec<Value>, (u64, String)> {
    // JSON documents may follow one another with no `---` between them.
    if text.trim_start().starts_with('{')
        && let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect()
    {
        return Ok(values);
    }
    let mut options = serde_saphyr::Options::default();
    // kubectl reads YAML 1.1, where 0644 is octal and `yes` is true.
    options.legacy_octal_numbers = true;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    // The other policies would turn a commit hash such as 1234e567 into ".inf".
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::Reject;
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    let budget = options.budget.get_or_insert_default();
    (budget.max_depth, budget.max_documents, budget.enforce_alias_anchor_ratio) = (MAX_DEPTH, usize::MAX, false);
    // The file's size bounds these.
    (budget.max_events, budget.max_nodes) = (usize::MAX, usize::MAX);
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| (error.location().map_or(1, |location| location.line()), one_line(&error.to_string(), 300)))
}
