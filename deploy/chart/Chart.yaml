apiVersion: v2
name: fleetsync
description: Keeps Kubernetes resources in step across a fleet of clusters, from one pod and with no agents
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [multi-cluster, federation, operator]
