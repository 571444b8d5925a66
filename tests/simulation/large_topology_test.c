/* A topology so large that its snapshots and its policy updates take several turns of the loop. */
#include "broker/ops/import.h"
#include "cluster/raft/raft_group.h"
#include "simulation/trio.h"

TRIO_SUITE(large_topology);

enum { MANY = 2500 };

static struct replica *replica_of(const struct host *host)
{
    return &host->node.broker->topology->replica;
}

static void finish_import(struct import *import)
{
    struct call call;
    import_submit(import, call_begin(&call));
    import_free(import);
    cr_assert(trio_finish(&call, true), "%s", call.request.err.text);
}

/* With long names, and each bound to an exchange. */
static void declare_queues(struct host *host, struct range numbers)
{
    struct import import;
    struct error err;
    import_init(&import, host->node.broker);
    for (uint64_t number = numbers.first; number < numbers.end; number++) {
        char *name = xformat("%0200ju", (uintmax_t)number);
        struct binding_names names = {BYTES("amq.direct"), DESTINATION_QUEUE, bytes_of(name), BYTES("key"), NO_TABLE};
        cr_assert(import_queue(&import, BYTES("/"), queue_spec_of(name, QUEUE_CLASSIC, NO_TABLE), &err), "%s",
                  err.text);
        cr_assert(import_binding(&import, BYTES("/"), names, &err), "%s", err.text);
        free(name);
    }
    finish_import(&import);
}

/* Whatever the order in which its tables hold things. */
static uint64_t digest_state(const struct host *host)
{
    struct buffer state = {0};
    uint64_t sum = 0;
    struct state_cursor cursor = command_begin_state(host->node.broker, &state);
    command_continue_state(&cursor, &state, SIZE_MAX);
    cr_assert_gt(state.size, MIB);
    for (struct scanner in = scanner_of(buffer_bytes(&state)); in.rest.size;) {
        struct bytes before = in.rest;
        struct command command;
        cr_assert(command_decode(&command, &in));
        sum += hash_stable((struct bytes){before.data, before.size - in.rest.size});
    }
    buffer_free(&state);
    return sum;
}

static bool are_level(void)
{
    for (unsigned i = 0; i < 3; i++)
        if (!host_is_ready(&hosts[i]) || replica_of(&hosts[i])->applied.index != replica_of(&hosts[0])->proposed.index)
            return false;
    return true;
}

static void verify_agreement(size_t queue_count)
{
    AWAIT(5000, are_level());
    for (unsigned i = 0; i < 3; i++) {
        cr_assert_eq(hosts[i].node.guest.vhost->queues.count, SUBJECT_COUNT + queue_count);
        cr_assert_eq(digest_state(&hosts[i]), digest_state(&hosts[0]));
    }
}

/* The first snapshot may be a back-up, which keeps them. */
static void drop_entries(const struct host *host)
{
    log_take_snapshot(replica_of(host)->log);
    log_take_snapshot(replica_of(host)->log);
}

static void cut_all_power(void)
{
    for (unsigned i = 0; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_POWER_CUT);
    for (unsigned i = 0; i < 3; i++)
        host_start(&hosts[i]);
}

static void pause_between_slices(struct world *unused, struct host *host)
{
    host->paused = host == &hosts[0] && replica_of(host)->group->writer;
}

Test(large_topology, all_agree_after_a_follower_is_rebuilt_and_the_leader_dies_between_slices)
{
    declare_queues(&hosts[1], (struct range){0, MANY});
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_wipe(&hosts[2]);
    declare_queues(&hosts[1], (struct range){MANY, MANY + 1});
    drop_entries(&hosts[0]);
    host_start(&hosts[2]);
    AWAIT(5000, host_is_ready(&hosts[2]));
    cr_assert_gt(replica_of(&hosts[0])->group->snapshots_offered, 0);
    verify_agreement(MANY + 1);

    world->observe = pause_between_slices;
    log_request_backup_snapshot(replica_of(&hosts[0])->log, true);
    AWAIT(1000, hosts[0].paused);
    cr_assert(replica_of(&hosts[0])->serving);
    world->observe = NULL;
    history_crash(&history, &hosts[0], SIM_POWER_CUT);
    declare_queues(&hosts[2], (struct range){MANY + 1, MANY + 2});
    host_start(&hosts[0]);
    verify_agreement(MANY + 2);
    cut_all_power();
    verify_agreement(MANY + 2);
}

static unsigned slices_sent;

static void count_slices(struct world *unused, struct host *host)
{
    struct raft_group *group = replica_of(host)->group;
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        slices_sent += group->writer && replication->snapshot_send.state == SNAPSHOT_SEND_RUNNING;
}

Test(large_topology, the_snapshot_for_a_new_node_is_written_in_slices_and_changes_go_on_afterwards)
{
    declare_queues(&hosts[1], (struct range){0, MANY});
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_wipe(&hosts[2]);
    drop_entries(&hosts[0]);
    world_run(world, QUIET_TIME);
    world->observe = count_slices;
    host_start(&hosts[2]);
    AWAIT(5000, host_is_ready(&hosts[2]));
    cr_assert_geq(slices_sent, MIB / SNAPSHOT_SLICE - 1);
    declare_queues(&hosts[2], (struct range){MANY, MANY + 1});
    verify_agreement(MANY + 1);
}

static bool has_met;

/* Slices take no simulated time, so only this makes one meet the snapshot that arrives. */
static void save_while_a_snapshot_arrives(struct world *unused, struct host *host)
{
    struct raft_group *group = replica_of(host)->group;
    if (!group->snapshot_receive)
        return;
    snapshot_writer_end(group);
    has_met = !snapshot_writer_begin(group);
}

Test(large_topology, a_snapshot_from_the_leader_ends_one_that_the_follower_is_writing)
{
    declare_queues(&hosts[1], (struct range){0, MANY});
    world_isolate(world, 2, true);
    world_run(world, 3000);
    declare_queues(&hosts[1], (struct range){MANY, MANY + 1});
    drop_entries(&hosts[0]);
    world->observe = save_while_a_snapshot_arrives;
    /* The observer keeps time from passing until the snapshot has arrived. */
    world->delay_max = 0;
    world_heal(world);
    verify_agreement(MANY + 1);
    cr_assert(has_met);
    cut_all_power();
    verify_agreement(MANY + 1);
}

/* It then takes one turn each time that the test lets it. */
static void pause_in_policy_updates(struct world *unused, struct host *host)
{
    host->paused = host == &hosts[2] && host->node.broker->policy_update_count;
}

Test(large_topology, a_node_that_returns_serves_only_once_a_policy_that_it_missed_is_in_force)
{
    struct import import;
    struct error err;
    declare_queues(&hosts[1], (struct range){0, 2 * MANY});
    history_crash(&history, &hosts[2], SIM_KILL);
    import_init(&import, hosts[0].node.broker);
    struct policy_spec spec = {
        .pattern = BYTES("^0"), .apply_to = BYTES("queues"), .definition = TABLE(ENTRY("max-length", field_long(1)))};
    cr_assert(import_policy(&import, (struct policy_names){.vhost = BYTES("/"), .name = BYTES("limit")}, &spec, &err));
    finish_import(&import);

    world->observe = pause_in_policy_updates;
    host_start(&hosts[2]);
    for (uint64_t deadline = world->now + 5000; !host_is_ready(&hosts[2]); world_run(world, 20)) {
        cr_assert_lt(world->now, deadline);
        hosts[2].paused = false;
    }
    size_t limited = 0;
    HASH_EACH (queue, &hosts[2].node.broker->queues, struct declared_queue, by_id)
        limited += settings_have(queue->identity.settings, SETTING_MAX_LENGTH);
    cr_assert_eq(limited, 2 * MANY, "only %zu have it", limited);
}
