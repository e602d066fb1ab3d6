# On each cluster, the API goes out only once the database there meets a rule of our own.
apiVersion: v1
kind: Namespace
metadata: {name: orders}
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: database, namespace: orders}
spec:
  placement: {all: true}
  manifests:
    - apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: database}
      spec:
        replicas: 3
        selector: {matchLabels: {app: database}}
        template:
          metadata: {labels: {app: database}}
          spec:
            containers: [{name: database, image: "postgres:17"}]
  health:
    # A majority is enough.
    - target: {kind: StatefulSet}
      healthy: status.readyReplicas * 2 > spec.replicas
  feedback:
    - {target: {kind: StatefulSet}, name: ready, path: /status/readyReplicas}
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: api, namespace: orders}
spec:
  placement: {all: true}
  dependsOn: [{name: database}]
  manifests:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: api}
      data: {database: database.orders.svc}
