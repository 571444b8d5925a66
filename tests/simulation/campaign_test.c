/* Random faults and changes of membership under traffic. SIMULATION_SEEDS sets how many seeds each part runs, from
 * SIMULATION_FIRST_SEED on; SIMULATION_LOG=1 shows what happens. */
#include <stdio.h>

#include "core/base/logger.h"
#include "simulation/history.h"
#include "support/campaign.h"

enum { STEPS = 250, CHANGES_MAX = 32, TIMEOUT = 60000 };

/* The declaration of an exchange of its own. */
struct change {
    struct call call;
    struct host *host; /* NULL once that has crashed. */
    char name[24];
};

struct run {
    struct history history;
    struct seeded *random;
    struct change changes[CHANGES_MAX];
    size_t change_count;
    bool rebuilding; /* A disk has been wiped, and no other copy may go until it has been replaced. */
};

static size_t below(struct run *run, size_t limit)
{
    return seeded_below(run->random, limit);
}

static struct host *any_host(struct run *run)
{
    return &run->history.world.hosts[below(run, run->history.world.host_count)];
}

static void note(const struct run *run, const struct host *host, const char *event)
{
    logger_debug("== %llu ms: %s %s", (unsigned long long)run->history.world.now, host->name, event);
}

/* ---- The state of the cluster ---- */

static bool is_settled(const struct declared_queue *queue, size_t least_members)
{
    struct placement placement = queue ? placement_of(queue) : (struct placement){0};
    return placement.settled && placement.members.count >= least_members;
}

static bool host_is_whole(struct host *host, size_t least_members)
{
    if (!host_is_ready(host))
        return false;
    const struct broker *broker = host->node.broker, *first = host->world->hosts[0].node.broker;
    const struct members *voters = replica_members(&broker->topology->replica);
    return nodes_have_booted(broker) && !topology_is_behind(broker->topology) && first &&
           broker->topology->replica.proposed.index == first->topology->replica.applied.index &&
           voters->count == host->world->host_count && members_voter_count(voters) == voters->count &&
           is_settled(history_queue(host, SUBJECT_QUEUE), least_members) &&
           is_settled(history_queue(host, SUBJECT_STREAM), least_members);
}

static bool is_whole(struct world *world, size_t least_members)
{
    for (unsigned i = 0; i < world->host_count; i++)
        if (!host_is_whole(&world->hosts[i], least_members))
            return false;
    return true;
}

/* ---- Steps ---- */

static void use_queues(struct run *run, struct host *host)
{
    struct history *history = &run->history;
    enum subject subject = below(run, SUBJECT_COUNT);
    size_t choice = below(run, 20);
    if (choice < 9)
        history_publish(history, host, subject, 1 + below(run, 12), below(run, 6) ? 20 + below(run, 200) : 4000);
    else if (choice < 12)
        history_attach(history, host, subject, 1 + below(run, 40));
    else if (choice < 19)
        history_settle(history, host, subject, 1 + below(run, 40), below(run, 6) ? OUTCOME_ACK : OUTCOME_REQUEUE,
                       below(run, 2));
    else if (history->seed % 2)
        history_detach(history, host, subject);
}

static void declare_exchange(struct run *run, struct host *host)
{
    if (run->change_count == CHANGES_MAX)
        return;
    struct change *change = &run->changes[run->change_count++];
    change->host = host;
    snprintf(change->name, sizeof change->name, "x%zu", run->change_count);
    struct exchange_spec spec = {.name = bytes_of(change->name), .durable = true};
    cr_assert(broker_declare_exchange(&host->node.guest, spec, BYTES("direct"), call_begin(&change->call)));
}

static void change_members(struct run *run, struct host *host)
{
    struct broker *broker = host->node.broker;
    struct declared_queue *queue = history_queue(host, below(run, SUBJECT_COUNT));
    const struct cluster_node *node = node_by_name(broker, bytes_of(any_host(run)->name));
    if (!queue || !node || run->rebuilding)
        return;
    struct command command = {
        .kind = COMMAND_MOVE_MEMBER, .move.queue_id = queue->identity.id, .move.member = node->id};
    command.flags = below(run, 5) < 3 ? FLAG_ADD : FLAG_REMOVE;
    note(run, host, command.flags == FLAG_ADD ? "adds a member" : "removes a member");
    topology_submit(broker, command, NULL);
}

static void hand_over(struct run *run, struct host *host)
{
    const struct declared_queue *queue = history_queue(host, below(run, SUBJECT_COUNT));
    note(run, host, "hands over");
    if (below(run, 3) == 0)
        replica_transfer_leadership(&host->node.broker->topology->replica, 0);
    else if (queue)
        remote_hand_over(host->node.broker, queue, 0);
}

static void crash(struct run *run, struct host *host)
{
    note(run, host, "crashes");
    for (size_t i = 0; i < run->change_count; i++)
        if (run->changes[i].host == host)
            request_cancel(&run->changes[i].call.request);
    history_crash(&run->history, host, below(run, 2) ? SIM_KILL : SIM_POWER_CUT);
}

static void wipe(struct run *run, struct host *host)
{
    struct world *world = &run->history.world;
    /* With fewer, or with a host that does not know its peers, the loss of a disk needs an operator. */
    if (world->peers.count < 3 || !is_whole(world, 3))
        return;
    crash(run, host);
    note(run, host, "loses its disk");
    host_wipe(host);
    run->rebuilding = true;
}

static void disturb(struct run *run, struct host *host)
{
    struct world *world = &run->history.world;
    size_t choice = below(run, 12);
    static const char *const events[] = {"is cut off", "loses one way", "pauses", "loses its links", "has a slow disk"};
    if (choice < LENGTH(events))
        note(run, host, events[choice]);
    if (choice == 0)
        world_isolate(world, host->number, true);
    else if (choice == 1)
        world->cut[host->number][(host->number + 1 + below(run, world->host_count - 1)) % world->host_count] = true;
    else if (choice == 2)
        host->paused = true;
    else if (choice == 3)
        host_reset_links(host);
    else if (choice == 4)
        host->disk_free_at = world->now + below(run, 3000);
    else if (choice < 10)
        crash(run, host);
    else
        wipe(run, host);
}

static void step(struct run *run)
{
    struct world *world = &run->history.world;
    struct host *host = any_host(run);
    size_t choice = below(run, 100);
    run->rebuilding = run->rebuilding && !is_whole(world, 3);
    if (!host_is_up(host) && choice < 40) {
        note(run, host, "starts");
        host_start(host);
    } else if (choice < 6) {
        note(run, host, "sees all healed");
        world_heal(world);
    } else if (host_is_up(host) && choice < 15) {
        disturb(run, host);
    } else if (host_is_ready(host) && !host->paused) {
        (choice < 21   ? change_members
         : choice < 24 ? hand_over
         : choice < 29 ? declare_exchange
                       : use_queues)(run, host);
    }
    size_t pace = below(run, 30);
    world_run(world, below(run, pace < 20 ? 3 : pace < 29 ? 60 : 3000));
}

/* ---- A run ---- */

static bool topologies_are_level(const struct world *world)
{
    for (unsigned i = 1; i < world->host_count; i++)
        if (world->hosts[i].node.broker->topology->replica.applied.index !=
            world->hosts[0].node.broker->topology->replica.applied.index)
            return false;
    return true;
}

static void check_exchanges(struct run *run)
{
    struct world *world = &run->history.world;
    /* A declaration that was held up by the faults may be on its way even now. */
    HISTORY_AWAIT(&run->history, TIMEOUT, topologies_are_level(world));
    for (const struct change *change = run->changes; change < run->changes + run->change_count; change++) {
        unsigned having = 0;
        for (unsigned i = 0; i < world->host_count; i++)
            having += vhost_find_exchange(world->hosts[i].node.guest.vhost, bytes_of(change->name)) != NULL;
        bool promised = change->call.done && !request_failed(&change->call.request);
        HISTORY_CHECK(&run->history, having == world->host_count || (having == 0 && !promised),
                      "%u nodes have exchange %s", having, change->name);
    }
}

static void recover_and_verify(struct run *run)
{
    struct history *history = &run->history;
    struct world *world = &history->world;
    note(run, &world->hosts[0], "sees all healed for good");
    world_heal(world);
    for (unsigned i = 0; i < world->host_count; i++)
        if (!host_is_up(&world->hosts[i]))
            host_start(&world->hosts[i]);
    HISTORY_AWAIT(history, TIMEOUT, is_whole(world, 1));
    for (unsigned i = 0; i < world->host_count; i++)
        for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
            history_publish(history, &world->hosts[i], subject, 1, 20);
    HISTORY_AWAIT(history, TIMEOUT, history_is_answered(history));
    history_verify(history, any_host(run));
    check_exchanges(run);
}

static void run_seed(uint64_t seed, unsigned host_count, unsigned founders)
{
    struct run *run = xcalloc(1, sizeof *run);
    struct world *world = &run->history.world;
    history_open(&run->history, seed, host_count, founders);
    run->random = &world->random;
    world->delay_max = (unsigned[]){0, 2, 10, 80}[below(run, 4)];
    world->disk_delay_max = (unsigned[]){0, 1, 4, 25}[below(run, 4)];
    for (unsigned i = 0; i < STEPS; i++)
        step(run);
    recover_and_verify(run);
    for (size_t i = 0; i < run->change_count; i++)
        request_cancel(&run->changes[i].call.request);
    history_close(&run->history);
    free(run);
}

static void run_seeds(unsigned host_count, unsigned founders)
{
    uint64_t first = campaign_setting("SIMULATION_FIRST_SEED", 1), count = campaign_setting("SIMULATION_SEEDS", 60);
    for (uint64_t seed = first; seed < first + count; seed++)
        run_seed(seed, host_count, founders);
}

Test(campaign, three_nodes)
{
    run_seeds(3, 3);
}

Test(campaign, five_nodes)
{
    run_seeds(5, 5);
}

Test(campaign, one_node_that_grows_to_two)
{
    run_seeds(2, 1);
}

Test(campaign, one_node_that_grows_to_four)
{
    run_seeds(4, 1);
}
