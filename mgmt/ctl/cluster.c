/* The commands on the cluster's nodes, and on the members and leaders of its queues. */
#include <unistd.h>

#include "mgmt/ctl/ctl.h"
#include "queues/mqtt/mqtt_store.h"

/* ---- Nodes ---- */

/* The names of the nodes whose `flag` is set, or of all nodes if it is NULL. */
static json_t *node_names(const json_t *nodes, const char *flag)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (!flag || json_is_true(json_object_get(json_array_get(nodes, i), flag)))
            json_array_append(names, json_object_get(json_array_get(nodes, i), "name"));
    return names;
}

static void print_names(const char *title, const json_t *names)
{
    printf("\n%s\n\n%s", title, json_array_size(names) ? "" : "(none)\n");
    for (size_t i = 0; i < json_array_size(names); i++)
        puts(json_string_value(json_array_get(names, i)));
}

/* The highest version that any node has applied. The row of a node that knows no feature versions has none. */
static json_int_t feature_version(const json_t *nodes)
{
    json_int_t version = 1;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        version = MAX(version, number_at(json_array_get(nodes, i), "feature_version"));
    return version;
}

/* Maps each node's name to what `describe` makes of its row. */
static json_t *by_node(const json_t *nodes, json_t *(*describe)(const json_t *node))
{
    json_t *map = json_object();
    for (size_t i = 0; i < json_array_size(nodes); i++)
        json_object_set_new(map, text_at(json_array_get(nodes, i), "name"), describe(json_array_get(nodes, i)));
    return map;
}

static json_t *describe_maintenance(const json_t *node)
{
    if (!json_is_true(json_object_get(node, "running")))
        return json_string("unknown");
    return json_string(json_is_true(json_object_get(node, "being_drained")) ? "under maintenance"
                                                                            : "not under maintenance");
}

static json_t *describe_version(const json_t *node)
{
    const char *version = text_at(node, "rabbitmq_version");
    return *version ? json_pack("{ss ss}", "rabbitmq_name", "Leveret", "rabbitmq_version", version) : NULL;
}

static json_t *group_by_node(const json_t *listeners)
{
    json_t *map = json_object(), *listener;
    size_t i;
    json_array_foreach (listeners, i, listener) {
        if (!json_object_get(map, text_at(listener, "node")))
            json_object_set_new(map, text_at(listener, "node"), json_array());
        json_array_append(json_object_get(map, text_at(listener, "node")), listener);
    }
    return map;
}

static void print_cluster_status(const json_t *status, const json_t *listeners)
{
    const json_t *alarms = json_object_get(status, "alarms"), *flags = json_object_get(status, "feature_flags");
    const char *name;
    json_t *value;
    printf("Basics\n\nCluster name: %s\nFeature version: %lld\n", text_at(status, "cluster_name"),
           number_at(status, "feature_version"));
    print_names("Disk Nodes", json_object_get(status, "disk_nodes"));
    print_names("Running Nodes", json_object_get(status, "running_nodes"));
    puts("\nVersions\n");
    json_object_foreach (json_object_get(status, "versions"), name, value)
        printf("%s: Leveret as RabbitMQ %s\n", name, text_at(value, "rabbitmq_version"));
    puts("\nMaintenance status\n");
    json_object_foreach (json_object_get(status, "maintenance_status"), name, value)
        printf("Node: %s, status: %s\n", name, json_string_value(value));
    printf("\nAlarms\n\n%s", json_array_size(alarms) ? "" : "(none)\n");
    print_alarms(alarms);
    puts("\nNetwork Partitions\n\n(none)\n\nListeners\n");
    print_listeners(listeners, true);
    puts("\nFeature flags\n");
    for (size_t i = 0; i < json_array_size(flags); i++)
        printf("Flag: %s, state: enabled\n", text_at(json_array_get(flags, i), "name"));
}

void run_cluster_status(struct invocation *run)
{
    json_t *nodes = request(run, "GET nodes?disable_stats=true&sort=name", NULL, NULL).body, *alarms = json_array();
    json_t *overview = request(run, "GET overview?columns=cluster_name,cluster_tags,listeners", NULL, NULL).body;
    json_t *status = retain_json(run, json_deep_copy(overview)), *listeners = json_object_get(overview, "listeners");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        json_array_extend(alarms, alarms_of(run, json_array_get(nodes, i)));
    json_object_update_new(
        status, json_pack("{so so so so so so so s{} sI}", "disk_nodes", node_names(nodes, NULL), "running_nodes",
                          node_names(nodes, "running"), "drained_nodes", node_names(nodes, "being_drained"),
                          "maintenance_status", by_node(nodes, describe_maintenance), "versions",
                          by_node(nodes, describe_version), "listeners", group_by_node(listeners), "alarms", alarms,
                          "partitions", "feature_version", feature_version(nodes)));
    json_object_set(status, "feature_flags", request(run, "GET feature-flags", NULL, NULL).body);
    if (!print_if_structured(run, status))
        print_cluster_status(status, listeners);
}

/* ---- Members ---- */

/* Only a running member reports itself, so a row is added for each of the others. */
static json_t *list_members(struct invocation *run, const json_t *names)
{
    json_t *rows = request(run, run->command->request, NULL, NULL).body, *all = retain_json(run, json_array()), *name;
    size_t i;
    json_array_foreach (names, i, name) {
        size_t at = 0;
        while (at < json_array_size(rows) && !json_equal(json_object_get(json_array_get(rows, at), "node"), name))
            at++;
        json_array_append_new(all, at < json_array_size(rows) ? json_incref(json_array_get(rows, at))
                                                              : json_pack("{sO ss}", "node", name, "state", "down"));
    }
    return all;
}

/* The MQTT store is in no listing of queues, but in the row of its vhost. */
static const json_t *get_queue(struct invocation *run)
{
    const json_t *store = NULL;
    if (bytes_equal(bytes_of(run->arguments[0]), MQTT_STORE_NAME))
        store = json_object_get(request(run, "GET vhosts/{vhost}?columns=mqtt_store", NULL, NULL).body, "mqtt_store");
    return store ? store : request(run, "GET queues/{vhost}/{1}?columns=members,first_offset", NULL, NULL).body;
}

static const json_t *get_replicated_queue(struct invocation *run)
{
    const json_t *queue = get_queue(run);
    if (!json_object_get(queue, "members"))
        fail(run, EX_DATAERR, "Cannot get quorum status of a classic queue");
    return queue;
}

void run_member_status(struct invocation *run)
{
    const json_t *names =
        run->argument_count
            ? json_object_get(get_replicated_queue(run), "members")
            : retain_json(run, node_names(request(run, "GET nodes?columns=name", NULL, NULL).body, NULL));
    print_rows(run, list_members(run, names));
}

void run_stream_status(struct invocation *run)
{
    const json_t *stream = get_replicated_queue(run);
    json_t *rows = list_members(run, json_object_get(stream, "members")), *row;
    size_t i;
    json_array_foreach (rows, i, row) {
        bool is_down = text_is(row, "state", "down");
        document_set_string(row, "role", text_is(row, "state", "leader") ? "writer" : is_down ? "down" : "replica");
        if (is_down)
            continue;
        json_object_set_new(row, "offset", json_integer(number_at(row, "next_offset") - 1));
        json_object_set(row, "first_offset", json_object_get(stream, "first_offset"));
    }
    print_rows(run, rows);
}

/* Of the members that run, Raft would elect the one with the longest log of the latest term. */
void run_force_shrink(struct invocation *run)
{
    const json_t *members = request(run, "GET queues/{vhost}/{1}/members", NULL, NULL).body, *best = NULL;
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        long long lead = number_at(member, "last_term") - number_at(best, "last_term");
        if (!best || lead > 0 || (lead == 0 && number_at(member, "last_index") > number_at(best, "last_index")))
            best = member;
    }
    bool is_named = run->argument_count > 1;
    const char *node = is_named ? run->arguments[1] : text_at(best, "node");
    if (!is_named && best && (!text_is(best, "membership", "voter") || number_at(best, "last_index") == 0))
        fail(run, EX_DATAERR, "The member on %s has not caught up, and may be empty. To keep it anyway, name its node",
             node);
    /* A member whose copy cannot be opened has no row, although its node is up. */
    const json_t *queue = get_queue(run);
    bool has_damaged_copies =
        is_named && 2 * json_array_size(members) <= json_array_size(json_object_get(queue, "members"));
    request_json(run, run->command->request,
                 retain_json(run, json_pack("{ss sb}", "node", node, "damaged_copies", has_damaged_copies)));
    print_done(run, run->command->done);
}

static json_t *replicated_queues(struct invocation *run)
{
    json_t *all = request(run, "GET queues?columns=vhost,name,type,leader,members", NULL, NULL).body;
    json_t *rows = retain_json(run, json_array()), *row;
    const json_t *vhosts = request(run, "GET vhosts?columns=mqtt_store", NULL, NULL).body;
    size_t i;
    json_array_foreach (vhosts, i, row)
        if (json_object_get(row, "mqtt_store"))
            json_array_append(all, json_object_get(row, "mqtt_store"));
    json_array_foreach (all, i, row)
        if (json_object_get(row, "members") && (!run->tool->queue_type || text_is(row, "type", run->tool->queue_type)))
            json_array_append(rows, row);
    return rows;
}

static bool has_member(const json_t *queue, const char *node)
{
    return has_text(json_object_get(queue, "members"), node);
}

static size_t count_members(const json_t *queue)
{
    return json_array_size(json_object_get(queue, "members"));
}

static bool has_shrunk(struct invocation *run)
{
    const json_t *queues = replicated_queues(run);
    for (size_t i = 0; i < json_array_size(queues); i++)
        if (has_member(json_array_get(queues, i), run->arguments[0]) && count_members(json_array_get(queues, i)) > 1)
            return false;
    return true;
}

static bool is_same_queue(const json_t *first, const json_t *second)
{
    return text_is(first, "name", text_at(second, "name")) && text_is(first, "vhost", text_at(second, "vhost"));
}

void run_grow_or_shrink(struct invocation *run)
{
    bool grows = run->argument_count == 2;
    const char *node = run->arguments[0];
    json_t *before = replicated_queues(run), *rows = retain_json(run, json_array()), *queue;
    request(run, run->command->request, NULL, run->command->body);
    if (!grows)
        await_condition(run, has_shrunk);
    json_t *after = replicated_queues(run);
    size_t i, old = 0;
    json_array_foreach (after, i, queue) {
        /* Both listings are in the same order. */
        size_t at = old;
        while (at < json_array_size(before) && !is_same_queue(json_array_get(before, at), queue))
            at++;
        old = at < json_array_size(before) ? at : old;
        bool had = has_member(json_array_get(before, at), node), has = has_member(queue, node), failed = !grows && has;
        const char *cause = count_members(queue) > 1 ? "error: the change is still under way"
                                                     : "error: the last node cannot be removed";
        document_set_count(queue, "size", count_members(queue));
        document_set_string(queue, "result", failed ? cause : "ok");
        if (failed || (had != has && !option_text(run, "errors-only")))
            json_array_append(rows, queue);
    }
    print_rows(run, rows);
}

void run_check_initial_sync(struct invocation *run)
{
    const json_t *queues = replicated_queues(run), *queue;
    const char *node = expand(run, "{node}");
    size_t i;
    json_array_foreach (queues, i, queue) {
        if (!has_member(queue, node))
            continue;
        run->options[OPTION_VHOST] = text_at(queue, "vhost");
        run->options[option_named(BYTES("stream"))] = text_at(queue, "name");
        const json_t *members = request(run, "GET queues/{vhost}/{stream}/members", NULL, NULL).body;
        for (size_t j = 0; j < json_array_size(members); j++)
            if (text_is(json_array_get(members, j), "node", node) &&
                !text_is(json_array_get(members, j), "membership", "voter"))
                fail(run, EX_UNAVAILABLE, "queue '%s' in vhost '%s' has a replica on %s that is still catching up",
                     text_at(queue, "name"), text_at(queue, "vhost"), node);
    }
    print_done(run, run->command->done);
}

/* ---- Leaders ---- */

static json_t *count_leaders(struct invocation *run)
{
    json_t *rows = request(run, "GET nodes?columns=name", NULL, NULL).body, *queues = replicated_queues(run), *row;
    size_t i;
    json_array_foreach (rows, i, row) {
        uint64_t quorum = 0, streams = 0;
        for (size_t j = 0; j < json_array_size(queues); j++)
            if (text_is(json_array_get(queues, j), "leader", text_at(row, "name")))
                ++*(text_is(json_array_get(queues, j), "type", "stream") ? &streams : &quorum);
        document_set_count(row, "quorum", quorum);
        document_set_count(row, "streams", streams);
    }
    return rows;
}

/* Leaders move after the answer, so the table waits until the counts have stopped changing. */
void run_rebalance(struct invocation *run)
{
    enum { PAUSE = 300 * 1000, TRIES_MAX = 30 };
    request(run, run->command->request, NULL, run->command->body);
    json_t *counts = NULL, *earlier;
    int tries = 0;
    do {
        earlier = counts;
        usleep(PAUSE);
        counts = count_leaders(run);
    } while (!json_equal(counts, earlier) && ++tries < TRIES_MAX);
    print_rows(run, counts);
}
