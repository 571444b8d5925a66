#include "server/server.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "auth/oauth2/oauth2_backend.h"
#include "broker/audit/event_exchange.h"
#include "broker/topology/topology.h"
#include "core/base/file.h"
#include "core/base/log_file.h"
#include "core/base/logger.h"
#include "core/net/io_threads.h"
#include "core/net/socket.h"
#include "core/net/systemd.h"
#include "queues/cache.h"
#include "server/joining.h"
#include "server/recovery.h"
#include "server/services/service.h"
#include "server/trial.h"
#include "server/usage.h"
#include "store/check/scrubber.h"

/* How long clients get to answer connection.close when the broker stops. */
enum { CLOSE_TIMEOUT = 1000 };

const struct service *const services[] = {&tiering_service, &mgmt_service, &stream_service, &mqtt_service,
                                          &stomp_service,   &amqp_service, &bridge_service, NULL};

static void on_disk(struct task *task)
{
    thread_pool_collect(CONTAINER_OF(task, struct disk_watch, watch.task)->worker);
}

static void watch_disk(struct server *server)
{
    for (size_t i = 0; i < DISK_WORKER_COUNT; i++) {
        struct disk_watch *watch = &server->disk_watches[i];
        watch->worker = server->disk.workers[i];
        watch_descriptor(&watch->watch, &server->reactor, thread_pool_descriptor(watch->worker), on_disk);
    }
}

static void terminate(struct server *server)
{
    server->stopping = server->terminating = true;
}

static void on_terminate(struct task *task)
{
    terminate(CONTAINER_OF(task, struct server, terminate.task));
}

static void on_interrupt(struct task *task)
{
    terminate(CONTAINER_OF(task, struct server, interrupt.task));
}

static void on_hangup(struct task *task)
{
    log_file_reopen();
    ports_reload_tls(CONTAINER_OF(task, struct server, hangup.task));
}

static void ignore_task(struct task *task)
{
}

bool server_await(struct server *server, struct request *request, struct error *err)
{
    request->done.run = ignore_task;
    while (request_is_pending(request) && !server->stopping)
        reactor_turn(&server->reactor);
    request_cancel(request);
    if (request_failed(request))
        *err = request->err;
    return !request_failed(request);
}

static struct resource_usage measure(void *context)
{
    const struct server *server = context;
    return (struct resource_usage){
        .memory_used = usage_memory_resident(),
        .memory_total = server->memory_total,
        .disk_free = usage_disk_free(server->data_directory),
        .disk_full = store_is_full(server->store),
    };
}

static struct watermark watermark_of(int64_t bytes, double share)
{
    return bytes >= 0 ? (struct watermark){.bytes = (uint64_t)bytes}
                      : (struct watermark){.relative = true, .share = share};
}

static bool open_broker(struct server *server, struct request *ready, struct error *err)
{
    const struct config *config = server->config;
    server->memory_total =
        config->memory_total_override > 0 ? (uint64_t)config->memory_total_override : usage_memory_total();
    struct broker_options options = {
        .default_vhost = config->default_vhost,
        .default_user = config->default_user,
        .default_password = config->default_pass,
        .default_tags = config->default_user_tags,
        .default_configure = config->default_configure,
        .default_write = config->default_write,
        .default_read = config->default_read,
        .starts_empty = config->definitions != NULL,
        .loopback_users = &config->loopback_users,
        .auth = &server->auth,
        .cache_budget = CACHE_DEFAULT_BUDGET,
        .node_name = server->node_name,
        .cluster_name = config->cluster_name,
        .node_timeout = (uint64_t)config->cluster.node_timeout,
        .default_queue_type = (enum queue_type)config->default_queue_type,
        .alarms = {watermark_of(config->memory_high_bytes, config->memory_high_share),
                   watermark_of(config->disk_low_bytes, config->disk_low_share), measure, server, usage_release_memory},
        .limits = config->limits,
        .passwords = config->passwords,
        .adds_timestamp = (enum interception)config->adds_timestamp,
        .adds_routing_node = (enum interception)config->adds_routing_node,
        .vhost_defaults = &config->vhost_defaults,
        .quorum_size = config->quorum_size,
        .reconciliation = config->reconciliation,
        .tiering = tiering_service_open(server),
    };
    if (server->trial_of || cluster_link_prepare(server, &options, err))
        server->broker = broker_open(&server->reactor.loop, server->store, &options, ready, err);
    if (server->broker)
        cluster_link_start(server);
    return server->broker != NULL;
}

/* ---- Services ---- */

void server_update_events(struct server *server)
{
    const struct config *config = server->config;
    if (server_runs_plugin(server, PLUGIN_EVENT_EXCHANGE))
        event_exchange_start(server->broker,
                             bytes_of(config->event_vhost ? config->event_vhost : config->default_vhost));
    else
        event_exchange_stop(server->broker);
}

/* The definitions may have bindings to the event exchange, so it must exist before they are loaded. */
static bool start_events(struct server *server, struct error *err)
{
    struct request declared = {0};
    if (!server_runs_plugin(server, PLUGIN_EVENT_EXCHANGE))
        return true;
    server_update_events(server);
    topology_catch_up(broker_topology(server->broker), &declared);
    return server_await(server, &declared, err);
}

static bool start_services(struct server *server, struct error *err)
{
    bool ok = true;
    for (const struct service *const *service = services; *service; service++)
        ok = (*service)->prepare(server, err) && ok;
    server->withholds_amqp = !server->trial_of;
    ok = ok && start_events(server, err);
    if (server->trial_of)
        return ok && trial_check(server, err);
    if (!ok || !server_load_definitions(server, err) || server->stopping || !ports_update(server, err))
        return ok && server->stopping;
    /* Once this node says that it is up, the others must be able to send stream clients to it. */
    struct request advertised = {0};
    topology_catch_up(broker_topology(server->broker), &advertised);
    server->withholds_amqp = false;
    return server_await(server, &advertised, err) && (server->stopping || ports_update(server, err));
}

static bool has_connections(struct server *server)
{
    for (const struct service *const *service = services; *service; service++)
        if ((*service)->connections && !list_empty(&(*service)->connections(server)->connections))
            return true;
    return false;
}

static void ignore_timer(struct timer *timer)
{
}

void server_run_until(struct server *server, const bool *flag, uint64_t timeout)
{
    struct timer deadline = {.fire = ignore_timer};
    timer_set(&server->reactor.loop, &deadline, timeout);
    while (timer_is_set(&deadline) && (flag ? !*flag : has_connections(server)))
        reactor_turn(&server->reactor);
    timer_cancel(&server->reactor.loop, &deadline);
}

static void stop_services(struct server *server)
{
    loop_run(&server->reactor.loop);
    server_run_until(server, NULL, CLOSE_TIMEOUT);
    for (const struct service *const *service = services; *service; service++) {
        if ((*service)->connections)
            connection_set_close((*service)->connections(server));
        if ((*service)->close)
            (*service)->close(server);
    }
}

static bool serve(struct server *server, struct request *ready, struct error *err)
{
    struct reactor *reactor = &server->reactor;
    bool ok = server_await(server, ready, err), has_services = ok && !server->stopping;
    if (has_services && server->joined_peer[0])
        joining_finish(&server->disk.disk);
    if (has_services)
        ok = start_services(server, err);
    if (ok && !server->stopping && !server->trial_of) {
        server->state = SERVER_RUNNING;
        logger_info("Server startup complete; Leveret " LEVERET_VERSION " is serving");
        systemd_notify("READY=1");
    }
    while (server->state == SERVER_RUNNING && !server->stopping)
        reactor_turn(reactor);

    logger_info("stopping");
    server->stopping = true;
    ports_close(server);
    control_release_broker(server);
    broker_stop(server->broker);
    if (has_services)
        stop_services(server);
    loop_run(&reactor->loop);
    cluster_link_close(server);
    loop_run(&reactor->loop);
    while (!store_idle(server->store))
        reactor_turn(reactor);
    return ok;
}

/* With `may_heal`, a queue that cannot be opened fails the start too. */
static bool run_broker_once(struct server *server, bool may_heal, struct error *err)
{
    if (!store_may_open(&server->disk.disk, err) || !recovery_adopt_backup(&server->disk.disk, err) ||
        !joining_prepare(&server->disk.disk, server->joined_peer, err))
        return false;
    server->store = store_open(&server->reactor.loop, &server->disk.disk, STORE_DEFAULT_LIMITS, err);
    if (!server->store)
        return false;
    struct request ready = {0};
    scrubber_start(server->store, (uint64_t)server->config->scrub_period * 1000, (uint64_t)server->config->scrub_rate);
    bool ok = open_broker(server, &ready, err);
    server->needs_healing = ok && may_heal && data_check_is_needed(server->broker);
    if (server->needs_healing) {
        request_cancel(&ready);
        error_format(&ready.err, ERROR_INTERNAL, "a queue's log cannot be replayed" STORE_DAMAGE_HINT);
    }
    ok = ok && serve(server, &ready, err);
    cluster_link_close(server);
    if (server->broker)
        broker_close(server->broker);
    object_store_close(server->object_store);
    store_close(server->store);
    server->object_store = NULL;
    server->broker = NULL;
    server->store = NULL;
    return ok;
}

/* If only single queues are damaged, the broker starts without them where they cannot be healed. */
static bool run_broker(struct server *server, struct error *err)
{
    server->needs_healing = false;
    if (run_broker_once(server, true, err))
        return true;
    if (server->terminating || server->state != SERVER_BOOTING ||
        !(recovery_heal(server->config, &server->disk.disk, server->reactor.loop.wall, err) || server->needs_healing))
        return false;
    server->stopping = false;
    return run_broker_once(server, false, err);
}

/* A start that `start_app` has asked for may fail, and the process stays to tell why. */
static bool run_until_terminated(struct server *server, struct error *err)
{
    for (bool was_stopped = false; !server->terminating;
         was_stopped = server->state == SERVER_BOOTING && !server->restarts) {
        server->stopping = server->restarts = server->listeners_suspended = false;
        server->control.failure = (struct error){0};
        if (!run_broker(server, err)) {
            if (!was_stopped)
                return false;
            logger_error("cannot start: %s", err->text);
            server->control.failure = *err;
        }
        server->terminating |= server->trial_of != NULL;
        server->state = server->restarts ? SERVER_BOOTING : SERVER_STOPPED;
        while (server->state == SERVER_STOPPED && !server->terminating) {
            reactor_turn(&server->reactor);
            control_run_join(server);
        }
    }
    return true;
}

static void name_node(struct server *server)
{
    char host[HOST_NAME_MAX + 1] = "localhost";
    gethostname(host, HOST_NAME_MAX);
    const char *name = server->config->cluster.node_name;
    snprintf(server->node_name, sizeof server->node_name, "%s%s", name ? "" : "leveret@", name ? name : host);
}

/* Without a configuration file, the list of plugins is kept with the data. */
static bool read_plugins(struct server *server, struct error *err)
{
    const char *path = server->config->plugins_file;
    server->plugins = server->config->plugins;
    server->plugins_file = path ? xstrdup(path) : xformat("%s/enabled_plugins", server->data_directory);
    return path || plugins_read_file(server->plugins_file, &server->plugins, err);
}

static bool write_pid_file(const char *path, struct error *err)
{
    FILE *file = path ? fopen(path, "we") : NULL;
    bool written = file && fprintf(file, "%d", getpid()) > 0;
    return !path || (file && fclose(file) == 0 && written) ||
           error_set(err, ERROR_INTERNAL, "cannot write %s: %s", path, strerror(errno));
}

static bool open_logins(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    return (auth_chain_open(&server->auth, &server->reactor, &config->auth, err) &&
            sign_on_open(&server->sign_on, &config->web.sign_on, oauth2_backend_config(&server->auth), &server->reactor,
                         err)) ||
           config_locate_error(config, err);
}

/* One processor is for the loop, and one for the disk threads. More than four I/O threads would wait for the loop. */
static void open_io_threads(struct server *server)
{
    enum { PROCESSORS_MIN = 4, OTHER_THREADS = 2 };
    const struct config *config = server->config;
    size_t processors = usage_processors(), count = (size_t)config->io_thread_count;
    if (config->io_thread_count == CONFIG_AUTO)
        count = processors < PROCESSORS_MIN ? 0 : MIN(processors - OTHER_THREADS, THREAD_POOL_SIZE_MAX);
    if (count)
        server->reactor.io_threads = io_threads_open(&server->reactor, count, (unsigned)config->io_thread_load);
}

bool server_run(const struct config *config, const char *data_directory, const char *trial_of, struct error *err)
{
    struct server server = {.config = config,
                            .data_directory = data_directory,
                            .trial_of = trial_of,
                            .control.member_names = RING_OF(char *),
                            .cluster_link = CLUSTER_LINK_CLOSED,
                            .endpoints = RING_OF(struct endpoint),
                            .ports = RING_OF(struct port)};
    if (!system_disk_open(&server.disk, data_directory, err))
        return false;
    name_node(&server);
    reactor_open(&server.reactor);
    open_io_threads(&server);
    watch_disk(&server);
    watch_signal(&server.terminate, &server.reactor, SIGTERM, on_terminate);
    watch_signal(&server.interrupt, &server.reactor, SIGINT, on_interrupt);
    watch_signal(&server.hangup, &server.reactor, SIGHUP, on_hangup);
    const char *pid_file = trial_of ? NULL : config->pid_file;
    bool is_set_up = read_plugins(&server, err) && ports_open_tls(&server, err) && open_logins(&server, err) &&
                     store_may_open(&server.disk.disk, err) && (trial_of || control_open(&server, err)) &&
                     write_pid_file(pid_file, err);
    bool ok = is_set_up && run_until_terminated(&server, err);
    /* `rabbitmqctl wait` would take the old id for that of the next start, and fail. */
    if (is_set_up && pid_file)
        unlink(pid_file);
    control_close(&server);
    socket_abandon_all(&server.reactor);
    ports_close_tls(&server);
    sign_on_close(&server.sign_on);
    auth_chain_close(&server.auth);
    watch_stop(&server.hangup);
    for (size_t i = 0; i < DISK_WORKER_COUNT; i++)
        watch_stop(&server.disk_watches[i].watch);
    watch_stop(&server.terminate);
    watch_stop(&server.interrupt);
    reactor_close(&server.reactor);
    system_disk_close(&server.disk);
    free(server.plugins_file);
    return ok;
}
