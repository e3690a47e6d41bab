{{- if include "moorage.makesToken" . -}}
# The first replica fills this in. Made here, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- include "moorage.metadata" (list . "scheduler" (include "moorage.tokenSecret" .)) | nindent 2 }}
{{- end }}
