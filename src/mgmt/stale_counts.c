#include "mgmt/stale_counts.h"

#include <stdio.h>

#include "mgmt/entity.h"
#include "mgmt/survey.h"

/* With more queues than this, the totals look at each only while a node is missing. */
enum { ALWAYS_CHECKED_MAX = 16 * 1024 };

static const char *const lengths[] = {"messages", "messages_ready", "messages_unacknowledged", NULL};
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
    return node != nodes_own_id(view_broker(listing->walk.view)) && !survey_has_answer(listing->survey, node);
}

static bool lacks_counts(const struct listing *listing, const struct declared_queue *queue)
{
    struct broker *broker = view_broker(listing->walk.view);
    return is_unserved(broker, queue) || lacks_share_of(listing, queue_serving_node(broker, queue));
}

/* Zeros if this node has no replica, or if its counts are in its share already. */
static struct queue_counts last_known(const struct declared_queue *queue)
{
    return queue->local && !declared_queue_is_served_here(queue) ? queue_count(queue->local) : (struct queue_counts){0};
}

void stale_mark_queue(json_t *row, struct broker *broker, const struct declared_queue *queue)
{
    if (queue->local && is_unserved(broker, queue))
        document_set_flag(row, "stale", true);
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
    remove_counts(row, other_counts);
    /* A replica that seems empty may only have yet to learn what has committed. */
    struct queue_counts counts = last_known(queue);
    if (counts.waiting)
        document_set_count(row, "messages_delayed", counts.waiting);
    if (counts.parked)
        document_set_count(row, "messages_parked", counts.parked);
    if (counts.ready == 0)
        return;
    document_set_count(row, "messages", counts.ready + counts.unacked);
    document_set_count(row, "messages_ready", counts.ready);
    document_set_count(row, "messages_unacknowledged", counts.unacked);
}

/* ---- Totals ---- */

/* What the queues that nobody has counted add to a total. */
struct uncounted {
    bool exists;
    uint64_t last_known;
};

/* `listing` is NULL for this node's share. */
static void find_in_vhost(struct uncounted *found, const struct vhost *vhost, const struct listing *listing)
{
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name) {
        if (listing ? lacks_counts(listing, queue) : queue->local && is_unserved(vhost->broker, queue)) {
            found->exists = true;
            found->last_known += last_known(queue).ready;
        }
    }
}

static bool is_node_missing(struct broker *broker, const struct listing *listing)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (!node_is_forgotten(node) &&
            (!mesh_is_up(&broker->cluster.mesh, node->id) || (listing && lacks_share_of(listing, node->id))))
            return true;
    return false;
}

static struct uncounted find_uncounted(const struct view *view, const struct vhost *only, const struct listing *listing)
{
    struct broker *broker = view_broker(view);
    struct uncounted found = {0};
    if (broker->queues.count > ALWAYS_CHECKED_MAX && !is_node_missing(broker, listing))
        return found;
    if (only) {
        find_in_vhost(&found, only, listing);
        return found;
    }
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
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
    struct uncounted found = find_uncounted(listing->walk.view, vhost, listing);
    if (!found.exists && !is_marked(totals))
        return;
    document_set_flag(totals, "stale", true);
    document_set_count(totals, "messages", count_in(totals, "messages") + found.last_known);
    document_set_count(totals, "messages_ready", count_in(totals, "messages_ready") + found.last_known);
    if (count_in(totals, "messages") == 0)
        remove_counts(totals, lengths);
}
