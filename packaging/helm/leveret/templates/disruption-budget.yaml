apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "leveret.labels" . | nindent 6 }}
