/* The members of a queue's Raft group or, without a queue in the path, of the topology's. Each node gives its own row,
 * whose key is its name. */
#include "broker/broker.h"
#include "broker/model/declared_queue.h"
#include "broker/topology/topology.h"
#include "mgmt/http/routes.h"

static const struct replica *own_replica(const struct view *view)
{
    if (!view->parts[PART_QUEUE].data)
        return &broker_topology(view_broker(view))->replica;
    const struct declared_queue *queue = queue_or_store(view);
    const struct replica *replica = queue && queue->local ? queue->local->replica : NULL;
    return replica && replica->group ? replica : NULL;
}

static struct bytes own_name(const struct view *view)
{
    return bytes_of(broker_options(view_broker(view))->node_name);
}

static json_t *render(const struct view *view, const struct row_key *key)
{
    const struct replica *replica = own_replica(view);
    if (!replica || !bytes_equal(key->parts[0], own_name(view)))
        return NULL;
    struct replica_status status = replica_status(replica);
    json_t *row = json_pack("{so ss ss}", "node", document_text(key->parts[0]), "state", status.role, "membership",
                            status.is_voter ? "voter" : "promotable");
    document_set_count(row, "term", status.term);
    document_set_count(row, "last_term", status.last_term);
    document_set_count(row, "last_index", status.last_index);
    document_set_count(row, "last_written_index", status.written_index);
    document_set_count(row, "commit_index", status.commit_index);
    document_set_count(row, "last_applied", status.applied_index);
    document_set_count(row, "snapshot_index", status.snapshot_index);
    document_set_count(row, "next_offset", replica->applied.offset);
    return row;
}

static void offer(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    if (own_replica(scan->view))
        listing_offer(scan, ROW_KEY(own_name(scan->view)));
}

static const struct row_source sources[] = {{offer, ONCE, PART_NONE}, {0}};
const struct collection member_rows = {.sources = sources, .render = render};
