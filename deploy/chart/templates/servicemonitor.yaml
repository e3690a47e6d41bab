{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "moorage.metadata" (list . "scheduler" .Release.Name) | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "moorage.selector" (list . "replicas") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with include "moorage.tokenSecret" . }}
      authorization:
        credentials: {name: {{ . }}, key: token}
      {{- end }}
    - port: shim-http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
