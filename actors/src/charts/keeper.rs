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
    charts::{ChartIndex, KeptChart, KeptRendering, Recipe, delete_hooks_are_lost, without_last_rendering},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{Digest, ObjectId},
    plan::NeededRendering,
    render::{ChartRef, ReleaseRequest, Rendering, Resource, SavedOverrides},
    tenancy::Role,
};
use serde_json::json;
use tokio::sync::{Mutex, Semaphore, watch};

use super::{
    helm::{HelmPool, HelmRun},
    member::Destination,
    memo::Memo,
    part::{Part, StoredPart},
    storage::ChartStorage,
};
use crate::platform;

/// While Helm has more to do, the renderings that end within this time share a write of the index, and of the status.
const GATHERING: Duration = Duration::from_secs(1);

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
    /// Held for a download, so that one object takes no more than one of the pool's turns.
    fetching: Mutex<()>,
    /// Each run of Helm holds a receiver until its rendering is stored.
    unfinished: watch::Sender<()>,
    charts: Memo<(KeptChart, Rc<[u8]>)>,
    loaded: Memo<Option<Part>>,
    made: Memo<Part>,
    stored_overrides: Memo<()>,
}

impl ChartKeeper {
    pub async fn open(pool: Arc<HelmPool>, storage: ChartStorage, owner: ObjectId) -> Result<Self, Failure> {
        let (index, runs) = (storage.load_index().await?.into(), Semaphore::new(pool.runs_for_one_object));
        let (changes, stored_changes, has_leftovers, charts, loaded, made, stored_overrides, unfinished) =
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
            fetching: Mutex::default(),
            charts,
            loaded,
            made,
            stored_overrides,
            unfinished,
        })
    }

    pub fn index(&self) -> Ref<'_, ChartIndex> {
        self.index.borrow()
    }

    /// The hub hears of it with the next write of the index.
    pub fn note_given(&self, cluster: &Facts, release: &str) {
        if self.index.borrow_mut().give(cluster, release) {
            self.note_change();
        }
    }

    /// Frees the charts, and lets what has failed be tried again.
    pub fn forget_finished(&self) {
        self.charts.forget_finished();
        self.loaded.forget_finished();
        self.made.forget_finished();
        self.stored_overrides.forget_finished();
    }

    pub async fn provide(&self, to: &Destination, need: &NeededRendering) -> Result<Arc<Rendering>, Failure> {
        let role = to.facts.role(self.owner.namespace.as_deref());
        if let NeededRendering::Requested(request) = need {
            let allowed = self.pool.helm.check_allowed(&request.chart, role);
            allowed.map_err(|problem| request.failure(Reason::ChartFetchFailed, problem))?;
        }
        let kept = self.index().find(&to.facts, need).cloned();
        let found = match kept {
            Some(kept) => self.load_whole(&kept.rendering).await?.map(|resources| (kept, resources)),
            None => None,
        };
        let rendering = match (need, found) {
            (NeededRendering::Requested(request), Some(found)) => self.assign(&to.facts, request, found).await?,
            (NeededRendering::Requested(request), None) => {
                self.assign(&to.facts, request, self.render(to, request, role).await?).await?
            }
            (NeededRendering::Last(release), Some((kept, resources))) => {
                let saved_overrides = self.load_overrides(release, kept.overrides.as_deref()).await?;
                Rendering { id: Digest::of(&json!(kept.rendering)), resources, saved_overrides }
            }
            (NeededRendering::Last(release), None) => without_last_rendering(&self.index(), &to.facts, release)?,
        };
        self.store_index().await?;
        Ok(rendering.into())
    }

    /// Makes it the cluster's latest rendering.
    async fn assign(
        &self,
        cluster: &Facts,
        request: &ReleaseRequest,
        (mut kept, resources): (KeptRendering, Vec<Arc<Resource>>),
    ) -> Result<Rendering, Failure> {
        if resources.iter().any(|one| one.hook().is_some_and(|hook| hook.runs_on_delete())) {
            kept.overrides = Some(self.store_overrides(&request.saved_overrides).await?);
        }
        let id = Digest::of(&json!(kept.rendering));
        if self.index.borrow_mut().assign(cluster, kept) {
            self.note_change();
        }
        Ok(Rendering { id, resources, saved_overrides: request.saved_overrides.clone() })
    }

    async fn store_overrides(&self, overrides: &SavedOverrides) -> Result<String, Failure> {
        let id = Digest::of(&json!(overrides)).to_string();
        let store = async || {
            if self.storage.load(&id).await?.is_some() {
                return Ok(());
            }
            self.has_leftovers.set(true);
            self.storage.store(&id, json!(overrides).to_string().into()).await
        };
        self.stored_overrides.get(&id, store).await.map(|()| id)
    }

    async fn load_overrides(&self, release: &str, id: Option<&str>) -> Result<Arc<SavedOverrides>, Failure> {
        let Some(id) = id else { return Ok(Arc::default()) };
        let found = self.storage.load(id).await?.and_then(|text| serde_json::from_slice(&text).ok());
        found.ok_or_else(|| delete_hooks_are_lost(release))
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
            let _one_at_a_time = self.fetching.lock().await;
            let kept = self.index().chart(&id).cloned();
            if let Some(kept) = &kept
                && let Some(archive) = self.storage.load(&id).await?
            {
                return Ok((kept.clone(), archive.into()));
            }
            let (login, turn) = (request.login.clone().transpose()?, self.pool.fetches.acquire().await);
            // A tag that has moved is not followed, even if the archive is lost.
            let digest = kept.map(|kept| kept.status.digest).or(request.chart.digest.clone());
            let fetched = self.pool.helm.fetch(&ChartRef { digest, ..request.chart.clone() }, login, role).await;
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
        // One cluster's login may fail where another's works.
        let login = request.login.as_ref().map(|login| login.as_ref().map(|source| (&source.id, source.digest)));
        self.charts.get(&format!("{id} {role:?} {login:?}"), fetch).await
    }

    async fn render(
        &self,
        to: &Destination,
        request: &Arc<ReleaseRequest>,
        role: Role,
    ) -> Result<(KeptRendering, Vec<Arc<Resource>>), Failure> {
        // Without `lookup`, a chart would make new passwords.
        if self.storage.keeps() && to.member.is_none() {
            return Err(
                request.failure(Reason::Unreachable, "its rendering is gone from the hub, and the member is not ready")
            );
        }
        let (chart, archive) = self.chart(request, role).await?;
        let recipe = Recipe::new(&self.index(), &chart, request, &to.facts, to.installation)?;
        let unanswered = |error| request.failure(Reason::MemberError, format!("cannot read the member: {error}"));
        let capabilities = to.capabilities(recipe.traits).await.map_err(unanswered)?;
        let is_upgrade = match &to.member {
            _ if recipe.follows_own_install => true,
            Some(member) => member.has_helm_release(&request.namespace, &request.name).await.map_err(unanswered)?,
            None => false,
        };
        let (id, validates) = (recipe.id(&capabilities, is_upgrade), recipe.validates(role));
        let member = to.member.clone().filter(|_| recipe.traits.looks_up);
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
        Ok((recipe.kept_as(id, definitions.unwrap_or_default(), &capabilities), resources.to_vec()))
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
