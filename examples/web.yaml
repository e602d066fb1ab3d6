# A small web application on every member, with more replicas in production
# and a host name for each cluster. `fleetsync sandbox` applies this file.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata:
  name: web
  namespace: shop
spec:
  placement:
    all: true
  manifests:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: web}
      data: {greeting: hello}
    - apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec:
        selector: {app: web}
        ports: [{port: 80}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
        replicas: 1
        selector:
          matchLabels: {app: web}
        template:
          metadata:
            labels: {app: web}
          spec:
            containers:
              - name: web
                image: nginx:1.29
                envFrom: [{configMapRef: {name: web}}]
  overrides:
    - target: {kind: ConfigMap}
      merge:
        data:
          host: web.${cluster.values.domain}
    - selector:
        matchLabels: {env: prod}
      target: {kind: Deployment}
      merge:
        spec: {replicas: 2}
    - clusters: [eu-1]
      target: {kind: Deployment, name: web}
      jsonPatch:
        - {op: replace, path: /spec/replicas, value: 3}
