/* rerouter.h: routes a sender's message again if one of its queues is deleted before taking it. The message goes by the
 * topology of that moment, to the queues that it has not been given to before. If it then matches none, it is treated
 * as any unroutable message. If its exchange or its permission has gone, it is refused.
 * Ownership: its sender closes it before the client. Threading: loop thread only. */
#pragma once

#include "broker/routing/outbox.h"

struct rerouter {
    struct confirm_tracker *tracker;
    struct miss_handler handler;
    struct client *client;
    void (*on_return)(void *context, const struct message *message, uint64_t number);
    void *context;

    struct ring routings; /* Of the messages that may yet be missed, by number. */
    struct ring missed;
    struct outbox outbox;
    struct task reroute, send;
};

/* `on_return` gets each mandatory message that turns out to match no queue. */
struct rerouter *rerouter_open(struct client *client, struct confirm_tracker *tracker,
                               void (*on_return)(void *context, const struct message *message, uint64_t number),
                               void *context);
/* Accepts NULL. */
void rerouter_close(struct rerouter *rerouter);

/* Remembers where a message was routed. That is needed if it may be missed, and has several queues or is mandatory. */
void rerouter_note(struct rerouter *rerouter, struct confirm_token token, const struct route *route, bool mandatory);
/* Routes the missed messages now, so that the sender's next one does not overtake them. */
void rerouter_run(struct rerouter *rerouter);

static inline void rerouter_catch_up(struct rerouter *rerouter)
{
    if (rerouter && rerouter->missed.count)
        rerouter_run(rerouter);
}
