//! Mistakes that stall an object before anything is written.

use super::Life;
use crate::{
    api::Target,
    failure::{Failure, Reason},
    identity::ClusterName,
    order::Policy,
};

/// An intent that cannot be stored must stall the object before anything is written.
pub fn check_size<'a>(
    once: usize,
    per_cluster: usize,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Result<(), Failure> {
    /// etcd's default limit on a request.
    const MAX_OBJECT_BYTES: usize = 1536 << 10;
    /// For metadata, conditions and the capped parts of the status.
    const RESERVE: usize = 256 << 10;
    let needed = once + clusters.map(|name| name.as_str().len() + per_cluster).sum::<usize>() + RESERVE;
    if needed <= MAX_OBJECT_BYTES {
        return Ok(());
    }
    let message = format!(
        "with its status this object needs {} KiB, and the hub stores at most 1536: split it into several",
        needed >> 10
    );
    Err(Failure::new(Reason::TooLarge, message))
}

pub fn check_policy(policy: &Policy, life: Life) -> Result<(), Failure> {
    for (field, targets) in
        [("deletion.alsoDelete", &policy.deletion.also_delete), ("apply.recreate", &policy.apply.recreate)]
    {
        if let Some(index) = targets.iter().position(|target| *target == Target::default()) {
            return Err(Failure::invalid(format!("spec.{field}[{index}]"), "it is empty: name a kind"));
        }
    }
    let is_identity = |path: &String| {
        let kept_whole = ["/metadata/labels/", "/metadata/annotations/"].iter().any(|prefix| path.starts_with(prefix));
        ["/apiVersion", "/kind"].contains(&path.as_str()) || (path.starts_with("/metadata") && !kept_whole)
    };
    match policy.apply.ignore.iter().position(|rule| life == Life::Living && rule.paths.iter().any(is_identity)) {
        Some(index) => Err(Failure::invalid(
            format!("spec.apply.ignore[{index}].paths"),
            "of a resource's identity and metadata, only single labels and annotations can be ignored",
        )),
        None => Ok(()),
    }
}
