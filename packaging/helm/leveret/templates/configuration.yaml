apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
data:
  chart.conf: | {{- include "leveret.configuration" . | nindent 4 }}
{{- if not .Values.auth.existingSecret }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (include "leveret.name" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
  # The volumes outlast the release, and hold this password.
  annotations:
    helm.sh/resource-policy: keep
data:
  password: {{ .Values.auth.password | b64enc | default $old.password | default (randAlphaNum 24 | b64enc) | quote }}
  cookie: {{ .Values.auth.cookie | b64enc | default $old.cookie | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
