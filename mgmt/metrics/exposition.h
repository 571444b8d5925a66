/* exposition.h: Prometheus's text format, and the metrics of the node itself. */
#pragma once

#include "mgmt/mgmt.h"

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

/* `endpoint` is RabbitMQ's name for the path that was asked for. */
void exposition_add_node(const struct exposition *to, const struct mgmt *mgmt, const char *endpoint);
