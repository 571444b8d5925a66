#include "broker/ops/super_stream.h"

#include "broker/apply/describe.h"
#include "broker/auth/access.h"
#include "broker/model/node_limits.h"
#include "broker/model/state.h"
#include "broker/ops/operations.h"
#include "broker/ops/stream_access.h"
#include "broker/topology/topology.h"
#include "core/message/table.h"
#include "exchange/partitions.h"

enum { ARGUMENTS_SIZE_MAX = 4096 };

/* ---- Looking up ---- */

static struct exchange *find_exchange(const struct vhost *vhost, struct bytes name, struct error *err)
{
    struct exchange *exchange = vhost_find_exchange(vhost, name);
    if (!exchange)
        vhost_lacks(vhost, DESTINATION_EXCHANGE, name, err);
    return exchange;
}

bool super_stream_partitions(const struct vhost *vhost, struct bytes name, struct ring *streams, struct error *err)
{
    const struct exchange *exchange = find_exchange(vhost, name, err);
    if (!exchange)
        return false;
    struct ring partitions = partitions_of(exchange);
    for (size_t i = 0; i < partitions.count; i++) {
        const struct partition *partition = ring_at(&partitions, i);
        RING_PUSH(streams, struct declared_queue *) = declared_queue_at(partition->binding->spec.destination);
    }
    ring_free(&partitions);
    return true;
}

bool super_stream_route(struct vhost *vhost, struct bytes name, struct bytes routing_key, struct ring *streams,
                        struct error *err)
{
    struct exchange *exchange = find_exchange(vhost, name, err);
    if (!exchange)
        return false;
    /* No binding has such a key, and no message either. */
    if (routing_key.size > UINT8_MAX)
        return true;
    struct message *probe = message_create(
        &(struct message_parts){.exchange = name, .routing_key = routing_key, .properties = BYTES("\0\0")});
    router_route(&vhost->router, exchange, probe);
    for (size_t i = 0; i < vhost->router.queues.count; i++) {
        struct destination *destination = RING_AT(&vhost->router.queues, struct destination *, i);
        if (destination->is_stream)
            RING_PUSH(streams, struct declared_queue *) = declared_queue_at(destination);
    }
    message_release(probe);
    return true;
}

int64_t super_stream_index(const struct vhost *vhost, struct bytes name, const struct declared_queue *stream)
{
    struct ring streams = RING_OF(struct declared_queue *);
    struct error missing;
    int64_t index = -1;
    super_stream_partitions(vhost, name, &streams, &missing);
    for (uint32_t i = 0; i < streams.count && index < 0; i++)
        if (RING_AT(&streams, struct declared_queue *, i) == stream)
            index = i;
    ring_free(&streams);
    return index;
}

/* ---- Checks ---- */

/* This check and the next require the permissions that declaring and binding by hand would need. */
static bool check_exchange_access(const struct client *client, struct bytes name, struct error *err)
{
    return client_check_access(client, ACCESS_CONFIGURE, DESTINATION_EXCHANGE, name, err) &&
           client_check_access(client, ACCESS_READ, DESTINATION_EXCHANGE, name, err);
}

static bool check_partition_access(const struct client *client, struct bytes name, struct error *err)
{
    return client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name, err) &&
           client_check_access(client, ACCESS_WRITE, DESTINATION_QUEUE, name, err);
}

static bool check_counts(const struct super_stream_spec *spec, struct error *err)
{
    if (spec->partitions.count != spec->binding_keys.count)
        return error_set(err, ERROR_INVALID, "there are %u partitions, but %u binding keys", spec->partitions.count,
                         spec->binding_keys.count);
    /* Each partition stores a copy of the arguments. */
    if (spec->arguments.size > ARGUMENTS_SIZE_MAX)
        return error_set(err, ERROR_INVALID, "a super stream's arguments may take at most %d bytes",
                         ARGUMENTS_SIZE_MAX);
    return spec->partitions.count <= PARTITIONS_MAX ||
           error_set(err, ERROR_INVALID, "a super stream has at most %d partitions", PARTITIONS_MAX);
}

static bool take_partition_names(const struct client *client, const struct super_stream_spec *spec, struct name *names,
                                 struct error *err)
{
    for (size_t i = 0; i < spec->partitions.count; i++) {
        if (!stream_take_name("partition", RING_AT(&spec->partitions, struct bytes, i), &names[i], err) ||
            !check_partition_access(client, name_bytes(&names[i]), err))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (bytes_equal(name_bytes(&names[earlier]), name_bytes(&names[i])))
                return error_set(err, ERROR_INVALID, "partition '%.*s' is named twice",
                                 BYTES_ARGS(name_bytes(&names[i])));
    }
    return true;
}

/* ---- Creating and deleting ---- */

/* The commands of a new super stream, as they are gathered. */
struct super_stream_draft {
    struct client *client;
    struct bytes name;
    struct buffer queue_arguments, commands;
    struct placement_plan plan;
    size_t stream_count;
};

static bool add_exchange(struct super_stream_draft *draft, bool by_hash, struct error *err)
{
    struct buffer arguments = {0};
    struct error never;
    table_add_boolean(&arguments, SUPER_STREAM_KEY, true);
    struct exchange_spec spec = {.name = draft->name,
                                 .type = exchange_type_find(by_hash ? SUPER_STREAM_KEY : BYTES("direct"), &never),
                                 .durable = true,
                                 .arguments = buffer_bytes(&arguments)};
    struct command command = describe_exchange(draft->client->vhost, &spec);
    command_encode(&command, &draft->commands);
    bool ok = node_limits_check_exchange(draft->client->broker, &spec, 0, err);
    buffer_free(&arguments);
    return ok;
}

static bool add_stream(struct super_stream_draft *draft, struct bytes name, struct error *err)
{
    struct vhost *vhost = draft->client->vhost;
    struct queue_spec spec = {
        .name = name, .type = QUEUE_STREAM, .durable = true, .arguments = buffer_bytes(&draft->queue_arguments)};
    if (!broker_check_new_queue(vhost->broker, &vhost->policies, &spec,
                                vhost_label(vhost, DESTINATION_QUEUE, name).text, draft->stream_count++, err))
        return false;
    struct buffer place = {0};
    struct placement placement = placement_choose(vhost->broker, &vhost->policies, &spec, &draft->plan);
    struct command command = describe_queue(vhost, &spec, placement, &place);
    command_encode(&command, &draft->commands);
    buffer_free(&place);
    return true;
}

static bool add_binding(struct super_stream_draft *draft, struct bytes stream, struct bytes key, size_t order,
                        struct error *err)
{
    if (key.size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "binding key is longer than %d bytes", UINT8_MAX);
    struct buffer arguments = {0};
    table_add_u64(&arguments, PARTITION_ORDER_KEY, FIELD_INT64, order);
    struct command command = {.kind = COMMAND_BIND,
                              .flags = FLAG_QUEUE_BY_NAME,
                              .vhost = draft->client->vhost->name,
                              .binding.source = draft->name,
                              .binding.destination = stream,
                              .binding.key = key,
                              .binding.arguments = buffer_bytes(&arguments)};
    command_encode(&command, &draft->commands);
    buffer_free(&arguments);
    return true;
}

/* Unless told otherwise, the partitions' leaders are spread over the nodes. */
static void complete_arguments(struct buffer *out, struct bytes given)
{
    struct buffer defaults = {0};
    struct error never;
    settings_add_queue_type(&defaults, QUEUE_STREAM);
    settings_add_stream_argument(&defaults, BYTES("queue-leader-locator"), BYTES("balanced"), &never);
    table_add_merged(out, buffer_bytes(&defaults), given);
    buffer_free(&defaults);
}

static void submit_bundle(struct client *client, const struct buffer *commands, struct request *request)
{
    struct command bundle = {.kind = COMMAND_BUNDLE, .vhost = client->vhost->name, .bundle = buffer_bytes(commands)};
    client_submit(client, bundle, request);
}

bool broker_create_super_stream(struct client *client, const struct super_stream_spec *spec, struct request *request)
{
    struct error *err = &request->err;
    struct name name;
    if (!stream_take_name("super stream", spec->name, &name, err) ||
        !check_exchange_access(client, name_bytes(&name), err) || !check_counts(spec, err))
        return false;
    struct super_stream_draft draft = {.client = client, .name = name_bytes(&name)};
    struct name *names = xcalloc(spec->partitions.count + 1, sizeof *names);
    complete_arguments(&draft.queue_arguments, spec->arguments);
    bool ok = add_exchange(&draft, spec->by_hash, err) && take_partition_names(client, spec, names, err);
    for (size_t i = 0; ok && i < spec->partitions.count; i++)
        ok = add_stream(&draft, name_bytes(&names[i]), err) &&
             add_binding(&draft, name_bytes(&names[i]), RING_AT(&spec->binding_keys, struct bytes, i), i, err);
    if (ok && topology_admit(client->broker->topology, request))
        submit_bundle(client, &draft.commands, request);
    buffer_free(&draft.queue_arguments);
    buffer_free(&draft.commands);
    free(names);
    return ok;
}

bool broker_delete_super_stream(struct client *client, struct bytes name, struct request *request)
{
    struct error *err = &request->err;
    struct ring streams = RING_OF(struct declared_queue *);
    if (!check_exchange_access(client, name, err))
        return false;
    if (name.size == 0 || bytes_start_with(name, RESERVED_PREFIX))
        return error_set(err, ERROR_NOT_FOUND, "%s is no super stream",
                         vhost_label(client->vhost, DESTINATION_EXCHANGE, name).text);
    bool ok = super_stream_partitions(client->vhost, name, &streams, err);
    struct buffer commands = {0};
    command_encode(&(struct command){.kind = COMMAND_DELETE_EXCHANGE, .exchange.name = name}, &commands);
    for (size_t i = 0; ok && i < streams.count; i++) {
        const struct queue_identity *stream = &RING_AT(&streams, struct declared_queue *, i)->identity;
        ok = check_partition_access(client, stream->spec.name, err);
        command_encode(&(struct command){.kind = COMMAND_DELETE_QUEUE, .deletion.queue_id = stream->id}, &commands);
    }
    if (ok)
        submit_bundle(client, &commands, request);
    buffer_free(&commands);
    ring_free(&streams);
    return ok;
}
