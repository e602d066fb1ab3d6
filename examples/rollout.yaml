# A change goes to the test cluster first. If it does not work there, it is taken back.
apiVersion: v1
kind: Namespace
metadata: {name: checkout}
---
apiVersion: fleetsync.dev/v1
kind: FederatedObject
metadata: {name: checkout, namespace: checkout}
spec:
  placement: {all: true}
  rollout:
    maxUnavailable: 1
    stages:
      - {name: canary, selector: {matchLabels: {env: test}}, soak: 3s}
      - {name: prod}
    # Short, for the sandbox. Allow a real workload some minutes.
    timeout: 20s
    onFailure: Rollback
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: checkout}
      spec:
        replicas: 2
        selector: {matchLabels: {app: checkout}}
        template:
          metadata: {labels: {app: checkout}}
          spec:
            containers: [{name: checkout, image: "checkout:1"}]
