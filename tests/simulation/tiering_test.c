/* Random faults of nodes and of the object store while a tiered stream is written and read, and then its recovery by
 * a second cluster. LEVERET_SEEDS sets how many seeds each part runs, from LEVERET_SEED on. */
#include <inttypes.h>

#include "broker/ops/admin.h"
#include "broker/ops/tiering_admin.h"
#include "core/base/logger.h"
#include "simulation/tiered_cluster.h"
#include "support/campaign.h"
#include "support/publish_batches.h"

enum { STEPS = 300, STALL_MAX = 3000, MAX_AGE = 12000 /* Milliseconds. */, MAX_SIZE = 80000 };
enum { SEEDS_DEFAULT = 12 };

/* What has happened in all seeds, to show that the campaign reaches it. */
static struct {
    uint64_t pages, orphans, remote_reads, trims, rebuilds;
} reached;

struct tiering_run {
    struct tiered_cluster cluster;
    struct retention_limits limits;
    uint64_t position;      /* The highest that the group has been given. */
    uint64_t checked_first; /* Retention up to this offset has been checked. */
    struct tier_epoch epoch;
    struct call policy;
    struct host *policy_host; /* NULL unless that call has been made. */
    bool is_rebuilding, is_deleting, is_adopted;
};

static size_t below(struct tiering_run *run, size_t limit)
{
    return seeded_below(&run->cluster.world.random, limit);
}

static struct host *any_host(struct tiering_run *run)
{
    return &run->cluster.world.hosts[below(run, run->cluster.size)];
}

static void note(const struct host *host, const char *event)
{
    logger_debug("== %" PRIu64 " ms: %s %s", host->world->now, host->name, event);
}

/* ---- What must hold at any moment ---- */

static void check_checkpoint(struct tiering_run *run)
{
    const struct sim_object *latest = stored_stream_checkpoint(&run->cluster.bucket, run->epoch);
    TIERED_CHECK(&run->cluster, latest, "the last checkpoint has been deleted");
    struct stored_checkpoint checkpoint;
    const char *fault = stored_checkpoint_parse(sim_object_bytes(latest), &checkpoint);
    if (!fault)
        fault = stored_stream_check(&run->cluster.bucket, &checkpoint.manifest, checkpoint.first_offset, NULL);
    TIERED_CHECK(&run->cluster, !fault, "in the latest checkpoint, %s", fault);
    manifest_clear(&checkpoint.manifest);
}

static void on_bucket_changed(struct sim_bucket *bucket, const char *name, bool is_deleted, unsigned user)
{
    struct tiering_run *run = CONTAINER_OF(bucket, struct tiering_run, cluster.bucket);
    struct object_name text = object_name_of("%s", name);
    struct checkpoint_name checkpoint;
    struct range offsets;
    bool is_page, is_checkpoint = checkpoint_name_parse(&text, &checkpoint);
    logger_debug("== cluster %u %s %s", user, is_deleted ? "deletes" : "writes", name);
    if (is_checkpoint && !run->epoch.number)
        run->epoch = checkpoint.epoch;
    TIERED_CHECK(&run->cluster,
                 user == FIRST_CLUSTER || (is_deleted && run->is_adopted) || !strstr(name, epoch_name(run->epoch).text),
                 "the second cluster has changed %s", name);
    if (run->is_deleting || run->is_adopted || user != FIRST_CLUSTER)
        return;
    if (item_name_parse(&text, &offsets, &is_page)) {
        reached.pages += is_page && !is_deleted;
        reached.orphans += is_deleted && offsets.end > run->cluster.first_offset;
    }
    if (is_checkpoint || (is_deleted && run->epoch.number))
        check_checkpoint(run);
}

/* Retention removes whole segments and objects, so it may go below its limit on size by one of them. */
static void check_retention(struct tiering_run *run)
{
    struct tiered_cluster *cluster = &run->cluster;
    uint64_t first = cluster->first_offset, now = 0;
    if (first == run->checked_first || first > cluster->messages.count)
        return;
    run->checked_first = first;
    reached.trims++;
    uint64_t size = cluster->unseen_size + TIERED_SEGMENT_SIZE + 2 * cluster->largest_chunk;
    for (size_t offset = first; offset < cluster->messages.count; offset++)
        size += RING_AT(&cluster->messages, struct seen_message, offset).size;
    for (unsigned i = 0; i < cluster->size; i++)
        now = MAX(now, cluster->world.hosts[i].node.loop.wall);
    bool is_old = RING_AT(&cluster->messages, struct seen_message, first - 1).timestamp + run->limits.age <= now;
    TIERED_CHECK(cluster, size > run->limits.size || (is_old && (!run->limits.holds || first <= run->position)),
                 "retention has removed too much, up to offset %" PRIu64, first);
}

static void check_members(struct tiering_run *run)
{
    struct tiered_cluster *cluster = &run->cluster;
    for (unsigned i = 0; i < cluster->size; i++) {
        const struct stream *stream = tiered_member(&cluster->world.hosts[i]);
        if (!stream || !stream->tier)
            continue;
        const char *fault = stored_stream_check(&cluster->bucket, &stream->tier->manifest, cluster->first_offset, NULL);
        TIERED_CHECK(cluster, !fault, "in the manifest of host%u, %s", i, fault);
        const struct log *log = stream->appender.replica.log;
        uint64_t local_first =
            MAX(stream_local_first(stream), log_span_count(log) ? log_span(log, 0).offsets.first : 0);
        TIERED_CHECK(cluster, local_first <= MAX(stream->first_offset, stream_remote_end(stream)),
                     "host%u has deleted what is not in the bucket", i);
    }
    check_retention(run);
}

/* ---- Steps ---- */

static struct stream_start any_start(struct tiering_run *run, enum reader_kind kind, uint64_t *offset)
{
    const struct ring *messages = &run->cluster.messages;
    *offset = messages->count ? below(run, messages->count) : 0;
    uint64_t time = messages->count ? RING_AT(messages, struct seen_message, *offset).timestamp : 0;
    if (!time || below(run, 2))
        return FROM_OFFSET(*offset);
    return (struct stream_start){START_TIME, kind == READER_AMQP ? time / 1000 * 1000 : time};
}

/* Returns whether the call has started. */
static bool set_policy(struct tiering_run *run, struct host *host, bool tiers)
{
    struct policy_names names = {POLICY_PLAIN, BYTES("/"), BYTES("tier")};
    struct table_entry limit = below(run, 3)
                                   ? ENTRY("local-retention-bytes", field_long((int64_t)below(run, 3) * 10000))
                                   : ENTRY("local-retention-age", field_string("1s"));
    struct policy_spec spec = {BYTES("s"), BYTES("streams"), TABLE(limit), 0};
    note(host, tiers ? "sets the policy" : "clears the policy");
    if (run->policy_host)
        request_cancel(&run->policy.request);
    run->policy_host = host;
    return tiers ? admin_put_policy(host->node.broker, names, &spec, call_begin(&run->policy))
                 : admin_clear_policy(host->node.broker, names, call_begin(&run->policy));
}

static void store_position(struct tiering_run *run, struct host *host, uint64_t offset)
{
    run->position = MAX(run->position, offset + 1);
    batches_store_offset(tiered_queue(host)->handle, "g", offset);
}

static void use_stream(struct tiering_run *run, struct host *host)
{
    struct tiered_cluster *cluster = &run->cluster;
    enum reader_kind kind = below(run, 2) ? READER_CHUNKS : READER_AMQP;
    uint64_t offset;
    struct stream_start start = any_start(run, kind, &offset);
    size_t choice = below(run, 100);
    if (choice < 50)
        tiered_publish(cluster, host, 1 + below(run, 5), below(run, 20) ? 20 + below(run, 900) : 5000);
    else if (choice < 64)
        tiered_seek(cluster, host, kind, below(run, 4) ? start : FROM_FIRST);
    else if (choice < 90)
        tiered_read(cluster, host, 1 + below(run, 40));
    else if (choice < 93)
        store_position(run, host, offset);
    else if (choice < 96)
        set_policy(run, host, below(run, 4));
    else if (cluster->size > 1)
        remote_hand_over(host->node.broker, tiered_queue(host), 0);
}

static void crash(struct tiering_run *run, struct host *host)
{
    note(host, "crashes");
    if (run->policy_host == host)
        request_cancel(&run->policy.request);
    tiered_crash(&run->cluster, host, below(run, 2) ? SIM_KILL : SIM_POWER_CUT);
}

static void disturb(struct tiering_run *run, struct host *host)
{
    static const char *const events[] = {"is cut off", "pauses", "has a slow disk", "sees the store fail"};
    struct tiered_cluster *cluster = &run->cluster;
    size_t choice = below(run, 8);
    if (choice < LENGTH(events))
        note(host, events[choice]);
    if (choice == 0) {
        world_isolate(&cluster->world, host->number, true);
    } else if (choice == 1) {
        host->paused = true;
    } else if (choice == 2) {
        host->disk_free_at = cluster->world.now + below(run, 3000);
    } else if (choice == 3) {
        cluster->bucket.faults.is_down = true;
    } else if (choice < 6 || cluster->size < 3 || run->is_rebuilding || !tiered_is_whole(cluster)) {
        crash(run, host);
    } else {
        crash(run, host);
        note(host, "loses its disk");
        host_wipe(host);
        run->is_rebuilding = true;
        reached.rebuilds++;
    }
}

static void heal(struct tiering_run *run)
{
    note(run->cluster.world.hosts, "sees all healed");
    world_heal(&run->cluster.world);
    run->cluster.bucket.faults.is_down = false;
}

static void step(struct tiering_run *run)
{
    struct host *host = any_host(run);
    size_t choice = below(run, 100), pace = below(run, 30);
    run->is_rebuilding = run->is_rebuilding && !tiered_is_whole(&run->cluster);
    if (!host_is_up(host) && choice < 50) {
        note(host, "starts");
        host_start(host);
    } else if (choice < 7) {
        heal(run);
    } else if (host_is_up(host) && choice < 13) {
        disturb(run, host);
    } else if (tiered_queue(host) && !host->paused) {
        use_stream(run, host);
    }
    world_run(&run->cluster.world, below(run, pace < 15 ? 5 : pace < 28 ? 100 : 2000));
    check_members(run);
}

/* ---- After the faults ---- */

static void recover(struct tiering_run *run)
{
    struct tiered_cluster *cluster = &run->cluster;
    heal(run);
    cluster->bucket.faults.one_in = 0;
    for (struct host *host = cluster->world.hosts; host < cluster->second; host++)
        if (!host_is_up(host))
            host_start(host);
    TIERED_AWAIT(cluster, tiered_is_whole(cluster));
    /* A change of the policy that the faults have held up must not come after the last one. */
    world_run(&cluster->world, STALL_MAX);
    tiered_finish(cluster, &run->policy, set_policy(run, any_host(run), true));
    tiered_publish(cluster, any_host(run), 1, 20);
    TIERED_AWAIT(cluster, tiered_is_uploaded(cluster) && tiered_is_whole(cluster));
}

static void read_everywhere(struct tiering_run *run, struct host *host, uint64_t end)
{
    for (enum reader_kind kind = READER_CHUNKS; kind < READER_KIND_COUNT; kind++) {
        tiered_read_to(&run->cluster, host, kind, FROM_FIRST, end);
        uint64_t offset;
        struct stream_start start = any_start(run, kind, &offset);
        tiered_read_to(&run->cluster, host, kind, start, offset + 1);
    }
}

/* An orphan that begins before the first offset goes only when retention has passed its end. */
static const char *find_orphan(struct tiering_run *run)
{
    const struct sim_bucket *bucket = &run->cluster.bucket;
    const struct stream *leader = tiered_leader(&run->cluster);
    struct ring names = RING_OF(struct object_name);
    const char *orphan = sim_bucket_count(bucket, "catalog/*") <= 2 ? NULL : "an old checkpoint";
    if (!leader)
        return "unknown";
    stored_stream_check(bucket, &leader->tier->manifest, leader->first_offset, &names);
    RING_EACH (object, &bucket->objects, const struct sim_object) {
        struct range offsets;
        bool is_needed = !item_name_parse(&object->listed.name, &offsets, &(bool){0}) ||
                         (offsets.first < leader->first_offset && leader->first_offset < offsets.end);
        RING_EACH (name, &names, const struct object_name)
            is_needed |= strcmp(name->text, object->listed.name.text) == 0;
        if (!is_needed)
            orphan = object->listed.name.text;
    }
    ring_free(&names);
    return orphan;
}

static void await_no_orphans(struct tiering_run *run)
{
    struct tiered_cluster *cluster = &run->cluster;
    uint64_t deadline = cluster->world.now + 3 * TIERING_SMALL.orphan_age;
    for (const char *orphan; (orphan = find_orphan(run)); world_run(&cluster->world, 1000))
        TIERED_CHECK(cluster, cluster->world.now < deadline, "%s is never deleted", orphan);
}

static void delete_stream(struct tiering_run *run, struct host *host)
{
    struct tiered_cluster *cluster = &run->cluster;
    struct call call;
    for (struct host *each = cluster->world.hosts; each <= cluster->second; each++)
        tiered_close_readers(cluster, each);
    tiered_finish(
        cluster, &call,
        broker_delete_queue(&host->node.guest, TIERED_STREAM, (struct delete_conditions){0}, call_begin(&call)));
}

static void take_ownership(struct tiering_run *run)
{
    struct declared_queue *queue = tiered_queue(run->cluster.second);
    struct query query;
    struct call call;
    run->is_adopted = true;
    batches_ask(&query, queue->handle, QUERY_EPOCHS, "");
    TIERED_AWAIT(&run->cluster, batches_is_answered(&query));
    tiered_finish(&run->cluster, &call, tiering_take_ownership(queue, buffer_bytes(&query.answer), call_begin(&call)));
    query_reset(&query);
}

/* The first cluster is paused meanwhile, as its retention would delete what the second one reads. */
static void restore_elsewhere(struct tiering_run *run, uint64_t end)
{
    struct tiered_cluster *cluster = &run->cluster;
    struct host *second = cluster->second;
    store_position(run, any_host(run), end - 1);
    world_run(&cluster->world, STALL_MAX + 2 * TIERING_SMALL.upload_interval);
    check_members(run);
    for (struct host *host = cluster->world.hosts; host < second; host++)
        host->paused = true;
    TIERED_CHECK(cluster, tiered_restore(cluster, second, run->epoch) == end, "the restored stream ends elsewhere");
    const struct tracked *group = tracking_find(&tiered_member(second)->tracked[TRACKED_POSITION], BYTES("g"));
    TIERED_CHECK(cluster, group && group->value == end, "the group's position is not restored");
    tiered_finish(cluster, &run->policy, set_policy(run, second, true));
    tiered_publish(cluster, second, 12, 900);
    TIERED_AWAIT(cluster, stream_remote_end(tiered_member(second)) == end + 12);
    read_everywhere(run, second, end + 12);
    tiered_check_messages(cluster);
}

/* Uploads are under way when the stream is deleted. */
static void delete_everywhere(struct tiering_run *run)
{
    struct tiered_cluster *cluster = &run->cluster;
    bool adopts = below(run, 2);
    if (adopts)
        take_ownership(run);
    cluster->bucket.faults.one_in = 4;
    tiered_publish(cluster, cluster->second, 12, 900);
    TIERED_AWAIT(cluster, tiered_is_answered(cluster));
    world_run(&cluster->world, below(run, 60));
    delete_stream(run, cluster->second);
    if (!adopts) {
        struct object_name own = object_name_of("*%s*", epoch_name(run->epoch).text);
        TIERED_AWAIT(cluster, sim_bucket_count(&cluster->bucket, own.text) == cluster->bucket.objects.count);
        check_checkpoint(run);
        heal(run);
        TIERED_AWAIT(cluster, tiered_is_whole(cluster));
        run->is_deleting = true;
        delete_stream(run, any_host(run));
    }
    world_run(&cluster->world, STALL_MAX);
    TIERED_AWAIT(cluster, cluster->bucket.objects.count == 0 && cluster->bucket.late_changes.count == 0);
}

/* ---- A run ---- */

static void begin(struct tiering_run *run, uint64_t seed, unsigned size)
{
    struct tiered_cluster *cluster = &run->cluster;
    tiered_init(cluster, seed, size);
    run->limits = (struct retention_limits){below(run, 3) ? INT64_MAX : MAX_AGE, below(run, 3) ? INT64_MAX : MAX_SIZE,
                                            below(run, 2)};
    struct bytes age = run->limits.age == MAX_AGE ? TABLE(ENTRY("x-max-age", field_string("12s"))) : NO_TABLE;
    struct bytes bytes =
        run->limits.size == MAX_SIZE ? TABLE(ENTRY("x-max-length-bytes", field_long(MAX_SIZE))) : NO_TABLE;
    struct bytes hold = run->limits.holds ? TABLE(ENTRY("x-retention-hold", FIELD('t', "\1"))) : NO_TABLE;
    tiered_start(cluster, pack("rrr", age, bytes, hold));
    TIERED_AWAIT(cluster, tiered_is_whole(cluster));
    tiered_publish(cluster, cluster->world.hosts, 1, 20);
    store_position(run, cluster->world.hosts, 0);
    TIERED_AWAIT(cluster, tiered_is_answered(cluster) && tiered_is_whole(cluster));
    if (below(run, 4))
        tiered_finish(cluster, &run->policy, set_policy(run, cluster->world.hosts, true));
    cluster->world.delay_max = (unsigned[]){0, 2, 10, 40}[below(run, 4)];
    cluster->world.disk_delay_max = (unsigned[]){0, 1, 4, 15}[below(run, 4)];
    cluster->bucket.faults.delay_max = (unsigned[]){0, 5, 50, 200}[below(run, 4)];
    cluster->bucket.faults.one_in = (unsigned[]){0, 30, 8, 4}[below(run, 4)];
    cluster->bucket.faults.stall_max = STALL_MAX;
    cluster->bucket.list_max = below(run, 2) ? 7 : OBJECT_LIST_MAX;
    cluster->bucket.changed = on_bucket_changed;
}

static void run_seed(uint64_t seed, unsigned size)
{
    struct tiering_run *run = xcalloc(1, sizeof *run);
    struct tiered_cluster *cluster = &run->cluster;
    begin(run, seed, size);
    for (unsigned i = 0; i < STEPS; i++)
        step(run);
    reached.remote_reads += cluster->bucket.reads;
    recover(run);
    uint64_t end = stream_committed_end(tiered_leader(cluster));
    for (struct host *host = cluster->world.hosts; host < cluster->second; host++)
        read_everywhere(run, host, end);
    tiered_check_messages(cluster);
    await_no_orphans(run);
    restore_elsewhere(run, end);
    delete_everywhere(run);
    tiered_free(cluster);
    free(run);
}

static void run_seeds(unsigned size)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", SEEDS_DEFAULT);
    for (uint64_t seed = first; seed < first + count; seed++)
        run_seed(seed, size);
    cr_log_info("%" PRIu64 " pages, %" PRIu64 " orphans, %" PRIu64 " remote reads, %" PRIu64 " trims, %" PRIu64
                " rebuilds",
                reached.pages, reached.orphans, reached.remote_reads, reached.trims, reached.rebuilds);
    if (count >= SEEDS_DEFAULT)
        cr_assert(reached.pages && reached.orphans && reached.remote_reads && reached.trims &&
                  (size == 1 || reached.rebuilds));
}

Test(tiering, one_node)
{
    run_seeds(1);
}

Test(tiering, three_nodes)
{
    run_seeds(3);
}
