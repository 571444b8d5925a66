/* Which value is in force when an argument, a policy and an operator policy each may give one. */
#include "policy/policy.h"
#include "policy/setting_table.h"

struct choice {
    bool given;
    enum { FROM_ARGUMENT, FROM_POLICY, FROM_OPERATOR_POLICY, FROM_DECLARATION, FROM_DEFAULT } source;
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

static struct choice from_argument(const struct setting_row *row, struct bytes arguments)
{
    struct field field = {0};
    bool found = setting_find(row, arguments, &field);
    return read_choice(row, found, field);
}

static struct choice from_definition(const struct setting_row *row, struct bytes definition)
{
    struct field field = {0};
    bool found = definition.size && table_find(definition, setting_policy_key(row), &field);
    struct choice choice = read_choice(row, found, field);
    choice.source = FROM_DECLARATION;
    return choice;
}

static struct choice from_policy(const struct setting_row *row, const struct policy_match *match, enum policy_kind kind)
{
    const struct policy *policy = match->policies[kind];
    struct choice choice = from_definition(row, policy ? policy->spec.definition : BYTES(""));
    choice.source = kind == POLICY_PLAIN ? FROM_POLICY : FROM_OPERATOR_POLICY;
    return choice;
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
    /* Operators cap numbers as a quorum queue's policy does, and override other values. */
    enum merge_rule rule = row->merge[QUEUE_QUORUM];
    if (rule != MERGE_LOWER && rule != MERGE_LOWER_LIMIT)
        rule = MERGE_POLICY;
    return choose(rule, from_policy(row, match, POLICY_PLAIN), from_policy(row, match, POLICY_OPERATOR));
}

static bool has_policy(const struct policy_match *match)
{
    return match->policies[POLICY_PLAIN] || match->policies[POLICY_OPERATOR];
}

static void add_definition(const struct policy_match *match, bool structural_only, struct buffer *out)
{
    if (!has_policy(match))
        return;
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

static struct choice in_force(const struct setting_row *row, const struct policy_match *match,
                              const struct queue_spec *spec, struct bytes structure)
{
    struct choice imposed = row->structural ? from_definition(row, structure) : from_policies(row, match);
    return choose(row->merge[spec->type], from_argument(row, spec->arguments), imposed);
}

void policy_match_resolve(const struct policy_match *match, const struct queue_spec *spec, struct bytes structure,
                          struct settings *settings)
{
    *settings = (struct settings){0};
    if (!has_policy(match) && spec->arguments.size == 0 && structure.size == 0)
        return;
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        if (row->slot == NO_SLOT || row->merge[spec->type] == MERGE_NOT_TAKEN)
            continue;
        struct choice choice = in_force(row, match, spec, structure);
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

static size_t begin_explanation(struct buffer *out, const struct policy_match *match, struct choice choice)
{
    static const char *const sources[] = {"argument", "policy", "operator_policy", "policy_at_declaration", "default"};
    buffer_add_u8(out, FIELD_TABLE);
    size_t start = buffer_begin_long(out);
    table_add(out, BYTES("value"), choice.field);
    table_add_string(out, BYTES("source"), bytes_of(sources[choice.source]));
    if (choice.source == FROM_POLICY || choice.source == FROM_OPERATOR_POLICY)
        table_add_string(out, BYTES("policy"), match->policies[choice.source - FROM_POLICY]->name);
    return start;
}

static void explain(struct buffer *out, const struct setting_row *row, const struct policy_match *match,
                    struct bytes arguments, struct choice winner)
{
    const struct choice all[] = {from_argument(row, arguments), from_policy(row, match, POLICY_PLAIN),
                                 from_policy(row, match, POLICY_OPERATOR)};
    size_t start = begin_explanation(out, match, winner);
    table_add_string(out, BYTES("key"), setting_policy_key(row));
    size_t losers = table_begin(out, BYTES("overrules"), FIELD_ARRAY);
    for (size_t i = 0; i < LENGTH(all); i++)
        if (all[i].given && all[i].source != winner.source)
            buffer_end_long(out, begin_explanation(out, match, all[i]));
    buffer_end_long(out, losers);
    buffer_end_long(out, start);
}

void policy_match_explain(const struct policy_match *match, const struct queue_spec *spec, struct bytes structure,
                          struct buffer *out)
{
    static const uint8_t default_limit = DEFAULT_DELIVERY_LIMIT;
    struct settings settings;
    policy_match_resolve(match, spec, structure, &settings);
    for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
        if (row->slot == NO_SLOT || row->merge[spec->type] == MERGE_NOT_TAKEN)
            continue;
        struct choice winner = in_force(row, match, spec, structure);
        if (winner.given && settings_have(&settings, row->slot))
            explain(out, row, match, spec->arguments, winner);
        else if (row->slot == SETTING_DELIVERY_LIMIT && queue_traits(spec->type).counts_deliveries)
            explain(out, row, match, spec->arguments,
                    (struct choice){.source = FROM_DEFAULT, .field = {FIELD_UINT8, {&default_limit, 1}}});
    }
}

struct bytes policy_match_alternate(const struct policy_match *match, struct bytes arguments)
{
    struct field field;
    if (table_find(arguments, ALTERNATE_EXCHANGE_KEY, &field))
        return field.value;
    struct choice choice = from_policies(setting_by_policy_key(ALTERNATE_EXCHANGE_KEY), match);
    return choice.given ? choice.field.value : (struct bytes){0};
}
