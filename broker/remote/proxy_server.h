/* proxy_server.h: what proxy_server.c, which has the session, the publishes and the calls, shares with
 * remote_consumer.c. */
#pragma once

#include "broker/remote/remote.h"

struct proxy_server_session {
    struct list in_queue;
    struct remote_end end;
    struct remote_link *link;
    enum feature_version peer_version;
    struct queue *queue;
    struct confirm_tracker *publishes, *settlements;
    struct task confirm, confirm_settlements;
    bool congested;
    struct hash_table consumers;
    struct list calls;
};

/* proxy_server.c. The request's completion is sent as the answer to the call of that number. */
struct request *proxy_server_begin_call(struct proxy_server_session *session, uint64_t number);
void proxy_server_cancel_gets(struct proxy_server_session *session, const struct consumer *consumer);

/* remote_consumer.c. The first returns false for a malformed frame. */
bool proxy_server_receive_for_consumer(struct proxy_server_session *session, enum remote_kind kind, struct scanner *in);
/* Whether any of them consumes, and does not merely hold messages. */
bool proxy_server_has_consumers(const struct proxy_server_session *session);
void proxy_server_close_consumers(struct proxy_server_session *session);
