{{- $me := list . "csi-controller" }}
{{- $name := printf "%s-csi-controller" (include "pcache.name" .) }}
{{- range .Values.storageClasses }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .name | quote }}
provisioner: {{ $.Values.csi.name }}
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
allowVolumeExpansion: true
parameters:
  path: {{ .path | quote }}
  pin: {{ .pin | default false | quote }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}-{{ $name }}
rules:
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update] }
  - { apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch] }
  - { apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch] }
  - { apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}-{{ $name }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Namespace }}-{{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  replicas: 1 # Running pods do not need it.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pcache.selector" $me | nindent 8 }}
    spec:
      {{- include "pcache.centralPod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: driver
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - csi
            - --roles=controller
            - --name={{ .Values.csi.name }}
            - --endpoint=unix:///csi/csi.sock
            - --http=0.0.0.0:7474
          env: {{- include "pcache.client" . | nindent 12 }}
          ports:
            - { name: http, containerPort: 7474 }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" (dict "cpu" "50m" "memory" "128Mi") | nindent 10 }}
          {{- include "pcache.unprivileged" . | nindent 10 }}
          volumeMounts:
            - { name: socket, mountPath: /csi }
        {{- range list "provisioner" "resizer" }}
        - name: {{ . }}
          image: {{ get $.Values.csi.images . | quote }}
          args: [--csi-address=/csi/csi.sock, --timeout=5m]
          {{- include "pcache.requests" (dict "cpu" "10m" "memory" "64Mi") | nindent 10 }}
          {{- include "pcache.unprivileged" $ | nindent 10 }}
          volumeMounts:
            - { name: socket, mountPath: /csi }
        {{- end }}
      volumes:
        - { name: socket, emptyDir: {} }
