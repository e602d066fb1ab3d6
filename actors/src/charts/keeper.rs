//! Gives one object's renderings: from the hub if they are kept there, and otherwise from Helm.
//!
//! A rendering is handed out only once the hub holds it, and the index says which cluster has it. So whatever happens
//! next, that cluster gets the same one again.

use std::{
    cell::{Cell, Ref, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use fleetsync_model::{
    api::ChartStatus,
    chart_index::{ChartIndex, ClusterLife, KeptChart, KeptRendering},
    failure::{Failure, Reason},
    fleet::{Facts, minor_version},
    identity::{Digest, ObjectId},
    plan::Wish,
    render::{Patches, ReleaseRequest, Rendering, Resource},
    tenancy::Role,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore, watch};

use super::{
    helm::{HelmPool, HelmRun},
    member::{Capabilities, Destination},
    memo::Memo,
    part::{Part, StoredPart},
    storage::ChartStorage,
};
use crate::platform;

/// While Helm has more to do, the renderings that end within this time share a write of the index, and of the status.
const GATHERING: Duration = Duration::from_secs(1);

fn life(facts: &Facts) -> ClusterLife<'_> {
    (&facts.name, facts.cluster_id.as_deref())
}

pub struct ChartKeeper {
    pool: Arc<HelmPool>,
    storage: ChartStorage,
    owner: ObjectId,
    index: RefCell<ChartIndex>,
    /// Counts the changes of the index: those made, and those that the hub has.
    changes: Cell<u64>,
    stored_changes: Mutex<u64>,
    /// Whether the hub may hold something that the index does not refer to.
    has_leftovers: Cell<bool>,
    runs: Semaphore,
    /// Each run of Helm holds a receiver until its rendering is stored.
    unfinished: watch::Sender<()>,
    charts: Memo<(KeptChart, Rc<[u8]>)>,
    loaded: Memo<Option<Part>>,
    made: Memo<Part>,
    stored_patches: Memo<()>,
}

impl ChartKeeper {
    pub async fn open(pool: Arc<HelmPool>, storage: ChartStorage, owner: ObjectId) -> Result<Self, Failure> {
        let (index, runs) = (storage.load_index().await?.into(), Semaphore::new(pool.runs_for_one_object));
        let (changes, stored_changes, has_leftovers, charts, loaded, made, stored_patches, unfinished) =
            Default::default();
        Ok(Self {
            pool,
            storage,
            owner,
            index,
            changes,
            stored_changes,
            has_leftovers,
            runs,
            charts,
            loaded,
            made,
            stored_patches,
            unfinished,
        })
    }

    pub fn index(&self) -> Ref<'_, ChartIndex> {
        self.index.borrow()
    }

    fn kept(&self, cluster: &Facts, wish: &Wish) -> Option<KeptRendering> {
        let is_meant = |kept: &&KeptRendering| match wish {
            Wish::Release(request) => {
                let versions = kept.kubernetes.as_deref().zip(cluster.minor_version.as_deref());
                kept.request == request.id.to_string() && versions.is_none_or(|(then, now)| then == now)
            }
            Wish::LastRendering(release) => kept.release == *release,
        };
        let index = self.index();
        let given = index.given(life(cluster), wish.release()).filter(|_| matches!(wish, Wish::LastRendering(_)));
        given.or_else(|| index.renderings(life(cluster)).find(is_meant)).cloned()
    }

    /// Whether reading the hub is enough.
    pub fn has(&self, cluster: &Facts, wish: &Wish) -> bool {
        matches!(wish, Wish::LastRendering(_)) || self.kept(cluster, wish).is_some()
    }

    /// The hub hears of it with the next write of the index.
    pub fn note_given(&self, cluster: &Facts, release: &str) {
        if self.index.borrow_mut().give(life(cluster), release) {
            self.note_change();
        }
    }

    /// Frees the charts, and lets what has failed be tried again.
    pub fn forget_finished(&self) {
        self.charts.forget_finished();
        self.loaded.forget_finished();
        self.made.forget_finished();
        self.stored_patches.forget_finished();
    }

    pub async fn provide(&self, to: &Destination, wish: &Wish) -> Result<Arc<Rendering>, Failure> {
        let role = to.facts.role(self.owner.namespace.as_deref());
        if let Wish::Release(request) = wish {
            let allowed = self.pool.helm.check_allowed(&request.chart, role);
            allowed.map_err(|problem| request.failure(Reason::ChartFetchFailed, problem))?;
        }
        let found = match self.kept(&to.facts, wish) {
            Some(kept) => self.load_whole(&kept.rendering).await?.map(|resources| (kept, resources)),
            None => None,
        };
        let (mut kept, resources) = match (found, wish) {
            (Some(found), _) => found,
            (None, Wish::Release(request)) => self.render(to, request, role).await?,
            (None, Wish::LastRendering(_)) => {
                return Ok(
                    Rendering { id: Digest::of(&Value::Null), resources: Vec::new(), patches: Arc::default() }.into()
                );
            }
        };
        let has_delete_hooks = resources.iter().any(|one| one.hook().is_some_and(|hook| hook.runs_on_delete()));
        let patches = match wish {
            Wish::Release(request) if has_delete_hooks => {
                kept.patches = Some(self.store_patches(&request.patches).await?);
                request.patches.clone()
            }
            Wish::Release(request) => request.patches.clone(),
            Wish::LastRendering(_) => self.load_patches(kept.patches.as_deref()).await?,
        };
        let id = Digest::of(&json!(kept.rendering));
        if matches!(wish, Wish::Release(_)) && self.index.borrow_mut().assign(life(&to.facts), kept) {
            self.note_change();
        }
        self.store_index().await?;
        Ok(Rendering { id, resources, patches }.into())
    }

    async fn store_patches(&self, patches: &Patches) -> Result<String, Failure> {
        let id = Digest::of(&json!(patches)).to_string();
        let store = async || {
            if self.storage.load(&id).await?.is_some() {
                return Ok(());
            }
            self.has_leftovers.set(true);
            self.storage.store(&id, json!(patches).to_string().into()).await
        };
        self.stored_patches.get(&id, store).await.map(|()| id)
    }

    async fn load_patches(&self, id: Option<&str>) -> Result<Arc<Patches>, Failure> {
        let Some(id) = id else { return Ok(Arc::default()) };
        self.storage.load(id).await?.and_then(|text| serde_json::from_slice(&text).ok()).ok_or_else(|| {
            let message = "the overrides for its delete hooks are gone from the hub: set spec.deletion.skipHooks";
            Failure::new(Reason::HookFailed, message)
        })
    }

    fn note_change(&self) {
        self.changes.update(|changes| changes + 1);
        self.has_leftovers.set(true);
    }

    async fn store_index(&self) -> Result<(), Failure> {
        let needed = self.changes.get();
        let mut stored = self.stored_changes.lock().await;
        if *stored < needed && self.storage.keeps() {
            _ = tokio::time::timeout(GATHERING, self.unfinished.closed()).await;
            // Those that share the last rendering are about to ask too.
            tokio::task::yield_now().await;
            let (index, changes) = (self.index().clone(), self.changes.get());
            self.storage.store_index(&index).await?;
            *stored = changes;
        }
        Ok(())
    }

    /// Whether [`Self::trim_to`] has anything to do.
    pub fn exceeds(&self, trimmed: &ChartIndex) -> bool {
        self.has_leftovers.get() || *trimmed != *self.index()
    }

    /// Nothing else may be under way, or what it has just stored could be deleted.
    pub async fn trim_to(&self, trimmed: ChartIndex) -> Result<(), Failure> {
        self.store_index().await?;
        if trimmed != *self.index() && !trimmed.is_empty() {
            self.storage.store_index(&trimmed).await?;
        }
        self.storage.trim(&trimmed).await?;
        self.index.replace(trimmed);
        self.has_leftovers.set(false);
        Ok(())
    }

    async fn load_whole(&self, id: &str) -> Result<Option<Vec<Arc<Resource>>>, Failure> {
        let Some(rest) = self.load_part(id).await? else { return Ok(None) };
        let definitions = self.load_part(rest.definitions.as_deref().unwrap_or_default()).await?;
        Ok(definitions.map(|definitions| [&*definitions.resources, &*rest.resources].concat()))
    }

    async fn load_part(&self, id: &str) -> Result<Option<Part>, Failure> {
        let load = async || {
            let (text, owner) = (self.storage.load(id).await?, self.owner.clone());
            Ok(platform::blocking(move || serde_json::from_slice::<StoredPart>(&text?).ok()?.checked(&owner).ok())
                .await)
        };
        let loaded = self.loaded.get(id, load).await?;
        // It is about to be stored.
        loaded.is_none().then(|| self.loaded.forget(id));
        Ok(loaded)
    }

    async fn chart(&self, request: &ReleaseRequest, role: Role) -> Result<(KeptChart, Rc<[u8]>), Failure> {
        let id = request.chart.id().to_string();
        let fetch = async || {
            let kept = self.index().chart(&id).cloned();
            if let Some(kept) = &kept
                && let Some(archive) = self.storage.load(&id).await?
            {
                return Ok((kept.clone(), archive.into()));
            }
            let (login, turn) = (request.login.clone().transpose()?, self.pool.fetches.acquire().await);
            let fetched = self.pool.helm.fetch(&request.chart, login, role).await;
            let fetched = fetched.map_err(|problem| request.failure(Reason::ChartFetchFailed, problem))?;
            drop(turn);
            self.has_leftovers.set(true);
            self.storage.store(&id, fetched.archive.clone()).await?;
            let (chart, version) = (request.chart.chart.clone(), request.chart.version.clone());
            let status = ChartStatus { chart, version, digest: fetched.digest };
            let kept = KeptChart { id: id.clone(), status, traits: fetched.traits };
            self.index.borrow_mut().add_chart(kept.clone());
            self.note_change();
            Ok((kept, fetched.archive.into()))
        };
        self.charts.get(&id, fetch).await
    }

    async fn render(
        &self,
        to: &Destination,
        request: &ReleaseRequest,
        role: Role,
    ) -> Result<(KeptRendering, Vec<Arc<Resource>>), Failure> {
        // Without `lookup`, a chart would make new passwords.
        if self.storage.keeps() && to.member.is_none() {
            return Err(
                request.failure(Reason::Unreachable, "its rendering is gone from the hub, and the member is not ready")
            );
        }
        let (chart, archive) = self.chart(request, role).await?;
        let traits = request.traits_with(chart.traits);
        let unanswered = |error| request.failure(Reason::MemberError, format!("cannot read the member: {error}"));
        let capabilities = to.capabilities(traits).await.map_err(unanswered)?;
        let was_given = self.index().given(life(&to.facts), &request.name).is_some();
        let is_upgrade = match &to.member {
            _ if to.is_installed && was_given => true,
            Some(member) => member.has_helm_release(&request.namespace, &request.name).await.map_err(unanswered)?,
            None => false,
        };
        let validates = role == Role::Administrator || !traits.has_remote_schema;
        let only_for = (!traits.is_shareable()).then(|| life(&to.facts));
        let Capabilities { version, api_versions } = &capabilities;
        let inputs = json!([request.id.to_string(), chart.status.digest, version, api_versions, is_upgrade, only_for]);
        let (id, member) = (Digest::of(&inputs).to_string(), to.member.clone().filter(|_| traits.looks_up));

        let run = HelmRun { archive: &archive, request, capabilities: &capabilities, is_upgrade, validates, member };
        let make = async || {
            let is_anothers = self.index().has_rendering(&id);
            if is_anothers && let Some(resources) = self.load_whole(&id).await? {
                let definitions = self.load_part(&id).await?.and_then(|part| part.definitions);
                return Ok(Part { resources: resources.into(), definitions });
            }
            self.make(&id, run).await
        };
        let Part { resources, definitions } = self.made.get(&id, make).await?;
        let (release, request, definitions) =
            (request.name.clone(), request.id.to_string(), definitions.unwrap_or_default());
        let kubernetes = version.as_deref().filter(|_| !traits.generates_secrets).map(|it| minor_version(it).into());
        let kept =
            KeptRendering { release, request, chart: chart.id, rendering: id, definitions, patches: None, kubernetes };
        Ok((kept, resources.to_vec()))
    }

    /// Runs Helm, and stores the result. The part that it returns has the CRDs too.
    async fn make(&self, id: &str, run: HelmRun<'_>) -> Result<Part, Failure> {
        let (request, _unfinished) = (run.request, self.unfinished.subscribe());
        let fails = |problem: String| request.failure(Reason::ChartRenderFailed, problem);
        let turns = (self.runs.acquire().await, self.pool.runs.acquire().await);
        let output = self.pool.helm.template(run).await.map_err(fails)?;
        drop(turns);

        let has_secrets = output.has_read_secrets || request.has_secret_values();
        let manifests = request.manifests(output.definitions, output.templates).into_iter();
        let (definitions, rest) = manifests.partition(|manifest| manifest["kind"] == "CustomResourceDefinition");
        let definitions = StoredPart { manifests: definitions, has_secrets, definitions: None };
        let (definitions_id, definitions) =
            platform::blocking(|| (Digest::of(&json!(definitions)).to_string(), definitions)).await;
        let rest = StoredPart { manifests: rest, has_secrets, definitions: Some(definitions_id.clone()) };
        let keep = async |id: &str, part: StoredPart| {
            let owner = self.owner.clone();
            let (text, part) = platform::blocking(move || (json!(part).to_string(), part.checked(&owner))).await;
            let part = part.map_err(fails)?;
            self.has_leftovers.set(true);
            self.storage.store(id, text.into()).await.map(|()| part)
        };
        let keep_definitions = async || match self.load_part(&definitions_id).await? {
            Some(kept) => Ok(kept),
            None => keep(&definitions_id, definitions).await,
        };
        let (definitions, rest) = (self.made.get(&definitions_id, keep_definitions).await?, keep(id, rest).await?);
        Ok(Part { resources: [&*definitions.resources, &*rest.resources].concat().into(), ..rest })
    }
}
