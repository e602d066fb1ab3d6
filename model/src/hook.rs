//! Reads the annotations that make a resource a Helm hook, or a part of a release.
//!
//! Ours are on the members, and so stored data: never change their form.

use serde_json::Value;

use crate::api::{HookPhase, Occasion};

pub const EVENTS: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// Our own delete policy, for a resource that is both a hook and an ordinary one.
const NEVER: &str = "never";
/// Helm's own marks on a release's resources. With them, an adoption changes nothing.
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// The release that a hook serves. Without it, Helm's annotations mean nothing to fleetsync.
pub const HOOK_OF: &str = "fleetsync.dev/hook-of";
/// As a release: all of the object's resources.
pub const WHOLE_OBJECT: &str = "*";
/// A digest of the release, as it is rendered for the cluster.
pub const RELEASE_CONTENT: &str = "fleetsync.dev/release-content";
/// Tells one run of a hook from the next.
pub const RUN: &str = "fleetsync.dev/hook-run";

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub release: String,
    pub release_content: String,
    pub weight: i64,
    events: Vec<String>,
    delete_policies: Vec<String>,
}

/// When a hook is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

/// Such as `pre-install`.
pub fn event(phase: HookPhase, occasion: Occasion) -> String {
    format!("{phase:?}-{occasion:?}").to_lowercase()
}

fn words(list: &Value) -> Vec<String> {
    let words = list.as_str().unwrap_or_default().split(',').map(|word| word.trim().to_lowercase());
    words.filter(|word| !word.is_empty()).collect()
}

/// Whether it is a hook that runs on no change of a release, as a test is.
pub fn is_never_run(resource: &Value) -> bool {
    let events = &resource["metadata"]["annotations"][EVENTS];
    !events.is_null() && !words(events).iter().any(|event| event.starts_with("pre-") || event.starts_with("post-"))
}

/// One hook that does the work of two resources of the same name, if there can be one.
pub fn merged(a: Value, b: Value, is_run: bool) -> Option<Value> {
    let [of_a, of_b] = [&a, &b].map(|resource| words(&resource["metadata"]["annotations"][EVENTS]));
    let release = [&a, &b].into_iter().find_map(Hook::read)?.release;
    let mut events = [&of_a[..], &of_b].concat();
    let mut merged = if of_a.is_empty() || of_b.is_empty() {
        // The hook only makes the resource early. It has to be there at every change, and no policy may delete it.
        let mut ordinary = Some(if of_a.is_empty() { a } else { b }).filter(|_| !is_run)?;
        events.extend(["pre-install", "pre-upgrade", "pre-rollback"].map(Into::into));
        ordinary["metadata"]["annotations"][DELETE_POLICY] = NEVER.into();
        ordinary["metadata"]["annotations"][WEIGHT] = i32::MIN.to_string().into();
        ordinary
    } else {
        let content = |resource: &Value| {
            Value::from_iter(resource.as_object()?.clone().into_iter().filter(|(key, _)| key != "metadata")).into()
        };
        let [of_a, of_b]: [Option<Value>; 2] = [content(&a), content(&b)];
        Some(b).filter(|_| of_a == of_b)?
    };
    merged["metadata"]["annotations"][EVENTS] = events.join(",").into();
    merged["metadata"]["annotations"][HOOK_OF] = release.into();
    Some(merged)
}

impl Hook {
    pub fn read(resource: &Value) -> Option<Self> {
        let annotations = &resource["metadata"]["annotations"];
        let text = |key| annotations[key].as_str();
        Some(Self {
            release: text(HOOK_OF).filter(|_| text(EVENTS).is_some())?.into(),
            release_content: text(RELEASE_CONTENT).unwrap_or_default().into(),
            // Helm, too, takes a weight that is no number as 0.
            weight: text(WEIGHT).and_then(|weight| weight.parse().ok()).unwrap_or(0),
            events: words(&annotations[EVENTS]),
            delete_policies: words(&annotations[DELETE_POLICY]),
        })
    }

    pub fn runs_on(&self, phase: HookPhase, occasion: Occasion) -> bool {
        self.events.contains(&event(phase, occasion))
    }

    pub fn runs_on_delete(&self) -> bool {
        [HookPhase::Pre, HookPhase::Post].into_iter().any(|phase| self.runs_on(phase, Occasion::Delete))
    }

    pub fn is_also_ordinary(&self) -> bool {
        self.delete_policies == [NEVER]
    }

    pub fn is_deleted(&self, when: DeletePolicy) -> bool {
        let word = match when {
            DeletePolicy::BeforeCreation if self.delete_policies.is_empty() => return true,
            DeletePolicy::BeforeCreation => "before-hook-creation",
            DeletePolicy::Succeeded => "hook-succeeded",
            DeletePolicy::Failed => "hook-failed",
        };
        self.delete_policies.iter().any(|policy| policy == word)
    }
}
