#include "auth/ldap/ldap_backend.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "auth/ldap/exchange.h"
#include "core/base/logger.h"
#include "core/net/worker_pool.h"

/* While it has a call, all but `link` and `idle` belong to a thread. */
struct ldap_worker {
    struct thread_job job;
    struct ldap_backend *backend;
    struct list link;
    struct timer idle;
    struct ldap_session session;
    size_t server; /* Of the session. */
    struct auth_call *call;
    enum verdict verdict;
};

struct waiting_call {
    struct auth_call *call;
    uint64_t deadline;
};

struct ldap_backend {
    struct auth_backend base;
    struct ldap_settings settings;
    struct worker_pool threads;
    struct ldap_worker *workers;
    struct list free_workers; /* The one that has worked last comes first, so that few connections stay open. */
    struct ring waiting;
    struct timer expiry;
    atomic_size_t preferred; /* The server that has answered last. */
    atomic_bool is_closing;
    int interrupt;
};

/* ---- On a thread ---- */

static bool connect_session(const struct ldap_settings *settings, const struct ldap_server *server,
                            struct ldap_session *session)
{
    return ldap_transport_connect(&session->transport, server->host, settings->port) &&
           (!settings->uses_ldaps || ldap_transport_start_tls(&session->transport, &server->tls)) &&
           ldap_session_open(session) && (!settings->uses_starttls || ldap_session_start_tls(session, &server->tls));
}

/* Returns false, with the session closed and its cause set, if another connection might do better. */
static bool try_server(struct ldap_worker *worker, size_t index)
{
    const struct ldap_settings *settings = &worker->backend->settings;
    struct ldap_session *session = &worker->session;
    worker->server = index;
    worker->verdict = VERDICT_FAILED;
    ldap_transport_begin(&session->transport, settings->timeout);
    if (session->handle || connect_session(settings, &settings->servers[index], session))
        worker->verdict = ldap_exchange(settings, session, worker->call);
    if (!session->transport.fault.code) {
        worker->backend->preferred = index;
        return true;
    }
    error_format(&session->cause, ERROR_UNAVAILABLE, "%s, port %u: %s", settings->servers[index].host, settings->port,
                 session->transport.fault.text);
    ldap_session_close(session);
    return worker->verdict != VERDICT_FAILED;
}

static void work(struct thread_job *job)
{
    struct ldap_worker *worker = CONTAINER_OF(job, struct ldap_worker, job);
    struct ldap_backend *backend = worker->backend;
    struct ldap_session *session = &worker->session;
    size_t count = backend->settings.server_count, first = backend->preferred;
    if (worker->server != first)
        ldap_session_close(session);
    if (session->handle) {
        if (try_server(worker, first))
            return;
        /* The connection may just have been dropped while idle, so its server gets another try: last, if it hangs. */
        first += session->transport.has_timed_out;
    }
    struct buffer causes = {0};
    bool is_answered = false;
    for (size_t i = 0; i < count && !is_answered && !backend->is_closing; i++)
        if (!(is_answered = try_server(worker, (first + i) % count)))
            buffer_format(&causes, "%s%s", i ? "; " : "", session->cause.text);
    if (!is_answered)
        error_format(&session->cause, ERROR_UNAVAILABLE, "%.*s", BYTES_ARGS(buffer_bytes(&causes)));
    buffer_free(&causes);
}

/* ---- On the loop ---- */

static void log_outcome(const struct ldap_worker *worker)
{
    const struct auth_call *call = worker->call;
    const struct access_question *question = &call->question;
    const char *outcome = worker->verdict == VERDICT_ALLOWED ? "allowed" : worker->session.cause.text;
    if (call->is_login && worker->verdict == VERDICT_ALLOWED)
        logger_info("LDAP: '%.*s' has logged in, with the tags '%.*s'", BYTES_ARGS(ldap_dn_of(&call->identity)),
                    BYTES_ARGS(call->identity.tags));
    else if (!call->is_login && question->subject == ACCESS_TO_VHOST)
        logger_info("LDAP: access of '%.*s' to vhost '%.*s': %s", BYTES_ARGS(ldap_dn_of(&call->identity)),
                    BYTES_ARGS(question->vhost), outcome);
    else if (!call->is_login)
        logger_info("LDAP: %s access of '%.*s' to %s '%.*s' in vhost '%.*s': %s", access_name(question->access),
                    BYTES_ARGS(ldap_dn_of(&call->identity)), access_subject_name(question->subject),
                    BYTES_ARGS(question->name), BYTES_ARGS(question->vhost), outcome);
}

static void dispatch(struct ldap_backend *backend)
{
    struct loop *loop = backend->base.loop;
    for (const struct waiting_call *next; (next = ring_first(&backend->waiting)); ring_pop(&backend->waiting)) {
        if (next->deadline <= loop->now) {
            auth_call_finish(next->call, VERDICT_FAILED, "all its connections have been busy for too long");
            continue;
        }
        struct ldap_worker *worker = LIST_POP(&backend->free_workers, struct ldap_worker, link);
        if (!worker) {
            timer_set(loop, &backend->expiry, next->deadline - loop->now);
            return;
        }
        timer_cancel(loop, &worker->idle);
        worker->call = next->call;
        thread_pool_submit(backend->threads.pool, &worker->job);
    }
}

static void on_expiry(struct timer *timer)
{
    dispatch(CONTAINER_OF(timer, struct ldap_backend, expiry));
}

static void on_idle(struct timer *timer)
{
    ldap_session_close(&CONTAINER_OF(timer, struct ldap_worker, idle)->session);
}

static void on_done(struct thread_job *job)
{
    struct ldap_worker *worker = CONTAINER_OF(job, struct ldap_worker, job);
    struct ldap_backend *backend = worker->backend;
    if (backend->is_closing) {
        auth_call_finish(worker->call, VERDICT_DENIED, "the broker is stopping");
        return;
    }
    if (backend->settings.logs)
        log_outcome(worker);
    auth_call_finish(worker->call, worker->verdict, worker->session.cause.text);
    timer_set(backend->base.loop, &worker->idle, backend->settings.idle_timeout);
    list_add(backend->free_workers.next, &worker->link);
    dispatch(backend);
}

static void start(struct auth_backend *base, struct auth_call *call)
{
    struct ldap_backend *backend = CONTAINER_OF(base, struct ldap_backend, base);
    const struct login_question *login = &call->login;
    if (call->is_login && !login->password.size && !login->is_proven) {
        auth_call_finish(call, VERDICT_DENIED, "the password is empty");
    } else if (call->is_login && !login->password.size && backend->settings.query_account.kind == BIND_AS_USER) {
        auth_call_finish(call, VERDICT_FAILED, "a login without a password needs an account in auth_ldap.other_bind");
    } else {
        /* The calls before it may need the timeout for each hung server, before they find one that answers. */
        uint64_t patience = backend->settings.timeout * backend->settings.server_count;
        RING_PUSH(&backend->waiting, struct waiting_call) = (struct waiting_call){call, base->loop->now + patience};
        dispatch(backend);
    }
}

static enum verdict decide(const struct auth_backend *base, const struct user_identity *identity,
                           const struct access_question *question)
{
    return ldap_decide(&CONTAINER_OF(base, struct ldap_backend, base)->settings, identity, question);
}

static void close_backend(struct auth_backend *base)
{
    struct ldap_backend *backend = CONTAINER_OF(base, struct ldap_backend, base);
    backend->is_closing = true;
    eventfd_write(backend->interrupt, 1);
    RING_EACH (waiting, &backend->waiting, const struct waiting_call)
        auth_call_finish(waiting->call, VERDICT_DENIED, "the broker is stopping");
    worker_pool_close(&backend->threads);
    for (size_t i = 0; i < backend->settings.pool_size; i++) {
        timer_cancel(base->loop, &backend->workers[i].idle);
        ldap_session_close(&backend->workers[i].session);
    }
    timer_cancel(base->loop, &backend->expiry);
    close(backend->interrupt);
    ring_free(&backend->waiting);
    ldap_settings_free(&backend->settings);
    free(backend->workers);
    free(backend);
}

struct auth_backend *ldap_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err)
{
    static const struct auth_backend_ops ops = {"ldap", start, decide, .close = close_backend, .folds_names = true};
    struct ldap_backend *backend = xmalloc(sizeof *backend);
    *backend = (struct ldap_backend){
        .base = {&ops, .loop = &reactor->loop}, .waiting = RING_OF(struct waiting_call), .expiry.fire = on_expiry};
    if (!ldap_settings_read(&backend->settings, settings, err)) {
        ldap_settings_free(&backend->settings);
        free(backend);
        return NULL;
    }
    if ((backend->interrupt = eventfd(0, EFD_CLOEXEC)) < 0)
        logger_fatal("cannot start the LDAP client: no descriptor is left");
    ldap_session_prepare();
    worker_pool_open(&backend->threads, reactor, backend->settings.pool_size);
    list_init(&backend->free_workers);
    backend->workers = xcalloc(backend->settings.pool_size, sizeof *backend->workers);
    for (size_t i = 0; i < backend->settings.pool_size; i++) {
        backend->workers[i] = (struct ldap_worker){.job = {.work = work, .done = on_done},
                                                   .backend = backend,
                                                   .idle.fire = on_idle,
                                                   .session.transport = {-1, .interrupt = backend->interrupt}};
        list_add(&backend->free_workers, &backend->workers[i].link);
    }
    return &backend->base;
}
