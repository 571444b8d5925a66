/* exposition.h: Prometheus's text format, and the parts of a scrape that are not about single objects. */
#pragma once

#include "mgmt/mgmt.h"

/* The label under which RabbitMQ counts subscribers with QoS 0, which have no queue here. */
#define QOS0_QUEUE_TYPE "queue_type=\"rabbit_mqtt_qos0_queue\""

struct exposition {
    struct buffer *out;
    const char *prefix; /* Begins every metric name. */
    /* For /metrics/detailed: the families that were asked for, separated by spaces. NULL data for all. */
    struct bytes families;
};

/* `families` are separated by spaces. Writes the metric's help and type if it is wanted, and returns whether it is. A
 * metric whose name ends with "_total" is a counter, and any other a gauge. */
bool exposition_begin(const struct exposition *to, const char *name, const char *families, const char *help);
/* Appends to a sample's labels. */
void exposition_add_label(struct buffer *labels, const char *name, struct bytes value);
void exposition_add_sample(const struct exposition *to, const char *name, struct bytes labels, uint64_t value);
void exposition_add_single(const struct exposition *to, const char *name, const char *families, const char *help,
                           uint64_t value);

void exposition_add_real(const struct exposition *to, const char *name, struct bytes labels, double value);
void exposition_add_head(const struct exposition *to, const char *name, const char *type, const char *help);
void exposition_add_histogram(const struct exposition *to, const char *name, const char *help,
                              const struct histogram *histogram);

/* traffic_metrics.c. The counts by protocol. */
void exposition_add_traffic(const struct exposition *to, const struct meters *meters);
/* node_metrics.c. `endpoint` is RabbitMQ's name for the path that was asked for. */
void exposition_add_node(const struct exposition *to, const struct mgmt *mgmt, const char *endpoint);
