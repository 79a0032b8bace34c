{{- if include "xtml.ownValkey" . }}
{{- $name := printf "%s-valkey" (include "xtml.name" .) }}
{{- if not .Values.valkey.existingSecret }}
apiVersion: v1
kind: Secret
metadata: {{- include "xtml.valkeyMetadata" . | nindent 2 }}
data:
  # An upgrade keeps the password that is in use.
  password: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" (randAlphaNum 32 | b64enc) }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "xtml.valkeyMetadata" . | nindent 2 }}
spec:
  selector: {{- include "xtml.valkeySelector" . | nindent 4 }}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "xtml.valkeyMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "xtml.valkeySelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "xtml.selector" . | nindent 14 }}
      ports:
        - port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "xtml.valkeyMetadata" . | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "xtml.valkeySelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "xtml.valkeySelector" . | nindent 8 }}
    spec:
      {{- include "xtml.podSettings" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: valkey
          image: {{ .Values.valkey.image }}
          command: [valkey-server]
          args:
            - --requirepass
            - $(VALKEY_PASSWORD)
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - {{ quote .Values.valkey.maxMemory }}
            - --maxmemory-policy
            - noeviction
          env:
            - {{- include "xtml.valkeyPassword" . | nindent 14 }}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 3
          resources: {{ toJson .Values.valkey.resources }}
          securityContext: {{- include "xtml.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.valkey.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.valkey.storage }}}
{{- end }}
