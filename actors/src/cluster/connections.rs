//! Lends the members' clients to the gateway, and to the objects whose charts have to read them.

use fleetsync_model::{collections::HashMap, identity::ClusterName};
use parking_lot::Mutex;

use crate::client::{Connection, WeakConnection};

/// A client stays here only for as long as its member is ready, and has shown the right identity.
#[derive(Default)]
pub struct MemberConnections(Mutex<HashMap<ClusterName, WeakConnection>>);

impl MemberConnections {
    pub(super) fn insert(&self, cluster: &ClusterName, connection: &Connection) {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, connection| connection.upgrade().is_some());
        }
        all.insert(cluster.clone(), connection.downgrade());
    }

    pub(super) fn remove(&self, cluster: &ClusterName) {
        self.0.lock().remove(cluster);
    }

    pub fn get(&self, cluster: &ClusterName) -> Option<Connection> {
        self.0.lock().get(cluster)?.upgrade()
    }
}
