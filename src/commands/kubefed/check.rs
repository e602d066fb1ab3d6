//! `fleetsync kubefed check`: reads the hub, and writes nothing.

use fleetsync_model::{hub::Waivers, kubefed};
use k8s_openapi::jiff::Timestamp;

use super::{Place, cutover, installation::Installation};
use crate::output::{print, table};

pub async fn run(place: &Place) -> anyhow::Result<()> {
    let (hub, namespace) = place.connect().await?;
    let (found, parts) = (Installation::read(&hub, namespace, None).await?, cutover::parts(&hub, namespace).await?);
    anyhow::ensure!(
        found.has_config || !found.types.is_empty() || !found.clusters.is_empty() || !parts.is_empty(),
        "nothing of KubeFed is in the namespace {namespace}; check --context and --kubefed-namespace"
    );
    let settings = &found.settings;
    let claims = hub.kubefed_claims(namespace).await?;
    let holder = claims.into_iter().flatten().find(|claim| claim.seems_live(Timestamp::now()));
    let config = format!(
        "{}scope {:?}, adoption {}, propagation {}, scheduling {}, raw status {}",
        if found.has_config { "" } else { "missing, so: " },
        settings.scope,
        on(settings.adopts),
        on(settings.propagates),
        on(settings.schedules),
        on(settings.collects_raw_status)
    );
    let mut rows = vec![
        ["KubeFedConfig".into(), config],
        ["Leader lock".into(), holder.map_or("free".into(), |claim| format!("held by {}", claim.holder_identity))],
    ];
    rows.extend(parts.iter().map(|part| [part.title(), part.state()]));
    rows.extend(found.clusters.iter().map(|record| {
        [format!("KubeFedCluster/{}", record.metadata.name), format!("Ready is {}", record.readiness().status)]
    }));
    let knows_namespaces = found.types.iter().any(|config| config.metadata.name == "namespaces");
    rows.extend(found.types.iter().map(|config| {
        let count = found
            .objects
            .iter()
            .filter(|object| object.kubefed().map(|theirs| &*theirs.kind) == config.declared().as_ref())
            .count();
        let idle = config.running(settings, knows_namespaces).err().map(|cause| format!("; it would not run: {cause}"));
        [
            format!("FederatedTypeConfig/{}", config.metadata.name),
            format!("objects: {count}{}", idle.unwrap_or_default()),
        ]
    }));
    rows.push(["ReplicaSchedulingPreferences".into(), found.preferences.len().to_string()]);

    let mut differences = Vec::new();
    for (record, cluster) in found.clusters.iter().filter_map(|record| Some((record, &record.kubefed()?.spec))) {
        let notes = [
            (cluster.waivers() != Waivers::default() && cluster.ca_bundle.is_empty())
                .then(|| "its certificate would be checked against the system's roots: give caBundle".into()),
            (!cluster.disabled_tls_validations.is_empty() && !cluster.proxy_url.is_empty())
                .then(|| "its proxyURL would be used".into()),
            record.spec.as_ref().err().map(|failure| format!("it would not be contacted: {failure}")),
        ];
        differences
            .extend(notes.into_iter().flatten().map(|note| [format!("KubeFedCluster/{}", record.metadata.name), note]));
    }
    for (object, theirs) in found.objects.iter().filter_map(|object| Some((object, object.kubefed()?))) {
        let notes = kubefed::differences(object, theirs, &found.inputs(object));
        differences.extend(notes.into_iter().map(|note| [object.id.to_string(), note]));
    }
    let differences = match differences.is_empty() {
        true => "No cluster or object would be treated differently.\n".into(),
        false => table(["DIFFERS", "UNDER FLEETSYNC"], differences),
    };
    print(&format!(
        "{}\n{differences}Dashboards and alerts must move to the fleetsync_* metrics.\n",
        table(["INSTALLED", "STATE"], rows)
    ))
}

fn on(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
