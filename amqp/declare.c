/* The methods of the exchange and queue classes. */
#include "amqp/channel.h"
#include "broker/ops/operations.h"

static enum method unless(bool no_wait, enum method reply)
{
    return no_wait ? METHOD_NONE : reply;
}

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
    enum method reply = unless(flags & NO_WAIT, EXCHANGE_DECLARE_OK);
    if (flags & PASSIVE) {
        if (!broker_check_exchange(channel_client(channel), name, err))
            return false;
        channel_reply(channel, reply);
        return true;
    }
    struct exchange_spec spec = {
        .name = name,
        .durable = flags & DURABLE,
        .auto_delete = flags & AUTO_DELETE,
        .internal = flags & INTERNAL,
        .arguments = scan_long(in),
    };
    struct channel_wait *wait = channel_wait(channel, EXCHANGE_DECLARE, reply, NULL);
    return channel_started(channel, broker_declare_exchange(channel_client(channel), spec, type, &wait->request), err);
}

bool handle_exchange_delete(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { IF_UNUSED = 1, NO_WAIT = 2 };
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    struct channel_wait *wait =
        channel_wait(channel, EXCHANGE_DELETE, unless(flags & NO_WAIT, EXCHANGE_DELETE_OK), NULL);
    return channel_started(
        channel, broker_delete_exchange(channel_client(channel), name, flags & IF_UNUSED, &wait->request), err);
}

static bool change_binding(struct channel *channel, struct scanner *in, enum method method, enum method reply,
                           struct error *err)
{
    bool to_queue = method == QUEUE_BIND || method == QUEUE_UNBIND;
    struct binding_names names = {.kind = to_queue ? DESTINATION_QUEUE : DESTINATION_EXCHANGE};
    names.destination = scan_first_name(in);
    names.source = scan_short(in);
    names.key = scan_short(in);
    bool no_wait = method != QUEUE_UNBIND && (scan_u8(in) & 1);
    names.arguments = scan_long(in);
    if (to_queue && names.destination.size == 0 && names.key.size == 0)
        names.key = channel->last_queue;
    if (to_queue && !channel_expand_queue(channel, &names.destination, err))
        return false;
    struct channel_wait *wait = channel_wait(channel, method, unless(no_wait, reply), NULL);
    bool adds = method == QUEUE_BIND || method == EXCHANGE_BIND;
    return channel_started(channel,
                           (adds ? broker_bind : broker_unbind)(channel_client(channel), names, &wait->request), err);
}

bool handle_exchange_bind(struct channel *channel, struct scanner *in, struct error *err)
{
    return change_binding(channel, in, EXCHANGE_BIND, EXCHANGE_BIND_OK, err);
}

bool handle_exchange_unbind(struct channel *channel, struct scanner *in, struct error *err)
{
    return change_binding(channel, in, EXCHANGE_UNBIND, EXCHANGE_UNBIND_OK, err);
}

bool handle_queue_bind(struct channel *channel, struct scanner *in, struct error *err)
{
    return change_binding(channel, in, QUEUE_BIND, QUEUE_BIND_OK, err);
}

bool handle_queue_unbind(struct channel *channel, struct scanner *in, struct error *err)
{
    return change_binding(channel, in, QUEUE_UNBIND, QUEUE_UNBIND_OK, err);
}

static void finish_declare(struct channel *channel, struct channel_wait *wait)
{
    struct bytes name = name_bytes(&wait->name);
    bytes_free(channel->last_queue);
    channel->last_queue = bytes_copy(name);
    if (wait->reply == METHOD_NONE)
        return;
    struct queue_counts counts = broker_count_queue(channel_client(channel), name);
    struct buffer *out = channel_output(channel);
    size_t frame = frame_begin(out, channel->number, wait->reply);
    buffer_add_short(out, name);
    buffer_add_u32(out, (uint32_t)MIN(counts.ready, UINT32_MAX));
    buffer_add_u32(out, counts.consumers);
    frame_end(out, frame);
}

bool handle_queue_declare(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { PASSIVE = 1, DURABLE = 2, EXCLUSIVE = 4, AUTO_DELETE = 8, NO_WAIT = 16 };
    struct client *client = channel_client(channel);
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    struct channel_wait *wait =
        channel_wait(channel, QUEUE_DECLARE, unless(flags & NO_WAIT, QUEUE_DECLARE_OK), finish_declare);
    if (flags & PASSIVE) {
        wait->name = name_clean(name);
        return channel_started(channel, broker_check_queue(client, name_bytes(&wait->name), &wait->request), err);
    }
    struct queue_spec spec = {
        .name = name,
        .durable = flags & DURABLE,
        .exclusive = flags & EXCLUSIVE,
        .auto_delete = flags & AUTO_DELETE,
        .arguments = scan_long(in),
    };
    return channel_started(channel, broker_declare_queue(client, spec, &wait->name, &wait->request), err);
}

static void finish_with_count(struct channel *channel, struct channel_wait *wait)
{
    if (wait->reply == METHOD_NONE)
        return;
    struct buffer *out = channel_output(channel);
    size_t frame = frame_begin(out, channel->number, wait->reply);
    buffer_add_u32(out, (uint32_t)MIN(wait->request.count, UINT32_MAX));
    frame_end(out, frame);
}

bool handle_queue_delete(struct channel *channel, struct scanner *in, struct error *err)
{
    enum { IF_UNUSED = 1, IF_EMPTY = 2, NO_WAIT = 4 };
    struct bytes name = scan_first_name(in);
    uint8_t flags = scan_u8(in);
    if (!channel_expand_queue(channel, &name, err))
        return false;
    struct delete_conditions conditions = {.if_unused = flags & IF_UNUSED, .if_empty = flags & IF_EMPTY};
    struct channel_wait *wait =
        channel_wait(channel, QUEUE_DELETE, unless(flags & NO_WAIT, QUEUE_DELETE_OK), finish_with_count);
    return channel_started(channel, broker_delete_queue(channel_client(channel), name, conditions, &wait->request),
                           err);
}

bool handle_queue_purge(struct channel *channel, struct scanner *in, struct error *err)
{
    struct bytes name = scan_first_name(in);
    if (!channel_expand_queue(channel, &name, err))
        return false;
    struct channel_wait *wait =
        channel_wait(channel, QUEUE_PURGE, unless(scan_u8(in) & 1, QUEUE_PURGE_OK), finish_with_count);
    return channel_started(channel, broker_purge_queue(channel_client(channel), name, &wait->request), err);
}
