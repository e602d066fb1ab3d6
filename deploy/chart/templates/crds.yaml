{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range regexSplit "(?m)^---\n" (.Files.Get "files/crds.yaml") -1 | compact }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
