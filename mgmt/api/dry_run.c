#include "mgmt/api/dry_run.h"

#include "broker/ops/cluster_admin.h"
#include "mgmt/definitions/entity.h"
#include "streams/stream.h"

/* A vhost's policies as they would be. */
struct policy_plan {
    struct hash_link by_vhost;
    struct policies policies;
};

struct dry_run {
    struct api_call *call;
    struct hash_table plans;
    struct ring ids; /* The ids of the queues that remain. */
    struct query query;
    bool is_asking; /* The query is for the first of those queues. */
    json_t *report;
    uint64_t messages, bytes, at_risk;
};

/* What would apply to one queue. */
struct prediction {
    struct policy_match match;
    struct settings settings;
};

static void destroy(void *state)
{
    struct dry_run *run = state;
    query_reset(&run->query);
    HASH_EACH (plan, &run->plans, struct policy_plan, by_vhost) {
        policies_free(&plan->policies);
        free(plan);
    }
    hash_free(&run->plans);
    ring_free(&run->ids);
    json_decref(run->report);
}

/* ---- Planning ---- */

static void plan_policy(struct policy_plan *plan, enum policy_kind kind, struct bytes name, struct bytes description)
{
    struct policy *policy = policy_create(kind, name, description, &(struct error){0});
    if (policy)
        policies_add(&plan->policies, kind, policy);
}

static struct policy_plan *plan_for(struct dry_run *run, const struct vhost *vhost)
{
    struct policy_plan *plan = HASH_FIND(&run->plans, vhost->name, struct policy_plan, by_vhost);
    if (plan)
        return plan;
    plan = xcalloc(1, sizeof *plan);
    hash_add(&run->plans, &plan->by_vhost, api_copy(run->call, vhost->name));
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        HASH_EACH (policy, &vhost->policies.tables[kind], struct policy, by_name)
            plan_policy(plan, kind, policy->name, policy->description);
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name)
        RING_PUSH(&run->ids, uint64_t) = queue->identity.id;
    return plan;
}

void dry_run_plan(struct dry_run *run, struct policy_names names, const struct policy_spec *spec)
{
    /* A vhost that an import creates has no messages to lose. */
    const struct vhost *vhost = vhost_find(run->call->broker, names.vhost);
    if (!vhost)
        return;
    struct policy_plan *plan = plan_for(run, vhost);
    policy_free(policies_take(&plan->policies, names.kind, names.name));
    if (!spec)
        return;
    struct buffer description = {0};
    policy_describe(&description, spec);
    plan_policy(plan, names.kind, names.name, buffer_bytes(&description));
    buffer_free(&description);
}

static bool act_alike(const struct policy *a, const struct policy *b)
{
    return a && b ? bytes_equal(a->name, b->name) && bytes_equal(a->spec.definition, b->spec.definition) : a == b;
}

/* Returns whether the queue's policies would change. */
static bool predict(const struct dry_run *run, const struct declared_queue *queue, struct prediction *future)
{
    const struct policy_plan *plan = HASH_FIND(&run->plans, queue->vhost->name, struct policy_plan, by_vhost);
    const struct queue_spec *spec = &queue->identity.spec;
    future->match = policies_match(&plan->policies, spec->type, spec->name);
    policy_match_resolve(&future->match, spec, queue->structure, &future->settings);
    return !act_alike(future->match.policies[POLICY_PLAIN], queue->policies.policies[POLICY_PLAIN]) ||
           !act_alike(future->match.policies[POLICY_OPERATOR], queue->policies.policies[POLICY_OPERATOR]);
}

/* ---- Reporting ---- */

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

static bool leads_anywhere(const struct vhost *vhost, const struct exchange *exchange, struct bytes key)
{
    if (exchange->spec.name.size == 0)
        return key.data && declared_queue_find(vhost, key);
    return !list_empty(&exchange->bindings) || exchange->alternate.data;
}

static void add_dead_lettering(json_t *row, const struct vhost *vhost, const struct settings *settings)
{
    struct bytes name = settings_string(settings, SETTING_DEAD_LETTER_EXCHANGE);
    struct bytes key = settings_string(settings, SETTING_DEAD_LETTER_ROUTING_KEY);
    const struct exchange *exchange = name.data ? vhost_find_exchange(vhost, name) : NULL;
    document_set_flag(row, "dead_letters", exchange && leads_anywhere(vhost, exchange, key));
    if (!name.data)
        return;
    document_set_text(row, "dead_letter_exchange", name);
    document_set_flag(row, "dead_letter_exchange_exists", exchange != NULL);
}

/* Adds the time limit if it would be new or shorter, and returns whether it is. */
static bool add_time_limit(json_t *row, const char *key, enum setting limit, const struct declared_queue *queue,
                           const struct settings *settings)
{
    int64_t time = settings_integer(settings, limit, INT64_MAX);
    bool is_shorter = time < settings_integer(queue->identity.settings, limit, INT64_MAX);
    if (is_shorter)
        document_set_count(row, key, (uint64_t)time);
    return is_shorter;
}

/* Only the sum of the sizes is known, so each message is taken to have their mean. */
static void describe_queue(struct dry_run *run, json_t *row, const struct declared_queue *queue,
                           const struct settings *settings)
{
    struct queue_counts counts = queue_count(queue->handle);
    uint64_t mean = counts.ready ? MAX(counts.ready_size / counts.ready, 1) : 1;
    uint64_t by_size = (excess(counts.ready_size, settings, SETTING_MAX_LENGTH_BYTES) + mean - 1) / mean;
    uint64_t messages = MIN(MAX(excess(counts.ready, settings, SETTING_MAX_LENGTH), by_size), counts.ready);
    if (settings_integer(settings, SETTING_OVERFLOW, OVERFLOW_DROP_HEAD) != OVERFLOW_DROP_HEAD)
        messages = 0;
    add_loss(run, row, messages, MIN(messages * mean, counts.ready_size));
    add_dead_lettering(row, queue->vhost, settings);
    document_set_flag(row, "expires",
                      settings_have(settings, SETTING_MESSAGE_TTL) || settings_have(settings, SETTING_EXPIRES));
    uint64_t at_risk = 0;
    if (add_time_limit(row, "message_ttl", SETTING_MESSAGE_TTL, queue, settings))
        at_risk = counts.ready - messages;
    if (add_time_limit(row, "queue_expires", SETTING_EXPIRES, queue, settings))
        at_risk = counts.ready - messages + counts.unacked + counts.parked;
    document_set_count(row, "messages_at_risk", at_risk);
    run->at_risk += at_risk;
}

static void add_row(struct dry_run *run, const struct declared_queue *queue, const struct prediction *future)
{
    bool is_stream = queue->identity.spec.type == QUEUE_STREAM;
    json_t *row = json_pack("{so so so so}", "name", document_text(queue->identity.spec.name), "vhost",
                            document_text(queue->vhost->name), "before", policy_match_names(&queue->policies), "after",
                            policy_match_names(&future->match));
    if (request_failed(&run->query.request))
        document_set_string(row, "error", run->query.request.err.text);
    else if (is_stream)
        describe_stream(run, row, &future->settings);
    else
        describe_queue(run, row, queue, &future->settings);
    json_array_append_new(json_object_get(run->report, is_stream ? "streams" : "queues"), row);
}

static enum job_status step(struct api_call *call)
{
    struct dry_run *run = call->state;
    if (run->ids.count == 0) {
        document_set_count(run->report, "messages", run->messages);
        document_set_count(run->report, "bytes", run->bytes);
        document_set_count(run->report, "messages_at_risk", run->at_risk);
        api_reply(call, STATUS_OK, json_incref(run->report));
        return JOB_FREED;
    }
    const struct declared_queue *queue = declared_queue_by_id(call->broker, RING_AT(&run->ids, uint64_t, 0));
    struct prediction future;
    bool affected = queue && queue->handle && predict(run, queue, &future);
    /* Each such queue would hold the dry run up until its query timed out. */
    if (affected && !run->is_asking && cluster_lacks_nodes_for(call->broker, queue)) {
        error_format(&run->query.request.err, ERROR_UNAVAILABLE, "its node, or most of its members, are down");
    } else if (affected && !run->is_asking) {
        ask(run, queue->handle, &future.settings);
        return JOB_WAIT;
    }
    if (affected)
        add_row(run, queue, &future);
    run->is_asking = false;
    query_reset(&run->query);
    ring_pop(&run->ids);
    return JOB_AGAIN;
}

static void on_answer(struct task *task)
{
    job_wake(&CONTAINER_OF(task, struct dry_run, query.request.done)->call->job);
}

bool dry_run_begin(struct api_call *call, struct dry_run **run)
{
    struct bytes value = api_parameter(call, "dry_run");
    *run = NULL;
    if (!value.data || bytes_equal(value, BYTES("false")))
        return true;
    if (!bytes_equal(value, BYTES("true"))) {
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "'dry_run' must be true or false");
        return false;
    }
    *run = api_attach(call, sizeof **run, destroy);
    **run = (struct dry_run){.call = call,
                             .ids = RING_OF(uint64_t),
                             .query.request.done.run = on_answer,
                             .report = json_pack("{sb s[] s[]}", "dry_run", true, "streams", "queues")};
    call->changes_state = false;
    return true;
}

json_t *dry_run_report(struct dry_run *run)
{
    return run->report;
}

void dry_run_finish(struct dry_run *run)
{
    run->call->view.uses_pattern = true;
    run->call->step = step;
    api_produce(run->call);
}
