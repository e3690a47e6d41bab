{{- with .Values.queues }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.ownMetadata" (list $ "scheduler" $.Values.queueConfigMap) | nindent 2 }}
data: {{- dict "queues.yaml" . | toYaml | nindent 2 }}
{{- end }}
{{- with .Values.admissionConfig }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ "scheduler" (print $.Release.Name "-admission")) | nindent 2 }}
data: {{- dict "config.yaml" . | toYaml | nindent 2 }}
{{- end }}
