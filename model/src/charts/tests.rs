use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    api::ChartStatus,
    config::Config,
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{ClusterName, Digest},
    pacing::Due,
    plan::{NeededRendering, RenderingKey},
    render::{ChartTraits, ReleaseRequest, Rendering, SourceLookup, Template},
    testing::{at, fleet, from_json, web},
};

fn cluster(name: &str, id: &str) -> Facts {
    Facts { name: name.into(), cluster_id: Some(id.into()), ..Facts::default() }
}

fn request(release: &str, key: &str) -> Arc<ReleaseRequest> {
    let chart = json!({"name": release, "repository": "https://example.com", "chart": "app", "version": "1.0.0", "values": {"key": key}});
    let spec = Arc::new(from_json(json!({"placement": {"all": true}, "charts": [chart]})));
    let (owner, cluster, sources) = (web(), cluster("a", "first"), Default::default());
    let mut lookup = SourceLookup::new(&owner, &cluster, &sources, &sources);
    Template::new(&owner, spec, &[]).unwrap().requests(&owner, &cluster, &mut lookup).1.unwrap().remove(0)
}

fn chart(template: &str) -> KeptChart {
    let mut traits = ChartTraits::default();
    traits.scan(template);
    let status = ChartStatus { chart: "app".into(), version: "1.0.0".into(), digest: "sha256:0".into() };
    KeptChart { id: "chart".into(), status, traits }
}

fn give(index: &mut ChartIndex, cluster: &Facts, request: &Arc<ReleaseRequest>, overrides: Option<&str>) {
    let chart = chart("");
    let recipe = Recipe::new(index, &chart, request, cluster, Installation::None).unwrap();
    let kept = recipe.kept_as("rendering".into(), "crds".into(), &Capabilities::default());
    index.assign(cluster, KeptRendering { overrides: overrides.map(Into::into), ..kept });
    index.give(cluster, &request.name);
}

#[test]
fn a_lost_rendering_is_made_again_only_if_it_has_no_generated_secret() {
    use Installation::*;
    let (a, rebuilt, lost) = (cluster("a", "first"), cluster("a", "second"), ChartIndex::default());
    let mut whole = ChartIndex::default();
    ["web", "db"].into_iter().for_each(|release| give(&mut whole, &a, &request(release, "1"), Option::None));
    let mut half_reinstalled = whole.clone();
    give(&mut half_reinstalled, &rebuilt, &request("db", "1"), Option::None);
    // Each gives whether it follows an install of ours, or `Err` if it is held.
    for (case, index, cluster, key, installation, with_secret, without) in [
        ("a first install", &lost, &a, "1", None, Ok(false), false),
        ("a release beside older manifests", &lost, &a, "1", EarlierRevision, Ok(false), false),
        ("new values", &whole, &a, "2", EarlierRevision, Ok(true), true),
        ("new values from a Secret", &whole, &a, "2", ThisRevision, Ok(true), true),
        ("the rendering is lost", &whole, &a, "1", ThisRevision, Err(()), true),
        ("the index is lost", &lost, &a, "1", ThisRevision, Err(()), true),
        ("a rebuilt cluster", &whole, &rebuilt, "1", ThisRevision, Ok(false), false),
        ("the same, after another release", &half_reinstalled, &rebuilt, "1", ThisRevision, Ok(false), false),
    ] {
        let decide = |template| {
            let (chart, request) = (chart(template), request("web", key));
            Recipe::new(index, &chart, &request, cluster, installation).map(|it| it.follows_own_install).map_err(drop)
        };
        assert_eq!([decide("{{ randAlpha 8 }}"), decide("")], [with_secret, Ok(without)], "{case}");
    }
}

#[test]
fn a_release_leaves_without_its_rendering_only_if_it_is_known_to_have_no_delete_hook() {
    let (a, mut index) = (cluster("a", "first"), ChartIndex::default());
    give(&mut index, &a, &request("plain", "1"), None);
    give(&mut index, &a, &request("hooked", "1"), Some("overrides"));
    let may_leave = |cluster: &Facts, release| without_last_rendering(&index, cluster, release).is_ok();
    assert_eq!(["plain", "hooked", "unknown"].map(|release| may_leave(&a, release)), [true, false, false]);
    assert!(may_leave(&cluster("a", "rebuilt"), "hooked"));
}

#[test]
fn clusters_share_a_rendering_unless_the_chart_looks_up_or_generates() {
    for (template, is_shared) in [("{{ .Values.key }}", true), ("{{ lookup }}", false), ("{{ genCA }}", false)] {
        let (chart, request, index) = (chart(template), request("web", "1"), ChartIndex::default());
        let id = |name, version: &str, is_upgrade| {
            let capabilities = Capabilities { version: Some(version.into()), ..Capabilities::default() };
            let cluster = cluster(name, name);
            Recipe::new(&index, &chart, &request, &cluster, Installation::None).unwrap().id(&capabilities, is_upgrade)
        };
        assert_eq!(id("a", "v1.34.0", false) == id("b", "v1.34.0", false), is_shared, "{template}");
        assert_ne!(id("a", "v1.34.0", false), id("a", "v1.35.0", false));
        assert_ne!(id("a", "v1.34.0", false), id("a", "v1.34.0", true));
    }
}

fn key(cluster: &str) -> RenderingKey {
    (cluster.into(), Digest::of(&Value::Null))
}

/// Cluster `a` has its rendering on the hub, and `b` and `c` have none.
fn needs() -> (ChartIndex, BTreeMap<RenderingKey, NeededRendering>) {
    let (mut index, request) = (ChartIndex::default(), request("web", "1"));
    give(&mut index, &cluster("a", "first"), &request, None);
    (index, ["a", "b", "c"].map(|name| (key(name), NeededRendering::Requested(request.clone()))).into())
}

fn start(queue: &mut RenderQueue, may_render: &str) -> String {
    let (index, needed) = needs();
    let due = queue.start(&index, &needed, &fleet(), |name: &ClusterName| may_render.contains(name.as_str()));
    due.iter().map(|(key, ..)| key.0.as_str()).collect()
}

fn rendering() -> Result<Arc<Rendering>, Failure> {
    Ok(Rendering { id: Digest::of(&Value::Null), resources: Vec::new(), saved_overrides: Arc::default() }.into())
}

#[test]
fn the_hub_is_read_at_once_and_helm_runs_once_when_a_clusters_turn_has_come() {
    let mut queue = RenderQueue::default();
    assert_eq!((start(&mut queue, "b"), queue.is_reading()), ("ab".into(), true));
    queue.finish(key("a"), rendering());
    assert_eq!((start(&mut queue, "abc"), queue.is_reading()), ("c".into(), false));
    ["b", "c"].into_iter().for_each(|name| queue.finish(key(name), rendering()));
    assert_eq!(start(&mut queue, "abc"), "");

    let (index, needed) = needs();
    queue.forget_unkept(&index, &needed, &fleet());
    assert_eq!(start(&mut queue, "abc"), "bc");
}

#[test]
fn a_failure_waits_for_its_retry_or_an_edit_and_one_of_helms_waits_longest() {
    let settings = Config::parse("retry.rejected = '8s'").unwrap().retry;
    for (reason, longest) in [(Reason::ChartFetchFailed, 6), (Reason::ChartRenderFailed, 60)] {
        let (mut queue, failure, mut waits) = (RenderQueue::default(), Failure::new(reason, ""), Vec::new());
        queue.finish(key("a"), rendering());
        for _ in 0..9 {
            assert_eq!(start(&mut queue, "b"), "b");
            queue.finish(key("b"), Err(failure.clone()));
            let due = queue.retry_later(&failure, &settings, at(0));
            assert_eq!((queue.release_retry(at(0).instant), start(&mut queue, "b")), (Due::At(due), "".into()));
            assert_eq!(queue.release_retry(due), Due::Now(()));
            waits.push(due - at(0).instant);
        }
        assert_eq!([waits[0], waits[8]], [Duration::from_millis(750), Duration::from_secs(longest)]);
        queue.retry_later(&failure, &settings, at(0));
        queue.retry_now();
        assert_eq!(start(&mut queue, "b"), "b");
    }
}
