/* Tiered streams in a cluster whose members are cut off, are lost, or do not share their store. */
#include "simulation/tiered_cluster.h"
#include "support/captured_log.h"
#include "support/publish_batches.h"

enum { COUNT = 60, SIZE = 900 };

static struct tiered_cluster storage, *const cluster = &storage;
static struct host *const hosts = storage.world.hosts;

static void begin(void)
{
    tiered_init(cluster, 1, 3);
}

static void end(void)
{
    tiered_free(cluster);
}

TestSuite(tiering_recovery, .init = begin, .fini = end);

static void publish(struct host *host, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        tiered_publish(cluster, host, 1, SIZE);
        TIERED_AWAIT(cluster, tiered_is_answered(cluster));
    }
    world_run(&cluster->world, 3000);
}

/* The first host leads the stream. */
static struct tier_epoch start_and_upload(struct bytes more_arguments)
{
    tiered_start(cluster, pack("rr", TABLE(ENTRY("x-local-retention-bytes", field_long(0))), more_arguments));
    publish(&hosts[0], COUNT);
    cr_assert(tiered_is_uploaded(cluster) && tiered_member(&hosts[0])->serving);
    return tier_current_epoch(tiered_leader(cluster)->tier);
}

Test(tiering_recovery, members_that_do_not_share_the_store_keep_their_local_copies)
{
    struct sim_bucket own[2];
    for (size_t i = 0; i < LENGTH(own); i++) {
        sim_bucket_init(&own[i], i);
        hosts[i + 1].node.bucket = &own[i];
    }
    tiered_start(cluster, TABLE(ENTRY("x-local-retention-bytes", field_long(0))));
    publish(&hosts[0], COUNT);
    world_run(&cluster->world, 20000);
    cr_assert_eq(sim_bucket_count(&cluster->bucket, "streams/*.data"), 0);
    cr_assert(stream_tier_status(&tiered_leader(cluster)->queue).is_behind);
    for (size_t i = 0; i < cluster->size; i++) {
        cr_assert_eq(stream_local_first(tiered_member(&hosts[i])), 0);
        tiered_read_to(cluster, &hosts[i], READER_CHUNKS, FROM_FIRST, COUNT);
    }
    for (size_t i = 0; i < LENGTH(own); i++) {
        tiered_crash(cluster, &hosts[i + 1], SIM_KILL);
        sim_bucket_free(&own[i]);
        hosts[i + 1].node.bucket = &cluster->bucket;
        host_start(&hosts[i + 1]);
        TIERED_AWAIT(cluster, tiered_is_whole(cluster));
    }
    TIERED_AWAIT(cluster, stream_local_first(tiered_member(&hosts[0])) > 0);
}

Test(tiering_recovery, a_member_that_is_cut_off_does_not_take_retention_for_damage)
{
    start_and_upload(TABLE(ENTRY("x-max-length-bytes", field_long(2 * COUNT * SIZE))));
    world_isolate(&cluster->world, 2, true);
    publish(&hosts[0], 2 * COUNT);
    cr_assert(cluster->first_offset >= COUNT && tiered_member(&hosts[2])->first_offset == 0);
    tiered_seek(cluster, &hosts[2], READER_CHUNKS, FROM_FIRST);
    world_run(&cluster->world, 10000);
    world_heal(&cluster->world);
    TIERED_AWAIT(cluster, tiered_is_whole(cluster));
    tiered_read_to(cluster, &hosts[2], READER_CHUNKS, FROM_FIRST, 3 * COUNT);
    cr_assert_null(tiering_fault(hosts[2].node.broker->host.tiering));
}

Test(tiering_recovery, a_reader_forgets_what_a_deposed_leader_never_committed)
{
    start_and_upload(NO_TABLE);
    publish(&hosts[0], 3);
    /* This message shares its segment with the first ones that do not commit. */
    cr_assert_eq(stream_local_first(tiered_member(&hosts[0])), COUNT + 3);
    tiered_publish(cluster, &hosts[0], 1, SIZE);
    TIERED_AWAIT(cluster, tiered_is_answered(cluster));
    world_isolate(&cluster->world, 0, true);
    for (unsigned i = 0; i < COUNT; i++) {
        tiered_publish(cluster, &hosts[0], 1, SIZE);
        world_run(&cluster->world, 1);
    }
    world_run(&cluster->world, QUIET_TIME);
    /* It reads one chunk, and then holds the rest of that segment. */
    tiered_seek(cluster, &hosts[0], READER_CHUNKS, FROM_OFFSET(COUNT + 3));
    world_run(&cluster->world, 10);
    cr_assert_gt(cluster->readers[0][READER_CHUNKS].chunks.cursor.log.run.size, 2 * SIZE);
    tiered_publish(cluster, &hosts[1], COUNT, SIZE);
    world_run(&cluster->world, 15000);
    world_heal(&cluster->world);
    TIERED_AWAIT(cluster, tiered_is_whole(cluster) && tiered_is_uploaded(cluster));
    cr_assert_gt(stream_local_first(tiered_member(&hosts[0])), COUNT + 4);
    TIERED_AWAIT(cluster,
                 (tiered_read(cluster, &hosts[0], 1), cluster->readers[0][READER_CHUNKS].next == 3 * COUNT + 4));
    tiered_check_messages(cluster);
}

Test(tiering_recovery, an_orphan_of_a_page_is_deleted_although_its_first_object_is_much_older)
{
    tiered_start(cluster, TABLE(ENTRY("x-local-retention-bytes", field_long(0))));
    publish(&hosts[0], 1);
    world_run(&cluster->world, 2 * TIERING_SMALL.orphan_age);
    struct manifest_item orphan = {.end.offset = 4, .is_page = true};
    struct object_name name = item_name(tier_current_epoch(tiered_leader(cluster)->tier), &orphan);
    sim_bucket_write(&cluster->bucket, name, BYTES("page"), hosts[0].node.loop.wall);
    publish(&hosts[0], COUNT);
    TIERED_AWAIT(cluster, !sim_bucket_find(&cluster->bucket, name.text));
}

Test(tiering_recovery, every_member_of_an_idle_stream_names_a_missing_object)
{
    start_and_upload(NO_TABLE);
    struct object_name name = sim_bucket_match(&cluster->bucket, "*.data", 0)->listed.name;
    sim_bucket_remove(&cluster->bucket, name.text);
    world_run(&cluster->world, 60000);
    for (size_t i = 0; i < cluster->size; i++) {
        struct chunk_sink reader;
        chunk_sink_open(&reader, &hosts[i].node, "s", FROM_FIRST);
        TIERED_AWAIT(cluster, reader.result == LOG_READ_DAMAGED);
        assert_contains(reader.chunk_reader.cursor.log.fault->text, "%s", name.text);
        cr_assert_eq(reader.sink.received.count, 0);
        chunk_sink_close(&reader);
    }
}

static void expect_restorable(struct tier_epoch epoch, uint64_t end)
{
    world_run(&cluster->world, 3 * TIERING_SMALL.orphan_age);
    cr_assert_eq(tiered_restore(cluster, cluster->second, epoch), end);
    tiered_read_to(cluster, cluster->second, READER_AMQP, FROM_FIRST, end);
    tiered_check_messages(cluster);
}

Test(tiering_recovery, a_forced_shrink_to_a_stale_member_leaves_the_objects_restorable)
{
    struct tier_epoch epoch = start_and_upload(NO_TABLE);
    uint64_t survivor = tiered_queue(&hosts[2])->identity.member;
    tiered_crash(cluster, &hosts[2], SIM_KILL);
    publish(&hosts[0], COUNT);
    cluster->world.observe = NULL;
    for (size_t i = 0; i < 2; i++)
        tiered_close_readers(cluster, &hosts[i]);
    struct call call;
    struct command shrink = {COMMAND_MOVE_MEMBER, FLAG_FORCE, .move = {tiered_queue(&hosts[0])->identity.id, survivor}};
    topology_submit(hosts[0].node.broker, shrink, call_begin(&call));
    tiered_finish(cluster, &call, true);
    host_start(&hosts[2]);
    TIERED_AWAIT(cluster, tiered_member(&hosts[2]) && tiered_member(&hosts[2])->serving);
    cr_assert_eq(stream_committed_end(tiered_member(&hosts[2])), COUNT);
    /* These take the offsets of messages that only the store has now. */
    publish(&hosts[2], 2 * COUNT);
    cr_assert_not(tier_epoch_equals(tier_current_epoch(tiered_member(&hosts[2])->tier), epoch));
    ranges_free(&cluster->confirmed);
    expect_restorable(epoch, 2 * COUNT);
}

Test(tiering_recovery, the_loss_of_its_only_node_leaves_a_stream_restorable)
{
    struct bytes arguments =
        TABLE(ENTRY("x-local-retention-bytes", field_long(0)), ENTRY("x-initial-cluster-size", field_long(1)));
    tiered_start(cluster, arguments);
    publish(&hosts[0], COUNT);
    struct tier_epoch epoch = tier_current_epoch(tiered_member(&hosts[0])->tier);
    tiered_crash(cluster, &hosts[0], SIM_POWER_CUT);
    host_wipe(&hosts[0]);
    host_start(&hosts[0]);
    TIERED_AWAIT(cluster, tiered_leader(cluster));
    cr_assert_eq(stream_committed_end(tiered_leader(cluster)), 0);
    cluster->world.observe = NULL;
    tiered_close_readers(cluster, &hosts[0]);
    expect_restorable(epoch, COUNT);
    cr_assert_eq(tiered_restore(cluster, &hosts[1], epoch), COUNT);
    tiered_read_to(cluster, &hosts[0], READER_AMQP, FROM_FIRST, COUNT);
}
