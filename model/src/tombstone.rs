//! A *tombstone* stands in for an object that the hub has deleted although it had our finalizer.
//!
//! An API server looks for finalizers only when a delete begins. If ours lands after that, the object goes all the
//! same, and copies may have been written by then. The tombstone removes them as any deleted object would.

use std::time::Duration;

use crate::{
    api::{ClusterStatus, FederatedStatus},
    hub::{HubObject, Record},
};

/// No API server works on a request for longer.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

/// `last` is the object as the hub deleted it, and `held` as it was known before.
/// `guarded_for` is how long ago `held` got the finalizer, if that was seen.
///
/// An object that goes past an older finalizer was taken out of etcd by hand, and that deletes no copy.
pub fn of(last: &HubObject, held: &HubObject, guarded_for: Option<Duration>) -> Option<HubObject> {
    let is_overtaken = last.has_finalizer()
        && (!held.has_finalizer() || guarded_for.is_some_and(|guarded_for| guarded_for < LONGEST_REQUEST));
    let is_same = last.metadata.uid == held.metadata.uid;
    let mut tombstone = HubObject { record: Record::Gone, ..last.clone() };
    if held.record == Record::LacksIntent {
        tombstone.status = held.status.clone();
    } else if !is_overtaken {
        return None;
    }
    tombstone.metadata.generation += 1;
    tombstone.metadata.deletion_timestamp = Some("".into());
    tombstone.metadata.finalizers = vec![last.id.kind.finalizer().into()].into();
    (is_same && !last.is_deleting() && last.id.kind.is_native()).then_some(tombstone)
}

/// A new object of the same name owns the tombstone's copies, so it takes over their record.
pub fn bequeath(tombstone: &HubObject, successor: &mut HubObject) {
    let FederatedStatus { clusters, inventory, shard, .. } = &tombstone.status;
    let reached = clusters.iter().filter(|entry| entry.reached).map(|entry| ClusterStatus::reached(entry.name.clone()));
    if successor.status.is_blank() && !clusters.is_empty() {
        let HubObject { status, record, .. } = successor;
        (status.clusters, status.inventory, status.shard) = (reached.collect(), inventory.clone(), shard.clone());
        *record = Record::LacksIntent;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::FINALIZER, identity::ObjectKind, intent::Intent};

    fn object(metadata: Value, status: Value) -> HubObject {
        let json = json!({"metadata": metadata, "spec": {"placement": {"all": true}}, "status": status});
        HubObject::decode(ObjectKind::Namespaced, &json.to_string()).unwrap()
    }

    fn guarded() -> HubObject {
        let clusters = [json!({"name": "a", "state": "Available", "reached": true})];
        let status = json!({"clusters": clusters, "inventory": [{"kind": "ConfigMap", "name": "x"}]});
        object(json!({"uid": "1", "finalizers": [FINALIZER]}), status)
    }

    #[test]
    fn only_a_delete_that_has_overtaken_the_finalizer_leaves_one() {
        let (bare, guarded) = (object(json!({"uid": "1"}), json!({})), guarded());
        let finalized = object(json!({"uid": "1", "finalizers": [FINALIZER], "deletionTimestamp": "now"}), json!({}));
        let other = object(json!({"uid": "2"}), json!({}));
        for (case, last, held, seconds, is_left) in [
            ("the finalizer is new", &guarded, &guarded, Some(1), true),
            ("the finalizer has yet to be seen", &guarded, &bare, None, true),
            ("the finalizer is old", &guarded, &guarded, Some(60), false),
            ("the finalizer is from before the start", &guarded, &guarded, None, false),
            ("the finalizer was taken off first", &bare, &guarded, Some(1), false),
            ("it was finalized", &finalized, &guarded, Some(1), false),
            ("another object was known", &guarded, &other, None, false),
        ] {
            let tombstone = of(last, held, seconds.map(Duration::from_secs));
            assert_eq!(tombstone.is_some_and(|it| it.is_deleting() && it.has_finalizer()), is_left, "{case}");
        }
    }

    #[test]
    fn its_copies_stay_on_record_through_a_successor_that_goes_at_once() {
        let first = of(&guarded(), &guarded(), Some(Duration::ZERO)).unwrap();
        let last = object(json!({"uid": "2"}), json!({}));
        let mut held = last.clone();
        bequeath(&first, &mut held);
        assert_eq!(Intent::of(&of(&last, &held, None).unwrap().status), Intent::of(&guarded().status));
    }
}
