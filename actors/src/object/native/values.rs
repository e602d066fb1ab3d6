//! Keeps an object's view of the Secrets and ConfigMaps that it takes values from up to date.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use fleetsync_model::{
    failure::Failure,
    hub::HubObject,
    tenancy,
    value_source::{FrozenSource, SourceId, ValueSources},
};

use super::hub_reads::{GATHERING, Retries};
use crate::{
    object::{Host, Job},
    sources::{HubResources, ValueFollower},
};

pub type Frozen = Result<Vec<FrozenSource>, Failure>;

#[derive(Default)]
pub struct Values {
    pub known: Arc<ValueSources>,
    followed: BTreeSet<SourceId>,
    follower: Option<Rc<ValueFollower>>,
    next_read: Job<()>,
}

impl Values {
    /// Whether a plan has asked for one that has yet to be read.
    pub fn is_reading(&self) -> bool {
        self.followed.iter().any(|id| !self.known.contains_key(id))
    }

    /// What a revision holds of `ids`. `None` until they have been read.
    pub fn freeze(&self, ids: &BTreeSet<SourceId>) -> Option<Frozen> {
        let freeze = |id| Some(self.known.get(id)?.clone().map(|source| FrozenSource::of(&source)));
        ids.iter().map(freeze).collect()
    }

    pub fn follow(
        &mut self,
        ids: &BTreeSet<SourceId>,
        hub: &Arc<HubResources>,
        object: &HubObject,
        host: &mut Host<'_>,
    ) {
        if *ids == self.followed {
            return;
        }
        // A spec that names no valid account gets no further than that.
        let account =
            object.spec.as_ref().map(|spec| tenancy::hub_account(&host.services.config.tenancy, &object.id, spec));
        let Ok(Ok(account)) = account else { return };
        let follower = self.follower.get_or_insert_with(|| ValueFollower::new(hub.clone(), account).into());
        follower.follow(ids);
        self.followed.clone_from(ids);
        self.next_read = read(follower.clone(), false, host);
    }

    /// Returns whether anything is other than it was.
    pub fn take_changes(&mut self, host: &mut Host<'_>) -> bool {
        let Some(((), follower)) = self.next_read.finished().zip(self.follower.clone()) else { return false };
        let known = follower.known();
        self.next_read = read(follower, true, host);
        let has_changed = known != *self.known;
        if has_changed {
            self.known = known.into();
        }
        has_changed
    }
}

fn read(follower: Rc<ValueFollower>, after_a_change: bool, host: &mut Host<'_>) -> Job<()> {
    let mut retries = Retries::new(host);
    host.start(async move {
        if after_a_change {
            follower.until_outdated().await;
            tokio::time::sleep(GATHERING).await;
        }
        while let Err(error) = follower.read_due().await {
            retries.wait("its values", error).await;
        }
    })
}
