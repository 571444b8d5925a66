/* The commands that report on the node, as rabbitmq-diagnostics has them. */
#include <errno.h>
#include <netdb.h>
#include <unistd.h>

#include "core/net/control_socket.h"
#include "mgmt/ctl/ctl.h"

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static json_t *get_node(struct invocation *run)
{
    return request(run, "GET node?disable_stats=true", NULL, NULL).body;
}

static json_t *get_overview(struct invocation *run)
{
    return request(run, "GET overview?disable_stats=true", NULL, NULL).body;
}

static json_t *alarms_of(struct invocation *run, const json_t *node)
{
    static const char *const kinds[][2] = {{"mem_alarm", "memory"}, {"disk_free_alarm", "disk"}};
    json_t *alarms = retain_json(run, json_array());
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (json_is_true(json_object_get(node, kinds[i][0])))
            json_array_append_new(alarms, json_pack("{ss ss ss}", "type", "resource_limit", "resource", kinds[i][1],
                                                    "node", text_at(node, "name")));
    return alarms;
}

static void print_alarms(const json_t *alarms)
{
    for (size_t i = 0; i < json_array_size(alarms); i++) {
        const json_t *alarm = json_array_get(alarms, i);
        printf("%s alarm on node %s\n", strcmp(text_at(alarm, "resource"), "disk") == 0 ? "Free disk space" : "Memory",
               text_at(alarm, "node"));
    }
}

static void print_listeners(const json_t *listeners)
{
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);
        const char *host = text_at(listener, "ip_address");
        bool is_v6 = strchr(host, ':');
        printf("Interface: %s%s%s, port: %lld, protocol: %s\n", is_v6 ? "[" : "", host, is_v6 ? "]" : "",
               number_at(listener, "port"), text_at(listener, "protocol"));
    }
}

static json_t *describe_status(struct invocation *run, json_t *node, json_t *overview)
{
    json_t *totals = json_object_get(overview, "object_totals"), *status = retain_json(run, json_object());
    size_t vhost_count = json_array_size(request(run, "GET vhosts?columns=name", NULL, NULL).body);
    static const char *const copied[] = {"product_name", "product_version", "rabbitmq_version", "listeners"};
    for (size_t i = 0; i < LENGTH(copied); i++)
        json_object_set(status, copied[i], json_object_get(overview, copied[i]));
    document_set_string(status, "os", "Linux");
    document_set_count(status, "pid", strtoull(text_at(node, "os_pid"), NULL, 10));
    document_set_count(status, "uptime", (uint64_t)number_at(node, "uptime") / 1000);
    document_set_string(status, "data_directory", text_at(node, "db_dir"));
    json_object_set(status, "alarms", alarms_of(run, node));
    json_object_set_new(status, "memory", json_pack("{s{sI}}", "total", "rss", number_at(node, "mem_used")));
    json_object_set(status, "vm_memory_high_watermark_limit", json_object_get(node, "mem_limit"));
    json_object_set(status, "disk_free", json_object_get(node, "disk_free"));
    json_object_set(status, "disk_free_limit", json_object_get(node, "disk_free_limit"));
    json_object_set_new(
        status, "file_descriptors",
        json_pack("{sI sI}", "total_used", number_at(node, "fd_used"), "total_limit", number_at(node, "fd_total")));
    json_object_set_new(status, "totals",
                        json_pack("{sI sI sI}", "connection_count", number_at(totals, "connections"), "queue_count",
                                  number_at(totals, "queues"), "virtual_host_count", (json_int_t)vhost_count));
    return status;
}

static double gigabytes_at(const json_t *node, const char *key)
{
    return (double)number_at(node, key) / 1e9;
}

void run_status(struct invocation *run)
{
    json_t *node = get_node(run), *status = describe_status(run, node, get_overview(run));
    if (run->json) {
        print_json(status);
        return;
    }
    const json_t *alarms = json_object_get(status, "alarms"), *totals = json_object_get(status, "totals");
    printf("Runtime\n\nOS PID: %lld\nOS: Linux\nUptime (seconds): %lld\n", number_at(status, "pid"),
           number_at(status, "uptime"));
    printf("Product name: %s\nProduct version: %s\nRabbitMQ version: %s\nNode name: %s\n",
           text_at(status, "product_name"), text_at(status, "product_version"), text_at(status, "rabbitmq_version"),
           text_at(node, "name"));
    printf("\nData directory\n\nNode data directory: %s\n", text_at(node, "db_dir"));
    printf("\nAlarms\n\n%s", json_array_size(alarms) ? "" : "(none)\n");
    print_alarms(alarms);
    printf("\nMemory\n\nTotal memory used: %.4f gb\nCalculation strategy: rss\nMemory high watermark: %.4f gb\n",
           gigabytes_at(node, "mem_used"), gigabytes_at(node, "mem_limit"));
    printf("\nFile Descriptors\n\nTotal: %lld, limit: %lld\n", number_at(node, "fd_used"), number_at(node, "fd_total"));
    printf("\nFree Disk Space\n\nLow free disk space watermark: %.4f gb\nFree disk space: %.4f gb\n",
           gigabytes_at(node, "disk_free_limit"), gigabytes_at(node, "disk_free"));
    printf("\nTotals\n\nConnection count: %lld\nQueue count: %lld\nVirtual host count: %lld\n\nListeners\n\n",
           number_at(totals, "connection_count"), number_at(totals, "queue_count"),
           number_at(totals, "virtual_host_count"));
    print_listeners(json_object_get(status, "listeners"));
}

/* The broker answers on the socket only once all its ports are open. */
void run_await_startup(struct invocation *run)
{
    enum { TRIES_PER_SECOND = 20 };
    for (uint64_t tries = 0; run->timeout == 0 || tries < (uint64_t)run->timeout * TRIES_PER_SECOND; tries++) {
        int descriptor = control_socket_connect(option_value(run, OPTION_DATA_DIR));
        if (descriptor >= 0)
            close(descriptor);
        if (descriptor != -ENOENT && descriptor != -ECONNREFUSED)
            break;
        usleep(1000000 / TRIES_PER_SECOND);
    }
    get_node(run);
    print_done(run, NULL);
}

void run_version(struct invocation *run)
{
    puts(run->json ? "{\"result\":\"ok\",\"value\":\"" LEVERET_VERSION "\"}" : LEVERET_VERSION);
}

static void print_result(struct invocation *run, const char *key, json_t *value)
{
    print_json(retain_json(run, json_pack("{ss sO}", "result", "ok", key, value)));
}

void run_server_version(struct invocation *run)
{
    json_t *version = request(run, "GET version", NULL, NULL).body;
    if (run->json)
        print_result(run, "value", version);
    else
        puts(json_string_value(version));
}

void run_alarms(struct invocation *run)
{
    json_t *alarms = alarms_of(run, get_node(run));
    if (run->json)
        print_result(run, "alarms", alarms);
    else if (json_array_size(alarms))
        print_alarms(alarms);
    else
        print_done(run, run->command->done);
}

void run_listeners(struct invocation *run)
{
    json_t *listeners = json_object_get(get_overview(run), "listeners");
    if (run->json)
        print_result(run, "listeners", listeners);
    else
        print_listeners(listeners);
}

/* A listener on all interfaces is tried through loopback. */
static bool accepts_connections(const struct invocation *run, const json_t *listener)
{
    const char *host = text_at(listener, "ip_address");
    char port[24];
    snprintf(port, sizeof port, "%lld", number_at(listener, "port"));
    struct addrinfo *address, hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(strcmp(host, "::") == 0 || strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : host, port, &hints,
                    &address))
        return false;
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = run->timeout}, sizeof(struct timeval));
    bool connected = connect(descriptor, address->ai_addr, address->ai_addrlen) == 0;
    close(descriptor);
    freeaddrinfo(address);
    return connected;
}

void run_check_port_connectivity(struct invocation *run)
{
    const json_t *listeners = json_object_get(get_overview(run), "listeners");
    for (size_t i = 0; i < json_array_size(listeners); i++)
        if (!accepts_connections(run, json_array_get(listeners, i)))
            fail(run, EX_UNAVAILABLE, "cannot connect to port %lld", number_at(json_array_get(listeners, i), "port"));
    struct buffer done = {0};
    for (size_t i = 0; i < json_array_size(listeners); i++)
        buffer_format(&done, "%s%lld", i ? ", " : "Successfully connected to ports ",
                      number_at(json_array_get(listeners, i), "port"));
    buffer_format(&done, "%s on node {node}", done.size ? "" : "There are no ports");
    print_done(run, retain_buffer(run, &done));
}

/* ---- The cluster ---- */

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

void run_cluster_status(struct invocation *run)
{
    json_t *nodes = request(run, "GET nodes?disable_stats=true&sort=name", NULL, NULL).body, *alarms = json_array();
    json_t *name = json_object_get(request(run, "GET cluster-name", NULL, NULL).body, "name");
    json_t *status =
        retain_json(run, json_pack("{sO so so so so s{}}", "cluster_name", name, "disk_nodes", node_names(nodes, NULL),
                                   "running_nodes", node_names(nodes, "running"), "drained_nodes",
                                   node_names(nodes, "being_drained"), "alarms", alarms, "partitions"));
    for (size_t i = 0; i < json_array_size(nodes); i++)
        json_array_extend(alarms, alarms_of(run, json_array_get(nodes, i)));
    json_object_set_new(status, "feature_version", json_integer(feature_version(nodes)));
    if (run->json) {
        print_json(status);
        return;
    }
    printf("Basics\n\nCluster name: %s\n", json_string_value(name));
    printf("Feature version: %" JSON_INTEGER_FORMAT "\n", feature_version(nodes));
    print_names("Disk Nodes", json_object_get(status, "disk_nodes"));
    print_names("Running Nodes", json_object_get(status, "running_nodes"));
    print_names("Under Maintenance", json_object_get(status, "drained_nodes"));
    printf("\nAlarms\n\n%s", json_array_size(alarms) ? "" : "(none)\n");
    print_alarms(alarms);
}

static const char *member_state(const json_t *queue, const json_t *node)
{
    const json_t *online = json_object_get(queue, "online");
    if (json_equal(node, json_object_get(queue, "leader")))
        return "leader";
    for (size_t i = 0; i < json_array_size(online); i++)
        if (json_equal(node, json_array_get(online, i)))
            return "follower";
    return "down";
}

void run_member_status(struct invocation *run)
{
    const json_t *queue = request(run, "GET queues/{vhost}/{1}?columns=leader,members,online", NULL, NULL).body;
    json_t *members = json_object_get(queue, "members"), *rows = retain_json(run, json_array()), *node;
    size_t i;
    if (!members)
        fail(run, EX_DATAERR, "Cannot get quorum status of a classic queue");
    if (!run->json && !run->options[OPTION_SILENT])
        puts("Node Name\tRaft State");
    json_array_foreach (members, i, node) {
        json_array_append_new(rows, json_pack("{sO ss}", "Node Name", node, "Raft State", member_state(queue, node)));
        if (!run->json)
            printf("%s\t%s\n", json_string_value(node), member_state(queue, node));
    }
    if (run->json)
        print_json(rows);
}

/* The node answers, and then starts again as a member. */
void run_join_cluster(struct invocation *run)
{
    int control = connect_to_broker(run);
    request(run, run->command->request, NULL, run->command->body);
    /* The connection closes when the node drops its old state. */
    while (read(control, &(char){0}, 1) > 0)
        continue;
    close(control);
    run_await_startup(run);
}
