/* What a member of a cluster does when its disk is full. */
#include "simulation/trio.h"

TRIO_SUITE(space);

static uint64_t tail_size(struct host *host)
{
    const struct log *log = history_queue(host, SUBJECT_QUEUE)->local->replica->log;
    return log_span(log, log_span_count(log) - 1).size;
}

Test(space, a_leader_with_a_full_disk_drops_a_settled_tail_once_a_slow_follower_has_it)
{
    enum { COUNT = 5, SIZE = 2000 };
    struct node *leader = &hosts[0].node;
    history_attach(&history, &hosts[0], SUBJECT_QUEUE, COUNT);
    world_run(world, QUIET_TIME);
    /* The stream's message would fill a segment, for which there is no room, so the disk stays full. */
    leader->disk->capacity = sim_disk_usage(leader->disk, "*");
    hosts[2].node.disk->stalled[DISK_JOURNAL] = true;
    history_publish(&history, &hosts[0], SUBJECT_QUEUE, COUNT, SIZE);
    history_publish(&history, &hosts[0], SUBJECT_STREAM, 1, 40 * KIB);
    AWAIT(1000, store_is_full(leader->store) && history.takers[0][SUBJECT_QUEUE].held.count == COUNT);
    history_settle(&history, &hosts[0], SUBJECT_QUEUE, COUNT, OUTCOME_ACK, false);
    world_run(world, QUIET_TIME);
    cr_assert_geq(tail_size(&hosts[0]), COUNT * SIZE);

    uint64_t checkpoints = node_checkpoints(leader);
    hosts[2].node.disk->stalled[DISK_JOURNAL] = false;
    world_run(world, QUIET_TIME);
    cr_assert(store_is_full(leader->store));
    cr_assert_eq(node_checkpoints(leader), checkpoints, "a checkpoint would drop it in any case");
    cr_assert_eq(tail_size(&hosts[0]), 0);
}
