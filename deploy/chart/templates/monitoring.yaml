{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "fleetsync.metadata" (dict "root" $ "labels" .Values.serviceMonitor.labels) }}
spec:
  selector: {{- include "fleetsync.all-shards" . | nindent 4 }}
  endpoints:
  # The label `cluster` names a member, whatever the scraper calls the hub.
  - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "fleetsync.metadata" (dict "root" $ "labels" .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-dashboard" "labels" .Values.dashboard.labels) }}
data:
  fleetsync.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
