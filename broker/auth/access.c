#include "broker/auth/access.h"

#include "broker/model/state.h"

static enum verdict verdict_of(bool is_allowed)
{
    return is_allowed ? VERDICT_ALLOWED : VERDICT_DENIED;
}

static const struct permission *topic_permission(const struct client *client, struct bytes exchange)
{
    return principal_permission(client->broker, client->principal,
                                (struct permission_scope){client->vhost->name, true, exchange});
}

static enum verdict ask_internal(const struct client *client, const struct access_question *question)
{
    if (client->principal->is_operator)
        return VERDICT_ALLOWED;
    if (question->subject == ACCESS_TO_TOPIC) {
        const struct permission *permission = topic_permission(client, question->name);
        return verdict_of(!permission ||
                          permission_admits_key(permission, question->access, question->routing_key,
                                                client->principal->client_id, &client->principal->pattern));
    }
    const struct permission *permission =
        principal_permission(client->broker, client->principal, (struct permission_scope){.vhost = question->vhost});
    return verdict_of(permission && (question->subject == ACCESS_TO_VHOST ||
                                     pattern_matches(permission->patterns[question->access], question->name)));
}

static bool has_expired(const struct client *client)
{
    return principal_has_expired(client->principal, client->broker->loop);
}

static enum verdict ask(const struct client *client, struct access_question question, bool is_recheck)
{
    struct decisions *decisions = client->principal->decisions;
    if (has_expired(client))
        return VERDICT_DENIED;
    if (decisions && is_recheck) {
        enum verdict verdict = decisions_check_at_once(decisions, question);
        return verdict == VERDICT_UNKNOWN ? VERDICT_ALLOWED : verdict;
    }
    return decisions ? decisions_check(decisions, question,
                                       (struct decision_time){client->session_began, client->sessions_begun})
                     : ask_internal(client, &question);
}

/* Completes the text of a refusal. */
static bool refuse(const struct client *client, enum verdict verdict, enum error_code code, const char *subject,
                   struct error *err)
{
    return error_set(err, verdict == VERDICT_UNKNOWN ? ERROR_PENDING : code, "%s refused for user '%.*s'%s", subject,
                     BYTES_ARGS(client->principal->name), has_expired(client) ? ": its token has expired" : "");
}

bool client_check_expiry(const struct client *client, struct error *err)
{
    return !has_expired(client) || refuse(client, VERDICT_DENIED, ERROR_DENIED, "access", err);
}

bool client_check_vhost(const struct client *client, struct bytes vhost, struct error *err)
{
    enum verdict verdict = ask(client, (struct access_question){ACCESS_TO_VHOST, .vhost = vhost}, false);
    if (verdict == VERDICT_ALLOWED)
        return true;
    error_format(err, ERROR_NOT_ALLOWED, "access to vhost '%.*s'", BYTES_ARGS(vhost));
    return refuse(client, verdict, ERROR_NOT_ALLOWED, err->text, err);
}

static struct access_question resource_question(const struct client *client, enum access access,
                                                enum destination_kind kind, struct bytes name)
{
    bool is_exchange = kind == DESTINATION_EXCHANGE;
    return (struct access_question){is_exchange ? ACCESS_TO_EXCHANGE : ACCESS_TO_QUEUE, access, client->vhost->name,
                                    .name = is_exchange && name.size == 0 ? BYTES("amq.default") : name};
}

static bool conclude(const struct client *client, const struct access_question *question, enum verdict verdict,
                     struct error *err)
{
    if (verdict == VERDICT_ALLOWED)
        return true;
    enum destination_kind kind = question->subject == ACCESS_TO_QUEUE ? DESTINATION_QUEUE : DESTINATION_EXCHANGE;
    struct label label = vhost_label(client->vhost, kind, question->name);
    if (question->subject == ACCESS_TO_TOPIC)
        error_format(err, ERROR_DENIED, "%s access to topic '%.*s' in %s", access_name(question->access),
                     BYTES_ARGS(question->routing_key), label.text);
    else
        error_format(err, ERROR_DENIED, "%s access to %s", access_name(question->access), label.text);
    return refuse(client, verdict, ERROR_DENIED, err->text, err);
}

bool client_check_access(const struct client *client, enum access access, enum destination_kind kind, struct bytes name,
                         struct error *err)
{
    struct access_question question = resource_question(client, access, kind, name);
    return conclude(client, &question, ask(client, question, client->is_rechecking), err);
}

bool client_recheck_access(const struct client *client, enum access access, enum destination_kind kind,
                           struct bytes name, struct error *err)
{
    struct access_question question = resource_question(client, access, kind, name);
    return conclude(client, &question, ask(client, question, true), err);
}

bool client_has_topic_limits(const struct client *client, enum access access, const struct exchange *exchange)
{
    const struct decisions *decisions = client->principal->decisions;
    if (!bytes_equal(exchange_type_name(exchange->spec.type), BYTES("topic")))
        return false;
    if (!decisions)
        return topic_permission(client, exchange->spec.name) != NULL;
    struct access_question question = {ACCESS_TO_ALL_TOPICS, access, client->vhost->name, .name = exchange->spec.name};
    return decisions_check_at_once(decisions, question) != VERDICT_ALLOWED;
}

bool client_check_topic(const struct client *client, enum access access, const struct exchange *exchange,
                        struct bytes key, struct error *err)
{
    struct access_question question = {ACCESS_TO_TOPIC, access, client->vhost->name, exchange->spec.name,
                                       .routing_key = key};
    return !bytes_equal(exchange_type_name(exchange->spec.type), BYTES("topic")) ||
           conclude(client, &question, ask(client, question, client->is_rechecking), err);
}

void client_await_access(const struct client *client, struct task *task)
{
    decisions_await(client->principal->decisions, task);
}
