//! The record of who has approved what, which outlasts the approvals in the spec.

use k8s_openapi::jiff::Timestamp;

use crate::{api::Approval, conditions::whole_seconds, failure::one_line, interned::Interned, plan::Plan};

/// As many as a spec may hold.
const KEPT: usize = 100;

pub fn record(plan: &Plan, stored: &Interned<Vec<Approval>>, now: Timestamp) -> Interned<Vec<Approval>> {
    if plan.approved_by.is_empty() {
        return stored.clone();
    }
    let mut record = stored.to_vec();
    for (id, user) in plan.approvals.iter().filter_map(|id| Some((id, one_line(plan.approved_by.get(id)?, 256)))) {
        if record.iter().rfind(|known| known.id == *id).is_none_or(|known| known.user != user) {
            record.push(Approval { id: id.clone(), user, time: whole_seconds(now) });
        }
    }
    let is_in_force = |all: &[Approval], place: usize| {
        plan.approvals.contains(&all[place].id) && all[place + 1..].iter().all(|later| later.id != all[place].id)
    };
    while record.len() > KEPT
        && let Some(oldest) = (0..record.len()).find(|place| !is_in_force(&record, *place))
    {
        record.remove(oldest);
    }
    record.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_keeps_its_first_time_and_the_oldest_that_is_over_makes_room() {
        let plan = |ids: &[usize]| Plan {
            approvals: ids.iter().map(ToString::to_string).chain(["anonymous".into()]).collect(),
            approved_by: std::collections::BTreeMap::from_iter(ids.iter().map(|id| (id.to_string(), "ada".into())))
                .into(),
            ..Plan::default()
        };
        let at = |second| Timestamp::from_second(second as i64).unwrap();
        let all = (1..=KEPT).fold(Interned::default(), |stored, n| record(&plan(&[0, n]), &stored, at(n)));
        assert_eq!((all.len(), &*all[0].id, all[0].time, &*all[1].id), (KEPT, "0", at(1), "2"));
        assert_eq!(record(&plan(&[0, KEPT]), &all, at(999)), all);
    }
}
