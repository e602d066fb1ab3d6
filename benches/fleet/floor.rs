//! A bare controller, which shows what the operator's requests cost by themselves.
//!
//! It follows the hub and the members, and gives each new object its finalizer, its copies and its status.
//! It plans nothing, keeps nothing and checks nothing.

use anyhow::{Context, bail};
use fleetsync::sandbox::Cluster;
use futures::{
    Stream, StreamExt, TryStreamExt,
    channel::{mpsc, oneshot},
    future::try_join_all,
    stream,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{hub, operator::cpu_time, plain::NAMESPACE};

/// The operator's defaults.
const HUB_CONCURRENCY: usize = 16;
const MEMBERS_CONCURRENCY: usize = 8;

struct BareController {
    hub: Api<DynamicObject>,
    members: Vec<Api<DynamicObject>>,
    sample: Sample,
}

/// What the operator has written for one object. The same is sent for each, so that the requests are as large.
struct Sample {
    object: Value,
    copy: Value,
}

/// Returns once it is watching. It ends after `count` objects, and gives its CPU time in seconds.
pub async fn start(
    hub: &Cluster,
    members: &[&Cluster],
    delivered: &str,
    count: usize,
) -> anyhow::Result<JoinHandle<anyhow::Result<f64>>> {
    let object = hub.get(&hub::path(delivered)).await?;
    let copy = members[0].get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{delivered}")).await?;
    let (hub, members) = (hub.kubeconfig(), Vec::from_iter(members.iter().map(|member| member.kubeconfig())));
    let (is_watching, until_watching) = oneshot::channel();
    let run = async move || {
        let hub = connect(hub, ["fleetsync.dev", "v1", "FederatedObject"]).await?;
        let members = try_join_all(members.into_iter().map(|member| connect(member, ["", "v1", "ConfigMap"]))).await?;
        BareController { hub, members, sample: Sample { object, copy } }.run(count, is_watching).await
    };
    // On a thread of its own, so that the work of the benchmark's other clients is not counted.
    let thread = tokio::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run())
    });
    match until_watching.await {
        Ok(()) => Ok(thread),
        Err(_) => bail!("the bare controller did not start: {:?}", thread.await?),
    }
}

async fn connect(kubeconfig: Value, [group, version, kind]: [&str; 3]) -> anyhow::Result<Api<DynamicObject>> {
    let mut config =
        kube::Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    Ok(Api::namespaced_with(config.try_into()?, NAMESPACE, &kind))
}

async fn watch_from_now(
    api: &Api<DynamicObject>,
) -> anyhow::Result<impl Stream<Item = kube::Result<WatchEvent<DynamicObject>>>> {
    let page = api.list(&ListParams::default().limit(1)).await?;
    let version = page.metadata.resource_version.context("the list has no version")?;
    Ok(api.watch(&WatchParams::default(), &version).await?.boxed())
}

impl BareController {
    async fn run(&self, count: usize, is_watching: oneshot::Sender<()>) -> anyhow::Result<f64> {
        let objects = watch_from_now(&self.hub).await?;
        let copies =
            stream::select_all(try_join_all(self.members.iter().map(watch_from_now)).await?.into_iter().map(Box::pin));
        let (before, (queue, new)) = (cpu_time("thread-self")?, mpsc::unbounded());
        _ = is_watching.send(());
        let follow_hub = objects.err_into::<anyhow::Error>().try_for_each(async |event| match event {
            WatchEvent::Added(object) => Ok(queue.unbounded_send(object)?),
            _ => Ok(()),
        });
        // The statuses come last, as the operator's do while it has copies to deliver.
        let work = async {
            let guarded = new.take(count).map(|object| self.add_finalizer(object)).buffer_unordered(HUB_CONCURRENCY);
            let deliveries = guarded.map_ok(|object| self.deliver(object));
            let names: Vec<_> = deliveries.try_buffer_unordered(MEMBERS_CONCURRENCY).try_collect().await?;
            let reports = stream::iter(&names).map(|name| self.report(name));
            reports.buffer_unordered(HUB_CONCURRENCY).try_collect::<()>().await
        };
        tokio::select! {
            done = work => done?,
            end = follow_hub => bail!("the watch of the hub has ended: {end:?}"),
            end = copies.try_for_each(async |_| Ok(())) => bail!("the watches of the members have ended: {end:?}"),
        }
        Ok(cpu_time("thread-self")? - before)
    }

    async fn add_finalizer(&self, object: DynamicObject) -> anyhow::Result<DynamicObject> {
        let guarded = &self.sample.object["metadata"];
        let guard = json!({"metadata": {"finalizers": guarded["finalizers"], "annotations": guarded["annotations"]}});
        Ok(self.hub.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(guard)).await?)
    }

    async fn deliver(&self, mut object: DynamicObject) -> anyhow::Result<String> {
        let (name, marked) = (object.name_any(), &self.sample.copy["metadata"]);
        let mut copy = object.data["spec"]["manifests"][0].take();
        copy["metadata"]["labels"]["fleetsync.dev/hub"] = marked["labels"]["fleetsync.dev/hub"].clone();
        copy["metadata"]["annotations"] = marked["annotations"].clone();
        let (options, apply) = (PatchParams::apply("floor").force(), Patch::Apply(copy));
        try_join_all(self.members.iter().map(|member| member.patch(&name, &options, &apply))).await?;
        Ok(name)
    }

    async fn report(&self, name: &str) -> anyhow::Result<()> {
        let status = Patch::Merge(json!({"status": self.sample.object["status"]}));
        Ok(self.hub.patch_status(name, &PatchParams::default(), &status).await.map(drop)?)
    }
}
