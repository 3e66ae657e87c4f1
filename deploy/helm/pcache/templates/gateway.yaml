{{- if .Values.gateway.replicas }}
{{- $me := list . "gateway" }}
apiVersion: v1
kind: Service
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "pcache.selector" $me | nindent 4 }}
  ports:
    - { name: s3, port: 7475 }
---
{{ include "pcache.budget" $me }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pcache.selector" $me | nindent 8 }}
    spec:
      {{- include "pcache.centralPod" . | nindent 6 }}
      {{- include "pcache.spread" $me | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: gateway
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - gateway
            - --listen=0.0.0.0:7475
            - --http=0.0.0.0:7474
            {{- if .Values.gateway.tlsSecret }}
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            {{- end }}
          env: {{- include "pcache.client" . | nindent 12 }}
          ports:
            - { name: s3, containerPort: 7475 }
            - { name: http, containerPort: 7474 }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" (dict "cpu" .Values.gateway.cpu "memory" "512Mi") | nindent 10 }}
          {{- include "pcache.unprivileged" . | nindent 10 }}
      {{- with .Values.gateway.tlsSecret }}
          volumeMounts:
            - { name: tls, mountPath: /etc/tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: {{ quote . }} }
      {{- end }}
{{- end }}
