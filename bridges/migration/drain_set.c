#include "bridges/migration/drain_set.h"

#include "broker/model/name.h"

/* Each drain has a connection to the old broker. */
enum { OPEN_MAX = 200, ROWS_MAX = 1000 };

struct old_queue {
    struct hash_link by_names;
    json_t *row; /* NULL once the old broker no longer lists it. */
    struct drain *drain;
    struct error failure; /* To open that. */
    uint64_t confirmed;   /* By earlier drains. */
    bool is_closing;
};

static const struct drain_ops *kind_of(const json_t *row)
{
    return old_queue_is_stream(row) ? &stream_drain_ops : &queue_drain_ops;
}

static bool exists_here(const struct drain_set *set, const struct old_queue *queue)
{
    struct scanner names = scanner_of(queue->by_names.key);
    const struct vhost *vhost = vhost_find(set->worker->bridges->broker, scan_short(&names));
    return vhost && declared_queue_find(vhost, names.rest);
}

static bool is_wanted(const struct drain_set *set, const struct old_queue *queue)
{
    return queue->row && !old_queue_why_left(set->old, queue->row);
}

/* A queue that is down has no count, and may well have messages. */
static uint64_t count_listed(const struct old_queue *queue)
{
    if (!json_is_integer(json_object_get(queue->row, "messages")))
        return queue->row != NULL;
    return old_count(queue->row, "messages");
}

static struct drain_status status_of(const struct drain_set *set, const struct old_queue *queue)
{
    if (queue->drain)
        return queue->drain->ops->status(queue->drain, count_listed(queue));
    const char *failure = queue->failure.code ? queue->failure.text : NULL;
    if (!is_wanted(set, queue))
        return (struct drain_status){0};
    return (struct drain_status){.left = count_listed(queue),
                                 .failure = exists_here(set, queue) ? failure : "it does not exist here yet"};
}

static void close_drain(struct drain_set *set, struct old_queue *queue)
{
    if (!queue->drain)
        return;
    struct drain_status status = status_of(set, queue);
    queue->confirmed += status.confirmed;
    set->closed.confirmed += status.confirmed;
    set->closed.acked += status.acked;
    queue->drain->ops->close(queue->drain);
    queue->drain = NULL;
    queue->is_closing = false;
}

static void forget(struct drain_set *set, struct old_queue *queue)
{
    close_drain(set, queue);
    hash_remove(&set->queues, &queue->by_names);
    bytes_free(queue->by_names.key);
    json_decref(queue->row);
    free(queue);
}

bool drain_set_update(struct drain_set *set)
{
    HASH_EACH (queue, &set->queues, struct old_queue, by_names) {
        json_decref(queue->row);
        queue->row = NULL;
        queue->failure.code = 0;
    }
    bool lacks_queues = false;
    json_t *row;
    size_t i;
    json_array_foreach (set->old->answers[OLD_QUEUES], i, row) {
        struct name_pair space;
        if (old_text(row, "vhost").size > UINT8_MAX || old_text(row, "name").size > UINT8_MAX)
            continue;
        struct bytes key = name_pair(&space, old_text(row, "vhost"), old_text(row, "name"));
        struct old_queue *queue = HASH_FIND(&set->queues, key, struct old_queue, by_names);
        if (!queue) {
            queue = xcalloc(1, sizeof *queue);
            hash_add(&set->queues, &queue->by_names, bytes_copy(key));
        }
        json_decref(queue->row);
        queue->row = json_incref(row);
        queue->is_closing |= queue->drain && queue->drain->ops != kind_of(row);
        lacks_queues |= is_wanted(set, queue) && !exists_here(set, queue);
    }
    return lacks_queues;
}

static bool may_open(const struct drain_set *set, const struct old_queue *queue)
{
    return !queue->drain && !queue->failure.code && is_wanted(set, queue) && exists_here(set, queue);
}

static void open_drain(struct drain_set *set, struct old_queue *queue)
{
    queue->drain = kind_of(queue->row)->open(set->worker, set->old, queue->row, &queue->failure);
}

/* Empty queues make way for those that wait. A stream's length tells nothing, so it keeps its drain. */
static void open_drains(struct drain_set *set)
{
    size_t open = 0, waiting = 0;
    HASH_EACH (queue, &set->queues, struct old_queue, by_names)
        open += queue->drain && !old_queue_is_stream(queue->row);
    for (unsigned round = 0; round < 2; round++) {
        HASH_EACH (queue, &set->queues, struct old_queue, by_names) {
            bool is_stream = old_queue_is_stream(queue->row);
            if (round == 1 && waiting && queue->drain && !is_stream && !status_of(set, queue).left) {
                queue->is_closing = true;
                waiting--;
            }
            if ((round == 0 ? !is_stream && !count_listed(queue) : set->queues.count > OPEN_MAX) ||
                !may_open(set, queue))
                continue;
            if (is_stream || open++ < OPEN_MAX)
                open_drain(set, queue);
            else
                waiting++;
        }
    }
}

void drain_set_tick(struct drain_set *set, bool is_ready, bool is_stopping)
{
    uint64_t now = worker_loop(set->worker)->now;
    if (is_ready && !is_stopping && now >= set->open_at) {
        set->open_at = now + MIN(set->queues.count, 1000);
        open_drains(set);
    }
    HASH_EACH (queue, &set->queues, struct old_queue, by_names) {
        if (queue->drain)
            queue->drain->ops->tick(queue->drain, is_stopping || queue->is_closing || !queue->row);
        if (queue->drain && !is_stopping && status_of(set, queue).is_idle)
            close_drain(set, queue);
        /* A drain whose queue has gone on both sides could never pass on what it holds. */
        if (!queue->row && (!queue->drain || !exists_here(set, queue)))
            forget(set, queue);
    }
}

struct drain_totals drain_set_totals(const struct drain_set *set)
{
    struct drain_totals totals = set->closed;
    HASH_EACH (queue, &set->queues, struct old_queue, by_names) {
        struct drain_status status = status_of(set, queue);
        totals.confirmed += status.confirmed;
        totals.acked += status.acked;
        totals.left += status.left;
        totals.busy += queue->drain && !status.is_idle;
        totals.failing += status.failure != NULL;
    }
    return totals;
}

static json_t *add_row(json_t *rows, const struct old_queue *queue, uint64_t left)
{
    json_t *row = json_object();
    document_set_text(row, "vhost", old_text(queue->row, "vhost"));
    document_set_text(row, "name", old_text(queue->row, "name"));
    document_set_text(row, "type", old_text(queue->row, "type"));
    document_set_count(row, "left", left);
    json_array_append_new(rows, row);
    return row;
}

void drain_set_describe(const struct drain_set *set, json_t *row)
{
    json_t *queues = json_array(), *left_alone = json_array();
    HASH_EACH (queue, &set->queues, struct old_queue, by_names) {
        const char *reason = queue->row ? old_queue_why_left(set->old, queue->row) : NULL;
        struct drain_status status = status_of(set, queue);
        if (reason && old_count(queue->row, "messages") && json_array_size(left_alone) < ROWS_MAX)
            document_set_string(add_row(left_alone, queue, count_listed(queue)), "reason", reason);
        if (!queue->row || (!status.left && !status.failure) || json_array_size(queues) >= ROWS_MAX)
            continue;
        json_t *added = add_row(queues, queue, status.left);
        document_set_count(added, "moved", queue->confirmed + status.confirmed);
        if (status.failure)
            document_set_string(added, "error", status.failure);
    }
    json_object_set_new(row, "queues", queues);
    json_object_set_new(row, "left_alone", left_alone);
}

void drain_set_clear(struct drain_set *set)
{
    HASH_EACH (queue, &set->queues, struct old_queue, by_names)
        forget(set, queue);
    hash_free(&set->queues);
}
