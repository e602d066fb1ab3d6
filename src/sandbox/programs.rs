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

use super::download::{self, HELM_VERSION, KUBERNETES_VERSION};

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
        let packages = ["kubernetes-server", "kubernetes-client"].map(|name| format!("{name}={KUBERNETES_VERSION}"));
        let packages = packages.into_iter().chain(["etcd".into()]).collect();
        let tool = Tool { name: "Kubernetes", version: KUBERNETES_VERSION, packages, download: download::install };
        tool.cached(path, Self::within)
    }

    /// Only charts need it, so it is apart from the others.
    pub fn find_or_install_helm() -> anyhow::Result<PathBuf> {
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let within = |folders: &[PathBuf]| find("helm", folders).context("helm was not found");
        let packages = vec![format!("kubernetes-helm={HELM_VERSION}")];
        let tool = Tool { name: "Helm", version: HELM_VERSION, packages, download: download::install_helm };
        within(&[Vec::from_iter(variable(FOLDER_VARIABLE)), path.clone()].concat())
            .or_else(|_| tool.cached(&path, within))
    }
}

/// Programs that are installed together.
struct Tool {
    name: &'static str,
    version: &'static str,
    /// Those of conda-forge.
    packages: Vec<String>,
    download: fn(&Path) -> anyhow::Result<()>,
}

impl Tool {
    fn cached<T>(&self, path: &[PathBuf], within: impl Fn(&[PathBuf]) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let Self { name, version, .. } = self;
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = cache
            .with_context(|| format!("there is no home folder to install {name} into; set XDG_CACHE_HOME"))?
            .join("fleetsync");
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("install.lock")));
        let lock =
            lock.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME to another folder", cache.display()))?;
        lock.lock()?;

        let prefix = cache.join(format!("{}-{version}", name.to_lowercase()));
        let bin = [prefix.join("bin")];
        if prefix.join(COMPLETE).exists()
            && let Ok(programs) = within(&bin)
        {
            return Ok(programs);
        }
        eprintln!("Installing {name} {version} into {}", prefix.display());
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(|tool| find(tool, path));
        let installed = conda.is_some_and(|conda| {
            let installed = self.install_with(&conda, &prefix).and_then(|()| within(&bin));
            installed.inspect_err(|error| eprintln!("{error:#}; trying the upstream releases")).is_ok()
        });
        if !installed {
            clear(&prefix)?;
            (self.download)(&bin[0]).with_context(|| {
                format!("cannot install {name}; put its programs in a folder and name it in {FOLDER_VARIABLE}")
            })?;
        }
        fs::write(prefix.join(COMPLETE), "")?;
        within(&bin)
    }

    fn install_with(&self, conda: &Path, prefix: &Path) -> anyhow::Result<()> {
        clear(prefix)?;
        let status = Command::new(conda)
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .args(&self.packages)
            .stdin(Stdio::null())
            .stdout(stderr())
            .status()
            .with_context(|| format!("cannot run {}", conda.display()))?;
        ensure!(status.success(), "{} failed", conda.display());
        Ok(())
    }
}

fn clear(prefix: &Path) -> std::io::Result<()> {
    if prefix.exists() { fs::remove_dir_all(prefix) } else { Ok(()) }
}
