/* The commands on super streams and on what a stream tracks. */
#include <ctype.h>

#include "core/base/size.h"
#include "mgmt/ctl/ctl.h"

enum { DAY = 86400 };

/* ISO 8601, as in "P5DT8H". A year has 365 days and a month 30, as in RabbitMQ. Returns zero for other text. */
static uint64_t seconds_of(const char *text)
{
    static const char units[] = "YMWDTHMS";
    static const uint32_t lengths[] = {365 * DAY, 30 * DAY, 7 * DAY, DAY, 0, 3600, 60, 1};
    const char *const times = strchr(units, 'T');
    if (*text++ != 'P')
        return 0;
    uint64_t seconds = 0;
    for (const char *next = units; *text;) {
        if (*text == 'T' && next <= times) {
            next = times + 1;
            text++;
        }
        char *end;
        uint64_t count = strtoull(text, &end, 10);
        const char *unit = isdigit((unsigned char)*text) && *end ? strchr(next, *end) : NULL;
        if (!unit || count > UINT32_MAX || (next <= times && unit >= times))
            return 0;
        seconds += count * lengths[unit - units];
        next = unit + 1;
        text = end + 1;
    }
    return seconds;
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text)
        document_set_string(object, key, text);
}

static void set_size(struct invocation *run, json_t *arguments, const char *key)
{
    const char *text = run->options[option_named(bytes_of(key))];
    int64_t size;
    if (!text)
        return;
    if (!size_parse(bytes_of(text), 1000, &size))
        fail_usage(run, "--%s must be a size, such as 500mb or 20gb", key);
    json_object_set_new(arguments, key, json_integer(size));
}

static json_t *stream_arguments(struct invocation *run)
{
    json_t *arguments = retain_json(run, json_object());
    set_size(run, arguments, "max-length-bytes");
    set_size(run, arguments, "stream-max-segment-size-bytes");
    set_text(arguments, "queue-leader-locator", run->options[OPTION_LEADER_LOCATOR]);
    set_text(arguments, "initial-cluster-size", run->options[OPTION_INITIAL_CLUSTER_SIZE]);
    if (run->options[OPTION_MAX_AGE]) {
        uint64_t seconds = seconds_of(run->options[OPTION_MAX_AGE]);
        if (seconds == 0)
            fail_usage(run, "--max-age must be an ISO 8601 duration above zero, such as PT10M30S or P5DT8H");
        json_object_set_new(arguments, "max-age", json_sprintf("%" PRIu64 "s", seconds));
    }
    return arguments;
}

void run_add_super_stream(struct invocation *run)
{
    const char *const *options = run->options;
    const char *keys = options[OPTION_BINDING_KEYS] ? options[OPTION_BINDING_KEYS] : options[OPTION_ROUTING_KEYS];
    if (!!options[OPTION_PARTITIONS] + !!options[OPTION_BINDING_KEYS] + !!options[OPTION_ROUTING_KEYS] > 1)
        fail_usage(run, "Specify --partitions or --binding-keys, not both.");
    json_t *body = retain_json(run, json_object());
    set_text(body, keys ? "binding-keys" : "partitions", keys ? keys : option_value(run, OPTION_PARTITIONS));
    set_text(body, "routing", options[OPTION_ROUTE_BY_HASH] ? "hash" : "key");
    json_object_set(body, "arguments", stream_arguments(run));
    print_banner(run, run->command->banner);
    struct buffer out = {0};
    document_write(&out, body);
    struct bytes text = bytes_of(retain_buffer(run, &out));
    check_answer(run, request_raw(run, expand_target(run, run->command->request), NULL, text));
    print_done(run, run->command->done);
}

static void add_tracked(json_t *rows, const char *type, json_t *values)
{
    const char *name;
    json_t *value;
    json_object_foreach (values, name, value)
        json_array_append_new(rows, json_pack("{ss ss sO}", "type", type, "name", name, "tracking_value", value));
}

void run_list_stream_tracking(struct invocation *run)
{
    bool offsets = run->options[OPTION_OFFSET], writers = run->options[OPTION_WRITER];
    if (offsets + writers + !!run->options[OPTION_ALL] > 1)
        fail_usage(run, "Specify only one of --all, --offset, --writer.");
    print_banner(run, run->command->banner);
    const json_t *tracking = request(run, run->command->request, NULL, NULL).body;
    json_t *rows = retain_json(run, json_array());
    if (!writers)
        add_tracked(rows, "offset", json_object_get(tracking, "offsets"));
    if (!offsets)
        add_tracked(rows, "writer", json_object_get(tracking, "writers"));
    print_rows(run, rows);
}

/* ---- Single active consumers ---- */

static json_t *single_active_consumers(struct invocation *run)
{
    json_t *all = request(run, "GET stream/consumers/{vhost}", NULL, NULL).body, *rows = retain_json(run, json_array());
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *row = json_array_get(all, i);
        json_object_set(row, "stream", document_find(row, BYTES("queue.name")));
        json_object_set(row, "reference", document_find(row, BYTES("properties.name")));
        if (!text_is(row, "activity_status", "up"))
            json_array_append(rows, row);
    }
    return rows;
}

static bool is_in_group(const json_t *row, const char *stream, const char *reference)
{
    return text_is(row, "stream", stream) && text_is(row, "reference", reference);
}

/* Returns -1 unless the consumer reads a partition of a super stream. */
static json_int_t partition_index(struct invocation *run, const json_t *consumer)
{
    if (!document_find(consumer, BYTES("properties.super-stream")))
        return -1;
    run->options[option_named(BYTES("stream"))] = text_at(consumer, "stream");
    const json_t *bindings = request(run, "GET queues/{vhost}/{stream}/bindings", NULL, NULL).body;
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const json_t *order = document_find(json_array_get(bindings, i), BYTES("arguments.x-stream-partition-order"));
        if (order)
            return json_integer_value(order);
    }
    return -1;
}

void run_list_consumer_groups(struct invocation *run)
{
    json_t *consumers = single_active_consumers(run), *groups = retain_json(run, json_array()), *consumer;
    size_t i;
    json_array_foreach (consumers, i, consumer) {
        size_t at = 0;
        while (at < json_array_size(groups) &&
               !is_in_group(json_array_get(groups, at), text_at(consumer, "stream"), text_at(consumer, "reference")))
            at++;
        if (at == json_array_size(groups)) {
            json_object_set_new(consumer, "partition_index", json_integer(partition_index(run, consumer)));
            json_array_append(groups, consumer);
        }
        json_t *group = json_array_get(groups, at);
        json_object_set_new(group, "consumers", json_integer(number_at(group, "consumers") + 1));
    }
    print_rows(run, groups);
}

static void require_group(struct invocation *run)
{
    if (!option_text(run, "stream") || !option_text(run, "reference"))
        fail_usage(run, "not enough arguments.");
}

void run_list_group_consumers(struct invocation *run)
{
    require_group(run);
    json_t *consumers = single_active_consumers(run), *rows = retain_json(run, json_array()), *consumer;
    size_t i;
    json_array_foreach (consumers, i, consumer) {
        bool is_active = json_is_true(json_object_get(consumer, "active"));
        document_set_string(consumer, "state", is_active ? "active (connected)" : "waiting (connected)");
        if (is_in_group(consumer, option_text(run, "stream"), option_text(run, "reference")))
            json_array_append(rows, consumer);
    }
    if (json_array_size(rows) == 0)
        fail(run, EX_UNAVAILABLE, "The group does not exist");
    print_rows(run, rows);
}

void run_reset_offset(struct invocation *run)
{
    require_group(run);
    const json_t *tracking = request(run, "GET stream/{vhost}/{stream}/tracking", NULL, NULL).body;
    if (!json_object_get(json_object_get(tracking, "offsets"), option_text(run, "reference")))
        fail(run, EX_UNAVAILABLE, "There is no stored offset for this reference, no need to reset");
    request(run, run->command->request, NULL, run->command->body);
    print_done(run, "Done");
}
