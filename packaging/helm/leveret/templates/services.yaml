apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "leveret.labels" . | nindent 4 }}
  ports:
    - {name: amqp, port: 5672}
    - {name: stream, port: 5552}
    - {name: management, port: 15672}
    {{- range .Values.service.extraPorts }}
    - {{ toJson . }}
    {{- end }}
---
# The nodes find each other by these names before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}-nodes
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "leveret.labels" . | nindent 4 }}
  ports:
    - {name: cluster, port: 25672}
    - {name: prometheus, port: 15692}
