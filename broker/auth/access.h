/* access.h: what a client may do. No check waits. Where an external back end has yet to answer, a check fails with
 * ERROR_PENDING, and so does the operation, which has then changed nothing. Its front end calls client_await_access(),
 * and tries it again. Threading: loop thread only. */
#pragma once

#include "broker/auth/client.h"

/* For what needs no permission, but only a token that has not expired. */
bool client_check_expiry(const struct client *client, struct error *err);
bool client_check_vhost(const struct client *client, struct bytes vhost, struct error *err);
bool client_check_access(const struct client *client, enum access access, enum destination_kind kind, struct bytes name,
                         struct error *err);
/* Whether some routing keys of the exchange may be closed to the client. */
bool client_has_topic_limits(const struct client *client, enum access access, const struct exchange *exchange);
bool client_check_topic(const struct client *client, enum access access, const struct exchange *exchange,
                        struct bytes key, struct error *err);
/* For an access that the client has been granted before. It asks no server, and so never gives ERROR_PENDING. */
bool client_recheck_access(const struct client *client, enum access access, enum destination_kind kind,
                           struct bytes name, struct error *err);
/* After ERROR_PENDING: runs the task when the operation is worth another try. */
void client_await_access(const struct client *client, struct task *task);

/* Whether a check of this client may give ERROR_PENDING. */
static inline bool client_may_wait(const struct client *client)
{
    return client->principal->decisions != NULL;
}
