//! Reads text, up to a limit.

use std::{
    fs::File,
    io::{Read, stdin},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads a text file of at most `mebibytes`. `-` is standard input.
pub fn read_text(path: &Path, mebibytes: usize) -> anyhow::Result<String> {
    let name = path.display().to_string();
    if path == Path::new("-") {
        return read_from(stdin(), &name, mebibytes);
    }
    read_from(File::open(path).with_context(|| format!("cannot read {name}"))?, &name, mebibytes)
}

/// Takes UTF-16 with a byte-order mark too, which Windows PowerShell writes for `>`.
pub fn read_from(source: impl Read, name: &str, mebibytes: usize) -> anyhow::Result<String> {
    let (mut bytes, limit) = (Vec::new(), mebibytes << 20);
    let as_utf8 = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    as_utf8.take(limit as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= limit, "{name} is larger than {mebibytes} MiB, the limit; check that it is the right file");
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8")
    })
}
