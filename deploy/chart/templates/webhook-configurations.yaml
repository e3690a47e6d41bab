{{- define "moorage.webhookClient" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: {{ $root.Release.Name }}-webhook
    namespace: {{ $root.Release.Namespace }}
    path: {{ last . }}
{{- end }}

{{- define "moorage.podWebhook" -}}
{{- $root := first . -}}
{{ include "moorage.webhookClient" . }}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods, replicationcontrollers]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  {{- include "moorage.kindRules" (list $root "webhook") | nindent 2 }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, {{ $root.Release.Namespace }}]
{{- end }}

{{/* CEL for the list of an object's pod templates. A pod is its own. */}}
{{- define "moorage.templatesOf" -}}
(request.kind.kind == 'Pod' ? [{{ . }}]
: request.kind.kind == 'CronJob' ? [{{ . }}.spec.jobTemplate.spec.template]
: request.kind.kind == 'JobSet'
? {{ . }}.?spec.?replicatedJobs.orValue([]).map(j, j.?template.?spec.?template.orValue({}))
: [{{ . }}.?spec.?template.orValue({})])
{{- end }}

{{- define "moorage.userOfTemplate" -}}
t.?metadata.?annotations[?'yunikorn.apache.org/user.info']
{{- end }}

{{- define "moorage.namesMoorage" -}}
t.?spec.?schedulerName.orValue('') in {{ toJson .Values.schedulerNames }}
{{- end }}

{{/* Other updates never wait for the webhook, so running pods do not depend on it. */}}
{{- define "moorage.newOrUserChanged" -}}
{{- $ours := include "moorage.namesMoorage" . -}}
{{- $users := print ".map(t, [" (include "moorage.userOfTemplate" .) ", optional.of(dyn(" $ours "))])" -}}
- name: new-or-user-or-scheduler-changed
  expression: >-
    request.operation == 'CREATE' ||
    {{- print (include "moorage.templatesOf" "object") $users " !=" | nindent 4 }}
    {{- print (include "moorage.templatesOf" "oldObject") $users | nindent 4 }}
{{- end }}

{{- if and .Values.webhook.enabled (not .Values.shadow) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-webhook
  labels: {{- include "moorage.labels" (list . "webhook") | nindent 4 }}
webhooks:
  - name: manage.moorage.io
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "moorage.podWebhook" (list . "/manage") | nindent 4 }}
        {{- with .Values.namespaces }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- else }}
        - {key: moorage.io/managed, operator: In, values: ["true"]}
        {{- end }}
    matchConditions: {{- include "moorage.newOrUserChanged" . | nindent 6 }}
  {{- if not .Values.namespaces }}
  # Moorage also serves pods elsewhere that ask for it, so their users are checked too.
  - name: identify.moorage.io
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "moorage.podWebhook" (list . "/identify") | nindent 4 }}
        - {key: moorage.io/managed, operator: NotIn, values: ["true"]}
    matchConditions: {{- include "moorage.newOrUserChanged" . | nindent 6 }}
      - name: names-moorage-or-a-user
        expression: >-
          {{- include "moorage.templatesOf" "object" | nindent 10 }}
          .exists(t, {{ include "moorage.namesMoorage" . }}
          || {{ include "moorage.userOfTemplate" . }}.hasValue())
  {{- if has "yunikorn" .Values.schedulerNames }}
  # No selector matches YuniKorn's annotation, so this one sees pods that are not Moorage's too.
  - name: enable-yunikorn.moorage.io
    failurePolicy: Ignore
    timeoutSeconds: 5
    {{- include "moorage.podWebhook" (list . "/manage-if-enabled") | nindent 4 }}
        - {key: moorage.io/managed, operator: NotIn, values: ["true"]}
    matchConditions: {{- include "moorage.newOrUserChanged" . | nindent 6 }}
  {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-webhook
  labels: {{- include "moorage.labels" (list . "webhook") | nindent 4 }}
webhooks:
  - name: queues.moorage.io
    {{- include "moorage.webhookClient" (list . "/check-queues") | nindent 4 }}
    # An install or a repair must not need the webhook. The core refuses a bad file as well.
    failurePolicy: Ignore
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ include "moorage.ownNamespace" . }}}
    matchConditions:
      - name: the-queue-file
        expression: object.metadata.name == '{{ .Values.queueConfigMap }}'
{{- end }}
