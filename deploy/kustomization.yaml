# The chart at its defaults, for `kubectl apply -k deploy`. Set your image below, or in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crds.yaml, plain/namespace.yaml, plain/operator.yaml]
images:
- {name: fleetsync, newName: fleetsync}
# The ConfigMap's name carries a hash, so a change rolls the pods.
configMapGenerator:
- {name: fleetsync-settings, namespace: fleetsync-system, files: [plain/fleetsync.toml]}
