//! Downloads the upstream releases of Kubernetes, etcd and Helm, and checks their checksums.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};
use ureq::{Agent, tls::RootCerts};

pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const HELM_VERSION: &str = "4.2.0";
const ETCD_VERSION: &str = "3.6.5";
const MAX_BYTES: u64 = 512 << 20;

fn source(variable: &str, upstream: &str) -> String {
    env::var(variable)
        .ok()
        .filter(|url| !url.is_empty())
        .as_deref()
        .unwrap_or(upstream)
        .trim_end_matches('/')
        .to_owned()
}

fn architecture() -> anyhow::Result<&'static str> {
    match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, arch) => bail!("there is no release of kube-apiserver for {os} on {arch}"),
    }
}

fn agent() -> Agent {
    let (tls, patience) = (crate::tls::client(RootCerts::PlatformVerifier), Some(Duration::from_secs(30)));
    let config = Agent::config_builder().tls_config(tls).timeout_connect(patience).timeout_recv_response(patience);
    config.timeout_global(Some(Duration::from_secs(1800))).build().new_agent()
}

pub fn install_helm(bin: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(bin)?;
    let name = format!("helm-v{HELM_VERSION}-linux-{}.tar.gz", architecture()?);
    let folder = source("FLEETSYNC_HELM_MIRROR", "https://get.helm.sh");
    unpack(fetch(&agent(), &folder, &name, &format!("{name}.sha256sum"), bin)?, "helm", bin)
}

pub fn install(bin: &Path) -> anyhow::Result<()> {
    let (arch, agent) = (architecture()?, agent());
    fs::create_dir_all(bin)?;

    let kubernetes = source("FLEETSYNC_KUBERNETES_MIRROR", "https://dl.k8s.io/release");
    let folder = format!("{kubernetes}/v{KUBERNETES_VERSION}/bin/linux/{arch}");
    for program in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
        let mut file = fetch(&agent, &folder, program, &format!("{program}.sha256"), bin)?;
        write_program(&mut file, &bin.join(program))?;
    }

    let etcd = source("FLEETSYNC_ETCD_MIRROR", "https://github.com/etcd-io/etcd/releases/download");
    let name = format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz");
    unpack(fetch(&agent, &format!("{etcd}/v{ETCD_VERSION}"), &name, "SHA256SUMS", bin)?, "etcd", bin)
}

fn unpack(archive: File, program: &str, bin: &Path) -> anyhow::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(program) {
            return Ok(write_program(&mut entry.take(MAX_BYTES), &bin.join(program))?);
        }
    }
    bail!("the archive holds no {program}")
}

fn write_program(content: &mut impl Read, path: &Path) -> io::Result<()> {
    io::copy(content, &mut File::create(path)?)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

/// Returns a nameless file in `scratch` whose content has the checksum that `checksums` lists.
fn fetch(agent: &Agent, folder: &str, name: &str, checksums: &str, scratch: &Path) -> anyhow::Result<File> {
    let get = |name: &str| {
        agent.get(format!("{folder}/{name}")).call().with_context(|| format!("cannot download {folder}/{name}"))
    };
    let listing = get(checksums)?.into_body().read_to_string()?;
    let expected =
        checksum_of(name, &listing).with_context(|| format!("{folder}/{checksums} has no checksum for {name}"))?;

    let body = get(name)?.into_body();
    let total = body.content_length().map(|bytes| format!(" of {}", bytes >> 20)).unwrap_or_default();
    let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
    let (mut file, mut hash, mut chunk, mut bytes) = (tempfile::tempfile_in(scratch)?, Sha256::new(), Vec::new(), 0);
    while (&mut reader)
        .take(1 << 20)
        .read_to_end(&mut chunk)
        .with_context(|| format!("the download of {name} broke off"))?
        > 0
    {
        file.write_all(&chunk)?;
        hash.update(&chunk);
        bytes += chunk.len();
        chunk.clear();
        eprint!("\r  {name}: {}{total} MiB", bytes >> 20);
    }
    eprintln!();
    let actual = hex::encode(hash.finalize());
    ensure!(
        actual.eq_ignore_ascii_case(expected),
        "{folder}/{name} has the checksum {actual}, not {expected}; it was discarded"
    );
    file.rewind()?;
    Ok(file)
}

/// Reads a bare checksum, or the output of `sha256sum`.
fn checksum_of<'a>(name: &str, listing: &'a str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next().filter(|word| word.len() == 64 && word.chars().all(|c| c.is_ascii_hexdigit()))?;
        words.next().is_none_or(|listed| listed.trim_start_matches(['*', '.', '/']) == name).then_some(checksum)
    })
}
