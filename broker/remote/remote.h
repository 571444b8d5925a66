/* remote.h: queues that are reached through the mesh. In a cluster that is every replicated queue, wherever its leader
 * is, and every classic queue on another node. This node's handle is then a proxy, which keeps a session with a proxy
 * server at the node that serves the queue. When that node changes, the proxy opens a new session, sends again what was
 * not confirmed, and attaches its consumers again. A classic queue cannot move, so while its home node is down, its
 * proxy refuses all but persistent dead letters. It drops its consumers once that node is gone; see nodes.h.
 *
 *   frame:  u8 kind | varint queue id | varint session | the rest, by kind
 *
 * Threading: loop thread only. */
#pragma once

#include "broker/remote/fence.h"
#include "broker/remote/remote_link.h"

/* The numbers are sent. All that follows a kind is varints, unless it says otherwise. Those marked v2 need
 * FEATURE_VERSION_2. An older node ignores the numbers in brackets, and does not send them. */
enum remote_kind {
    /* About no session. */
    REMOTE_SERVES = 1, /* In place of the session, the term. */
    REMOTE_HAND_OVER,  /* In place of the session, the node that is to lead. */
    REMOTE_REPLY,      /* The vhost as a short string, and a record; see reply_queue.h. */
    REMOTE_KEEP,       /* v2. A record; see link_cache.h. */
    REMOTE_FORGET,     /* v2. The number of the first that stays. */

    /* To a proxy server. */
    REMOTE_OPEN = 16, /* The number of the first publish; the others follow on. */
    REMOTE_PUBLISH,   /* A record. */
    REMOTE_ATTACH,    /* Consumer, flags, prefetch, partition, rank, then the arguments. */
    REMOTE_ALLOW,     /* Consumer, the bytes that it may have been sent in all [, those it has taken, its window]. */
    REMOTE_GET,       /* Consumer, call. For a consumer that grants credit, as queue_await_drained(). */
    REMOTE_SETTLE,    /* Consumer, first delivery, count, outcome, whether it follows on, whether to answer. */
    REMOTE_CANCEL,    /* Consumer, the first delivery that did not reach the client. */
    REMOTE_DETACH,    /* Consumer [, whether it is evicted]. */
    REMOTE_PURGE,     /* Call. */
    REMOTE_CATCH_UP,  /* Call. */
    REMOTE_ASK,       /* Call, kind, then the question. */
    REMOTE_FENCE,     /* v2. Call, if unused, if empty. */
    REMOTE_PAUSE_TIMEOUT, /* v2. Consumer, whether it is paused. */
    REMOTE_CREDIT,        /* v2. Consumer, the deliveries that it may have been sent in all. */
    REMOTE_MODIFY,        /* v2. As REMOTE_SETTLE, and whether it is a release, then the annotations. */

    /* To a proxy. */
    REMOTE_CLOSED = 32,  /* Whether the session had been open. */
    REMOTE_CONFIRM,      /* The last publish of a run, an enum remote_outcome. */
    REMOTE_SETTLED,      /* How many more of the settlements that asked for it are durable. */
    REMOTE_ATTACHED,     /* Consumer, where it starts. */
    REMOTE_DELIVER,      /* Consumer, redelivered, remaining, offset, then a record. */
    REMOTE_DROPPED,      /* Consumer, then an error. */
    REMOTE_ANSWER,       /* Call, count, the queue's five counts, a query's answer after its u32 size, an error. */
    REMOTE_DELIVER_KEPT, /* v2. As REMOTE_DELIVER, with a number from the link's cache in place of the record. */
};

enum remote_outcome { REMOTE_REFUSED, REMOTE_TAKEN, REMOTE_MISSED /* v2 */ };

enum {
    REMOTE_PULLS = 1,
    REMOTE_NO_ACK = 2,
    REMOTE_EXCLUSIVE = 4,
    REMOTE_SHARES_PREFETCH = 8,
    REMOTE_IS_MEMBERSHIP = 16,
    REMOTE_IS_INTERNAL = 32,
    REMOTE_GRANTS_CREDIT = 64, /* v2. Its deliveries have twice the count of failures added to `redelivered`. */
};

/* Where frames of one session go. */
struct remote_end {
    struct mesh *mesh;
    uint64_t node, queue_id, session;
};

struct remote {
    struct broker *broker;
    struct mesh_service service;
    struct list links;       /* Of struct remote_link. */
    size_t sessionless_size; /* Of the publishes of the proxies that have no session. */
    uint64_t last_window_id;
};

void remote_init(struct broker *broker);
/* After all queues have been closed. */
void remote_free(struct broker *broker);
/* Some node is newly gone; see nodes.h. */
void remote_note_gone_nodes(struct broker *broker);
/* Tells all nodes if this one serves the queue, and closes its sessions if it does not. */
void remote_note_role(struct broker *broker, struct declared_queue *queue);
/* Asks the queue's leader to hand over to that node. */
void remote_hand_over(struct broker *broker, const struct declared_queue *queue, uint64_t node);

/* The rest is for the files of this module. As mesh_begin(), and the numbers follow the session. */
struct buffer *remote_begin(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count);
void remote_send(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count);
#define NUMBERS(...) (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)
/* As remote_send(), with the message's record after the numbers. */
void remote_send_message(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count,
                         const struct message *message);
struct remote_link *remote_link_to(struct broker *broker, uint64_t node);
void remote_add_error(struct buffer *out, const struct error *err);
struct error remote_scan_error(struct scanner *in);
/* Returns NULL, and fails `in`, if the record is malformed. */
struct message *remote_scan_message(struct scanner *in);

/* Bytes of deliveries that the consumers of one window may have on their way from one node. */
#define REMOTE_DELIVERY_WINDOW (2 * MIB)

/* A delivery's share of a consumer's allowance. */
static inline uint64_t remote_cost(const struct message *message)
{
    return message_data_size(message) + 64;
}

/* In proxy_server.c. The first returns false for a malformed frame. */
bool proxy_server_receive(struct broker *broker, struct declared_queue *queue, const struct peer *peer,
                          enum remote_kind kind, uint64_t session, struct scanner *in);
/* Closes the queue's sessions with that node or, for zero, with all. */
void proxy_server_close(struct declared_queue *queue, uint64_t node);
/* Closes all sessions silently. The proxies apply the deletion too, and route again what is not yet confirmed. */
void proxy_server_note_deletion(struct declared_queue *queue);

/* In proxy.c. */
struct queue *proxy_open(struct broker *broker, struct declared_queue *queue);
bool proxy_receive(struct queue *handle, uint64_t node, enum remote_kind kind, uint64_t session, struct scanner *in);
/* As fence_raise(), at the node that serves the queue. */
void proxy_fence(struct queue *handle, struct delete_conditions conditions, struct request *request);
/* The queue's leader has changed, or its node has gone down. */
void proxy_note_leader(struct queue *handle);
