{{- define "fleetsync.rules.tunnel" -}}
# Each relay is told which shards have a leader.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
{{- end }}

{{- if include "fleetsync.address" (dict "root" $ "name" "tunnel") }}
{{- /* After `helm upgrade --reuse-values`, the defaults of values.yaml may be missing. */}}
{{- with merge (deepCopy (.Values.tunnel | default dict)) (dict "service" (dict "type" "ClusterIP") "ingress" dict) -}}
apiVersion: v1
kind: Service
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-tunnel") }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  # The pods of every shard. A relay dials until it has found each leader, so sessions must not stick.
  selector: {app.kubernetes.io/instance: {{ quote $.Release.Name }}, fleetsync.dev/tunnel: "true"}
  ports:
  - {name: tunnel, port: 443, targetPort: tunnel}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-tunnel" "namespace" $.Release.Namespace "rules" (include "fleetsync.rules.tunnel" $)) }}
{{- if .ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "fleetsync.metadata" (dict "root" $ "suffix" "-tunnel") }}
  annotations: {{ toJson .ingress.annotations }}
spec:
  {{- with .ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
  - hosts: [{{ quote .ingress.host }}]
    {{- with .ingress.tlsSecret }}
    secretName: {{ quote . }}
    {{- end }}
  rules:
  - host: {{ quote .ingress.host }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend: {service: {name: {{ include "fleetsync.name" $ }}-tunnel, port: {name: tunnel}}}
{{- end }}
{{- end }}
{{- end }}
