# Three nodes on one machine. Node a serves the usual ports, and b and c the next ones.
#
#   export LEVERET_COOKIE=$(openssl rand -hex 32) LEVERET_PASSWORD=...
#   docker compose -f packaging/container/compose.yaml up
name: leveret

x-node: &node
  image: leveret
  build: ../..
  restart: unless-stopped
  environment:
    RABBITMQ_ERLANG_COOKIE: ${LEVERET_COOKIE:?set it to a long random secret}
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${LEVERET_PASSWORD:?set it to the password of the user admin}
  configs:
    - {source: cluster, target: /etc/rabbitmq/conf.d/cluster.conf}

services:
  a:
    <<: *node
    hostname: a
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["a:/var/lib/rabbitmq"]
  b:
    <<: *node
    hostname: b
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["b:/var/lib/rabbitmq"]
  c:
    <<: *node
    hostname: c
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["c:/var/lib/rabbitmq"]

configs:
  cluster:
    content: |
      cluster_formation.peer_discovery_backend = classic_config
      cluster_formation.classic_config.nodes.1 = rabbit@a
      cluster_formation.classic_config.nodes.2 = rabbit@b
      cluster_formation.classic_config.nodes.3 = rabbit@c

volumes: {a: {}, b: {}, c: {}}
