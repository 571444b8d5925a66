/* What an operator does about stuck messages: peek, list and resume paused groups, and redrive. */
#include "broker/jobs/redrive.h"
#include "broker/ops/operations.h"
#include "broker/remote/remote.h"
#include "mgmt/api/message_row.h"
#include "mgmt/api/queue_query.h"
#include "mgmt/http/routes.h"

/* The most rows that a get can return. */
enum { PEEK_COUNT_MAX = 32768 };

bool api_require_queue(struct api_call *call)
{
    if (api_queue(call))
        return true;
    api_reply_error(call, STATUS_NOT_FOUND, "not_found", "queue_not_found");
    return false;
}

static void ask(struct api_call *call, struct query *query, api_handler *then)
{
    api_await(call,
              !call->in.failed && broker_ask_queue(&call->client, api_part(call, PART_QUEUE), query, call->in.err),
              STATUS_NO_CONTENT, then);
}

/* An older node would take a redrive of the parked messages for one of the ready ones. */
static bool read_parked(struct api_call *call)
{
    struct fields *in = &call->in;
    bool parked = fields_boolean(in, "parked", false);
    if (parked && !in->failed)
        in->failed = !settings_check_version(BYTES("parked"), FEATURE_VERSION_2,
                                             broker_cluster(call->broker)->mesh.feature_version, in->err);
    return parked;
}

/* ---- Peek ---- */

static void reply_with_messages(struct api_call *call)
{
    struct message_row_format format = message_row_read_format(&call->in);
    json_t *rows = json_array();
    for (struct scanner in = scanner_of(buffer_bytes(&api_query(call)->answer)); in.rest.size;) {
        struct delivery delivery = {.remaining = scan_varint(&in)};
        delivery.redelivered = scan_u8(&in);
        if ((delivery.message = remote_scan_message(&in)))
            json_array_append_new(rows, message_row(&delivery, format));
        message_release(delivery.message);
    }
    api_reply(call, STATUS_OK, rows);
}

void api_peek(struct api_call *call)
{
    if (!api_require_queue(call))
        return;
    uint64_t offset = fields_count(&call->in, "offset", 0), count = fields_count(&call->in, "count", 1);
    message_row_read_format(&call->in); /* To refuse a bad one now. */
    struct query *query = api_begin_query(call, read_parked(call) ? QUERY_PEEK_PARKED : QUERY_PEEK);
    buffer_add_varint(&query->question, offset);
    buffer_add_varint(&query->question, MIN(count, PEEK_COUNT_MAX));
    ask(call, query, reply_with_messages);
}

/* ---- Message groups ---- */

static void reply_with_groups(struct api_call *call)
{
    json_t *rows = json_array();
    for (struct scanner in = scanner_of(buffer_bytes(&api_query(call)->answer)); in.rest.size;) {
        json_t *row = json_object();
        document_set_text(row, "group", scan_short(&in));
        document_set_count(row, "messages", scan_varint(&in));
        json_array_append_new(rows, row);
    }
    api_reply(call, STATUS_OK, rows);
}

void api_list_paused_groups(struct api_call *call)
{
    if (api_require_queue(call))
        ask(call, api_begin_query(call, QUERY_PAUSED_GROUPS), reply_with_groups);
}

void api_resume_group(struct api_call *call)
{
    if (!api_require_queue(call))
        return;
    struct query *query = api_begin_query(call, QUERY_RESUME_GROUP);
    const json_t *group = fields_get(&call->in, "group");
    if (json_is_integer(group))
        buffer_format(&query->question, "%" JSON_INTEGER_FORMAT, json_integer_value(group));
    else
        buffer_add(&query->question, fields_string(&call->in, "group", FIELD_REQUIRED));
    ask(call, query, NULL);
}

/* ---- Redrive ---- */

static void end_redrive(void *state)
{
    redrive_end(*(struct redrive **)state);
}

static enum death_reason read_reason(struct fields *in)
{
    const char *names[DEATH_REASON_COUNT] = {0};
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++)
        names[reason - 1] = death_reason_name(reason);
    return fields_get(in, "reason") ? (enum death_reason)(fields_word(in, "reason", names) + 1) : DEATH_NONE;
}

static void reply_with_moved(struct api_call *call)
{
    api_reply(call, STATUS_OK, json_pack("{sI}", "moved", (json_int_t)call->request.count));
}

void api_redrive(struct api_call *call)
{
    if (!api_require_queue(call))
        return;
    struct redrive **redrive = api_attach(call, sizeof *redrive, end_redrive);
    struct redrive_selection selection = {.count = fields_count(&call->in, "count", INT64_MAX)};
    selection.reason = read_reason(&call->in);
    selection.origin = fields_name(&call->in, "queue", "");
    selection.parked = read_parked(call);
    if (!call->in.failed)
        *redrive = redrive_start(&call->client, api_part(call, PART_QUEUE), selection, &call->request);
    api_await(call, *redrive, STATUS_OK, reply_with_moved);
}
