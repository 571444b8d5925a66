#include "broker/auth/decisions.h"

#include "auth/auth_call.h"

enum {
    DECISIONS_KEPT = 256, /* Beyond this, those that have been idle go. */
    PENDING_MAX = 16,     /* Keeps one client from taking all the calls of a back end. */
    /* Milliseconds. A refusal is kept only for the operation that is waiting for it. */
    IDLE_TIME = 10000,
    REFUSAL_TIME = 1000,
};

struct decision {
    struct decisions *owner;
    struct hash_link by_question;
    struct list in_order;
    struct backend_call *call;
    struct task answered;
    uint64_t used_at, refused_until;              /* By the loop's clock. */
    uint64_t asked_for, granted_for, refused_for; /* The caller's time of each question, plus one. Zero for none. */
};

struct decisions {
    struct auth_source source;
    struct user_identity identity;
    struct bytes host, client_id;
    struct hash_table table;
    struct list order; /* Of those that have their answer, least recently used first. */
    struct list waiters;
    unsigned pending;
    struct buffer key;
};

static struct loop *loop_of(const struct decisions *decisions)
{
    return decisions->source.backend->loop;
}

struct decisions *decisions_create(struct auth_source source, const struct user_identity *identity, struct bytes tags,
                                   struct bytes host, struct bytes client_id)
{
    struct user_identity tagged = *identity;
    tagged.tags = tags;
    struct decisions *decisions = xmalloc(sizeof *decisions);
    *decisions =
        (struct decisions){source, user_identity_copy(&tagged), bytes_copy(host), .client_id = bytes_copy(client_id)};
    list_init(&decisions->order);
    list_init(&decisions->waiters);
    return decisions;
}

static void drop(struct decision *decision)
{
    backend_call_release(&decision->call);
    task_cancel(&decision->answered);
    hash_remove(&decision->owner->table, &decision->by_question);
    list_remove(&decision->in_order);
    bytes_free(decision->by_question.key);
    free(decision);
}

void decisions_free(struct decisions *decisions)
{
    if (!decisions)
        return;
    list_move_all(&loop_of(decisions)->soon, &decisions->waiters);
    HASH_EACH (decision, &decisions->table, struct decision, by_question)
        drop(decision);
    hash_free(&decisions->table);
    user_identity_free(&decisions->identity);
    bytes_free(decisions->host);
    bytes_free(decisions->client_id);
    buffer_free(&decisions->key);
    free(decisions);
}

static void touch(struct decision *decision)
{
    decision->used_at = loop_of(decision->owner)->now;
    list_remove(&decision->in_order);
    if (!decision->call)
        list_add(&decision->owner->order, &decision->in_order);
}

/* A back end that has failed takes nothing from the sessions that it has granted something before. */
static void take_answer(struct task *task)
{
    struct decision *decision = CONTAINER_OF(task, struct decision, answered);
    struct decisions *decisions = decision->owner;
    enum verdict verdict = decision->call->verdict;
    if (verdict == VERDICT_UNKNOWN)
        return;
    if (verdict != VERDICT_FAILED)
        decision->granted_for = verdict == VERDICT_ALLOWED ? decision->asked_for : 0;
    decision->refused_for = verdict == VERDICT_ALLOWED ? 0 : decision->asked_for;
    decision->refused_until = loop_of(decisions)->now + REFUSAL_TIME;
    task_cancel(task);
    backend_call_release(&decision->call);
    decisions->pending--;
    touch(decision);
    list_move_all(&loop_of(decisions)->soon, &decisions->waiters);
}

static struct decision *add(struct decisions *decisions)
{
    LIST_EACH (oldest, &decisions->order, struct decision, in_order) {
        bool is_full = decisions->table.count >= DECISIONS_MAX + PENDING_MAX;
        bool is_idle = loop_of(decisions)->now - oldest->used_at >= IDLE_TIME;
        if (decisions->table.count < DECISIONS_KEPT || !(is_full || is_idle))
            break;
        drop(oldest);
    }
    struct decision *decision = xmalloc(sizeof *decision);
    *decision = (struct decision){.owner = decisions, .answered.run = take_answer};
    hash_add(&decisions->table, &decision->by_question, bytes_copy(buffer_bytes(&decisions->key)));
    return decision;
}

static enum verdict known_verdict(struct decision *decision, uint64_t session_began)
{
    touch(decision);
    if (decision->granted_for > session_began)
        return VERDICT_ALLOWED;
    bool is_refused = decision->refused_for > session_began && decision->used_at < decision->refused_until;
    return is_refused ? VERDICT_DENIED : VERDICT_UNKNOWN;
}

enum verdict decisions_check_at_once(const struct decisions *decisions, struct access_question question)
{
    const struct auth_backend *backend = decisions->source.backend;
    question.host = decisions->host;
    question.client_id = decisions->client_id;
    return backend->ops->decide ? backend->ops->decide(backend, &decisions->identity, &question) : VERDICT_UNKNOWN;
}

enum verdict decisions_check(struct decisions *decisions, struct access_question question, struct decision_time time)
{
    enum verdict verdict = decisions_check_at_once(decisions, question);
    if (verdict != VERDICT_UNKNOWN)
        return verdict;
    decisions->key.size = 0;
    access_question_encode(&question, &decisions->key);
    struct decision *decision =
        HASH_FIND(&decisions->table, buffer_bytes(&decisions->key), struct decision, by_question);
    verdict = decision ? known_verdict(decision, time.session_began) : VERDICT_UNKNOWN;
    if (verdict != VERDICT_UNKNOWN || (decision && decision->call) || decisions->pending == PENDING_MAX)
        return verdict;
    if (!decision)
        decision = add(decisions);
    question.host = decisions->host;
    question.client_id = decisions->client_id;
    decision->asked_for = time.now + 1;
    decision->call = backend_call_access(decisions->source, &decisions->identity, &question, &decision->answered);
    decisions->pending++;
    take_answer(&decision->answered);
    return known_verdict(decision, time.session_began);
}

void decisions_await(struct decisions *decisions, struct task *task)
{
    if (decisions->pending)
        list_add(&decisions->waiters, &task->link);
    else
        loop_defer(loop_of(decisions), task);
}

void decisions_describe(const struct decisions *decisions, struct buffer *out)
{
    const struct auth_backend *backend = decisions->source.backend;
    if (backend->ops->describe)
        backend->ops->describe(backend, &decisions->identity, out);
}
