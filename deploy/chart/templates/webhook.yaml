{{- if and .Values.webhook.enabled (not .Values.shadow) -}}
{{- $component := list . "webhook" -}}
{{- $name := print .Release.Name "-webhook" -}}
{{- $named := append $component $name -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "moorage.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.labels" $component | nindent 8 }}
      {{- with .Values.admissionConfig }}
      annotations:
        moorage.io/admission-config-checksum: {{ sha256sum . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "moorage.podSettings" $component | nindent 6 }}
      containers:
        - name: webhook
          {{- include "moorage.container" $component | nindent 10 }}
          args:
            - webhook
            - --listen=[::]:9443
            - --name={{ $name }}
            - --own-namespace={{ .Release.Namespace }}
            - --core-http={{ .Release.Name }}-replicas.{{ .Release.Namespace }}.svc:9080
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- range .Values.webhook.trustedUsers }}
            - {{ print "--trusted-user=" . | quote }}
            {{- end }}
            {{- if .Values.admissionConfig }}
            - --admission-config=/etc/moorage/admission/config.yaml
            {{- end }}
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep arriving until the Service has dropped this pod.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.admissionConfig }}
            - {name: admission, mountPath: /etc/moorage/admission, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.admissionConfig }}
        - name: admission
          configMap: {name: {{ .Release.Name }}-admission}
        {{- end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
{{ include "moorage.disruptionBudget" $named }}
---
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
spec:
  selector: {{- include "moorage.selector" $component | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# The webhook fills this in. Made here, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
---
{{ include "moorage.account" $named }}
---
{{ include "moorage.roleBinding" (list . (include "moorage.metadata" $named) $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" $component | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [list, watch]
{{- end }}
