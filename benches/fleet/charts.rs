//! One chart on 100 simulated members, against plain runs of `helm template`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::ensure;
use fleetsync::sandbox::{ChartRepository, Programs};
use fleetsync_model::config::Charts;
use serde_json::{Value, json};

use crate::{
    hub,
    operator::{Operator, Options},
    plain::{self, each},
    report::Report,
    rig::{Rig, Shape},
};

const MEMBERS: usize = 100;
const APPLICATIONS: usize = 10;

/// Each of its files has a ConfigMap, a Service and a Deployment.
fn chart() -> std::io::Result<Vec<u8>> {
    let template = |number| {
        let resources = plain::application(&format!("{{{{ .Release.Name }}}}-{number}"), "{{ .Values.stamp }}");
        let documents = Vec::from_iter(resources.iter().map(Value::to_string));
        (format!("templates/{number}.yaml"), documents.join("\n---\n"))
    };
    let files = Vec::from_iter((0..APPLICATIONS).map(template));
    ChartRepository::pack("app", "1.0.0", &Vec::from_iter(files.iter().map(|(path, text)| (&**path, &**text))))
}

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let shape = Shape { objects: 0, members: MEMBERS, groups: 1, shards: 1, manifests: plain::application };
    let (Rig { operator, simulation, fleet, .. }, repository) =
        (Rig::start(shape, options).await?, ChartRepository::start().await?);
    let [helm, log, archive] = ["helm", "helm.log", "chart.tgz"].map(|name| fleet.directory().join(name));
    let real = Programs::find_or_install_helm()?;
    fs::write(&helm, format!("#!/bin/sh\necho >>'{}'\nexec '{}' \"$@\"\n", log.display(), real.display()))?;
    fs::set_permissions(&helm, fs::Permissions::from_mode(0o755))?;
    fs::write(&archive, chart()?)?;
    repository.add("app", "1.0.0", chart()?);
    let take_runs = || {
        let runs = fs::read(&log)?.len();
        fs::write(&log, "").map(|()| runs as f64)
    };

    let start = Instant::now();
    let template = async |member| {
        let mut command = tokio::process::Command::new(&helm);
        command.args(["template", "distinct"]).arg(&archive).arg(format!("--set=stamp=member-{member}"));
        ensure!(command.stdout(Stdio::null()).status().await?.success(), "helm template has failed");
        Ok(())
    };
    each(MEMBERS, Charts::default().concurrency.get() as usize, template).await?;
    let plain_time = start.elapsed().as_secs_f64();
    report.note("100 plain runs of helm template", plain_time, "s");
    take_runs()?;

    let (hub, setting) = (fleet.cluster("hub")?, format!("charts.helm = '{}'", helm.display()));
    let restart = async |operator: Operator| {
        operator.stop()?;
        let operator = Operator::start_with(&fleet, options, &setting)?;
        operator.until_members_ready(MEMBERS).await.map(|()| operator)
    };
    let install = async |name: &str, stamp: &str, overrides: Value| {
        let mut object = hub::object(name, &json!({"all": true}), &[]);
        let values = json!({"stamp": stamp});
        object["spec"]["charts"] =
            json!([{"name": name, "repository": repository.url, "chart": "app", "version": "1.0.0", "values": values}]);
        object["spec"]["overrides"] = overrides;
        hub::apply(hub, &object).await
    };
    let until_each_has = async |count| {
        for member in &simulation.members {
            hub::until("the copies", Duration::from_millis(20), async || Ok(member.copies().await >= count)).await?;
        }
        anyhow::Ok(())
    };
    let operator = restart(operator).await?;
    // With every resource left out, it is ready once its renderings are on the hub.
    let start = install("rendered", "${cluster.name}", json!([{"omit": true}])).await?;
    let path = format!("/apis/fleetsync.dev/v1/namespaces/{}/federatedobjects/rendered", plain::NAMESPACE);
    let is_ready = async || {
        Ok(fs::read(&log)?.len() >= MEMBERS && hub.get(&path).await?["status"]["summary"]["available"] == MEMBERS)
    };
    hub::until("the renderings", Duration::from_millis(20), is_ready).await?;
    report.check("Distinct values: rendered and stored", start.elapsed().as_secs_f64() / plain_time, "x", 1.3);
    take_runs()?;

    let (writes, start) = (plain::writes(hub).await?, install("distinct", "${cluster.name}", json!([])).await?);
    until_each_has(3 * APPLICATIONS).await?;
    report.note("The same, and all 3,000 copies arrive", start.elapsed().as_secs_f64() / plain_time, "x");
    hub::until_all_ready(hub).await?;
    report.note("  hub writes", plain::writes(hub).await? - writes, "");
    report.check("  runs of Helm", take_runs()?, "", MEMBERS as f64);

    install("equal", "equal", json!([])).await?;
    until_each_has(6 * APPLICATIONS).await?;
    hub::until_all_ready(hub).await?;
    report.check("Equal values: runs of Helm", take_runs()?, "", 1.0);
    report.note("Operator peak memory", operator.peak_memory()?, "MiB");

    restart(operator).await?.until_passes(2 * MEMBERS).await?;
    report.check("After a restart: runs of Helm", take_runs()?, "", 0.0);
    Ok(())
}
