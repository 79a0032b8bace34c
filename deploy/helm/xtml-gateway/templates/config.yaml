apiVersion: v1
kind: ConfigMap
metadata: {{- include "xtml.metadata" . | nindent 2 }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
{{- with .Values.auth.keys }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "xtml.metadata" $ | nindent 2 }}
data:
  keys.yaml: {{ toYaml . | b64enc }}
{{- end }}
