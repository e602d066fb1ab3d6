//! Copies by their id. A map would hold each id twice, and there is an entry for every copy in the fleet.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    rc::Rc,
};

use crate::{collections::HashSet, copy::Observed, identity::ResourceId};

#[derive(Default)]
pub struct Copies(HashSet<ById>);

impl Copies {
    pub fn get(&self, id: &ResourceId) -> Option<&Rc<Observed>> {
        self.0.get(id).map(|held| &held.0)
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, copy: Rc<Observed>) -> Option<Rc<Observed>> {
        self.0.replace(ById(copy)).map(|before| before.0)
    }

    pub fn remove(&mut self, id: &ResourceId) {
        self.0.remove(id);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Observed>> {
        self.0.iter().map(|held| &held.0)
    }
}

impl<C: Into<Rc<Observed>>> FromIterator<C> for Copies {
    fn from_iter<I: IntoIterator<Item = C>>(copies: I) -> Self {
        Self(copies.into_iter().map(|copy| ById(copy.into())).collect())
    }
}

struct ById(Rc<Observed>);

impl Borrow<ResourceId> for ById {
    fn borrow(&self) -> &ResourceId {
        &self.0.id
    }
}

impl Hash for ById {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl PartialEq for ById {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for ById {}
