apiVersion: v2
name: leveret
description: A cluster of Leveret, a message broker for RabbitMQ's clients
type: application
version: 0.2.0
appVersion: "0.2.0"
