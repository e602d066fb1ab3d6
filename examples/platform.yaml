# Cluster-scoped resources for production: a CRD, one of its resources, and their namespace.
# The order of the list does not matter, and the hub does not need the CRD.
apiVersion: fleetsync.dev/v1
kind: ClusterFederatedObject
metadata:
  name: platform
spec:
  placement:
    selector:
      matchLabels: {env: prod}
  manifests:
    - apiVersion: example.com/v1
      kind: Backup
      metadata: {name: nightly, namespace: platform}
      spec: {schedule: "0 3 * * *"}
    - apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: backups.example.com}
      spec:
        group: example.com
        scope: Namespaced
        names: {kind: Backup, plural: backups}
        versions:
          - name: v1
            served: true
            storage: true
            schema:
              openAPIV3Schema:
                type: object
                properties:
                  spec:
                    type: object
                    properties:
                      schedule: {type: string}
                      bucket: {type: string}
    - apiVersion: v1
      kind: Namespace
      metadata: {name: platform}
  overrides:
    - target: {kind: Backup}
      merge:
        spec:
          bucket: backups-${cluster.name}
