{{- $name := include "xtml.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "xtml.metadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
{{- /* Releases of one name in two namespaces may watch the same third. */}}
{{- $role := printf "%s-%s" .Release.Namespace $name }}
{{- range include "xtml.watchedNamespaces" . | splitList " " | compact }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ quote . }}
  labels: {{- include "xtml.labels" $ | nindent 4 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote . }}
  labels: {{- include "xtml.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
