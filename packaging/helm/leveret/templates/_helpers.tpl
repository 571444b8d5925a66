{{- define "leveret.name" -}}
{{ .Release.Name | trunc 46 | trimSuffix "-" }}
{{- end }}

{{- define "leveret.labels" -}}
app.kubernetes.io/name: leveret
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "leveret.domain" -}}
{{ include "leveret.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "leveret.secret" -}}
{{ .Values.auth.existingSecret | default (include "leveret.name" .) }}
{{- end }}

{{- define "leveret.configuration" -}}
cluster_name = {{ include "leveret.name" . }}
cluster_formation.peer_discovery_backend = k8s
cluster_formation.target_cluster_size_hint = {{ .Values.replicas }}
stream.advertised_host = $(POD_NAME).{{ include "leveret.domain" . }}
prometheus.tcp.port = 15692
{{ .Values.configuration }}
{{- end }}
