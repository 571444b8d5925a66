#include "broker/auth/principal.h"

#include "broker/model/state.h"

struct principal *principal_create(struct bytes name, struct bytes source)
{
    struct principal *principal = xmalloc(sizeof *principal);
    *principal = (struct principal){.references = 1, .name = bytes_copy(name), .source = bytes_copy(source)};
    return principal;
}

struct principal *principal_of_operator(void)
{
    struct principal *principal = principal_create(BYTES("leveretctl"), BYTES("the control socket"));
    principal->is_operator = true;
    return principal;
}

struct principal *principal_of_bridge(const struct broker *broker, struct bytes user, struct bytes source)
{
    if (user.size && !user_find(broker, user))
        return NULL;
    struct principal *principal = principal_create(user.size ? user : BYTES("rmq-internal"), source);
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
    bytes_free(principal->login_tags);
    bytes_free(principal->client_id);
    client_pattern_free(&principal->pattern);
    decisions_free(principal->decisions);
    free(principal);
}

void principal_set_tags(struct principal *principal, struct bytes tags)
{
    struct buffer all = {0};
    buffer_add(&all, tags);
    for (struct bytes rest = principal->login_tags; rest.size;) {
        struct bytes tag = bytes_take_word(&rest, ' ');
        if (!bytes_has_word(tags, ' ', tag))
            buffer_format(&all, "%s%.*s", all.size ? " " : "", BYTES_ARGS(tag));
    }
    bytes_free(principal->tags);
    principal->tags = bytes_copy(buffer_bytes(&all));
    buffer_free(&all);
}

void principal_refresh(struct principal *principal, const struct user *user)
{
    principal_set_tags(principal, user_tags(user));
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
    struct user *user = principal_is_internal(principal) ? user_find(broker, principal->name) : NULL;
    return user && user->id == principal->user_id ? user : NULL;
}

const struct permission *principal_permission(const struct broker *broker, const struct principal *principal,
                                              struct permission_scope scope)
{
    const struct user *user = principal_user(broker, principal);
    return user ? permission_find(user, scope) : NULL;
}
