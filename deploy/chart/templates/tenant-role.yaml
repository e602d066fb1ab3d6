{{- if dig "tenancy" "enforce" false .Values.settings -}}
# Give it to a tenant with a RoleBinding in the tenant's namespace. It leaves out the status, which records what may be deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-tenant" "namespace" "") }}
rules:
- {apiGroups: [fleetsync.dev], resources: [federatedobjects], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [gateway.fleetsync.dev], resources: [previews], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
{{- end }}
