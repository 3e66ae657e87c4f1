{{- define "pcache.name" -}}
{{ contains "pcache" .Release.Name | ternary .Release.Name (printf "%s-pcache" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* These four take the root and a component's name. */}}
{{- define "pcache.selector" -}}
app.kubernetes.io/name: pcache
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "pcache.metadata" -}}
name: {{ include "pcache.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "pcache.selector" . | nindent 2 }}
{{- end }}

{{- define "pcache.domain" -}}
{{ include "pcache.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "pcache.spread" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "pcache.selector" . | nindent 14 }}
{{- end }}

{{/* The addresses of a StatefulSet's pods. Takes the root, its name, its size and a port. */}}
{{- define "pcache.members" -}}
{{- $members := list }}
{{- range $i := until (int (index . 2)) }}
{{- $members = append $members (printf "%s-%s-%d.%s:%d" (include "pcache.name" (first $)) (index $ 1) $i (include "pcache.domain" (slice $ 0 2)) (last $)) }}
{{- end }}
{{- join "," $members }}
{{- end }}

{{- define "pcache.masters" -}}
{{ include "pcache.members" (list . "master" .Values.master.replicas 7473) }}
{{- end }}

{{/* Empty for the embedded store. */}}
{{- define "pcache.etcd" -}}
{{- if and .Values.etcd.endpoints .Values.etcd.replicas }}
{{- fail "give etcd.endpoints or etcd.replicas, not both" }}
{{- end }}
{{- join "," .Values.etcd.endpoints }}{{ include "pcache.members" (list . "etcd" .Values.etcd.replicas 2379) }}
{{- end }}

{{- define "pcache.nodeDirectory" -}}
{{ .Values.nodes.directory }}/{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{- define "pcache.mebibytes" -}}
{{ mul (regexFind "[0-9]+" .) (hasSuffix "Gi" . | ternary 1024 1) }}
{{- end }}

{{/* No limits: the kernel's cache of a worker's disks counts as the worker's memory. */}}
{{- define "pcache.requests" -}}
resources:
  requests:
    cpu: {{ .cpu | quote }}
    memory: {{ div (mul (include "pcache.mebibytes" .memory) 5) 4 }}Mi
{{- end }}

{{- define "pcache.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "pcache.unprivileged" -}}
securityContext:
  runAsUser: 7473
  runAsGroup: 7473
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "pcache.privileged" -}}
securityContext: { runAsUser: 0, runAsGroup: 0, privileged: true }
{{- end }}

{{/* Entries of a container's `env`. */}}
{{- define "pcache.credential" -}}
- name: PCACHE_SECRET
  valueFrom:
    secretKeyRef:
      name: {{ .Values.secrets.cluster | default (printf "%s-secret" (include "pcache.name" .)) | quote }}
      key: secret
- { name: PCACHE_TLS, value: {{ .Values.tls | quote }} }
{{- end }}

{{- define "pcache.client" -}}
{{ include "pcache.credential" . }}
- { name: PCACHE_CLUSTER, value: {{ include "pcache.masters" . | quote }} }
{{- end }}

{{- define "pcache.origins" -}}
{{- with .Values.secrets.origins -}}
envFrom:
  - secretRef: { name: {{ quote . }} }
{{- end }}
{{- end }}

{{/* A process answers once it has loaded its store or its cache, which may take minutes. */}}
{{- define "pcache.probes" -}}
startupProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 2
  failureThreshold: 900
livenessProbe:
  httpGet: { path: /healthz, port: http }
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http }
  timeoutSeconds: 5
{{- end }}

{{/* For the spec of any pod. PCache would take a Service's variables for its own. */}}
{{- define "pcache.pod" -}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "pcache.centralPod" -}}
{{ include "pcache.pod" . }}
nodeSelector: {{ toJson .Values.master.nodeSelector }}
tolerations: {{ toJson .Values.master.tolerations }}
{{- end }}

{{/* A client finds its node's worker by their sharing a network. */}}
{{- define "pcache.nodePod" -}}
{{ include "pcache.pod" . }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
priorityClassName: {{ .Values.nodes.priorityClassName | quote }}
nodeSelector: {{ toJson .Values.nodes.selector }}
tolerations: {{ toJson .Values.nodes.tolerations }}
{{- end }}

{{/* Takes a `storage`. */}}
{{- define "pcache.claim" -}}
volumeClaimTemplates:
  - metadata: { name: state }
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .className }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: { storage: {{ .size }} }
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "pcache.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "pcache.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "pcache.selector" . | nindent 6 }}
{{- end }}
