{{/* These take the root context. */}}

{{- define "moorage.ownNamespace" -}}
{{ .Values.ownNamespace | default .Release.Namespace }}
{{- end }}

{{/* The Secret that holds the HTTP token. Empty if none is demanded. */}}
{{- define "moorage.tokenSecret" -}}
{{ .Values.http.tokenSecret | default (.Values.http.anonymous | default false | ternary "" (print .Release.Name "-http")) }}
{{- end }}

{{- define "moorage.makesToken" -}}
{{ if not (or .Values.http.tokenSecret .Values.http.anonymous) }}true{{ end }}
{{- end }}

{{/* The rules for the kinds of job. Takes the root context, then a section of kinds.yaml. */}}
{{- define "moorage.kindRules" -}}
{{- $rules := list -}}
{{- range get ((first .).Files.Get "kinds.yaml" | fromYaml) (last .) -}}
{{- $rules = append $rules (print "- " (toJson .)) -}}
{{- end -}}
{{ join "\n" $rules }}
{{- end }}

{{/* Each of these takes a list: the root context, then the component's name. */}}

{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "moorage.labels" -}}
{{ include "moorage.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "moorage.podSettings" -}}
{{- $root := first . -}}
{{- with $root.Values.priorityClassName -}}
priorityClassName: {{ . }}
{{ end -}}
securityContext:
  runAsNonRoot: true # as the image's user, or as the one that OpenShift assigns
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "moorage.selector" . | nindent 8 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "moorage.container" -}}
{{- $values := (first .).Values -}}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default (first .).Chart.AppVersion }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
resources: {{- toYaml (get $values (last .)).resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - {name: MOORAGE_LOG_LEVEL, value: {{ $values.logLevel }}}
{{- end }}

{{/* The rest take the root context, then the component, then the name of its objects. */}}

{{- define "moorage.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels: {{- include "moorage.labels" (initial .) | nindent 2 }}
{{- end }}

{{/* For what lies beside the Lease and the queue ConfigMap. */}}
{{- define "moorage.ownMetadata" -}}
name: {{ last . }}
namespace: {{ include "moorage.ownNamespace" (first .) }}
labels: {{- include "moorage.labels" (initial .) | nindent 2 }}
{{- end }}

{{- define "moorage.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "moorage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.selector" (initial .) | nindent 6 }}
{{- end }}

{{/* A ServiceAccount, bound to the ClusterRole of the same name. */}}
{{- define "moorage.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "moorage.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ last . }}
  labels: {{- include "moorage.labels" (initial .) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ last . }}}
subjects:
  - {kind: ServiceAccount, name: {{ last . }}, namespace: {{ (first .).Release.Namespace }}}
{{- end }}

{{/* Takes the root context, a Role's metadata as text, and the account that gets the Role. */}}
{{- define "moorage.roleBinding" -}}
{{- $metadata := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ (fromYaml $metadata).name }}}
subjects:
  - {kind: ServiceAccount, name: {{ last . }}, namespace: {{ (first .).Release.Namespace }}}
{{- end }}
