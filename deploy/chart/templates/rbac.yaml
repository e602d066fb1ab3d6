{{- define "fleetsync.rules.members" -}}
- {apiGroups: [fleetsync.dev], resources: [memberclusters], verbs: [list, watch, patch]}
- {apiGroups: [fleetsync.dev], resources: [memberclusters/status], verbs: [patch]}
# To tell an uninstall, which deletes no copy, from the deletion of an object.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [federatedobjects.fleetsync.dev, clusterfederatedobjects.fleetsync.dev, memberclusters.fleetsync.dev]
  verbs: [get]
{{- if or .Values.select.enabled (dig "tenancy" "enforce" false .Values.settings) }}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
{{- end }}
{{- end }}

{{- define "fleetsync.rules.objects" -}}
{{- range . -}}
- {apiGroups: [fleetsync.dev], resources: [{{ . }}], verbs: [get, list, watch, patch]}
- {apiGroups: [fleetsync.dev], resources: [{{ . }}/status], verbs: [patch, update]}
{{ end -}}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "fleetsync.rules.select" -}}
{{- range .Values.select.resources }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch{{ if $.Values.select.statusBack }}, patch{{ end }}]}
{{- if $.Values.select.statusBack }}
- {apiGroups: {{ toJson .apiGroups }}, resources: [{{ range .resources }}"{{ . }}/status", {{ end }}], verbs: [patch]}
{{- end }}
{{- end }}
{{- if dig "tenancy" "enforce" false .Values.settings }}
# A tenant's object selects as its own account.
- {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
{{- end }}
{{- end }}

{{- define "fleetsync.rules.kubefed" -}}
- {apiGroups: {{ toJson .Values.rbac.kubefedGroups }}, resources: ["*"], verbs: [get, list, watch, patch]}
- apiGroups: [core.kubefed.io]
  resources: [propagatedversions, propagatedversions/status, clusterpropagatedversions, clusterpropagatedversions/status, federatedservicestatuses]
  verbs: [get, create, patch]
- {apiGroups: [scheduling.kubefed.io], resources: [replicaschedulingpreferences], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
# To recognise the hub among the members.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "fleetsync.rules.kubefed-system" -}}
- {apiGroups: [core.kubefed.io], resources: [kubefedclusters, kubefedclusters/status, federatedtypeconfigs, federatedtypeconfigs/status], verbs: [list, watch, patch]}
- {apiGroups: [core.kubefed.io], resources: [kubefedconfigs], verbs: [get, create]}
- {apiGroups: [""], resources: [configmaps, endpoints], resourceNames: [kubefed-controller-manager], verbs: [get]}
{{ include "fleetsync.rules.secrets" . }}
{{- end }}

{{- define "fleetsync.rules.lease" -}}
# An object is taken from a shard that is gone once its Lease shows that.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fleetsync{{ range .Values.shards }}, fleetsync-shard-{{ . }}{{ end }}], verbs: [list, watch, patch]}
# To confirm that it has stopped for a restore. An apply that creates it is authorised by name too.
- {apiGroups: [""], resources: [configmaps], resourceNames: [fleetsync-restore], verbs: [create, patch]}
{{- end }}

{{- define "fleetsync.rules.revisions" -}}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}

{{- define "fleetsync.rules.values" -}}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
{{- if dig "tenancy" "enforce" false .Values.settings }}
# A tenant's object reads them as its own account.
- {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
{{- end }}
{{- end }}

{{- define "fleetsync.rules.secrets" -}}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
{{- end }}

{{- define "fleetsync.rules.inventory" -}}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [get, list, watch]}
{{- end }}

{{- define "fleetsync.rules.profiles" -}}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles/status], verbs: [patch]}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
{{ include "fleetsync.metadata" (dict "root" $) }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-members" "namespace" "" "rules" (include "fleetsync.rules.members" .)) }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-lease" "namespace" .Release.Namespace "rules" (include "fleetsync.rules.lease" .)) }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-revisions" "namespace" .Release.Namespace "rules" (include "fleetsync.rules.revisions" .)) }}
{{- range prepend .Values.rbac.secretNamespaces .Release.Namespace | uniq }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-secrets" "namespace" . "rules" (include "fleetsync.rules.secrets" .)) }}
{{- end }}
{{- range prepend .Values.rbac.valueNamespaces .Release.Namespace | uniq }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-values" "namespace" . "rules" (include "fleetsync.rules.values" $)) }}
{{- end }}
{{- if .Values.select.enabled }}
{{- range .Values.hub.watchNamespaces | default (list "") }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-select" "namespace" . "rules" (include "fleetsync.rules.select" $)) }}
{{- end }}
{{- end }}
{{- if dig "kubefed" "enabled" false .Values.settings }}
{{- $namespace := dig "kubefed" "namespace" "kube-federation-system" .Values.settings }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-kubefed" "namespace" "" "rules" (include "fleetsync.rules.kubefed" .)) }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-kubefed" "namespace" $namespace "rules" (include "fleetsync.rules.kubefed-system" .)) }}
{{- end }}
{{- range .Values.rbac.profileNamespaces }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-inventory" "namespace" . "rules" (include "fleetsync.rules.inventory" .)) }}
{{- end }}
{{- if dig "cluster_profiles" "enabled" false .Values.settings }}
{{- $namespace := dig "cluster_profiles" "namespace" .Release.Namespace .Values.settings }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-profiles" "namespace" $namespace "rules" (include "fleetsync.rules.profiles" .)) }}
{{- end }}
{{- range .Values.hub.watchNamespaces }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-objects" "namespace" . "rules" (include "fleetsync.rules.objects" (list "federatedobjects"))) }}
{{- else }}
{{- include "fleetsync.grant" (dict "root" $ "suffix" "-objects" "namespace" "" "rules" (include "fleetsync.rules.objects" (list "federatedobjects" "clusterfederatedobjects"))) }}
{{- end }}
