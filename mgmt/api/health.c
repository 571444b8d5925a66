/* Health checks. Each answers 200 with the status "ok", or 503 with "failed" and a reason. */

#include "broker/model/node_limits.h"
#include "broker/ops/cluster_admin.h"
#include "broker/topology/topology.h"
#include "core/net/listener.h"
#include "mgmt/definitions/entity.h"
#include "mgmt/http/routes.h"
#include "store/check/losses.h"
#include "streams/stream.h"
#include "streams/tiering/tiering.h"

void api_reply_to_check(struct api_call *call, const char *reason, json_t *details)
{
    document_set_string(details, "status", reason ? "failed" : "ok");
    if (reason)
        document_set_string(details, "reason", reason);
    api_reply(call, reason ? STATUS_UNAVAILABLE : STATUS_OK, details);
}

/* Serves the checks that hold whenever the node answers: its ports open only once the topology has been read and every
 * vhost runs, and close before it stops. */
void api_check_serving(struct api_call *call)
{
    api_reply_to_check(call, NULL, json_object());
}

void api_check_in_service(struct api_call *call)
{
    api_reply_to_check(call, broker_is_drained(call->broker) ? "The node is under maintenance" : NULL, json_object());
}

void api_check_cluster_size(struct api_call *call)
{
    const struct broker_options *options = broker_options(call->broker);
    bool is_short = nodes_count(call->broker) < MAX(options->peers ? options->peers->count : 0, options->target_size);
    api_reply_to_check(call, is_short ? "Some of the configured peers have not joined" : NULL, json_object());
}

static void add_alarms(json_t *alarms, const char *node, unsigned raised)
{
    for (unsigned alarm = ALARM_MEMORY; alarm <= ALARM_DISK; alarm <<= 1)
        if (raised & alarm)
            json_array_append_new(alarms, json_pack("{so ss}", "node", document_text(bytes_of(node)), "resource",
                                                    alarm == ALARM_MEMORY ? "memory" : "disk"));
}

static void check_alarms(struct api_call *call, bool everywhere)
{
    struct broker *broker = call->broker;
    json_t *details = json_object(), *alarms = json_array();
    add_alarms(alarms, broker_options(broker)->node_name, broker_alarms(broker)->own);
    LIST_EACH (peer, &broker_cluster(broker)->mesh.peers, struct peer, in_mesh)
        add_alarms(alarms, peer->node.name, everywhere ? peer->alarms : 0);
    bool any = json_array_size(alarms) > 0;
    if (any)
        json_object_set(details, "alarms", alarms);
    json_decref(alarms);
    api_reply_to_check(call, any ? "There are alarms in effect on the node" : NULL, details);
}

void api_check_alarms(struct api_call *call)
{
    check_alarms(call, true);
}

void api_check_local_alarms(struct api_call *call)
{
    check_alarms(call, false);
}

void api_check_connection_limit(struct api_call *call)
{
    struct error limit;
    if (call->view.mgmt->options.reactor->socket_count >= listener_socket_limit())
        api_reply_to_check(call, "The node has as many connections as its limit on open files allows", json_object());
    else
        api_reply_to_check(call, node_limits_check_connection(call->broker, &limit) ? NULL : limit.text, json_object());
}

void api_check_ready(struct api_call *call)
{
    struct broker *broker = call->broker;
    if (broker_is_drained(broker))
        api_check_in_service(call);
    else if (store_is_hung(broker_queue_host(broker)->store))
        api_reply_to_check(call, "The node's disk does not answer", json_object());
    else if (topology_is_cut_off(broker_topology(broker)))
        api_reply_to_check(call, "The node is cut off from the cluster's majority", json_object());
    else
        api_check_connection_limit(call);
}

void api_check_damage(struct api_call *call)
{
    bool has_losses = store_losses(broker_queue_host(call->broker)->store)->count > 0;
    api_reply_to_check(
        call, has_losses ? "Damage to this node's files has cost data; see list_damage and acknowledge_damage" : NULL,
        json_object());
}

/* ---- Queues ---- */

struct queue_check {
    struct table_scan scan;
    bool (*fails)(struct broker *broker, const struct declared_queue *queue);
    const char *reason;
    struct pattern *pattern; /* Selects the names to check; NULL for all. */
    json_t *failed;
};

static void check_queue(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    enum { NAMED_MAX = 1000 };
    struct queue_check *check = CONTAINER_OF(scan, struct queue_check, scan);
    const struct declared_queue *queue = CONTAINER_OF(item, struct declared_queue, by_id);
    const struct queue_spec *spec = &queue->identity.spec;
    if (json_array_size(check->failed) == NAMED_MAX || !view_selects(scan->view, PART_VHOST, queue->vhost->name) ||
        !check->fails(view_broker(scan->view), queue) ||
        (check->pattern && !pattern_matches(check->pattern, spec->name)))
        return;
    /* The result covers the whole node, but a hidden queue's name must not leak, even through a pattern. */
    bool is_seen = view_sees_vhost(scan->view, queue->vhost->name, ROLE_MONITORING);
    if (check->pattern && !is_seen)
        return;
    json_array_append_new(check->failed,
                          json_pack("{so so so}", "name", document_text(is_seen ? spec->name : BYTES("")),
                                    "virtual_host", document_text(is_seen ? queue->vhost->name : BYTES("")), "type",
                                    document_text(queue_type_name(spec->type))));
}

static enum job_status check_some_queues(struct api_call *call)
{
    struct queue_check *check = call->state;
    if (table_scan_step(&check->scan))
        return JOB_AGAIN;
    api_reply_to_check(call, json_array_size(check->failed) ? check->reason : NULL,
                       json_pack("{sO}", "queues", check->failed));
    return JOB_FREED;
}

static void end_queue_check(void *state)
{
    struct queue_check *check = state;
    table_scan_end(&check->scan);
    pattern_free(check->pattern);
    json_decref(check->failed);
}

static void check_queues(struct api_call *call,
                         bool (*fails)(struct broker *broker, const struct declared_queue *queue), const char *reason)
{
    static const struct row_source queues[] = {{check_queue, IN_BROKER(TABLE_QUEUES), PART_NONE}, {0}};
    struct bytes source = api_part(call, PART_KEY);
    struct queue_check *check = api_attach(call, sizeof *check, end_queue_check);
    *check = (struct queue_check){.fails = fails,
                                  .reason = reason,
                                  .pattern = source.data ? pattern_compile(source, &call->request.err) : NULL,
                                  .failed = json_array()};
    call->step = check_some_queues;
    call->view.uses_pattern = check->pattern;
    table_scan_begin(&check->scan, &call->view, queues);
    if (source.data && !check->pattern)
        api_refuse(call);
    else
        api_produce(call);
}

static bool lacks_leader(struct broker *broker, const struct declared_queue *queue)
{
    return queue->identity.spec.type == QUEUE_QUORUM && !queue_serving_node(broker, queue);
}

void api_check_leaders(struct api_call *call)
{
    check_queues(call, lacks_leader, "There are quorum queues without an elected leader");
}

void api_check_quorum_critical(struct api_call *call)
{
    check_queues(call, cluster_is_critical_for, "There are queues that would lose their majority without this node");
}

static bool has_skipped(struct broker *broker, const struct declared_queue *queue)
{
    return queue->local && stream_has_skipped(queue->local);
}

void api_check_skipping(struct api_call *call)
{
    check_queues(call, has_skipped, "Retention has overtaken readers of streams, which have skipped messages");
}

static bool is_behind_with_uploads(struct broker *broker, const struct declared_queue *queue)
{
    return declared_queue_is_served_here(queue) && stream_tier_status(queue->local).is_behind;
}

void api_check_object_store(struct api_call *call)
{
    const struct tiering *tiering = broker_queue_host(call->broker)->tiering;
    const char *fault = tiering ? tiering_fault(tiering) : NULL;
    if (fault)
        api_reply_to_check(call, fault, json_object());
    else
        check_queues(call, is_behind_with_uploads,
                     "Tiered streams are late with their uploads, or cannot delete their local copies");
}

/* ---- Listeners ---- */

void api_check_port(struct api_call *call)
{
    uint64_t port;
    if (!bytes_to_u64(api_part(call, PART_VALUE), &port) || port > UINT16_MAX) {
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "Invalid port");
        return;
    }
    json_t *ports = json_array();
    bool found = false;
    RING_EACH (endpoint, call->view.mgmt->options.endpoints, const struct endpoint) {
        json_array_append_new(ports, json_integer(address_port(&endpoint->address)));
        found = found || address_port(&endpoint->address) == port;
    }
    api_reply_to_check(call, found ? NULL : "No active listener",
                       json_pack("{si so}", found ? "port" : "missing", (int)port, "ports", ports));
}

static bool is_name_of(struct bytes name, const char *protocol)
{
    static const struct {
        const char *protocol, *aliases;
    } names[] = {
        {"amqp", "amqp091 amqp0-9-1"},
        {"amqp/ssl", "amqps"},
        {"http", "management http_api"},
        {"http/prometheus", "prometheus"},
        {"stream", "streams"},
        {"mqtt", "mqtt3.1 mqtt3.1.1 mqtt31 mqtt311"},
        {"mqtt/ssl", "mqtts mqtt+tls mqtt+ssl"},
        {"stomp", "stomp1.0 stomp1.1 stomp1.2 stomp10 stomp11 stomp12"},
        {"stomp/ssl", "stomps stomp+tls stomp+ssl"},
        {"http/web-mqtt", "web-mqtt web_mqtt webmqtt"},
        {"https/web-mqtt", "web-mqtt/ssl web-mqtt/tls web-mqtt+ssl web-mqtt+tls"},
        {"http/web-stomp", "web-stomp web_stomp webstomp"},
        {"https/web-stomp", "web-stomp/ssl web-stomp/tls web-stomp+ssl web-stomp+tls"},
        {"http/web-amqp", "web-amqp"},
    };
    for (size_t i = 0; i < LENGTH(names); i++)
        if (bytes_has_word(bytes_of(names[i].aliases), ' ', name))
            name = bytes_of(names[i].protocol);
    return bytes_equal_any_case(name, protocol);
}

void api_check_protocols(struct api_call *call)
{
    const struct ring *endpoints = call->view.mgmt->options.endpoints;
    json_t *protocols = json_array(), *missing = json_array();
    const char *previous = "";
    RING_EACH (endpoint, endpoints, const struct endpoint) {
        if (strcmp(endpoint->protocol, previous) != 0)
            json_array_append_new(protocols, json_string(endpoint->protocol));
        previous = endpoint->protocol;
    }
    for (struct bytes rest = api_part(call, PART_VALUE); rest.size;) {
        struct bytes name = bytes_take_word(&rest, ',');
        bool found = false;
        RING_EACH (endpoint, endpoints, const struct endpoint)
            found |= is_name_of(name, endpoint->protocol);
        if (!found)
            json_array_append_new(missing, document_text(name));
    }
    api_reply_to_check(call, json_array_size(missing) ? "No active listener" : NULL,
                       json_pack("{so so}", "protocols", protocols, "missing", missing));
}

void api_check_certificates(struct api_call *call)
{
    static const char *const units[] = {"days", "weeks", "months", "years", NULL};
    static const int64_t days[] = {1, 7, 30, 365};
    int unit = bytes_find_word(units, api_part(call, PART_UNIT));
    uint64_t count;
    if (unit < 0 || !bytes_to_u64(api_part(call, PART_VALUE), &count) || count > UINT32_MAX) {
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "expected a number, and days, weeks, months or years");
        return;
    }
    json_t *expiring = json_array();
    RING_EACH (endpoint, call->view.mgmt->options.endpoints, const struct endpoint)
        if (endpoint->tls && tls_context_days_left(endpoint->tls) < (int64_t)count * days[unit])
            json_array_append_new(
                expiring, json_pack("{ss ss si so}", "node", broker_options(call->broker)->node_name, "protocol",
                                    endpoint->protocol, "port", address_port(&endpoint->address), "certfile",
                                    document_text(bytes_of(endpoint->tls->options->certificate_file))));
    api_reply_to_check(call, json_array_size(expiring) ? "Certificates expiring" : NULL,
                       json_pack("{so}", "expired", expiring));
}
