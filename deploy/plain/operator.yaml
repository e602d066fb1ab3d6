# Made from the chart by deploy/generate.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetsync
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetsync-members
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
- {apiGroups: [fleetsync.dev], resources: [memberclusters], verbs: [list, watch, patch]}
- {apiGroups: [fleetsync.dev], resources: [memberclusters/status], verbs: [patch]}
# To tell an uninstall, which deletes no copy, from the deletion of an object.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [federatedobjects.fleetsync.dev, clusterfederatedobjects.fleetsync.dev, memberclusters.fleetsync.dev]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetsync-objects
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
- {apiGroups: [fleetsync.dev], resources: [federatedobjects], verbs: [get, list, watch, patch]}
- {apiGroups: [fleetsync.dev], resources: [federatedobjects/status], verbs: [patch, update]}
- {apiGroups: [fleetsync.dev], resources: [clusterfederatedobjects], verbs: [get, list, watch, patch]}
- {apiGroups: [fleetsync.dev], resources: [clusterfederatedobjects/status], verbs: [patch, update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetsync-members
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetsync-members}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetsync-objects
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetsync-objects}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetsync-lease
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
# An object is taken from a shard that is gone once its Lease shows that.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fleetsync], verbs: [list, watch, patch]}
# To confirm that it has stopped for a restore. An apply that creates it is authorised by name too.
- {apiGroups: [""], resources: [configmaps], resourceNames: [fleetsync-restore], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetsync-revisions
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetsync-secrets
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetsync-values
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
rules:
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetsync-lease
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetsync-lease}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetsync-revisions
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetsync-revisions}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetsync-secrets
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetsync-secrets}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetsync-values
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetsync-values}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: "fleetsync-system"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleetsync
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetsync
      app.kubernetes.io/instance: "fleetsync"
---
apiVersion: v1
kind: Service
metadata:
  name: fleetsync
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
spec:
  selector:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetsync
  namespace: "fleetsync-system"
  labels:
    app.kubernetes.io/name: fleetsync
    app.kubernetes.io/instance: "fleetsync"
spec:
  replicas: 2
  strategy: {type: RollingUpdate}
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetsync
      app.kubernetes.io/instance: "fleetsync"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: fleetsync
        app.kubernetes.io/name: fleetsync
      annotations:
        kubectl.kubernetes.io/default-container: fleetsync
    spec:
      serviceAccountName: fleetsync
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: fleetsync
        image: "fleetsync:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [run, --config, /etc/fleetsync/fleetsync.toml]
        env:
        - {name: TMPDIR, value: /var/run/helm}
        ports:
        - {name: metrics, containerPort: 8080}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/fleetsync, readOnly: true}
        - {name: helm, mountPath: /var/run/helm}
      volumes:
      - {name: settings, configMap: {name: fleetsync-settings}}
      # In memory, since what Helm reads and writes may hold Secrets.
      - {name: helm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: fleetsync
            app.kubernetes.io/instance: "fleetsync"
