//! What the commands read from and patch on the hub.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use fleetsync_actors::client::{
    ApiError, CommandClient,
    request::{Path, Request},
    watch::list,
};
use fleetsync_model::{
    api::API_VERSION,
    config::Config,
    failure::one_line,
    fleet::{Facts, Fleet, Member},
    hub::{HubObject, MemberRecord, Metadata},
    identity::{ObjectId, ObjectKind, is_dns_label, split_api_version},
    tenancy,
};
use serde_json::{Value, json};

use crate::hub_access::HubAccess;

const TIMEOUT: Duration = Duration::from_secs(15);
pub const FIELD_MANAGER: &str = "fleetsync-cli";
pub const MEMBERS: &str = "memberclusters";

// The hub, and the namespace to look in.
#[derive(clap::Args)]
pub struct Scope {
    /// The namespace of FederatedObjects [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    access: HubAccess,
}

// For the commands that take many objects.
#[derive(clap::Args)]
pub struct Selection {
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as team=shop,tier!=test
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

impl Selection {
    pub async fn connect(&self) -> anyhow::Result<Hub> {
        let hub = self.scope.connect().await?;
        Ok(Hub { namespace: hub.namespace.filter(|_| !self.all_namespaces), selector: self.selector.clone(), ..hub })
    }
}

/// The hub's own "no", for a command that can go on without the answer.
#[derive(Debug, thiserror::Error)]
#[error("the hub refused: {message}")]
pub struct Refusal {
    pub code: u16,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "this cluster has no fleetsync CRDs: choose the hub with --context, or run `fleetsync crds | kubectl apply --server-side -f -`"
)]
pub struct NotInstalled;

pub fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

pub struct Hub {
    pub client: CommandClient,
    selector: Option<String>,
    /// The only namespaces whose objects the user may be shown, unless it is empty.
    visible: Vec<String>,
    /// `None` is every namespace.
    pub namespace: Option<String>,
}

impl Scope {
    pub async fn connect(&self) -> anyhow::Result<Hub> {
        let hub = Hub::connect(&self.access).await?;
        Ok(Hub { namespace: self.namespace.clone().or(hub.namespace), ..hub })
    }
}

pub fn fleet(members: &[MemberRecord], facts: impl Fn(&MemberRecord) -> Facts) -> Fleet {
    let member = |record: &MemberRecord| Member { facts: facts(record).into(), contact: record.contact() };
    members.iter().map(|record| (record.metadata.name.as_str().into(), member(record))).collect()
}

/// The name in `member/NAME`.
pub fn member_named(reference: &str) -> Option<&str> {
    let (kind, name) = reference.split_once('/')?;
    matches!(kind.to_lowercase().trim_end_matches('s'), "member" | "membercluster").then_some(name)
}

fn collection(namespace: Option<&str>, plural: &str) -> anyhow::Result<Path> {
    collection_in(API_VERSION, namespace, plural)
}

pub fn objects_of(kind: &ObjectKind, namespace: Option<&str>) -> anyhow::Result<Path> {
    let (group, version) = kind.group_version();
    collection_in(&format!("{group}/{version}"), namespace.filter(|_| kind.is_namespaced()), kind.plural())
}

pub fn collection_in(api_version: &str, namespace: Option<&str>, plural: &str) -> anyhow::Result<Path> {
    if let Some(namespace) = namespace {
        ensure!(is_dns_label(namespace), "{namespace:?} is not a namespace name; check -n");
    }
    let (group, version) = split_api_version(api_version);
    Ok(Path::collection(group, version, namespace, plural))
}

/// Tells the failures apart that a command may act on.
fn explain(error: ApiError) -> anyhow::Error {
    let status = match error {
        ApiError::Refused(status) => status,
        ApiError::Malformed => return anyhow!("the hub's answer cannot be read; check --kubeconfig and --context"),
        other => return Outage(format!("cannot reach the hub; check --kubeconfig and --context: {other}")).into(),
    };
    let message = one_line(&status.message, 1024);
    match status.code {
        404 if status.details.is_none_or(|details| details.name.is_empty()) => NotInstalled.into(),
        429 | 500.. => Outage(format!("the hub has failed; try again: {message}")).into(),
        code => Refusal { code, message }.into(),
    }
}

impl Hub {
    pub async fn connect(access: &HubAccess) -> anyhow::Result<Self> {
        let access = access.load().await?;
        Ok(Self { namespace: Some(access.default_namespace.clone()), ..Self::everywhere(access)? })
    }

    pub fn everywhere(access: kube::Config) -> anyhow::Result<Self> {
        Self::with_timeout(access, TIMEOUT)
    }

    pub fn with_timeout(access: kube::Config, timeout: Duration) -> anyhow::Result<Self> {
        let client = CommandClient::new(access, timeout).context("the hub's kubeconfig is not usable")?;
        Ok(Self { client, selector: None, visible: Vec::new(), namespace: None })
    }

    /// For the operator, which has more rights than the user that it answers.
    pub fn confined(self, namespace: &str, visible: Vec<String>) -> Self {
        Self { namespace: Some(namespace.into()), visible, ..self }
    }

    pub fn may_show(&self, object: &ObjectId) -> bool {
        self.visible.is_empty() || self.visible.iter().any(|visible| object.namespace.as_deref() == Some(visible))
    }

    /// The objects that may share a resource with a visible one.
    pub async fn neighbours(&self) -> anyhow::Result<Vec<HubObject>> {
        let everywhere = self.visible.is_empty().then_some(None);
        let mut objects = Vec::new();
        for namespace in self.visible.iter().map(|visible| Some(&**visible)).chain(everywhere) {
            objects.extend(self.objects_labelled(&ObjectKind::ALL, (namespace, None), None).await?);
        }
        Ok(objects)
    }

    pub async fn send(&self, request: Request) -> anyhow::Result<String> {
        self.client.patiently(|| self.client.call(request.clone())).await.map_err(explain)
    }

    pub async fn list<T>(
        &self,
        collection: Path,
        name: Option<&str>,
        decode: impl Fn(&str) -> serde_json::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        self.list_labelled(collection, name, None, decode).await
    }

    pub async fn list_labelled<T>(
        &self,
        collection: Path,
        name: Option<&str>,
        label_selector: Option<String>,
        decode: impl Fn(&str) -> serde_json::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let by_name = name.map(|name| ("fieldSelector", format!("metadata.name={name}")));
        let selectors = by_name.into_iter().chain(label_selector.map(|labels| ("labelSelector", labels)));
        let request = selectors.fold(Request::get(collection), |request, (key, value)| request.with(key, value));
        Ok(self.client.patiently(|| list(&self.client, request.clone(), &decode)).await.map_err(explain)?.0)
    }

    pub async fn members(&self) -> anyhow::Result<Vec<MemberRecord>> {
        self.list(collection(None, MEMBERS)?, None, MemberRecord::decode).await
    }

    /// The members as an operator with these settings sees them.
    pub async fn fleet(&self, members: &[MemberRecord], settings: &Config) -> anyhow::Result<Fleet> {
        let mut namespaces = tenancy::Namespaces::new();
        if settings.tenancy.enforce {
            let listed = self.list(Path::core(None, "namespaces"), None, Metadata::decode).await?;
            namespaces.extend(listed.into_iter().map(|namespace| (namespace.name, (*namespace.labels).clone())));
        }
        Ok(fleet(members, |member| tenancy::facts(member, &settings.tenancy, &namespaces)))
    }

    pub async fn member_if_any(&self, name: &str) -> anyhow::Result<Option<MemberRecord>> {
        Ok(self.list(collection(None, MEMBERS)?, Some(name), MemberRecord::decode).await?.pop())
    }

    pub async fn member(&self, name: &str) -> anyhow::Result<MemberRecord> {
        let found = self.member_if_any(name).await?;
        found.with_context(|| format!("no MemberCluster is named {name:?}; `fleetsync status` lists them"))
    }

    pub async fn objects(
        &self,
        kinds: &[ObjectKind],
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> anyhow::Result<Vec<HubObject>> {
        self.objects_labelled(kinds, (namespace, name), self.selector.as_ref()).await
    }

    async fn objects_labelled(
        &self,
        kinds: &[ObjectKind],
        (namespace, name): (Option<&str>, Option<&str>),
        selector: Option<&String>,
    ) -> anyhow::Result<Vec<HubObject>> {
        let mut objects = Vec::new();
        for kind in kinds {
            let decode = |json: &str| fleetsync_model::kubefed::decode_any(kind, json);
            match self.list_labelled(objects_of(kind, namespace)?, name, selector.cloned(), decode).await {
                // Someone with rights in one namespace is not asking about the cluster-wide kind.
                Err(error)
                    if refusal_code(&error) == Some(403)
                        && !kind.is_namespaced()
                        && namespace.is_some()
                        && kinds.len() > 1 => {}
                // A FederatedTypeConfig may come before its CRD.
                Err(error) if error.is::<NotInstalled>() && !kind.is_native() => {}
                listed => objects.extend(listed?),
            }
        }
        Ok(objects)
    }

    /// The objects that `reference` may mean.
    pub async fn look_up(&self, reference: &str) -> anyhow::Result<Vec<HubObject>> {
        let (kind, name) = reference.split_once('/').unwrap_or(("", reference));
        let kinds: &[ObjectKind] = match kind.to_lowercase().trim_end_matches(".fleetsync.dev").trim_end_matches('s') {
            "" => &ObjectKind::ALL,
            "fo" | "federatedobject" => &[ObjectKind::Namespaced],
            "cfo" | "clusterfederatedobject" => &[ObjectKind::Cluster],
            _ => &[self.kubefed_kind(kind).await?.with_context(|| {
                format!("{reference:?} does not name a federated object; write NAME, fo/NAME or cfo/NAME")
            })?],
        };
        // The commands print FederatedObject/NAMESPACE/NAME, so that form is taken too.
        let (namespace, name) =
            name.split_once('/').map_or((self.namespace.as_deref(), name), |(namespace, name)| (Some(namespace), name));
        let mut found = self.objects(kinds, namespace, Some(name)).await?;
        found.retain(|object| self.may_show(&object.id));
        Ok(found)
    }

    /// The same, but at least one.
    pub async fn find(&self, reference: &str) -> anyhow::Result<Vec<HubObject>> {
        let found = self.look_up(reference).await?;
        if found.is_empty() {
            let place =
                self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace} or at cluster scope"));
            let place = place.unwrap_or_default();
            bail!("no federated object is named {reference:?}{place}; `fleetsync status -A` lists them all");
        }
        Ok(found)
    }

    /// For the commands that KubeFed's kinds have no fields for.
    pub async fn find_one(&self, reference: &str) -> anyhow::Result<HubObject> {
        let object = self.find_one_of_any_kind(reference).await?;
        ensure!(
            object.kubefed().is_none(),
            "{} is one of KubeFed's; `fleetsync kubefed convert` makes it native",
            object.id
        );
        Ok(object)
    }

    pub async fn find_one_of_any_kind(&self, reference: &str) -> anyhow::Result<HubObject> {
        let only = <[HubObject; 1]>::try_from(self.find(reference).await?);
        only.map(|[object]| object).map_err(|_| {
            anyhow!("objects of both kinds are named {reference:?}; write fo/{reference} or cfo/{reference}")
        })
    }

    /// A list in `spec` is replaced whole, so one that was read should name the version that it came from.
    pub async fn patch(&self, plural: &str, of: &Metadata, patch: Value) -> anyhow::Result<()> {
        self.patch_in(collection(of.namespace.as_deref(), plural)?, of, patch).await
    }

    pub async fn patch_in(&self, collection: Path, of: &Metadata, mut patch: Value) -> anyhow::Result<()> {
        patch["metadata"]["uid"] = of.uid.as_str().into();
        self.send(Request::merge_patch_as(FIELD_MANAGER, collection.join(&of.name), &patch)).await.map(drop)
    }

    pub async fn delete(&self, plural: &str, of: &Metadata) -> anyhow::Result<()> {
        self.delete_in(collection(of.namespace.as_deref(), plural)?, of).await
    }

    pub async fn delete_in(&self, collection: Path, of: &Metadata) -> anyhow::Result<()> {
        let options = json!({"preconditions": {"uid": of.uid}});
        self.send(self.client.delete(collection.join(&of.name), &options)).await.map(drop)
    }
}
