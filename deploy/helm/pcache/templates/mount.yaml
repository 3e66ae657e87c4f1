{{- $me := list . "mount" }}
{{- $home := include "pcache.nodeDirectory" . }}
# A pod apart from the driver's, so that each can keep the mount while the other is replaced.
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
      hostPID: true # The kernel names a caller only to a daemon that can see it.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      initContainers:
        - name: await-worker
          {{- include "pcache.image" . | nindent 10 }}
          command: [sh, -c, 'until [ -e "$0/worker/identity" ]; do sleep 1; done', {{ quote $home }}]
          {{- include "pcache.privileged" . | nindent 10 }}
          volumeMounts:
            - { name: home, mountPath: {{ quote $home }}, readOnly: true }
      containers:
        - name: mount
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - mount
            - pcache://{{ include "pcache.masters" . }}/
            - {{ printf "%s/mnt" $home | quote }}
            - --for-volumes
            - --foreground
            - {{ printf "--state=%s/mount" $home | quote }}
            - {{ printf "--worker=%s/worker" $home | quote }}
            - --http=0.0.0.0:{{ .Values.mount.httpPort }}
            - --memory={{ .Values.mount.memory }}B
          env: {{- include "pcache.credential" . | nindent 12 }}
          ports:
            - { name: http, containerPort: {{ .Values.mount.httpPort }} }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" .Values.mount | nindent 10 }}
          {{- include "pcache.privileged" . | nindent 10 }}
          volumeMounts:
            - { name: home, mountPath: {{ quote $home }}, mountPropagation: Bidirectional }
      volumes:
        - name: home
          hostPath: { path: {{ quote $home }}, type: DirectoryOrCreate }
