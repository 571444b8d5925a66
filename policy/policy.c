#include "policy/policy.h"

#include "policy/setting_table.h"

enum { ALL_QUEUES = (1 << QUEUE_TYPE_COUNT) - 1, EXCHANGES = 1 << POLICY_EXCHANGES };

static const struct {
    const char *word;
    unsigned targets;
} scopes[] = {
    {"all", ALL_QUEUES | EXCHANGES},
    {"exchanges", EXCHANGES},
    {"queues", ALL_QUEUES},
    {"classic_queues", 1 << QUEUE_CLASSIC},
    {"quorum_queues", 1 << QUEUE_QUORUM},
    {"streams", 1 << QUEUE_STREAM},
};

void policy_describe(struct buffer *out, const struct policy_spec *spec)
{
    table_add_string(out, BYTES("pattern"), spec->pattern);
    table_add_string(out, BYTES("apply-to"), spec->apply_to);
    table_add_u64(out, BYTES("priority"), FIELD_INT64, (uint64_t)spec->priority);
    table_add(out, BYTES("definition"), (struct field){FIELD_TABLE, spec->definition});
}

static struct policy_spec read_description(struct bytes description)
{
    struct field definition;
    return (struct policy_spec){
        .pattern = table_string(description, BYTES("pattern")),
        .apply_to = table_string(description, BYTES("apply-to")),
        .definition = table_find(description, BYTES("definition"), &definition) ? definition.value : BYTES(""),
        .priority = table_integer(description, BYTES("priority"), 0),
    };
}

static bool read_scope(struct policy *policy, struct error *err)
{
    for (size_t i = 0; i < LENGTH(scopes); i++)
        if (bytes_equal(policy->spec.apply_to, bytes_of(scopes[i].word)))
            policy->targets = scopes[i].targets;
    return policy->targets || error_set(err, ERROR_INVALID,
                                        "apply-to '%.*s' unrecognised; should be one of: 'queues', 'classic_queues', "
                                        "'quorum_queues', 'streams', 'exchanges', or 'all'",
                                        BYTES_ARGS(policy->spec.apply_to));
}

static bool read_key(struct policy *policy, enum policy_kind kind, struct bytes key, struct field field,
                     struct error *err)
{
    const struct setting_row *row = setting_by_policy_key(key);
    int64_t value;
    if (!row || (kind == POLICY_OPERATOR && !row->for_operators))
        return error_set(err, ERROR_INVALID, "'%.*s' is not a recognised %spolicy setting", BYTES_ARGS(key),
                         row ? "operator " : "");
    if (!setting_read(row, field, &value, err))
        return error_set(err, ERROR_INVALID, "invalid value for '%.*s': %s", BYTES_ARGS(key), err->text);
    /* As in RabbitMQ, one key that a queue type lacks keeps the whole policy off that type. */
    for (unsigned type = 0; type < QUEUE_TYPE_COUNT; type++)
        if (!merge_takes_policy(row->merge[type]) && !row->ignorable)
            policy->targets &= ~(1U << type);
    return true;
}

static bool read_definition(struct policy *policy, enum policy_kind kind, struct error *err)
{
    if (policy->spec.definition.size == 0)
        return error_set(err, ERROR_INVALID, "no policy provided");
    struct scanner in = scanner_of(policy->spec.definition);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);)
        if (!read_key(policy, kind, key, field, err))
            return false;
    return true;
}

struct policy *policy_create(enum policy_kind kind, struct bytes name, struct bytes description, struct error *err)
{
    struct policy *policy = xcalloc(1, sizeof *policy);
    policy->name = bytes_copy(name);
    policy->description = bytes_copy(description);
    policy->spec = read_description(policy->description);
    policy->pattern = pattern_compile(policy->spec.pattern, err);
    if (policy->pattern && read_scope(policy, err) && read_definition(policy, kind, err))
        return policy;
    policy_free(policy);
    return NULL;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    bytes_free(policy->name);
    bytes_free(policy->description);
    pattern_free(policy->pattern);
    free(policy);
}

struct policy *policies_take(struct policies *policies, enum policy_kind kind, struct bytes name)
{
    struct policy *policy = HASH_FIND(&policies->tables[kind], name, struct policy, by_name);
    if (policy)
        hash_remove(&policies->tables[kind], &policy->by_name);
    return policy;
}

void policies_add(struct policies *policies, enum policy_kind kind, struct policy *policy)
{
    hash_add(&policies->tables[kind], &policy->by_name, policy->name);
}

void policies_free(struct policies *policies)
{
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        HASH_EACH (policy, &policies->tables[kind], struct policy, by_name)
            policy_free(policies_take(policies, kind, policy->name));
}

/* RabbitMQ leaves a tie to chance. We give it to the first name, so that every node and restart agrees. */
static bool outranks(const struct policy *policy, const struct policy *other)
{
    if (policy->spec.priority != other->spec.priority)
        return policy->spec.priority > other->spec.priority;
    return bytes_compare(policy->name, other->name) < 0;
}

static const struct policy *better(const struct policy *best, const struct policy *policy, unsigned target,
                                   struct bytes name)
{
    bool wins =
        (policy->targets >> target & 1) && (!best || outranks(policy, best)) && pattern_matches(policy->pattern, name);
    return wins ? policy : best;
}

struct policy_match policies_match(const struct policies *policies, unsigned target, struct bytes name)
{
    struct policy_match match = {0};
    for (enum policy_kind kind = 0; kind < POLICY_KIND_COUNT; kind++)
        HASH_EACH (policy, &policies->tables[kind], struct policy, by_name)
            match.policies[kind] = better(match.policies[kind], policy, target, name);
    return match;
}
