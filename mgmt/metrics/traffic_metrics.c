/* RabbitMQ's global counters: what the clients of each protocol have done on this node. */
#include "broker/stats/meter.h"
#include "mgmt/metrics/exposition.h"

struct label_text {
    char text[96];
};

static struct bytes label_of(struct label_text *space, enum protocol protocol)
{
    snprintf(space->text, sizeof space->text, "protocol=\"%s\"", protocol_label(protocol));
    return bytes_of(space->text);
}

#define AT(member) offsetof(struct protocol_counts, member)

static uint64_t count_at(const struct protocol_counts *counts, size_t offset)
{
    return offset == SIZE_MAX ? 0 : *(const uint64_t *)(const void *)((const char *)counts + offset);
}

static void add_by_protocol(const struct exposition *to, const struct meters *meters)
{
    static const struct {
        const char *name, *family, *help;
        size_t offsets[2]; /* The value is their sum. */
    } metrics[] = {
        {"global_messages_received_total",
         "",
         "Messages received from publishers",
         {AT(counts[COUNT_PUBLISH]), SIZE_MAX}},
        {"global_messages_received_confirm_total",
         "",
         "Messages received that are to be confirmed",
         {AT(to_confirm), SIZE_MAX}},
        {"global_messages_confirmed_total",
         "",
         "Messages confirmed to publishers",
         {AT(counts[COUNT_CONFIRM]), SIZE_MAX}},
        {"global_messages_unroutable_returned_total",
         "",
         "Messages returned for want of a queue",
         {AT(counts[COUNT_RETURN_UNROUTABLE]), SIZE_MAX}},
        {"global_messages_unroutable_dropped_total",
         "",
         "Messages dropped for want of a queue",
         {AT(counts[COUNT_DROP_UNROUTABLE]), SIZE_MAX}},
        {"global_publishers", "", "Publishers", {AT(publishers), SIZE_MAX}},
        {"global_consumers", "", "Consumers", {AT(consumers), SIZE_MAX}},
        {"auth_attempts_total", "auth_attempt_metrics", "Logins that were tried", {AT(logins), AT(refused_logins)}},
        {"auth_attempts_succeeded_total", "auth_attempt_metrics", "Logins that were accepted", {AT(logins), SIZE_MAX}},
        {"auth_attempts_failed_total",
         "auth_attempt_metrics",
         "Logins that were refused",
         {AT(refused_logins), SIZE_MAX}},
    };
    struct label_text space;
    for (size_t i = 0; i < LENGTH(metrics); i++) {
        if (!exposition_begin(to, metrics[i].name, metrics[i].family, metrics[i].help))
            continue;
        /* HTTP counts only its logins. */
        for (enum protocol protocol = *metrics[i].family ? PROTOCOL_HTTP : PROTOCOL_AMQP_091; protocol < PROTOCOL_COUNT;
             protocol++) {
            const struct protocol_counts *counts = &meters->by_protocol[protocol];
            exposition_add_sample(to, metrics[i].name, label_of(&space, protocol),
                                  count_at(counts, metrics[i].offsets[0]) + count_at(counts, metrics[i].offsets[1]));
        }
    }
}

/* What no queue has delivered went straight to a subscriber with QoS 0. */
static void add_direct_deliveries(const struct exposition *to, const char *name, enum protocol protocol,
                                  const struct protocol_counts *counts)
{
    uint64_t count = counts->counts[COUNT_DELIVER_NO_ACK];
    for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++)
        count -= counts->by_queue_type[type][COUNT_DELIVER_NO_ACK];
    char labels[80];
    snprintf(labels, sizeof labels, "protocol=\"%s\"," QOS0_QUEUE_TYPE, protocol_label(protocol));
    exposition_add_sample(to, name, bytes_of(labels), count);
}

static void add_by_queue_type(const struct exposition *to, const struct meters *meters)
{
    static const struct {
        const char *name, *help;
        unsigned counters;
    } metrics[] = {
        {"routed", "Messages given to queues", COUNTERS(COUNT_ROUTED)},
        {"delivered", "Deliveries of all kinds", COUNTERS_DELIVERED},
        {"delivered_consume_manual_ack", "Deliveries to consumers that acknowledge", COUNTERS(COUNT_DELIVER)},
        {"delivered_consume_auto_ack", "Deliveries to consumers that do not", COUNTERS(COUNT_DELIVER_NO_ACK)},
        {"delivered_get_manual_ack", "Gets that are to be acknowledged", COUNTERS(COUNT_GET)},
        {"delivered_get_auto_ack", "Gets that are not", COUNTERS(COUNT_GET_NO_ACK)},
        {"get_empty", "Gets that found no message", COUNTERS(COUNT_GET_EMPTY)},
        {"redelivered", "Deliveries marked as redelivered", COUNTERS(COUNT_REDELIVER)},
        {"acknowledged", "Deliveries acknowledged", COUNTERS(COUNT_ACK)},
    };
    for (size_t i = 0; i < LENGTH(metrics); i++) {
        char name[80], labels[80];
        snprintf(name, sizeof name, "global_messages_%s_total", metrics[i].name);
        exposition_begin(to, name, "", metrics[i].help);
        for (enum protocol protocol = PROTOCOL_AMQP_091; protocol < PROTOCOL_COUNT; protocol++) {
            for (enum queue_type type = protocol == PROTOCOL_STREAM ? QUEUE_STREAM : 0; type < QUEUE_TYPE_COUNT;
                 type++) {
                snprintf(labels, sizeof labels, "protocol=\"%s\",queue_type=\"rabbit_%.*s_queue\"",
                         protocol_label(protocol), BYTES_ARGS(queue_type_name(type)));
                /* The stream protocol has no modes of acknowledgement, so its deliveries are only in the total. */
                bool applies = protocol != PROTOCOL_STREAM || metrics[i].counters != COUNTERS(COUNT_DELIVER_NO_ACK);
                exposition_add_sample(
                    to, name, bytes_of(labels),
                    counts_sum(meters->by_protocol[protocol].by_queue_type[type], applies ? metrics[i].counters : 0));
            }
            if (protocol_is_mqtt(protocol) && (metrics[i].counters & COUNTERS(COUNT_DELIVER_NO_ACK)))
                add_direct_deliveries(to, name, protocol, &meters->by_protocol[protocol]);
        }
    }
}

static void add_sizes(const struct exposition *to, const struct meters *meters)
{
    exposition_add_head(to, "message_size_bytes", "histogram", "The sizes of the messages received from publishers");
    for (enum protocol protocol = PROTOCOL_AMQP_091; protocol < PROTOCOL_COUNT; protocol++) {
        const struct size_histogram *sizes = &meters->by_protocol[protocol].sizes;
        struct label_text space;
        struct bytes label = label_of(&space, protocol);
        uint64_t count = 0;
        for (size_t i = 0; i <= SIZE_BOUND_COUNT; i++) {
            char bound[16] = "+Inf", labels[sizeof space.text + 32];
            if (i < SIZE_BOUND_COUNT)
                snprintf(bound, sizeof bound, "%" PRIu32, size_bounds[i]);
            snprintf(labels, sizeof labels, "%s,le=\"%s\"", space.text, bound);
            exposition_add_sample(to, "message_size_bytes_bucket", bytes_of(labels), count += sizes->counts[i]);
        }
        exposition_add_sample(to, "message_size_bytes_count", label, count);
        exposition_add_sample(to, "message_size_bytes_sum", label, sizes->total);
    }
}

static void add_stream_errors(const struct exposition *to, const struct meters *meters)
{
    enum { FIRST_ERROR_CODE = 2 };
    static const char *const names[] = {"stream_does_not_exist",
                                        "subscription_id_already_exists",
                                        "subscription_id_does_not_exist",
                                        "stream_already_exists",
                                        "stream_not_available",
                                        "sasl_mechanism_not_supported",
                                        "authentication_failure",
                                        "sasl_error",
                                        "sasl_challenge",
                                        "sasl_authentication_failure_loopback",
                                        "vhost_access_failure",
                                        "unknown_frame",
                                        "frame_too_large",
                                        "internal_error",
                                        "access_refused",
                                        "precondition_failed",
                                        "publisher_does_not_exist"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        char name[80];
        snprintf(name, sizeof name, "global_stream_error_%s_total", names[i]);
        exposition_begin(to, name, "", "Responses of the stream protocol with this code");
        exposition_add_sample(to, name, BYTES("protocol=\"stream\""), meters->stream_responses[FIRST_ERROR_CODE + i]);
    }
}

void exposition_add_traffic(const struct exposition *to, const struct meters *meters)
{
    add_by_protocol(to, meters);
    if (to->families.data)
        return;
    add_by_queue_type(to, meters);
    add_sizes(to, meters);
    add_stream_errors(to, meters);
}
