//! Finds the Kubernetes programs, and installs them if it has to.

use std::{
    env,
    fs::{self, File},
    io::stderr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, ensure};

use super::download;

pub const KUBERNETES_VERSION: &str = "1.34.3";
const FOLDER_VARIABLE: &str = "FLEETSYNC_KUBE_BIN";
/// Written last, so that an interrupted install is never used.
const COMPLETE: &str = "complete";

#[derive(Clone, Debug)]
pub struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn find(program: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders
        .iter()
        .map(|folder| folder.join(program))
        .find(is_executable)
        .and_then(|path| std::path::absolute(path).ok())
}

impl Programs {
    pub fn find_or_install() -> anyhow::Result<Self> {
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        if let Some(folder) = variable(FOLDER_VARIABLE) {
            let hint = format!(
                "{FOLDER_VARIABLE} is {}; correct it, or unset it to have the programs installed",
                folder.display()
            );
            return Self::within(&[vec![folder], path].concat()).context(hint);
        }
        Self::within(&path).or_else(|_| Self::from_cache(&path))
    }

    fn within(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let find = |program| find(program, folders).ok_or_else(|| anyhow!("{program} was not found"));
        Ok(Self {
            etcd: find("etcd")?,
            api_server: find("kube-apiserver")?,
            controller_manager: find("kube-controller-manager")?,
            kubectl: find("kubectl")?,
        })
    }

    fn from_cache(path: &[PathBuf]) -> anyhow::Result<Self> {
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache =
            cache.context("there is no home folder to install Kubernetes into; set XDG_CACHE_HOME")?.join("fleetsync");
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("install.lock")));
        let lock =
            lock.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME to another folder", cache.display()))?;
        lock.lock()?;

        let prefix = cache.join(format!("kubernetes-{KUBERNETES_VERSION}"));
        let bin = [prefix.join("bin")];
        if prefix.join(COMPLETE).exists()
            && let Ok(programs) = Self::within(&bin)
        {
            return Ok(programs);
        }
        eprintln!("Installing Kubernetes {KUBERNETES_VERSION} into {}", prefix.display());
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(|tool| find(tool, path));
        let installed = conda.is_some_and(|conda| {
            install_with(&conda, &prefix)
                .inspect_err(|error| eprintln!("{error:#}; trying the upstream releases"))
                .is_ok()
        });
        if !installed {
            clear(&prefix)?;
            download::install(&bin[0]).with_context(|| {
                format!("cannot install Kubernetes; put its programs in a folder and name it in {FOLDER_VARIABLE}")
            })?;
        }
        fs::write(prefix.join(COMPLETE), "")?;
        Self::within(&bin)
    }
}

fn clear(prefix: &Path) -> std::io::Result<()> {
    if prefix.exists() { fs::remove_dir_all(prefix) } else { Ok(()) }
}

fn install_with(conda: &Path, prefix: &Path) -> anyhow::Result<()> {
    clear(prefix)?;
    let status = Command::new(conda)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args([
            format!("kubernetes-server={KUBERNETES_VERSION}"),
            format!("kubernetes-client={KUBERNETES_VERSION}"),
            "etcd".into(),
        ])
        .stdin(Stdio::null())
        .stdout(stderr())
        .status()
        .with_context(|| format!("cannot run {}", conda.display()))?;
    ensure!(status.success(), "{} failed", conda.display());
    Programs::within(&[prefix.join("bin")]).map(drop)
}
