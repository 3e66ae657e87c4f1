{{- $me := list . "csi-node" }}
{{- $name := printf "%s-csi-node" (include "pcache.name" .) }}
{{- $home := include "pcache.nodeDirectory" . }}
{{- $kubelet := .Values.nodes.kubeletDirectory }}
{{- $plugin := printf "%s/plugins/%s" $kubelet .Values.csi.name }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.csi.name }}
spec:
  attachRequired: false
  podInfoOnMount: true # Only with this is an inline volume told from an administrator's.
  fsGroupPolicy: None # Otherwise the kubelet would chown every file of the bucket.
  volumeLifecycleModes: [Persistent, Ephemeral]
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
automountServiceAccountToken: {{ .Values.csi.labelNodes }}
{{- if .Values.csi.labelNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}-{{ $name }}
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}-{{ $name }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Namespace }}-{{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pcache.selector" $me | nindent 8 }}
    spec:
      {{- include "pcache.nodePod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 120
      containers:
        - name: driver
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - csi
            - --roles=node
            - --name={{ .Values.csi.name }}
            - --endpoint=unix:///csi/csi.sock
            - --node-id=$(NODE_NAME)
            - {{ printf "--mount=%s/mnt" $home | quote }}
            - {{ printf "--state=%s/csi" $home | quote }}
            - --label-node={{ .Values.csi.labelNodes }}
            - --http=0.0.0.0:{{ .Values.csi.httpPort }}
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: http, containerPort: {{ .Values.csi.httpPort }} }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" (dict "cpu" "50m" "memory" "128Mi") | nindent 10 }}
          {{- include "pcache.privileged" . | nindent 10 }}
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: home, mountPath: {{ quote $home }}, mountPropagation: HostToContainer }
            - { name: pods, mountPath: {{ printf "%s/pods" $kubelet | quote }}, mountPropagation: Bidirectional }
        - name: registrar
          image: {{ .Values.csi.images.registrar | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ printf "--kubelet-registration-path=%s/csi.sock" $plugin | quote }}
          {{- include "pcache.requests" (dict "cpu" "10m" "memory" "16Mi") | nindent 10 }}
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: registry, mountPath: /registration }
      volumes:
        - name: home
          hostPath: { path: {{ quote $home }}, type: DirectoryOrCreate }
        - name: socket
          hostPath: { path: {{ quote $plugin }}, type: DirectoryOrCreate }
        - name: pods
          hostPath: { path: {{ printf "%s/pods" $kubelet | quote }}, type: Directory }
        - name: registry
          hostPath: { path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory }
