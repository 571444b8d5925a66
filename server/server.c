#include "server/server.h"

#include <signal.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/net/socket.h"
#include "core/net/systemd.h"
#include "queues/cache.h"
#include "server/joining.h"
#include "server/services/service.h"
#include "server/usage.h"

/* How long clients get to answer connection.close when the broker stops. */
enum { CLOSE_TIMEOUT = 1000 };

/* Ports open in this order. AMQP's are last, because scripts take them as the sign that the broker is ready. */
static const struct service *const services[] = {&mgmt_service, &stream_service, &amqp_service};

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

static void on_terminate(struct task *task)
{
    CONTAINER_OF(task, struct server, terminate.task)->stopping = true;
}

static void on_interrupt(struct task *task)
{
    CONTAINER_OF(task, struct server, interrupt.task)->stopping = true;
}

static void on_hangup(struct task *task)
{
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
    char host[HOST_NAME_MAX + 1] = "localhost";
    gethostname(host, HOST_NAME_MAX);
    snprintf(server->node_name, sizeof server->node_name, "leveret@%s", host);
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
        .cache_budget = CACHE_DEFAULT_BUDGET,
        .node_name = config->cluster.node_name ? config->cluster.node_name : server->node_name,
        .cluster_name = config->cluster_name,
        .node_timeout = (uint64_t)config->cluster.node_timeout,
        .default_queue_type = (enum queue_type)config->default_queue_type,
        .alarms = {watermark_of(config->memory_high_bytes, config->memory_high_share),
                   watermark_of(config->disk_low_bytes, config->disk_low_share), measure, server, usage_release_memory},
    };
    if (cluster_link_prepare(server, &options, err))
        server->broker = broker_open(&server->reactor.loop, server->store, &options, ready, err);
    if (server->broker)
        cluster_link_start(server);
    return server->broker != NULL;
}

/* ---- Services ---- */

static bool start_services(struct server *server, struct error *err)
{
    bool ok = true;
    for (size_t i = 0; i < LENGTH(services); i++)
        if (services[i]->prepare && !services[i]->prepare(server, err))
            ok = false;
    for (size_t i = 0; i < LENGTH(services) && ok && !server->stopping; i++)
        ok = services[i]->open(server, err);
    return ok;
}

static bool has_connections(struct server *server)
{
    for (size_t i = 0; i < LENGTH(services); i++)
        if (services[i]->connections && !list_empty(&services[i]->connections(server)->connections))
            return true;
    return false;
}

static void ignore_timer(struct timer *timer)
{
}

static void stop_services(struct server *server)
{
    struct reactor *reactor = &server->reactor;
    struct timer deadline = {.fire = ignore_timer};
    timer_set(&reactor->loop, &deadline, CLOSE_TIMEOUT);
    loop_run(&reactor->loop);
    while (timer_is_set(&deadline) && has_connections(server))
        reactor_turn(reactor);
    timer_cancel(&reactor->loop, &deadline);
    for (size_t i = 0; i < LENGTH(services); i++) {
        if (services[i]->connections)
            connection_set_close(services[i]->connections(server));
        if (services[i]->close)
            services[i]->close(server);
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
    if (ok && !server->stopping) {
        ports_announce(server);
        logger_info("Server startup complete; Leveret " LEVERET_VERSION " is serving");
        systemd_notify("READY=1");
    }
    while (ok && !server->stopping)
        reactor_turn(reactor);
    logger_info("stopping");
    ports_close(server);
    broker_stop(server->broker);
    if (has_services)
        stop_services(server);
    loop_run(&reactor->loop);
    cluster_link_close(server);
    loop_run(&reactor->loop);
    while (!store_idle(server->store))
        reactor_turn(reactor);
    socket_abandon_all(reactor);
    return ok;
}

static bool run_on_disk(struct server *server, struct error *err)
{
    if (!store_may_open(&server->disk.disk, err) || !joining_prepare(&server->disk.disk, server->joined_peer, err))
        return false;
    server->store = store_open(&server->reactor.loop, &server->disk.disk, STORE_DEFAULT_LIMITS, err);
    if (!server->store)
        return false;
    struct request ready = {0};
    bool ok = open_broker(server, &ready, err) && serve(server, &ready, err);
    cluster_link_close(server);
    if (server->broker)
        broker_close(server->broker);
    store_close(server->store);
    return ok;
}

static bool run_once(const struct config *config, const char *data_directory, bool *restarts, struct error *err)
{
    struct server server = {.config = config,
                            .data_directory = data_directory,
                            .endpoints = RING_OF(struct endpoint),
                            .ports = RING_OF(struct port)};
    if (!system_disk_open(&server.disk, data_directory, err))
        return false;
    reactor_open(&server.reactor);
    watch_disk(&server);
    watch_signal(&server.terminate, &server.reactor, SIGTERM, on_terminate);
    watch_signal(&server.interrupt, &server.reactor, SIGINT, on_interrupt);
    watch_signal(&server.hangup, &server.reactor, SIGHUP, on_hangup);
    bool ok = ports_open_tls(&server, err) && run_on_disk(&server, err);
    ports_close_tls(&server);
    watch_stop(&server.hangup);
    for (size_t i = 0; i < DISK_WORKER_COUNT; i++)
        watch_stop(&server.disk_watches[i].watch);
    watch_stop(&server.terminate);
    watch_stop(&server.interrupt);
    reactor_close(&server.reactor);
    system_disk_close(&server.disk);
    *restarts = server.restarts;
    return ok;
}

bool server_run(const struct config *config, const char *data_directory, struct error *err)
{
    for (bool restarts = true; restarts;)
        if (!run_once(config, data_directory, &restarts, err))
            return false;
    return true;
}

bool server_check(const struct config *config, struct error *err)
{
    struct server server = {.config = config};
    struct ring paths = RING_OF(char *);
    bool ok = ports_open_tls(&server, err) && cluster_link_check(&config->cluster, err) &&
              (!config->definitions || file_list(&paths, config->definitions, ".json", err));
    for (size_t i = 0; ok && i < paths.count; i++)
        ok = mgmt_check_definitions(RING_AT(&paths, char *, i), err);
    file_list_free(&paths);
    ports_close_tls(&server);
    return ok;
}
