#include "broker/auth/authentication.h"

#include <ctype.h>

#include "auth/auth_call.h"
#include "broker/auth/login_throttle.h"
#include "broker/model/state.h"

/* One link's part in a login. */
struct link_attempt {
    enum { ATTEMPT_UNTRIED, ATTEMPT_AUTHN, ATTEMPT_AUTHZ, ATTEMPT_ACCEPTED, ATTEMPT_REFUSED } state;
    struct backend_call *call;
    struct user_identity authenticated, authorized;
    uint64_t user_id; /* Of the internal user, if the link has looked one up. */
};

struct login_walk {
    struct broker *broker;
    struct authentication *authentication;
    struct credentials credentials; /* With copies of its bytes. */
    struct principal *renews;
    const struct auth_link *links;
    size_t link_count;
    struct link_attempt attempts[AUTH_LINKS_MAX];
    bool met_outage; /* A back end has failed, or has been overdue. */
    struct task wake;
    struct timer delay; /* Before the credentials are checked, or before the refusal of those that cannot be guessed. */
};

static bool looks_like_token(struct bytes text)
{
    return bytes_start_with(text, BYTES("eyJ")) && memchr(text.data, '.', text.size);
}

struct bytes loggable_user_name(struct bytes name)
{
    if (looks_like_token(name))
        return BYTES("(a token)");
    return (struct bytes){name.data, MIN(name.size, UINT8_MAX)};
}

/* ---- One link ---- */

static void refuse(struct login_walk *walk, struct link_attempt *attempt, struct auth_source source, const char *cause)
{
    struct buffer *refusals = &walk->authentication->refusals;
    attempt->state = ATTEMPT_REFUSED;
    buffer_format(refusals, "%s%s: %s", refusals->size ? "; " : "", auth_source_name(source), cause);
}

static enum verdict ask_internal(const struct login_walk *walk, const struct login_question *question,
                                 struct link_attempt *attempt, struct user_identity *identity)
{
    const struct user *user = user_find(walk->broker, question->name);
    if (!(question->is_proven || user_check_password(user, question->password)) || !user)
        return VERDICT_DENIED;
    attempt->user_id = user->id;
    *identity = (struct user_identity){bytes_copy(user->name), .tags = bytes_copy(user_tags(user))};
    return VERDICT_ALLOWED;
}

/* Returns whether the source has accepted the user. It may be called again while the attempt waits. */
static bool ask(struct login_walk *walk, struct link_attempt *attempt, struct auth_source source,
                const struct login_question *question, struct user_identity *identity)
{
    if (!source.backend) {
        if (ask_internal(walk, question, attempt, identity) == VERDICT_ALLOWED)
            return true;
        refuse(walk, attempt, source, question->is_proven ? "there is no such user" : "invalid credentials");
        return false;
    }
    if (!attempt->call)
        attempt->call = backend_call_login(source, question, &walk->wake);
    struct backend_call *call = attempt->call;
    walk->met_outage |= call->verdict == VERDICT_FAILED || call->is_overdue;
    if (call->verdict == VERDICT_UNKNOWN)
        return false;
    struct bytes name = call->call.identity.name;
    if (call->verdict != VERDICT_ALLOWED)
        refuse(walk, attempt, source, call->cause.text);
    else if (name.size == 0 || name.size > UINT8_MAX || bytes_utf8_prefix(name) != name.size)
        refuse(walk, attempt, source, "the user's name is not 1 to 255 bytes of UTF-8");
    else
        *identity = user_identity_copy(&call->call.identity);
    backend_call_release(&attempt->call);
    return attempt->state != ATTEMPT_REFUSED;
}

static bool takes_tokens(struct auth_source source)
{
    return source.backend && strcmp(source.backend->ops->name, "oauth2") == 0;
}

static bool may_try(const struct login_walk *walk, const struct auth_link *link)
{
    const struct credentials *credentials = &walk->credentials;
    if (walk->renews)
        return link == walk->renews->link;
    return takes_tokens(link->authn) || (!credentials->is_token && credentials->name.size);
}

static void advance(struct login_walk *walk, const struct auth_link *link, struct link_attempt *attempt)
{
    const struct credentials *credentials = &walk->credentials;
    struct login_question question = {credentials->name, credentials->password, credentials->is_proven,
                                      credentials->vhost, credentials->client_id};
    if (attempt->state == ATTEMPT_UNTRIED)
        attempt->state = may_try(walk, link) ? ATTEMPT_AUTHN : ATTEMPT_REFUSED;
    if (attempt->state == ATTEMPT_AUTHN && ask(walk, attempt, link->authn, &question, &attempt->authenticated))
        attempt->state = link->authz.backend == link->authn.backend ? ATTEMPT_ACCEPTED : ATTEMPT_AUTHZ;
    if (attempt->state != ATTEMPT_AUTHZ)
        return;
    question.name = attempt->authenticated.name;
    question.is_proven = true;
    /* As in RabbitMQ, the second back end gets the password too. No server is to see a token. */
    if (takes_tokens(link->authn))
        question.password = BYTES("");
    if (!ask(walk, attempt, link->authz, &question, &attempt->authorized))
        return;
    attempt->state = ATTEMPT_ACCEPTED;
    if (!bytes_equal(attempt->authorized.name, question.name))
        refuse(walk, attempt, link->authz, "it knows the user by another name");
}

/* ---- The outcome ---- */

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a && b ? MIN(a, b) : a | b;
}

/* Exclusive queues and renewals tell users apart by this number, which is the same on every node. */
static uint64_t external_user_id(struct auth_source source, const struct user_identity *identity)
{
    struct buffer key = {0};
    buffer_add_short(&key, bytes_of(auth_source_name(source)));
    buffer_add_u64(&key, identity->realm);
    buffer_add(&key, identity->name);
    uint64_t id = hash_stable(buffer_bytes(&key));
    buffer_free(&key);
    return id;
}

static struct principal *principal_from(const struct login_walk *walk, size_t index)
{
    const struct link_attempt *attempt = &walk->attempts[index];
    const struct auth_link *link = &walk->links[index];
    const struct credentials *credentials = &walk->credentials;
    struct principal *principal = principal_create(attempt->authenticated.name, credentials->source);
    bool is_split = link->authn.backend != link->authz.backend;
    principal->link = link;
    if (credentials->client_id.size)
        principal->client_id = bytes_copy(credentials->client_id);
    principal->user_id = attempt->user_id;
    principal->expires_at = earlier(attempt->authenticated.expires_at, attempt->authorized.expires_at);
    principal->login_tags = bytes_copy(is_split ? attempt->authenticated.tags : BYTES(""));
    const struct user_identity *identity = is_split ? &attempt->authorized : &attempt->authenticated;
    bool drops_tags = is_split && link->authz.backend && link->authz.backend->ops->has_no_authz_tags;
    principal_set_tags(principal, drops_tags ? BYTES("") : identity->tags);
    if (link->authz.backend)
        principal->decisions =
            decisions_create(link->authz, identity, principal->tags, credentials->host, credentials->client_id);
    if (!principal->user_id)
        principal->user_id = external_user_id(link->authn, &attempt->authenticated);
    return principal;
}

static bool are_equal_folded(struct bytes name, const char *other)
{
    for (size_t i = 0; i < name.size; i++) {
        other += strspn(other, " ");
        if (!isspace(name.data[i]) && (!*other || tolower(name.data[i]) != tolower((uint8_t)*other++)))
            return false;
    }
    return other[strspn(other, " ")] == '\0';
}

static bool is_loopback_only(const struct broker *broker, const struct principal *principal)
{
    const struct auth_backend *authn = principal->link->authn.backend;
    bool folds = authn && authn->ops->folds_names;
    RING_EACH (user, broker->options.loopback_users, char *)
        if (folds ? are_equal_folded(principal->name, *user) : bytes_equal(principal->name, bytes_of(*user)))
            return true;
    return false;
}

static bool admit(const struct login_walk *walk, const struct principal *principal, struct error *err)
{
    struct bytes name = principal->name;
    if (walk->renews && walk->renews->user_id != principal->user_id)
        return error_set(err, ERROR_CONFLICT, "the new credentials are those of user '%.*s'", BYTES_ARGS(name));
    return walk->credentials.from_loopback || !is_loopback_only(walk->broker, principal) ||
           error_set(err, ERROR_NOT_ALLOWED,
                     "user '%.*s' can only connect via localhost; to allow others, set loopback_users.%.*s = false",
                     BYTES_ARGS(name), BYTES_ARGS(name));
}

static void describe_refusal(const struct login_walk *walk, struct error *err)
{
    struct bytes name = loggable_user_name(walk->credentials.name);
    struct bytes refusals = buffer_bytes(&walk->authentication->refusals);
    bool is_plain = walk->link_count == 1 && !walk->links->authn.backend && !walk->links->authz.backend;
    if (is_plain || refusals.size == 0)
        error_format(err, ERROR_DENIED, "user '%.*s' - invalid credentials", BYTES_ARGS(name));
    else
        error_format(err, ERROR_DENIED, "user '%.*s' - invalid credentials (%.*s)", BYTES_ARGS(name),
                     BYTES_ARGS(refusals));
}

static void end_walk(struct authentication *authentication)
{
    struct login_walk *walk = authentication->walk;
    const struct credentials *credentials = &walk->credentials;
    for (size_t i = 0; i < walk->link_count; i++) {
        backend_call_release(&walk->attempts[i].call);
        user_identity_free(&walk->attempts[i].authenticated);
        user_identity_free(&walk->attempts[i].authorized);
    }
    explicit_bzero((void *)credentials->password.data, credentials->password.size);
    const struct bytes copies[] = {credentials->name, credentials->password, credentials->source,
                                   credentials->host, credentials->vhost,    credentials->client_id};
    for (size_t i = 0; i < LENGTH(copies); i++)
        bytes_free(copies[i]);
    principal_release(walk->renews);
    task_cancel(&walk->wake);
    timer_cancel(walk->broker->loop, &walk->delay);
    free(walk);
    authentication->walk = NULL;
}

static void answer(struct timer *timer)
{
    struct login_walk *walk = CONTAINER_OF(timer, struct login_walk, delay);
    request_complete(&walk->authentication->request, walk->broker->loop);
    end_walk(walk->authentication);
}

static bool can_be_guessed(const struct credentials *credentials)
{
    return !credentials->is_proven && !credentials->is_token && !looks_like_token(credentials->password);
}

static uint64_t throttle_delay(const struct login_walk *walk)
{
    return login_throttle_delay(walk->broker->login_throttle, walk->credentials.host, walk->credentials.name,
                                walk->broker->loop->now);
}

static void note_failure(const struct login_walk *walk)
{
    /* An outage or expired tokens must not slow the users of other back ends who share the address. */
    const struct credentials *credentials = &walk->credentials;
    enum throttle_scope scope =
        walk->met_outage || !can_be_guessed(credentials) ? THROTTLE_NAME : THROTTLE_NAME_AND_HOST;
    login_throttle_note_failure(&walk->broker->login_throttle, scope, credentials->host, credentials->name,
                                walk->broker->loop->now);
}

/* `accepted` is the index of a link, or their number. */
static void conclude(struct login_walk *walk, size_t accepted)
{
    struct authentication *authentication = walk->authentication;
    struct broker *broker = walk->broker;
    struct principal *principal = accepted < walk->link_count ? principal_from(walk, accepted) : NULL;
    if (!principal)
        describe_refusal(walk, &authentication->request.err);
    else if (admit(walk, principal, &authentication->request.err))
        authentication->principal = principal_hold(principal);
    principal_release(principal);
    struct protocol_counts *counts = &broker->meters.by_protocol[walk->credentials.protocol];
    (*(authentication->principal ? &counts->logins : &counts->refused_logins))++;
    /* A guess has waited already. Other refusals wait now, which slows a client that retries in a loop. */
    uint64_t delay = authentication->principal || can_be_guessed(&walk->credentials) ? 0 : throttle_delay(walk);
    if (!authentication->principal)
        note_failure(walk);
    walk->delay.fire = answer;
    task_cancel(&walk->wake);
    if (delay)
        timer_set(broker->loop, &walk->delay, delay);
    else
        answer(&walk->delay);
}

static void continue_walk(struct task *task)
{
    struct login_walk *walk = CONTAINER_OF(task, struct login_walk, wake);
    bool is_waiting = false;
    if (timer_is_set(&walk->delay))
        return;
    for (size_t i = 0; i < walk->link_count; i++) {
        struct link_attempt *attempt = &walk->attempts[i];
        advance(walk, &walk->links[i], attempt);
        if (attempt->state == ATTEMPT_ACCEPTED) {
            conclude(walk, i);
            return;
        }
        if (attempt->call && !attempt->call->is_overdue)
            return;
        is_waiting |= attempt->call != NULL;
    }
    if (!is_waiting)
        conclude(walk, walk->link_count);
}

static void begin_walk(struct timer *timer)
{
    continue_walk(&CONTAINER_OF(timer, struct login_walk, delay)->wake);
}

void authenticate(struct broker *broker, const struct credentials *credentials, struct authentication *authentication)
{
    static const struct auth_link internal;
    const struct auth_chain *chain = broker->options.auth;
    struct login_walk *walk = authentication->walk = xmalloc(sizeof *walk);
    *walk = (struct login_walk){.broker = broker,
                                .authentication = authentication,
                                .credentials = *credentials,
                                .renews = principal_hold((struct principal *)credentials->renews),
                                .links = chain ? chain->links : &internal,
                                .link_count = chain ? chain->link_count : 1,
                                .wake.run = continue_walk,
                                .delay.fire = begin_walk};
    struct credentials *copy = &walk->credentials;
    struct bytes *fields[] = {&copy->name, &copy->password, &copy->source, &copy->host, &copy->vhost, &copy->client_id};
    for (size_t i = 0; i < LENGTH(fields); i++)
        *fields[i] = bytes_copy(*fields[i]);
    /* A correct password waits too, or else a client could take silence for a refusal, and try the next at once. */
    uint64_t delay = can_be_guessed(credentials) ? throttle_delay(walk) : 0;
    if (delay)
        timer_set(broker->loop, &walk->delay, delay);
    else
        begin_walk(&walk->delay);
}

void authentication_end(struct authentication *authentication)
{
    const struct login_walk *walk = authentication->walk;
    /* A client that leaves while a back end is being asked has learnt that no earlier link or cache accepts it. */
    if (walk && !timer_is_set(&walk->delay) && can_be_guessed(&walk->credentials))
        note_failure(walk);
    if (walk)
        end_walk(authentication);
    request_cancel(&authentication->request);
    principal_release(authentication->principal);
    buffer_free(&authentication->refusals);
    authentication->principal = NULL;
    authentication->request.err.code = ERROR_NONE;
}
