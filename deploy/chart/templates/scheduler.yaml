{{- $component := list . "scheduler" -}}
{{- $named := append $component .Release.Name -}}
{{- $token := include "moorage.tokenSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
spec:
  replicas: {{ ternary 1 .Values.replicas .Values.shadow }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "moorage.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.labels" $component | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: core
        {{- with .Values.admissionConfig }}
        # The file is read once, so a change must restart the pods.
        moorage.io/admission-config-checksum: {{ sha256sum . }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "moorage.podSettings" $component | nindent 6 }}
      {{- if include "moorage.makesToken" . }}
      initContainers:
        - name: token
          {{- include "moorage.container" (list . "shim") | nindent 10 }}
          args:
            - token
            - --namespace={{ .Release.Namespace }}
            - --secret={{ $token }}
            - --out=/etc/moorage/http/token
          volumeMounts:
            - {name: http-token, mountPath: /etc/moorage/http}
            - {name: tmp, mountPath: /tmp}
      {{- end }}
      containers:
        - name: core
          {{- include "moorage.container" (list . "core") | nindent 10 }}
          args:
            - core
            - --listen=127.0.0.1:9090
            - --http=[::]:9080
            - --insecure-http
            {{- if $token }}
            - --http-token-file=/etc/moorage/http/token
            {{- end }}
            {{- range .Values.core.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9080}
          # Not /readyz: a standby must count as ready, or no rollout could finish.
          readinessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $token }}
          volumeMounts:
            - {name: http-token, mountPath: /etc/moorage/http, readOnly: true}
          {{- end }}
        - name: shim
          {{- include "moorage.container" (list . "shim") | nindent 10 }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          args:
            - shim
            - --core=127.0.0.1:9090
            - --shim-http=[::]:9081
            - --own-namespace={{ include "moorage.ownNamespace" . }}
            - --config-map={{ .Values.queueConfigMap }}
            {{- if .Values.shadow }}
            - --shadow
            {{- else }}
            - --leader-elect
            - --lease-name={{ .Release.Name }}
            - --usage-record={{ .Release.Name }}-usage
            - --pod-name=$(POD_NAME)
            - --pod-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.admissionConfig }}
            - --admission-config=/etc/moorage/admission/config.yaml
            {{- end }}
            {{- range .Values.shim.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: shim-http, containerPort: 9081}
          readinessProbe:
            httpGet: {path: /readyz, port: shim-http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: shim-http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.admissionConfig }}
            - {name: admission, mountPath: /etc/moorage/admission, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- if include "moorage.makesToken" . }}
        - name: http-token
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- else if $token }}
        - name: http-token
          secret: {secretName: {{ $token }}}
        {{- end }}
        {{- if .Values.admissionConfig }}
        - name: admission
          configMap: {name: {{ .Release.Name }}-admission}
        {{- end }}
---
{{ include "moorage.disruptionBudget" $named }}
---
# The web page and REST API of the replica that leads.
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $named | nindent 2 }}
spec:
  selector: {{- include "moorage.selector" $component | nindent 4 }}
    {{- if not .Values.shadow }}
    moorage.io/leader: "true"
    {{- end }}
  ports:
    - {name: http, port: 9080, targetPort: http}
---
# Every replica, for metrics and for checking queue files.
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" (list . "replicas" (print .Release.Name "-replicas")) | nindent 2 }}
spec:
  selector: {{- include "moorage.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: 9080, targetPort: http}
    - {name: shim-http, port: 9081, targetPort: shim-http}
