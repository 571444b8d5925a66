#include "mgmt/listing/cluster_query.h"

#include "core/base/logger.h"
#include "mgmt/http/routes.h"
#include "mgmt/listing/stats_merge.h"

enum {
    ANSWER_TIME = 5000, /* Milliseconds of silence after which a node is left out. */
    UNSENT_MAX = 1024 * 1024,
    DRAIN_TIME = 2,
    ANSWERS_MAX = 256,
};

#define CLUSTER_QUERY_SIZE_MAX (256 * MIB)

/* Each is followed by the asker's number for the cluster query, as a varint. */
enum query_frame_kind {
    FRAME_ASK = 1, /* u8 subject, then the view. */
    FRAME_ROW,     /* The key after its size as a u32, then JSON. */
    FRAME_END,     /* u8 enum end_status. */
};

enum end_status { END_COMPLETE, END_WITHHELD, END_OVERLOADED };

/* A subject is sent as its index, so new ones go at the end. */
static const struct query_subject {
    const struct collection *collection;
    enum { OWN_ROWS, SHARED_STATS, SHARED_ROWS } spread;
    void (*act)(const struct view *view, const struct row_key *key);
} subjects[] = {
    {&connection_rows, OWN_ROWS, NULL},
    {&closable_connection_rows, OWN_ROWS, connection_close_by_key},
    {&channel_rows, OWN_ROWS, NULL},
    {&consumer_rows, OWN_ROWS, NULL},
    {&queue_rows, SHARED_STATS, NULL},
    {&exchange_rows, SHARED_STATS, NULL},
    {&vhost_rows, SHARED_STATS, NULL},
    {&overview_rows, SHARED_STATS, NULL},
    {&node_rows, SHARED_ROWS, NULL},
    {&stream_connection_rows, OWN_ROWS, NULL},
    {&stream_publisher_rows, OWN_ROWS, NULL},
    {&stream_consumer_rows, OWN_ROWS, NULL},
    {&tracking_rows, OWN_ROWS, NULL},
    {&member_rows, OWN_ROWS, NULL},
    {&unacked_rows, OWN_ROWS, NULL},
    {&audit_event_rows, OWN_ROWS, NULL},
    {&damage_rows, OWN_ROWS, NULL},
    {&acknowledged_damage_rows, OWN_ROWS, damage_acknowledge_by_key},
    {&shovel_rows, OWN_ROWS, NULL},
    {&link_rows, OWN_ROWS, NULL},
    {&down_link_rows, OWN_ROWS, NULL},
    {&restarted_link_rows, OWN_ROWS, link_restart_by_key},
    {&migration_rows, OWN_ROWS, NULL},
    {&mirror_rows, OWN_ROWS, NULL},
    {&auth_cache_rows, OWN_ROWS, auth_cache_clear_by_key},
};

/* What the other nodes have sent for one key: JSON texts, each after its size as a u32. */
struct remote_row {
    struct hash_link by_key;
    struct buffer texts;
};

struct cluster_query {
    struct mgmt *mgmt;
    struct list in_mgmt;
    struct request_slot caller;
    const struct query_subject *subject;
    uint64_t number;
    struct members awaited, answered; /* Nodes. */
    struct timer timeout;
    struct hash_table rows;
    size_t size;
    bool withheld;
};

/* This node's part in another's cluster query. */
struct node_answer {
    struct list in_mgmt;
    const struct query_subject *subject;
    uint64_t node, number;
    struct bytes question; /* The view borrows from it. */
    struct view view;
    struct listing listing;
    bool gathered;
    struct request request;
    struct job job;
    struct timer drain;
};

static struct mesh *mesh_of(const struct mgmt *mgmt)
{
    return &broker_cluster(mgmt->broker)->mesh;
}

static struct buffer *begin_frame(const struct mgmt *mgmt, uint64_t node, enum query_frame_kind kind, uint64_t number)
{
    struct buffer *out = mesh_begin(mesh_of(mgmt), node, MESH_REPORTS);
    if (out) {
        buffer_add_u8(out, (uint8_t)kind);
        buffer_add_varint(out, number);
    }
    return out;
}

static void add_key(struct buffer *out, const struct row_key *key)
{
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        buffer_add_long(out, key->parts[i]);
}

/* ---- Answering ---- */

static void free_answer(struct node_answer *answer)
{
    request_cancel(&answer->request);
    task_cancel(&answer->job.task);
    timer_cancel(broker_loop(view_broker(&answer->view)), &answer->drain);
    listing_close(&answer->listing);
    list_remove(&answer->in_mgmt);
    answer->view.mgmt->answer_count--;
    bytes_free(answer->question);
    free(answer);
}

static void send_end(const struct mgmt *mgmt, uint64_t node, uint64_t number, enum end_status end_status)
{
    struct buffer *out = begin_frame(mgmt, node, FRAME_END, number);
    if (!out)
        return;
    buffer_add_u8(out, (uint8_t)end_status);
    mesh_end(mesh_of(mgmt));
}

static void send_row(struct node_answer *answer, const struct row_key *key)
{
    const struct query_subject *subject = answer->subject;
    json_t *row = subject->collection->render(&answer->view, key);
    if (row && subject->spread == SHARED_STATS)
        stats_remove_shared(row);
    bool tells = row && (subject->spread == OWN_ROWS || !stats_are_blank(row));
    struct buffer *out = tells ? begin_frame(answer->view.mgmt, answer->node, FRAME_ROW, answer->number) : NULL;
    if (out) {
        size_t start = buffer_begin_long(out);
        add_key(out, key);
        buffer_end_long(out, start);
        document_write(out, row);
        mesh_end(mesh_of(answer->view.mgmt));
    }
    json_decref(row);
    if (subject->act)
        subject->act(&answer->view, key);
}

static enum end_status end_status_of(const struct listing *listing)
{
    if (listing->overflowed)
        return END_OVERLOADED;
    return listing->withheld ? END_WITHHELD : END_COMPLETE;
}

static enum job_status continue_answer(struct job *job)
{
    struct node_answer *answer = CONTAINER_OF(job, struct node_answer, job);
    struct mgmt *mgmt = answer->view.mgmt;
    struct row_key key;
    job->cost += view_step_cost(&answer->view);
    if (mesh_unsent(mesh_of(mgmt), answer->node) > UNSENT_MAX) {
        timer_set(job->loop, &answer->drain, DRAIN_TIME);
        return JOB_WAIT;
    }
    if (!answer->gathered) {
        answer->gathered = !listing_gather(&answer->listing);
    } else if (!answer->listing.overflowed && listing_take(&answer->listing, &key)) {
        send_row(answer, &key);
    } else {
        send_end(mgmt, answer->node, answer->number, end_status_of(&answer->listing));
        free_answer(answer);
        return JOB_FREED;
    }
    return JOB_AGAIN;
}

static const struct job_type answer_type = {continue_answer, 0, NULL};

static void on_refreshed(struct task *task)
{
    job_run(&CONTAINER_OF(task, struct node_answer, request.done)->job);
}

static void on_drain(struct timer *timer)
{
    job_run(&CONTAINER_OF(timer, struct node_answer, drain)->job);
}

static bool take_question(struct mgmt *mgmt, uint64_t node, uint64_t number, struct scanner *in)
{
    uint8_t slot = scan_u8(in);
    if (slot >= LENGTH(subjects) || mgmt->answer_count == ANSWERS_MAX) {
        logger_limited(LOGGER_WARNING, "a listing on node %s is without this node's rows: %s",
                       node_name(mgmt->broker, node),
                       slot < LENGTH(subjects) ? "too many are under way" : "it is of an unknown kind");
        send_end(mgmt, node, number, slot < LENGTH(subjects) ? END_OVERLOADED : END_COMPLETE);
        return true;
    }
    struct node_answer *answer = xmalloc(sizeof *answer);
    *answer = (struct node_answer){
        .subject = &subjects[slot],
        .node = node,
        .number = number,
        .question = bytes_copy(in->rest),
        .request.done.run = on_refreshed,
        .job = job_of(broker_loop(mgmt->broker), &answer_type),
        .drain.fire = on_drain,
    };
    list_add(&mgmt->answers, &answer->in_mgmt);
    mgmt->answer_count++;
    if (!view_decode(&answer->view, mgmt, answer->question)) {
        free_answer(answer);
        return false;
    }
    listing_open(&answer->listing, &answer->view, answer->subject->collection, (struct listing_filter){0});
    if (answer->subject->collection->has_totals)
        meters_refresh(broker_meters(mgmt->broker), &answer->request);
    else
        request_complete(&answer->request, broker_loop(mgmt->broker));
    return true;
}

/* ---- Asking ---- */

static void stop_awaiting(struct cluster_query *query, size_t slot, const char *fault)
{
    struct broker *broker = query->mgmt->broker;
    if (fault)
        logger_limited(LOGGER_WARNING, "a listing lacks rows or figures of node %s: %s",
                       node_name(broker, query->awaited.ids[slot]), fault);
    members_remove(&query->awaited, slot);
    if (query->awaited.count > 0)
        return;
    timer_cancel(broker_loop(broker), &query->timeout);
    request_slot_complete(&query->caller, broker_loop(broker), NULL);
}

static void on_timeout(struct timer *timer)
{
    struct cluster_query *query = CONTAINER_OF(timer, struct cluster_query, timeout);
    while (query->awaited.count)
        stop_awaiting(query, 0, "it has not answered");
}

/* The node is up, so an answer without its share would pass for the whole: a full queue would seem empty. */
static void refuse(struct cluster_query *query, size_t slot)
{
    if (query->caller.request)
        error_format(&query->caller.request->err, ERROR_UNAVAILABLE, "too many long listings are under way");
    stop_awaiting(query, slot, NULL);
}

static void take_end(struct cluster_query *query, size_t slot, enum end_status end_status)
{
    query->withheld |= end_status == END_WITHHELD;
    if (end_status == END_OVERLOADED) {
        refuse(query, slot);
        return;
    }
    members_put(&query->answered, query->awaited.ids[slot], true);
    stop_awaiting(query, slot, NULL);
}

static void take_row(struct cluster_query *query, size_t slot, struct scanner *in)
{
    struct bytes key = scan_long(in);
    if (query->mgmt->cluster_query_size > CLUSTER_QUERY_SIZE_MAX / 2)
        api_shed_stalled(query->mgmt);
    if (in->failed || query->mgmt->cluster_query_size > CLUSTER_QUERY_SIZE_MAX) {
        refuse(query, slot);
        return;
    }
    struct remote_row *row = HASH_FIND(&query->rows, key, struct remote_row, by_key);
    if (!row) {
        row = xcalloc(1, sizeof *row);
        hash_add(&query->rows, &row->by_key, bytes_copy(key));
    }
    buffer_add_long(&row->texts, in->rest);
    size_t size = sizeof *row + key.size + in->rest.size;
    query->size += size;
    query->mgmt->cluster_query_size += size;
    timer_set(broker_loop(query->mgmt->broker), &query->timeout, ANSWER_TIME);
}

struct cluster_query *cluster_query_start(const struct view *view, const struct collection *collection,
                                          struct request *request)
{
    struct mgmt *mgmt = view->mgmt;
    size_t slot = 0;
    while (slot < LENGTH(subjects) && subjects[slot].collection != collection)
        slot++;
    if (slot == LENGTH(subjects) || list_empty(&mesh_of(mgmt)->peers))
        return NULL;
    struct cluster_query *query = xmalloc(sizeof *query);
    *query = (struct cluster_query){
        .mgmt = mgmt, .subject = &subjects[slot], .number = ++mgmt->last_query_id, .timeout.fire = on_timeout};
    request_slot_put(&query->caller, request);
    list_add(&mgmt->cluster_queries, &query->in_mgmt);
    LIST_EACH (peer, &mesh_of(mgmt)->peers, struct peer, in_mesh) {
        if (query->awaited.count == MEMBERS_MAX)
            break;
        struct buffer *out = begin_frame(mgmt, peer->node.id, FRAME_ASK, query->number);
        buffer_add_u8(out, (uint8_t)slot);
        view_encode(view, out);
        mesh_end(mesh_of(mgmt));
        members_put(&query->awaited, peer->node.id, true);
    }
    timer_set(broker_loop(mgmt->broker), &query->timeout, ANSWER_TIME);
    return query;
}

void cluster_query_free(struct cluster_query *query)
{
    if (!query)
        return;
    HASH_EACH (row, &query->rows, struct remote_row, by_key) {
        struct bytes key = row->by_key.key;
        hash_remove(&query->rows, &row->by_key);
        bytes_free(key);
        buffer_free(&row->texts);
        free(row);
    }
    query->mgmt->cluster_query_size -= query->size;
    timer_cancel(broker_loop(query->mgmt->broker), &query->timeout);
    request_slot_take(&query->caller);
    list_remove(&query->in_mgmt);
    free(query);
}

bool cluster_query_has_answer(const struct cluster_query *query, uint64_t node)
{
    return query && members_have(&query->answered, node);
}

void cluster_query_offer(const struct cluster_query *query, struct listing *listing)
{
    if (!query || query->subject->spread != OWN_ROWS)
        return;
    listing->withheld |= query->withheld;
    HASH_EACH (row, &query->rows, struct remote_row, by_key) {
        struct scanner in = scanner_of(row->by_key.key);
        struct row_key key;
        for (size_t i = 0; i < KEY_PARTS_MAX; i++)
            key.parts[i] = scan_long(&in);
        listing_offer(&listing->scan, &key);
    }
}

json_t *cluster_query_complete(const struct cluster_query *query, const struct row_key *key, json_t *row)
{
    if (!query || query->rows.count == 0 || (!row && query->subject->spread != OWN_ROWS))
        return row;
    struct buffer encoded = {0};
    add_key(&encoded, key);
    const struct remote_row *found = HASH_FIND(&query->rows, buffer_bytes(&encoded), struct remote_row, by_key);
    buffer_free(&encoded);
    for (struct scanner in = scanner_of(found ? buffer_bytes(&found->texts) : BYTES("")); in.rest.size;) {
        struct bytes text = scan_long(&in);
        row = stats_merge(row, json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL));
    }
    return row;
}

/* ---- As a service of the mesh ---- */

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    struct mgmt *mgmt = CONTAINER_OF(service, struct mgmt, reports);
    uint8_t kind = scan_u8(in);
    uint64_t number = scan_varint(in);
    if (kind == FRAME_ASK)
        return take_question(mgmt, peer->node.id, number, in) ? MESH_HANDLED : MESH_MALFORMED;
    LIST_EACH (query, &mgmt->cluster_queries, struct cluster_query, in_mgmt) {
        size_t slot = members_find(&query->awaited, peer->node.id);
        if (query->number != number || slot == query->awaited.count)
            continue;
        if (kind == FRAME_ROW)
            take_row(query, slot, in);
        else
            take_end(query, slot, scan_u8(in));
    }
    return kind == FRAME_ROW || kind == FRAME_END ? MESH_HANDLED : MESH_MALFORMED;
}

static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    struct mgmt *mgmt = CONTAINER_OF(service, struct mgmt, reports);
    if (up)
        return;
    LIST_EACH (answer, &mgmt->answers, struct node_answer, in_mgmt)
        if (answer->node == peer->node.id)
            free_answer(answer);
    LIST_EACH (query, &mgmt->cluster_queries, struct cluster_query, in_mgmt)
        if (members_have(&query->awaited, peer->node.id))
            stop_awaiting(query, members_find(&query->awaited, peer->node.id), "it has gone down");
}

void cluster_query_service_open(struct mgmt *mgmt)
{
    list_init(&mgmt->cluster_queries);
    list_init(&mgmt->answers);
    mgmt->reports = (struct mesh_service){receive, on_peer};
    mesh_of(mgmt)->services[MESH_REPORTS] = &mgmt->reports;
}

void cluster_query_service_close(struct mgmt *mgmt)
{
    LIST_EACH (answer, &mgmt->answers, struct node_answer, in_mgmt)
        free_answer(answer);
    mesh_of(mgmt)->services[MESH_REPORTS] = NULL;
}
