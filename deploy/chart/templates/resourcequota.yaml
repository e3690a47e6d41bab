{{- if hasPrefix "system-" (.Values.priorityClassName | default "") -}}
# GKE admits a pod of this class only into a namespace with a quota for it. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "moorage.metadata" (list . "scheduler" .Release.Name) | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
