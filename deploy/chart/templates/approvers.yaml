{{- if (.Values.approvers).enabled -}}
# Give it to approvers, with a RoleBinding for one namespace or a ClusterRoleBinding for all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-approver" "namespace" "") }}
rules:
- {apiGroups: [fleetsync.dev], resources: [federatedobjects, clusterfederatedobjects, memberclusters], verbs: [get, list, patch, approve]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-approvers" "namespace" "") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [fleetsync.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [federatedobjects, clusterfederatedobjects, memberclusters]
  matchConditions:
  # Otherwise the deletion of a namespace or of an owner would never end.
  - name: not-a-cleanup
    expression: >-
      request.operation != 'DELETE' || !(request.userInfo.username in [
        'system:serviceaccount:kube-system:namespace-controller',
        'system:serviceaccount:kube-system:generic-garbage-collector',
        'system:kube-controller-manager'])
  variables:
  - name: mayApprove
    expression: authorizer.requestResource.check('approve').allowed()
  - name: before
    expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
  - name: after
    expression: "object == null ? dyn({}) : dyn(object).?spec.orValue({})"
  - name: added
    expression: dyn(variables.after).?approvals.orValue([]).filter(id, !(id in dyn(variables.before).?approvals.orValue([])))
  - name: names
    expression: dyn(variables.after).?approvedBy.orValue({})
  - name: renamed
    expression: variables.names.filter(id, variables.names[id] != dyn(variables.before).?approvedBy.orValue({})[?id].orValue(''))
  - name: hadGate
    expression: dyn(variables.before).?rollout.?stages.orValue([]).exists(stage, stage.?approval.orValue(false) || has(stage.windows))
  # A stage that is put first, or that selects more, would take clusters out of a gated one.
  - name: stages
    expression: >-
      [dyn(variables.before), dyn(variables.after)].map(spec, spec.?rollout.?stages.orValue([]).map(stage,
        [dyn(stage.name), dyn(stage.?selector.orValue({})), dyn(stage.?approval.orValue(false)), dyn(stage.?windows.orValue([]))]))
  validations:
  - expression: (variables.added.size() == 0 && variables.renamed.size() == 0) || variables.mayApprove
    message: "approving needs the verb `approve` on this object: ask an approver"
    reason: Forbidden
  # A new object may come from a backup, with the names of others.
  - expression: >-
      oldObject == null || request.kind.kind == 'MemberCluster' ||
      (variables.added + variables.renamed).all(id, variables.names[?id].orValue('') == request.userInfo.username)
    messageExpression: "'spec.approvedBy must give ' + request.userInfo.username + ' for each new approval: use `fleetsync approve`'"
    reason: Forbidden
  - expression: "!variables.hadGate || variables.stages[0] == variables.stages[1] || variables.mayApprove"
    message: "this object has a gate, so deleting it or changing its stages needs the verb `approve`: ask an approver"
    reason: Forbidden
  - expression: object == null || !has(dyn(variables.before).rollout) || has(dyn(variables.after).rollout) || variables.mayApprove
    message: "without spec.rollout no member's window applies, so removing it needs the verb `approve`: ask an approver"
    reason: Forbidden
  - expression: >-
      !has(dyn(variables.before).windows) || dyn(variables.before).windows == dyn(variables.after).?windows.orValue([]) || variables.mayApprove
    message: "this member has windows, so deleting it or changing them needs the verb `approve`: ask an approver"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-approvers" "namespace" "") }}
spec:
  policyName: {{ include "fleetsync.name" . }}-approvers
  validationActions: [Deny]
{{- end }}
