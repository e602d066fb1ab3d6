//! What users write to the hub.

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{restore, serial};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    checker::{SECRET_VALUE, items},
    controllers,
    helm::RELEASE,
    history::{BROKEN, DIVIDED, Edit, HUB, LISTING, MEMBERS, NATIVE, Object, Placement, SHARED},
    server::{Target, Verb, kinds::*},
    world::World,
};

pub const SHOP: &str = "shop";
pub const SYSTEM: &str = "fleetsync-system";
pub const SECOND_SHARD: &str = "east";
/// The CPUs of a node that holds all the replicas of one object.
const ROOMY: u8 = 8;
/// KubeFed's objects are here.
const LEGACY: &str = "legacy";
const KUBEFED_SYSTEM: &str = "kube-federation-system";

pub fn object(object: Object) -> Target {
    let name = format!("{object:?}").to_lowercase();
    match object {
        Object::KubeFed => Target::new(FEDERATED_CONFIG_MAP, LEGACY, &name),
        Object::ClusterWide => Target::new(CLUSTER_OBJECT, "", &name),
        _ => Target::new(OBJECT, SHOP, &name),
    }
}

pub fn member(name: &str) -> Target {
    Target::new(MEMBER, "", name)
}

pub fn shared(name: &str) -> Target {
    Target::new(if Some(&name) == SHARED.last() { SECRET } else { CONFIG_MAP }, SHOP, name)
}

/// The objects that list it, and the one that selects it, must agree on all of it to share it.
fn manifest(name: &str, content: u64) -> Value {
    let kind = shared(name).kind;
    let value =
        if kind == SECRET { BASE64_STANDARD.encode(format!("{SECRET_VALUE}{content}")) } else { content.to_string() };
    let wave = SHARED.iter().position(|other| *other == name).unwrap_or_default() % 2;
    let annotations = json!({"fleetsync.dev/wave": wave.to_string()});
    let metadata = json!({"name": name, "namespace": SHOP, "labels": {"app": SHOP}, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": kind.name, "metadata": metadata, "data": {"value": value}})
}

fn deployment(name: &str, image: &str) -> Value {
    let container = json!({"name": "app", "image": image, "resources": {"requests": {"cpu": "1"}}});
    let template = json!({"spec": {"containers": [container]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": SHOP}, "spec": {"replicas": 6, "template": template}})
}

fn chart(image: &str) -> Value {
    let repository = "https://charts.example.com";
    json!({"charts": [{"name": RELEASE, "repository": repository, "chart": "app", "version": "1.0.0", "values": {"image": image}}]})
}

fn placement(object: Object, placement: Placement) -> Value {
    let named = |bits: u8| {
        MEMBERS.into_iter().enumerate().filter(move |(index, _)| bits >> index & 1 == 1).map(|(_, name)| name)
    };
    let (all, clusters, selector) = match placement {
        Placement::All => (Some(true), None, None),
        Placement::Tier(tier) => (None, None, Some(json!({"matchLabels": {"tier": tier}}))),
        Placement::Named(bits) => (None, Some(named(bits)), None),
    };
    if object == Object::KubeFed {
        let clusters = clusters.map(|names| Value::from_iter(names.map(|name| json!({"name": name}))));
        return json!({"clusters": clusters, "clusterSelector": selector.or(all.map(|_| json!({"matchLabels": null})))});
    }
    json!({"all": all, "clusters": clusters.map(Vec::from_iter), "selector": selector})
}

/// The people who use the hub.
#[derive(Default)]
pub struct User {
    /// Each content is new, so that a copy shows which edit it is from.
    contents: u64,
}

impl User {
    pub fn install(&mut self, world: &mut World) {
        for name in [SYSTEM, SHOP, LEGACY, KUBEFED_SYSTEM, "default", "kube-system"] {
            world.create(HUB, &Target::new(NAMESPACE, "", name), json!({}));
        }
        for kind in KINDS.iter().filter(|kind| kind.group().contains('.')) {
            world.create(HUB, &Target::new(CRD, "", &format!("{}.{}", kind.plural, kind.group())), json!({}));
        }
        for name in MEMBERS {
            for namespace in ["kube-system", SHOP] {
                world.create(name, &Target::new(NAMESPACE, "", namespace), json!({}));
            }
            world.create(name, &controllers::node(), json!({}));
            self.edit(world, Edit::Resize(name, ROOMY));
        }
        if world.installation.serves_kubefed {
            for config in fleetsync_model::kubefed::default_type_configs(KUBEFED_SYSTEM) {
                if ["namespaces", "configmaps"].iter().any(|name| config["metadata"]["name"] == *name) {
                    world.create(HUB, &Target::of(TYPE_CONFIG, &config), config);
                }
            }
            world.create(
                HUB,
                &Target::new(FEDERATED_NAMESPACE, LEGACY, LEGACY),
                json!({"spec": {"placement": {"clusterSelector": {}}}}),
            );
        }
        let members = MEMBERS[..3].iter().map(|name| Edit::Join(name));
        let objects = NATIVE.into_iter().chain([Object::KubeFed]).map(Edit::Create);
        members.chain(objects).chain([Edit::ToggleSource(SHARED[2])]).for_each(|edit| self.edit(world, edit));
    }

    fn new_content(&mut self) -> u64 {
        self.contents += 1;
        self.contents
    }

    /// As the hub has it anywhere, or else new.
    fn current(&mut self, world: &World, name: &str) -> Value {
        let objects = LISTING.iter().filter_map(|listing| world.on(HUB).get(&object(*listing)));
        let listed =
            objects.flat_map(|live| items(&live["spec"]["manifests"])).find(|it| it["metadata"]["name"] == name);
        let known = listed.or(world.on(HUB).get(&shared(name)).map(|source| &**source));
        let mut manifest = manifest(name, self.new_content());
        known.inspect(|known| manifest["data"] = known["data"].clone());
        manifest
    }

    fn first_spec(&mut self, world: &World, which: Object) -> Value {
        let (name, content) = (object(which).name, self.new_content().to_string());
        let mut spec = match which {
            Object::First => json!({"manifests": [self.current(world, SHARED[0]), self.current(world, SHARED[1])]}),
            Object::Second => json!({"manifests": [self.current(world, SHARED[3])]}),
            Object::ClusterWide => json!({"manifests": []}),
            Object::Selecting => {
                json!({"select": [{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"app": SHOP}}}]})
            }
            Object::Rolling => {
                let rollout =
                    json!({"maxUnavailable": 1, "onFailure": "Rollback", "stages": [{"name": "all", "soak": "5s"}]});
                json!({"manifests": [deployment(&name, &content)], "rollout": rollout})
            }
            Object::Picking => {
                let placement =
                    json!({"pick": {"count": 2}, "failover": {"after": "5s"}, "divideReplicas": [{"weight": 1}]});
                json!({"manifests": [deployment(&name, &content)], "placement": placement})
            }
            Object::Spreading => {
                let placement =
                    json!({"byCapacity": {"pendingFor": "5s"}, "failover": {"after": "5s"}, "divideReplicas": [{}]});
                json!({"manifests": [deployment(&name, &content)], "placement": placement})
            }
            Object::Chart => chart(&content),
            Object::KubeFed => json!({"template": {"data": {"value": content}}}),
        };
        json_patch::merge(&mut spec, &json!({"placement": placement(which, Placement::All)}));
        spec
    }

    pub fn edit(&mut self, world: &mut World, edit: Edit) {
        let read = |world: &World, target: &Target| {
            world.on(HUB).get(target).map(|live| Value::clone(live)).unwrap_or_default()
        };
        let patch = |world: &mut World, target: Target, change: &dyn Fn(&Value) -> Value| {
            let spec = change(&read(world, &target)["spec"]);
            world.write(HUB, Verb::Merge, &target, &json!({"spec": spec}));
        };
        // Takes a field away if it is there.
        let toggle = |world: &mut World, target, field: &str, value: Value| {
            patch(world, target, &|spec| json!({field: spec[field].is_null().then_some(&value)}))
        };
        match edit {
            Edit::Create(Object::KubeFed) if !world.installation.serves_kubefed => {}
            Edit::Create(which) => world.create(HUB, &object(which), json!({"spec": self.first_spec(world, which)})),
            Edit::Delete(which) => world.delete(HUB, &object(which)),
            Edit::Place(which, place) => {
                patch(world, object(which), &|_| json!({"placement": placement(which, place)}))
            }
            Edit::Toggle(which, name) => {
                let added = self.current(world, name);
                patch(world, object(which), &|spec| {
                    let (it, others): (Vec<_>, Vec<_>) =
                        items(&spec["manifests"]).partition(|it| it["metadata"]["name"] == name);
                    json!({"manifests": Vec::from_iter(others.into_iter().chain(it.is_empty().then_some(&added)))})
                });
            }
            Edit::ToggleSource(name) if world.on(HUB).get(&shared(name)).is_some() => world.delete(HUB, &shared(name)),
            Edit::ToggleSource(name) => world.create(HUB, &shared(name), self.current(world, name)),
            Edit::Change(name) => {
                let new = manifest(name, self.new_content());
                let renew = |old: &Value| if old["metadata"]["name"] == name { &new } else { old }.clone();
                for which in LISTING {
                    patch(
                        world,
                        object(which),
                        &|spec| json!({"manifests": Vec::from_iter(items(&spec["manifests"]).map(renew))}),
                    );
                }
                world.write(HUB, Verb::Merge, &shared(name), &new);
            }
            Edit::Release { object: which, is_broken } => {
                let (target, content) = (object(which), self.new_content());
                let image = format!("{}{content}", if is_broken { BROKEN } else { "" });
                let spec = match which {
                    Object::KubeFed => json!({"template": {"data": {"value": content.to_string()}}}),
                    Object::Chart => chart(&image),
                    _ => json!({"manifests": [deployment(&target.name, &image)]}),
                };
                patch(world, target, &|_| spec.clone());
            }
            Edit::Rebalance(which) => {
                let text = self.new_content().to_string();
                patch(world, object(which), &|_| json!({"placement": {"rebalance": text}}));
            }
            Edit::Resize(name, cpus) => {
                let allocatable = json!({"cpu": cpus.to_string(), "pods": "110"});
                world.write(name, Verb::Merge, &controllers::node(), &json!({"status": {"allocatable": allocatable}}));
            }
            Edit::Suspend(which) => toggle(world, object(which), "suspend", json!(true)),
            Edit::SuspendOn(which, name) => toggle(world, object(which), "suspendOn", json!([name])),
            Edit::DependOnFirst(which) => {
                toggle(world, object(which), "dependsOn", json!([{"name": object(Object::First).name}]))
            }
            Edit::Keep(which, name) => toggle(world, object(which), "deletion", json!({"keep": [{"name": name}]})),
            Edit::Orphan(which) => toggle(world, object(which), "deletion", json!({"policy": "Orphan"})),
            Edit::MoveToOtherShard(which) => {
                let is_main = read(world, &object(which))["metadata"]["labels"].is_null();
                let shard = (is_main && world.installation.has_second_shard).then_some(SECOND_SHARD);
                world.write(
                    HUB,
                    Verb::Merge,
                    &object(which),
                    &json!({"metadata": {"labels": {"fleetsync.dev/shard": shard}}}),
                );
            }
            Edit::ApproveHolds => {
                for target in NATIVE.map(object) {
                    let live = read(world, &target);
                    let held = items(&live["status"]["evictions"]).filter_map(|it| it["id"].as_str().map(String::from));
                    let ahead = items(&live["status"]["clusters"]).any(|entry| entry["reason"] == "MemberAhead");
                    let ids =
                        Vec::from_iter(held.chain(ahead.then(|| format!("ahead@{}", live["metadata"]["generation"]))));
                    if !ids.is_empty() {
                        patch(world, target, &|_| json!({"approvals": ids}));
                    }
                }
            }
            Edit::ToggleWindow => patch(world, object(Object::Rolling), &|spec| {
                let mut stage = spec["rollout"]["stages"][0].clone();
                let fields = stage.as_object_mut().filter(|fields| fields.contains_key("windows"));
                if fields.and_then(|fields| fields.remove("windows")).is_none() {
                    stage["windows"] = json!([{"schedule": "*/2 * * * *", "duration": "1m"}]);
                }
                json!({"rollout": {"stages": [stage]}})
            }),
            Edit::ToggleFreeze(name) => toggle(
                world,
                member(name),
                "windows",
                json!([{"schedule": "0 0 * * *", "duration": "48h", "deny": true}]),
            ),
            Edit::BeginRestore if restore_in_progress(world).is_some() => {}
            Edit::BeginRestore => write_restore(world, world.trace.wall(), false),
            Edit::FinishRestore => {
                let Some(began) = restore_in_progress(world) else { return };
                for target in NATIVE.map(object) {
                    let stored = read(world, &target)["status"]["serialOffset"].as_u64().unwrap_or(0);
                    let status = json!({"status": {"serialOffset": serial::leap(stored as u32, world.trace.wall())}});
                    world.write(HUB, Verb::Merge, &Target { is_status: true, ..target }, &status);
                }
                write_restore(world, began, true);
            }
            Edit::Relabel(name, tier) => {
                for target in [member(name), Target::new(KUBEFED_CLUSTER, KUBEFED_SYSTEM, name)] {
                    world.write(HUB, Verb::Merge, &target, &json!({"metadata": {"labels": {"tier": tier}}}));
                }
            }
            Edit::SuspendMember(name) => toggle(world, member(name), "suspend", json!(true)),
            Edit::ToggleTenant(name) => toggle(world, member(name), "allowedNamespaces", json!({"names": [SHOP]})),
            Edit::Join(name) => join(world, name),
            Edit::Leave { member: name, deletes_copies } => {
                // As `fleetsync leave` does, but that would wait for the finalizer. Without it the copies stay.
                patch(world, member(name), &|_| json!({"onLeave": deletes_copies.then_some("Delete")}));
                if !deletes_copies || !read(world, &member(name))["metadata"]["finalizers"].is_null() {
                    world.delete(HUB, &member(name));
                }
            }
        }
    }

    /// Takes back whatever holds an object up on purpose.
    pub fn lift_holds(&mut self, world: &mut World) {
        self.edit(world, Edit::FinishRestore);
        for target in NATIVE.map(object) {
            world.write(
                HUB,
                Verb::Merge,
                &target,
                &json!({"spec": {"suspend": null, "suspendOn": null, "dependsOn": null}}),
            );
        }
        for target in MEMBERS.map(member) {
            world.write(
                HUB,
                Verb::Merge,
                &target,
                &json!({"spec": {"suspend": null, "windows": null, "allowedNamespaces": {"names": [SHOP]}}}),
            );
        }
        for object in [Object::Rolling, Object::Picking, Object::Spreading, Object::Chart] {
            self.edit(world, Edit::Release { object, is_broken: false });
        }
        MEMBERS.into_iter().for_each(|name| self.edit(world, Edit::Resize(name, ROOMY)));
    }

    /// Follows the advice of a status whose replicas have no place to go to.
    pub fn accept_dips(&self, world: &mut World) {
        for target in DIVIDED.map(object) {
            let advises = |live: &Value| live["status"].to_string().contains("set spec.placement.addFirst to false");
            if world.on(HUB).get(&target).is_some_and(|live| advises(live)) {
                world.write(HUB, Verb::Merge, &target, &json!({"spec": {"placement": {"addFirst": false}}}));
            }
        }
    }
}

fn restore_record() -> Target {
    Target::new(CONFIG_MAP, SYSTEM, restore::CONFIG_MAP)
}

fn restore_in_progress(world: &World) -> Option<Timestamp> {
    serde_json::from_value::<restore::Record>(Value::clone(world.on(HUB).get(&restore_record())?)).ok()?.in_progress()
}

fn write_restore(world: &mut World, began: Timestamp, is_finished: bool) {
    let (target, manifest) = (restore_record(), restore::manifest(began, is_finished));
    world.write(HUB, Verb::Merge, &target, &manifest);
    world.create(HUB, &target, manifest);
}

fn join(world: &mut World, name: &'static str) {
    let (server, encoded) = (format!("https://{name}"), |text: String| BASE64_STANDARD.encode(text));
    let kubeconfig = json!({
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "contexts": [{"name": name, "context": {"cluster": name}}],
    });
    world.create(
        HUB,
        &Target::new(SECRET, SYSTEM, name),
        json!({"data": {"kubeconfig": encoded(kubeconfig.to_string())}}),
    );
    let metadata = json!({"labels": {"tier": if name == MEMBERS[0] { "b" } else { "a" }}});
    let on_leave = (name == MEMBERS[1]).then_some("Delete");
    let spec =
        json!({"kubeconfigSecretRef": {"name": name}, "allowedNamespaces": {"names": [SHOP]}, "onLeave": on_leave});
    world.create(HUB, &member(name), json!({"metadata": metadata, "spec": spec}));
    if world.installation.serves_kubefed {
        world.create(HUB, &Target::new(SECRET, KUBEFED_SYSTEM, name), json!({"data": {"token": encoded(name.into())}}));
        let cluster = json!({"metadata": metadata, "spec": {"apiEndpoint": server, "secretRef": {"name": name}}});
        world.create(HUB, &Target::new(KUBEFED_CLUSTER, KUBEFED_SYSTEM, name), cluster);
    }
}
