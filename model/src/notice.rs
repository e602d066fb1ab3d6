//! What is worth a notification, and how it reads.
//!
//! A notice follows from two stored versions of one object or member. After a restart there is only one, so nothing is repeated.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    advice,
    api::{Condition, Phase},
    conditions::find,
    config::{NoticeReason, Receiver, ReceiverFormat},
    failure::{Reason, name_some, one_line},
    hub::{HubObject, MemberRecord},
    identity::is_older,
};

/// More of one reason at a time become a summary.
const MAX_SINGLE: usize = 5;
const NAMED_IN_SUMMARY: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Notice {
    pub reason: NoticeReason,
    /// The reason of the condition.
    pub cause: String,
    /// As the commands name it.
    pub subject: String,
    pub namespace: Option<String>,
    pub message: String,
    pub command: String,
}

fn in_force<'a>(object: &'a HubObject, name: &str) -> Option<&'a Condition> {
    find(&object.status.conditions, name).filter(|condition| condition.status == "True")
}

pub fn of_object(before: &HubObject, after: &HubObject) -> Vec<Notice> {
    let mut found = Vec::new();
    if let Some(now) = &after.status.rollout {
        let was = before.status.rollout.as_ref().filter(|was| was.target == now.target);
        let is_new = was.is_none_or(|was| (was.phase, &was.awaits) != (now.phase, &now.awaits));
        let reason = match now.phase {
            // A member that catches up later completes it once more.
            Phase::Complete if was.is_none_or(|was| was.last_good != now.last_good) => {
                Some(NoticeReason::RolloutComplete)
            }
            Phase::Halted if is_new => Some(NoticeReason::RolloutFailed),
            Phase::RolledBack if is_new => Some(NoticeReason::RolledBack),
            Phase::AwaitingApproval if is_new => Some(NoticeReason::AwaitingApproval),
            _ => None,
        };
        found.extend(reason.map(|reason| (reason, format!("{reason:?}"), now.message.clone())));
    }
    let holds = |object: &HubObject| BTreeSet::from_iter(object.status.evictions.iter().filter_map(|it| it.id.clone()));
    let held = in_force(after, "RemovalHeld").filter(|_| !holds(after).is_subset(&holds(before)));
    let has_own_notice = |it: &Condition| {
        matches!(Reason::parse(&it.reason), Some(Reason::RolloutFailed | Reason::RolledBack | Reason::RemovalHeld))
    };
    let stalled = in_force(after, "Stalled")
        .filter(|now| !has_own_notice(now) && in_force(before, "Stalled").is_none_or(|was| was.reason != now.reason));
    for (reason, condition) in [(NoticeReason::RemovalHeld, held), (NoticeReason::Stalled, stalled)] {
        found.extend(condition.map(|it| (reason, it.reason.to_string(), it.message.to_string())));
    }
    let (subject, namespace) = (&after.id, after.id.namespace.as_deref());
    let notice = |(reason, cause, message)| {
        let command = match reason {
            NoticeReason::RolloutComplete => format!("fleetsync history {subject}"),
            NoticeReason::AwaitingApproval => advice::command(after),
            NoticeReason::RemovalHeld if let Some(approval) = advice::approval_of_hold(after) => approval,
            _ => advice::look_closer(after),
        };
        Notice { reason, cause, subject: subject.to_string(), namespace: namespace.map(Into::into), message, command }
    };
    found.into_iter().map(notice).collect()
}

pub fn of_member(before: &MemberRecord, after: &MemberRecord) -> Option<Notice> {
    let (was, now) = (find(&before.status.conditions, "Ready")?, find(&after.status.conditions, "Ready")?);
    let reason = match (was.status == "True", now.status == "True") {
        _ if !is_older(&before.metadata.resource_version, &after.metadata.resource_version) => return None,
        (true, false) => NoticeReason::MemberLost,
        // One that has never answered is joining.
        (false, true) if before.status.kubernetes_version.is_some() => NoticeReason::MemberBack,
        _ => return None,
    };
    let subject = format!("MemberCluster/{}", after.metadata.name);
    let (cause, message, command) =
        (now.reason.to_string(), now.message.to_string(), format!("fleetsync status {subject}"));
    Some(Notice { reason, cause, subject, namespace: None, message, command })
}

impl Notice {
    pub fn is_for(&self, receiver: &Receiver) -> bool {
        let is_named = |name: &str| receiver.reasons.iter().any(|wanted| wanted.0 == name);
        let is_inside = receiver.namespaces.iter().any(|wanted| Some(&wanted.0) == self.namespace.as_ref());
        (receiver.reasons.is_empty() || is_named(&format!("{:?}", self.reason)) || is_named(&self.cause))
            && (receiver.namespaces.is_empty() || is_inside)
    }
}

/// One notice, or a summary of many.
#[derive(Debug, Serialize)]
pub struct Message {
    #[serde(flatten)]
    notice: Notice,
    count: usize,
}

/// The messages for notices that have come together. Each keeps the place of its last notice, so the latest news comes last.
pub fn summarise(notices: Vec<Notice>) -> Vec<Message> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    notices.into_iter().enumerate().for_each(|(place, it)| by_reason.entry(it.reason).or_default().push((place, it)));
    let mut messages = BTreeMap::new();
    for alike in by_reason.into_values() {
        let Some((place, last)) = alike.last().filter(|_| alike.len() > MAX_SINGLE).cloned() else {
            messages.extend(alike.into_iter().map(|(place, notice)| (place, Message { notice, count: 1 })));
            continue;
        };
        let subjects = BTreeSet::from_iter(alike.iter().map(|(_, it)| &it.subject));
        let notice = Notice {
            subject: name_some(&subjects, NAMED_IN_SUMMARY),
            message: format!("{} in all, such as {}: {}", subjects.len(), last.subject, last.message),
            namespace: last.namespace.clone().filter(|_| alike.iter().all(|(_, it)| it.namespace == last.namespace)),
            command: "fleetsync status -A".into(),
            ..last
        };
        messages.insert(place, Message { notice, count: subjects.len() });
    }
    messages.into_values().collect()
}

impl Message {
    /// `hub` is the hub's id, if the settings give one.
    pub fn body(&self, format: ReceiverFormat, hub: Option<&str>) -> Value {
        let Notice { reason, cause, subject, message, command, .. } = &self.notice;
        if format == ReceiverFormat::Json {
            let mut body = json!(self);
            body["hub"] = hub.into();
            return body;
        }
        // Within a code block Slack makes no link and no mention of a member's words.
        let escaped = |text: &str| one_line(text, 2048).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let (on, why) = (hub.map(|hub| format!(" on {hub}")).unwrap_or_default(), escaped(message).replace('`', "'"));
        let cause = if *cause == format!("{reason:?}") { String::new() } else { format!("{}: ", escaped(cause)) };
        json!({"text": format!("*{reason:?}*{on}: {}\n```{cause}{why}```\n`{}`", escaped(subject), escaped(command))})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::ObjectKind;

    fn condition(name: &str, status: &str, reason: &str) -> Value {
        json!({"type": name, "status": status, "reason": reason, "message": "<!here> ```", "lastTransitionTime": "2026-01-01T00:00:00Z"})
    }

    /// Such as "Halted b a RolloutFailed": the phase, the target, the last good revision and the reason of a stall.
    fn object(words: &str) -> HubObject {
        let words = Vec::from_iter(words.split(' '));
        let rollout =
            json!({"phase": words[0], "target": words[1], "lastGood": words[2], "message": "", "awaits": "prod@b"});
        let stalled = Vec::from_iter(words.get(3).map(|reason| condition("Stalled", "True", reason)));
        let json = json!({"metadata": {"name": "web", "namespace": "shop"}, "status": {"rollout": rollout, "conditions": stalled}});
        HubObject::decode(ObjectKind::Namespaced, &json.to_string()).unwrap()
    }

    fn member(name: usize, version: u8, ready: &str) -> MemberRecord {
        let status = json!({"kubernetesVersion": "v1", "conditions": [condition("Ready", ready, "Unreachable")]});
        let metadata = json!({"name": format!("m{name}"), "resourceVersion": version.to_string()});
        MemberRecord::decode(&json!({"metadata": metadata, "status": status}).to_string()).unwrap()
    }

    #[test]
    fn each_change_of_state_is_told_once() {
        use NoticeReason::*;
        for (before, after, expected) in [
            ("Complete a a", "Progressing b a", None),
            ("Soaking b a", "AwaitingApproval b a", Some(AwaitingApproval)),
            ("Progressing b a", "Complete b b", Some(RolloutComplete)),
            ("Progressing b b", "Complete b b", None),
            ("Progressing b a", "Halted b a RolloutFailed", Some(RolloutFailed)),
            ("Halted b a RolloutFailed", "Halted c a RolloutFailed", Some(RolloutFailed)),
            ("Progressing b a", "RolledBack b a RolledBack", Some(RolledBack)),
            ("Complete a a", "Complete a a Conflict", Some(Stalled)),
            ("Complete a a Conflict", "Complete a a ApplyRejected", Some(Stalled)),
        ] {
            let reasons = Vec::from_iter(of_object(&object(before), &object(after)).into_iter().map(|it| it.reason));
            assert_eq!(reasons, Vec::from_iter(expected), "{before} to {after}");
            assert_eq!(of_object(&object(after), &object(after)), []);
        }
        let waiting = of_object(&object("Soaking b a"), &object("AwaitingApproval b a")).remove(0);
        assert_eq!(waiting.command, "fleetsync approve prod@b FederatedObject/shop/web");
        assert_eq!(of_member(&member(0, 2, "True"), &member(0, 1, "False")), None);
    }

    #[test]
    fn an_outage_of_many_is_one_message_and_a_members_words_stay_text() {
        let lost = (0..500).filter_map(|n| of_member(&member(n, 1, "True"), &member(n, 2, "False")));
        let messages = summarise(lost.chain(of_member(&member(7, 2, "False"), &member(7, 3, "True"))).collect());
        let told = Vec::from_iter(messages.iter().map(|it| (it.notice.reason, it.count)));
        assert_eq!(told, [(NoticeReason::MemberLost, 500), (NoticeReason::MemberBack, 1)]);
        let text = "*MemberBack* on prod: MemberCluster/m7\n```Unreachable: &lt;!here&gt; '''```\n`fleetsync status MemberCluster/m7`";
        assert_eq!(messages[1].body(ReceiverFormat::Slack, Some("prod")), json!({"text": text}));
    }
}
