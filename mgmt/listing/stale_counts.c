#include "mgmt/listing/stale_counts.h"

#include "mgmt/definitions/entity.h"
#include "mgmt/listing/cluster_query.h"
#include "streams/stream.h"

/* With more queues than this, the totals look at each only while a node is missing. */
enum { ALWAYS_CHECKED_MAX = 16 * 1024 };

static const char *const lengths[] = {"messages", "messages_ready", "messages_unacknowledged", NULL};
/* Only the node that serves a queue knows these. */
static const char *const served_counts[] = {"message_bytes",
                                            "message_bytes_unacknowledged",
                                            "messages_persistent",
                                            "message_bytes_persistent",
                                            "memory",
                                            "consumer_utilisation",
                                            "consumer_capacity",
                                            "replica_lag",
                                            "segment_size",
                                            NULL};
static const char *const other_counts[] = {
    "message_bytes_ready",
    "messages_backlog",
    "messages_parked",
    "messages_dlx",
    "messages_delayed",
    "messages_blocked",
    "paused_groups",
    "consumers",
    "first_offset",
    "next_offset",
    "message_bytes_retained",
    "oldest_message_timestamp",
    "oldest_message_age_seconds",
    NULL,
};

static bool is_marked(const json_t *row)
{
    return json_is_true(json_object_get(row, "stale"));
}

static uint64_t count_in(const json_t *row, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(row, name));
}

/* With their rates and samples. */
static void remove_counts(json_t *row, const char *const *names)
{
    for (; *names; names++) {
        char details[64];
        snprintf(details, sizeof details, "%s_details", *names);
        json_object_del(row, *names);
        json_object_del(row, details);
    }
}

/* ---- One queue ---- */

/* Whether no node can count the queue, as far as this one knows. A queue whose log is damaged cannot count itself. */
static bool is_unserved(struct broker *broker, const struct declared_queue *queue)
{
    uint64_t node = queue_serving_node(broker, queue);
    return node == 0 ||
           (node == nodes_own_id(broker) && !(declared_queue_is_served_here(queue) && queue->local->replica));
}

static bool lacks_share_of(const struct listing *listing, uint64_t node)
{
    return node != nodes_own_id(view_broker(listing->scan.view)) &&
           !cluster_query_has_answer(listing->cluster_query, node);
}

static bool lacks_counts(const struct listing *listing, const struct declared_queue *queue)
{
    struct broker *broker = view_broker(listing->scan.view);
    return is_unserved(broker, queue) || lacks_share_of(listing, queue_serving_node(broker, queue));
}

/* A new member has nothing to count until its leader has sent it a snapshot. */
static bool has_idle_replica(const struct declared_queue *queue)
{
    const struct replica *replica = queue->local ? queue->local->replica : NULL;
    return replica && (!replica->group || replica->proposed.index > 0) && !declared_queue_is_served_here(queue);
}

/* A follower learns late of what has committed, so the messages that it has stored and not yet applied count too. */
static struct queue_counts last_known(const struct declared_queue *queue)
{
    const struct replica *replica = queue->local->replica;
    struct queue_counts counts = queue_count(queue->local);
    uint64_t *count = queue->delays_for ? &counts.waiting : &counts.ready;
    if (replica->group)
        *count += replica->proposed.offset - replica->applied.offset;
    return counts;
}

static void add_last_known(json_t *row, const struct declared_queue *queue)
{
    struct queue_counts counts = last_known(queue);
    document_set_count(row, "messages_delayed", counts.waiting);
    if (queue->delays_for)
        return;
    document_set_count(row, "messages", counts.ready + counts.unacked);
    document_set_count(row, "messages_ready", counts.ready);
    document_set_count(row, "messages_unacknowledged", counts.unacked);
    document_set_count(row, "message_bytes_ready", counts.ready_size);
    document_set_count(row, "messages_parked", counts.parked);
    if (queue->identity.spec.type != QUEUE_STREAM) {
        document_set_count(row, "messages_backlog", counts.ready);
        return;
    }
    struct stream_extent extent = stream_extent(queue->local);
    document_set_count(row, "first_offset", extent.offsets.first);
    document_set_count(row, "next_offset", extent.offsets.end);
    document_set_count(row, "message_bytes_retained", extent.size);
}

/* On a node that stands alone no queue can survive a failure, so none is singled out. */
static bool is_degraded(const json_t *row, struct broker *broker)
{
    size_t members = json_array_size(json_object_get(row, "members"));
    size_t online = json_array_size(json_object_get(row, "online"));
    return members > 0 && (online < members || (online == members / 2 + 1 && nodes_count(broker) > 1));
}

void stale_mark_queue(json_t *row, struct broker *broker, const struct declared_queue *queue)
{
    if (queue->local && is_unserved(broker, queue))
        document_set_flag(row, "stale", true);
    if (is_degraded(row, broker))
        document_set_flag(row, "degraded", true);
}

void stale_complete_queue(json_t *row, const struct listing *listing, const struct declared_queue *queue)
{
    if (!is_marked(row) && !lacks_counts(listing, queue))
        return;
    /* A leader that the others have yet to hear of has answered. */
    if (count_in(row, queue->delays_for ? "messages_delayed" : "messages")) {
        json_object_del(row, "stale");
        return;
    }
    document_set_flag(row, "stale", true);
    remove_counts(row, lengths);
    remove_counts(row, served_counts);
    if (has_idle_replica(queue))
        add_last_known(row, queue);
    else
        remove_counts(row, other_counts);
}

void stale_complete_mqtt_store(json_t *row, const struct listing *listing, const struct declared_queue *store)
{
    static const char *const counts[] = {"mqtt_retained_messages", "mqtt_retained_bytes", "mqtt_sessions",
                                         "mqtt_session_bytes", NULL};
    if (lacks_counts(listing, store))
        remove_counts(row, counts);
}

/* ---- Totals ---- */

/* What the queues that nobody has counted add to a total. */
struct uncounted {
    bool exists;
    bool is_unknown; /* One of them has no replica here. */
    uint64_t last_known;
};

/* `listing` is NULL for this node's share. */
static void find_in_vhost(struct uncounted *found, const struct vhost *vhost, const struct listing *listing)
{
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name) {
        if (listing ? lacks_counts(listing, queue) : queue->local && is_unserved(vhost->broker, queue)) {
            found->exists = true;
            found->is_unknown |= !has_idle_replica(queue);
            found->last_known += has_idle_replica(queue) ? last_known(queue).ready : 0;
        }
    }
}

static bool is_node_missing(struct broker *broker, const struct listing *listing)
{
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker)
        if (!node_is_forgotten(node) &&
            (!mesh_is_up(&broker_cluster(broker)->mesh, node->id) || (listing && lacks_share_of(listing, node->id))))
            return true;
    return false;
}

static struct uncounted find_uncounted(const struct view *view, const struct vhost *only, const struct listing *listing)
{
    struct broker *broker = view_broker(view);
    struct uncounted found = {0};
    if (broker_table(broker, TABLE_QUEUES)->count > ALWAYS_CHECKED_MAX && !is_node_missing(broker, listing))
        return found;
    if (only) {
        find_in_vhost(&found, only, listing);
        return found;
    }
    HASH_EACH (vhost, broker_table(broker, TABLE_VHOSTS), struct vhost, by_name)
        if (view_sees_vhost(view, vhost->name, ROLE_MONITORING))
            find_in_vhost(&found, vhost, listing);
    return found;
}

void stale_mark_totals(json_t *totals, const struct view *view, const struct vhost *vhost)
{
    if (find_uncounted(view, vhost, NULL).exists)
        document_set_flag(totals, "stale", true);
}

void stale_complete_totals(json_t *totals, const struct listing *listing, const struct vhost *vhost)
{
    struct uncounted found = find_uncounted(listing->scan.view, vhost, listing);
    if (!found.exists && !is_marked(totals))
        return;
    document_set_flag(totals, "stale", true);
    document_set_count(totals, "messages", count_in(totals, "messages") + found.last_known);
    document_set_count(totals, "messages_ready", count_in(totals, "messages_ready") + found.last_known);
    if (count_in(totals, "messages") == 0 && (found.is_unknown || !found.exists))
        remove_counts(totals, lengths);
}
