hub:
  # Required. It marks this hub's copies, so keep it in Git and never change it.
  id: ""
  # Limits the operator, and its rights, to the FederatedObjects in these namespaces. They must exist.
  watchNamespaces: []

# The rest of fleetsync.toml, such as {members: {qps: 100}}. A change rolls the pods.
settings: {}

image:
  # Where you pushed the image that deploy/Containerfile builds.
  repository: fleetsync
  # Empty is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads, and the others stand by.
replicas: 2

# A further Deployment for each name, which takes the objects with that fleetsync.dev/shard label.
shards: []

# Lets members behind NAT connect, each through a relay. `fleetsync join --tunnel` installs that.
tunnel:
  enabled: false
  # A kubernetes.io/tls Secret for the listener. Leave it empty if an ingress or a load balancer ends TLS.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}
  ingress:
    # Empty makes no Ingress. Its controller must pass WebSockets on.
    host: ""
    className: ""
    # The Secret with the certificate for that host.
    tlsSecret: ""
    annotations: {}

# An aggregated API through which the hub's users reach the members.
gateway:
  enabled: false

# Makes approving, and removing a gate, a right of its own. It needs Kubernetes 1.30.
approvers:
  enabled: false

notifications:
  # A Secret with a key for each receiver's URL. Each is the file /etc/fleetsync-notifications/KEY, for `url_file`.
  secret: ""

crds:
  # They are upgraded with the chart, and stay when it is uninstalled.
  install: true

rbac:
  # Namespaces other than the release's that hold members' kubeconfig Secrets.
  secretNamespaces: []
  # Namespaces other than the release's whose Secrets and ConfigMaps objects take values or a chart's login from.
  valueNamespaces: []
  # Namespaces that hold the ClusterProfiles of members with a clusterProfileRef.
  profileNamespaces: []
  # With settings.kubefed.enabled: the API groups of the Federated<Kind> CRDs.
  kubefedGroups: [types.kubefed.io]

# Rights on the hub's ordinary resources, which only `spec.select` needs.
select:
  enabled: false
  # What may be selected. `contentsOf` passes over the rest.
  resources:
  - {apiGroups: ["*"], resources: ["*"]}
  # Also lets the operator patch them and their status, for `spec.statusBack`.
  statusBack: false

serviceAccount:
  annotations: {}

# No CPU limit: a throttled leader can miss its Lease.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
podLabels: {}
podSecurityContext:
  # Set both to null where the platform assigns them.
  runAsUser: 65532
  runAsGroup: 65532
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
env: []
volumes: []
volumeMounts: []

disruptionBudget:
  enabled: true

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # The peers that may reach the metrics port. Empty is every pod in the cluster.
  metricsFrom: []
  # Egress rules. Empty leaves egress open; any that you give must cover DNS, the hub and every member.
  egress: []
