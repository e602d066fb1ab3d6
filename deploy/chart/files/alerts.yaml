# Each alert has an entry in docs/runbook.md.
groups:
- name: fleetsync
  rules:
  - alert: FleetsyncNoLeader
    expr: max without (instance, pod) (fleetsync_leader) == 0 or absent(fleetsync_leader)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No fleetsync operator leads, so nothing reaches the members"
  - alert: FleetsyncHubWatchStale
    expr: fleetsync_hub_watch_age_seconds > 180
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "fleetsync hears nothing of {{ $labels.kind }}s from the hub"
  - alert: FleetsyncMailboxBackingUp
    expr: |-
      histogram_quantile(0.9, rate(fleetsync_mailbox_wait_seconds_bucket[5m])) > 4
      or fleetsync_mailbox_depth > 0 and rate(fleetsync_messages_total[5m]) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "fleetsync's {{ $labels.actor }} actors are falling behind"
  - alert: FleetsyncActorParked
    expr: fleetsync_actors_parked > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "A fleetsync {{ $labels.actor }} actor keeps failing, and is parked"
  - alert: FleetsyncMemberUnreachable
    expr: fleetsync_member_ready == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "fleetsync cannot work on the member {{ $labels.cluster }}"
  - alert: FleetsyncRemovalHeld
    expr: fleetsync_removals_held > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "fleetsync's brake holds removals of {{ $value }} objects"
  - alert: FleetsyncObjectStalled
    expr: fleetsync_objects_stalled{reason!~"RolledBack|RemovalHeld"} > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} federated objects of the namespace '{{ $labels.namespace }}' are stalled as {{ $labels.reason }}"
  - alert: FleetsyncRolledBack
    expr: fleetsync_objects_rolled_back > 0
    labels: {severity: warning}
    annotations:
      summary: "The latest change of {{ $value }} federated objects of the namespace '{{ $labels.namespace }}' was rolled back"
  # The reasons that are left out are waits that somebody has asked for, or have an alert or a timeout of their own.
  - alert: FleetsyncObjectNotReady
    expr: |-
      fleetsync_objects_not_ready_seconds{reason!~"Suspended|AwaitingApproval|AwaitingWindow|RollingOut|Soaking|DiffFound|Unreachable"} > 1800
      unless fleetsync_objects_stalled
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "A federated object of the namespace '{{ $labels.namespace }}' has long been not ready, as {{ $labels.reason }}"
  - alert: FleetsyncRestoreUnfinished
    expr: fleetsync_restoring == 1
    for: 1h
    labels: {severity: critical}
    annotations:
      summary: "fleetsync has held all its work for a restore for an hour"
  - alert: FleetsyncNotificationsDropped
    expr: increase(fleetsync_notifications_total{outcome="dropped"}[15m]) > 0
    labels: {severity: warning}
    annotations:
      summary: "fleetsync cannot deliver notifications to {{ $labels.receiver }}"
