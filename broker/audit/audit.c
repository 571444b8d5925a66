#include "broker/audit/audit.h"

#include "broker/audit/event_exchange.h"
#include "broker/model/state.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"
#include "core/message/table.h"

/* RabbitMQ's name for the broker itself. */
#define INTERNAL_USER BYTES("rmq-internal")
#define RECORDS_SIZE_MAX (4 * MIB)

/* Attributions pile up only while commands time out, because the node has no majority. */
enum { ATTRIBUTIONS_MAX = 256 * 1024 };

struct audited_call {
    struct query query;
    struct broker *broker;
    struct list in_audit;
    struct request_slot caller;
    struct principal *actor;
    struct audit_event event;
};

/* ---- Details ---- */

void audit_add_text(struct audit_event *event, const char *name, struct bytes text)
{
    table_add_string(&event->details, bytes_of(name), text);
}

void audit_add_count(struct audit_event *event, const char *name, uint64_t count)
{
    table_add_u64(&event->details, bytes_of(name), FIELD_INT64, count);
}

void audit_add_flag(struct audit_event *event, const char *name, bool flag)
{
    table_add_boolean(&event->details, bytes_of(name), flag);
}

void audit_add_table(struct audit_event *event, const char *name, struct bytes table)
{
    table_add(&event->details, bytes_of(name), (struct field){FIELD_TABLE, table});
}

void audit_add_names(struct audit_event *event, struct bytes vhost, struct bytes name)
{
    audit_add_text(event, "vhost", vhost);
    audit_add_text(event, "name", name);
}

/* ---- Emitting ---- */

/* Quotes are escaped, so that a name cannot pass for further details. */
static void format_quoted(struct buffer *out, struct bytes text)
{
    buffer_add_u8(out, '\'');
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\'' || text.data[i] == '\\' || text.data[i] == '\0')
            buffer_add_u8(out, '\\');
        buffer_add_u8(out, text.data[i] ? text.data[i] : '0');
    }
    buffer_add_u8(out, '\'');
}

/* NOLINTNEXTLINE(misc-no-recursion): a table is at most TABLE_DEPTH_MAX deep. */
static void format_entries(struct buffer *out, struct field container)
{
    struct scanner in = scanner_of(container.value);
    struct bytes key;
    const char *separator = "";
    for (struct field field; container_next(&in, container.type, &key, &field); separator = " ") {
        buffer_format(out, "%s%.*s%s", separator, BYTES_ARGS(key), container.type == FIELD_TABLE ? "=" : "");
        if (field.type == FIELD_TABLE || field.type == FIELD_ARRAY) {
            buffer_add_u8(out, '{');
            format_entries(out, field);
            buffer_add_u8(out, '}');
        } else if (field.type == FIELD_STRING) {
            format_quoted(out, field.value);
        } else {
            field_format(out, field);
        }
    }
}

static void write_to_log(const struct audit_record *record)
{
    struct buffer line = {0};
    buffer_format(&line, "audit: %s by ", record->key);
    format_quoted(&line, record->user);
    buffer_format(&line, " from %.*s: ", BYTES_ARGS(record->source));
    format_entries(&line, (struct field){FIELD_TABLE, record->details});
    logger_info("%.*s", BYTES_ARGS(buffer_bytes(&line)));
    buffer_free(&line);
}

static void forget_oldest(struct audit *audit)
{
    const struct audit_record *oldest = ring_first(&audit->records);
    audit->records_size -= oldest->details.size;
    bytes_free(oldest->user);
    bytes_free(oldest->source);
    bytes_free(oldest->details);
    ring_pop(&audit->records);
}

static void keep(struct broker *broker, const struct audit_event *event, struct bytes user, struct bytes source)
{
    struct audit *audit = broker->audit;
    while (audit->records.count == AUDIT_RECORDS_MAX || audit->records_size > RECORDS_SIZE_MAX)
        forget_oldest(audit);
    RING_PUSH(&audit->records, struct audit_record) =
        (struct audit_record){++audit->last_number, broker->loop->wall, event->key,
                              bytes_copy(user),     bytes_copy(source), bytes_copy(buffer_bytes(&event->details))};
    audit->records_size += event->details.size;
    write_to_log(ring_last(&audit->records));
}

void audit_emit(struct broker *broker, const struct principal *actor, struct audit_event *event)
{
    struct bytes user = actor ? actor->name : INTERNAL_USER, source = actor ? actor->source : BYTES("the broker");
    if (event->is_logged)
        keep(broker, event, user, source);
    if (audit_is_published(broker)) {
        audit_add_text(event, "user_who_performed_action", user);
        if (actor)
            audit_add_text(event, "action_source", source);
        event_exchange_publish(broker->audit->exchange, event);
    }
    buffer_free(&event->details);
}

bool audit_is_published(const struct broker *broker)
{
    return broker->audit->exchange != NULL;
}

const struct ring *audit_records(const struct broker *broker)
{
    return &broker->audit->records;
}

/* ---- Calls to queues ---- */

static void free_call(struct audited_call *call)
{
    query_reset(&call->query);
    request_slot_take(&call->caller);
    list_remove(&call->in_audit);
    principal_release(call->actor);
    buffer_free(&call->event.details);
    free(call);
}

/* ERROR_INVALID tells of a lost leader, which may have carried out the operation first. Other errors are refusals. */
static void end_call(struct task *task)
{
    struct audited_call *call = CONTAINER_OF(task, struct audited_call, query.request.done);
    const struct request *request = &call->query.request;
    if (request_failed(request))
        audit_add_text(&call->event, "error", bytes_of(request->err.text));
    else
        audit_add_count(&call->event, "messages", request->count);
    if (!request_failed(request) || request->err.code == ERROR_INVALID)
        audit_emit(call->broker, call->actor, &call->event);
    if (call->caller.request)
        call->caller.request->count = request->count;
    request_slot_complete(&call->caller, call->broker->loop, &request->err);
    free_call(call);
}

struct query *audit_begin_call(struct broker *broker, struct principal *actor, struct audit_event event,
                               struct request *caller)
{
    struct audited_call *call = xmalloc(sizeof *call);
    *call = (struct audited_call){
        .query.request.done.run = end_call, .broker = broker, .actor = principal_hold(actor), .event = event};
    request_slot_put(&call->caller, caller);
    list_add(&broker->audit->calls, &call->in_audit);
    return &call->query;
}

/* ---- Who submitted a command ---- */

static void drop_attribution(struct audit *audit)
{
    principal_release(RING_AT(&audit->attributions, struct attribution, 0).actor);
    ring_pop(&audit->attributions);
}

void audit_attribute(struct broker *broker, uint64_t first_sequence, struct principal *actor)
{
    struct audit *audit = broker->audit;
    struct range sequences = {first_sequence, broker->topology->submitted + 1};
    struct attribution *last = ring_last(&audit->attributions);
    if (!actor || sequences.first == sequences.end)
        return;
    if (last && last->actor == actor && last->sequences.end >= sequences.first) {
        last->sequences = (struct range){MIN(last->sequences.first, sequences.first), sequences.end};
        return;
    }
    if (audit->attributions.count == ATTRIBUTIONS_MAX)
        drop_attribution(audit);
    RING_PUSH(&audit->attributions, struct attribution) = (struct attribution){sequences, principal_hold(actor)};
}

const struct principal *audit_actor_of(struct broker *broker, uint64_t sequence)
{
    const struct attribution *first;
    while ((first = ring_first(&broker->audit->attributions)) && first->sequences.end <= sequence)
        drop_attribution(broker->audit);
    return first && first->sequences.first <= sequence ? first->actor : NULL;
}

/* ---- Opening and closing ---- */

void audit_init(struct broker *broker)
{
    *broker->audit =
        (struct audit){.records = RING_OF(struct audit_record), .attributions = RING_OF(struct attribution)};
    list_init(&broker->audit->calls);
}

void audit_free(struct broker *broker)
{
    struct audit *audit = broker->audit;
    event_exchange_stop(broker);
    LIST_EACH (call, &audit->calls, struct audited_call, in_audit)
        free_call(call);
    while (audit->records.count)
        forget_oldest(audit);
    while (audit->attributions.count)
        drop_attribution(audit);
    ring_free(&audit->records);
    ring_free(&audit->attributions);
}
