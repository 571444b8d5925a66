#include "broker/ops/stream_access.h"

#include "broker/auth/access.h"
#include "broker/model/state.h"
#include "broker/ops/operations.h"
#include "broker/ops/super_stream.h"
#include "core/message/table.h"
#include "streams/groups/consumer_group.h"

struct declared_queue *stream_find(const struct vhost *vhost, struct bytes name)
{
    struct declared_queue *queue = declared_queue_find(vhost, name);
    return queue && queue->identity.spec.type == QUEUE_STREAM ? queue : NULL;
}

bool stream_take_name(const char *kind, struct bytes text, struct name *name, struct error *err)
{
    if (text.size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "the name of a %s has at most %d bytes", kind, UINT8_MAX);
    *name = name_clean(text);
    struct bytes clean = name_bytes(name);
    if (clean.size == 0 || bytes_start_with(clean, RESERVED_PREFIX) || bytes_utf8_prefix(clean) != clean.size)
        return error_set(err, ERROR_INVALID, "'%.*s' cannot be the name of a %s", BYTES_ARGS(clean), kind);
    return true;
}

struct declared_queue *broker_use_stream(struct client *client, enum access access, struct bytes name,
                                         struct error *err)
{
    if (!client_check_access(client, access, DESTINATION_QUEUE, name, err))
        return NULL;
    struct declared_queue *stream = stream_find(client->vhost, name);
    if (!stream)
        vhost_lacks(client->vhost, DESTINATION_QUEUE, name, err);
    return stream;
}

static bool check_absent(const struct vhost *vhost, const struct queue_spec *spec, struct error *err)
{
    const struct declared_queue *present = declared_queue_find(vhost, spec->name);
    return !present || (settings_check_redeclare(&present->identity.spec, spec, present->identity.label, err) &&
                        error_set(err, ERROR_EXISTS, "%s already exists", present->identity.label));
}

bool broker_create_stream(struct client *client, struct bytes name, struct bytes arguments, struct request *request)
{
    struct error *err = &request->err;
    struct name clean, declared;
    if (!stream_take_name("stream", name, &clean, err) ||
        !client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name_bytes(&clean), err))
        return false;
    struct buffer typed = {0};
    settings_add_queue_type(&typed, QUEUE_STREAM);
    buffer_add(&typed, arguments);
    struct queue_spec spec = {
        .name = name_bytes(&clean), .type = QUEUE_STREAM, .durable = true, .arguments = buffer_bytes(&typed)};
    bool ok = check_absent(client->vhost, &spec, err) && broker_declare_queue(client, spec, &declared, request);
    buffer_free(&typed);
    return ok;
}

bool broker_delete_stream(struct client *client, struct bytes name, struct request *request)
{
    return broker_use_stream(client, ACCESS_CONFIGURE, name, &request->err) &&
           broker_delete_queue(client, name, (struct delete_conditions){0}, request);
}

/* Ranks follow the clock, so that a group's members have the same order in all partitions, whatever their nodes. */
uint64_t broker_next_rank(struct broker *broker)
{
    return broker->last_rank = MAX(broker->last_rank + 1, broker->loop->wall * 1024);
}

bool broker_join_stream_group(struct declared_queue *stream, struct consumer *consumer, struct group_names names,
                              struct error *err)
{
    if (names.group.size == 0 || names.group.size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "a single active consumer of %s needs a name of 1 to %d bytes",
                         stream->identity.label, UINT8_MAX);
    int64_t index = names.super_stream.size ? super_stream_index(stream->vhost, names.super_stream, stream) : -1;
    consumer->mode = CONSUMER_MEMBERSHIP;
    consumer->partition = (uint16_t)(index + 1);
    consumer->rank = broker_next_rank(stream->vhost->broker);
    struct buffer arguments = {0};
    table_add_string(&arguments, GROUP_KEY, names.group);
    bool ok = queue_attach(stream->handle, consumer, buffer_bytes(&arguments), err);
    buffer_free(&arguments);
    return ok;
}

bool broker_find_partitions(struct client *client, struct bytes name, struct bytes arguments, struct ring *streams)
{
    struct error missing;
    return table_string(arguments, GROUP_KEY).size && !declared_queue_find(client->vhost, name) &&
           super_stream_partitions(client->vhost, name, streams, &missing) && streams->count > 0;
}

bool broker_check_readable(struct client *client, const struct ring *streams, struct error *err)
{
    for (size_t i = 0; i < streams->count; i++)
        if (!broker_use_stream(client, ACCESS_READ, (RING_AT(streams, struct declared_queue *, i))->identity.spec.name,
                               err))
            return false;
    return true;
}
