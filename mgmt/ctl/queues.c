/* The commands on queues that need more than one fixed request. */
#include "mgmt/ctl/ctl.h"
#include "policy/pattern.h"

static bool is_served(const json_t *row)
{
    return text_is(row, "state", "running") || text_is(row, "state", "paused");
}

bool select_queue(struct invocation *run, const json_t *row)
{
    const char *const *options = run->options;
    if (!options[OPTION_ONLINE] && !options[OPTION_OFFLINE] && !options[OPTION_LOCAL])
        return true;
    return options[is_served(row) ? OPTION_ONLINE : OPTION_OFFLINE] ||
           (options[OPTION_LOCAL] && text_is(row, "node", expand(run, "{node}")));
}

bool select_unresponsive_queue(struct invocation *run, const json_t *row)
{
    return (!is_served(row) || json_is_true(json_object_get(row, "stale"))) && select_queue(run, row);
}

void run_delete_queue(struct invocation *run)
{
    char done[96];
    snprintf(done, sizeof done, "Queue was successfully deleted with %s ready messages",
             request(run, run->command->request, NULL, NULL).message_count);
    print_done(run, done);
}

static void add_pair(json_t *rows, const char *key, json_t *value)
{
    json_array_append_new(rows, json_pack("{ss sO?}", "keys", key, "values", value));
}

/* RabbitMQ's form shows the message at one position, counted from 1, as a table of its fields. */
static void peek_at_position(struct invocation *run)
{
    uint64_t position = number_of(run, run->arguments[1], "the position");
    if (position == 0)
        fail_usage(run, "position value must be a positive integer");
    print_banner(run, "Peeking at quorum queue {1} at position {2} on node {node} ...");
    char body[64];
    snprintf(body, sizeof body, "offset=%" PRIu64 " truncate=64", position - 1);
    json_t *message = json_array_get(request(run, run->command->request, NULL, body).body, 0), *value;
    if (!message)
        fail(run, EX_UNAVAILABLE, "Target queue does not have a message at that position");
    json_t *rows = retain_json(run, json_array());
    const char *key;
    json_object_foreach (json_object_get(message, "properties"), key, value)
        add_pair(rows, key, value);
    add_pair(rows, "routing_keys", json_object_get(message, "routing_key"));
    add_pair(rows, "exchange", json_object_get(message, "exchange"));
    add_pair(rows, "payload (max 64 bytes)", json_object_get(message, "payload"));
    format_rows(run->formatter, rows, !run->options[OPTION_SILENT]);
}

void run_peek(struct invocation *run)
{
    if (run->argument_count == 2) {
        peek_at_position(run);
        return;
    }
    print_banner(run, run->command->banner);
    run_list_rows(run);
}

void run_move(struct invocation *run)
{
    const json_t *answer = request(run, run->command->request, NULL, run->command->body).body, *count;
    if (print_if_structured(run, answer))
        return;
    printf("Moved %lld messages\n", number_at(answer, "moved"));
    const char *reason;
    json_object_foreach (json_object_get(answer, "skipped"), reason, count)
        printf("Left %lld: %s\n", json_integer_value(count), reason);
}

void run_list_dead_letters(struct invocation *run)
{
    const json_t *answer = request(run, run->command->request, NULL, NULL).body;
    if (!json_is_string(json_object_get(answer, "exchange")))
        fail(run, EX_UNAVAILABLE, "the queue has no dead-letter exchange");
    if (!json_is_true(json_object_get(answer, "exchange_exists")))
        fail(run, EX_UNAVAILABLE, "its dead-letter exchange '%s' does not exist", text_at(answer, "exchange"));
    print_rows(run, json_object_get(answer, "targets"));
}

static bool policy_applies(const json_t *policy, const char *name, const char *type)
{
    char kind[32];
    snprintf(kind, sizeof kind, "%s%s", type,
             strcmp(type, "classic") != 0 && strcmp(type, "quorum") != 0 ? "s" : "_queues");
    bool is_queue = strcmp(type, "exchange") != 0;
    struct pattern *pattern = pattern_compile(bytes_of(text_at(policy, "pattern")), &(struct error){0});
    bool matches = pattern && pattern_matches(pattern, bytes_of(name));
    pattern_free(pattern);
    return matches && (text_is(policy, "apply-to", "all") || text_is(policy, "apply-to", kind) ||
                       (is_queue && text_is(policy, "apply-to", "queues")));
}

/* The policy of the highest priority, which is the one in effect, comes first. */
void run_list_matching_policies(struct invocation *run)
{
    bool of_queue = strcmp(option_text(run, "object-type"), "exchange") != 0;
    const json_t *object =
        request(run, of_queue ? "GET queues/{vhost}/{1}" : "GET exchanges/{vhost}/{1}", NULL, NULL).body;
    json_t *policies = request(run, run->command->request, NULL, NULL).body, *rows = retain_json(run, json_array());
    for (size_t i = 0; i < json_array_size(policies); i++)
        if (policy_applies(json_array_get(policies, i), run->arguments[0],
                           of_queue ? text_at(object, "type") : "exchange"))
            json_array_append(rows, json_array_get(policies, i));
    print_rows(run, rows);
}

void run_check_leaders(struct invocation *run)
{
    request(run,
            option_text(run, "across-all-vhosts")
                ? "GET health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{1}"
                : "GET health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{1}",
            NULL, NULL);
    print_done(run, run->command->done);
}
