{{- if .Values.etcd.replicas }}
{{- $me := list . "etcd" }}
{{- $peers := list }}
{{- range splitList "," (include "pcache.members" (list . "etcd" .Values.etcd.replicas 2380)) }}
{{- $peers = append $peers (printf "%s=http://%s" (first (splitList "." .)) .) }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # None is ready until they have found each other.
  selector: {{- include "pcache.selector" $me | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
{{ include "pcache.budget" $me }}
---
# This etcd asks for no credential.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  ingress:
    - from:
        {{- range list "master" "etcd" }}
        - podSelector:
            matchLabels: {{- include "pcache.selector" (list $ .) | nindent 14 }}
        {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  serviceName: {{ include "pcache.name" . }}-etcd
  replicas: {{ .Values.etcd.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pcache.selector" $me | nindent 8 }}
    spec:
      {{- include "pcache.centralPod" . | nindent 6 }}
      {{- include "pcache.spread" $me | nindent 6 }}
      automountServiceAccountToken: false
      securityContext: { fsGroup: 7473, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: etcd
          image: {{ .Values.etcd.image | quote }}
          command:
            - etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD_NAME).{{ include "pcache.domain" $me }}:2379
            - --initial-advertise-peer-urls=http://$(POD_NAME).{{ include "pcache.domain" $me }}:2380
            - --initial-cluster={{ join "," $peers }}
            - --quota-backend-bytes={{ mul (include "pcache.mebibytes" .Values.etcd.quota) 1048576 }}
            - --snapshot-count=10000
            - --pre-vote
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
          readinessProbe:
            httpGet: { path: /health, port: client }
            timeoutSeconds: 5
          {{- include "pcache.requests" .Values.etcd | nindent 10 }}
          {{- include "pcache.unprivileged" . | nindent 10 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/etcd }
  {{- include "pcache.claim" .Values.etcd.storage | nindent 2 }}
{{- end }}
