/* What putting a policy would delete. Each queue whose settings it would decide is asked in turn, wherever it is. */
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "streams/stream.h"

struct dry_run {
    struct api_call *call;
    struct policy *policy;
    enum policy_kind kind;
    struct ring ids; /* The ids of the queues that remain. */
    struct query query;
    bool is_asking; /* The query is for the first of those queues. */
    json_t *streams, *queues;
    uint64_t messages, bytes;
};

static void destroy(void *state)
{
    struct dry_run *run = state;
    query_reset(&run->query);
    policy_free(run->policy);
    ring_free(&run->ids);
    json_decref(run->streams);
    json_decref(run->queues);
}

/* Gives the settings that the queue would have, and returns whether its policy would change. */
static bool predict_settings(const struct dry_run *run, const struct declared_queue *queue, struct settings *settings)
{
    const struct queue_spec *spec = &queue->identity.spec;
    struct policy_match match = queue->policies;
    match.policies[run->kind] = policies_match_with(&queue->vhost->policies, run->kind, run->policy, spec);
    policy_match_resolve(&match, spec, queue->structure, settings);
    return match.policies[run->kind] != queue->policies.policies[run->kind];
}

static void ask(struct dry_run *run, struct queue *queue, const struct settings *settings)
{
    run->is_asking = true;
    if (queue->identity->spec.type != QUEUE_STREAM) {
        queue_catch_up(queue, &run->query.request);
        return;
    }
    struct retention_limits limits = retention_limits_of(settings);
    run->query.kind = QUERY_RETENTION;
    buffer_add_varint(&run->query.question, limits.age);
    buffer_add_varint(&run->query.question, limits.size);
    buffer_add_u8(&run->query.question, limits.holds);
    queue_ask(queue, &run->query);
}

static void add_loss(struct dry_run *run, json_t *row, uint64_t messages, uint64_t bytes)
{
    document_set_count(row, "messages", messages);
    document_set_count(row, "bytes", bytes);
    run->messages += messages;
    run->bytes += bytes;
}

static void describe_stream(struct dry_run *run, json_t *row, const struct settings *settings)
{
    struct scanner in = scanner_of(buffer_bytes(&run->query.answer));
    uint64_t messages = scan_varint(&in);
    add_loss(run, row, messages, scan_varint(&in));
    json_t *groups = json_array();
    while (in.rest.size) {
        json_t *group = json_pack("{so}", "name", document_text(scan_short(&in)));
        document_set_count(group, "unread", scan_varint(&in));
        json_array_append_new(groups, group);
    }
    json_object_set_new(row, "groups", groups);
    document_set_flag(row, "compacts", settings_have(settings, SETTING_COMPACTION_HEADER));
}

static uint64_t excess(uint64_t amount, const struct settings *settings, enum setting limit)
{
    return amount - MIN(amount, (uint64_t)settings_integer(settings, limit, INT64_MAX));
}

/* Only the sum of the sizes is known, so each message is taken to have their mean. */
static void describe_queue(struct dry_run *run, json_t *row, struct queue *queue, const struct settings *settings)
{
    struct queue_counts counts = queue_count(queue);
    uint64_t mean = counts.ready ? MAX(counts.ready_size / counts.ready, 1) : 1;
    uint64_t by_size = (excess(counts.ready_size, settings, SETTING_MAX_LENGTH_BYTES) + mean - 1) / mean;
    uint64_t messages = MIN(MAX(excess(counts.ready, settings, SETTING_MAX_LENGTH), by_size), counts.ready);
    if (settings_integer(settings, SETTING_OVERFLOW, OVERFLOW_DROP_HEAD) != OVERFLOW_DROP_HEAD)
        messages = 0;
    add_loss(run, row, messages, MIN(messages * mean, counts.ready_size));
    document_set_flag(row, "dead_letters", settings_have(settings, SETTING_DEAD_LETTER_EXCHANGE));
    document_set_flag(row, "expires",
                      settings_have(settings, SETTING_MESSAGE_TTL) || settings_have(settings, SETTING_EXPIRES));
}

static void add_row(struct dry_run *run, const struct declared_queue *queue, const struct settings *settings)
{
    bool is_stream = queue->identity.spec.type == QUEUE_STREAM;
    json_t *row = json_pack("{so}", "name", document_text(queue->identity.spec.name));
    if (request_failed(&run->query.request))
        document_set_string(row, "error", run->query.request.err.text);
    else if (is_stream)
        describe_stream(run, row, settings);
    else
        describe_queue(run, row, queue->handle, settings);
    json_array_append_new(is_stream ? run->streams : run->queues, row);
}

static enum job_status step(struct api_call *call)
{
    struct dry_run *run = call->state;
    if (run->ids.count == 0) {
        json_t *report = json_pack("{sb sO sO}", "dry_run", true, "streams", run->streams, "queues", run->queues);
        document_set_count(report, "messages", run->messages);
        document_set_count(report, "bytes", run->bytes);
        api_reply(call, STATUS_OK, report);
        return JOB_FREED;
    }
    const struct declared_queue *queue = declared_queue_by_id(call->broker, RING_AT(&run->ids, uint64_t, 0));
    struct settings settings;
    bool affected = queue && queue->handle && predict_settings(run, queue, &settings);
    if (affected && !run->is_asking) {
        ask(run, queue->handle, &settings);
        return JOB_WAIT;
    }
    if (affected)
        add_row(run, queue, &settings);
    run->is_asking = false;
    query_reset(&run->query);
    ring_pop(&run->ids);
    return JOB_AGAIN;
}

static void on_answer(struct task *task)
{
    job_wake(&CONTAINER_OF(task, struct dry_run, query.request.done)->call->job);
}

void api_try_policy(struct api_call *call, struct policy_names names, const struct policy_spec *spec)
{
    call->view.uses_pattern = true;
    struct buffer space = {0};
    struct command command;
    struct error *err = &call->request.err;
    struct policy *policy = admin_prepare_policy(call->broker, names, spec, &space, &command, err)
                                ? policy_create(names.kind, names.name, command.policy.description, err)
                                : NULL;
    buffer_free(&space);
    if (!policy) {
        api_refuse(call);
        return;
    }
    struct dry_run *run = api_attach(call, sizeof *run, destroy);
    *run = (struct dry_run){.call = call,
                            .policy = policy,
                            .kind = names.kind,
                            .ids = RING_OF(uint64_t),
                            .query.request.done.run = on_answer,
                            .streams = json_array(),
                            .queues = json_array()};
    call->step = step;
    call->changes_state = false;
    HASH_EACH (queue, &vhost_find(call->broker, names.vhost)->queues, struct declared_queue, by_name)
        RING_PUSH(&run->ids, uint64_t) = queue->identity.id;
    api_produce(call);
}
