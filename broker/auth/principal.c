#include "broker/auth/principal.h"

#include "broker/model/state.h"
#include "core/message/table.h"

static struct principal *create(struct bytes name, struct bytes source)
{
    struct principal *principal = xmalloc(sizeof *principal);
    *principal = (struct principal){.references = 1, .name = bytes_copy(name), .source = bytes_copy(source)};
    return principal;
}

static bool is_loopback_only(const struct broker *broker, struct bytes name)
{
    const struct ring *names = broker->options.loopback_users;
    for (size_t i = 0; i < names->count; i++)
        if (bytes_equal(name, bytes_of(RING_AT(names, char *, i))))
            return true;
    return false;
}

void authenticate(struct broker *broker, const struct credentials *credentials, struct authentication *authentication)
{
    struct bytes name = credentials->name;
    struct error *err = &authentication->request.err;
    const struct user *user = user_find(broker, name);
    if (!(credentials->is_proven || user_check_password(user, credentials->password)) || !user) {
        error_format(err, ERROR_DENIED, "user '%.*s' - invalid credentials", BYTES_ARGS(name));
    } else if (!credentials->from_loopback && is_loopback_only(broker, name)) {
        error_format(err, ERROR_NOT_ALLOWED,
                     "user '%.*s' can only connect via localhost; to allow others, set loopback_users.%.*s = false",
                     BYTES_ARGS(name), BYTES_ARGS(name));
    } else {
        authentication->principal = create(name, credentials->source);
        principal_refresh(authentication->principal, user);
    }
    struct protocol_counts *counts = &broker->meters.by_protocol[credentials->protocol];
    (*(authentication->principal ? &counts->logins : &counts->refused_logins))++;
    request_complete(&authentication->request, broker->loop);
}

void authentication_end(struct authentication *authentication)
{
    request_cancel(&authentication->request);
    principal_release(authentication->principal);
    authentication->principal = NULL;
}

struct principal *principal_of_operator(void)
{
    struct principal *principal = create(BYTES("leveretctl"), BYTES("the control socket"));
    principal->is_operator = true;
    return principal;
}

struct principal *principal_of_bridge(const struct broker *broker, struct bytes user, struct bytes source)
{
    if (user.size && !user_find(broker, user))
        return NULL;
    struct principal *principal = create(user.size ? user : BYTES("rmq-internal"), source);
    if (user.size)
        principal_refresh(principal, user_find(broker, user));
    principal->is_operator = user.size == 0;
    principal->impersonates = principal->is_operator || principal_has_tag(principal, BYTES("administrator"));
    return principal;
}

struct principal *principal_hold(struct principal *principal)
{
    if (principal)
        principal->references++;
    return principal;
}

void principal_release(struct principal *principal)
{
    if (!principal || --principal->references > 0)
        return;
    bytes_free(principal->name);
    bytes_free(principal->source);
    bytes_free(principal->tags);
    bytes_free(principal->target_queue);
    free(principal);
}

void principal_refresh(struct principal *principal, const struct user *user)
{
    bytes_free(principal->tags);
    principal->tags = bytes_copy(table_string(user->description, USER_TAGS));
    principal->user_id = user->id;
}

bool principal_has_tag(const struct principal *principal, struct bytes tag)
{
    for (struct bytes rest = principal->tags; rest.size;)
        if (bytes_equal(bytes_take_word(&rest, ' '), tag))
            return true;
    return false;
}

struct user *principal_user(const struct broker *broker, const struct principal *principal)
{
    struct user *user = principal->is_operator ? NULL : user_find(broker, principal->name);
    return user && user->id == principal->user_id ? user : NULL;
}

const struct permission *principal_permission(const struct broker *broker, const struct principal *principal,
                                              struct permission_scope scope)
{
    const struct user *user = principal_user(broker, principal);
    return user ? permission_find(user, scope) : NULL;
}
