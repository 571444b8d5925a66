/* proxy.h: what proxy.c, which has the session and the calls, shares with proxy_publish.c and proxy_consumer.c. */
#pragma once

#include "broker/remote/remote.h"

/* A waiting request has one of these in the low bits of `awaited`, and its number in the rest. */
enum call_kind { CALL_ATTACH, CALL_GET, CALL_PURGE, CALL_CATCH_UP, CALL_ASK, CALL_FENCE, CALL_KIND_COUNT };

struct proxy {
    struct queue queue;
    struct broker *broker;
    struct remote_end end;    /* Its node is zero while there is no session. */
    struct remote_link *link; /* NULL while there is no session. */

    struct ring unconfirmed;
    uint64_t confirmed; /* The number of the publish before those. */
    size_t unconfirmed_size;
    size_t sent_count, sent_size; /* The first of those, which were sent in this session. */
    uint64_t waiting_since;       /* Since when it has waited for the next confirm. */
    struct task send;
    struct list waiters; /* Tasks that wait for room. */

    struct list calls;        /* Of struct request. */
    uint64_t first_held_call; /* Calls from this one on wait for earlier publishes to be sent. Zero for none. */
    uint64_t last_number;     /* Of calls and consumers. */
    struct timer timeout;
    struct queue_counts counts; /* As of the last answer. */

    struct hash_table consumers;
    struct list consumer_order;
    struct ring settlements; /* Of struct confirm_token. */
};

static inline struct proxy *proxy_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct proxy, queue);
}

static inline enum call_kind call_kind_of(const struct request *request)
{
    return (enum call_kind)(request->awaited % CALL_KIND_COUNT);
}

/* proxy.c. Opens a session if there is none and there can be. Whatever is waiting is then sent. */
void proxy_connect(struct proxy *proxy);
/* Returns false, and fills `err`, if the queue's home is down, so that waiting for a session is useless. */
bool proxy_check_home(const struct proxy *proxy, struct error *err);
void proxy_call(struct proxy *proxy, enum call_kind kind, struct request *request);
void proxy_send_held_calls(struct proxy *proxy);

/* proxy_publish.c: the operations of struct queue_ops on publishes, and their part in sessions. */
void proxy_init_publishes(struct proxy *proxy);
bool proxy_publish(struct queue *queue, struct message *message, struct confirm_token token);
void proxy_await_room(struct queue *queue, struct task *task);
/* The session has changed, so all unconfirmed publishes are sent again. `link` is NULL if there is no session. */
void proxy_set_link(struct proxy *proxy, struct remote_link *link);
/* Sends what the window and the link have room for. */
void proxy_send_publishes(struct proxy *proxy);
bool proxy_take_confirm(struct proxy *proxy, struct scanner *in);
/* For a classic queue whose session has ended. */
void proxy_refuse_unconfirmed(struct proxy *proxy, const struct error *cause);
void proxy_close_publishes(struct proxy *proxy, bool deleted);

/* proxy_consumer.c: the consumers, and their part in sessions. */
bool proxy_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err);
uint64_t proxy_consumer_number(const struct consumer *consumer);
void proxy_attach_all(struct proxy *proxy);
/* The session has ended, and with it all that the consumers were sent. */
void proxy_reset_consumers(struct proxy *proxy);
void proxy_drop_consumers(struct proxy *proxy);
bool proxy_receive_for_consumer(struct proxy *proxy, enum remote_kind kind, struct scanner *in);
/* The queue has answered a CALL_GET without a delivery. */
void proxy_take_end_of_drain(struct request *request);
void proxy_answer_settlements(struct proxy *proxy, uint64_t count, bool durable);
