//! Which of the members' labels a plan depends on, so that a new label wakes only the objects that read it.

use crate::{api::FederatedSpec, render};

/// Whether a plan for `spec` could come out differently when a member's label `key` changes.
pub fn may_read_label(spec: &FederatedSpec, key: &str) -> bool {
    let FederatedSpec { placement, overrides, rollout, .. } = spec;
    let mut selectors = (placement.selector.iter())
        .chain(placement.pick.iter().flat_map(|pick| &pick.prefer).map(|preference| &preference.selector))
        .chain(placement.divide_replicas.iter().flat_map(|share| &share.selector))
        .chain(overrides.iter().flat_map(|rule| &rule.selector));
    let is_label = |variable: &String| variable.strip_prefix("labels.") == Some(key);
    // An earlier revision has overrides of its own. Chart values and the names of sources may hold any variable.
    rollout.is_some()
        || !spec.charts.is_empty()
        || !spec.variables_from.is_empty()
        || selectors.any(|selector| selector.names(key))
        || placement.pick.as_ref().is_some_and(|pick| pick.spread_by.as_deref() == Some(key))
        || overrides.iter().any(|rule| render::variables(rule).iter().any(is_label))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn each_use_of_a_label_counts_for_that_label_alone() {
        let selector = json!({"matchLabels": {"env": "prod"}});
        let picking = |pick| json!({"placement": {"all": true, "pick": pick}});
        let overriding = |rule| json!({"placement": {"all": true}, "overrides": [rule]});
        for spec in [
            json!({"placement": {"selector": selector}}),
            json!({"placement": {"selector": {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}}}),
            json!({"placement": {"all": true, "divideReplicas": [{"selector": selector}]}}),
            picking(json!({"count": 1, "spreadBy": "env"})),
            picking(json!({"count": 1, "prefer": [{"weight": 1, "selector": selector}]})),
            overriding(json!({"selector": selector, "omit": true})),
            overriding(json!({"merge": {"data": {"${cluster.labels.env}": "${cluster.values.zone}"}}})),
            overriding(json!({"jsonPatch": [{"op": "add", "path": "/data/a", "value": "${cluster.labels.env}"}]})),
        ] {
            assert_eq!(
                ["env", "zone"].map(|key| may_read_label(&from_json(spec.clone()), key)),
                [true, false],
                "{spec}"
            );
        }
        assert!(may_read_label(&from_json(json!({"placement": {"all": true}, "rollout": {}})), "zone"));
    }
}
