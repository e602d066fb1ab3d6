# Installs examples/charts/guestbook on every member. `fleetsync sandbox --chart` serves that chart and applies this.
apiVersion: fleetsync.dev/v1
kind: ClusterFederatedObject
metadata:
  name: guestbook
spec:
  placement: {all: true}
  charts:
  - name: guestbook
    repository: https://charts.example.com
    chart: guestbook
    version: 1.0.0
    namespace: guestbook
    values:
      host: guestbook.${cluster.values.domain}
  overrides:
  - selector: {matchLabels: {env: prod}}
    chart: guestbook
    values:
      replicas: ${cluster.values.replicas:-2|int}
