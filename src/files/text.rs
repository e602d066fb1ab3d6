//! Reads a text file, up to a limit.

use std::{
    fs::File,
    io::{Read, stdin},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};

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
