//! The order in which unwanted resources go.

use std::cmp::Reverse;

use crate::{identity::ResourceId, kinds, order::Disposal};

/// The reverse of the order of applying, except that a namespace or a CRD outlasts every wave.
///
/// Each resource comes with its wave. A group is deleted only once those before it are gone.
pub fn removal_waves(mut removals: Vec<(&ResourceId, Disposal, i32)>) -> Vec<Vec<(&ResourceId, Disposal)>> {
    let place =
        |&(id, _, wave): &(&ResourceId, Disposal, i32)| Reverse((!kinds::is_container(id), wave, kinds::rank(id)));
    removals.sort_by_key(place);
    let groups = removals.chunk_by(|a, b| place(a) == place(b));
    groups.map(|group| group.iter().map(|&(id, disposal, _)| (id, disposal)).collect()).collect()
}
