replicas: 3

image:
  repository: leveret
  tag: latest
  pullPolicy: IfNotPresent

# With Parallel, a pod is ready when it can serve clients. With OrderedReady, it is ready once its process answers,
# because after a full stop the first pod cannot serve until a second has started.
podManagementPolicy: Parallel

auth:
  username: admin
  # Both are generated if they are empty, and kept across upgrades.
  password: ""
  cookie: ""
  # The name of a Secret with the keys password and cookie, to use instead.
  existingSecret: ""

# Lines to add to rabbitmq.conf.
configuration: ""

persistence:
  size: 10Gi
  storageClass: ""

service:
  type: ClusterIP
  # Further ports that the configuration opens, as in [{name: mqtt, port: 1883}].
  extraPorts: []

clusterDomain: cluster.local

# Seconds that a stopping pod waits until no queue needs it for its majority.
quorumWait: 300

resources: {}
nodeSelector: {}
tolerations: []
