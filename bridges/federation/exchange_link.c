/* The link of a federated exchange. Upstream it has a durable queue, behind an internal exchange that repeats the
 * downstream's bindings. Each connection builds that exchange afresh under the other of two names, and only then
 * deletes the old one, so stale bindings go and no message is missed. */
#include "bridges/federation/federation_link.h"
#include "core/base/logger.h"
#include "exchange/federation.h"

#define BOUND_FROM_KEY BYTES("x-bound-from")
#define PURPOSE_KEY BYTES("x-internal-purpose")

enum { LETTER_SIZE = 2 };
/* Milliseconds. */
enum { BUSY_CHECK_INTERVAL = 90000, IDLE_CHECK_INTERVAL = 3000, IDLE_CHECK_PER_BINDING = 50 };

enum set_up_stage { PROBE_SOURCE, DECLARE_SOURCE, PROBE_COLLECTOR, BUILD };
enum removal_stage { REMOVAL_UNBIND, REMOVAL_DRAIN, REMOVAL_MEASURE, REMOVAL_DONE };

/* A binding that the upstream has. Its key is the routing key, after its size, and the arguments. */
struct upstream_binding {
    struct hash_link by_key;
    bool is_wanted;
};

struct exchange_link {
    struct federation_link base;
    struct buffer queue;
    struct name collector; /* The internal exchange. */
    struct hash_table bindings;
    uint64_t bound_generation;
    uint64_t checked_at, active_at; /* The second is the time of the last check or message. */
    enum removal_stage removal;
    bool lacks_type; /* The upstream has refused x-federation-upstream. */
};

static struct exchange_link *link_of(struct transfer *transfer)
{
    return CONTAINER_OF(transfer, struct exchange_link, base.transfer);
}

static struct amqp_client *source_of(struct exchange_link *link)
{
    return &link->base.transfer.source.client;
}

static struct broker *broker_of(const struct exchange_link *link)
{
    return link->base.worker.bridges->broker;
}

static const struct exchange *find_exchange(const struct exchange_link *link)
{
    const struct vhost *vhost = federation_link_vhost(&link->base);
    return vhost ? vhost_find_exchange(vhost, name_bytes(&link->base.downstream)) : NULL;
}

/* ---- Bindings ---- */

/* A binding that another link has made here goes on only as far as its hops allow, and never back. */
static int64_t count_hops(struct exchange_link *link, struct bytes arguments)
{
    struct field trail, last;
    int64_t hops = link->base.upstream.max_hops;
    if (!table_find(arguments, BOUND_FROM_KEY, &trail) || trail.type != FIELD_ARRAY)
        return hops;
    struct scanner in = scanner_of(trail.value);
    if (federation_has_visited(trail.value, name_bytes(&source_of(link)->cluster_name),
                               outgoing_uri(&source_of(link)->outgoing)->vhost))
        return 0;
    bool has_last = array_next(&in, &last) && last.type == FIELD_TABLE;
    int64_t left = has_last ? table_integer(last.value, BYTES("hops"), 1) : 1;
    return MIN(MAX(left, 1) - 1, hops);
}

/* Appends nothing for a binding that is not passed on. */
static void describe_binding(struct exchange_link *link, const struct binding_spec *spec, struct buffer *out)
{
    int64_t hops = count_hops(link, spec->arguments);
    if (hops <= 0)
        return;
    struct bytes vhost = link->base.worker.vhost;
    struct buffer entry = {0};
    uint8_t hops_field[sizeof(uint16_t)];
    put_u16(hops_field, (uint16_t)MIN(hops, INT16_MAX));
    table_add_string(&entry, BYTES("cluster-name"), broker_cluster_name(broker_of(link)));
    table_add_string(&entry, BYTES("vhost"), vhost);
    size_t text = table_begin(&entry, BYTES("exchange"), FIELD_STRING);
    buffer_format(&entry, "%.*s:%.*s %c", BYTES_ARGS(vhost), BYTES_ARGS(name_bytes(&link->base.downstream)),
                  link->collector.data[link->collector.size - 1]);
    buffer_end_long(&entry, text);
    table_add(&entry, BYTES("hops"), (struct field){FIELD_INT16, {hops_field, sizeof hops_field}});
    buffer_add_short(out, spec->key);
    table_add_without(out, spec->arguments, BOUND_FROM_KEY);
    transfer_add_trail(out, BOUND_FROM_KEY, buffer_bytes(&entry), spec->arguments);
    buffer_free(&entry);
}

static void send_binding(struct exchange_link *link, enum method method, struct bytes description)
{
    struct scanner in = scanner_of(description);
    struct bytes key = scan_short(&in);
    amqp_client_call(source_of(link), method,
                     ARGUMENTS({0}, {.string = name_bytes(&link->collector)},
                               {.string = name_bytes(&link->base.source)}, {.string = key}, {0}, {.string = in.rest}));
}

static void forget_binding(struct exchange_link *link, struct upstream_binding *binding)
{
    hash_remove(&link->bindings, &binding->by_key);
    bytes_free(binding->by_key.key);
    free(binding);
}

static void forget_bindings(struct exchange_link *link)
{
    HASH_EACH (binding, &link->bindings, struct upstream_binding, by_key)
        forget_binding(link, binding);
    hash_free(&link->bindings);
}

static void want_binding(struct exchange_link *link, struct bytes description)
{
    struct upstream_binding *binding = HASH_FIND(&link->bindings, description, struct upstream_binding, by_key);
    if (!binding) {
        binding = xcalloc(1, sizeof *binding);
        hash_add(&link->bindings, &binding->by_key, bytes_copy(description));
        send_binding(link, EXCHANGE_BIND, description);
    }
    binding->is_wanted = true;
}

static void update_bindings(struct exchange_link *link, const struct exchange *exchange)
{
    struct buffer description = {0};
    link->bound_generation = broker_generation(broker_of(link));
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source) {
        description.size = 0;
        describe_binding(link, &binding->spec, &description);
        if (description.size)
            want_binding(link, buffer_bytes(&description));
    }
    buffer_free(&description);
    HASH_EACH (binding, &link->bindings, struct upstream_binding, by_key) {
        if (binding->is_wanted) {
            binding->is_wanted = false;
            continue;
        }
        send_binding(link, EXCHANGE_UNBIND, binding->by_key.key);
        forget_binding(link, binding);
    }
}

/* The bindings go without notice when either exchange is deleted upstream. Repeating them restores them, or fails and
 * so has the link built afresh. */
static void check_bindings(struct exchange_link *link)
{
    uint64_t now = worker_loop(&link->base.worker)->now;
    if (!transfer_may_ask(&link->base.transfer) ||
        (now < link->checked_at + BUSY_CHECK_INTERVAL &&
         now < link->active_at + IDLE_CHECK_INTERVAL + IDLE_CHECK_PER_BINDING * link->bindings.count))
        return;
    link->checked_at = link->active_at = now;
    HASH_EACH (binding, &link->bindings, struct upstream_binding, by_key)
        send_binding(link, EXCHANGE_BIND, binding->by_key.key);
}

/* ---- Setting up ---- */

/* The names are RabbitMQ's, so a link takes over the backlog of the broker that it replaces. */
static bool name_queue(struct exchange_link *link)
{
    struct bytes vhost = link->base.worker.vhost, source = name_bytes(&link->base.source);
    struct bytes downstream = name_bytes(&link->base.downstream);
    bool has_same_vhost = bytes_equal(vhost, outgoing_uri(&source_of(link)->outgoing)->vhost);
    link->queue.size = 0;
    buffer_format(&link->queue, "federation: %.*s -> %.*s", BYTES_ARGS(source),
                  BYTES_ARGS(broker_cluster_name(broker_of(link))));
    if (!has_same_vhost)
        buffer_format(&link->queue, ":%.*s", BYTES_ARGS(vhost));
    if (!has_same_vhost || !bytes_equal(source, downstream))
        buffer_format(&link->queue, ":%.*s", BYTES_ARGS(downstream));
    link->base.transfer.queue = buffer_bytes(&link->queue);
    return link->queue.size + LETTER_SIZE <= UINT8_MAX;
}

static struct name name_collector(const struct exchange_link *link, bool is_first)
{
    struct name name = name_copy(buffer_bytes(&link->queue));
    put_bytes(name.data + name.size, is_first ? BYTES(" A") : BYTES(" B"));
    name.size += LETTER_SIZE;
    return name;
}

static void declare_queue(struct exchange_link *link)
{
    const struct upstream *upstream = &link->base.upstream;
    struct buffer arguments = {0};
    table_add_string(&arguments, PURPOSE_KEY, BYTES("federation"));
    table_add_string(&arguments, BYTES("x-queue-type"), upstream->queue_type);
    if (upstream->expires >= 0)
        table_add_u64(&arguments, BYTES("x-expires"), FIELD_INT64, (uint64_t)upstream->expires);
    if (upstream->message_ttl >= 0)
        table_add_u64(&arguments, BYTES("x-message-ttl"), FIELD_INT64, (uint64_t)upstream->message_ttl);
    amqp_client_declare_queue(source_of(link), &(struct queue_spec){buffer_bytes(&link->queue), .durable = true,
                                                                    .arguments = buffer_bytes(&arguments)});
    buffer_free(&arguments);
}

static void delete_exchange(struct exchange_link *link, struct name name)
{
    amqp_client_call(source_of(link), EXCHANGE_DELETE, ARGUMENTS({0}, {.string = name_bytes(&name)}, {0}));
}

/* An upstream without the federation plugin lacks the exchange type, and closes the connection over it. The link
 * applies the same rule itself, so a fanout does as well. */
static void build(struct exchange_link *link, const struct exchange *exchange)
{
    struct amqp_client *source = source_of(link);
    bool has_first = source->found;
    link->lacks_type |= strstr(source->outgoing.failure.text, "x-federation-upstream") != NULL;
    link->collector = name_collector(link, !has_first);
    struct buffer arguments = {0};
    table_add_u64(&arguments, BYTES("x-max-hops"), FIELD_INT64, (uint64_t)link->base.upstream.max_hops);
    table_add_string(&arguments, BYTES("x-downstream-name"), broker_cluster_name(broker_of(link)));
    table_add_string(&arguments, BYTES("x-downstream-vhost"), link->base.worker.vhost);
    table_add_string(&arguments, PURPOSE_KEY, BYTES("federation"));
    declare_queue(link);
    amqp_client_declare_exchange(
        source, &(struct exchange_spec){name_bytes(&link->collector), NULL, true, true, true, buffer_bytes(&arguments)},
        link->lacks_type ? BYTES("fanout") : BYTES("x-federation-upstream"));
    buffer_free(&arguments);
    amqp_client_bind_queue(source, buffer_bytes(&link->queue), name_bytes(&link->collector), BYTES(""));
    forget_bindings(link);
    update_bindings(link, exchange);
    delete_exchange(link, name_collector(link, has_first));
    link->checked_at = link->active_at = worker_loop(&link->base.worker)->now;
}

static bool set_up_source(struct transfer *transfer, unsigned stage)
{
    struct exchange_link *link = link_of(transfer);
    struct amqp_client *source = source_of(link);
    const struct exchange *exchange = find_exchange(link);
    if (!exchange || !name_queue(link)) {
        outgoing_fail(&source->outgoing,
                      exchange ? "the name of its queue would be too long" : "the exchange has gone");
        return false;
    }
    if (stage == PROBE_SOURCE)
        amqp_client_probe(source, DESTINATION_EXCHANGE, name_bytes(&link->base.source));
    if (stage == DECLARE_SOURCE && !source->found) {
        struct exchange_spec spec = exchange->spec;
        spec.name = name_bytes(&link->base.source);
        amqp_client_declare_exchange(source, &spec, exchange_type_name(spec.type));
    }
    if (stage == PROBE_COLLECTOR) {
        struct name first = name_collector(link, true);
        amqp_client_probe(source, DESTINATION_EXCHANGE, name_bytes(&first));
    }
    if (stage == BUILD)
        build(link, exchange);
    return stage < BUILD;
}

/* ---- Messages ---- */

static struct message *convert(struct transfer *transfer, struct message *message, bool redelivered)
{
    struct federation_link *link = &link_of(transfer)->base;
    const struct amqp_client *source = &transfer->source.client;
    link_of(transfer)->active_at = worker_loop(&link->worker)->now;
    if (!federation_may_forward(message, link->upstream.max_hops, broker_cluster_name(link->worker.bridges->broker),
                                link->worker.vhost))
        return NULL;
    federation_link_begin_hop(link, redelivered);
    table_add_string(&link->entry, BYTES("exchange"), name_bytes(&link->downstream));
    table_add_string(&link->entry, BYTES("cluster-name"), name_bytes(&source->cluster_name));
    table_add_string(&link->entry, BYTES("vhost"), outgoing_uri(&source->outgoing)->vhost);
    transfer_add_trail(&link->headers, RECEIVED_FROM_KEY, buffer_bytes(&link->entry), message_headers(message));
    return federation_link_readdress(link, message, name_bytes(&link->downstream), message_routing_key(message));
}

/* ---- As a worker ---- */

/* Stops the flow into the upstream's queue, and deletes that queue unless it has a backlog. Returns whether more is to
 * be done. */
static bool clean_up(struct exchange_link *link)
{
    struct transfer *transfer = &link->base.transfer;
    struct amqp_client *source = source_of(link);
    if (!transfer_may_ask(transfer))
        return transfer->source.is_ready;
    if (link->removal == REMOVAL_UNBIND) {
        delete_exchange(link, link->collector);
    } else if (link->removal == REMOVAL_DRAIN) {
        if (!transfer_is_idle(transfer))
            return true;
        amqp_client_declare_passively(source, DESTINATION_QUEUE, transfer->queue);
    } else if (link->removal == REMOVAL_DONE) {
        return false;
    } else if (source->message_count == 0 && source->consumer_count == 0) {
        amqp_client_call(source, QUEUE_DELETE, ARGUMENTS({0}, {.string = transfer->queue}, {0}));
    } else {
        logger_warning("the queue '%.*s' at %.*s is no longer federated, and keeps %u message(s)",
                       BYTES_ARGS(transfer->queue), BYTES_ARGS(outgoing_uri(&source->outgoing)->shown),
                       source->message_count);
    }
    link->removal++;
    return true;
}

static bool tick(struct worker *worker)
{
    struct exchange_link *link = CONTAINER_OF(worker, struct exchange_link, base.worker);
    struct transfer *transfer = &link->base.transfer;
    const struct exchange *exchange = find_exchange(link);
    transfer->is_stopping = worker->phase != WORKER_RUNNING;
    transfer_tick(transfer);
    if (worker->phase == WORKER_REMOVED && link->base.upstream.cleans_up)
        return clean_up(link);
    if (exchange && !transfer->is_stopping && transfer->source.is_ready) {
        if (link->bound_generation != broker_generation(broker_of(link)))
            update_bindings(link, exchange);
        check_bindings(link);
    }
    return !transfer_is_idle(transfer);
}

static void destroy(struct worker *worker)
{
    struct exchange_link *link = CONTAINER_OF(worker, struct exchange_link, base.worker);
    federation_link_close(&link->base);
    forget_bindings(link);
    buffer_free(&link->queue);
    free(link);
}

const struct worker_ops exchange_link_ops = {FEDERATION_LINK_KIND, tick, federation_link_describe, destroy};

void exchange_link_start(struct bridges *bridges, const struct link_plan *plan)
{
    static const struct transfer_ops ops = {set_up_source, NULL, convert, NULL};
    struct exchange_link *link = xcalloc(1, sizeof *link);
    federation_link_open(&link->base, DESTINATION_EXCHANGE, &ops, bridges, plan);
    link->base.transfer.was_alone = true;
}
