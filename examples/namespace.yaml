# All that is in a namespace of the hub, with the copies' status written back as the original's own.
apiVersion: v1
kind: Namespace
metadata: {name: wiki}
---
apiVersion: v1
kind: Service
metadata: {name: wiki, namespace: wiki}
spec:
  selector: {app: wiki}
  ports: [{port: 80}]
---
apiVersion: fleetsync.dev/v1
kind: ClusterFederatedObject
metadata: {name: wiki}
spec:
  select: [{contentsOf: wiki}]
  placement:
    selector: {matchLabels: {env: prod}}
  statusBack: Status
