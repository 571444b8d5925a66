#include "support/node.h"

#include "broker/nodes/tiering_controller.h"
#include "core/base/logger.h"
#include "store/internal.h"
#include "support/entropy.h"

#define START_TIME UINT64_C(1700000000000)

static void note_done(struct task *task)
{
    CONTAINER_OF(task, struct call, request.done)->done = true;
}

struct request *call_begin(struct call *call)
{
    *call = (struct call){.request.done.run = note_done};
    return &call->request;
}

void node_init(struct node *node, uint64_t seed)
{
    *node = (struct node){
        .limits = {.journal_size = 256 * KIB, .tail_budget = 64 * KIB, .busy_size = 24 * KIB},
        .options = {.default_vhost = "/",
                    .default_user = "guest",
                    .default_password = "guest",
                    .default_tags = "administrator",
                    .default_configure = ".*",
                    .default_write = ".*",
                    .default_read = ".*",
                    .loopback_users = &node->loopback_users,
                    .cache_budget = 64 * KIB,
                    .node_timeout = 60000,
                    .node_name = "test"},
        .segment_size = 64 * KIB,
        .disk = sim_disk_create(seed),
        .loopback_users = RING_OF(char *),
    };
    RING_PUSH(&node->loopback_users, const char *) = "guest";
    loop_init(&node->loop);
    node->loop.wall = START_TIME;
    entropy_seed(seed);
    logger_set_level(LOGGER_NONE);
}

void node_free(struct node *node)
{
    if (node->broker)
        node_stop(node);
    sim_disk_destroy(node->disk);
    loop_free(&node->loop);
    ring_free(&node->loopback_users);
}

/* ---- Running ---- */

bool node_step(struct node *node)
{
    loop_run(&node->loop);
    return sim_disk_step(node->disk) || loop_idle_time(&node->loop) == 0;
}

void node_settle(struct node *node)
{
    for (unsigned steps = 0; node_step(node); steps++)
        if (steps == 1000000)
            cr_assert_fail("the broker never comes to rest");
}

void node_pass_time(struct node *node, uint64_t milliseconds)
{
    for (node_settle(node); milliseconds > 0; node_settle(node)) {
        uint64_t step = MIN(milliseconds, loop_idle_time(&node->loop));
        node->loop.now += step;
        node->loop.wall += step;
        milliseconds -= step;
    }
}

void node_await(struct node *node, const struct call *call)
{
    for (loop_run(&node->loop); !call->done; loop_run(&node->loop))
        if (!sim_disk_step(node->disk) && loop_idle_time(&node->loop) > 0)
            cr_assert_fail("the request never completes");
}

bool node_finish(struct node *node, struct call *call, bool started)
{
    node_settle(node);
    cr_assert(call->done == started, "a request must complete if it was started, and only then");
    return started && !request_failed(&call->request);
}

/* ---- Starting and stopping ---- */

static void close_node(struct node *node)
{
    if (node->broker)
        broker_close(node->broker);
    if (node->store)
        store_close(node->store);
    object_store_close(node->options.tiering.store);
    node->options.tiering.store = NULL;
    node->broker = NULL;
    node->store = NULL;
    loop_run(&node->loop);
    cr_assert(loop_idle_time(&node->loop) == UINT64_MAX, "a timer has outlived the broker");
    cr_assert(node->disk->open_files == 0, "a file has been left open");
}

void node_open_object_store(struct node *node)
{
    if (node->bucket)
        node->options.tiering.store = sim_object_store_open(node->bucket, &node->loop, node->bucket_user);
}

bool node_try_open(struct node *node, struct error *err)
{
    struct call ready;
    node_open_object_store(node);
    node->store = store_open(&node->loop, &node->disk->disk, node->limits, err);
    node->broker = node->store ? broker_open(&node->loop, node->store, &node->options, call_begin(&ready), err) : NULL;
    if (!node->broker) {
        close_node(node);
        return false;
    }
    node_await(node, &ready);
    tiering_controller_start(node->broker);
    return true;
}

bool node_try_start(struct node *node, struct error *err)
{
    if (!node_try_open(node, err))
        return false;
    node_login(node, &node->guest, "guest", "guest");
    return true;
}

void node_start(struct node *node)
{
    struct error err;
    if (!node_try_start(node, &err))
        cr_assert_fail("cannot start: %s", err.text);
}

void node_stop(struct node *node)
{
    memset(node->disk->stalled, 0, sizeof node->disk->stalled);
    broker_stop(node->broker);
    mesh_shutdown(&node->broker->cluster.mesh);
    node_settle(node);
    for (unsigned waited = 0; !store_idle(node->store); waited++) {
        if (waited == QUIET_TIME)
            cr_assert_fail("the broker never stops");
        node_pass_time(node, 1);
    }
    close_node(node);
}

void node_crash(struct node *node, enum sim_crash kind)
{
    struct sim_disk *left = sim_disk_crash(node->disk, kind);
    sim_object_store_sever(node->options.tiering.store);
    if (node->broker)
        node_stop(node);
    sim_disk_destroy(node->disk);
    node->disk = left;
}

void node_restart(struct node *node, enum restart kind)
{
    if (kind == RESTART_CLEAN)
        node_stop(node);
    node_crash(node, kind == RESTART_KILL ? SIM_KILL : SIM_POWER_CUT);
    node_start(node);
}

/* ---- Acting ---- */

static void force_close(struct client *client, const struct error *reason)
{
    client_close(client);
}

uint64_t take_confirm_run(struct confirm_tracker *tracker, uint64_t *last, bool *accepted)
{
    struct confirm_run run;
    if (!confirm_tracker_take(tracker, &run))
        return 0;
    *last = run.last;
    *accepted = run.outcome == PUBLISH_TAKEN;
    return run.count;
}

bool node_authenticate(struct client *client, struct broker *broker, struct bytes name, struct bytes password,
                       bool from_loopback, struct error *err)
{
    /* The table of users answers at once, so the loop need not run. */
    struct authentication login = {0};
    authenticate(broker, &(struct credentials){.name = name, .password = password, .from_loopback = from_loopback},
                 &login);
    cr_assert(login.principal || login.request.err.code, "the login is delayed by earlier failures");
    *err = login.request.err;
    bool ok = login.principal && client_login(client, broker, login.principal, err);
    authentication_end(&login);
    return ok;
}

void node_login(struct node *node, struct client *client, const char *user, const char *password)
{
    struct error err;
    *client = (struct client){.force_close = force_close};
    if (!node_authenticate(client, node->broker, bytes_of(user), bytes_of(password), true, &err) ||
        !client_enter(client, BYTES("/"), &err))
        cr_assert_fail("%s", err.text);
}

void node_command(struct node *node, struct command command)
{
    struct call call;
    topology_submit(node->broker, command, call_begin(&call));
    cr_assert(node_finish(node, &call, true), "%s", call.request.err.text);
}

struct queue_spec queue_spec_of(const char *name, enum queue_type type, struct bytes arguments)
{
    struct buffer table = {0};
    buffer_add(&table, arguments);
    table_add_string(&table, BYTES("x-queue-type"), queue_type_name(type));
    return (struct queue_spec){bytes_of(name), type, .durable = true, .arguments = literal_keep(&table)};
}

static struct queue *find_queue(struct node *node, struct bytes name)
{
    struct declared_queue *queue = declared_queue_find(node->guest.vhost, name);
    if (!queue)
        return NULL;
    /* No setting gives these types small segments, without which a short test would never fill one. */
    if (queue->identity.spec.type != QUEUE_STREAM)
        log_find_or_create(node->store, queue->identity.id)->segment_size = node->segment_size;
    return queue->handle;
}

struct queue *node_queue(struct node *node, const char *name)
{
    return find_queue(node, bytes_of(name));
}

struct queue *node_declare(struct node *node, struct queue_spec spec)
{
    struct call call;
    struct name name;
    bool started = broker_declare_queue(&node->guest, spec, &name, call_begin(&call));
    cr_assert(node_finish(node, &call, started), "%s", call.request.err.text);
    return find_queue(node, name_bytes(&name));
}

void node_delete(struct node *node, const char *name)
{
    struct call call;
    bool started = broker_delete_queue(&node->guest, bytes_of(name), (struct delete_conditions){0}, call_begin(&call));
    cr_assert(node_finish(node, &call, started), "%s", call.request.err.text);
}

uint64_t node_checkpoints(const struct node *node)
{
    return node->store->journal.generation;
}
