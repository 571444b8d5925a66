/* The methods of the exchange and queue classes. */
#include "amqp/channel.h"
#include "broker/ops/operations.h"

/* These methods all begin with an unused ticket, and then a name. */
static struct bytes scan_first_name(struct scanner *in)
{
    scan_u16(in);
    return scan_short(in);
}

bool handle_exchange_declare(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { PASSIVE = 1, DURABLE = 2, AUTO_DELETE = 4, INTERNAL = 8, NO_WAIT = 16 };
    struct bytes name = scan_first_name(in), type = scan_short(in);
    uint8_t flags = scan_u8(in);
    channel->no_wait = flags & NO_WAIT;
    if (flags & PASSIVE)
        return broker_check_exchange(channel_client(channel), name, err) && channel_reply(channel, NULL);
    struct exchange_spec spec = {
        .name = name,
        .durable = flags & DURABLE,
        .auto_delete = flags & AUTO_DELETE,
        .internal = flags & INTERNAL,
        .arguments = scan_long(in),
    };
    return broker_declare_exchange(channel_client(channel), spec, type, channel_wait(channel, NULL));
}

bool handle_exchange_delete(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { IF_UNUSED = 1, NO_WAIT = 2 };
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    channel->no_wait = flags & NO_WAIT;
    return broker_delete_exchange(channel_client(channel), name, flags & IF_UNUSED, channel_wait(channel, NULL));
}

bool handle_binding(struct channel *channel, struct scanner *in, struct error *err)
{
    enum method method = channel->method;
    bool to_queue = method == QUEUE_BIND || method == QUEUE_UNBIND;
    struct binding_names names = {.kind = to_queue ? DESTINATION_QUEUE : DESTINATION_EXCHANGE};
    names.destination = scan_first_name(in);
    names.source = scan_short(in);
    names.key = scan_short(in);
    channel->no_wait = method != QUEUE_UNBIND && (scan_u8(in) & 1);
    names.arguments = scan_long(in);
    if (to_queue && names.destination.size == 0 && names.key.size == 0)
        names.key = channel->last_queue;
    if (to_queue && !channel_expand_queue(channel, &names.destination, err))
        return false;
    if (method == QUEUE_BIND || method == EXCHANGE_BIND)
        return broker_bind(channel_client(channel), names, channel_wait(channel, NULL));
    return broker_unbind(channel_client(channel), names, channel_wait(channel, NULL));
}

static void finish_declare(struct channel *channel, struct channel_wait *wait)
{
    struct bytes name = name_bytes(&wait->name);
    bytes_free(channel->last_queue);
    channel->last_queue = bytes_copy(name);
    struct queue_counts counts = broker_count_queue(channel_client(channel), name);
    channel_reply(channel, ARGUMENTS({.string = name}, {MIN(counts.ready, UINT32_MAX)}, {counts.consumers}));
}

bool handle_queue_declare(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { PASSIVE = 1, DURABLE = 2, EXCLUSIVE = 4, AUTO_DELETE = 8, NO_WAIT = 16 };
    struct client *client = channel_client(channel);
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    channel->no_wait = flags & NO_WAIT;
    struct request *request = channel_wait(channel, finish_declare);
    if (flags & PASSIVE) {
        channel->wait->name = name_clean(name);
        return broker_check_queue(client, name_bytes(&channel->wait->name), request);
    }
    struct queue_spec spec = {
        .name = name,
        .durable = flags & DURABLE,
        .exclusive = flags & EXCLUSIVE,
        .auto_delete = flags & AUTO_DELETE,
        .arguments = scan_long(in),
    };
    return broker_declare_queue(client, spec, &channel->wait->name, request);
}

static void finish_with_count(struct channel *channel, struct channel_wait *wait)
{
    channel_reply(channel, ARGUMENTS({MIN(wait->request.count, UINT32_MAX)}));
}

bool handle_queue_delete(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { IF_UNUSED = 1, IF_EMPTY = 2, NO_WAIT = 4 };
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    struct delete_conditions conditions = {.if_unused = flags & IF_UNUSED, .if_empty = flags & IF_EMPTY};
    channel->no_wait = flags & NO_WAIT;
    return channel_expand_queue(channel, &name, err) &&
           broker_delete_queue(channel_client(channel), name, conditions, channel_wait(channel, finish_with_count));
}

bool handle_queue_purge(struct channel *channel, struct scanner *in, struct error *err)
{
    struct bytes name = scan_first_name(in);
    channel->no_wait = scan_u8(in) & 1;
    return channel_expand_queue(channel, &name, err) &&
           broker_purge_queue(channel_client(channel), name, channel_wait(channel, finish_with_count));
}
