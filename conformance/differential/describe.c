#include "differential/describe.h"

#include <string.h>

#include "support/dead_letter.h"
#include "support/table.h"

static const char *const kind_names[] = {
    [DECLARE_QUEUE] = "queue.declare",
    [DELETE_QUEUE] = "queue.delete",
    [PURGE] = "queue.purge",
    [DECLARE_EXCHANGE] = "exchange.declare",
    [DELETE_EXCHANGE] = "exchange.delete",
    [BIND_QUEUE] = "queue.bind",
    [UNBIND_QUEUE] = "queue.unbind",
    [BIND_EXCHANGE] = "exchange.bind",
    [PUBLISH_MESSAGE] = "basic.publish",
    [GET] = "basic.get",
    [CONSUME] = "basic.consume",
    [CANCEL] = "basic.cancel",
    [ACK] = "basic.ack",
    [NACK] = "basic.nack",
    [REJECT] = "basic.reject",
    [RECOVER] = "basic.recover",
    [QOS] = "basic.qos",
    [CLOSE_CHANNEL] = "channel.close",
    [SELECT_CONFIRMS] = "confirm.select",
    [SELECT_TX] = "tx.select",
    [COMMIT] = "tx.commit",
    [ROLLBACK] = "tx.rollback",
};

static const char *field(const char *name, const char *value)
{
    return value ? text_format("%s='%s'", name, value) : NULL;
}

const char *describe_operation(const struct operation *op)
{
    const char *parts[] = {
        op->queue != NO_QUEUE ? queue_name("", op->queue) : NULL,
        op->kind == DECLARE_QUEUE ? queue_type_name(op->queue_type) : op->exchange_type,
        op->body,
        op->consumer,
        field("exchange", op->exchange),
        field("destination", op->destination),
        field("key", op->key),
        op->kind == QOS ? text_format("%u", op->number) : NULL,
        op->transient ? "transient" : NULL,
        op->auto_delete ? "auto-delete" : NULL,
        op->if_unused ? "if-unused" : NULL,
        op->if_empty ? "if-empty" : NULL,
        op->mandatory ? "mandatory" : NULL,
        op->no_ack ? "no-ack" : NULL,
        op->exclusive ? "exclusive" : NULL,
        op->multiple ? "multiple" : NULL,
        op->requeue ? "requeue" : NULL,
        op->properties._flags ? properties_text(op->properties) : NULL,
        op->arguments.num_entries > 0 ? table_text(op->arguments) : NULL,
    };
    const char *text = text_format("channel %d: %s", op->channel, kind_names[op->kind]);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i])
            text = text_append(text, parts[i]);
    }
    return text;
}

const char *describe_message(const struct message *message)
{
    amqp_table_t headers = table_without(message->headers, "x-death");
    const amqp_field_value_t *deaths = table_find(message->headers, "x-death");

    /* RabbitMQ's streams drop arrays: stream-keeps-headers. */
    if (table_find(headers, "x-stream-offset"))
        headers = table_without(headers, "CC");
    const char *text =
        text_format("%s%s exchange='%s' key='%s' %s %s", message->body, message->redelivered ? "*" : "",
                    message->exchange, message->key, properties_text(message->properties), table_text(headers));
    for (int i = 0; deaths && i < deaths->value.array.num_entries; i++) {
        amqp_table_t death = table_without(death_entry(message, i), "time");
        if (strchr(message->body, BCC_MARK))
            death = table_without(death, "routing-keys"); /* bcc-spares-other-keys */
        text = text_format("%s death%s", text, table_text(death));
    }
    return text;
}
