# Cases for `promtool test rules`.
rule_files: [../deploy/chart/files/alerts.yaml]
tests:
- name: a handover is quiet, and two standbys are not
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader{instance="a"}', values: 1 1 0x18}
  - {series: 'fleetsync_leader{instance="b"}', values: 0 0 0 1x5 0x10}
  promql_expr_test:
  - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
    eval_time: 8m
    exp_samples: []
  - expr: *firing
    eval_time: 12m
    exp_samples:
    - {labels: '{alertname="FleetsyncNoLeader"}', value: 1}
- name: no pod answers
  interval: 1m
  input_series:
  - {series: 'up', values: 0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples:
    - {labels: '{alertname="FleetsyncNoLeader"}', value: 1}
- name: an idle watch and a deaf one
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x20}
  - {series: 'fleetsync_hub_watch_age_seconds{kind="Idle"}', values: 55x20}
  - {series: 'fleetsync_hub_watch_age_seconds{kind="Deaf"}', values: 0+60x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 7m
    exp_samples:
    - {labels: '{alertname="FleetsyncHubWatchStale", kind="Deaf"}', value: 1}
- name: a slow mailbox, a stuck one and a busy one
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x20}
  - {series: 'fleetsync_mailbox_wait_seconds_bucket{actor="slow", le="4.096"}', values: 0+1x20}
  - {series: 'fleetsync_mailbox_wait_seconds_bucket{actor="slow", le="16.384"}', values: 0+9x20}
  - {series: 'fleetsync_mailbox_wait_seconds_bucket{actor="slow", le="+Inf"}', values: 0+9x20}
  - {series: 'fleetsync_mailbox_wait_seconds_bucket{actor="busy", le="0.256"}', values: 0+9x20}
  - {series: 'fleetsync_mailbox_wait_seconds_bucket{actor="busy", le="+Inf"}', values: 0+9x20}
  - {series: 'fleetsync_mailbox_depth{actor="stuck"}', values: 3x20}
  - {series: 'fleetsync_messages_total{actor="stuck"}', values: 7x20}
  - {series: 'fleetsync_mailbox_depth{actor="busy"}', values: 900x20}
  - {series: 'fleetsync_messages_total{actor="busy"}', values: 0+9x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 8m
    exp_samples:
    - {labels: '{alertname="FleetsyncMailboxBackingUp", actor="slow"}', value: 1}
    - {labels: '{alertname="FleetsyncMailboxBackingUp", actor="stuck"}', value: 1}
- name: a blip of a member is quiet, and an outage is not
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x20}
  - {series: 'fleetsync_member_ready{cluster="blip"}', values: 1 0 0 1x17}
  - {series: 'fleetsync_member_ready{cluster="down"}', values: 1 0x19}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 7m
    exp_samples:
    - {labels: '{alertname="FleetsyncMemberUnreachable", cluster="down"}', value: 1}
- name: a parked actor and a held removal
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x20}
  - {series: 'fleetsync_actors_parked{actor="object"}', values: 0 0 1x18}
  - {series: 'fleetsync_removals_held', values: 0 0 2x18}
  promql_expr_test:
  - expr: *firing
    eval_time: 1m
    exp_samples: []
  - expr: *firing
    eval_time: 4m
    exp_samples:
    - {labels: '{alertname="FleetsyncActorParked", actor="object"}', value: 1}
    - {labels: '{alertname="FleetsyncRemovalHeld"}', value: 1}
- name: each trouble of an object raises one alert, and a wait that was asked for none
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x60}
  - {series: 'fleetsync_objects_stalled{namespace="shop", reason="Conflict"}', values: 1x60}
  - {series: 'fleetsync_objects_not_ready_seconds{namespace="shop", reason="Conflict"}', values: 0+60x60}
  - {series: 'fleetsync_objects_stalled{namespace="shop", reason="RolledBack"}', values: 1x60}
  - {series: 'fleetsync_objects_rolled_back{namespace="shop", reason="RolledBack"}', values: 1x60}
  - {series: 'fleetsync_objects_not_ready_seconds{namespace="shop", reason="NotAvailable"}', values: 0+60x60}
  - {series: 'fleetsync_objects_not_ready_seconds{namespace="shop", reason="AwaitingWindow"}', values: 0+60x60}
  promql_expr_test:
  - expr: *firing
    eval_time: 2m
    exp_samples:
    - {labels: '{alertname="FleetsyncRolledBack", namespace="shop", reason="RolledBack"}', value: 1}
  - expr: *firing
    eval_time: 45m
    exp_samples:
    - {labels: '{alertname="FleetsyncRolledBack", namespace="shop", reason="RolledBack"}', value: 1}
    - {labels: '{alertname="FleetsyncObjectStalled", namespace="shop", reason="Conflict"}', value: 1}
    - {labels: '{alertname="FleetsyncObjectNotReady", namespace="shop", reason="NotAvailable"}', value: 1}
- name: a restore that is forgotten, and a receiver that is down
  interval: 1m
  input_series:
  - {series: 'fleetsync_leader', values: 1x70}
  - {series: 'fleetsync_restoring', values: 1x70}
  - {series: 'fleetsync_notifications_total{receiver="ops", outcome="sent"}', values: 0+1x70}
  - {series: 'fleetsync_notifications_total{receiver="ops", outcome="dropped"}', values: 0x60 1x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 30m
    exp_samples: []
  - expr: *firing
    eval_time: 65m
    exp_samples:
    - {labels: '{alertname="FleetsyncRestoreUnfinished"}', value: 1}
    - {labels: '{alertname="FleetsyncNotificationsDropped", receiver="ops", outcome="dropped"}', value: 1}
