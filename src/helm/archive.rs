//! Looks through a chart's archive, and those of its subcharts, for what its templates do.

use std::{
    io::{self, Read},
    path::Path,
};

use flate2::read::GzDecoder;
use fleetsync_model::render::ChartTraits;
use serde_json::Value;

/// Helm's own limit.
const MAX_UNPACKED_MEBIBYTES: u64 = 100;
const MAX_DEPTH: usize = 8;

pub fn traits(archive: &[u8]) -> Result<ChartTraits, String> {
    let mut traits = ChartTraits::default();
    for_each_file(archive, |path, text| match path.extension() {
        Some(extension) if extension == "md" => {}
        _ if path.ends_with("values.schema.json") => {
            traits.has_remote_schema |= serde_json::from_str(text).map_or(true, |schema| refers_elsewhere(&schema));
        }
        // Any other file can be given to `tpl`.
        _ => traits.scan(text),
    })?;
    Ok(traits)
}

pub fn for_each_file(archive: &[u8], mut visit: impl FnMut(&Path, &str)) -> Result<(), String> {
    let scanned = scan(archive, &mut visit, &mut (MAX_UNPACKED_MEBIBYTES << 20), 0);
    scanned.map_err(|error| format!("it is no usable chart archive: {error}"))
}

fn scan(archive: &[u8], visit: &mut impl FnMut(&Path, &str), room: &mut u64, depth: usize) -> io::Result<()> {
    let too_large = || io::Error::other(format!("it unpacks to more than {MAX_UNPACKED_MEBIBYTES} MiB, the limit"));
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("its subcharts are nested more than {MAX_DEPTH} deep, the limit")));
    }
    let mut has_description = false;
    for entry in tar::Archive::new(GzDecoder::new(archive).take(*room)).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        *room = room.checked_sub(entry.size()).ok_or_else(too_large)?;
        entry.read_to_end(&mut content)?;
        let path = entry.path()?;
        has_description |= path.ends_with("Chart.yaml");
        let is_subchart = path.parent().is_some_and(|folder| folder.ends_with("charts"));
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("tgz") if is_subchart => scan(&content, visit, room, depth + 1)?,
            _ => visit(&path, &String::from_utf8_lossy(&content)),
        }
    }
    has_description.then_some(()).ok_or_else(|| io::Error::other("it has no Chart.yaml"))
}

fn refers_elsewhere(schema: &Value) -> bool {
    let is_elsewhere = |(key, field): (&String, &Value)| match (key.as_str(), field.as_str()) {
        ("$ref" | "$dynamicRef" | "$recursiveRef", Some(address)) => !address.starts_with('#'),
        // Helm has the standard ones built in.
        ("$schema", Some(address)) => {
            !["http", "https"].iter().any(|it| address.starts_with(&format!("{it}://json-schema.org/")))
        }
        _ => refers_elsewhere(field),
    };
    schema.as_object().is_some_and(|fields| fields.iter().any(is_elsewhere))
        || schema.as_array().is_some_and(|items| items.iter().any(refers_elsewhere))
}
