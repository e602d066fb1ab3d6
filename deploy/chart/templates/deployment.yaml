{{- $elects := dig "leader_election" "enabled" true .Values.settings }}
{{- if and (not $elects) (gt (int .Values.replicas) 1) }}
{{- fail "without leader election two operators would write at once: set replicas to 1" }}
{{- end }}
{{- if and (not $elects) .Values.shards }}
{{- fail "shards hand objects over by their Leases: turn leader election on" }}
{{- end }}
{{- $tunnel := include "fleetsync.address" (dict "root" $ "name" "tunnel") }}
{{- $gateway := include "fleetsync.address" (dict "root" $ "name" "gateway") }}
{{- range $shard := prepend .Values.shards "" }}
{{- with merge (dict "shard" $shard) (pick $ "Values" "Release" "Chart") }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "fleetsync.metadata" (dict "root" . "suffix" (include "fleetsync.suffix" .)) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: {{ ternary "RollingUpdate" "Recreate" $elects }}}
  selector:
    matchLabels: {{- include "fleetsync.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fleetsync.selector" . | fromYaml) (ternary dict (dict "fleetsync.dev/tunnel" "true") (empty $tunnel)) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: fleetsync
        checksum/settings: {{ include "fleetsync.toml" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "fleetsync.name" . }}
      securityContext:
        {{- merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) .Values.podSecurityContext | toYaml | nindent 8 }}
      containers:
      - name: fleetsync
        image: {{ printf "%s:%s@%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) .Values.image.digest | trimSuffix "@" | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [run, --config, /etc/fleetsync/fleetsync.toml]
        env:
        - {name: TMPDIR, value: /var/run/helm}
        {{- if $gateway }}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        {{- end }}
        {{- with .Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ dig "http" "address" ":8080" .Values.settings | splitList ":" | last -}} }
        {{- range $name, $address := dict "tunnel" $tunnel "gateway" $gateway }}
        {{- with $address }}
        - {name: {{ $name }}, containerPort: {{ splitList ":" . | last -}} }
        {{- end }}
        {{- end }}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/fleetsync, readOnly: true}
        - {name: helm, mountPath: /var/run/helm}
        {{- if and $tunnel (.Values.tunnel).tlsSecret }}
        - {name: tunnel, mountPath: /etc/fleetsync-tunnel, readOnly: true}
        {{- end }}
        {{- if (.Values.notifications).secret }}
        - {name: notifications, mountPath: /etc/fleetsync-notifications, readOnly: true}
        {{- end }}
        {{- with .Values.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      - {name: settings, configMap: {name: {{ include "fleetsync.name" . }}{{ include "fleetsync.suffix" . }}-settings}}
      # In memory, since what Helm reads and writes may hold Secrets.
      - {name: helm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
      {{- if and $tunnel (.Values.tunnel).tlsSecret }}
      - {name: tunnel, secret: {secretName: {{ quote .Values.tunnel.tlsSecret -}} }}
      {{- end }}
      {{- with (.Values.notifications).secret }}
      # The fleet matters more than its notifications.
      - {name: notifications, secret: {secretName: {{ quote . }}, optional: true}}
      {{- end }}
      {{- with .Values.volumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "fleetsync.selector" . | nindent 12 }}
      {{- range $field, $value := merge (pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity") (dict "imagePullSecrets" .Values.image.pullSecrets) }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
{{ include "fleetsync.metadata" (dict "root" . "suffix" (include "fleetsync.suffix" .)) }}
spec:
  selector: {{- include "fleetsync.selector" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "fleetsync.metadata" (dict "root" . "suffix" (include "fleetsync.suffix" .)) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fleetsync.selector" . | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
