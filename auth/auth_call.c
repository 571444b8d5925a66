#include "auth/auth_call.h"

#include "core/base/logger.h"
#include "core/base/scanner.h"

static void destroy(struct backend_call *own)
{
    explicit_bzero(own->asked.data, own->asked.size);
    buffer_free(&own->asked);
    user_identity_free(&own->call.identity);
    free(own);
}

static void conclude(struct backend_call *own, enum verdict verdict, const char *cause)
{
    const struct auth_backend *backend = own->source.backend;
    own->verdict = verdict;
    if (verdict != VERDICT_ALLOWED)
        error_format(&own->cause, ERROR_DENIED, "%s", cause);
    if (verdict == VERDICT_FAILED)
        logger_limited(LOGGER_ERROR, "the %s back end has failed, so access is denied: %s", backend->ops->name, cause);
}

void auth_call_finish(struct auth_call *call, enum verdict verdict, const char *cause)
{
    struct backend_call *own = CONTAINER_OF(call, struct backend_call, call);
    struct auth_backend *backend = own->source.backend;
    assert(verdict != VERDICT_UNKNOWN && own->verdict == VERDICT_UNKNOWN);
    backend->pending--;
    backend->counts[verdict]++;
    if (timer_is_set(&own->deadline))
        backend->is_slow = false;
    timer_cancel(backend->loop, &own->deadline);
    conclude(own, verdict, cause);
    if (own->source.cache)
        auth_cache_put(own->source.cache, own->key, verdict,
                       call->is_login ? &call->identity : &(struct user_identity){0});
    if (own->wake)
        loop_defer(backend->loop, own->wake);
    else
        destroy(own);
}

static void on_deadline(struct timer *timer)
{
    struct backend_call *own = CONTAINER_OF(timer, struct backend_call, deadline);
    own->is_overdue = own->source.backend->is_slow = true;
    if (own->wake)
        loop_defer(own->source.backend->loop, own->wake);
}

static bool answer_from_cache(struct backend_call *own)
{
    const struct user_identity *identity;
    own->key = auth_cache_key_of(own->source.cache, buffer_bytes(&own->asked));
    enum verdict verdict = auth_cache_find(own->source.cache, own->key, &identity);
    if (verdict == VERDICT_UNKNOWN)
        return false;
    if (own->call.is_login)
        own->call.identity = user_identity_copy(identity);
    conclude(own, verdict, "it has refused the same a moment ago");
    return true;
}

static struct backend_call *start(struct backend_call *own)
{
    struct auth_backend *backend = own->source.backend;
    if (own->source.cache && answer_from_cache(own))
        return own;
    if (backend->pending == AUTH_CALLS_MAX) {
        backend->counts[VERDICT_FAILED]++;
        conclude(own, VERDICT_FAILED, "too many calls are waiting for it");
        return own;
    }
    backend->pending++;
    own->is_overdue = backend->is_slow;
    timer_set(backend->loop, &own->deadline, AUTH_OVERDUE_TIME);
    backend->ops->start(backend, &own->call);
    return own;
}

/* The call's bytes point into `asked`, which is also what the cache knows it by. */
static struct backend_call *create(struct auth_source source, bool is_login, struct task *wake)
{
    struct backend_call *own = xmalloc(sizeof *own);
    *own =
        (struct backend_call){.call.is_login = is_login, .source = source, .wake = wake, .deadline.fire = on_deadline};
    buffer_add_short(&own->asked, bytes_of(source.backend->ops->name));
    buffer_add_u8(&own->asked, is_login);
    return own;
}

struct backend_call *backend_call_login(struct auth_source source, const struct login_question *login,
                                        struct task *wake)
{
    struct backend_call *own = create(source, true, wake);
    buffer_add_u8(&own->asked, login->is_proven);
    size_t start_at = own->asked.size;
    const struct bytes given[] = {login->name, login->vhost, login->client_id, login->password};
    for (size_t i = 0; i < LENGTH(given); i++)
        buffer_add_long(&own->asked, given[i]);
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&own->asked), start_at));
    struct login_question *copy = &own->call.login;
    *copy = (struct login_question){.name = scan_long(&in), .is_proven = login->is_proven};
    copy->vhost = scan_long(&in);
    copy->client_id = scan_long(&in);
    copy->password = scan_long(&in);
    return start(own);
}

void access_question_encode(const struct access_question *question, struct buffer *out)
{
    const struct bytes given[] = {question->vhost, question->name, question->routing_key, question->host,
                                  question->client_id};
    buffer_add_u8(out, (uint8_t)question->subject);
    buffer_add_u8(out, (uint8_t)question->access);
    for (size_t i = 0; i < LENGTH(given); i++)
        buffer_add_long(out, given[i]);
}

static struct access_question scan_question(struct scanner *in)
{
    struct access_question question = {.subject = scan_u8(in)};
    question.access = scan_u8(in);
    struct bytes *fields[] = {&question.vhost, &question.name, &question.routing_key, &question.host,
                              &question.client_id};
    for (size_t i = 0; i < LENGTH(fields); i++)
        *fields[i] = scan_long(in);
    return question;
}

struct backend_call *backend_call_access(struct auth_source source, const struct user_identity *identity,
                                         const struct access_question *question, struct task *wake)
{
    struct backend_call *own = create(source, false, wake);
    size_t start_at = own->asked.size;
    access_question_encode(question, &own->asked);
    buffer_add_long(&own->asked, identity->name);
    buffer_add_long(&own->asked, identity->tags);
    buffer_add_long(&own->asked, identity->context);
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&own->asked), start_at));
    own->call.question = scan_question(&in);
    own->call.identity = user_identity_copy(identity);
    return start(own);
}

void backend_call_release(struct backend_call **call)
{
    struct backend_call *own = *call;
    *call = NULL;
    if (own && own->verdict == VERDICT_UNKNOWN)
        own->wake = NULL;
    else if (own)
        destroy(own);
}
