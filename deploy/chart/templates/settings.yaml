apiVersion: v1
kind: ConfigMap
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-settings") }}
data:
  fleetsync.toml: |
    {{- include "fleetsync.toml" . | nindent 4 }}
