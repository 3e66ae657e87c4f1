{{- if not .Values.secrets.cluster }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (printf "%s-secret" (include "pcache.name" .)) }}
apiVersion: v1
kind: Secret
metadata: {{- include "pcache.metadata" (list . "secret") | nindent 2 }}
  annotations:
    # The store and the workers' disks outlast the release, and are of no use without it.
    helm.sh/resource-policy: keep
immutable: true
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $earlier | quote }}
{{- end }}
