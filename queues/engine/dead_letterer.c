#include "queues/engine/dead_letterer.h"

#include <stdio.h>

#include "core/base/logger.h"

enum {
    BUSY_COUNT = 8192,
    SEND_SLICE = 1024,
    STUCK_MAX = 32, /* With this many refused, the rest wait their turn. */
    RETRY_DELAY = 1000,
    REROUTE_DELAY = 100, /* Milliseconds for the topology to change, or to be heard from. */
    PATIENCE = 1000,     /* Milliseconds without an answer, after which nobody waits for the targets. */
};

static const char no_exchange[] = "it has no dead-letter exchange";
static const char missing_exchange[] = "its dead-letter exchange is missing";

struct letter {
    struct item item;
    struct ranges served; /* Ids of the targets that took it in earlier attempts. */
    uint32_t awaited;     /* Targets that have yet to answer. */
    bool must_reroute;    /* This attempt proved nothing, because the topology that it used may be out of date. */
    bool must_park;       /* Its targets have refused it, and it only has to be read again. */
    const char *failure;  /* Why this attempt was not enough. */
};

struct graveyard {
    struct queue *queue;
    struct backlog *backlog;
    struct parking *parking;
    struct tally unsettled;
    struct ring waiting, sent, stuck; /* Of struct letter. */
    struct ring targets;              /* The queue id for each receipt that is out. */
    struct ring accepted;             /* Ids of the targets that have taken the first of `sent` in this attempt. */
    size_t rerouted_count;            /* Of the stuck letters, those that wait only to be routed again. */
    struct publisher *publisher;
    struct source *source;
    struct task send, room, take_answers;
    struct timer retry, patience;
    bool stalled;
};

static const struct settings *settings_of(const struct graveyard *graveyard)
{
    return graveyard->queue->identity->settings;
}

static bool is_at_least_once(const struct graveyard *graveyard)
{
    return settings_integer(settings_of(graveyard), SETTING_DEAD_LETTER_STRATEGY, DEAD_LETTER_AT_MOST_ONCE) ==
           DEAD_LETTER_AT_LEAST_ONCE;
}

static struct letter take_letter(struct ring *letters)
{
    struct letter letter = *(struct letter *)ring_first(letters);
    ring_pop(letters);
    return letter;
}

static void settle(struct graveyard *graveyard, struct letter *letter)
{
    tally_subtract(&graveyard->unsettled, tally_of(letter->item.size, false));
    ranges_free(&letter->served);
    backlog_settle(graveyard->backlog, &letter->item);
    loop_defer(graveyard->queue->host->loop, graveyard->backlog->wake);
}

static void retry_after(struct graveyard *graveyard, struct letter *letter, uint64_t delay)
{
    struct loop *loop = graveyard->queue->host->loop;
    *(struct letter *)ring_push(&graveyard->stuck) = *letter;
    if (!timer_is_set(&graveyard->retry) || graveyard->retry.due > loop->now + delay)
        timer_set(loop, &graveyard->retry, delay);
    loop_defer(loop, graveyard->backlog->wake);
}

static void keep(struct graveyard *graveyard, struct letter *letter)
{
    logger_limited(LOGGER_WARNING, "%s keeps a dead letter, and will try again: %s", graveyard->queue->identity->label,
                   letter->failure);
    retry_after(graveyard, letter, RETRY_DELAY);
}

/* Whether a letter that no target has taken would be lost to a default or to a slip, and not to a choice. */
static bool may_park(const struct graveyard *graveyard, const struct item *item, const char *failure)
{
    return (item->doom == DEATH_DELIVERY_LIMIT || failure == missing_exchange) && !is_at_least_once(graveyard) &&
           parking_is_enabled(graveyard->queue, graveyard->backlog);
}

static bool should_park(const struct graveyard *graveyard, const struct letter *letter)
{
    return letter->failure && !letter->must_reroute && ranges_count(&letter->served) == 0 &&
           may_park(graveyard, &letter->item, letter->failure);
}

static void park(struct graveyard *graveyard, struct letter *letter)
{
    struct store *store = graveyard->queue->host->store;
    parking_add(graveyard->parking, &letter->item, letter->failure);
    settle(graveyard, letter);
    if (store_congested(store))
        store_await_room(store, &graveyard->room);
}

/* A shared group's message is still in its stream, where the offset finds it. */
static void count_dropped(const struct graveyard *graveyard, const struct item *item, const char *why)
{
    char text[160];
    if (graveyard->backlog->borrowed && !item->gone) {
        snprintf(text, sizeof text, "%s; the stream still has it, at offset %ju", why, (uintmax_t)item->offset);
        why = text;
    }
    queue_count_dropped(graveyard->queue, item->doom, why);
}

static void conclude(struct graveyard *graveyard, struct letter *letter)
{
    if (letter->must_reroute) {
        graveyard->rerouted_count++;
        retry_after(graveyard, letter, REROUTE_DELAY);
        return;
    }
    if (letter->failure && !letter->item.gone && is_at_least_once(graveyard)) {
        keep(graveyard, letter);
        return;
    }
    if (letter->failure)
        count_dropped(graveyard, &letter->item, letter->failure);
    else
        queue_count_dead_lettered(graveyard->queue, letter->item.doom);
    settle(graveyard, letter);
}

static void take_answer(struct graveyard *graveyard, enum publish_outcome outcome)
{
    struct letter *letter = ring_first(&graveyard->sent);
    uint64_t target = *(uint64_t *)ring_first(&graveyard->targets);
    ring_pop(&graveyard->targets);
    if (outcome == PUBLISH_TAKEN)
        *(uint64_t *)ring_push(&graveyard->accepted) = target;
    else if (outcome == PUBLISH_MISSED)
        letter->must_reroute = true;
    else
        letter->failure = "a dead-letter target refused it";
    if (--letter->awaited > 0)
        return;
    struct letter answered = take_letter(&graveyard->sent);
    for (size_t i = 0; (answered.failure || answered.must_reroute) && i < graveyard->accepted.count; i++) {
        uint64_t id = *(uint64_t *)ring_at(&graveyard->accepted, i);
        ranges_add(&answered.served, (struct range){id, id + 1});
    }
    graveyard->accepted.count = 0;
    answered.must_park = should_park(graveyard, &answered);
    if (answered.must_park) {
        *(struct letter *)ring_push(&graveyard->waiting) = answered;
        loop_defer(graveyard->queue->host->loop, &graveyard->send);
    } else {
        conclude(graveyard, &answered);
    }
}

static void expect_answer(struct graveyard *graveyard)
{
    if (graveyard->sent.count && !graveyard->stalled && !timer_is_set(&graveyard->patience))
        timer_set(graveyard->queue->host->loop, &graveyard->patience, PATIENCE);
}

static void lose_patience(struct timer *timer)
{
    struct graveyard *graveyard = CONTAINER_OF(timer, struct graveyard, patience);
    graveyard->stalled = true;
    loop_defer(graveyard->queue->host->loop, graveyard->backlog->wake);
}

static void take_answers(struct task *task)
{
    struct graveyard *graveyard = CONTAINER_OF(task, struct graveyard, take_answers);
    uint64_t last;
    enum publish_outcome outcome;
    for (uint64_t count; (count = publisher_take_outcome(graveyard->publisher, &last, &outcome));)
        while (count-- > 0)
            take_answer(graveyard, outcome);
    graveyard->stalled = false;
    timer_cancel(graveyard->queue->host->loop, &graveyard->patience);
    expect_answer(graveyard);
}

/* A target that has no more room holds up the letters that follow. */
static void publish(struct graveyard *graveyard, struct letter *letter, struct message *message,
                    const struct ring *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = *(struct queue **)ring_at(targets, i);
        uint64_t id = target->identity->id;
        if (death_is_cycle(message, target->identity->spec.name) || ranges_next_absent(&letter->served, id) != id)
            continue;
        struct receipt receipt = publisher_begin(graveyard->publisher);
        *(uint64_t *)ring_push(&graveyard->targets) = id;
        letter->awaited++;
        if (!queue_publish(target, message, receipt))
            queue_await_room(target, &graveyard->room);
        receipt_answer(receipt, 1, true);
    }
}

/* The letter has gone to no target in this attempt. `targets` is NULL if its exchange is missing. */
static void note_unroutable(struct graveyard *graveyard, struct letter *letter, const struct ring *targets)
{
    if (!queue_host_knows_topology(graveyard->queue->host))
        letter->must_reroute = true;
    else if (ranges_count(&letter->served) == 0)
        letter->failure = !targets         ? missing_exchange
                          : targets->count ? "it is in a dead-letter cycle"
                                           : "its dead-letter exchange routes it nowhere";
}

static void attempt(struct graveyard *graveyard, struct letter *letter)
{
    struct queue *queue = graveyard->queue;
    struct death death = {
        .reason = letter->item.doom,
        .queue = queue->identity->spec.name,
        .time = queue->host->loop->wall,
        .exchange = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_EXCHANGE),
        .routing_key = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_ROUTING_KEY),
    };
    letter->failure = letter->item.gone ? "its stream no longer has it" : death.exchange.data ? NULL : no_exchange;
    if (letter->failure)
        return;
    struct message *message = death_record(letter->item.message, &death);
    if (!is_at_least_once(graveyard))
        message->flags |= MESSAGE_LAST_CHANCE;
    const struct ring *targets = queue->host->route(queue->host, queue, message);
    if (targets)
        publish(graveyard, letter, message, targets);
    if (letter->awaited == 0)
        note_unroutable(graveyard, letter, targets);
    message_release(message);
}

/* Returns false if it must wait for the disk. */
static bool send_next(struct graveyard *graveyard)
{
    struct backlog *backlog = graveyard->backlog;
    struct letter *next = ring_first(&graveyard->waiting);
    enum log_read result = backlog_fetch(backlog, &next->item, &graveyard->source, &graveyard->send);
    if (result == LOG_READ_WAIT)
        return false;
    /* It leaves the ring first, because a target may be this very queue, and add to it. */
    struct letter letter = take_letter(&graveyard->waiting);
    letter.must_reroute = false;
    if (result == LOG_READ_DAMAGED) {
        letter.must_park = false;
        letter.failure = "it cannot be read";
        keep(graveyard, &letter);
        return true;
    }
    if (!letter.must_park || !should_park(graveyard, &letter))
        attempt(graveyard, &letter);
    if (should_park(graveyard, &letter)) {
        park(graveyard, &letter);
        return true;
    }
    backlog_lend(backlog, &letter.item);
    if (letter.awaited)
        *(struct letter *)ring_push(&graveyard->sent) = letter;
    else
        conclude(graveyard, &letter);
    expect_answer(graveyard);
    return true;
}

static void send_slice(struct graveyard *graveyard)
{
    struct queue_host *host = graveyard->queue->host;
    for (unsigned sent = 0; graveyard->waiting.count && graveyard->stuck.count < STUCK_MAX; sent++) {
        if (task_waiting(&graveyard->room))
            return;
        if (sent == SEND_SLICE) {
            loop_yield(host->loop, &graveyard->send);
            return;
        }
        if (!send_next(graveyard))
            return;
    }
    source_close(&graveyard->source);
}

static void send_waiting(struct task *task)
{
    struct graveyard *graveyard = CONTAINER_OF(task, struct graveyard, send);
    send_slice(graveyard);
    parking_end_run(graveyard->parking);
}

static void on_room(struct task *task)
{
    struct graveyard *graveyard = CONTAINER_OF(task, struct graveyard, room);
    loop_defer(graveyard->queue->host->loop, &graveyard->send);
}

static void retry(struct timer *timer)
{
    struct graveyard *graveyard = CONTAINER_OF(timer, struct graveyard, retry);
    for (size_t i = graveyard->stuck.count; i > 0; i--)
        *(struct letter *)ring_insert(&graveyard->waiting, 0) = *(struct letter *)ring_at(&graveyard->stuck, i - 1);
    ring_free(&graveyard->stuck);
    graveyard->rerouted_count = 0;
    loop_defer(graveyard->queue->host->loop, &graveyard->send);
}

struct graveyard *graveyard_open(struct queue *queue, struct backlog *backlog, struct parking *parking)
{
    struct graveyard *graveyard = xmalloc(sizeof *graveyard);
    *graveyard = (struct graveyard){
        .queue = queue,
        .backlog = backlog,
        .parking = parking,
        .waiting = RING_OF(struct letter),
        .sent = RING_OF(struct letter),
        .stuck = RING_OF(struct letter),
        .targets = RING_OF(uint64_t),
        .accepted = RING_OF(uint64_t),
        .publisher = publisher_create(queue->host->loop, &graveyard->take_answers),
        .send.run = send_waiting,
        .room.run = on_room,
        .take_answers.run = take_answers,
        .retry.fire = retry,
        .patience.fire = lose_patience,
    };
    return graveyard;
}

/* Whether the letters may have to wait for long: for an answer, or until they can be routed. */
static bool is_stalled(const struct graveyard *graveyard)
{
    return graveyard->stalled || graveyard->rerouted_count > 0;
}

/* Why a letter cannot be taken in, or NULL. One that is in no log can wait only in memory. */
static const char *obstacle_to(const struct graveyard *graveyard, const struct item *item)
{
    const struct backlog *backlog = graveyard->backlog;
    if (!settings_have(settings_of(graveyard), SETTING_DEAD_LETTER_EXCHANGE) && !may_park(graveyard, item, no_exchange))
        return no_exchange;
    return !item->logged && is_stalled(graveyard) && backlog->held >= backlog->cache->budget
               ? "a dead-letter target gives no answer, and there is no memory for more to wait"
               : NULL;
}

void graveyard_add(struct graveyard *graveyard, struct item item)
{
    const char *obstacle = obstacle_to(graveyard, &item);
    if (obstacle) {
        count_dropped(graveyard, &item, obstacle);
        backlog_settle(graveyard->backlog, &item);
        return;
    }
    /* After a restart, the deadline tells by itself. */
    if (item.doom != DEATH_EXPIRED)
        backlog_log_fate(graveyard->backlog, &item, 0);
    backlog_lend(graveyard->backlog, &item);
    tally_add(&graveyard->unsettled, tally_of(item.size, false));
    *(struct letter *)ring_push(&graveyard->waiting) = (struct letter){.item = item};
    loop_defer(graveyard->queue->host->loop, &graveyard->send);
}

struct tally graveyard_tally(const struct graveyard *graveyard)
{
    return graveyard ? graveyard->unsettled : (struct tally){0};
}

bool graveyard_is_stuck(const struct graveyard *graveyard)
{
    return graveyard && graveyard->stuck.count > graveyard->rerouted_count;
}

bool graveyard_is_busy(const struct graveyard *graveyard)
{
    if (graveyard_tally(graveyard).count < BUSY_COUNT || graveyard_is_stuck(graveyard))
        return false;
    /* A target on another node may have no room or give no answer for a long time, as may a full disk. */
    const struct store *store = graveyard->queue->host->store;
    return !store_is_full(store) &&
           (!(task_waiting(&graveyard->room) || is_stalled(graveyard)) || store_is_behind(store));
}

static void forget_all(struct graveyard *graveyard, struct ring *letters)
{
    for (size_t i = 0; i < letters->count; i++) {
        struct letter *letter = ring_at(letters, i);
        ranges_free(&letter->served);
        backlog_forget(graveyard->backlog, &letter->item);
    }
    ring_free(letters);
}

void graveyard_close(struct graveyard *graveyard)
{
    if (!graveyard)
        return;
    forget_all(graveyard, &graveyard->waiting);
    forget_all(graveyard, &graveyard->sent);
    forget_all(graveyard, &graveyard->stuck);
    ring_free(&graveyard->targets);
    ring_free(&graveyard->accepted);
    publisher_abandon(graveyard->publisher);
    source_close(&graveyard->source);
    task_cancel(&graveyard->send);
    task_cancel(&graveyard->room);
    timer_cancel(graveyard->queue->host->loop, &graveyard->retry);
    timer_cancel(graveyard->queue->host->loop, &graveyard->patience);
    free(graveyard);
}
