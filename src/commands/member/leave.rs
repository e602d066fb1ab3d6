//! `fleetsync leave`: forgets a member. Unless asked to, it contacts nothing but the hub.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use fleetsync_model::{
    api::OnLeave,
    conditions::find,
    failure::name_some,
    hub::{HubObject, MemberRecord},
    identity::ObjectKind,
    intent::Intent,
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::{
    JOINED,
    account::{self, Api, Member},
    member_name, secret_name, until_done,
};
use crate::{
    commands::{
        hub::{Hub, MEMBERS},
        operator::Identity,
    },
    confirm::Consent,
    hub_access::HubAccess,
    output::{print, table},
};

#[derive(clap::Args)]
pub struct Options {
    /// The name of the MemberCluster
    #[arg(value_parser = member_name)]
    name: String,
    /// Remove the copies first, which needs the member to be up
    #[arg(long)]
    delete_copies: bool,
    /// Also remove this hub's service account from the member, through this kubeconfig context
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
    /// The kubeconfig that has that context [default: the hub's]
    #[arg(long, value_name = "FILE", requires = "member_context")]
    member_kubeconfig: Option<PathBuf>,
    /// How long to wait for the operator to let go
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

async fn objects_on(hub: &Hub, member: &str) -> anyhow::Result<Vec<HubObject>> {
    let mut objects = hub.objects(&ObjectKind::ALL, None, None).await?;
    objects.retain(|object| Intent::of(&object.status).clusters.contains(member));
    Ok(objects)
}

fn copies(title: &str, objects: &[HubObject], member: &MemberRecord) -> String {
    let template = &member.facts().namespace_template;
    let rows = objects.iter().flat_map(|object| {
        let ids =
            object.status.inventory.iter().map(|id| template.as_ref().map_or(id.clone(), |template| template.id(id)));
        ids.map(|id| [id.to_string(), object.id.to_string()])
    });
    if objects.is_empty() { "No object has copies there.\n".into() } else { table([title, "OF"], rows) }
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, name) = (Hub::connect(&options.hub).await?, &options.name);
    let (record, inspector) = (hub.member_if_any(name).await?, hub.inspector(&options.identity).await?);
    let secrets = Api::<Secret>::new(&hub.client, Some(&inspector.config.hub.namespace.0));
    let secret = secrets.get(&secret_name(name)).await?;
    let was_joined =
        secret.is_some_and(|secret| secret.metadata.labels.is_some_and(|labels| labels.contains_key(JOINED)));
    // A Secret without its record is what an interrupted join or leave left.
    ensure!(record.is_some() || was_joined, "no MemberCluster is named {name:?}; `fleetsync status` lists them");

    let mut member = None;
    if let Some(context) = &options.member_context {
        let found = Member::connect(options.member_kubeconfig.as_deref().or(options.hub.file()), context).await?;
        let is_it = |other: &MemberRecord| other.status.cluster_id.as_ref() == Some(&found.cluster_id);
        let is_another = hub.members().await?.iter().any(|other| other.metadata.name != *name && is_it(other));
        let differs = record.as_ref().is_some_and(|record| record.status.cluster_id.is_some() && !is_it(record));
        ensure!(!is_another && !differs, "the context {context:?} leads to another cluster than {name}; correct it");
        member = Some(found);
    }
    if let Some(record) = &record {
        let title = if options.delete_copies { "TO BE REMOVED, UNLESS KEPT" } else { "LEFT ON THE MEMBER" };
        print(&copies(title, &objects_on(&hub, name).await?, record))?;
    }
    if options.consent.dry_run {
        return print(&format!("{name} would leave (dry run)\n"));
    }
    if let Some(record) = &record {
        forget(&hub, record, options).await?;
    }
    if let Some(member) = &member {
        member.revoke(&inspector.hub_id).await?;
    }
    if was_joined {
        secrets.delete(&secret_name(name)).await?;
    }
    print(&format!("{name} has left.\n"))?;
    if was_joined && member.is_none() {
        let (account, namespace) = (account::name(&inspector.hub_id), account::NAMESPACE);
        let what = match record.is_some_and(|record| record.has_tunnel()) {
            true => format!(
                "deployment/{account}-relay secret/{account}-relay clusterrolebinding/{account} serviceaccount/{account}"
            ),
            false => format!("clusterrolebinding,secret,serviceaccount {account} --ignore-not-found"),
        };
        print(&format!(
            "If it is still running, end this hub's access there:\n  kubectl -n {namespace} delete {what}\n"
        ))?;
    }
    Ok(())
}

async fn forget(hub: &Hub, record: &MemberRecord, options: &Options) -> anyhow::Result<()> {
    let name = &options.name;
    let on_leave = if options.delete_copies { OnLeave::Delete } else { OnLeave::Orphan };
    if options.delete_copies {
        options.consent.ask(&format!("this deletes the copies on {name}"))?;
    }
    if !record.spec.as_ref().is_ok_and(|spec| spec.on_leave == on_leave) {
        hub.patch(MEMBERS, &record.metadata, json!({"spec": {"onLeave": on_leave}})).await?;
    }
    // Without the finalizer the record would go at once, and the copies stay.
    let unguarded = async || {
        let is_missing = options.delete_copies && !hub.member(name).await?.metadata.has_finalizer();
        Ok(is_missing.then(|| "the operator has not put its finalizer on the member".into()))
    };
    until_done(hub, options.timeout, unguarded).await?;
    hub.delete(MEMBERS, &record.metadata).await?;

    let remaining = async || {
        let objects = objects_on(hub, name).await?;
        let held = objects.iter().find_map(|object| find(&object.status.conditions, "RemovalHeld"));
        let held = held.map(|held| format!(" ({})", held.message)).unwrap_or_default();
        let way_out = if options.delete_copies { "; to stop waiting, run this without --delete-copies" } else { "" };
        Ok(match hub.member_if_any(name).await? {
            _ if !objects.is_empty() => Some(format!(
                "{name} is still listed by {}{held}{way_out}",
                name_some(objects.iter().map(|object| &object.id), 5)
            )),
            Some(record) => {
                Some(format!("{name} waits for the finalizer {}", name_some(record.metadata.finalizers.iter(), 5)))
            }
            None => None,
        })
    };
    until_done(hub, options.timeout, remaining).await
}
