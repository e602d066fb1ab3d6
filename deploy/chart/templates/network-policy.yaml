{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "fleetsync.metadata" (dict "root" $) }}
spec:
  podSelector: {{- include "fleetsync.all-shards" . | nindent 4 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
  - ports: [{port: metrics}]
    from: {{ .Values.networkPolicy.metricsFrom | default (list (dict "namespaceSelector" dict)) | toJson }}
  {{- range $name := list "tunnel" "gateway" }}
  {{- if include "fleetsync.address" (dict "root" $ "name" $name) }}
  # Its callers prove who they are, and need not be pods.
  - ports: [{port: {{ $name }}}]
  {{- end }}
  {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
