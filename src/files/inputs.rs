//! `-f`, `-R` and `-k`, as kubectl has them.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, ensure};
use walkdir::WalkDir;

use super::{
    MAX_MEBIBYTES,
    text::{read_from, read_text},
};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Inputs {
    /// A file of YAML or JSON, or a directory of them; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also read the directories within those of -f
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
    /// A kustomization's directory, which kubectl builds
    #[arg(short = 'k', long, value_name = "DIRECTORY")]
    kustomize: Option<PathBuf>,
}

impl Inputs {
    /// Makes one of `-f` and `-k` required.
    pub fn required() -> clap::ArgGroup {
        clap::ArgGroup::new("inputs").required(true).multiple(true).args(["files", "kustomize"])
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.kustomize.is_none()
    }

    /// Gives `take` the name and the text of each input.
    pub fn for_each(&self, mut take: impl FnMut(&str, &str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        for given in &self.files {
            for path in self.files_in(given)? {
                take(&path.display().to_string(), &read_text(&path, MAX_MEBIBYTES)?)?;
            }
        }
        let Some(directory) = &self.kustomize else { return Ok(()) };
        let name = format!("the output of the kustomization {}", directory.display());
        take(&name, &build(directory, &name)?)
    }

    fn files_in(&self, given: &Path) -> anyhow::Result<Vec<PathBuf>> {
        if given == Path::new("-") || !given.is_dir() {
            return Ok(vec![given.into()]);
        }
        let mut files = Vec::new();
        for entry in WalkDir::new(given).max_depth(if self.recursive { usize::MAX } else { 1 }).sort_by_file_name() {
            let path = entry.with_context(|| format!("cannot read {}", given.display()))?.into_path();
            let is_manifest = path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
            files.extend((is_manifest && !path.is_dir()).then_some(path));
        }
        let hint = if self.recursive { "" } else { "; -R looks in its directories too" };
        ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file{hint}", given.display());
        Ok(files)
    }
}

fn build(directory: &Path, name: &str) -> anyhow::Result<String> {
    let mut command = Command::new("kubectl");
    command.args(["kustomize", "--"]).arg(directory).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut kubectl = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("-k needs kubectl: put it on PATH, or pipe `kustomize build` into -f -"),
        _ => anyhow!("cannot run kubectl for -k: {error}"),
    })?;
    // Its output is closed before the wait, so one that is past the limit ends it.
    let text = read_from(kubectl.stdout.take().context("cannot read kubectl's output")?, name, MAX_MEBIBYTES);
    let status = kubectl.wait()?;
    let text = text?;
    ensure!(status.success(), "kubectl cannot build the kustomization {}; its message is above", directory.display());
    Ok(text)
}
