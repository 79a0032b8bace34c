{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "xtml.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "xtml.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name # The dashboard and the alerts expect job="xtml-gateway".
  selector:
    matchLabels: {{- include "xtml.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.keySecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: key}
      {{- end }}
      {{- if .Values.tls.secretName }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- end }}
{{- end }}
{{- with .Values.prometheusRule.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "xtml.name" $ }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (include "xtml.labels" $ | fromYaml) $.Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- nindent 2 . }}
{{- end }}
