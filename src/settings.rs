//! Reads the settings file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};
use fleetsync_model::config::{Config, MAX_CONFIG_BYTES};

pub fn load(path: &Path) -> anyhow::Result<Config> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= MAX_CONFIG_BYTES,
        "{name} is larger than 1 MiB, the limit for settings; check that it is the right file"
    );
    let text =
        decode(&bytes).map_err(|line| anyhow!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8"))?;
    Config::parse(&text).map_err(|error| anyhow!("{name}:{error}"))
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
