{{- if .Values.serviceMonitor.enabled }}
{{- $me := list . "metrics" }}
apiVersion: v1
kind: Service
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: pcache
    app.kubernetes.io/instance: {{ quote .Release.Name }}
  ports:
    - { name: http, port: 7474, targetPort: http }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "pcache.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  jobLabel: app.kubernetes.io/name # The alert rules look for the job "pcache".
  podTargetLabels: [app.kubernetes.io/component]
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
