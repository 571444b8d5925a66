#include "auth/ldap/evaluation.h"

#include "policy/pattern.h"

static enum ldap_outcome outcome_of(bool is_true)
{
    return is_true ? OUTCOME_TRUE : OUTCOME_FALSE;
}

/* Searches the entry that the query names. */
static enum ldap_outcome search_entry(const struct ldap_evaluation *evaluation, const struct ldap_query *query,
                                      struct ldap_search search, struct ring *found)
{
    search.base = ldap_template_fill(query->template, &evaluation->variables, ESCAPE_FOR_DN);
    enum ldap_outcome outcome =
        search.base.size ? ldap_session_search(evaluation->session, &search, found) : OUTCOME_MISSING;
    bytes_free(search.base);
    return outcome;
}

static struct ldap_search search_for_member(const struct ldap_query *query, struct bytes dn)
{
    return (struct ldap_search){.attribute = (const char *)query->attribute.data, .value = dn};
}

/* ---- Nested groups ---- */

struct group_walk {
    struct bytes target;   /* Its key. */
    struct ring dns, keys; /* Of the groups that have been found, in that order. */
};

static bool has_text(const struct ring *texts, struct bytes wanted)
{
    RING_EACH (text, texts, const struct bytes)
        if (bytes_equal(*text, wanted))
            return true;
    return false;
}

static enum ldap_outcome add_parents(const struct ldap_evaluation *evaluation, const struct ldap_query *query,
                                     struct group_walk *walk, struct bytes member)
{
    struct ldap_search search = search_for_member(query, member);
    search.base = bytes_of(evaluation->group_base);
    search.scope = query->is_one_level ? SEARCH_CHILDREN : SEARCH_SUBTREE;
    struct ring parents = RING_OF(struct bytes);
    enum ldap_outcome outcome = ldap_session_search(evaluation->session, &search, &parents);
    bool has_target = false;
    RING_EACH (parent, &parents, const struct bytes) {
        struct bytes key = ldap_dn_key(*parent);
        has_target |= bytes_equal(key, walk->target);
        if (walk->keys.count <= LDAP_NESTED_GROUPS_MAX && !has_text(&walk->keys, key)) {
            RING_PUSH(&walk->keys, struct bytes) = bytes_copy(key);
            RING_PUSH(&walk->dns, struct bytes) = bytes_copy(*parent);
        }
        bytes_free(key);
    }
    ldap_texts_free(&parents);
    return outcome == OUTCOME_TRUE ? outcome_of(has_target) : outcome;
}

/* Goes up from the user, breadth first, and visits each group once. */
static enum ldap_outcome in_group_nested(const struct ldap_evaluation *evaluation, const struct ldap_query *query)
{
    struct bytes target = ldap_template_fill(query->template, &evaluation->variables, ESCAPE_FOR_DN);
    if (!target.data)
        return OUTCOME_MISSING;
    struct group_walk walk = {ldap_dn_key(target), RING_OF(struct bytes), RING_OF(struct bytes)};
    enum ldap_outcome outcome = add_parents(evaluation, query, &walk, evaluation->variables.values[VARIABLE_USER_DN]);
    for (size_t i = 0; outcome == OUTCOME_FALSE && i < walk.dns.count; i++) {
        if (i < LDAP_NESTED_GROUPS_MAX) {
            outcome = add_parents(evaluation, query, &walk, RING_AT(&walk.dns, struct bytes, i));
        } else {
            error_format(&evaluation->session->cause, ERROR_UNAVAILABLE, "the user is in more than %d nested groups",
                         LDAP_NESTED_GROUPS_MAX);
            outcome = OUTCOME_ERROR;
        }
    }
    ldap_texts_free(&walk.dns);
    ldap_texts_free(&walk.keys);
    bytes_free(walk.target);
    bytes_free(target);
    return outcome;
}

/* ---- Comparisons ---- */

/* Returns false for an error. What is missing adds no text. */
static bool add_texts(const struct ldap_evaluation *evaluation, const struct ldap_query *query,
                      enum ldap_escaping escaping, struct ring *texts)
{
    if (query->form == FORM_ATTRIBUTE) {
        struct ldap_search search = {.wanted = (const char *)query->attribute.data};
        return search_entry(evaluation, query, search, texts) != OUTCOME_ERROR;
    }
    struct bytes text = ldap_template_fill(query->template, &evaluation->variables, escaping);
    if (text.data)
        RING_PUSH(texts, struct bytes) = text;
    return true;
}

static enum ldap_outcome match_any(struct bytes source, const struct ring *texts, struct error *cause)
{
    struct pattern *pattern = pattern_compile(source, cause);
    enum ldap_outcome outcome = pattern ? OUTCOME_FALSE : OUTCOME_ERROR;
    for (size_t i = 0; outcome == OUTCOME_FALSE && i < texts->count; i++) {
        bool matches;
        outcome = pattern_try(pattern, RING_AT(texts, struct bytes, i), &matches, cause) ? outcome_of(matches)
                                                                                         : OUTCOME_ERROR;
    }
    pattern_free(pattern);
    return outcome;
}

/* True if it holds for any value of the one side and any of the other. */
static enum ldap_outcome compare(const struct ldap_evaluation *evaluation, const struct ldap_query *query)
{
    struct ldap_session *session = evaluation->session;
    struct ring left = RING_OF(struct bytes), right = RING_OF(struct bytes);
    bool is_match = query->form == FORM_MATCH;
    bool ok = add_texts(evaluation, query->operands, ESCAPE_NOTHING, &left) &&
              add_texts(evaluation, query->operands->next, is_match ? ESCAPE_FOR_PATTERN : ESCAPE_NOTHING, &right);
    if (ok && (uint64_t)left.count * right.count > LDAP_COMPARISONS_MAX)
        ok = error_set(&session->cause, ERROR_UNAVAILABLE, "a query compares more than %d pairs of values",
                       LDAP_COMPARISONS_MAX);
    enum ldap_outcome outcome = ok ? OUTCOME_FALSE : OUTCOME_ERROR;
    for (size_t i = 0; ok && outcome != OUTCOME_TRUE && i < right.count; i++) {
        struct bytes text = RING_AT(&right, struct bytes, i);
        enum ldap_outcome next = is_match ? match_any(text, &left, &session->cause) : outcome_of(has_text(&left, text));
        outcome = MAX(outcome, next);
    }
    ldap_texts_free(&left);
    ldap_texts_free(&right);
    return outcome;
}

/* ---- Logic ---- */

static enum ldap_outcome ask_server(const struct ldap_evaluation *evaluation, const struct ldap_query *query)
{
    if (query->form == FORM_IN_GROUP_NESTED)
        return in_group_nested(evaluation, query);
    if (query->form == FORM_IN_GROUP)
        return search_entry(evaluation, query, search_for_member(query, evaluation->variables.values[VARIABLE_USER_DN]),
                            NULL);
    if (query->form != FORM_EXISTS)
        return compare(evaluation, query);
    enum ldap_outcome outcome = search_entry(evaluation, query, (struct ldap_search){0}, NULL);
    return outcome == OUTCOME_MISSING ? OUTCOME_FALSE : outcome;
}

static enum ldap_outcome choose_case(const struct ldap_evaluation *evaluation, const struct ldap_query *query)
{
    for (const struct ldap_query *option = query->operands; option; option = option->next) {
        struct bytes value = evaluation->variables.values[option->variable];
        if (!value.data)
            break;
        if (bytes_equal(value, option->label))
            return ldap_evaluate(evaluation, option);
    }
    return OUTCOME_MISSING;
}

enum ldap_outcome ldap_evaluate(const struct ldap_evaluation *evaluation, const struct ldap_query *query)
{
    const struct ldap_query *operand = query->operands;
    enum ldap_outcome outcome = outcome_of(query->form == FORM_AND);
    switch (query->form) {
    case FORM_CONSTANT:
        return outcome_of(query->constant);
    case FORM_FOR:
        return choose_case(evaluation, query);
    case FORM_AND:
        for (; operand && outcome == OUTCOME_TRUE; operand = operand->next)
            outcome = ldap_evaluate(evaluation, operand);
        return outcome;
    case FORM_OR:
        for (; operand && outcome != OUTCOME_TRUE; operand = operand->next) {
            enum ldap_outcome next = ldap_evaluate(evaluation, operand);
            outcome = MAX(outcome, next);
        }
        return outcome;
    case FORM_NOT:
        outcome = ldap_evaluate(evaluation, operand);
        return outcome == OUTCOME_TRUE || outcome == OUTCOME_FALSE ? outcome_of(outcome == OUTCOME_FALSE) : outcome;
    default:
        return evaluation->session ? ask_server(evaluation, query) : OUTCOME_ERROR;
    }
}
