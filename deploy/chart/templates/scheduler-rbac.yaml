{{- $component := list . "scheduler" -}}
{{- $named := append $component .Release.Name -}}
{{ include "moorage.account" $named }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "moorage.labels" $component | nindent 4 }}
rules:
  # What decides where a pod may go.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources:
      [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  # What decides whether a job may start.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  {{- include "moorage.kindRules" (list . "read") | nindent 2 }}
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [workloads, localqueues, clusterqueues, cohorts, resourceflavors, workloadpriorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, provisioningrequestconfigs, topologies]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  {{- if not .Values.shadow }}
  # Asking an autoscaler for nodes, as an admission check.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, create, patch, delete]
  # Binding and preempting pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, patch]
  # Allocating devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  {{- if .Values.hami }}
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch] # for HAMi's lock and annotations
  {{- end }}
  # Admitting and suspending jobs.
  {{- include "moorage.kindRules" (list . "write") | nindent 2 }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, localqueues/status, clusterqueues/status, cohorts/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, admissionchecks, topologies]
    verbs: [patch] # for their finalizers
  {{- if or .Values.ownerReferencesEnforced (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  {{- include "moorage.kindRules" (list . "own") | nindent 2 }}
  {{- end }}
  {{- end }}
---
{{ include "moorage.roleBinding" (list . (include "moorage.ownMetadata" $named) .Release.Name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "moorage.ownMetadata" $named | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Values.queueConfigMap }}, yunikorn-defaults, {{ .Values.queueConfigMap }}-last-good]
    verbs: [list, watch]
  {{- if not .Values.shadow }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Values.queueConfigMap }}-last-good]
    verbs: [create, patch] # a server-side apply
  # The usage record.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Release.Name }}-usage]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range $kind, $pages := dict "days" 72 "jobs" 24 }}
      {{- range until $pages }}
      - {{ $.Release.Name }}-usage-{{ $kind }}-{{ . }}
      {{- end }}
      {{- end }}
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name }}]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit this by name
  {{- end }}
{{- if or (not .Values.shadow) (include "moorage.makesToken" .) }}
{{- $replicas := include "moorage.metadata" (append $component (print .Release.Name "-replicas")) }}
---
{{ include "moorage.roleBinding" (list . $replicas .Release.Name) }}
---
# What a replica needs in the namespace where it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $replicas | nindent 2 }}
rules:
  {{- if not .Values.shadow }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, create] # the leader labels its pod, and makes stand-ins for autoscalers
  {{- end }}
  {{- if include "moorage.makesToken" . }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "moorage.tokenSecret" . }}]
    verbs: [get, update]
  {{- end }}
{{- end }}
