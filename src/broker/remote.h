/* remote.h: queues that are reached through the mesh. In a cluster that is every replicated queue, wherever its leader
 * is, and every classic queue on another node. This node's handle is then a proxy, which keeps a session with a gateway
 * at the node that serves the queue. When that node changes, the proxy opens a new session, sends again what was not
 * confirmed, and attaches its consumers again. A classic queue cannot move, so its proxy gives up when the home node
 * goes down, on all but persistent dead letters.
 *
 *   frame:  u8 kind | varint queue id | varint session | the rest, by kind
 *
 * Threading: loop thread only. */
#pragma once

#include "broker/vhost.h"
#include "cluster/mesh.h"

/* The numbers are sent. All that follows a kind is varints, unless it says otherwise. */
enum remote_kind {
    /* About no session. */
    REMOTE_SERVES = 1, /* In place of the session, the term. */
    REMOTE_HAND_OVER,  /* In place of the session, the node that is to lead. */
    REMOTE_REPLY,      /* The vhost as a short string, and a record; see reply_queue.h. */

    /* To a gateway. */
    REMOTE_OPEN = 16, /* The number of the first publish; the others follow on. */
    REMOTE_PUBLISH,   /* A record. */
    REMOTE_ATTACH,    /* Consumer, flags, prefetch, partition, rank, then the arguments. */
    REMOTE_CREDIT,    /* Consumer, the bytes that it may have been sent in all. */
    REMOTE_GET,       /* Consumer, call. */
    REMOTE_SETTLE,    /* Consumer, first delivery, count, outcome, whether it follows on, whether to answer. */
    REMOTE_CANCEL,    /* Consumer, the first delivery that did not reach the client. */
    REMOTE_DETACH,    /* Consumer. */
    REMOTE_PURGE,     /* Call. */
    REMOTE_CATCH_UP,  /* Call. */
    REMOTE_ASK,       /* Call, kind, then the question. */

    /* To a proxy. */
    REMOTE_CLOSED = 32, /* Whether it had been open. */
    REMOTE_CONFIRM,     /* The last publish of a run, whether they were accepted. */
    REMOTE_SETTLED,     /* How many more of the settlements that asked for it are durable. */
    REMOTE_ATTACHED,    /* Consumer, where it starts. */
    REMOTE_DELIVER,     /* Consumer, redelivered, remaining, offset, then a record. */
    REMOTE_DROPPED,     /* Consumer, then an error. */
    REMOTE_ANSWER,      /* Call, count, the queue's five counts, a query's answer after its u32 size, an error. */
};

enum {
    REMOTE_POLLS = 1,
    REMOTE_NO_ACK = 2,
    REMOTE_EXCLUSIVE = 4,
    REMOTE_SHARES_PREFETCH = 8,
    REMOTE_IS_SEAT = 16,
    REMOTE_SIFTS = 32,
};

/* Where frames of one session go. */
struct remote_end {
    struct mesh *mesh;
    uint64_t node, queue_id, session;
};

struct remote {
    struct mesh_service service;
    size_t unconfirmed_size; /* In all proxies. */
    bool closed;             /* Gateways open no more sessions. */
};

void remote_init(struct broker *broker);
/* Tells all nodes if this one serves the queue, and closes its sessions if it does not. */
void remote_note_role(struct broker *broker, struct declared_queue *queue);
/* Asks the queue's leader to hand over to that node. */
void remote_hand_over(struct broker *broker, const struct declared_queue *queue, uint64_t node);

/* The rest is for the files of this module. As mesh_begin(), and the numbers follow the session. */
struct buffer *remote_begin(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count);
void remote_send(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count);
#define NUMBERS(...) (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)
void remote_add_error(struct buffer *out, const struct error *err);
struct error remote_scan_error(struct scanner *in);
/* NULL, with `in` failed, for what is no record. */
struct message *remote_scan_message(struct scanner *in);

/* A delivery's share of a consumer's credit. */
static inline uint64_t remote_cost(const struct message *message)
{
    return message_data_size(message) + 64;
}

/* In gateway.c. These two return false for a malformed frame. */
bool gateway_receive(struct broker *broker, struct declared_queue *queue, const struct peer *peer,
                     enum remote_kind kind, uint64_t session, struct scanner *in);
/* Closes the queue's sessions with that node or, for zero, with all. */
void gateway_close(struct declared_queue *queue, uint64_t node);

/* In proxy.c. */
struct queue *proxy_open(struct broker *broker, struct declared_queue *queue);
bool proxy_receive(struct queue *handle, uint64_t node, enum remote_kind kind, uint64_t session, struct scanner *in);
/* The queue's leader has changed, or its node has gone down. */
void proxy_note_leader(struct queue *handle);

static inline bool declared_queue_is_remote(const struct declared_queue *queue)
{
    return queue->handle && queue->handle != queue->local;
}
