/* What a cluster promises the clients of the stream protocol. The first host leads the stream "s" to begin with. */
#include "broker/ops/stream_access.h"
#include "simulation/trio.h"
#include "streams/groups/group_membership.h"
#include "support/publish_batches.h"

static struct test_sender sender; /* On the second host. */

static struct declared_queue *stream_on(unsigned host)
{
    return host_is_ready(&hosts[host]) ? stream_find(hosts[host].node.guest.vhost, BYTES("s")) : NULL;
}

static bool leads(unsigned host)
{
    const struct declared_queue *stream = stream_on(host);
    return stream && stream->local && queue_is_serving(stream->local);
}

static void begin(uint64_t seed, int64_t max_length)
{
    struct call call;
    history_open(&history, seed, 3, 3);
    struct bytes arguments = TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long(32 * KIB)),
                                   ENTRY("x-max-length-bytes", field_long(max_length)));
    cr_assert(broker_create_stream(&hosts[0].node.guest, BYTES("s"), arguments, call_begin(&call)));
    AWAIT(1000, call.done && leads(0));
    test_sender_open(&sender, &hosts[1].node);
}

static void end(void)
{
    test_sender_close(&sender);
    history_close(&history);
}

static void set_up(void)
{
    begin(1, 64 * KIB);
}

TestSuite(native, .init = set_up, .fini = end);

static void publish(const char *reference, struct range ids, uint32_t size)
{
    uint64_t confirmed = sender.confirmed;
    batches_publish(&sender, stream_on(1)->handle, reference, ids, size);
    AWAIT(5000, sender.confirmed > confirmed);
}

static int64_t ask(enum query_kind kind, const char *name)
{
    struct query query;
    batches_ask(&query, stream_on(1)->handle, kind, name);
    AWAIT(5000, batches_is_answered(&query));
    return batches_take_answer(&query);
}

static void hand_over(unsigned host)
{
    struct broker *broker = hosts[host].node.broker;
    remote_hand_over(broker, stream_on(host), nodes_own_id(broker));
    AWAIT(1000, leads(host));
}

/* ---- Sequences and offsets ---- */

static void track_some(void)
{
    publish("relay", (struct range){0, 5}, 100);
    batches_store_offset(stream_on(1)->handle, "reader", 3);
    cr_assert_eq(ask(QUERY_OFFSET, "reader"), 3);
}

static void expect_tracked(void)
{
    cr_assert(ask(QUERY_SEQUENCE, "relay") == 4 && ask(QUERY_OFFSET, "reader") == 3);
    struct chunk_sink chunk_sink;
    world_run(world, 100);
    chunk_sink_open(&chunk_sink, &hosts[2].node, "s", (struct stream_start){START_NEXT, 0});
    publish("relay", (struct range){0, 7}, 100);
    AWAIT(1000, chunk_sink.sink.received.count > 0);
    assert_chunks_read(&chunk_sink, "5-6");
    chunk_sink_close(&chunk_sink);
}

Test(native, sequences_and_offsets_outlast_the_leader)
{
    track_some();
    history_crash(&history, &hosts[0], SIM_POWER_CUT);
    expect_tracked();
}

/* By then the entries that told of them are gone. */
static void outrun_retention(void)
{
    for (uint64_t id = 0; id < 20; id++)
        publish("", (struct range){id, id + 1}, 30 * KIB);
    world_run(world, 15000);
    cr_assert_lt(queue_count(stream_on(0)->local).ready, 10);
}

Test(native, a_follower_that_is_sent_a_snapshot_has_the_sequences_and_offsets)
{
    publish("relay", (struct range){0, 2}, 100);
    batches_store_offset(stream_on(1)->handle, "reader", 1);
    world_run(world, 100);
    world_isolate(world, 2, true);
    track_some();
    outrun_retention();
    world_heal(world);
    world_run(world, 5000);
    hand_over(2);
    expect_tracked();
}

Test(native, a_follower_that_is_rebuilt_on_an_empty_disk_has_the_sequences_and_offsets)
{
    track_some();
    outrun_retention();
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_wipe(&hosts[2]);
    host_start(&hosts[2]);
    world_run(world, 5000);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_start(&hosts[2]);
    world_run(world, 5000);
    hand_over(2);
    expect_tracked();
}

Test(native, a_deposed_leader_forgets_what_it_could_not_commit)
{
    struct test_sender stranded;
    track_some();
    world_isolate(world, 0, true);
    test_sender_open(&stranded, &hosts[0].node);
    /* Not through the handle, which would send them again. */
    batches_publish(&stranded, stream_on(0)->local, "relay", (struct range){5, 100}, 100);
    batches_store_offset(stream_on(0)->local, "reader", 99);
    cr_assert_eq(ask(QUERY_SEQUENCE, "relay"), 4);
    world_heal(world);
    world_run(world, 5000);
    cr_assert_eq(stranded.confirmed, 0);
    test_sender_close(&stranded);
    hand_over(0);
    expect_tracked();
}

/* ---- Failing over at any moment ---- */

enum upset { UPSET_KILL, UPSET_POWER_CUT, UPSET_PARTITION, UPSET_HAND_OVER, UPSET_RESET, UPSET_COUNT };

static void upset_leader(enum upset kind)
{
    if (kind == UPSET_PARTITION)
        world_isolate(world, 0, true);
    else if (kind == UPSET_HAND_OVER)
        remote_hand_over(hosts[2].node.broker, stream_on(2), nodes_own_id(hosts[2].node.broker));
    else if (kind == UPSET_RESET)
        host_reset_links(&hosts[0]);
    else
        history_crash(&history, &hosts[0], kind == UPSET_KILL ? SIM_KILL : SIM_POWER_CUT);
}

static void begin_again(uint64_t seed)
{
    end();
    begin(seed, MIB);
    world->delay_max = 5;
    world->disk_delay_max = 3;
}

Test(native, batches_in_flight_are_stored_exactly_once_with_or_without_a_reference)
{
    enum { BATCHES = 40 };
    for (uint64_t seed = 0; seed < 4 * UPSET_COUNT; seed++) {
        struct chunk_sink chunk_sink;
        begin_again(seed);
        chunk_sink_open(&chunk_sink, &hosts[2].node, "s", FROM_FIRST);
        for (uint64_t i = 0; i < BATCHES; i++, world_run(world, 1)) {
            batches_publish(&sender, stream_on(1)->handle, seed % 2 ? "relay" : "", (struct range){3 * i, 3 * i + 3},
                            500);
            batches_store_offset(stream_on(1)->handle, "reader", i);
            if (i == 15 + seed)
                upset_leader(seed % UPSET_COUNT);
        }
        AWAIT(5000, sender.confirmed == BATCHES);
        HISTORY_CHECK(&history, ask(QUERY_OFFSET, "reader") == BATCHES - 1, "the last offset was not stored");
        world_run(world, 500);
        assert_chunks_read(&chunk_sink, "0-119");
        chunk_sink_close(&chunk_sink);
    }
}

Test(native, a_chunk_reader_on_a_follower_sees_only_what_has_committed)
{
    struct chunk_sink chunk_sink;
    struct test_sender direct;
    publish("", (struct range){0, 2}, 100);
    chunk_sink_open(&chunk_sink, &hosts[2].node, "s", FROM_FIRST);
    world_run(world, 100);

    /* The third host gets the entry, but the leader hears from nobody. */
    const struct replica *follower = stream_on(2)->local->replica;
    world->cut[0][1] = world->cut[1][0] = world->cut[2][0] = true;
    test_sender_open(&direct, &hosts[0].node);
    batches_publish(&direct, stream_on(0)->local, "", (struct range){2, 4}, 100);
    world_run(world, 100);
    cr_assert_gt(log_last_index(follower->log), follower->applied.index);
    assert_chunks_read(&chunk_sink, "0-1");
    cr_assert(chunk_reader_lag(&chunk_sink.chunk_reader) == 0 && direct.confirmed == 0);

    world_heal(world);
    AWAIT(1000, direct.confirmed == 1 && chunk_sink.sink.received.count == 4);
    assert_chunks_read(&chunk_sink, "0-3");
    test_sender_close(&direct);
    chunk_sink_close(&chunk_sink);
}

Test(native, a_chunk_reader_on_a_deposed_leader_never_sees_what_is_cut_off)
{
    struct chunk_sink chunk_sink;
    struct test_sender stranded;
    publish("", (struct range){0, 2}, 100);
    chunk_sink_open(&chunk_sink, &hosts[0].node, "s", FROM_FIRST);
    world_isolate(world, 0, true);
    test_sender_open(&stranded, &hosts[0].node);
    batches_publish(&stranded, stream_on(0)->local, "", (struct range){100, 101}, 30 * KIB);
    publish("", (struct range){2, 3}, 30 * KIB);
    assert_chunks_read(&chunk_sink, "0-1");
    world_heal(world);
    AWAIT(5000, chunk_sink.sink.received.count > 2);
    assert_chunks_read(&chunk_sink, "0-2");
    test_sender_close(&stranded);
    chunk_sink_close(&chunk_sink);
}

/* ---- Groups ---- */

/* One on each host. */
static struct member {
    struct consumer membership;
    bool active;
    uint64_t notice;
} members[3];

static struct member *member_of(struct consumer *membership)
{
    return CONTAINER_OF(membership, struct member, membership);
}

static bool has_room(struct consumer *membership)
{
    return membership != NULL;
}

static void take_notice(struct consumer *membership, const struct delivery *notice)
{
    member_of(membership)->notice = notice->id;
    if (notice->offset == MEMBERSHIP_NOTICE_STOP)
        return;
    for (size_t i = 0; i < LENGTH(members); i++)
        HISTORY_CHECK(&history, !members[i].active, "member %td begins while member %zu is active",
                      member_of(membership) - members, i);
    member_of(membership)->active = true;
}

static void interrupted(struct consumer *membership)
{
    member_of(membership)->active = false;
}

static void dropped(struct consumer *membership, const struct error *cause)
{
    HISTORY_CHECK(&history, !cause, "%s", cause->text);
    interrupted(membership);
}

/* `partition` is as in struct consumer. */
static void join_group(unsigned host, uint64_t rank, uint16_t partition)
{
    static const struct consumer_ops ops = {has_room, take_notice, dropped, interrupted};
    struct error err;
    members[host] =
        (struct member){.membership = {.ops = &ops, .mode = CONSUMER_MEMBERSHIP, .rank = rank, .partition = partition}};
    cr_assert(queue_attach(stream_on(host)->handle, &members[host].membership,
                           TABLE(ENTRY("x-stream-group", field_string("group"))), &err));
    queue_resume(&members[host].membership);
    world_run(world, 100);
}

static void leave_group(unsigned host)
{
    members[host].active = false;
    queue_detach(&members[host].membership);
}

Test(native, a_partition_moves_to_a_new_member_only_when_the_last_has_let_go)
{
    join_group(1, 1, 2);
    AWAIT(1000, members[1].active);
    join_group(2, 2, 2);
    world_run(world, 5000);
    cr_assert(members[1].notice == 1 && !members[2].active);
    members[1].active = false;
    queue_settle(&members[1].membership, &(struct settlement){.first_id = members[1].notice, .count = 1});
    AWAIT(100, members[2].active);
    leave_group(2);
    AWAIT(100, members[1].active);
    leave_group(1);
}

/* The member that is active is on each host in turn, the leader's too. */
Test(native, a_group_never_has_two_active_members_across_a_failover)
{
    for (unsigned seed = 0; seed < 9 * UPSET_COUNT; seed++) {
        unsigned first = seed / UPSET_COUNT % 3;
        enum upset kind = seed % UPSET_COUNT;
        begin_again(seed);
        publish("", (struct range){0, 1}, 100);
        for (unsigned rank = 0; rank < 3; rank++)
            join_group((first + rank) % 3, rank, 0);
        AWAIT(1000, members[first].active);
        upset_leader(kind);
        world_run(world, 8000);
        bool is_lost = first == 0 && kind <= UPSET_PARTITION;
        HISTORY_CHECK(&history, members[first + is_lost].active, "the oldest member that is left is not active");
        world_heal(world);
        world_run(world, 5000);
        HISTORY_CHECK(&history, members[first + is_lost].active, "the turn has moved without need");
        for (unsigned i = 0; i < 3; i++)
            leave_group(i);
    }
}
