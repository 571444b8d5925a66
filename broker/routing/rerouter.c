#include "broker/routing/rerouter.h"

#include "broker/model/state.h"

/* The queues that a message has been given to. Messages that follow each other mostly share one list. */
struct queue_list {
    size_t references, count;
    uint64_t ids[];
};

struct routing {
    uint64_t number;
    struct queue_list *queues;
    bool mandatory;
};

struct missed_message {
    uint64_t number;
    struct message *message;
};

/* ---- Where messages went ---- */

static void release_list(struct queue_list *list)
{
    if (list && --list->references == 0)
        free(list);
}

static uint64_t id_at(const struct route *route, size_t index)
{
    return route_queue(route, index)->identity->id;
}

/* `earlier` may be NULL. */
static struct queue_list *create_list(const struct route *route, const struct queue_list *earlier)
{
    size_t count = route->queues.count + (earlier ? earlier->count : 0);
    struct queue_list *list = xmalloc(sizeof *list + count * sizeof *list->ids);
    *list = (struct queue_list){.references = 1, .count = count};
    for (size_t i = 0; i < route->queues.count; i++)
        list->ids[i] = id_at(route, i);
    if (earlier)
        memcpy(list->ids + route->queues.count, earlier->ids, earlier->count * sizeof *list->ids);
    return list;
}

static bool lists_route(const struct queue_list *list, const struct route *route)
{
    if (!list || list->count != route->queues.count)
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] != id_at(route, i))
            return false;
    return true;
}

static void forget_through(struct rerouter *rerouter, uint64_t number)
{
    for (struct routing *first; (first = ring_first(&rerouter->routings)) && first->number <= number;
         ring_pop(&rerouter->routings))
        release_list(first->queues);
}

void rerouter_note(struct rerouter *rerouter, struct confirm_token token, const struct route *route, bool mandatory)
{
    if (route->queues.count <= 1 && !mandatory)
        return;
    const struct routing *last = ring_last(&rerouter->routings);
    struct queue_list *list = last && lists_route(last->queues, route) ? last->queues : NULL;
    if (list)
        list->references++;
    else
        list = create_list(route, NULL);
    forget_through(rerouter, rerouter->tracker->reported);
    RING_PUSH(&rerouter->routings, struct routing) = (struct routing){token.number, list, mandatory};
}

/* A message that was not noted went only to the queue that it missed. */
static struct routing *routing_of(struct rerouter *rerouter, uint64_t number)
{
    struct ring *routings = &rerouter->routings;
    size_t place = ring_search(routings, offsetof(struct routing, number), number);
    if (place == routings->count || RING_AT(routings, struct routing, place).number != number)
        RING_INSERT(routings, struct routing, place) = (struct routing){.number = number};
    return ring_at(routings, place);
}

/* ---- Routing again ---- */

static void leave_out(struct route *route, const struct queue_list *served)
{
    struct ranges ids = {0};
    for (size_t i = 0; served && i < served->count; i++)
        ranges_add(&ids, (struct range){served->ids[i], served->ids[i] + 1});
    uint32_t kept = 0;
    for (size_t i = 0; i < route->queues.count; i++)
        if (ranges_next_absent(&ids, id_at(route, i)) == id_at(route, i))
            RING_AT(&route->queues, struct queue *, kept++) = route_queue(route, i);
    route->queues.count = kept;
    ranges_free(&ids);
}

static bool route_again(struct rerouter *rerouter, struct route *route, struct missed_message *missed)
{
    struct client *client = rerouter->client;
    struct error err;
    /* The cached route was reduced to the queues that the previous message still needed. */
    route->has_key = false;
    /* The grant that let the message in may be older than the session that has acted last. */
    client->session_began = 0;
    if (!client->vhost || !route_find(route, client, &missed->message, &err) ||
        (route->queues.count == 0 && !route_check_unroutable(client->broker, &err)))
        return false;
    struct routing *routing = routing_of(rerouter, missed->number);
    if (route->queues.count == 0 && routing->mandatory) {
        routing->mandatory = false;
        rerouter->on_return(rerouter->context, missed->message, missed->number);
    }
    leave_out(route, routing->queues);
    if (route->queues.count > 0) {
        struct queue_list *list = create_list(route, routing->queues);
        release_list(routing->queues);
        routing->queues = list;
    }
    return true;
}

static void send_rerouted(struct task *task)
{
    struct rerouter *rerouter = CONTAINER_OF(task, struct rerouter, send);
    outbox_send(&rerouter->outbox, rerouter->client->broker, task);
}

void rerouter_run(struct rerouter *rerouter)
{
    struct route route = ROUTE_EMPTY;
    task_cancel(&rerouter->reroute);
    forget_through(rerouter, rerouter->tracker->reported);
    for (struct missed_message *missed; (missed = ring_first(&rerouter->missed)); ring_pop(&rerouter->missed)) {
        struct confirm_token token = {rerouter->tracker, missed->number};
        if (route_again(rerouter, &route, missed))
            outbox_add(&rerouter->outbox, missed->message, &route, 0, token);
        else
            confirm_token_answer(token, 1, false);
        message_release(missed->message);
    }
    route_free(&route);
    if (!task_waiting(&rerouter->send))
        send_rerouted(&rerouter->send);
}

static void reroute(struct task *task)
{
    rerouter_run(CONTAINER_OF(task, struct rerouter, reroute));
}

/* The topology is in the middle of a change, so the routing waits for that to end. */
static void take_missed(struct miss_handler *handler, uint64_t number, struct message *message)
{
    struct rerouter *rerouter = CONTAINER_OF(handler, struct rerouter, handler);
    RING_PUSH(&rerouter->missed, struct missed_message) = (struct missed_message){number, message_hold(message)};
    loop_defer(rerouter->tracker->loop, &rerouter->reroute);
}

/* ---- Opening and closing ---- */

struct rerouter *rerouter_open(struct client *client, struct confirm_tracker *tracker,
                               void (*on_return)(void *context, const struct message *message, uint64_t number),
                               void *context)
{
    struct rerouter *rerouter = xmalloc(sizeof *rerouter);
    *rerouter = (struct rerouter){
        .tracker = tracker,
        .handler = {take_missed},
        .client = client,
        .on_return = on_return,
        .context = context,
        .routings = RING_OF(struct routing),
        .missed = RING_OF(struct missed_message),
        .reroute.run = reroute,
        .send.run = send_rerouted,
    };
    rerouter->tracker->on_miss = &rerouter->handler;
    outbox_init(&rerouter->outbox);
    return rerouter;
}

void rerouter_close(struct rerouter *rerouter)
{
    if (!rerouter)
        return;
    forget_through(rerouter, UINT64_MAX);
    for (size_t i = 0; i < rerouter->missed.count; i++)
        message_release(RING_AT(&rerouter->missed, struct missed_message, i).message);
    ring_free(&rerouter->routings);
    ring_free(&rerouter->missed);
    outbox_clear(&rerouter->outbox);
    task_cancel(&rerouter->reroute);
    task_cancel(&rerouter->send);
    rerouter->tracker->on_miss = NULL;
    free(rerouter);
}
