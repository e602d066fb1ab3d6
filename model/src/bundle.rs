//! Splits a bundle of manifests into chunks that fit on the hub, and that an edit disturbs little.
//!
//! A resource's chunk follows from a hash of its identity. A chunk that grows too large keeps its
//! name and gives half of its resources to a new one, so nothing else moves.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{identity::Digest, kinds, render::Resource};

/// Leaves room for overrides, and for the status of a large fleet.
const MAX_BYTES: usize = 768 << 10;
const MAX_RESOURCES: usize = 500;

pub struct Chunk<'a> {
    pub name: String,
    pub resources: Vec<&'a Resource>,
    pub depends_on: Vec<String>,
}

const MAIN: (u8, &str) = (1, "");

/// What has to be in place before the rest, the rest, and what could block it.
fn stage(resource: &Resource) -> (u8, &'static str) {
    match kinds::rank(&resource.id) {
        _ if kinds::is_container(&resource.id) => (0, "-definitions"),
        kinds::LAST => (2, "-webhooks"),
        _ => MAIN,
    }
}

/// Adds the chunks for `resources`, whose hashes all end in the `depth` bits of `index`.
fn halve<'a>(resources: Vec<&'a Resource>, index: u128, depth: u32, chunks: &mut BTreeMap<u128, Vec<&'a Resource>>) {
    let bytes: usize = resources.iter().map(|resource| resource.bytes).sum();
    if resources.len() < 2 || (bytes <= MAX_BYTES && resources.len() <= MAX_RESOURCES) || depth == 64 {
        chunks.insert(index, resources);
        return;
    }
    let (stay, go) =
        resources.into_iter().partition(|resource| Digest::of(&json!(resource.id)).bits() >> depth & 1 == 0);
    halve(stay, index, depth + 1, chunks);
    halve(go, index | 1 << depth, depth + 1, chunks);
}

/// A chunk that takes resources from another comes before it, so that applying them in order never drops one first.
pub fn split<'a>(name: &str, resources: &'a [Resource]) -> Vec<Chunk<'a>> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    // Hooks run around the resources of their own object, so only what comes before any hook can be apart.
    let has_hooks = resources.iter().any(|resource| resource.hook().is_some());
    let tier = |resource: &Resource| match has_hooks {
        true if !kinds::is_container(&resource.id) || resource.hook().is_some() => (0, MAIN),
        true => (0, stage(resource)),
        false => (resource.wave, stage(resource)),
    };
    resources.iter().for_each(|resource| tiers.entry(tier(resource)).or_default().push(resource));
    let (mut all, mut earlier) = (Vec::new(), Vec::new());
    for ((wave, (_, stage)), resources) in tiers {
        let wave = if wave == 0 { String::new() } else { format!("-wave{wave}") };
        let mut chunks = BTreeMap::new();
        if has_hooks && stage == MAIN.1 {
            chunks.insert(0, resources);
        } else {
            halve(resources, 0, 0, &mut chunks);
        }
        let tier: Vec<_> = chunks
            .into_iter()
            .rev()
            .map(|(index, mut resources)| {
                resources.sort_by_key(|resource| &resource.id);
                let index = if index == 0 { String::new() } else { format!("-{index}") };
                Chunk { name: format!("{name}{wave}{stage}{index}"), resources, depends_on: earlier.clone() }
            })
            .collect();
        earlier = tier.iter().filter(|chunk| !chunk.resources.is_empty()).map(|chunk| chunk.name.clone()).collect();
        all.extend(tier);
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{config_map, seeded};

    fn sized(sizes: &[usize]) -> Vec<Resource> {
        let one = |(n, kibibytes): (usize, &usize)| Resource {
            bytes: kibibytes << 10,
            ..Resource::new(config_map(&format!("n{n}")), Some("shop")).unwrap()
        };
        sizes.iter().enumerate().map(one).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn growth_keeps_every_chunk_and_moves_resources_only_to_a_new_one_ahead(sizes in prop::collection::vec(1..400_usize, 2..40)) {
            let (small, mut large) = (sized(&sizes[..sizes.len() / 2]), sized(&sizes));
            large.reverse();
            let (before, after) = (split("b", &small), split("b", &large));
            prop_assert_eq!(after.iter().map(|chunk| chunk.resources.len()).sum::<usize>(), sizes.len());
            prop_assert!(after.iter().all(|chunk| chunk.resources.iter().map(|one| one.bytes).sum::<usize>() <= MAX_BYTES));
            for old in &before {
                let place = after.iter().position(|new| new.name == old.name).unwrap();
                for resource in &old.resources {
                    let home = after.iter().position(|new| new.resources.iter().any(|one| one.id == resource.id)).unwrap();
                    prop_assert!(home == place || (home < place && before.iter().all(|old| old.name != after[home].name)));
                }
            }
        }
    }
}
