# Ordinary resources on the hub, and an object that follows them to the members.
apiVersion: v1
kind: Namespace
metadata: {name: blog}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: blog}
data: {title: Field notes}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blog, namespace: blog}
spec:
  replicas: 2
  selector: {matchLabels: {app: blog}}
  template:
    metadata: {labels: {app: blog}}
    spec:
      containers:
        - name: blog
          image: nginx:1.27
          envFrom: [{configMapRef: {name: settings}}]
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: blog, namespace: blog}
spec:
  select:
    # The ConfigMap comes along.
    - {apiVersion: apps/v1, kind: Deployment, name: blog, withDependencies: true}
  placement:
    selector: {matchLabels: {env: prod}}
  # Each member's status, in the Deployment's annotation fleetsync.dev/status.
  statusBack: Annotation
