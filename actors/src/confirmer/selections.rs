//! Reads what each object selects, if it could select something that is about to be removed or replaced.
//! It also checks that the values which the removals were planned from are current.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetsync_model::{
    api::{FederatedSpec, Select},
    hub::HubObject,
    identity::{ObjectId, ResourceId},
    select::{self, Request},
    store::{Contents, SelectedBy, Store},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    client::ApiError,
    sources::{HubResources, Reader, SelectError, Selection},
};

const AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Found {
    pub selected_by: SelectedBy,
    pub contents: BTreeMap<ObjectId, Contents>,
    /// The objects whose removals rest on something that could not be read.
    pub errors: BTreeMap<ObjectId, String>,
}

pub async fn read(hub: &Arc<HubResources>, store: &Mutex<Store>, objects: &[&ObjectId]) -> Found {
    let (at_stake, mut candidates): (BTreeMap<_, BTreeSet<_>>, Vec<_>) = {
        let store = store.lock();
        let at_stake = |id| {
            let unwanted = store.freshness.unwanted(id).map(|(_, resource)| resource);
            unwanted.chain(store.freshness.replaceable(id).map(|(resource, _)| resource)).cloned().collect()
        };
        let selecting = store.objects().filter(|object| object.selects());
        (objects.iter().map(|&id| (id, at_stake(id))).collect(), selecting.cloned().collect())
    };
    let could_find = |candidate: &_, ids: &BTreeSet<_>| ids.iter().any(|id| select::could_find_copy(candidate, id));
    candidates.retain(|candidate| at_stake.values().any(|ids| could_find(candidate, ids)));
    let reads = stream::iter(&candidates).map(async |candidate| (candidate, read_one(hub, candidate).await));
    let (mut reads, mut found) = (reads.buffered(AT_ONCE), Found::default());
    while let Some((candidate, outcome)) = reads.next().await {
        let explain = |cause: &dyn std::fmt::Display| format!("what {} selects: {cause}", candidate.id);
        let own = at_stake.get(&candidate.id);
        let selected = match outcome {
            Ok(Outcome::Whole(selection)) => {
                // Of a kind that could not be read, it may select anything.
                let unread = || selection.selected.retained.iter().filter(|it| it.group.is_some() && it.name.is_none());
                let unknown = own.into_iter().flatten().filter(|id| unread().any(|kind| kind.matches(id)));
                found.contents.extend(own.map(|_| (candidate.id.clone(), selection.contents().collect())));
                selection.sources.keys().chain(unknown).cloned().collect()
            }
            Ok(Outcome::Broken(cause, wanted)) => {
                found.errors.extend(own.map(|_| (candidate.id.clone(), explain(&cause))));
                wanted
            }
            Err(error) => {
                let affected = at_stake.iter().filter(|(_, ids)| could_find(candidate, ids));
                found.errors.extend(affected.map(|(&id, _)| (id.clone(), explain(&error))));
                continue;
            }
        };
        selected.into_iter().for_each(|id| found.selected_by.entry(id).or_default().push(candidate.id.clone()));
    }
    for &id in objects {
        let Some(known) = store.lock().freshness.value_sources(id).cloned() else { continue };
        let versions = known.values().flatten().map(|source| (source.id.clone(), source.resource_version.clone()));
        let outdated = hub.first_outdated(versions).await.map_err(|error| format!("its values: {error}"));
        let outdated =
            outdated.map(|found| found.map(|source| format!("{source} has changed, which its watch has yet to show")));
        found.errors.extend(outdated.unwrap_or_else(Some).map(|error| (id.clone(), error)));
    }
    found
}

enum Outcome {
    Whole(Box<Selection>),
    /// An entry fails, which stops the object. It still wants what its entries name, and what the others find.
    Broken(String, BTreeSet<ResourceId>),
}

async fn read_one(hub: &Arc<HubResources>, object: &HubObject) -> Result<Outcome, ApiError> {
    let Ok(spec) = &object.spec else { return Ok(Outcome::Whole(Box::default())) };
    let read =
        async |spec| match Reader::once(hub.clone(), object.id.clone(), spec, &object.status.inventory).read().await {
            Ok(selection) => Ok(Ok(selection)),
            Err(SelectError::Failed(failure)) => Ok(Err(failure)),
            Err(SelectError::Unanswered(error)) => Err(error),
        };
    let failure = match read(spec.clone()).await? {
        Ok(selection) => return Ok(Outcome::Whole(selection.into())),
        Err(failure) => failure,
    };
    let alone = |entry: &Select| FederatedSpec { select: vec![entry.clone()].into(), ..FederatedSpec::clone(spec) };
    let mut wanted = BTreeSet::new();
    for (index, entry) in spec.select.iter().enumerate() {
        if let Ok(Request::Named(kind, name)) = select::request(&object.id, index, entry) {
            wanted.insert(ResourceId::new(kind.group, kind.name, kind.namespace, name));
        }
        wanted.extend(read(alone(entry).into()).await?.into_iter().flat_map(|found| found.sources.into_keys()));
    }
    Ok(Outcome::Broken(failure.to_string(), wanted))
}
