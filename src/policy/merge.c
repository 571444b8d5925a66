/* Which value is in force when an argument, a policy and an operator policy each may give one. */
#include "policy/policy.h"
#include "policy/setting_table.h"

struct choice {
    bool given;
    struct field field;
    int64_t number;
};

static struct choice read_choice(const struct setting_row *row, bool found, struct field field)
{
    struct choice choice = {.field = field};
    struct error ignored;
    choice.given = found && setting_read(row, field, &choice.number, &ignored);
    return choice;
}

static struct choice from_definition(const struct setting_row *row, struct bytes definition)
{
    struct field field = {0};
    bool found = definition.size && table_find(definition, setting_policy_key(row), &field);
    return read_choice(row, found, field);
}

static struct choice from_policy(const struct setting_row *row, const struct policy *policy)
{
    return from_definition(row, policy ? policy->spec.definition : BYTES(""));
}

/* `own` is the argument against a policy, or the policy against an operator policy. */
static struct choice choose(enum merge_rule rule, struct choice own, struct choice imposed)
{
    if (rule == MERGE_ARGUMENT_ONLY || !imposed.given)
        return own;
    if (!own.given || rule == MERGE_POLICY)
        return imposed;
    if (rule == MERGE_ARGUMENT)
        return own;
    bool unlimited = rule == MERGE_LOWER_LIMIT && (own.number < 0 || imposed.number < 0);
    return (own.number < imposed.number) != unlimited ? own : imposed;
}

static struct choice from_policies(const struct setting_row *row, const struct policy_match *match)
{
    /* Operators cap numbers as a quorum queue's policy does, and overrule the rest. */
    enum merge_rule rule = row->merge[QUEUE_QUORUM];
    if (rule != MERGE_LOWER && rule != MERGE_LOWER_LIMIT)
        rule = MERGE_POLICY;
    return choose(rule, from_policy(row, match->policies[POLICY_PLAIN]),
                  from_policy(row, match->policies[POLICY_OPERATOR]));
}

static void add_definition(const struct policy_match *match, bool structural_only, struct buffer *out)
{
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        struct choice choice = from_policies(row, match);
        if (choice.given && (row->structural || !structural_only))
            table_add(out, setting_policy_key(row), choice.field);
    }
}

void policy_match_definition(const struct policy_match *match, struct buffer *out)
{
    add_definition(match, false, out);
}

void policy_match_structure(const struct policy_match *match, struct buffer *out)
{
    add_definition(match, true, out);
}

static void store(struct settings *settings, const struct setting_row *row, struct choice choice)
{
    settings->present |= UINT64_C(1) << row->slot;
    if (row->kind == KIND_STRING)
        settings->values[row->slot].string = choice.field.value.data;
    else
        settings->values[row->slot].integer = choice.number;
}

/* A quorum queue accepts these, and then behaves as if they were not there. */
static void drop_unhonoured(struct settings *settings)
{
    int64_t overflow = settings_integer(settings, SETTING_OVERFLOW, OVERFLOW_DROP_HEAD);
    if (overflow == OVERFLOW_REJECT_PUBLISH_DLX)
        settings->present &= ~(UINT64_C(1) << SETTING_OVERFLOW);
    if (overflow != OVERFLOW_REJECT_PUBLISH || !settings_have(settings, SETTING_DEAD_LETTER_EXCHANGE))
        settings->present &= ~(UINT64_C(1) << SETTING_DEAD_LETTER_STRATEGY);
}

void policy_match_resolve(const struct policy_match *match, const struct queue_spec *spec, struct bytes structure,
                          struct settings *settings)
{
    *settings = (struct settings){0};
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        if (row->slot == NO_SLOT || row->merge[spec->type] == MERGE_NOT_TAKEN)
            continue;
        struct field field = {0};
        bool found = setting_find(row, spec->arguments, &field);
        struct choice imposed = row->structural ? from_definition(row, structure) : from_policies(row, match);
        struct choice choice = choose(row->merge[spec->type], read_choice(row, found, field), imposed);
        if (choice.given)
            store(settings, row, choice);
    }
    if (spec->type == QUEUE_QUORUM)
        drop_unhonoured(settings);
}

void settings_resolve(struct settings *settings, const struct queue_spec *spec)
{
    policy_match_resolve(&(struct policy_match){0}, spec, BYTES(""), settings);
}

struct bytes policy_match_alternate(const struct policy_match *match, struct bytes arguments)
{
    struct field field;
    if (table_find(arguments, ALTERNATE_EXCHANGE_KEY, &field))
        return field.value;
    struct choice choice = from_policies(setting_by_policy_key(ALTERNATE_EXCHANGE_KEY), match);
    return choice.given ? choice.field.value : (struct bytes){0};
}
