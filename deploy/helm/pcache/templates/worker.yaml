{{- $me := list . "worker" }}
{{- $home := include "pcache.nodeDirectory" . }}
{{- $caches := list }}
{{- range .Values.worker.disks }}
{{- $caches = append $caches (printf "%s/%s" . (base $home)) }}
{{- end }}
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
      serviceAccountName: {{ include "pcache.name" . }}-server
      initContainers:
        # A disk that is not mounted yet must not pass for one that has lost what it held.
        - name: directories
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              chmod 700 "$0" "$0/worker"
              chown 7473:7473 "$0/worker"
              for cache; do
                if [ ! -d "$cache" ] && grep -sqxF "$cache" "$0/disks"; then
                  echo "$cache is missing: mount its disk or, if that is lost, create it empty" >&2
                  exit 1
                fi
                install -d -o 7473 -g 7473 -m 700 "$cache"
              done
              printf '%s\n' "$@" > "$0/disks"
          args: {{ prepend $caches $home | toJson }}
          securityContext:
            runAsUser: 0
            capabilities: { drop: [ALL], add: [CHOWN, FOWNER, DAC_OVERRIDE] }
          volumeMounts:
            - { name: home, mountPath: {{ quote $home }} }
            {{- range $i, $disk := .Values.worker.disks }}
            - { name: disk-{{ $i }}, mountPath: {{ quote $disk }} }
            {{- end }}
      containers:
        - name: worker
          {{- include "pcache.image" . | nindent 10 }}
          command:
            - pcache
            - serve
            - --roles=worker
            - {{ printf "--state=%s/worker" $home | quote }}
            - --listen=$(NODE_ADDRESS):{{ .Values.worker.port }}
            - --http=0.0.0.0:{{ .Values.worker.httpPort }}
            - --memory={{ .Values.worker.memory }}B
            {{- range $caches }}
            - {{ printf "--cache-dir=%s" . | quote }}
            {{- end }}
            {{- with .Values.worker.cacheSize }}
            - --cache-size={{ . }}B
            {{- end }}
          env:
            {{- include "pcache.client" . | nindent 12 }}
            - name: NODE_ADDRESS
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
          {{- include "pcache.origins" . | nindent 10 }}
          ports:
            - { name: rpc, containerPort: {{ .Values.worker.port }} }
            - { name: http, containerPort: {{ .Values.worker.httpPort }} }
          {{- include "pcache.probes" . | nindent 10 }}
          {{- include "pcache.requests" .Values.worker | nindent 10 }}
          {{- include "pcache.unprivileged" . | nindent 10 }}
          volumeMounts:
            # At the same path as on the node, since it tells clients where its socket is.
            - { name: state, mountPath: {{ printf "%s/worker" $home | quote }} }
            {{- range $i, $cache := $caches }}
            - { name: disk-{{ $i }}, mountPath: {{ quote $cache }}, subPath: {{ base $cache | quote }} }
            {{- end }}
      volumes:
        - name: home
          hostPath: { path: {{ quote $home }}, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: {{ printf "%s/worker" $home | quote }}, type: DirectoryOrCreate }
        {{- range $i, $disk := .Values.worker.disks }}
        - name: disk-{{ $i }}
          hostPath: { path: {{ quote $disk }}, type: Directory }
        {{- end }}
{{- if hasPrefix "system-" .Values.nodes.priorityClassName }}
---
# Some clusters, such as GKE's, allow that class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "pcache.metadata" (list . "nodes") | nindent 2 }}
spec:
  hard: { pods: "100000" }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [{{ .Values.nodes.priorityClassName }}] }
{{- end }}
