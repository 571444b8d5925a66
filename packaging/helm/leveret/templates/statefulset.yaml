apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "leveret.name" . }}-nodes
  podManagementPolicy: {{ .Values.podManagementPolicy }}
  selector:
    matchLabels: {{- include "leveret.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "leveret.labels" . | nindent 8 }}
      annotations:
        checksum/configuration: {{ .Values.configuration | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.quorumWait 90 }}
      securityContext:
        runAsUser: 999
        runAsNonRoot: true
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "leveret.labels" . | nindent 20 }}
      containers:
        - name: leveret
          image: {{ .Values.image.repository }}:{{ .Values.image.tag }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RABBITMQ_NODENAME
              value: rabbit@$(POD_NAME).{{ include "leveret.domain" . }}
            - name: RABBITMQ_DEFAULT_USER
              value: {{ .Values.auth.username | quote }}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: {{ include "leveret.secret" . }}, key: password}}
            - name: RABBITMQ_ERLANG_COOKIE
              valueFrom: {secretKeyRef: {name: {{ include "leveret.secret" . }}, key: cookie}}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: stream, containerPort: 5552}
            - {name: management, containerPort: 15672}
            - {name: prometheus, containerPort: 15692}
            - {name: cluster, containerPort: 25672}
          # The process answers while it waits for its peers, so a node without a majority is not restarted.
          startupProbe:
            exec: {command: [leveretctl, -q, ping]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 900
          livenessProbe:
            exec: {command: [leveretctl, -q, ping]}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          readinessProbe:
            {{- if eq .Values.podManagementPolicy "Parallel" }}
            httpGet: {path: /api/health/checks/ready-to-serve-clients, port: management}
            {{- else }}
            exec: {command: [leveretctl, -q, ping]}
            {{- end }}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - leveretctl await_online_quorum_plus_one -t {{ .Values.quorumWait }}; leveretctl drain -t 30
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: configuration, mountPath: /etc/rabbitmq/conf.d}
      volumes:
        - name: configuration
          configMap: {name: {{ include "leveret.name" . }}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
