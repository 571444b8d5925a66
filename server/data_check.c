/* A whole broker is opened on a check of the store, since only the topology knows whose each log is, and only a queue
 * which of its messages it still owed. Its loop never runs, so it does nothing else. */
#include "server/data_check.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/broker.h"
#include "broker/topology/topology.h"
#include "store/check/check.h"
#include "store/disk/system_disk.h"

struct review {
    struct data_check *check;
    struct store *store;
    struct broker *broker;
    bool doubts_topology; /* It may have lost changes. */
    bool starts_anew;     /* As a node with an empty disk, but for its classic queues. */
};

static bool is_shared(const struct declared_queue *queue)
{
    return queue && placement_of(queue).members.count > 1;
}

static uint64_t count_messages(const struct log *log)
{
    uint64_t count = 0;
    for (size_t i = 0; i < log_span_count(log); i++)
        count += log_span(log, i).count;
    return count;
}

static enum salvage_action choose_action(const struct review *review, const struct log *log)
{
    uint64_t id = log_id(log);
    if (id == TOPOLOGY_LOG_ID)
        return review->starts_anew ? LOG_SET_ASIDE : LOG_KEPT;
    /* An earlier salvage has kept it, and the node has yet to rejoin and learn whose it is. */
    if (list_empty(broker_nodes(review->broker)) && !review->doubts_topology)
        return LOG_FOR_PEERS;
    const struct declared_queue *queue = declared_queue_by_id(review->broker, id);
    if (queue && !queue->identity.spec.durable)
        return LOG_SET_ASIDE;
    bool is_own = queue && queue->local;
    if (is_own && is_shared(queue))
        return review->starts_anew ? LOG_SET_ASIDE : LOG_FOR_PEERS;
    if (is_own && !(review->starts_anew && traits_of(&queue->identity).is_replicated))
        return LOG_KEPT;
    if (review->doubts_topology)
        check_note(review->store, id, "%s, and is set aside with up to %" PRIu64 " message(s)",
                   is_own ? "its only member cannot rejoin the cluster"
                          : "it belongs to no queue that is known to be here",
                   count_messages(log));
    return LOG_SET_ASIDE;
}

/* A member of a Raft group that has lost what it had synced must not come back under the same name. */
static void decide(struct review *review)
{
    const struct replica *topology = &broker_topology(review->broker)->replica;
    bool is_clustered = review->check->has_peers || replica_members(topology)->count > 1;
    review->doubts_topology = check_journal_is_broken(review->store) || log_needs_repair(topology->log);
    bool knows_itself = node_by_id(review->broker, nodes_own_id(review->broker));
    review->starts_anew = review->doubts_topology && (is_clustered || !knows_itself);
    if (review->starts_anew)
        check_note(review->store, TOPOLOGY_LOG_ID, "%s",
                   is_clustered ? "after a salvage this node joins its cluster as a new one, and keeps only its "
                                  "classic queues; the others send it the rest"
                                : "all of it is lost; after a salvage the broker starts as a new one");
    struct ring logs = check_logs(review->store);
    for (struct log **log; (log = ring_first(&logs)); ring_pop(&logs))
        salvage_decide(*log, choose_action(review, *log));
    ring_free(&logs);
}

/* With all their checksums right, these are beyond a salvage. */
static bool check_queues_open(const struct review *review, struct error *err)
{
    HASH_EACH (queue, broker_table(review->broker, TABLE_QUEUES), struct declared_queue, by_id)
        if (queue->local && !queue->local->replica && !is_shared(queue))
            return error_set(err, ERROR_INTERNAL, "%s cannot be opened by this broker", queue->identity.label);
    return true;
}

static void report(const struct review *review, const struct finding *finding)
{
    struct buffer *out = &review->check->report;
    const struct declared_queue *queue = declared_queue_by_id(review->broker, finding->log_id);
    if (queue)
        buffer_format(out, "%s%s: ", queue->identity.label,
                      is_shared(queue) ? " (in this copy; the other members rebuild it)" : "");
    else if (finding->log_id == TOPOLOGY_LOG_ID)
        buffer_format(out, "the topology: ");
    else if (finding->log_id != CHECK_JOURNAL)
        buffer_format(out, "log %" PRIu64 ": ", finding->log_id);
    buffer_format(out, "%s\n", finding->text);
}

static void never_dial(struct mesh_dialer *dialer, struct mesh_contact *contact)
{
}

static bool review_logs(struct review *review, struct loop *loop, struct error *err)
{
    struct mesh_dialer dialer = {never_dial};
    struct request ready = {0};
    struct broker_options options = {.default_configure = "",
                                     .default_write = "",
                                     .default_read = "",
                                     .starts_empty = true,
                                     .node_name = "",
                                     .dialer = &dialer,
                                     .joined_peer = "nowhere"}; /* So that it founds no cluster. */
    review->broker = broker_open(loop, review->store, &options, &ready, err);
    if (!review->broker)
        return false;
    decide(review);
    const struct ring *findings = check_findings(review->store);
    for (size_t i = 0; i < findings->count; i++)
        report(review, ring_at(findings, i));
    review->check->found_damage |= findings->count > 0;
    bool ok = check_queues_open(review, err);
    broker_close(review->broker);
    return ok;
}

static bool review_store(struct data_check *check, struct loop *loop, struct disk *disk, struct error *err)
{
    struct review review = {.check = check, .store = check_open(loop, disk, err)};
    if (!review.store)
        return false;
    bool ok = review_logs(&review, loop, err);
    if (ok && check->salvages && check_findings(review.store)->count > 0)
        ok = salvage_run(review.store, review.starts_anew, err);
    store_close(review.store);
    return ok;
}

bool data_check_run(struct data_check *check, struct disk *disk, struct error *err)
{
    bool is_unfinished = salvage_is_unfinished(disk);
    check->found_damage = is_unfinished;
    if (is_unfinished)
        buffer_format(&check->report, "a salvage was interrupted; what it reported as lost is not named again\n");
    if (is_unfinished && !check->salvages)
        return true;
    struct loop loop;
    loop_init(&loop);
    bool ok = (!is_unfinished || salvage_finish(&loop, disk, err)) && review_store(check, &loop, disk, err);
    loop_free(&loop);
    return ok;
}

bool data_check_directory(struct data_check *check, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return error_set(err, ERROR_NOT_FOUND, "%s", strerror(errno));
    if (check->salvages && status.st_uid != geteuid() && geteuid() == 0)
        return error_set(err, ERROR_DENIED, "run it as the directory's owner, who must be able to open the new files");
    struct system_disk disk;
    if (!system_disk_open(&disk, path, err))
        return false;
    bool ok = data_check_run(check, &disk.disk, err);
    system_disk_close(&disk);
    return ok;
}
