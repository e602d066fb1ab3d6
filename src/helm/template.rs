//! One run of `helm template`, in a folder of its own.

use std::{fs, path::Path};

use anyhow::{Context, Error, bail, ensure};
use fleetsync_actors::charts::{HelmRun, Output};
use fleetsync_model::{
    config,
    render::{MAX_RELEASE_MEBIBYTES, Redaction, ReleaseRequest, Values},
};
use tokio::process::Command;

use super::{
    archive::for_each_file,
    limits::{ChartMessage, too_large, within_limits},
    lookup::{LookupProxy, Lookups},
};
use crate::files;

const ARCHIVE: &str = "./chart.tgz";
const OUTPUT: &str = "output";

pub async fn run(settings: &config::Charts, run: HelmRun<'_>) -> Result<Output, String> {
    render(settings, run).await.map_err(|error| format!("{error:#}"))
}

async fn render(settings: &config::Charts, run: HelmRun<'_>) -> anyhow::Result<Output> {
    let HelmRun { archive, request, capabilities, is_upgrade, validates, member } = run;
    let folder = tempfile::Builder::new().prefix("fleetsync-helm-").tempdir();
    let folder = folder.context("Helm needs a folder to write in: mount one at /tmp, or set TMPDIR")?;
    let home = folder.path();
    fs::write(home.join(ARCHIVE), archive)?;

    let program =
        if settings.helm.contains('/') { std::path::absolute(&settings.helm)? } else { settings.helm.clone().into() };
    let mut helm = Command::new(program);
    // The environment holds the operator's own way to the hub.
    helm.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", home).env("TMPDIR", home);
    helm.env("GOMEMLIMIT", format!("{}MiB", settings.memory_mebibytes.get() / 2)).current_dir(home);
    helm.args([
        "template",
        &request.name,
        ARCHIVE,
        "--namespace",
        &request.namespace,
        "--include-crds",
        "--skip-tests",
    ]);
    // With a folder for its output, Helm does not check that against the member, where the chart's CRDs may be missing.
    helm.args(["--output-dir", OUTPUT, "--disable-openapi-validation"]).args(is_upgrade.then_some("--is-upgrade"));
    helm.args((!validates).then_some("--skip-schema-validation"));
    helm.args(capabilities.version.iter().map(|version| format!("--kube-version={version}")));
    helm.args(capabilities.api_versions.iter().map(|version| format!("--api-versions={version}")));
    let mut redaction = Redaction::default();
    request.secrets.iter().for_each(|secret| redaction.add_secret(secret));
    redaction.add_public(&format!("{} {} {:?}", request.name, request.namespace, capabilities.version));
    helm.args(write_values(request, home, &mut redaction)?.iter().map(|file| format!("--values={file}")));
    member.iter().filter_map(|member| member.account()).for_each(|account| redaction.add_public(&account.user()));
    let proxy = match member {
        Some(member) => Some(LookupProxy::start(member).await?),
        None => None,
    };
    if let Some(proxy) = &proxy {
        fs::write(home.join("kubeconfig"), proxy.kubeconfig.to_string())?;
        helm.args(["--dry-run=server", "--kubeconfig=kubeconfig"]);
    }

    let outcome = within_limits(&mut helm, settings).await;
    let Lookups { secrets, has_asked_for_secrets, outage } = proxy.map(LookupProxy::finish).unwrap_or_default();
    secrets.iter().for_each(|data| redaction.add_secret_data(data));
    if let Some(outage) = outage {
        bail!("a lookup cannot read the member: {outage}");
    }
    let output = tokio::task::spawn_blocking(move || without_leaks(outcome, folder.path(), redaction)).await??;
    Ok(Output { has_read_secrets: has_asked_for_secrets, ..output })
}

/// What Helm has written or said, with no secret where it would be shown.
fn without_leaks(outcome: anyhow::Result<()>, folder: &Path, mut redaction: Redaction) -> anyhow::Result<Output> {
    if redaction.has_secrets() {
        let add = |path: &Path, text: &str| redaction.add_public(&format!("{} {text}", path.display()));
        for_each_file(&fs::read(folder.join(ARCHIVE))?, add).map_err(Error::msg)?;
    }
    let output = outcome.and_then(|()| read_output(&folder.join(OUTPUT))).map_err(|error| match error.downcast() {
        Ok(ChartMessage(message)) => Error::msg(redaction.apply(&message)),
        Err(other) => other,
    })?;
    let mut checked = output.templates.iter().filter(|_| redaction.has_secrets());
    checked.try_for_each(|manifest| redaction.check_names(manifest)).map_err(Error::msg)?;
    Ok(output)
}

/// Returns the files' names. Helm merges them itself, so that they mean what they do on its command line.
fn write_values(request: &ReleaseRequest, folder: &Path, redaction: &mut Redaction) -> anyhow::Result<Vec<String>> {
    let mut write = |(index, values): (usize, &Values)| {
        let (values, is_secret) = match values {
            Values::Inline(values) => (values.clone(), false),
            Values::Stored(source, key) => {
                let name = format!("the key {key} of {}", source.id);
                (files::values(&name, source.bytes(key).unwrap_or_default())?, source.is_secret())
            }
        };
        match is_secret {
            true => redaction.add_secret_values(&values),
            false => redaction.add_public_values(&values, &request.secrets),
        }
        let name = format!("values-{index}.yaml");
        fs::write(folder.join(&name), files::to_yaml(&values)?)?;
        Ok(name)
    };
    request.values.iter().enumerate().map(&mut write).collect()
}

fn read_output(folder: &Path) -> anyhow::Result<Output> {
    let (mut output, mut bytes) = (Output::default(), 0);
    // A chart that renders to nothing leaves no folder.
    for entry in folder.exists().then(|| walkdir::WalkDir::new(folder).sort_by_file_name()).into_iter().flatten() {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        bytes += entry.metadata()?.len();
        ensure!(bytes <= (MAX_RELEASE_MEBIBYTES as u64) << 20, too_large());
        let path = entry.path().strip_prefix(folder)?;
        let is_template = path.components().any(|part| part.as_os_str() == "templates");
        let into = if is_template { &mut output.templates } else { &mut output.definitions };
        let manifests = files::manifests(&path.display().to_string(), &fs::read(entry.path())?);
        into.extend(manifests.map_err(|error| ChartMessage(format!("{error:#}")))?);
    }
    Ok(output)
}
