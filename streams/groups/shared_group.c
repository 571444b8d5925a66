#include "streams/groups/shared_group.h"

#include "core/message/table.h"
#include "queues/engine/engine.h"
#include "streams/groups/consumer_group.h"
#include "streams/groups/shared_state.h"
#include "streams/read/message_iterator.h"
#include "streams/read/stream_source.h"

/* What a consumer's arguments can set. */
static const enum setting group_settings[] = {
    SETTING_DELIVERY_LIMIT,
    SETTING_DEAD_LETTER_EXCHANGE,
    SETTING_DEAD_LETTER_ROUTING_KEY,
    SETTING_DEAD_LETTER_STRATEGY,
    SETTING_RETRY_TYPE,
    SETTING_RETRY_MIN,
    SETTING_RETRY_MAX,
    SETTING_RETRY_MULTIPLIER,
    SETTING_VISIBILITY_TIMEOUT,
    SETTING_ISOLATE_FAILURES,
};

struct shared_group {
    struct stream *stream;
    struct hash_link by_name; /* Its key is the name. */
    struct queue_identity identity;
    struct settings settings;
    struct borrowed_log log;
    struct list members;
    uint32_t member_count; /* Without the members that are cancelled. */

    /* The engine is NULL until the group's start has been found, and all changes of its queue state have committed. */
    struct queue *engine;
    struct request ready;
    struct cursor start_lookup;

    uint64_t skipped; /* For the header of the next delivery. */
};

/* Connects a consumer to its group's engine, which is replaced at each seek. */
struct shared_member {
    struct attachment attachment;
    struct shared_group *group;
    struct list in_group;
    struct consumer inner;
    uint64_t base, next_id; /* A delivery's id is the engine's plus `base`. */
    bool inherits;          /* May hold deliveries of an earlier engine, which this one does not count. */
    bool started;
    struct request_slot drain; /* While there is no engine to ask. */
};

static struct shared_group *find(const struct stream *stream, struct bytes name)
{
    return HASH_FIND(&stream->shared_groups, name, struct shared_group, by_name);
}

/* ---- Members ---- */

static bool has_room(struct consumer *inner)
{
    const struct shared_member *member = CONTAINER_OF(inner, struct shared_member, inner);
    struct consumer *consumer = member->attachment.consumer;
    return (!member->inherits || consumer->credit > 0) && consumer_has_room(consumer);
}

static void deliver(struct consumer *inner, const struct delivery *given)
{
    struct shared_member *member = CONTAINER_OF(inner, struct shared_member, inner);
    struct shared_group *group = member->group;
    struct consumer *consumer = member->attachment.consumer;
    struct buffer headers = {0};
    if (group->skipped)
        table_add_u64(&headers, SKIPPED_KEY, FIELD_INT64, group->skipped);
    if (consumer->partition)
        table_add_string(&headers, PARTITION_KEY, group->identity.spec.name);
    group->skipped = 0;
    struct delivery delivery = *given;
    delivery.id = member->next_id++;
    delivery.message =
        headers.size ? message_with_headers(given->message, buffer_bytes(&headers)) : message_hold(given->message);
    consumer_deliver(consumer, &delivery);
    message_release(delivery.message);
    buffer_free(&headers);
}

/* Without a cause, the engine is being closed. */
static void dropped(struct consumer *inner, const struct error *cause)
{
    if (cause)
        attachment_drop(&CONTAINER_OF(inner, struct shared_member, inner)->attachment, cause);
}

static void resume(struct consumer *consumer)
{
    struct shared_member *member = consumer->state;
    member->started = true;
    if (consumer->options.grants_credit)
        member->inner.credit = consumer->credit;
    queue_resume(&member->inner);
}

static void drain(struct consumer *consumer, struct request *request)
{
    struct shared_member *member = consumer->state;
    request_slot_complete(&member->drain, stream_loop(member->group->stream), NULL);
    if (member->inner.queue)
        queue_await_drained(&member->inner, request);
    else
        request_slot_put(&member->drain, request);
}

static void enter_engine(struct shared_member *member)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    struct error never;
    member->base = member->next_id;
    const struct consumer *outer = member->attachment.consumer;
    /* Under a visibility timeout, a consumer need never settle. */
    member->inherits = outer->credit < outer->options.prefetch &&
                       !settings_have(member->group->identity.settings, SETTING_VISIBILITY_TIMEOUT);
    member->inner =
        (struct consumer){.ops = &ops, .options = outer->options, .is_timeout_paused = outer->is_timeout_paused};
    queue_attach(member->group->engine, &member->inner, BYTES(""), &never);
    if (member->started)
        resume(member->attachment.consumer);
    if (member->drain.request)
        queue_await_drained(&member->inner, request_slot_take(&member->drain));
}

/* Settling a delivery from before a seek only renews credit. */
static void settle(struct consumer *consumer, const struct settlement *given)
{
    struct shared_member *member = consumer->state;
    struct settlement settlement = *given;
    uint64_t first_id = MAX(given->first_id, member->base), end = given->first_id + given->count;
    settlement.first_id = first_id - member->base;
    settlement.count = end - MIN(first_id, end);
    consumer_renew_credit(consumer, given->count);
    queue_settle(&member->inner, &settlement);
}

static void pause_timeout(struct consumer *consumer)
{
    struct shared_member *member = consumer->state;
    queue_pause_timeout(&member->inner, consumer->is_timeout_paused);
}

static void cancel(struct consumer *consumer)
{
    struct shared_member *member = consumer->state;
    member->group->stream->consumer_count--;
    member->group->member_count--;
    queue_cancel(&member->inner);
}

static void detach(struct consumer *consumer)
{
    struct shared_member *member = consumer->state;
    list_remove(&member->attachment.in_stream);
    request_slot_complete(&member->drain, stream_loop(member->group->stream), NULL);
    member->inner.exit = consumer->exit;
    queue_detach(&member->inner);
    list_remove(&member->in_group);
    free(member);
}

static void add_member(struct shared_group *group, struct consumer *consumer)
{
    static const struct attachment_ops ops = {
        settle, detach, .resume = resume, .drain = drain, .pause_timeout = pause_timeout, .cancel = cancel};
    struct shared_member *member = xmalloc(sizeof *member);
    *member = (struct shared_member){.group = group};
    attachment_init(&member->attachment, &ops, group->stream, consumer);
    list_add(&group->members, &member->in_group);
    group->member_count++;
    group->stream->consumer_count++;
    if (group->engine)
        enter_engine(member);
}

/* ---- The engine ---- */

static struct message_source *open_source(struct borrowed_log *log, struct task *wake)
{
    return stream_source_open(CONTAINER_OF(log, struct shared_group, log)->stream, wake);
}

/* Gaps left by compaction are no loss. Unread messages are reported when retention removes them. */
static void note_missed(struct borrowed_log *log, struct range offsets, bool was_read)
{
    struct shared_group *group = CONTAINER_OF(log, struct shared_group, log);
    uint64_t end = MIN(offsets.end, group->stream->first_offset);
    group->skipped += end - MIN(offsets.first, end);
    if (was_read && offsets.first < end)
        group_report_skipped(group->stream, group->by_name.key, end - offsets.first);
}

static void start_engine(struct task *task)
{
    struct shared_group *group = CONTAINER_OF(task, struct shared_group, ready.done);
    struct stream *stream = group->stream;
    /* From here on the group's position follows from its queue state. */
    tracking_remove(&stream->proposed[TRACKED_POSITION], group->by_name.key);
    struct queue_state *queue_state = &shared_state_find(stream, group->by_name.key)->queue_state;
    queue_state_extend(queue_state, stream_committed_end(stream));
    group->skipped = 0;
    group->engine =
        engine_open_borrowing(stream->queue.host, &group->identity, &stream->appender, queue_state, &group->log);
    LIST_EACH (member, &group->members, struct shared_member, in_group)
        if (!member->attachment.consumer->is_cancelled)
            enter_engine(member);
}

static void await_queue_state(struct shared_group *group)
{
    group->ready.done.run = start_engine;
    appender_await_request(&group->stream->appender, &group->ready);
}

static void stop_engine(struct shared_group *group)
{
    if (group->engine)
        group->engine->ops->close(group->engine, false);
    group->engine = NULL;
    cursor_close(&group->start_lookup);
}

static void reset_at(struct shared_group *group, uint64_t offset)
{
    stop_engine(group);
    shared_state_propose(group->stream, group->by_name.key, group->identity.spec.arguments, offset);
    await_queue_state(group);
}

static void destroy(struct shared_group *group, const struct error *cause)
{
    stop_engine(group);
    LIST_EACH (member, &group->members, struct shared_member, in_group)
        attachment_drop(&member->attachment, cause);
    hash_remove(&group->stream->shared_groups, &group->by_name);
    bytes_free(group->by_name.key);
    bytes_free(group->identity.spec.arguments);
    bytes_free(group->log.prefix);
    free((char *)group->identity.label);
    free(group);
}

/* A group that has a position, from a seek or from other members, begins there. */
static void begin_at(struct shared_group *group, struct stream_start start)
{
    reset_at(group, group_resolve_start(group->stream, group->by_name.key, start).value);
}

static void find_time(struct task *task)
{
    struct shared_group *group = CONTAINER_OF(task, struct shared_group, ready.done);
    struct chunk chunk;
    enum log_read result = cursor_read(&group->start_lookup, &chunk);
    if (result == LOG_READ_DAMAGED) {
        struct error err;
        queue_describe_fault(&group->stream->queue, group->start_lookup.log.fault, &err);
        destroy(group, &err);
    } else if (result != LOG_READ_WAIT) {
        begin_at(group, (struct stream_start){START_OFFSET, group->start_lookup.target.value});
    }
}

static void resolve_start(struct shared_group *group, struct stream_start start)
{
    struct entry_target target = cursor_target(group->stream, start);
    const struct shared_state *state = shared_state_find(group->stream, group->by_name.key);
    uint64_t end = group->stream->appender.offsets.end;
    /* An older release could leave a queue state that begins past the end. */
    if (state && state->queue_state.end > end) {
        reset_at(group, end);
    } else if (state) {
        await_queue_state(group);
    } else if (target.key == TARGET_OFFSET) {
        begin_at(group, (struct stream_start){START_OFFSET, target.value});
    } else {
        cursor_seek(&group->start_lookup, start);
        loop_defer(stream_loop(group->stream), &group->ready.done);
    }
}

/* ---- Joining ---- */

/* Takes over the identity's arguments and label. */
static struct shared_group *create(struct stream *stream, struct bytes name, const struct queue_identity *identity)
{
    struct shared_group *group = xmalloc(sizeof *group);
    struct buffer prefix = {0};
    shared_state_add_prefix(&prefix, name);
    *group = (struct shared_group){.stream = stream,
                                   .identity = *identity,
                                   .log = {buffer_bytes(&prefix), open_source, note_missed},
                                   .ready.done.run = find_time};
    settings_resolve(&group->settings, &group->identity.spec);
    group->identity.settings = &group->settings;
    list_init(&group->members);
    cursor_init(&group->start_lookup, stream, &group->ready.done);
    hash_add(&stream->shared_groups, &group->by_name, bytes_copy(name));
    return group;
}

/* The caller frees its arguments and its label. */
static struct queue_identity identity_for(const struct stream *stream, struct bytes name, struct bytes arguments)
{
    const struct queue_identity *own = stream->queue.identity;
    struct buffer chosen = {0};
    struct field field;
    for (size_t i = 0; i < LENGTH(group_settings); i++)
        if (table_find(arguments, settings_argument(group_settings[i]), &field))
            table_add(&chosen, settings_argument(group_settings[i]), field);
    /* A group has no length limit, but at-least-once dead-lettering is in force only with this. */
    table_add_string(&chosen, settings_argument(SETTING_OVERFLOW), BYTES("reject-publish"));
    return (struct queue_identity){
        .spec = {.name = own->spec.name, .type = QUEUE_QUORUM, .durable = true, .arguments = buffer_bytes(&chosen)},
        .id = own->id,
        .label = xformat("group '%.*s' of %s", BYTES_ARGS(name), own->label),
    };
}

static bool check_member(const struct stream *stream, struct bytes name, const struct queue_identity *wanted,
                         struct error *err)
{
    const struct shared_group *group = find(stream, name);
    const struct shared_state *state = shared_state_find(stream, name);
    if (!settings_check_declare(&wanted->spec, wanted->label, err))
        return false;
    if (consumer_group_find(stream, name))
        return error_set(err, ERROR_INVALID, "%s has members that do not share it", wanted->label);
    if (group || state) {
        struct queue_spec current = wanted->spec;
        current.arguments = group ? group->identity.spec.arguments : state->arguments;
        return settings_check_redeclare(&current, &wanted->spec, wanted->label, err);
    }
    if (MAX(stream->shared_states.count, stream->shared_groups.count) >= SHARED_GROUPS_MAX)
        return error_set(err, ERROR_INVALID, "%s has %d shared groups, which is the limit; delete one first",
                         stream->queue.identity->label, SHARED_GROUPS_MAX);
    return group_check_room(stream, name, err);
}

bool shared_group_attach(struct stream *stream, struct consumer *consumer, struct bytes name, struct bytes arguments,
                         struct stream_start start, struct error *err)
{
    const struct bytes filters[] = {FILTER_KEY, SQL_FILTER_KEY, PROPERTIES_FILTER_KEY, APPLICATION_FILTER_KEY};
    for (size_t i = 0; i < LENGTH(filters); i++)
        if (table_find(arguments, filters[i], &(struct field){0}))
            return error_set(err, ERROR_INVALID, "invalid arg '%.*s' for %s: a shared group takes no filter",
                             BYTES_ARGS(filters[i]), stream->queue.identity->label);
    struct queue_identity identity = identity_for(stream, name, arguments);
    struct shared_group *group = find(stream, name);
    bool ok = check_member(stream, name, &identity, err);
    if (ok && !group) {
        group = create(stream, name, &identity);
        resolve_start(group, start);
    } else {
        bytes_free(identity.spec.arguments);
        free((char *)identity.label);
    }
    if (ok)
        add_member(group, consumer);
    consumer->start = UINT64_MAX;
    return ok;
}

/* ---- For the operator ---- */

bool shared_group_exists(const struct stream *stream, struct bytes name)
{
    return find(stream, name) || shared_state_find(stream, name);
}

uint32_t shared_group_count_members(const struct stream *stream, struct bytes name)
{
    const struct shared_group *group = find(stream, name);
    return group ? group->member_count : 0;
}

uint64_t shared_group_count_unread(const struct stream *stream, struct bytes name, struct range offsets)
{
    const struct shared_group *group = find(stream, name);
    const struct shared_state *state = shared_state_find(stream, name);
    offsets.first = MIN(MAX(offsets.first, group && group->engine ? engine_read_end(group->engine) : 0), offsets.end);
    return offsets.end - offsets.first - (state ? ranges_overlap(&state->queue_state.levels[0].settled, offsets) : 0);
}

void shared_group_move(struct stream *stream, struct bytes name, uint64_t offset)
{
    struct shared_group *group = find(stream, name);
    const struct shared_state *state = shared_state_find(stream, name);
    if (group)
        reset_at(group, offset);
    else if (state)
        shared_state_propose(stream, name, state->arguments, offset);
}

void shared_group_forget(struct stream *stream, struct bytes name, const struct error *cause)
{
    if (!shared_group_exists(stream, name))
        return;
    struct shared_group *group = find(stream, name);
    if (group)
        destroy(group, cause);
    shared_state_propose_removal(stream, name);
}

/* ---- For the stream ---- */

uint64_t shared_groups_count_unacked(const struct stream *stream)
{
    uint64_t count = 0;
    HASH_EACH (group, &stream->shared_groups, struct shared_group, by_name)
        count += group->engine ? queue_count(group->engine).unacked : 0;
    return count;
}

void shared_groups_note_commit(struct stream *stream)
{
    HASH_EACH (group, &stream->shared_groups, struct shared_group, by_name)
        if (group->engine)
            engine_note_commit(group->engine, stream_committed_end(stream));
}

void shared_groups_log_settled(struct stream *stream)
{
    HASH_EACH (group, &stream->shared_groups, struct shared_group, by_name)
        if (group->engine)
            engine_log_settled(group->engine);
}

void shared_groups_stop(struct stream *stream)
{
    HASH_EACH (group, &stream->shared_groups, struct shared_group, by_name)
        if (group->engine)
            group->engine->ops->stop(group->engine);
}

void shared_groups_close(struct stream *stream)
{
    HASH_EACH (group, &stream->shared_groups, struct shared_group, by_name)
        destroy(group, NULL);
}
