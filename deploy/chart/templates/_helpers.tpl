{{- define "fleetsync.name" -}}
{{ ternary .Release.Name (printf "%s-fleetsync" .Release.Name) (contains "fleetsync" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* A shard's pods have another name, so that the main Deployment does not select them. */}}
{{- define "fleetsync.selector" -}}
app.kubernetes.io/name: fleetsync{{ if .shard }}-shard{{ end }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- with .shard }}
fleetsync.dev/shard: {{ quote . }}
{{- end }}
{{- end }}

{{- define "fleetsync.all-shards" -}}
matchLabels: {app.kubernetes.io/instance: {{ .Release.Name | quote }}}
matchExpressions:
- {key: app.kubernetes.io/name, operator: In, values: [fleetsync, fleetsync-shard]}
{{- end }}

{{- define "fleetsync.suffix" -}}
{{- with .shard }}
{{- if gt (len (printf "%s-shard-%s" (include "fleetsync.name" $) .)) 63 }}
{{- fail (printf "the Service of the shard %s would have a name of more than 63 characters: shorten the shard's" .) }}
{{- end -}}
-shard-{{ . }}
{{- end }}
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

{{/* The address of the tunnel or the gateway, or nothing if it is off. Takes `root` and `name`. */}}
{{- define "fleetsync.address" }}
{{- $usual := ternary (get (dict "tunnel" "[::]:8443" "gateway" "[::]:9443") .name) "" (get .root.Values .name | default dict | dig "enabled" false) }}
{{- dig .name "address" "" .root.Values.settings | default $usual }}
{{- end }}

{{- define "fleetsync.toml" }}
{{- $id := required "hub.id is required: give this hub a name that you will never change, as in --set hub.id=prod-hub" .Values.hub.id }}
{{- $hub := dict "id" $id "namespace" .Release.Namespace "watch_namespaces" .Values.hub.watchNamespaces }}
{{- with .shard }}{{ $_ := set $hub "shard" . }}{{ end }}
{{- $defaults := dict "cluster_profiles" (dict "namespace" .Release.Namespace) }}
{{- range $name := list "tunnel" "gateway" }}
{{- with include "fleetsync.address" (dict "root" $ "name" $name) }}{{ $_ := set $defaults $name (dict "address" .) }}{{ end }}
{{- end }}
{{- if and $defaults.tunnel (.Values.tunnel).tlsSecret }}
{{- $_ := merge $defaults.tunnel (dict "certificate_file" "/etc/fleetsync-tunnel/tls.crt" "key_file" "/etc/fleetsync-tunnel/tls.key") }}
{{- end }}
{{- include "fleetsync.table" (dict "path" list "table" (merge (dict "hub" $hub) (deepCopy .Values.settings) $defaults)) | trim }}
{{- end }}
