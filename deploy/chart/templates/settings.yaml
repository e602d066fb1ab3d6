{{- range $shard := prepend .Values.shards "" }}
{{- with merge (dict "shard" $shard) (pick $ "Values" "Release" "Chart") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "fleetsync.metadata" (dict "root" . "suffix" (printf "%s-settings" (include "fleetsync.suffix" .))) }}
data:
  fleetsync.toml: |
    {{- include "fleetsync.toml" . | nindent 4 }}
{{- end }}
{{- end }}
