/* The confirm rule and the memory bounds, with AMQP clients on every node. They delete and redeclare queues, change
 * bindings, move messages in transactions and have them dead-lettered, during partitions, crashes, steps of the clock
 * and hung disks. The settings are those of campaign_test.c. */
#include "core/base/logger.h"
#include "simulation/confirm_checker.h"
#include "support/campaign.h"

enum { STEPS = 300, TIMEOUT = 90000, DAY = 24 * 3600 * 1000 };
/* Each deletion excuses the messages before it, so there are few. */
enum { DELETIONS_MAX = 3 };
/* Filling the bounds takes long, so only some seeds do. */
enum { FLOOD_SEED_INTERVAL = 25, FLOOD_SIZE = 512 * 1024, FLOOD_COUNT = 80, WIDE_SIZE = 128 * 1024, WIDE_COUNT = 64 };

/* A channel's error costs its client all that it holds, so each kind of work has a connection of its own. */
enum role { ROLE_PUBLISHER, ROLE_OPERATOR, ROLE_GETTER, ROLE_MOVER, ROLE_HOLDER, ROLE_COUNT };

struct run {
    struct history history;
    struct confirm_checker checker;
    void (*observe_raft)(struct world *world, struct host *host);
    struct test_client clients[HOSTS_MAX][ROLE_COUNT];
    struct test_client stalled;
    unsigned deletions[TARGET_COUNT];
    bool has_flooded;
};

static size_t below(struct run *run, size_t limit)
{
    return seeded_below(&run->history.world.random, limit);
}

static void note(const struct run *run, const struct host *host, const char *event)
{
    logger_debug("== %llu ms: %s %s", (unsigned long long)run->history.world.now, host->name, event);
}

static struct declared_queue *find_queue(struct host *host, const char *name)
{
    return host_is_ready(host) ? declared_queue_find(host->node.guest.vhost, bytes_of(name)) : NULL;
}

/* ---- Clients ---- */

static void report(struct test_client *client, enum client_event event, uint64_t number)
{
    struct run *run = client->context;
    /* What it is told may follow from a change that was applied in this very turn. */
    checker_observe(&run->checker, client->host);
    checker_note(&run->checker, event, number);
}

static void report_and_ack(struct test_client *client, enum client_event event, uint64_t number)
{
    report(client, event, number);
    test_client_ack(client);
}

static void move(struct test_client *client, enum client_event event, uint64_t number)
{
    if (event != EVENT_DELIVERED)
        return;
    test_client_publish(client, (struct test_publish){.key = OUTPUT_QUEUE, .number = number});
    test_client_ack(client);
    test_client_call(client, TX_COMMIT, "");
}

static struct test_client *client_for(struct run *run, struct host *host, enum role role)
{
    struct test_client *client = &run->clients[host->number][role];
    if (test_client_is_open(client))
        return client;
    test_client_close(client);
    test_client_open(client, host);
    client->context = run;
    client->observe = role == ROLE_PUBLISHER ? report
                      : role == ROLE_GETTER  ? report_and_ack
                      : role == ROLE_MOVER   ? move
                                             : NULL;
    if (role == ROLE_PUBLISHER)
        test_client_select_confirms(client);
    else if (role == ROLE_MOVER)
        test_client_call(client, TX_SELECT, "");
    return client;
}

static struct bytes arguments_of(enum target target)
{
    static struct bytes quorum, expiring, held;
    if (!quorum.data) {
        struct table_entry type = ENTRY("x-queue-type", field_string("quorum"));
        quorum = TABLE(type, ENTRY("x-delivery-limit", field_long(-1)));
        held = TABLE(type, ENTRY("x-delivery-limit", field_long(0)));
        expiring =
            TABLE(type, ENTRY("x-message-ttl", field_long(50)), ENTRY("x-dead-letter-exchange", field_string("")),
                  ENTRY("x-dead-letter-routing-key", field_string(target_queue(TARGET_EMPTIED))),
                  ENTRY("x-dead-letter-strategy", field_string("at-least-once")),
                  ENTRY("x-overflow", field_string("reject-publish")));
    }
    if (target == TARGET_REDECLARED_CLASSIC || target == TARGET_EMPTIED)
        return NO_TABLE;
    return target == TARGET_EXPIRING ? expiring : target == TARGET_HELD ? held : quorum;
}

static void declare(struct test_client *client, enum target target)
{
    test_client_declare(client, target_queue(target), DECLARE_DURABLE, arguments_of(target));
}

/* ---- Work ---- */

static void publish(struct run *run, struct host *host)
{
    enum target target = below(run, TARGET_COUNT);
    struct test_client *client = client_for(run, host, ROLE_PUBLISHER);
    for (size_t left = 1 + below(run, 4); left > 0; left--)
        test_client_publish(client, (struct test_publish){.exchange = target == TARGET_FANOUT ? FANOUT_EXCHANGE : "",
                                                          .key = target_queue(target),
                                                          .number = checker_note_publish(&run->checker, target)});
}

static void redeclare(struct run *run, struct host *host)
{
    enum target target = below(run, TARGET_EMPTIED + 1);
    struct test_client *client = client_for(run, host, ROLE_OPERATOR);
    if (!test_client_is_idle(client) && client->answers_due > 1)
        return;
    if (target == TARGET_EMPTIED || (below(run, 2) && run->deletions[target]++ < DELETIONS_MAX)) {
        note(run, host, target == TARGET_EMPTIED ? "deletes a queue if it is empty" : "deletes a queue");
        test_client_delete(client, target_queue(target), target == TARGET_EMPTIED ? DELETE_IF_EMPTY : 0);
    }
    if (below(run, 4))
        declare(client, target);
}

static void change_binding(struct run *run, struct host *host)
{
    struct test_client *client = client_for(run, host, ROLE_OPERATOR);
    const char *queue = target_queue(TARGET_FANOUT);
    if (below(run, 2))
        test_client_bind(client, queue, FANOUT_EXCHANGE);
    else
        test_client_call(client, QUEUE_UNBIND, "2sssT", 0, queue, FANOUT_EXCHANGE, "", NO_TABLE);
}

/* Only on its own node, because a message that is on its way to a consumer does not keep a queue from being empty. */
static void empty_queue(struct run *run, struct host *host)
{
    const struct declared_queue *queue = find_queue(host, target_queue(TARGET_EMPTIED));
    if (!queue || !queue->local)
        return;
    for (uint64_t left = queue_count(queue->local).ready; left > 0; left--)
        test_client_get(client_for(run, host, ROLE_GETTER), target_queue(TARGET_EMPTIED));
}

static void move_one(struct run *run, struct host *host)
{
    struct test_client *client = client_for(run, host, ROLE_MOVER);
    if (test_client_is_idle(client))
        test_client_get(client, target_queue(TARGET_INPUT));
}

/* A consume that fails closes the channel, so each connection tries it only once. */
static void hold(struct run *run, struct host *host)
{
    if (!test_client_is_open(&run->clients[host->number][ROLE_HOLDER]))
        test_client_consume(client_for(run, host, ROLE_HOLDER), target_queue(TARGET_HELD), NO_TABLE);
}

/* ---- The memory bounds ---- */

/* Publishers hang up and try anew, for a queue that has no leader. */
static void flood(struct run *run, struct host *host)
{
    struct world *world = &run->history.world;
    note(run, host, "is cut off and flooded");
    run->has_flooded = true;
    world_isolate(world, host->number, true);
    world_run(world, 2500);
    for (unsigned i = 0; i < FLOOD_COUNT; i++) {
        struct test_client client;
        test_client_open(&client, host);
        test_client_select_confirms(&client);
        test_client_publish(&client, (struct test_publish){.key = "flooded", .size = FLOOD_SIZE});
        world_run(world, 1);
        test_client_close(&client);
    }
}

/* One connection with many consumers stops reading. */
static void stall_consumers(struct run *run, struct host *host)
{
    struct test_client *publisher = client_for(run, host, ROLE_OPERATOR);
    test_client_open(&run->stalled, host);
    for (unsigned i = 0; i < WIDE_COUNT / 4; i++)
        test_client_consume(&run->stalled, "wide", NO_TABLE);
    HISTORY_AWAIT(&run->history, TIMEOUT, test_client_is_idle(&run->stalled));
    run->stalled.is_stalled = true;
    for (unsigned i = 0; i < WIDE_COUNT; i++)
        test_client_publish(publisher, (struct test_publish){.key = "wide", .size = WIDE_SIZE});
}

static void check_memory(struct run *run, struct host *host)
{
    const struct remote *remote = host->node.broker->remote;
    HISTORY_CHECK(&run->history, remote->sessionless_size < 34 * MIB, "%s holds %zu MiB for unavailable queues",
                  host->name, remote->sessionless_size / MIB);
    const struct declared_queue *wide = run->stalled.host ? find_queue(host, "wide") : NULL;
    uint64_t held = wide ? declared_queue_own_counts(wide).unacked * WIDE_SIZE : 0;
    HISTORY_CHECK(&run->history, held <= 3 * MIB, "%ju KiB went to a connection that does not read",
                  (uintmax_t)(held / KIB));
}

/* ---- Faults ---- */

static void crash(struct run *run, struct host *host)
{
    note(run, host, "crashes");
    history_crash(&run->history, host, below(run, 2) ? SIM_KILL : SIM_POWER_CUT);
}

static void disturb(struct run *run, struct host *host)
{
    static const char *const events[] = {"is cut off",      "is cut off",      "loses one way",        "pauses",
                                         "loses its links", "has a hung disk", "has its clock stepped"};
    struct world *world = &run->history.world;
    size_t choice = below(run, LENGTH(events) + 2);
    if (choice < LENGTH(events))
        note(run, host, events[choice]);
    if (choice <= 1)
        world_isolate(world, host->number, true);
    else if (choice == 2)
        world->cut[host->number][(host->number + 1 + below(run, world->host_count - 1)) % world->host_count] = true;
    else if (choice == 3)
        host->paused = true;
    else if (choice == 4)
        host_reset_links(host);
    else if (choice == 5)
        host->disk_free_at = world->now + below(run, 20000);
    else if (choice == 6)
        host->clock_error = ((int64_t)below(run, 3) - 1) * DAY;
    else
        crash(run, host);
}

static bool floods(const struct run *run)
{
    return run->history.seed % FLOOD_SEED_INTERVAL == 0;
}

static void step(struct run *run)
{
    static void (*const work[])(struct run *, struct host *) = {
        publish,   publish,        publish,     publish,     publish,  publish,  redeclare,
        redeclare, change_binding, empty_queue, empty_queue, move_one, move_one, hold};
    struct world *world = &run->history.world;
    struct host *host = &world->hosts[below(run, world->host_count)];
    size_t choice = below(run, 100);
    if (!host_is_up(host) && choice < 40) {
        note(run, host, "starts");
        host_start(host);
    } else if (choice < 5) {
        note(run, host, "sees all healed");
        world_heal(world);
    } else if (host_is_up(host) && choice < 10) {
        disturb(run, host);
    } else if (host_is_ready(host) && !host->paused && choice < 12 && floods(run) && !run->has_flooded) {
        flood(run, host);
    } else if (host_is_ready(host)) {
        work[below(run, LENGTH(work))](run, host);
    }
    size_t pace = below(run, 30);
    world_run(world, below(run, pace < 18 ? 3 : pace < 27 ? 60 : 3000));
}

/* ---- A run ---- */

static void observe(struct world *world, struct host *host)
{
    struct run *run = CONTAINER_OF(world, struct run, history.world);
    run->observe_raft(world, host);
    checker_observe(&run->checker, host);
    check_memory(run, host);
}

static bool all_are_idle(struct run *run)
{
    for (unsigned i = 0; i < run->history.world.host_count; i++) {
        if (!host_is_ready(&run->history.world.hosts[i]))
            return false;
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (!test_client_is_idle(&run->clients[i][role]))
                return false;
    }
    return true;
}

static void declare_all(struct run *run, struct host *host)
{
    struct test_client *client = client_for(run, host, ROLE_OPERATOR);
    for (enum target target = 0; target < TARGET_COUNT; target++)
        declare(client, target);
    HISTORY_AWAIT(&run->history, TIMEOUT, test_client_is_idle(client));
    HISTORY_CHECK(&run->history, test_client_is_open(client), "a declaration failed with %u", client->close_code);
}

static void set_up(struct run *run)
{
    struct host *hosts = run->history.world.hosts;
    struct test_client *client = client_for(run, &hosts[1], ROLE_OPERATOR);
    test_client_declare(client, OUTPUT_QUEUE, DECLARE_DURABLE, NO_TABLE);
    test_client_declare(client, "wide", DECLARE_DURABLE, NO_TABLE);
    test_client_declare(client, "flooded", DECLARE_DURABLE, arguments_of(TARGET_INPUT));
    declare_all(run, &hosts[0]);
    HISTORY_AWAIT(&run->history, TIMEOUT, all_are_idle(run));
    if (floods(run))
        stall_consumers(run, &hosts[2]);
}

static bool is_accounted_for(const struct run *run)
{
    char *missing = checker_find_missing(&run->checker);
    free(missing);
    return !missing;
}

/* The holders stay, because for them to hang up would count as a failed delivery. */
static void count_held(struct run *run)
{
    for (unsigned i = 0; i < run->history.world.host_count; i++) {
        struct test_client *holder = &run->clients[i][ROLE_HOLDER];
        if (!test_client_is_open(holder))
            continue;
        for (uint64_t number = 0; number < run->checker.messages.count; number++)
            if (ranges_next_absent(&holder->seen[EVENT_DELIVERED], number) != number)
                checker_note(&run->checker, EVENT_DELIVERED, number);
        holder->observe = report;
    }
}

static void recover_and_verify(struct run *run)
{
    struct history *history = &run->history;
    struct world *world = &history->world;
    note(run, &world->hosts[0], "sees all healed for good");
    world_heal(world);
    for (unsigned i = 0; i < world->host_count; i++) {
        world->hosts[i].clock_error = 0;
        if (!host_is_up(&world->hosts[i]))
            host_start(&world->hosts[i]);
    }
    HISTORY_AWAIT(history, TIMEOUT, all_are_idle(run));
    /* Deletions that were held up by the faults end by then. */
    world_run(world, 12000);
    struct host *host = &world->hosts[below(run, world->host_count)];
    for (unsigned i = 0; i < world->host_count; i++)
        test_client_close(&run->clients[i][ROLE_MOVER]);
    declare_all(run, host);
    count_held(run);
    struct test_client *reader = client_for(run, host, ROLE_GETTER);
    test_client_consume(reader, OUTPUT_QUEUE, NO_TABLE);
    for (enum target target = 0; target < TARGET_COUNT; target++)
        if (target != TARGET_EXPIRING)
            test_client_consume(reader, target_queue(target), NO_TABLE);
    for (uint64_t deadline = world->now + TIMEOUT; !is_accounted_for(run); world_run(world, 100))
        if (world->now >= deadline)
            history_fail(history, checker_find_missing(&run->checker));

    /* No fence outlasts the faults. */
    struct test_client *publisher = client_for(run, host, ROLE_PUBLISHER);
    uint64_t refused = publisher->counts[EVENT_REFUSED];
    for (enum target target = 0; target < TARGET_COUNT; target++)
        test_client_publish(publisher, (struct test_publish){.key = target_queue(target),
                                                             .number = checker_note_publish(&run->checker, target)});
    HISTORY_AWAIT(history, TIMEOUT, test_client_is_idle(publisher));
    HISTORY_CHECK(history, publisher->counts[EVENT_REFUSED] == refused, "a healthy cluster refused a publish");
}

static void run_seed(uint64_t seed, unsigned host_count)
{
    struct run *run = xcalloc(1, sizeof *run);
    struct world *world = &run->history.world;
    history_open(&run->history, seed, host_count, host_count);
    checker_init(&run->checker, &run->history);
    run->observe_raft = world->observe;
    world->observe = observe;
    set_up(run);
    world->delay_max = (unsigned[]){0, 2, 10, 80}[below(run, 4)];
    world->disk_delay_max = (unsigned[]){0, 1, 4, 25}[below(run, 4)];
    for (unsigned i = 0; i < STEPS; i++)
        step(run);
    recover_and_verify(run);
    history_close(&run->history);
    for (size_t i = 0; i < (size_t)HOSTS_MAX * ROLE_COUNT; i++)
        test_client_close(&run->clients[i / ROLE_COUNT][i % ROLE_COUNT]);
    test_client_close(&run->stalled);
    checker_free(&run->checker);
    free(run);
}

Test(confirm_campaign, three_nodes)
{
    uint64_t first = campaign_setting("SIMULATION_FIRST_SEED", 1), count = campaign_setting("SIMULATION_SEEDS", 60);
    for (uint64_t seed = first; seed < first + count; seed++)
        run_seed(seed, 3);
}
