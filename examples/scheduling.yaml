# Six workers on two clusters that differ in `env`, two thirds of them in prod.
apiVersion: v1
kind: Namespace
metadata: {name: batch}
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: workers, namespace: batch}
spec:
  placement:
    all: true
    tolerations: [{key: spot}]
    pick:
      count: 2
      spreadBy: env
      prefer: [{weight: 10, selector: {matchLabels: {region: eu}}}]
    failover: {after: 5m}
    divideReplicas:
      - {selector: {matchLabels: {env: prod}}, weight: 2}
      - {weight: 1, min: 1, max: 4}
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: workers}
      spec:
        replicas: 6
        selector: {matchLabels: {app: workers}}
        template:
          metadata: {labels: {app: workers}}
          spec:
            containers: [{name: worker, image: "busybox:1.37", args: [sleep, infinity]}]
