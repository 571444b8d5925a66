/* A whole broker is opened on a check of the store, since only the topology knows whose each log is, and only a queue
 * which of its messages are live. Its loop never runs, so it does nothing else. */
#include "server/data_check.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/broker.h"
#include "broker/model/epoch_claim.h"
#include "broker/ops/standalone.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"
#include "queues/damaged_queue.h"
#include "server/epoch_marker.h"
#include "server/joining.h"
#include "store/backup/backup.h"
#include "store/backup/backup_writer.h"
#include "store/check/check.h"
#include "store/check/losses.h"
#include "store/disk/system_disk.h"

struct data_check_context {
    struct data_check *check;
    struct store *store;
    struct broker *broker;
    bool topology_is_suspect; /* The topology may have lost changes. */
    bool may_heal;            /* A salvage needs no operator. */
    char *peer;               /* The address of another node, if the topology has one. */
    bool resets_node;         /* The node rejoins as if its disk were empty, but keeps the queues that only it holds. */
    bool ends_epochs;         /* See epoch_marker.h. */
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

static enum salvage_action choose_action(const struct data_check_context *context, const struct log *log)
{
    uint64_t id = log_id(log);
    if (id == TOPOLOGY_LOG_ID)
        return context->resets_node ? SALVAGE_QUARANTINE : SALVAGE_KEEP;
    /* An earlier salvage has kept the log, and the node has yet to rejoin and learn whose it is. */
    if (list_empty(broker_nodes(context->broker)) && !context->topology_is_suspect)
        return SALVAGE_REBUILD;
    const struct declared_queue *queue = declared_queue_by_id(context->broker, id);
    if (queue && !queue->identity.spec.durable)
        return SALVAGE_QUARANTINE;
    bool is_own = queue && queue->local;
    if (is_own && is_shared(queue))
        return context->resets_node ? SALVAGE_QUARANTINE : SALVAGE_REBUILD;
    struct replica *replica = is_own ? queue->local->replica : NULL;
    if (is_own && !(context->resets_node && traits_of(&queue->identity).is_replicated))
        return SALVAGE_KEEP;
    if (replica && replica_reassign(replica, cluster_node_id(context->store)))
        return SALVAGE_KEEP;
    if (context->topology_is_suspect && count_messages(log))
        check_note(context->store, id, "%s, and is set aside with up to %" PRIu64 " message(s)",
                   is_own ? "its only member cannot rejoin the cluster"
                          : "it belongs to no queue that is known to be here",
                   count_messages(log));
    return SALVAGE_QUARANTINE;
}

/* A member of a Raft group that has lost what it had synced must not come back under the same name. */
static void decide(struct data_check_context *context)
{
    const struct replica *topology = &broker_topology(context->broker)->replica;
    bool is_whole = check_essential_is_whole(context->store);
    bool is_clustered = (context->check->has_peers && !is_whole) || replica_members(topology)->count > 1;
    context->topology_is_suspect =
        check_journal_is_broken(context->store) || (log_needs_repair(topology->log) && !is_whole);
    context->may_heal = is_clustered || is_whole || !context->topology_is_suspect;
    bool knows_itself = node_by_id(context->broker, nodes_own_id(context->broker));
    context->resets_node = context->topology_is_suspect && (is_clustered || !knows_itself);
    LIST_EACH (node, broker_nodes(context->broker), struct cluster_node, in_broker)
        if (!context->peer && !node_is_forgotten(node) && node->id != nodes_own_id(context->broker) &&
            node_address_has_host(node->address))
            context->peer = xformat("%.*s", BYTES_ARGS(node->address));
    if (context->resets_node)
        check_renew_identity(context->store);
    if (context->resets_node)
        check_note(context->store, TOPOLOGY_LOG_ID, "%s",
                   is_clustered ? "after a salvage this node joins its cluster as a new one, and keeps the queues "
                                  "that only it holds; the others send it the rest"
                                : "all of it is lost; after a salvage the broker starts as a new one");
    struct ring logs = check_logs(context->store);
    for (struct log **log; (log = ring_first(&logs)); ring_pop(&logs))
        salvage_decide(*log, choose_action(context, *log));
    ring_free(&logs);
}

/* A queue that cannot be opened although its checksums are right is beyond a salvage. */
static bool check_queues_open(const struct data_check_context *context, struct error *err)
{
    HASH_EACH (queue, broker_table(context->broker, TABLE_QUEUES), struct declared_queue, by_id)
        if (queue->local && !queue->local->replica && !is_shared(queue))
            return error_set(err, ERROR_INTERNAL, "%s cannot be opened by this broker", queue->identity.label);
    return true;
}

static void report(const struct data_check_context *context, const struct finding *finding)
{
    struct buffer *out = &context->check->report;
    const struct declared_queue *queue = declared_queue_by_id(context->broker, finding->log_id);
    if (queue)
        buffer_format(out, "%s%s: ", queue->identity.label,
                      is_shared(queue) ? " (in this copy; the other members rebuild it)" : "");
    else if (finding->log_id == TOPOLOGY_LOG_ID)
        buffer_format(out, "the topology: ");
    else if (finding->log_id != CHECK_JOURNAL)
        buffer_format(out, "log %" PRIu64 ": ", finding->log_id);
    buffer_format(out, "%s\n", finding->text);
}

/* What a member of a larger group lacks is no loss. */
static void keep_real_losses(const struct data_check_context *context)
{
    struct ring *losses = check_losses(context->store);
    for (size_t i = losses->count; i-- > 0;) {
        struct loss *loss = ring_at(losses, i);
        const struct declared_queue *queue = declared_queue_by_id(context->broker, loss->log_id);
        loss->time = context->check->now;
        if (!queue || (is_shared(queue) && !context->check->forces_standalone))
            ring_remove(losses, i, 1);
    }
    if (losses->count == 0 && check_journal_is_broken(context->store))
        RING_PUSH(losses, struct loss) = (struct loss){context->check->now, LOSS_UNKNOWN_LOG, .file = "journal"};
}

/* A stream with other members is rebuilt from them, and forgets nothing. */
static bool may_forget_objects(const struct data_check_context *context)
{
    bool has_damaged_stream = false;
    struct epoch_claim claim;
    HASH_EACH (parameter, broker_table(context->broker, TABLE_PARAMETERS), struct parameter, by_names) {
        const struct declared_queue *queue =
            epoch_claim_read(parameter, &claim) ? declared_queue_by_id(context->broker, claim.queue_id) : NULL;
        has_damaged_stream |= queue && queue->local && queue->local->replica && !is_shared(queue) &&
                              log_needs_repair(queue->local->replica->log);
    }
    return context->check->forces_standalone || has_damaged_stream ||
           (context->topology_is_suspect && !context->resets_node);
}

static void never_dial(struct mesh_dialer *dialer, struct mesh_contact *contact)
{
}

static bool inspect_logs(struct data_check_context *context, struct loop *loop, struct error *err)
{
    struct mesh_dialer dialer = {never_dial};
    struct request ready = {0};
    struct broker_options options = {.default_configure = "",
                                     .default_write = "",
                                     .default_read = "",
                                     .starts_empty = true,
                                     .node_name = "",
                                     .dialer = &dialer,
                                     .joined_peer = "nowhere"}; /* Keeps it from forming a cluster. */
    context->broker = broker_open(loop, context->store, &options, &ready, err);
    if (!context->broker)
        return false;
    if (!context->check->forces_standalone)
        decide(context);
    keep_real_losses(context);
    context->ends_epochs = may_forget_objects(context);
    const struct ring *findings = check_findings(context->store);
    RING_EACH (finding, findings, const struct finding)
        report(context, finding);
    context->check->found_damage |= findings->count > 0;
    bool ok = context->check->forces_standalone ? standalone_prepare(context->broker, &context->check->report, err)
                                                : context->check->heals || check_queues_open(context, err);
    broker_close(context->broker);
    return ok;
}

/* A node that rejoins must not take itself for a new one, and found a cluster of its own. */
static bool prepare_salvage(const struct data_check_context *context, struct disk *disk, struct error *err)
{
    const struct data_check *check = context->check;
    const char *peer = context->peer ? context->peer : check->peer;
    if (check->heals && !context->may_heal)
        return error_set(err, ERROR_INTERNAL, "changes to the topology may be lost");
    return (!context->ends_epochs || epoch_marker_write(disk, err)) &&
           (!check->heals || losses_append(disk, check_losses(context->store), err)) &&
           (!context->resets_node || !peer || joining_resume(disk, peer, err));
}

static bool inspect_store(struct data_check *check, struct loop *loop, struct disk *disk, struct error *err)
{
    struct check_options options = {.fails_at_read_error = check->heals, .repairs_all = check->forces_standalone};
    struct data_check_context context = {.check = check, .store = check_open(loop, disk, options, err)};
    if (!context.store)
        return false;
    bool ok = inspect_logs(&context, loop, err);
    if (ok && check->salvages && (check->forces_standalone || check_findings(context.store)->count > 0))
        ok = prepare_salvage(&context, disk, err) && salvage_run(context.store, err);
    if (ok && check->forces_standalone) {
        joining_finish(disk);
        disk->remove(disk, BACKUP_MARKER);
        disk_sync_names(disk, ".");
    }
    store_close(context.store);
    free(context.peer);
    return ok;
}

bool data_check_run(struct data_check *check, struct disk *disk, struct error *err)
{
    /* That changes no data, and without it the files of two backups would pass for damage. */
    if (backup_is_unsettled(disk) && !backup_settle(disk, err))
        return false;
    bool is_unfinished = salvage_is_unfinished(disk);
    check->found_damage = is_unfinished;
    if (is_unfinished)
        buffer_format(&check->report, "a salvage was interrupted; what it reported as lost is not named again\n");
    if (is_unfinished && !check->salvages)
        return true;
    struct loop loop;
    loop_init(&loop);
    bool ok = (!is_unfinished || salvage_finish(&loop, disk, err)) && inspect_store(check, &loop, disk, err);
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

bool data_check_is_needed(const struct broker *broker)
{
    HASH_EACH (queue, broker_table(broker, TABLE_QUEUES), struct declared_queue, by_id)
        if (queue->local && !queue->local->replica && !is_shared(queue) && !damaged_queue_may_be_intact(queue->local))
            return true;
    return false;
}

bool data_check_heal(struct data_check check, struct disk *disk, struct error *err)
{
    check.salvages = check.heals = true;
    logger_warning("the data directory is damaged, so all of it is checked now");
    bool ok = data_check_run(&check, disk, err) &&
              (check.found_damage || error_set(err, ERROR_INTERNAL, "all its checksums are right"));
    for (struct bytes rest = buffer_bytes(&check.report); ok && rest.size;) {
        struct bytes line = bytes_take_word(&rest, '\n');
        logger_error("%.*s", BYTES_ARGS(line));
    }
    buffer_free(&check.report);
    return ok;
}
