apiVersion: v1
kind: Namespace
metadata:
  name: fleetsync-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Needed only while hub.id is not set: the operator then keeps its id in a ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fleetsync-id, namespace: fleetsync-system}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [fleetsync-hub], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fleetsync-id, namespace: fleetsync-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetsync-id}
subjects:
- {kind: ServiceAccount, name: fleetsync, namespace: fleetsync-system}
