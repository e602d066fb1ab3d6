//! Looks at a member for the command line. It sends only reads and dry runs.

use std::{collections::BTreeSet, sync::Arc};

use fleetsync_actors::{
    Archive, HubResources, MemberConnections, Reader, SelectError,
    charts::{ChartStorage, HelmPool, Rights},
    client::{
        ApiError, Connection,
        discovery::{Discovery, Lookups, Served, all_versions},
        dry_run,
        hub::Hub,
        request::Request,
        watch::list,
    },
    connect_once,
};
use fleetsync_model::{
    api::{FederatedSpec, HookPhase, JobRun, Mode, Occasion},
    config::Config,
    copy::{Difference, Observed},
    failure::{Class, Failure, Reason},
    fleet::NamespaceTemplate,
    hub::MemberRecord,
    identity::{HubId, ObjectId, ResourceId},
    marks::{self, Owner},
    member::{Action, Live, Recourse, Release, Wanted},
    order::Order,
    refusal,
    removal::{RemovalStep, removal_step},
    render::Resource,
    rollout::Revision,
    select::{Selected, StandIns},
};

use super::gateway;
use crate::helm::HelmProgram;

/// What the operator would do to one resource. Deletions sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Delete(ResourceId),
    /// An immutable field changes, and `apply.recreate` names it.
    Recreate(ResourceId),
    Leave(ResourceId),
    HandOver(ResourceId),
    Create(ResourceId),
    /// Its kind or namespace is not there yet, so the member cannot validate it.
    CreateUnchecked(ResourceId),
    Adopt(ResourceId, Vec<Difference>),
    Update(ResourceId, Vec<Difference>),
    /// On these events, such as `pre-upgrade`.
    RunHook(ResourceId, String),
    Fail(Failure),
}

pub struct Inspector {
    hub: Hub,
    pub hub_resources: Arc<HubResources>,
    pub config: Config,
    pub stand_ins: Arc<StandIns>,
    pub hub_id: HubId,
    pub helm: Arc<HelmPool>,
    /// The operator's own clients, if this runs within it.
    members: Option<Arc<MemberConnections>>,
}

impl Inspector {
    pub async fn new(config: Config, connection: Connection) -> Result<Self, String> {
        let hub = Hub::over(connection);
        let hub_id = hub.known_id(&config).await?;
        let hub_resources = HubResources::new(hub.clone(), hub_id.clone(), config.clone());
        let helm = HelmProgram::pool_for_command(&config.charts);
        Ok(Self { hub, hub_resources, config, stand_ins: Arc::default(), hub_id, helm, members: None })
    }

    pub fn within_operator(self, members: Arc<MemberConnections>, helm: Arc<HelmPool>) -> Self {
        Self { members: Some(members), helm, ..self }
    }

    /// From now on the hub is read as if these had been applied to it.
    pub fn stand_in(&mut self, resources: StandIns) {
        self.stand_ins = resources.into();
    }

    /// What `spec.select` comes to now, and the `earlier_secrets`. The outer error means that the hub did not answer.
    pub async fn select(
        &self,
        owner: &ObjectId,
        spec: &Arc<FederatedSpec>,
        inventory: &[ResourceId],
        earlier_secrets: BTreeSet<ResourceId>,
    ) -> Result<Result<Selected, Failure>, String> {
        if spec.select.is_empty() && earlier_secrets.is_empty() {
            return Ok(Ok(Selected::default()));
        }
        let reader = Reader::once(self.hub_resources.clone(), owner.clone(), spec.clone(), inventory);
        match reader.with_earlier_secrets(earlier_secrets).with_stand_ins(self.stand_ins.clone()).read().await {
            Ok(selection) => Ok(Ok(selection.selected)),
            Err(SelectError::Failed(failure)) => Ok(Err(failure)),
            Err(SelectError::Unanswered(error)) => Err(format!("cannot read what {owner} selects: {error}")),
        }
    }

    pub async fn revision(&self, owner: &ObjectId, id: &str) -> Result<Revision, String> {
        let loaded = Archive::of(&self.hub, &self.config, owner).load(id).await;
        let loaded = loaded.map_err(|error| format!("cannot read revision {id}: {error}"))?;
        loaded.ok_or_else(|| format!("{owner} has no revision {id:?}; `fleetsync history` lists those that it has"))
    }

    /// The `apiVersion` and the name of the hub's kind that `word` means, and whether it is namespaced.
    pub async fn kind(&self, word: &str) -> Result<(String, String, bool), String> {
        let survey =
            self.hub_resources.survey().await.map_err(|error| format!("cannot read the hub's kinds: {error}"))?;
        let kind = survey.kinds.iter().find(|kind| kind.is_called(word));
        let kind = kind.ok_or_else(|| format!("the hub has no kind {word:?}; `kubectl api-resources` lists them"))?;
        Ok((kind.api_version(), kind.name.clone(), kind.namespaced))
    }

    pub fn charts_of(&self, owner: &ObjectId) -> ChartStorage {
        ChartStorage::on(&self.hub, &self.config, owner, Rights::Read)
    }

    /// With the member's stored credential, as the operator does. One that has a tunnel is reached as the user.
    pub async fn connect(&self, record: &MemberRecord) -> Result<Connection, String> {
        let (hub, name) = (&self.hub.connection, record.metadata.name.as_str());
        match &self.members {
            // With limits of its own, so that it uses up none of the operator's.
            Some(members) => {
                let not_ready = || format!("it is not ready: {}", record.readiness().reason);
                members.get(&name.into()).ok_or_else(not_ready)?.fork().map_err(|error| error.to_string())
            }
            None if !record.has_tunnel() => connect_once(&self.hub, &self.config, record).await,
            None if gateway::is_served(hub).await => gateway::proxy(hub, name),
            None => Err(format!("it has a tunnel, and {}", gateway::ABSENT)),
        }
    }

    pub async fn member(&self, record: &MemberRecord) -> Result<MemberView<'_>, String> {
        let (connection, template) = (self.connect(record).await?, record.facts().namespace_template);
        Ok(MemberView {
            inspector: self,
            connection,
            discovery: Discovery::default(),
            template,
            cluster_id: record.status.cluster_id.clone(),
        })
    }
}

pub struct MemberView<'a> {
    inspector: &'a Inspector,
    connection: Connection,
    discovery: Discovery,
    template: Option<NamespaceTemplate>,
    cluster_id: Option<String>,
}

impl MemberView<'_> {
    /// What `order` would change. An error means that the member could not be checked.
    pub async fn preview(
        &self,
        object: &ObjectId,
        order: &Order,
        heir: impl Fn(&ResourceId) -> Option<ObjectId>,
        wanted_by_others: &[ResourceId],
    ) -> Result<Vec<Change>, String> {
        let owner = Owner { hub: &self.inspector.hub_id, object };
        let mut order = self.template.as_ref().map_or_else(|| order.clone(), |template| template.order(order));
        // A suspended member, too, is shown what it would get.
        if order.policy.apply.mode == Mode::ReportDiff {
            Arc::make_mut(&mut order.policy).apply.mode = Mode::Enforce;
        }
        let (mut changes, mut lookups) = (Vec::new(), Lookups::default());
        let rescoped = self.discovery.fit_scope(&self.connection, &mut lookups, object, &order).await;
        let order = &rescoped.map_err(|error| error.to_string())?.unwrap_or(order);
        for wanted in order.apply.iter().filter(|resource| resource.hook().is_none()) {
            changes.extend(match self.preview_apply(owner, order, wanted, &mut lookups).await {
                Ok(change) => change,
                Err(error) => Some(refused(wanted, &error)?),
            });
        }
        let on_member = |id: &ResourceId| self.template.as_ref().map_or_else(|| id.clone(), |template| template.id(id));
        let mut spared: Vec<_> = wanted_by_others.iter().map(on_member).collect();
        for (id, disposal) in &order.remove {
            let live = match self.discovery.find(&self.connection, &mut lookups, id, None).await {
                Ok(Served::Yes(kind)) if kind.namespaced == id.namespace.is_some() => {
                    self.discovery.read(&self.connection, &kind, id, order.policy.account.as_ref()).await
                }
                other => other.map(|_| None),
            };
            let Some(live) = live.map_err(|error| unchecked(id, &error))? else { continue };
            let (disposal, heir) = (disposal.sparing(id, spared.iter()), heir(&order.sources.id(id)));
            let live = Observed::new(&live);
            let step = removal_step(owner, &order.policy.deletion, &live, disposal.sparing_hook(&live, order), heir);
            spared.extend((!matches!(step, RemovalStep::Delete(_) | RemovalStep::Wait(_))).then(|| id.clone()));
            changes.extend(match step {
                RemovalStep::Delete(_) => Some(Change::Delete(id.clone())),
                RemovalStep::Leave(_) => Some(Change::Leave(id.clone())),
                RemovalStep::HandOver(..) => Some(Change::HandOver(id.clone())),
                RemovalStep::Forget | RemovalStep::Wait(_) => None,
            });
        }
        changes.extend(hooks_to_run(order, self.cluster_id.as_deref(), &changes));
        changes.sort();
        Ok(changes)
    }

    async fn preview_apply(
        &self,
        owner: Owner<'_>,
        order: &Order,
        wanted: &Resource,
        lookups: &mut Lookups,
    ) -> Result<Option<Change>, ApiError> {
        let (id, policy) = (&wanted.id, &order.policy);
        let served = self.discovery.find(&self.connection, lookups, id, Some(&wanted.version)).await?;
        let kind = match served.for_applying(wanted, order) {
            Ok(kind) => kind,
            Err(failure) if failure.reason == Reason::KindNotServed => {
                return Ok(Some(Change::CreateUnchecked(id.clone())));
            }
            Err(failure) => return Ok(Some(Change::Fail(failure))),
        };
        let mut live = self.discovery.read(&self.connection, &kind, id, policy.account.as_ref()).await?.map(Live::from);
        let has_run = |run: &JobRun| run.resource == *id && run.content == wanted.digest.to_string();
        if live.is_none() && order.jobs.iter().any(has_run) {
            return Ok(None);
        }
        let wanted = Wanted::new(owner, order, wanted);
        let call = async |request: Request| self.connection.json(request.acting_as(policy.account.as_ref())).await;
        match wanted.decide(live.as_ref(), None) {
            Action::InSync | Action::KeepNewer(_) => return Ok(None),
            Action::Fail(failure, _) => return Ok(Some(Change::Fail(failure))),
            _ => {}
        }
        // Whatever else is decided, a dry run shows what it would come to.
        let dry_run = dry_run::apply(call, kind.path(id), &wanted, live.as_ref()).await?;
        live.iter_mut().for_each(|live| live.dry_run = Some(dry_run.clone()));
        let found = || live.iter().flat_map(|live| wanted.differences(live)).flatten().collect::<Vec<_>>();
        Ok(match (wanted.decide(live.as_ref(), None), dry_run) {
            (Action::InSync | Action::KeepNewer(_), _) => None,
            (Action::Fail(failure, _), _) => Some(Change::Fail(failure)),
            (_, Err(status)) if refusal::is_missing_namespace(&status) => Some(Change::CreateUnchecked(id.clone())),
            (_, Err(status)) if wanted.recourse(&status, live.as_ref()) == Recourse::Recreate => {
                Some(Change::Recreate(id.clone()))
            }
            (_, Err(status)) => return Err(ApiError::Refused(status)),
            _ if live.is_none() => Some(Change::Create(id.clone())),
            (Action::Join | Action::Inherit, _) if policy.apply.mode == Mode::CreateOnly => {
                Some(Change::Adopt(id.clone(), Vec::new()))
            }
            (Action::Join | Action::Inherit, _) => Some(Change::Adopt(id.clone(), found())),
            _ => Some(found()).filter(|found| !found.is_empty()).map(|found| Change::Update(id.clone(), found)),
        })
    }

    /// Every resource of any kind that has this hub's marks, and what could not be listed.
    pub async fn copies(&self) -> Result<(Vec<Observed>, Vec<String>), String> {
        let (mut copies, mut problems) = (Vec::new(), Vec::new());
        let hub = &self.inspector.hub_id;
        for (group, version) in all_versions(&self.connection).await.map_err(|error| error.to_string())? {
            if let Err(error) = self.discovery.fetch(&self.connection, &group, &version).await {
                problems.push(format!("{group}/{version}: {error}"));
            }
        }
        for kind in self.discovery.kinds() {
            let request = Request::get(kind.within(None))
                .metadata_only()
                .with("labelSelector", format!("{}={}", marks::HUB_LABEL, hub.as_str()));
            match list(&self.connection, request, |json| Ok(kind.observe(json))).await {
                Ok((items, _)) => copies.extend(items.into_iter().flatten().filter(|copy| copy.marks.is_of(hub))),
                // Its CRD has been deleted since it was discovered, and its resources with it.
                Err(error) if error.code() == Some(404) => {}
                Err(error) => problems.push(format!("{}: {error}", kind.name)),
            }
        }
        Ok((copies, problems))
    }
}

fn unchecked(id: &ResourceId, error: &ApiError) -> String {
    error.refusal(id).map_or_else(|| error.to_string(), |failure| failure.to_string())
}

/// A refusal is a finding. Any other error leaves the member unchecked.
fn refused(wanted: &Resource, error: &ApiError) -> Result<Change, String> {
    let failure = error.about_wanted(wanted).failure_mut().clone();
    match error {
        ApiError::Refused(_) if failure.reason.class() != Class::Transient => Ok(Change::Fail(failure)),
        ApiError::Refused(_) => Err(failure.to_string()),
        _ => Err(error.to_string()),
    }
}

/// `changes` are those of the other resources.
fn hooks_to_run(order: &Order, cluster_id: Option<&str>, changes: &[Change]) -> Vec<Change> {
    let is_new = |id: &ResourceId| {
        [Change::Create, Change::CreateUnchecked].iter().any(|new| changes.contains(&new(id.clone())))
    };
    let arriving = Release::all(&order.apply).into_iter().flat_map(|release| {
        release.hooks_ahead(order, cluster_id, release.resources.iter().all(|one| is_new(&one.id)))
    });
    let is_deleted =
        |release: &Release<'_>| release.resources.iter().any(|one| changes.contains(&Change::Delete(one.id.clone())));
    let leaving = Release::all(order.departing()).into_iter().filter(is_deleted);
    let leaving = leaving.flat_map(|release| release.hooks_from(HookPhase::Pre, Occasion::Delete));
    arriving.chain(leaving).map(|(id, event)| Change::RunHook(id, event)).collect()
}
