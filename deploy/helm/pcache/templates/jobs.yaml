{{- /* Links a path, or changes the link that it has. */}}
{{- $link := `path=$1 url=$2; shift 2; pcache stat "pcache://$path" >/dev/null 2>&1 || exec pcache link add "$path" "$url" "$@"; [ $# = 0 ] || exec pcache link set "$path" "$@"` }}
{{- $jobs := list }}
{{- range .Values.links }}
{{- $jobs = append $jobs (list "link" (concat (list "sh" "-c" $link "sh" .path .url) (.flags | default list))) }}
{{- end }}
{{- range .Values.warmups }}
{{- $command := list "pcache" "warm" (printf "--everywhere=%t" (.everywhere | default false)) }}
{{- range .paths }}
{{- $command = append $command (printf "pcache://%s" .) }}
{{- end }}
{{- $jobs = append $jobs (list "warm" $command) }}
{{- end }}
{{- range $jobs }}
{{- $kind := first . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other values make another.
  name: {{ include "pcache.name" $ }}-{{ $kind }}-{{ list . $.Values $.Chart.Version | toJson | sha256sum | trunc 8 }}
  namespace: {{ quote $.Release.Namespace }}
spec:
  backoffLimit: 20 # The masters may not be up yet.
  template:
    metadata:
      labels: {{- include "pcache.selector" (list $ $kind) | nindent 8 }}
    spec:
      {{- include "pcache.centralPod" $ | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: OnFailure
      containers:
        - name: {{ $kind }}
          {{- include "pcache.image" $ | nindent 10 }}
          command: {{ last . | toJson | replace "$" "$$" }}
          env: {{- include "pcache.client" $ | nindent 12 }}
          {{- include "pcache.origins" $ | nindent 10 }}
          {{- include "pcache.requests" (dict "cpu" "10m" "memory" "64Mi") | nindent 10 }}
          {{- include "pcache.unprivileged" $ | nindent 10 }}
{{- end }}
