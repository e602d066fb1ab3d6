//! Checks a chart's hooks and its generated password, on each member.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    Checker, Milestone, Sender,
    truth::{Place, Truth, content, owners},
};
use crate::{
    helm::{PRE_HOOK, RELEASE},
    server::{Change, kinds::*},
};

const OWNER: &str = "FederatedObject/shop/chart";

/// What has happened to the release on one member since it was last placed there.
#[derive(Default)]
pub struct ReleaseHistory {
    /// Each hook, with the annotations that name its run.
    started: BTreeSet<String>,
    /// By the image that it was rendered with.
    passwords: BTreeMap<String, String>,
}

fn workload(member: &str) -> Place {
    Place::new(member, DEPLOYMENT, RELEASE)
}

impl Checker {
    /// A member that gets the object anew may get a new install.
    pub(super) fn forget_ended_releases(&mut self, now: &Truth) {
        let before = self.truths.last().map(|(_, truth)| truth);
        // The hooks after a delete are on record for longer than the workload.
        let is_on_record = |truth: &Truth, member: &str| {
            truth.recorded.iter().any(|(owner, at)| owner == OWNER && at.member == member)
        };
        self.releases
            .retain(|member, _| is_on_record(now, member) || !before.is_some_and(|it| is_on_record(it, member)));
    }

    pub(super) fn release_changed(
        &mut self,
        place: &Place,
        Change { target, before, after, .. }: &Change,
        by: Option<&Sender>,
    ) {
        let image = |resource: &Value| content(resource).as_str().unwrap_or_default().to_owned();
        match (before.as_deref(), after.as_deref(), by) {
            (_, Some(job), None) if target.name == PRE_HOOK && job["status"]["succeeded"] == 1 => {
                self.passed_pre_hooks.insert((place.member.clone(), image(job)));
            }
            (None, Some(job), Some(by)) if target.kind == JOB => self.check_hook_start(place, job, by),
            (Some(job), None, Some(_)) if target.kind == JOB && owners(JOB, job) != Some(vec![OWNER.into()]) => {
                self.violation(format_args!("only ours: {place:?} was deleted"));
            }
            (_, Some(copy), Some(_))
                if *place == workload(&place.member)
                    && !self.passed_pre_hooks.contains(&(place.member.clone(), image(copy))) =>
            {
                self.violation(format_args!("hooks: {place:?} got {} before its hook had passed", image(copy)));
            }
            (_, Some(secret), Some(_)) if (target.kind, &*target.name) == (SECRET, RELEASE) => {
                self.check_password(place, secret)
            }
            _ => {}
        }
    }

    fn check_hook_start(&mut self, place: &Place, job: &Value, by: &Sender) {
        let annotations = &job["metadata"]["annotations"];
        let run = format!(
            "{} {} {}",
            place.name, annotations["fleetsync.dev/hook-run"], annotations["fleetsync.dev/release-content"]
        );
        let is_first = self.releases.entry(place.member.clone()).or_default().started.insert(run.clone());
        if !is_first && !self.was_restored() {
            self.violation(format_args!("hooks: {run} has run twice on {}", place.member));
        }
        if run.contains("pre-delete") {
            let was_justified =
                self.truths.iter().any(|(_, truth)| truth.justifies_delete(OWNER, &workload(&place.member)));
            if !was_justified {
                self.violation(format_args!(
                    "stale never deletes: {run} was started on {} by {}",
                    place.member, by.process
                ));
            }
            self.count(Milestone::DeleteHookRun);
        } else if run.contains("upgrade") {
            self.count(Milestone::UpgradeHookRun);
        }
    }

    fn check_password(&mut self, place: &Place, secret: &Value) {
        let decoded =
            BASE64_STANDARD.decode(secret["data"]["password"].as_str().unwrap_or_default()).unwrap_or_default();
        let password = String::from_utf8_lossy(&decoded).into_owned();
        let (image, history) =
            (password.split('/').next().unwrap_or_default(), self.releases.entry(place.member.clone()).or_default());
        if *history.passwords.entry(image.into()).or_insert(password.clone()) != password && !self.was_restored() {
            self.violation(format_args!("charts: {place:?} was rendered again with the same values"));
        }
    }
}
