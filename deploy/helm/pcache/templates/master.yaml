{{- $me := list . "master" }}
{{- $etcd := include "pcache.etcd" . }}
{{- if and (gt (int .Values.master.replicas) 1) (not $etcd) }}
{{- fail "more than one master needs etcd: give etcd.replicas or etcd.endpoints" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "pcache.metadata" (list . "server") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Clients choose among the masters by themselves.
  selector: {{- include "pcache.selector" $me | nindent 4 }}
  ports:
    - { name: rpc, port: 7473 }
    - { name: page, port: 7474 }
---
{{ include "pcache.budget" $me }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "pcache.metadata" $me | nindent 2 }}
spec:
  serviceName: {{ include "pcache.name" . }}-master
  replicas: {{ .Values.master.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "pcache.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pcache.selector" $me | nindent 8 }}
    spec:
      {{- include "pcache.centralPod" . | nindent 6 }}
      {{- include "pcache.spread" $me | nindent 6 }}
      serviceAccountName: {{ include "pcache.name" . }}-server
      securityContext: { fsGroup: 7473, fsGroupChangePolicy: OnRootMismatch }
      terminationGracePeriodSeconds: 60
      containers:
        - name: master
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - serve
            - --roles=master
            - --state=/var/lib/pcache/state
            - --listen=0.0.0.0:7473
            - --advertise=$(POD_NAME).{{ include "pcache.domain" $me }}:7473
            - --http=0.0.0.0:7474
            - --memory={{ .Values.master.memory }}B
            - --lease-ttl={{ .Values.leaseTtl }}
            {{- if $etcd }}
            - {{ printf "--store=etcd://%s" $etcd | quote }}
            - --etcd-quota={{ .Values.etcd.quota }}B
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - --etcd-ca=/etc/etcd/ca.crt
            - --etcd-cert=/etc/etcd/tls.crt
            - --etcd-key=/etc/etcd/tls.key
            {{- end }}
          env:
            {{- include "pcache.credential" . | nindent 12 }}
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          {{- include "pcache.origins" . | nindent 10 }}
          ports:
            - { name: rpc, containerPort: 7473 }
            - { name: http, containerPort: 7474 }
          lifecycle:
            preStop:
              exec: { command: [pcache, master, resign, /var/lib/pcache/state] }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" .Values.master | nindent 10 }}
          {{- include "pcache.unprivileged" . | nindent 10 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/pcache }
            {{- if .Values.etcd.tlsSecret }}
            - { name: etcd, mountPath: /etc/etcd, readOnly: true }
            {{- end }}
      volumes:
        {{- if $etcd }}
        - { name: state, emptyDir: {} }
        {{- end }}
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd
          secret: { secretName: {{ quote . }}, defaultMode: 288 }
        {{- end }}
  {{- if not $etcd }}
  {{- include "pcache.claim" .Values.master.storage | nindent 2 }}
  {{- end }}
