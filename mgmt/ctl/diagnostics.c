/* The commands that report on the node, as rabbitmq-diagnostics has them. */
#include <errno.h>
#include <netdb.h>
#include <unistd.h>

#include "core/net/control_socket.h"
#include "mgmt/ctl/ctl.h"

static json_t *get_node(struct invocation *run)
{
    return request(run, "GET node?disable_stats=true", NULL, NULL).body;
}

static json_t *get_overview(struct invocation *run)
{
    return request(run, "GET overview?disable_stats=true", NULL, NULL).body;
}

json_t *alarms_of(struct invocation *run, const json_t *node)
{
    static const char *const kinds[][2] = {{"mem_alarm", "memory"}, {"disk_free_alarm", "disk"}};
    json_t *alarms = retain_json(run, json_array());
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (json_is_true(json_object_get(node, kinds[i][0])))
            json_array_append_new(alarms, json_pack("{ss ss ss}", "type", "resource_limit", "resource", kinds[i][1],
                                                    "node", text_at(node, "name")));
    return alarms;
}

void print_alarms(const json_t *alarms)
{
    for (size_t i = 0; i < json_array_size(alarms); i++) {
        const json_t *alarm = json_array_get(alarms, i);
        printf("%s alarm on node %s\n", strcmp(text_at(alarm, "resource"), "disk") == 0 ? "Free disk space" : "Memory",
               text_at(alarm, "node"));
    }
}

static const char *purpose_of(const char *protocol)
{
    static const char *const purposes[][2] = {
        {"amqp", "AMQP 0-9-1"},
        {"amqp/ssl", "AMQP 0-9-1 over TLS"},
        {"http", "HTTP API"},
        {"https", "HTTP API over TLS (HTTPS)"},
        {"http/prometheus", "Prometheus exporter API over HTTP"},
        {"https/prometheus", "Prometheus exporter API over TLS (HTTPS)"},
        {"mqtt", "MQTT"},
        {"mqtt/ssl", "MQTT over TLS"},
        {"stomp", "STOMP"},
        {"stomp/ssl", "STOMP over TLS"},
        {"http/web-mqtt", "MQTT over WebSocket"},
        {"https/web-mqtt", "MQTT over WebSocket and TLS (HTTPS)"},
        {"http/web-stomp", "STOMP over WebSocket"},
        {"https/web-stomp", "STOMP over WebSocket and TLS (HTTPS)"},
        {"http/web-amqp", "AMQP 1.0 over WebSocket"},
        {"https/web-amqp", "AMQP 1.0 over WebSocket and TLS (HTTPS)"},
        {"clustering", "inter-node communication"},
    };
    for (size_t i = 0; i < LENGTH(purposes); i++)
        if (strcmp(protocol, purposes[i][0]) == 0)
            return purposes[i][1];
    return protocol;
}

void print_listeners(const json_t *listeners, bool for_cluster)
{
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);
        const char *host = text_at(listener, "ip_address"), *protocol = text_at(listener, "protocol");
        bool is_v6 = strchr(host, ':');
        if (for_cluster)
            printf("Node: %s, ", text_at(listener, "node"));
        printf("%s: %s%s%s, port: %lld, protocol: %s, purpose: %s\n", for_cluster ? "interface" : "Interface",
               is_v6 ? "[" : "", host, is_v6 ? "]" : "", number_at(listener, "port"), protocol, purpose_of(protocol));
    }
}

/* RabbitMQ's tools call the address "interface". */
static json_t *listeners_of(json_t *node)
{
    json_t *listeners = json_object_get(node, "listeners"), *listener;
    size_t i;
    json_array_foreach (listeners, i, listener) {
        json_object_set(listener, "interface", json_object_get(listener, "ip_address"));
        document_set_string(listener, "purpose", purpose_of(text_at(listener, "protocol")));
    }
    return listeners;
}

static void print_items(const char *title, const json_t *items)
{
    printf("\n%s\n\n", title);
    for (size_t i = 0; i < json_array_size(items); i++)
        printf(" * %s\n", json_string_value(json_array_get(items, i)));
}

static json_t *describe_status(struct invocation *run, json_t *node, json_t *overview)
{
    json_t *totals = json_object_get(overview, "object_totals"), *status = retain_json(run, json_object());
    size_t vhost_count = json_array_size(request(run, "GET vhosts?columns=name", NULL, NULL).body);
    static const char *const copied[] = {"product_name", "product_version", "rabbitmq_version", "erlang_version",
                                         "crypto_lib_version"};
    for (size_t i = 0; i < LENGTH(copied); i++)
        json_object_set(status, copied[i], json_object_get(overview, copied[i]));
    document_set_string(status, "os", "Linux");
    document_set_count(status, "pid", strtoull(text_at(node, "os_pid"), NULL, 10));
    document_set_count(status, "uptime", (uint64_t)number_at(node, "uptime") / 1000);
    document_set_string(status, "data_directory", text_at(node, "db_dir"));
    json_object_set(status, "alarms", alarms_of(run, node));
    json_object_set(status, "listeners", listeners_of(node));
    json_object_set(status, "is_under_maintenance", json_object_get(node, "being_drained"));
    json_object_set(status, "active_plugins", json_object_get(node, "enabled_plugins"));
    json_object_set(status, "config_files", json_object_get(node, "config_files"));
    json_object_set(status, "log_files", json_object_get(node, "log_files"));
    json_object_set(status, "memory", json_object_get(node, "memory"));
    document_set_string(status, "vm_memory_calculation_strategy", "rss");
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
    if (print_if_structured(run, status))
        return;
    const json_t *alarms = json_object_get(status, "alarms"), *totals = json_object_get(status, "totals");
    printf("Runtime\n\nOS PID: %lld\nOS: Linux\nUptime (seconds): %lld\n", number_at(status, "pid"),
           number_at(status, "uptime"));
    printf("Is under maintenance?: %s\n", json_is_true(json_object_get(node, "being_drained")) ? "true" : "false");
    printf("Product name: %s\nProduct version: %s\nRabbitMQ version: %s\nNode name: %s\n",
           text_at(status, "product_name"), text_at(status, "product_version"), text_at(status, "rabbitmq_version"),
           text_at(node, "name"));
    printf("\nData directory\n\nNode data directory: %s\n", text_at(node, "db_dir"));
    print_items("Enabled plugins", json_object_get(node, "enabled_plugins"));
    print_items("Config files", json_object_get(node, "config_files"));
    print_items("Log file(s)", json_object_get(node, "log_files"));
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
    print_listeners(json_object_get(status, "listeners"), false);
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
    json_t *listeners = listeners_of(get_node(run));
    if (run->json)
        print_result(run, "listeners", listeners);
    else
        print_listeners(listeners, false);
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
    const json_t *listeners = listeners_of(get_node(run));
    if (run->options[OPTION_URL] || !node_is_local(run))
        fail(run, EX_USAGE, "this check connects from this machine, so run it on the node's own");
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

/* ---- Memory, logs and certificates ---- */

void run_memory_breakdown(struct invocation *run)
{
    static const char *const units[] = {"bytes", "mb", "gb", "megabytes", "gigabytes", NULL};
    static const double sizes[] = {1, 1e6, 1e9, 1e6, 1e9};
    const char *given = run->options[option_named(BYTES("unit"))];
    int unit = bytes_find_word(units, bytes_of(given ? given : "gb"));
    if (unit < 0)
        fail_usage(run, "the unit must be bytes, mb or gb");
    const json_t *memory = json_object_get(get_node(run), "memory");
    double total = (double)MAX(number_at(json_object_get(memory, "total"), "rss"), 1);
    json_t *parts = retain_json(run, json_object()), *part;
    const char *name;
    json_object_foreach ((json_t *)memory, name, part)
        if (json_integer_value(part))
            json_object_set_new(
                parts, name, json_pack("{sO sf}", "bytes", part, "percentage", 100 * json_number_value(part) / total));
    if (print_if_structured(run, parts))
        return;
    json_object_foreach (parts, name, part)
        printf("%s: %.*f %s (%.2f%%)\n", name, unit ? 4 : 0, (double)number_at(part, "bytes") / sizes[unit],
               units[unit], json_number_value(json_object_get(part, "percentage")));
}

static const char *log_location(struct invocation *run)
{
    return (const char *)document_bytes(json_array_get(json_object_get(get_node(run), "log_files"), 0)).data;
}

void run_log_location(struct invocation *run)
{
    json_t *path = retain_json(run, json_string(log_location(run)));
    if (run->json)
        print_result(run, "paths", retain_json(run, json_pack("[O]", path)));
    else
        puts(json_string_value(path));
}

void run_log_tail(struct invocation *run)
{
    const char *path = log_location(run), *count = option_text(run, "number");
    number_of(run, count, "the count of lines");
    if (!path || *path == '<')
        fail(run, EX_UNAVAILABLE, "the node logs to standard error, so ask its service manager, or set log.file");
    if (run->options[OPTION_URL] || !node_is_local(run))
        fail(run, EX_UNAVAILABLE, "the log is the file %s on that node's machine", path);
    fflush(stdout);
    bool follows = strcmp(run->command->name, "log_tail_stream") == 0;
    execlp("tail", "tail", follows ? "-Fn" : "-n", follows ? "0" : count, "--", path, NULL);
    fail(run, EX_UNAVAILABLE, "cannot run tail: %s", strerror(errno));
}

/* Every certificate expires within ten thousand years, so that check lists them all. */
void run_certificates(struct invocation *run)
{
    const char *target = "GET health/checks/certificate-expiration/10000/years";
    print_rows(run, json_object_get(request_raw(run, target, NULL, BYTES("")).body, "expired"));
}

static void report_on(struct invocation *run, const char *names)
{
    for (const struct ctl_command *command = ctl_commands; command->name; command++) {
        if (!bytes_has_word(bytes_of(names), ' ', bytes_of(command->name)))
            continue;
        run->command = command;
        putchar('\n');
        run_command(run);
    }
}

void run_report(struct invocation *run)
{
    report_on(run, "status cluster_status");
    report_on(run, "list_connections list_channels list_users list_vhosts list_global_parameters");
    const json_t *vhosts = request(run, "GET vhosts?columns=name", NULL, NULL).body;
    for (size_t i = 0; i < json_array_size(vhosts); i++) {
        run->options[OPTION_VHOST] = text_at(json_array_get(vhosts, i), "name");
        report_on(run, "list_queues list_exchanges list_bindings list_consumers list_permissions list_policies");
    }
}
