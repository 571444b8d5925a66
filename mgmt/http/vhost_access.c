#include "mgmt/http/vhost_access.h"

#include "broker/broker.h"

enum { ASKED_AHEAD = 8 };

void vhost_search_begin(struct vhost_search *search, const struct broker *broker, struct bytes only)
{
    HASH_EACH (vhost, broker_table(broker, TABLE_VHOSTS), struct vhost, by_name)
        if (!only.data || bytes_equal(only, vhost->name))
            buffer_add_short(&search->names, vhost->name);
}

static enum verdict check_next(struct scanner *in, const struct principal *principal, struct bytes *name)
{
    *name = scan_short(in);
    return decisions_check(principal->decisions, (struct access_question){ACCESS_TO_VHOST, .vhost = *name},
                           (struct decision_time){0});
}

bool vhost_search_continue(struct vhost_search *search, const struct principal *principal, struct task *wake)
{
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&search->names), search->next));
    struct bytes name;
    for (; in.rest.size; search->next = search->names.size - in.rest.size) {
        enum verdict verdict = check_next(&in, principal, &name);
        if (verdict == VERDICT_ALLOWED)
            buffer_add_short(&search->allowed, name);
        if (verdict != VERDICT_UNKNOWN)
            continue;
        for (unsigned i = 0; i < ASKED_AHEAD && in.rest.size; i++)
            check_next(&in, principal, &name);
        decisions_await(principal->decisions, wake);
        return false;
    }
    return true;
}

void vhost_search_free(struct vhost_search *search)
{
    buffer_free(&search->names);
    buffer_free(&search->allowed);
}
