#include <inttypes.h>

#include "broker/model/state.h"
#include "broker/model/stream_gate.h"
#include "core/base/logger.h"
#include "queues/damaged_queue.h"
#include "queues/deduplication.h"
#include "queues/delayed/delay_queue.h"
#include "queues/engine/engine.h"
#include "queues/mqtt/mqtt_store.h"
#include "streams/stream.h"

struct declared_queue *declared_queue_find(const struct vhost *vhost, struct bytes name)
{
    struct declared_queue *queue = HASH_FIND(&vhost->queues, name, struct declared_queue, by_name);
    return queue && !queue->delete_pending && queue->handle ? queue : NULL;
}

struct declared_queue *declared_queue_by_id(const struct broker *broker, uint64_t id)
{
    return HASH_FIND(&broker->queues, hash_key_u64(&id), struct declared_queue, by_id);
}

static struct hash_table *table_of(const struct declared_queue *queue)
{
    return queue->for_replies ? &queue->vhost->reply_queues : &queue->vhost->queues;
}

static void match_policies(struct declared_queue *queue)
{
    const struct queue_spec *spec = &queue->identity.spec;
    if (!queue->for_replies)
        queue->policies = policies_match(&queue->vhost->policies, spec->type, spec->name);
}

static void resolve_settings(struct declared_queue *queue)
{
    struct settings settings;
    policy_match_resolve(&queue->policies, &queue->identity.spec, queue->structure, &settings);
    settings_release(queue->identity.settings);
    queue->identity.settings = settings_copy(&settings);
}

static void fix_structure(struct declared_queue *queue, const struct bytes *stored)
{
    struct buffer structure = {0};
    if (!stored)
        policy_match_structure(&queue->policies, &structure);
    else if (stored->size)
        buffer_add(&structure, *stored);
    queue->structure = buffer_bytes(&structure);
}

/* As bytes_copy(), but within a zeroed allocation, because there may be very many queues. */
static struct bytes copy_into(uint8_t **space, struct bytes bytes)
{
    struct bytes copy = {*space, bytes.size};
    *space = put_bytes(*space, bytes) + 1;
    return copy;
}

static struct declared_queue *create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                     uint64_t id, struct label label)
{
    struct bytes text = bytes_of(label.text);
    struct declared_queue *queue = xcalloc(1, sizeof *queue + spec->name.size + spec->arguments.size + text.size + 3);
    struct queue_identity *identity = &queue->identity;
    uint8_t *space = (uint8_t *)(queue + 1);
    identity->spec = *spec;
    identity->spec.name = copy_into(&space, spec->name);
    identity->spec.arguments = copy_into(&space, spec->arguments);
    identity->label = (const char *)copy_into(&space, text).data;
    identity->settings = settings_copy(&(struct settings){0});
    identity->id = id;
    queue->vhost = vhost;
    list_init(&queue->sessions);
    list_init(&queue->watches);
    queue->for_replies = id & REPLY_QUEUE_ID_BIT;
    destination_init(&queue->destination, DESTINATION_QUEUE, spec->name);
    queue->destination.is_stream = spec->type == QUEUE_STREAM;
    hash_add(&broker->queues, &queue->by_id, hash_key_u64(&identity->id));
    return queue;
}

uint64_t declared_queue_take_id(struct broker *broker, uint64_t stored, struct error *err)
{
    uint64_t id = stored ? stored : ++broker->cluster.last_log_id;
    if (id != TOPOLOGY_LOG_ID && !(id & REPLY_QUEUE_ID_BIT) && !declared_queue_by_id(broker, id))
        return id;
    error_format(err, ERROR_INTERNAL, "the topology gives a queue the id %" PRIu64 ", which is not free", id);
    logger_limited(LOGGER_ERROR, "%s", err->text);
    return 0;
}

struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id, const struct bytes *structure)
{
    struct declared_queue *queue = create(broker, vhost, spec, id, vhost_label(vhost, DESTINATION_QUEUE, spec->name));
    if (bytes_equal(spec->name, MQTT_STORE_NAME))
        return vhost->mqtt_store = queue;
    match_policies(queue);
    fix_structure(queue, structure);
    resolve_settings(queue);
    hash_add(table_of(queue), &queue->by_name, queue->identity.spec.name);
    stream_gate_update(queue);
    return queue;
}

struct declared_queue *declared_queue_create_unlogged(struct vhost *vhost, struct bytes name, uint64_t node)
{
    struct queue_spec spec = {.name = name, .type = QUEUE_CLASSIC, .auto_delete = true};
    /* Random, because the files of an earlier boot's reply queues may still be waiting for their removal. */
    uint64_t id;
    random_fill(&id, sizeof id);
    struct declared_queue *queue = declared_queue_create(vhost->broker, vhost, &spec, id | REPLY_QUEUE_ID_BIT, NULL);
    queue->home = node;
    return queue;
}

void declared_queue_create_for(struct exchange *exchange, struct vhost *vhost, const struct queue_spec *spec,
                               uint64_t id)
{
    struct declared_queue *queue =
        create(vhost->broker, vhost, spec, id, vhost_label(vhost, DESTINATION_EXCHANGE, exchange->spec.name));
    queue->delays_for = exchange;
    exchange->delayed_store = &queue->destination;
}

void declared_queue_follow(struct declared_queue *queue)
{
    meter_follow(&queue->vhost->broker->meters, &queue->meter, &queue->vhost->meter, queue);
}

uint64_t declared_queue_failures(const struct declared_queue *queue)
{
    const struct loss_counts *losses = queue->local ? queue->local->losses : NULL;
    if (!losses)
        return 0;
    uint64_t count = losses->refused + losses->undecodable + losses->skipped;
    for (size_t reason = 0; reason < DEATH_REASON_COUNT; reason++)
        count += losses->dead_lettered[reason] + losses->dropped[reason];
    return count;
}

void declared_queue_watch_length(struct declared_queue *queue)
{
    struct queue_counts counts = declared_queue_own_counts(queue);
    if (counts.ready || counts.unacked ||
        declared_queue_failures(queue) != meter_total(queue->meter, COUNTERS(COUNT_FAILED)))
        declared_queue_follow(queue);
}

static void reconfigure(struct declared_queue *queue)
{
    bool had_window = settings_have(queue->identity.settings, SETTING_DEDUPLICATION_WINDOW);
    resolve_settings(queue);
    if (!queue->local)
        return;
    deduplication_configure(queue->local, had_window);
    queue->local->ops->reconfigure(queue->local);
}

void declared_queue_apply_policies(struct declared_queue *queue)
{
    struct policy_match before = queue->policies;
    match_policies(queue);
    if (memcmp(&before, &queue->policies, sizeof before) != 0)
        reconfigure(queue);
}

void declared_queue_set_arguments(struct declared_queue *queue, struct bytes arguments)
{
    struct bytes former = queue->identity.spec.arguments;
    if (bytes_equal(arguments, former) || declared_queue_is_hidden(queue))
        return;
    queue->identity.spec.arguments = bytes_copy(arguments);
    reconfigure(queue);
    if (queue->has_new_arguments)
        bytes_free(former);
    queue->has_new_arguments = true;
}

static void close_local(struct broker *broker, struct declared_queue *queue, bool delete)
{
    struct queue *local = queue->local;
    if (!local)
        return;
    if (queue->handle == local)
        queue->handle = NULL;
    queue->local = NULL;
    local->ops->close(local, delete);
    broker->hooks->changed_role(broker, queue);
}

/* A replica whose log cannot be opened asks again at each change of members, because only one is rebuilt at a time. */
static void rebuild_if_damaged(struct broker *broker, struct declared_queue *queue, const struct placement *placement)
{
    if (queue->local->replica || members_voter_count(&placement->members) < 2)
        return;
    queue->copy_damaged = true;
    broker->hooks->found_damaged_copy(broker, queue);
}

static void open_local(struct broker *broker, struct declared_queue *queue, const struct placement *placement)
{
    struct queue_identity *identity = &queue->identity;
    identity->founders = members_have(&placement->founders, identity->member) ? &placement->founders : NULL;
    if (queue->delays_for)
        queue->local = delay_queue_open(&broker->host, identity);
    else if (queue == queue->vhost->mqtt_store)
        queue->local = mqtt_store_open(&broker->host, identity);
    else if (identity->spec.type == QUEUE_STREAM)
        queue->local = stream_open(&broker->host, identity);
    else
        queue->local = engine_open(&broker->host, identity);
    identity->founders = NULL;
    queue->copy_damaged = false;
    rebuild_if_damaged(broker, queue, placement);
    broker->hooks->changed_role(broker, queue);
}

static uint64_t own_member(const struct broker *broker, const struct declared_queue *queue,
                           const struct members *members)
{
    size_t place = members_find_node(members, nodes_own_id(broker));
    /* Until the topology has recorded this boot, a transient queue is from an earlier one, and about to be deleted. */
    bool current = queue->identity.spec.durable || queue->for_replies || nodes_have_booted(broker);
    return place < members->count && current ? members->ids[place] : 0;
}

/* A replicated queue's leader can move, and its clients must not notice. On a node that stands alone it cannot, but a
 * queue that once had other members may first need an election. */
static bool needs_proxy(const struct broker *broker, const struct declared_queue *queue)
{
    if (queue->home != nodes_own_id(broker))
        return true;
    if (!traits_of(&queue->identity).is_replicated)
        return false;
    const struct replica *replica = queue->local ? queue->local->replica : NULL;
    return broker->options.dialer || declared_queue_is_remote(queue) || (replica && !replica->serving);
}

void declared_queue_open(struct broker *broker, struct declared_queue *queue)
{
    struct placement placement = placement_of(queue);
    uint64_t member = own_member(broker, queue, &placement.members);
    struct replica *replica = queue->local ? queue->local->replica : NULL;
    /* A copy that is dropped by force may hold messages that the survivor lacks. The survivor drops its own if that
     * cannot be opened. */
    if (placement_is_forced(&placement) && queue->local && member != queue->identity.member && !(member && replica))
        log_keep_files(replica ? replica->log : damaged_queue_log(queue->local));
    bool takes_over = member && placement_is_forced(&placement);
    if (member != queue->identity.member && !(takes_over && replica))
        close_local(broker, queue, true);
    queue->identity.member = member;
    if (member && !queue->local)
        open_local(broker, queue, &placement);
    else if (queue->local)
        rebuild_if_damaged(broker, queue, &placement);
    if (takes_over && queue->local->replica)
        replica_force_sole(queue->local->replica, member);
    if (queue->local && queue->local->replica && queue->local->replica->group)
        replica_set_desired_members(queue->local->replica, &placement.members);

    bool direct = !needs_proxy(broker, queue);
    if (direct && declared_queue_is_remote(queue))
        queue->handle->ops->close(queue->handle, false);
    if (direct)
        queue->handle = queue->local;
    else if (!queue->handle)
        queue->handle = broker->hooks->open_proxy(broker, queue);
}

void declared_queue_destroy(struct broker *broker, struct declared_queue *queue, bool delete)
{
    LIST_EACH (watch, &queue->watches, struct queue_watch, in_queue) {
        queue_watch_end(watch);
        loop_defer(broker->loop, watch->gone);
    }
    stream_gate_close(queue);
    if (delete)
        broker->hooks->deleting_queue(queue);
    if (declared_queue_is_remote(queue)) {
        queue->handle->ops->close(queue->handle, delete);
        queue->handle = NULL;
    }
    close_local(broker, queue, delete);
    if (!queue->for_replies)
        placement_set(broker, queue, NULL);
    if (!broker->recovering && !queue->for_replies && !declared_queue_is_hidden(queue) && delete)
        meters_count_churn(&broker->meters, CHURN_QUEUE_DELETED);
    meter_free(&broker->meters, &queue->meter);
    if (queue->delays_for) {
        queue->delays_for->delayed_store = NULL;
    } else if (queue == queue->vhost->mqtt_store) {
        queue->vhost->mqtt_store = NULL;
    } else {
        queue->destination.is_deleted = true;
        vhost_unbind_all(queue->vhost, &queue->destination);
        hash_remove(table_of(queue), &queue->by_name);
    }
    hash_remove(&broker->queues, &queue->by_id);
    list_remove(&queue->in_owner);
    bytes_free(queue->structure);
    if (queue->has_new_arguments)
        bytes_free(queue->identity.spec.arguments);
    settings_release(queue->identity.settings);
    bulk_delete_queue(broker, queue);
}

bool declared_queue_check_owner(const struct declared_queue *queue, uint64_t owner, bool strict, struct error *err)
{
    if (queue->owner == owner || (queue->owner == 0 && !strict))
        return true;
    return error_set(err, ERROR_CONFLICT,
                     "cannot obtain exclusive access to locked %s. It could be originally declared on another "
                     "connection or the exclusive property value does not match that of the original declaration.",
                     queue->identity.label);
}

void queue_count_activity(const struct queue *handle, enum counter counter, uint64_t amount)
{
    struct meters *meters = &CONTAINER_OF(handle->host, struct broker, host)->meters;
    struct declared_queue *queue = declared_queue_of(handle);
    if (!meter_is_active(queue->meter))
        declared_queue_follow(queue);
    queue->meter->counts[counter] += amount;
    meters->by_queue_type[queue->identity.spec.type][counter] += amount;
}

struct queue_details declared_queue_own_details(const struct declared_queue *queue, bool with_head)
{
    bool has_engine = declared_queue_is_served_here(queue) && queue->local->replica &&
                      !declared_queue_is_hidden(queue) && !traits_of(&queue->identity).keeps_consumed;
    return has_engine ? engine_details(queue->local, with_head) : (struct queue_details){0};
}
