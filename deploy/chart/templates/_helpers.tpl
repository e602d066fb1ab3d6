{{- define "fleetsync.name" -}}
{{ ternary .Release.Name (printf "%s-fleetsync" .Release.Name) (contains "fleetsync" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "fleetsync.selector" -}}
app.kubernetes.io/name: fleetsync
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes `root`, and optionally `suffix`, `labels` and `namespace` ("" for none). */}}
{{- define "fleetsync.metadata" -}}
{{- $namespace := ternary .namespace .root.Release.Namespace (hasKey . "namespace") -}}
metadata:
  name: {{ include "fleetsync.name" .root }}{{ .suffix | default "" }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fleetsync.selector" .root | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* A role and its binding. Takes `root`, `suffix`, `rules` and `namespace` ("" for the whole cluster). */}}
{{- define "fleetsync.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "fleetsync.metadata" . }}
rules:
{{ .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "fleetsync.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "fleetsync.name" .root }}{{ .suffix }}}
subjects:
- {kind: ServiceAccount, name: {{ include "fleetsync.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "fleetsync.key" -}}
{{ ternary . (toJson .) (regexMatch "^[A-Za-z0-9_-]+$" .) }}
{{- end }}

{{/* Helm's toToml would write 100 as 100.0. A JSON scalar or list is valid TOML. */}}
{{- define "fleetsync.table" }}
{{- range $key, $value := .table }}
{{- if not (kindIs "map" $value) }}
{{ include "fleetsync.key" $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- range $key, $value := .table }}
{{- if kindIs "map" $value }}
{{- $path := append $.path (include "fleetsync.key" $key) }}
[{{ join "." $path }}]
{{- include "fleetsync.table" (dict "path" $path "table" $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fleetsync.toml" }}
{{- $id := required "hub.id is required: give this hub a name that you will never change, as in --set hub.id=prod-hub" .Values.hub.id }}
{{- $hub := dict "id" $id "namespace" .Release.Namespace "watch_namespaces" .Values.hub.watchNamespaces }}
{{- $defaults := dict "cluster_profiles" (dict "namespace" .Release.Namespace) }}
{{- include "fleetsync.table" (dict "path" list "table" (merge (dict "hub" $hub) (deepCopy .Values.settings) $defaults)) | trim }}
{{- end }}
