//! Reads what one object selects, and reads again only the parts that have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::From;
use fleetsync_model::{
    api::{FederatedSpec, Target},
    collections::{HashMap, HashSet},
    failure::{Failure, Reason},
    identity::{Digest, ObjectId, ResourceId},
    marks::Marks,
    render::{HubAddition, measure},
    select::{self, MAX_MEBIBYTES, MAX_RESOURCES, Request as SelectRequest, Selected, StandIns, status_back::Original},
    tenancy,
};
use serde_json::Value;

use super::{
    HubResources,
    shared_watch::{Filter, Health, Listener, Query, SharedWatch},
};
use crate::client::{
    ApiError,
    discovery::{Kind, Lookups, Served},
    optional,
    request::Request,
};

const PAGE_SIZE: &str = "100";

pub type Source = select::status_back::Source<Arc<Kind>>;

#[derive(Debug, Default, PartialEq)]
pub struct Selection {
    pub selected: Selected,
    pub sources: BTreeMap<ResourceId, Source>,
}

#[derive(From)]
pub enum SelectError {
    #[from]
    Failed(Failure),
    /// The hub did not answer, so what was selected before stands.
    Unanswered(ApiError),
}

impl Selection {
    pub fn contents(&self) -> impl Iterator<Item = (ResourceId, Digest)> {
        self.sources.iter().map(|(id, source)| (id.clone(), source.content))
    }
}

impl From<ApiError> for SelectError {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(400 | 403 | 405 | 422) => unreadable(&error.to_string()).into(),
            _ => Self::Unanswered(error),
        }
    }
}

fn unreadable(cause: &str) -> Failure {
    Failure::new(Reason::SelectFailed, format!("spec.select: the hub refuses: {cause}"))
}

fn missing(what: impl std::fmt::Display) -> SelectError {
    Failure::new(Reason::WaitingForSource, format!("spec.select: {what}; until then the members are left as they are"))
        .into()
}

#[derive(Clone)]
struct Item {
    id: ResourceId,
    manifest: Arc<Value>,
    hub_additions: Vec<HubAddition>,
    bytes: usize,
    is_generated: bool,
    source: Source,
}

/// What a query found, or the hub's words if it may not be read.
type Answer = Result<Vec<Item>, String>;

pub struct Reader {
    hub_resources: Arc<HubResources>,
    owner: ObjectId,
    spec: Arc<FederatedSpec>,
    /// `None` for one read, with no watch.
    listener: Option<Arc<Listener>>,
    answers: HashMap<Query, Answer>,
    feeds: HashMap<Query, Arc<SharedWatch>>,
    used: HashSet<Query>,
    /// What was selected before, as far as is known.
    earlier: BTreeSet<ResourceId>,
    earlier_secrets: BTreeSet<ResourceId>,
    stand_ins: Arc<StandIns>,
}

impl Reader {
    pub fn once(
        hub_resources: Arc<HubResources>,
        owner: ObjectId,
        spec: Arc<FederatedSpec>,
        inventory: &[ResourceId],
    ) -> Self {
        Self {
            hub_resources,
            owner,
            spec,
            listener: None,
            answers: HashMap::default(),
            feeds: HashMap::default(),
            used: HashSet::default(),
            earlier: inventory.iter().cloned().collect(),
            earlier_secrets: BTreeSet::new(),
            stand_ins: Arc::default(),
        }
    }

    /// Also reads these Secrets, which earlier revisions name.
    pub fn with_earlier_secrets(self, earlier_secrets: BTreeSet<ResourceId>) -> Self {
        Self { earlier_secrets, ..self }
    }

    /// Reads the hub as if these had been applied to it.
    pub fn with_stand_ins(self, stand_ins: Arc<StandIns>) -> Self {
        Self { stand_ins, ..self }
    }

    pub fn following(self) -> Self {
        Self { listener: Some(Arc::default()), ..self }
    }

    /// Returns when a read may give something else. No watch shows a new kind or a new right, so those are polled.
    pub async fn until_outdated(&mut self) {
        let Some(listener) = &self.listener else { return };
        if tokio::time::timeout(self.hub_resources.config.retry.rejected.0, listener.changed.notified()).await.is_err()
        {
            self.answers.retain(|_, answer| answer.is_ok());
        }
    }

    pub async fn read(&mut self) -> Result<Selection, SelectError> {
        self.used.clear();
        let outcome = self.gather().await;
        if let Ok(Selection { selected, sources }) = &outcome {
            self.earlier.retain(|id| {
                selected.to_orphan.contains(id) || selected.retained.iter().any(|target| target.matches(id))
            });
            self.earlier.extend(sources.keys().cloned());
            self.answers.retain(|query, _| self.used.contains(query));
            self.feeds.retain(|query, _| self.used.contains(query));
            self.listener.iter().for_each(|listener| listener.retain(|query| self.used.contains(query)));
        }
        outcome
    }

    async fn gather(&mut self) -> Result<Selection, SelectError> {
        let (owner, spec) = (self.owner.clone(), self.spec.clone());
        let (mut items, mut retained, mut followed) = (BTreeMap::new(), Vec::new(), HashSet::default());
        let mut to_orphan = BTreeSet::new();
        for (index, entry) in spec.select.iter().enumerate() {
            let mut found = match select::request(&owner, index, entry)? {
                SelectRequest::Named(wanted, name) => vec![self.named(wanted, name).await?],
                SelectRequest::Labelled(wanted, selector) => {
                    let query = self.locate(wanted, Filter::Labels(selector.clone())).await?;
                    let found = self.ask(query.clone()).await?.map_err(|cause| unreadable(&cause))?;
                    match &query.namespace {
                        Some(namespace) if owner.namespace.is_none() => self.check_living(namespace).await?,
                        Some(_) => {}
                        None => retained.extend(self.lost_with_their_namespace(&query.kind, &found).await?),
                    }
                    found
                }
                SelectRequest::ContentsOf(namespace) => self.contents(namespace, &mut retained).await?,
            };
            if entry.name.is_none() {
                to_orphan.extend(found.extract_if(.., |item| item.is_generated).map(|item| item.id));
            }
            while let Some(item) = found.pop() {
                let needs = entry.with_dependencies.then(|| select::references(&item.id, &item.manifest));
                for id in needs.into_iter().flatten().filter(|id| followed.insert(id.clone())) {
                    match self.core_resource(&id).await?.map_err(|cause| unreadable(&cause))? {
                        Some(needed) if !needed.is_generated => found.push(needed),
                        // The members may have or make their own. One that came from here stays.
                        _ => retained.push(Target::of(&id)),
                    }
                }
                items.insert(item.id.clone(), item);
                check_size(items.values())?;
            }
        }
        let mut earlier_secrets = BTreeMap::new();
        for id in self.earlier_secrets.clone().into_iter().filter(|id| !items.contains_key(id)) {
            // The right to read it may have moved on with the workload, which must not stop the rollout.
            let found = self.core_resource(&id).await?.unwrap_or_default();
            earlier_secrets.insert(id, found.map(|item| Value::clone(&item.manifest)));
        }
        to_orphan.retain(|id| !items.contains_key(id));
        let with_additions = items.values().filter(|item| !item.hub_additions.is_empty());
        let selected = Selected {
            manifests: items.values().map(|item| Value::clone(&item.manifest)).collect(),
            hub_additions: with_additions.map(|item| (item.id.clone(), item.hub_additions.clone())).collect(),
            hub_cluster_id: Some(self.hub_resources.cluster_id().await?.clone()),
            retained,
            to_orphan,
            earlier_secrets,
        };
        Ok(Selection { selected, sources: items.into_iter().map(|(id, item)| (id, item.source)).collect() })
    }

    async fn core_resource(&mut self, id: &ResourceId) -> Result<Result<Option<Item>, String>, SelectError> {
        let wanted = select::Kind { group: "", version: "v1", name: &id.kind, namespace: id.namespace.as_deref() };
        let query = self.locate(wanted, Filter::Name(id.name.clone())).await?;
        Ok(self.ask(query).await?.map(|mut found| found.pop()))
    }

    async fn locate(&self, wanted: select::Kind<'_>, filter: Filter) -> Result<Query, SelectError> {
        let HubResources { discovery, hub, .. } = &*self.hub_resources;
        let id = ResourceId::new(wanted.group, wanted.name, None, "");
        let Served::Yes(kind) =
            discovery.find(&hub.connection, &mut Lookups::default(), &id, Some(wanted.version)).await?
        else {
            return Err(missing(format_args!(
                "the hub does not serve {} at {}: install its CRD, or correct the entry",
                wanted.name, wanted.version
            )));
        };
        let invalid = |problem| Err(Failure::invalid(format!("spec.select: {}", kind.name), problem).into());
        match (kind.namespaced, wanted.namespace, &filter) {
            (false, Some(_), _) => {
                invalid("it is cluster-scoped: select it, with no namespace, in a ClusterFederatedObject")
            }
            (true, None, Filter::Name(_)) => invalid("it is namespaced: give its namespace"),
            _ => Ok(Query { kind, namespace: wanted.namespace.map(Into::into), filter }),
        }
    }

    async fn named(&mut self, wanted: select::Kind<'_>, name: &str) -> Result<Item, SelectError> {
        let query = self.locate(wanted, Filter::Name(name.into())).await?;
        let id = ResourceId::new(wanted.group, wanted.name, wanted.namespace, name);
        let found = self.ask(query).await?.map_err(|cause| unreadable(&cause))?.pop();
        found.ok_or_else(|| missing(format_args!("{id} is not on the hub, other than as a copy: create it")))
    }

    async fn contents(&mut self, namespace: &str, retained: &mut Vec<Target>) -> Result<Vec<Item>, SelectError> {
        let (survey, mut found) = (self.hub_resources.survey().await?, Vec::new());
        let within = |group: &str, kind: Option<&str>| Target {
            group: Some(group.into()),
            kind: kind.map(Into::into),
            namespace: Some(namespace.into()),
            name: None,
        };
        retained.extend(survey.unknown_groups.iter().map(|group| within(group, None)));
        let (mut refusal, mut readable) = (None, 0);
        for kind in
            survey.kinds.iter().filter(|kind| kind.namespaced && !select::is_never_content(&kind.group, &kind.name))
        {
            match self.ask(Query { kind: kind.clone(), namespace: Some(namespace.into()), filter: Filter::All }).await?
            {
                Ok(items) => {
                    readable += 1;
                    found.extend(items);
                }
                // The operator's rights may be narrowed to some kinds.
                Err(cause) => {
                    refusal = Some(cause);
                    retained.push(within(&kind.group, Some(&kind.name)));
                }
            }
            check_size(found.iter())?;
        }
        refusal.filter(|_| readable == 0).map_or(Ok(()), |cause| Err(unreadable(&cause)))?;
        self.check_living(namespace).await?;
        if self.owner.namespace.is_none() {
            let wanted = select::Kind { group: "", version: "v1", name: "Namespace", namespace: None };
            let query = self.locate(wanted, Filter::Name(namespace.into())).await?;
            found.extend(self.ask(query).await?.map_err(|cause| unreadable(&cause))?);
        }
        Ok(found)
    }

    /// The namespaces that a selector across all of them has lost something from, and that are going or gone.
    async fn lost_with_their_namespace(&self, kind: &Kind, found: &[Item]) -> Result<Vec<Target>, SelectError> {
        let found: HashSet<_> = found.iter().map(|item| &item.id).collect();
        let lost = self.earlier.iter().filter(|id| kind.is_kind_of(id) && !found.contains(id));
        let mut retained = Vec::new();
        for namespace in lost.filter_map(|id| id.namespace.as_deref()).collect::<BTreeSet<_>>() {
            if !self.is_living(namespace).await? {
                retained.push(Target { namespace: Some(namespace.into()), ..Target::default() });
            }
        }
        Ok(retained)
    }

    /// Asked afresh after a list: a namespace that is being deleted empties, and that must not reach the members.
    async fn is_living(&self, namespace: &str) -> Result<bool, SelectError> {
        if self.stand_ins.ids().any(|id| id.is_namespace() && *id.name == *namespace) {
            return Ok(true);
        }
        Ok(optional(self.hub_resources.namespace(namespace).await)?
            .is_some_and(|live| live.deletion_timestamp.is_none()))
    }

    async fn check_living(&self, namespace: &str) -> Result<(), SelectError> {
        if !self.is_living(namespace).await? {
            return Err(missing(format_args!(
                "the namespace {namespace} is missing or being deleted on the hub: create it"
            )));
        }
        Ok(())
    }

    async fn ask(&mut self, query: Query) -> Result<Answer, SelectError> {
        self.used.insert(query.clone());
        let is_current = self.listener.as_ref().is_none_or(|listener| !listener.is_outdated(&query));
        if let Some(answer) = self.answers.get(&query).filter(|_| is_current) {
            return Ok(answer.clone());
        }
        // An operator that is limited to some namespaces may not watch across them.
        let within = query.namespace.as_deref().filter(|_| !self.hub_resources.config.hub.watch_namespaces.is_empty());
        let feed = self.listener.as_ref().map(|listener| self.hub_resources.feed(&query.kind, within, listener));
        self.answers.remove(&query);
        self.feeds.extend(feed.clone().map(|feed| (query.clone(), feed)));
        self.listener.iter().for_each(|listener| listener.begin(&query));
        let patience = self.hub_resources.config.hub.timeout.0;
        let health = match &feed {
            Some(feed) => {
                tokio::time::timeout(patience, feed.health()).await.map_err(|_| ApiError::Timeout(patience))?
            }
            None => Health::Watching,
        };
        let answer = match health {
            Health::Refused(code, cause) => {
                if code == 404 {
                    self.hub_resources.discovery.forget(&query.kind.group);
                }
                Err(cause)
            }
            Health::Starting | Health::Watching => self.list(&query).await?,
        };
        self.answers.insert(query, answer.clone());
        Ok(answer)
    }

    async fn list(&self, query: &Query) -> Result<Answer, SelectError> {
        let (Query { kind, namespace, filter }, connection) = (query, &self.hub_resources.hub.connection);
        let account = tenancy::hub_account(&self.hub_resources.config.tenancy, &self.owner, &self.spec)?;
        let request =
            Request::get(kind.within(namespace.as_deref())).acting_as(account.as_ref()).with("limit", PAGE_SIZE);
        let request = match filter {
            Filter::Name(name) => request.with("fieldSelector", format!("metadata.name={}", escaped(name))),
            Filter::Labels(selector) => request.with("labelSelector", selector.to_query()),
            Filter::All if (&*kind.group, &*kind.name) == ("", "Secret") => {
                request.with("fieldSelector", "type!=helm.sh/release.v1")
            }
            Filter::All => request,
        };
        let (mut items, mut uids, mut token) = (Vec::new(), HashSet::default(), String::new());
        loop {
            let mut page: Value = match connection.json(request.clone().with("continue", &token)).await {
                Err(error) if matches!(error.code(), Some(403..=405)) => return Ok(Err(error.to_string())),
                page => page?,
            };
            if !page["metadata"]["resourceVersion"].is_string() {
                return Err(ApiError::Malformed.into());
            }
            for live in page["items"].as_array_mut().into_iter().flatten().filter(|live| live.is_object()) {
                (live["apiVersion"], live["kind"]) = (kind.api_version().into(), kind.name.as_str().into());
                // One that is the hub's own matters only if it is named, or has to be let go.
                let matters = |item: &Item| {
                    !item.is_generated || matches!(filter, Filter::Name(_)) || self.earlier.contains(&item.id)
                };
                if let Some(item) = self.item(kind, live).filter(matters) {
                    uids.extend(live["metadata"]["uid"].as_str().map(String::from));
                    items.push(item);
                }
            }
            check_size(items.iter())?;
            token = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if token.is_empty() {
                self.listener.iter().for_each(|listener| listener.found(query, uids.clone()));
                self.stand_in(query, &mut items);
                return Ok(Ok(items));
            }
        }
    }

    fn stand_in(&self, Query { kind, namespace, filter }: &Query, items: &mut Vec<Item>) {
        for (id, live) in self.stand_ins.of_kind((&kind.group, &kind.name), kind.namespaced) {
            items.retain(|item| item.id != id);
            let matches = match filter {
                Filter::Name(name) => id.name == *name,
                Filter::Labels(selector) => StandIns::has_labels(&live, selector),
                Filter::All => true,
            };
            items.extend(
                self.item(kind, &live).filter(|_| matches && (namespace.is_none() || *namespace == id.namespace)),
            );
        }
    }

    /// `None` for one that is being deleted, or is a copy that this hub made as its own member.
    fn item(&self, kind: &Arc<Kind>, live: &Value) -> Option<Item> {
        let metadata = &live["metadata"];
        let id = ResourceId::new(&kind.group, &kind.name, metadata["namespace"].as_str(), metadata["name"].as_str()?);
        if !metadata["deletionTimestamp"].is_null() || Marks::read(&id, metadata).is_of(&self.hub_resources.hub_id) {
            return None;
        }
        let manifest = select::export(&id, live);
        Some(Item {
            bytes: measure(&manifest).unwrap_or(MAX_MEBIBYTES << 20),
            hub_additions: select::hub_additions(&id, live, &manifest),
            is_generated: select::is_generated(&id, live),
            source: Source { kind: kind.clone(), content: Digest::of(&manifest), original: Original::new(live) },
            manifest: manifest.into(),
            id,
        })
    }
}

/// A field selector gives these a meaning.
fn escaped(name: &str) -> String {
    name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=")
}

fn check_size<'a>(items: impl ExactSizeIterator<Item = &'a Item>) -> Result<(), Failure> {
    if items.len() <= MAX_RESOURCES && items.map(|item| item.bytes).sum::<usize>() <= MAX_MEBIBYTES << 20 {
        return Ok(());
    }
    let limits = format!("{MAX_RESOURCES} resources or {MAX_MEBIBYTES} MiB");
    Err(Failure::new(Reason::TooLarge, format!("spec.select finds more than {limits}: split it over several objects")))
}
