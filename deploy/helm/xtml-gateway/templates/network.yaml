apiVersion: v1
kind: Service
metadata: {{- include "xtml.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "xtml.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host to the name that clients will use." .Values.ingress.host }}
{{- $annotations := deepCopy .Values.ingress.annotations }}
{{- if .Values.tls.secretName }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "xtml.metadata" . | nindent 2 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          # /metrics and the probes stay inside the cluster.
          - path: /v1
            pathType: Prefix
            backend:
              service: {name: {{ include "xtml.name" . }}, port: {name: http}}
{{- end }}
