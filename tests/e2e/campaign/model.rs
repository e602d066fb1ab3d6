//! What the hub asks for, and what the members must hold then. It uses nothing of the product.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::{Value, json};

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
pub const OBJECTS: [&str; 6] = ["plain-0", "plain-1", "rolling-0", "rolling-1", "kubefed-0", "kubefed-secret"];
/// Whole groups of three bytes, so that its base64 starts the same whatever follows.
const PLANTED: &str = "hunter2-planted-value";
const TIERS: [&str; 2] = ["gold", "blue"];

/// A member, and the name of a ConfigMap or a Secret.
pub type Place = (&'static str, String);

#[derive(Clone, Debug)]
enum Placement {
    All,
    Named(Vec<&'static str>),
    Tier(&'static str),
}

#[derive(Clone, Debug)]
pub struct Object {
    pub name: &'static str,
    placement: Placement,
    resources: BTreeSet<String>,
    value: u16,
    /// The member that gets one more key.
    overridden: Option<&'static str>,
    is_staged: bool,
}

#[derive(Clone, Debug)]
pub enum Edit {
    Apply(Object),
    Delete(&'static str),
    Relabel(&'static str, &'static str),
}

#[derive(Clone)]
pub struct Model {
    pub objects: BTreeMap<&'static str, Object>,
    pub tiers: BTreeMap<&'static str, &'static str>,
}

pub fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

pub fn shows_planted(text: &str) -> bool {
    text.contains(PLANTED) || text.contains(&BASE64_STANDARD.encode(PLANTED))
}

pub fn is_kubefed(name: &str) -> bool {
    name.starts_with("kubefed")
}

pub fn is_secret(name: &str) -> bool {
    name.ends_with("secret")
}

/// Enough of a resource to read or delete it.
pub fn stub(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": if is_secret(name) { "Secret" } else { "ConfigMap" }, "metadata": {"name": name}})
}

pub fn hub_stub(name: &str) -> Value {
    let (version, kind) = match (is_kubefed(name), is_secret(name)) {
        (false, _) => ("fleetsync.dev/v1", "FederatedObject"),
        (true, false) => ("types.kubefed.io/v1beta1", "FederatedConfigMap"),
        (true, true) => ("types.kubefed.io/v1beta1", "FederatedSecret"),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})
}

impl Placement {
    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..4) {
            0 => Self::All,
            1 => Self::Tier(pick(rng, &TIERS)),
            _ => Self::Named(MEMBERS.into_iter().filter(|_| rng.u8(..3) > 0).collect()),
        }
    }
}

impl Object {
    fn any(name: &'static str, rng: &mut Rng) -> Self {
        let mut resources: BTreeSet<_> =
            ["x", "y", "secret"].into_iter().filter(|_| rng.bool()).map(|end| format!("{name}-{end}")).collect();
        if is_kubefed(name) || resources.is_empty() {
            resources = [name.to_owned()].into();
        }
        let overridden = rng.bool().then(|| pick(rng, &MEMBERS));
        Self { name, placement: Placement::any(rng), resources, value: rng.u16(..), overridden, is_staged: rng.bool() }
    }

    fn is_on(&self, member: &str, tier: &str) -> bool {
        match &self.placement {
            Placement::All => true,
            Placement::Named(names) => names.contains(&member),
            Placement::Tier(wanted) => *wanted == tier,
        }
    }

    pub fn resources(&self) -> Vec<&str> {
        self.resources.iter().map(String::as_str).collect()
    }

    fn data(&self, resource: &str) -> Value {
        let value = self.value.to_string();
        json!({"key": if is_secret(resource) { BASE64_STANDARD.encode(format!("{PLANTED}{value}")) } else { value }})
    }

    pub fn manifest(&self) -> Value {
        let mut manifest = hub_stub(self.name);
        manifest["spec"] = if is_kubefed(self.name) { self.kubefed_spec() } else { self.native_spec() };
        manifest
    }

    fn native_spec(&self) -> Value {
        let manifests = self.resources.iter().map(|name| {
            let mut resource = stub(name);
            resource["data"] = self.data(name);
            resource
        });
        let placement = match &self.placement {
            Placement::All => json!({"all": true}),
            Placement::Named(names) => json!({"clusters": names}),
            Placement::Tier(tier) => json!({"selector": {"matchLabels": {"tier": tier}}}),
        };
        let overrides =
            self.overridden.map(|member| json!({"clusters": [member], "merge": {"data": {"more": "AAAA"}}}));
        let mut spec = json!({"placement": placement, "manifests": Value::from_iter(manifests), "overrides": Value::from_iter(overrides)});
        if self.name.starts_with("rolling") {
            let canary = json!({"name": "canary", "selector": {"matchLabels": {"name": "a"}}, "soak": "1s"});
            // A stage with no cluster would rightly never pass.
            let has_canary = self.is_staged && self.is_on("a", "any tier");
            spec["rollout"] = if has_canary { json!({"stages": [canary]}) } else { json!({"maxUnavailable": 1}) };
        }
        spec
    }

    fn kubefed_spec(&self) -> Value {
        let placement = match &self.placement {
            Placement::All => json!({"clusterSelector": {}}),
            Placement::Named(names) => {
                json!({"clusters": Value::from_iter(names.iter().map(|name| json!({"name": name})))})
            }
            Placement::Tier(tier) => json!({"clusterSelector": {"matchLabels": {"tier": tier}}}),
        };
        let add = json!([{"op": "add", "path": "/data/more", "value": "AAAA"}]);
        let overrides = self.overridden.map(|member| json!({"clusterName": member, "clusterOverrides": add}));
        json!({"placement": placement, "template": {"data": self.data(self.name)}, "overrides": Value::from_iter(overrides)})
    }
}

impl Edit {
    pub fn object(&self) -> Option<&'static str> {
        match self {
            Self::Apply(object) => Some(object.name),
            Self::Delete(name) => Some(name),
            Self::Relabel(..) => None,
        }
    }
}

impl Model {
    pub fn any(rng: &mut Rng) -> Self {
        let mut objects = BTreeMap::from(OBJECTS.map(|name| (name, Object::any(name, rng))));
        objects.retain(|_, _| rng.u8(..4) > 0);
        Self { objects, tiers: MEMBERS.map(|member| (member, pick(rng, &TIERS))).into() }
    }

    pub fn any_edit(&self, name: &'static str, rng: &mut Rng) -> Edit {
        let fresh = Object::any(name, rng);
        let Some(now) = self.objects.get(name).cloned() else { return Edit::Apply(fresh) };
        match rng.u8(..9) {
            0 => Edit::Delete(name),
            1 => Edit::Relabel(pick(rng, &MEMBERS), pick(rng, &TIERS)),
            2..=4 => Edit::Apply(Object { placement: fresh.placement, ..now }),
            5 | 6 => Edit::Apply(Object { resources: fresh.resources, ..now }),
            _ => Edit::Apply(Object { value: fresh.value, overridden: fresh.overridden, ..now }),
        }
    }

    pub fn take(&mut self, edit: Edit) {
        match edit {
            Edit::Apply(object) => _ = self.objects.insert(object.name, object),
            Edit::Delete(name) => _ = self.objects.remove(name),
            Edit::Relabel(member, tier) => _ = self.tiers.insert(member, tier),
        }
    }

    pub fn members_of(&self, object: &Object) -> Vec<&'static str> {
        MEMBERS.into_iter().filter(|member| object.is_on(member, self.tiers[member])).collect()
    }

    /// The data of every copy.
    pub fn copies(&self) -> BTreeMap<Place, Value> {
        let mut copies = BTreeMap::new();
        for object in self.objects.values() {
            for (member, name) in self
                .members_of(object)
                .into_iter()
                .flat_map(|member| object.resources.iter().map(move |name| (member, name)))
            {
                let mut data = object.data(name);
                if object.overridden == Some(member) {
                    data["more"] = "AAAA".into();
                }
                copies.insert((member, name.clone()), data);
            }
        }
        copies
    }
}

/// Whether no mix of these states gave a cause to remove the copy. Objects and labels may be seen in any order.
pub fn was_always_wanted(place: &Place, states: &[Model]) -> bool {
    let mixed =
        |objects: &Model, labels: &Model| Model { objects: objects.objects.clone(), tiers: labels.tiers.clone() };
    states.iter().all(|objects| states.iter().all(|labels| mixed(objects, labels).copies().contains_key(place)))
}
