{{- define "fleetsync.rules.gateway" -}}
# The leader puts its certificate and its address there.
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1.gateway.fleetsync.dev], verbs: [get, patch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "fleetsync.rules.front-proxy" -}}
# It says how the hub's API server proves itself.
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
{{- end }}

{{- if include "fleetsync.address" (dict "root" $ "name" "gateway") -}}
apiVersion: v1
kind: Service
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-gateway") }}
spec:
  selector: {{- include "fleetsync.selector" . | nindent 4 }}
  ports:
  - {name: gateway, port: 443, targetPort: gateway}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.gateway.fleetsync.dev
  labels: {{- include "fleetsync.selector" . | nindent 4 }}
spec:
  group: gateway.fleetsync.dev
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 10
  service: {name: {{ include "fleetsync.name" . }}-gateway, namespace: {{ quote .Release.Namespace }}, port: 443}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-gateway" "namespace" "" "rules" (include "fleetsync.rules.gateway" .)) }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-front-proxy" "namespace" "kube-system" "rules" (include "fleetsync.rules.front-proxy" .)) }}
{{- end }}
