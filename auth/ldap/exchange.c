#include "auth/ldap/exchange.h"

#include "auth/ldap/evaluation.h"

/* The context is the DN, a NUL, and the password. */
struct bytes ldap_dn_of(const struct user_identity *identity)
{
    return bytes_of((const char *)identity->context.data);
}

static struct bytes context_of(struct bytes dn, struct bytes password)
{
    uint8_t *context = xmalloc(dn.size + password.size + 2);
    put_u8(put_bytes(put_u8(put_bytes(context, dn), 0), password), 0);
    return (struct bytes){context, dn.size + 1 + password.size};
}

static enum verdict verdict_of(enum ldap_outcome outcome)
{
    if (outcome == OUTCOME_ERROR)
        return VERDICT_FAILED;
    return outcome == OUTCOME_TRUE ? VERDICT_ALLOWED : VERDICT_DENIED;
}

static enum ldap_outcome explain(struct ldap_session *session, enum ldap_outcome outcome, const char *cause)
{
    if (outcome == OUTCOME_FALSE || outcome == OUTCOME_MISSING)
        error_format(&session->cause, ERROR_DENIED, "%s", cause);
    return outcome;
}

/* For an account other than the user's. That it is refused is a fault of the configuration. */
static enum ldap_outcome bind_as(struct ldap_session *session, const struct ldap_account *account)
{
    enum ldap_outcome outcome = account->kind == BIND_ANONYMOUSLY
                                    ? ldap_session_bind_anonymously(session)
                                    : ldap_session_bind(session, bytes_of(account->dn), bytes_of(account->password));
    if (outcome == OUTCOME_TRUE)
        return outcome;
    error_format(&session->cause, ERROR_UNAVAILABLE, "auth_ldap.%s: %s", account->key, session->cause.text);
    return OUTCOME_ERROR;
}

/* ---- Logins ---- */

struct ldap_login {
    const struct ldap_settings *settings;
    struct ldap_evaluation evaluation;
    struct bytes password;
    struct bytes dn; /* Owned. */
};

static enum ldap_outcome fill(const struct ldap_login *login, const char *template, enum ldap_escaping escaping,
                              struct bytes *out)
{
    *out = ldap_template_fill(bytes_of(template), &login->evaluation.variables, escaping);
    return explain(login->evaluation.session, out->data ? OUTCOME_TRUE : OUTCOME_MISSING,
                   "the name lacks the form DOMAIN\\user, which the pattern needs");
}

static enum ldap_outcome look_up_dn(struct ldap_login *login)
{
    const struct ldap_settings *settings = login->settings;
    struct ldap_session *session = login->evaluation.session;
    struct ldap_search search = {bytes_of(settings->lookup_base), SEARCH_SUBTREE,
                                 .attribute = settings->lookup_attribute};
    struct ring found = RING_OF(struct bytes);
    enum ldap_outcome outcome = fill(login, settings->dn_pattern, ESCAPE_NOTHING, &search.value);
    if (outcome == OUTCOME_TRUE)
        outcome = ldap_session_search(session, &search, &found);
    if (outcome == OUTCOME_FALSE)
        explain(session, outcome, "the lookup has found no entry");
    else if (outcome == OUTCOME_TRUE && found.count > 1)
        outcome = explain(session, OUTCOME_FALSE, "the lookup has found several entries");
    else if (outcome == OUTCOME_TRUE)
        login->dn = bytes_copy(RING_AT(&found, struct bytes, 0));
    ldap_texts_free(&found);
    bytes_free(search.value);
    return outcome;
}

static enum ldap_outcome find_dn(struct ldap_login *login)
{
    return login->settings->lookup_attribute ? look_up_dn(login)
                                             : fill(login, login->settings->dn_pattern, ESCAPE_FOR_DN, &login->dn);
}

static bool looks_up_first(const struct ldap_settings *settings)
{
    return settings->lookup_attribute && settings->lookup_account.kind != BIND_AS_USER;
}

/* Leaves the session bound as the user. */
static enum ldap_outcome check_password(struct ldap_login *login)
{
    struct ldap_session *session = login->evaluation.session;
    enum ldap_outcome outcome;
    if (looks_up_first(login->settings)) {
        outcome = bind_as(session, &login->settings->lookup_account);
        outcome = outcome == OUTCOME_TRUE ? look_up_dn(login) : outcome;
        return outcome == OUTCOME_TRUE ? ldap_session_bind(session, login->dn, login->password) : outcome;
    }
    struct bytes name;
    outcome = fill(login, login->settings->bind_pattern, ESCAPE_FOR_DN, &name);
    outcome = outcome == OUTCOME_TRUE ? ldap_session_bind(session, name, login->password) : outcome;
    bytes_free(name);
    return outcome == OUTCOME_TRUE ? find_dn(login) : outcome;
}

/* For a name that is proven already. */
static enum ldap_outcome check_entry(struct ldap_login *login)
{
    const struct ldap_settings *settings = login->settings;
    struct ldap_session *session = login->evaluation.session;
    enum ldap_outcome outcome =
        bind_as(session, looks_up_first(settings) ? &settings->lookup_account : &settings->query_account);
    outcome = outcome == OUTCOME_TRUE ? find_dn(login) : outcome;
    if (outcome != OUTCOME_TRUE || settings->lookup_attribute)
        return outcome;
    return explain(session, ldap_session_search(session, &(struct ldap_search){.base = login->dn}, NULL),
                   "there is no such user");
}

static enum ldap_outcome add_tags(struct ldap_login *login, struct buffer *tags)
{
    const struct ldap_settings *settings = login->settings;
    if (settings->tag_queries && settings->query_account.kind != BIND_AS_USER &&
        bind_as(login->evaluation.session, &settings->query_account) != OUTCOME_TRUE)
        return OUTCOME_ERROR;
    ldap_variables_set(&login->evaluation.variables, VARIABLE_USER_DN, login->dn);
    for (const struct ldap_query *query = settings->tag_queries; query; query = query->next) {
        enum ldap_outcome outcome = ldap_evaluate(&login->evaluation, query);
        if (outcome == OUTCOME_ERROR)
            return outcome;
        if (outcome == OUTCOME_TRUE && !bytes_has_word(buffer_bytes(tags), ' ', query->label))
            buffer_format(tags, "%s%.*s", tags->size ? " " : "", BYTES_ARGS(query->label));
    }
    return OUTCOME_TRUE;
}

static enum verdict log_in(const struct ldap_settings *settings, struct ldap_session *session, struct auth_call *call)
{
    const struct login_question *question = &call->login;
    struct ldap_login login = {settings,
                               {session, settings->group_base, ldap_variables_of_user(question->name)},
                               .password = question->password};
    if (question->vhost.size)
        ldap_variables_set(&login.evaluation.variables, VARIABLE_VHOST, question->vhost);
    bool queries_as_user = settings->query_account.kind == BIND_AS_USER;
    enum ldap_outcome outcome = question->is_proven && !queries_as_user ? check_entry(&login) : check_password(&login);
    if (outcome == OUTCOME_TRUE && (!login.dn.size || memchr(login.dn.data, 0, login.dn.size)))
        outcome = explain(session, OUTCOME_FALSE, "the user's DN is not valid");
    struct buffer tags = {0};
    outcome = outcome == OUTCOME_TRUE ? add_tags(&login, &tags) : outcome;
    if (outcome == OUTCOME_TRUE)
        call->identity =
            (struct user_identity){bytes_copy(question->name), bytes_copy(buffer_bytes(&tags)),
                                   .context = context_of(login.dn, queries_as_user ? login.password : BYTES(""))};
    buffer_free(&tags);
    bytes_free(login.dn);
    return verdict_of(outcome);
}

/* ---- Access ---- */

static enum ldap_outcome evaluate_access(const struct ldap_settings *settings, struct ldap_session *session,
                                         const struct user_identity *identity, const struct access_question *question)
{
    const struct ldap_query *query = settings->resource_query;
    if (question->subject == ACCESS_TO_VHOST)
        query = settings->vhost_query;
    else if (question->subject == ACCESS_TO_TOPIC || question->subject == ACCESS_TO_ALL_TOPICS)
        query = settings->topic_query;
    struct ldap_evaluation evaluation = {session, settings->group_base, ldap_variables_of_user(identity->name)};
    struct ldap_variables *variables = &evaluation.variables;
    ldap_variables_set(variables, VARIABLE_USER_DN, ldap_dn_of(identity));
    ldap_variables_set(variables, VARIABLE_VHOST, question->vhost);
    if (question->subject != ACCESS_TO_VHOST) {
        ldap_variables_set(variables, VARIABLE_RESOURCE, bytes_of(access_subject_name(question->subject)));
        ldap_variables_set(variables, VARIABLE_NAME, question->name);
        ldap_variables_set(variables, VARIABLE_PERMISSION, bytes_of(access_name(question->access)));
    }
    if (question->subject == ACCESS_TO_TOPIC)
        ldap_variables_set(variables, VARIABLE_ROUTING_KEY, question->routing_key);
    if (question->client_id.size)
        ldap_variables_set(variables, VARIABLE_CLIENT_ID, question->client_id);
    return ldap_evaluate(&evaluation, query);
}

enum verdict ldap_decide(const struct ldap_settings *settings, const struct user_identity *identity,
                         const struct access_question *question)
{
    enum ldap_outcome outcome = evaluate_access(settings, NULL, identity, question);
    return outcome == OUTCOME_ERROR ? VERDICT_UNKNOWN : verdict_of(outcome);
}

enum verdict ldap_exchange(const struct ldap_settings *settings, struct ldap_session *session, struct auth_call *call)
{
    if (call->is_login)
        return log_in(settings, session, call);
    struct bytes dn = ldap_dn_of(&call->identity);
    enum ldap_outcome outcome = settings->query_account.kind == BIND_AS_USER
                                    ? ldap_session_bind(session, dn, bytes_skip(call->identity.context, dn.size + 1))
                                    : bind_as(session, &settings->query_account);
    if (outcome == OUTCOME_TRUE)
        outcome = explain(session, evaluate_access(settings, session, &call->identity, &call->question),
                          "the query is not true");
    return verdict_of(outcome);
}
