/* vhost_access.h: finds the vhosts that a user of an external back end may enter, so that a view can tell without
 * waiting. Ownership: a search lives inside its user. A zeroed one may be freed. */
#pragma once

#include "broker/auth/principal.h"

struct vhost_search {
    struct buffer names; /* Of those to ask about, each after its size as a u8. */
    size_t next;
    struct buffer allowed; /* In the same form. */
};

/* `only` may be NULL data, for all vhosts. */
void vhost_search_begin(struct vhost_search *search, const struct broker *broker, struct bytes only);
/* Returns false if it has to wait, and `wake` then runs. */
bool vhost_search_continue(struct vhost_search *search, const struct principal *principal, struct task *wake);
void vhost_search_free(struct vhost_search *search);
