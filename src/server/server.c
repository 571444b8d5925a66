#include "server/server.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "amqp/amqp.h"
#include "base/logger.h"
#include "net/listener.h"
#include "net/socket.h"
#include "server/usage.h"
#include "store/system_disk.h"

/* How long clients get to answer connection.close when the broker stops. */
enum { FAREWELL_TIME = 1000 };

struct server {
    const struct config *config;
    const char *data_directory;
    uint64_t memory_total;
    struct reactor reactor;
    struct system_disk disk;
    struct watch disk_watch, terminate, interrupt, hangup;
    struct store *store;
    struct broker *broker;
    struct request broker_ready;
    struct amqp_server amqp;
    struct tls_options tls_options;
    struct tls_context tls; /* Zeroed if there is no TLS listener. */
    struct listener *listeners[2 * LISTENERS_MAX];
    size_t listener_count;
    char node_name[HOST_NAME_MAX + sizeof "leveret@"];
    struct timer farewell;
    bool ready, stopping;
};

static void on_disk(struct task *task)
{
    workers_collect(CONTAINER_OF(task, struct server, disk_watch.task)->disk.workers);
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
    struct server *server = CONTAINER_OF(task, struct server, hangup.task);
    struct error err;
    if (!server->tls.current)
        logger_info("SIGHUP: there are no TLS certificates to reload");
    else if (tls_context_reload(&server->tls, &err))
        logger_info("reloaded the TLS certificates");
    else
        logger_error("the old TLS certificates stay in use: %s", err.text);
}

static bool open_tls(struct server *server, struct error *err)
{
    const struct tls_config *config = &server->config->tls;
    server->tls_options = (struct tls_options){
        .certificate_file = config->certfile,
        .key_file = config->keyfile,
        .authority_file = config->cacertfile,
        .password = config->password,
        .ciphers = config->ciphers,
        .versions = (unsigned)config->versions,
        .depth = (int)config->depth,
        .verify_peer = config->verify_peer,
        .require_certificate = config->fail_if_no_peer_cert,
        .honor_cipher_order = config->honor_cipher_order,
    };
    return server->config->tls_listeners.count == 0 || tls_context_open(&server->tls, &server->tls_options, err);
}

static void on_broker_ready(struct task *task)
{
    CONTAINER_OF(task, struct server, broker_ready.done)->ready = true;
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

static bool open_broker(struct server *server, struct error *err)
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
        .loopback_users = &config->loopback_users,
        .cache_budget = CACHE_DEFAULT_BUDGET,
        .node_name = server->node_name,
        .default_queue_type = (enum queue_type)config->default_queue_type,
        .alarms = {watermark_of(config->memory_high_bytes, config->memory_high_share),
                   watermark_of(config->disk_low_bytes, config->disk_low_share), measure, server},
    };
    server->broker_ready.done.run = on_broker_ready;
    server->broker = broker_open(&server->reactor.loop, server->store, &options, &server->broker_ready, err);
    return server->broker != NULL;
}

static void init_amqp(struct server *server)
{
    const struct config *config = server->config;
    struct amqp_options options = {
        .product = config->product,
        .version = config->version,
        .cluster_name = config->cluster_name ? config->cluster_name : server->node_name,
        .frame_max = (uint32_t)config->frame_max,
        .channel_max = (uint16_t)config->channel_max,
        .heartbeat = (uint16_t)config->heartbeat,
        .max_message_size = (uint64_t)config->max_message_size,
        .handshake_timeout = (uint64_t)config->handshake_timeout,
        .consumer_timeout = (uint64_t)config->consumer_timeout,
        .mechanisms = (unsigned)config->mechanisms,
        .login_from = {(enum certificate_part)config->login_from, (enum alternative_type)config->login_san_type,
                       (size_t)config->login_san_index},
    };
    amqp_server_init(&server->amqp, server->broker, &options);
}

static void accept_amqp(void *amqp, struct link *link)
{
    amqp_server_accept(amqp, link);
}

static bool open_listeners(struct server *server, const struct listeners *wanted, const struct tls_context *tls,
                           struct error *err)
{
    for (size_t i = 0; i < wanted->count; i++) {
        struct listener *listener =
            listener_open(&server->reactor, address_of(&wanted->addresses[i]), tls, accept_amqp, &server->amqp, err);
        if (!listener)
            return false;
        server->listeners[server->listener_count++] = listener;
        struct address address = listener_address(listener);
        logger_info("started %s listener on %s", tls ? "TLS (SSL)" : "TCP", address_format(&address).text);
    }
    return true;
}

/* The plain port is last, since scripts take it for the sign that all is up. */
static bool open_amqp_listeners(struct server *server, struct error *err)
{
    return open_listeners(server, &server->config->tls_listeners, &server->tls, err) &&
           open_listeners(server, &server->config->tcp_listeners, NULL, err);
}

static void end_farewell(struct timer *timer)
{
    amqp_server_close(&CONTAINER_OF(timer, struct server, farewell)->amqp);
}

static void stop_serving(struct server *server)
{
    struct reactor *reactor = &server->reactor;
    while (server->listener_count)
        listener_close(server->listeners[--server->listener_count]);
    broker_stop(server->broker);
    server->farewell.fire = end_farewell;
    timer_set(&reactor->loop, &server->farewell, FAREWELL_TIME);
    loop_run(&reactor->loop);
    while (!list_empty(&server->amqp.connections) || !store_idle(server->store))
        reactor_turn(reactor);
    timer_cancel(&reactor->loop, &server->farewell);
    socket_abandon_all(reactor);
}

static bool serve(struct server *server, struct error *err)
{
    init_amqp(server);
    while (!server->ready && !server->stopping)
        reactor_turn(&server->reactor);
    bool ok = server->stopping || open_amqp_listeners(server, err);
    if (ok && !server->stopping)
        logger_info("Server startup complete; Leveret " LEVERET_VERSION " is serving");
    while (ok && !server->stopping)
        reactor_turn(&server->reactor);
    logger_info("stopping");
    stop_serving(server);
    return ok;
}

static bool run_on_disk(struct server *server, struct error *err)
{
    server->store = store_open(&server->reactor.loop, &server->disk.disk, STORE_DEFAULT_LIMITS, err);
    if (!server->store)
        return false;
    bool ok = open_broker(server, err) && serve(server, err);
    if (server->broker)
        broker_close(server->broker);
    store_close(server->store);
    return ok;
}

bool server_run(const struct config *config, const char *data_directory, struct error *err)
{
    struct server server = {.config = config, .data_directory = data_directory};
    if (!system_disk_open(&server.disk, data_directory, err))
        return false;
    reactor_open(&server.reactor);
    watch_descriptor(&server.disk_watch, &server.reactor, workers_descriptor(server.disk.workers), on_disk);
    watch_signal(&server.terminate, &server.reactor, SIGTERM, on_terminate);
    watch_signal(&server.interrupt, &server.reactor, SIGINT, on_interrupt);
    watch_signal(&server.hangup, &server.reactor, SIGHUP, on_hangup);
    bool ok = open_tls(&server, err) && run_on_disk(&server, err);
    tls_context_close(&server.tls);
    watch_stop(&server.hangup);
    watch_stop(&server.disk_watch);
    watch_stop(&server.terminate);
    watch_stop(&server.interrupt);
    reactor_close(&server.reactor);
    system_disk_close(&server.disk);
    return ok;
}
