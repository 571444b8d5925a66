#include "queues/engine/dead_letterer.h"
#include "queues/engine/modify.h"

#include <stdio.h>

#include "core/base/logger.h"

enum {
    BUSY_COUNT = 8192,
    SEND_COST = 8,
    STUCK_MAX = 32, /* With this many dead letters refused, the rest are not tried. */
    RETRY_DELAY = 1000,
    REROUTE_DELAY = 100, /* Milliseconds for the topology to change, or to be heard from. */
    TIMEOUT = 1000,      /* Milliseconds without an answer, after which nobody waits for the targets. */
};

static const char no_exchange[] = "it has no dead-letter exchange";
static const char missing_exchange[] = "its dead-letter exchange is missing";

struct dead_letter {
    struct queue_item item;
    struct ranges taken_by; /* Ids of the targets that took it in earlier attempts. */
    uint32_t awaited;       /* Targets that have yet to answer. */
    bool must_reroute;      /* This attempt proved nothing, because the topology that it used may be out of date. */
    bool must_park;         /* Its targets have refused it, so it is read again only to be parked. */
    const char *failure;    /* Why this attempt failed, or NULL. */
};

struct dead_letterer {
    struct queue *queue;
    struct backlog *backlog;
    struct parking *parking;
    struct totals unsettled;
    struct ring waiting, sent, stuck; /* Of struct dead_letter. */
    struct ring targets;              /* The queue id for each confirm token that is out. */
    struct ring accepted;             /* Ids of the targets that have taken the first of `sent` in this attempt. */
    size_t rerouted_count;            /* Of the stuck letters, those that wait only to be routed again. */
    struct confirm_tracker *tracker;
    struct message_source *source;
    struct job send;
    struct task room, take_answers;
    struct timer retry, timeout;
    bool stalled;
};

static bool is_at_least_once(const struct dead_letterer *self)
{
    return queue_setting(self->queue, SETTING_DEAD_LETTER_STRATEGY, DEAD_LETTER_AT_MOST_ONCE) ==
           DEAD_LETTER_AT_LEAST_ONCE;
}

static struct dead_letter take_letter(struct ring *letters)
{
    struct dead_letter letter = RING_AT(letters, struct dead_letter, 0);
    ring_pop(letters);
    return letter;
}

static void settle(struct dead_letterer *self, struct dead_letter *letter)
{
    totals_subtract(&self->unsettled, totals_of(letter->item.size, false));
    ranges_free(&letter->taken_by);
    backlog_settle(self->backlog, &letter->item);
    loop_defer(self->queue->host->loop, self->backlog->wake);
}

static void retry_after(struct dead_letterer *self, struct dead_letter *letter, uint64_t delay)
{
    struct loop *loop = self->queue->host->loop;
    RING_PUSH(&self->stuck, struct dead_letter) = *letter;
    if (!timer_is_set(&self->retry) || self->retry.due > loop->now + delay)
        timer_set(loop, &self->retry, delay);
    loop_defer(loop, self->backlog->wake);
}

static void keep(struct dead_letterer *self, struct dead_letter *letter)
{
    logger_limited(LOGGER_WARNING, "%s keeps a dead letter, and will try again: %s", self->queue->identity->label,
                   letter->failure);
    retry_after(self, letter, RETRY_DELAY);
}

/* Whether dropping the message would be due to a default or a misconfiguration, and not to the user's choice. */
static bool may_park(const struct dead_letterer *self, const struct queue_item *item, const char *failure)
{
    return (item->death_reason == DEATH_DELIVERY_LIMIT || failure == missing_exchange) && !is_at_least_once(self) &&
           parking_is_enabled(self->queue, self->backlog);
}

static bool should_park(const struct dead_letterer *self, const struct dead_letter *letter)
{
    return letter->failure && !letter->must_reroute && ranges_count(&letter->taken_by) == 0 &&
           may_park(self, &letter->item, letter->failure);
}

static void park(struct dead_letterer *self, struct dead_letter *letter)
{
    struct store *store = self->queue->host->store;
    parking_add(self->parking, &letter->item, letter->failure);
    settle(self, letter);
    if (store_congested(store))
        store_await_room(store, &self->room);
}

/* A shared group's message is still in its stream, where the offset finds it. */
static void count_dropped(const struct dead_letterer *self, const struct queue_item *item, const char *why)
{
    char text[160];
    if (self->backlog->borrowed && !item->gone) {
        snprintf(text, sizeof text, "%s; the stream still has it, at offset %ju", why, (uintmax_t)item->offset);
        why = text;
    }
    queue_count_dropped(self->queue, item->death_reason, why);
}

static void conclude(struct dead_letterer *self, struct dead_letter *letter)
{
    if (letter->must_reroute) {
        self->rerouted_count++;
        retry_after(self, letter, REROUTE_DELAY);
        return;
    }
    if (letter->failure && !letter->item.gone && is_at_least_once(self)) {
        keep(self, letter);
        return;
    }
    if (letter->failure)
        count_dropped(self, &letter->item, letter->failure);
    else
        QUEUE_COUNT_LOSS(self->queue, dead_lettered[letter->item.death_reason], 1);
    settle(self, letter);
}

static void take_answer(struct dead_letterer *self, enum publish_outcome outcome)
{
    struct dead_letter *letter = ring_first(&self->sent);
    uint64_t target = RING_AT(&self->targets, uint64_t, 0);
    ring_pop(&self->targets);
    if (outcome == PUBLISH_TAKEN)
        RING_PUSH(&self->accepted, uint64_t) = target;
    else if (outcome == PUBLISH_MISSED)
        letter->must_reroute = true;
    else
        letter->failure = "a dead-letter target refused it";
    if (--letter->awaited > 0)
        return;
    struct dead_letter answered = take_letter(&self->sent);
    for (size_t i = 0; (answered.failure || answered.must_reroute) && i < self->accepted.count; i++) {
        uint64_t id = RING_AT(&self->accepted, uint64_t, i);
        ranges_add(&answered.taken_by, (struct range){id, id + 1});
    }
    self->accepted.count = 0;
    answered.must_park = should_park(self, &answered);
    if (answered.must_park) {
        RING_PUSH(&self->waiting, struct dead_letter) = answered;
        job_wake(&self->send);
    } else {
        conclude(self, &answered);
    }
}

static void expect_answer(struct dead_letterer *self)
{
    if (self->sent.count && !self->stalled && !timer_is_set(&self->timeout))
        timer_set(self->queue->host->loop, &self->timeout, TIMEOUT);
}

static void on_timeout(struct timer *timer)
{
    struct dead_letterer *self = CONTAINER_OF(timer, struct dead_letterer, timeout);
    self->stalled = true;
    loop_defer(self->queue->host->loop, self->backlog->wake);
}

static void take_answers(struct task *task)
{
    struct dead_letterer *self = CONTAINER_OF(task, struct dead_letterer, take_answers);
    for (struct confirm_run run; confirm_tracker_take(self->tracker, &run);)
        while (run.count-- > 0)
            take_answer(self, run.outcome);
    self->stalled = false;
    timer_cancel(self->queue->host->loop, &self->timeout);
    expect_answer(self);
}

/* A target that has no more room holds up the letters that follow. */
static void publish(struct dead_letterer *self, struct dead_letter *letter, struct message *message,
                    const struct ring *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = RING_AT(targets, struct queue *, i);
        uint64_t id = target->identity->id;
        if (death_is_cycle(message, target->identity->spec.name) || ranges_next_absent(&letter->taken_by, id) != id)
            continue;
        struct confirm_token token = confirm_tracker_begin(self->tracker);
        RING_PUSH(&self->targets, uint64_t) = id;
        letter->awaited++;
        if (!queue_publish(target, message, token))
            queue_await_room(target, &self->room);
        confirm_token_answer(token, 1, true);
    }
}

/* The letter has gone to no target in this attempt. `targets` is NULL if its exchange is missing. */
static void note_unroutable(struct dead_letterer *self, struct dead_letter *letter, const struct ring *targets)
{
    const char *nowhere = targets ? "its dead-letter exchange routes it nowhere" : missing_exchange;
    if (!queue_host_knows_topology(self->queue->host))
        letter->must_reroute = true;
    else if (ranges_count(&letter->taken_by) == 0)
        letter->failure = targets && targets->count ? "it is in a dead-letter cycle" : nowhere;
}

static void attempt(struct dead_letterer *self, struct dead_letter *letter)
{
    struct queue *queue = self->queue;
    struct death death = {
        .reason = letter->item.death_reason,
        .queue = queue->identity->spec.name,
        .time = queue->host->loop->wall,
        .exchange = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_EXCHANGE),
        .routing_key = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_ROUTING_KEY),
    };
    letter->failure = death.exchange.data ? NULL : no_exchange;
    if (letter->item.gone)
        letter->failure = "its stream no longer has it";
    if (letter->failure)
        return;
    struct message *modified = modify_apply(self->backlog, &letter->item), *message = death_record(modified, &death);
    message_release(modified);
    if (!is_at_least_once(self))
        message->flags |= MESSAGE_AT_MOST_ONCE;
    const struct ring *targets = queue->host->route(queue->host, queue, message);
    if (targets)
        publish(self, letter, message, targets);
    if (letter->awaited == 0)
        note_unroutable(self, letter, targets);
    message_release(message);
}

/* Returns false if the letter has yet to be read from the disk. */
static bool send_next(struct dead_letterer *self)
{
    struct backlog *backlog = self->backlog;
    struct dead_letter *next = ring_first(&self->waiting);
    enum log_read result = backlog_fetch(backlog, &next->item, &self->source, &self->send.task);
    if (result == LOG_READ_WAIT)
        return false;
    /* The letter leaves the ring first, because a target may be this very queue, and add to the ring. */
    struct dead_letter letter = take_letter(&self->waiting);
    letter.must_reroute = false;
    if (result == LOG_READ_DAMAGED) {
        letter.must_park = false;
        letter.failure = "it cannot be read";
        keep(self, &letter);
        return true;
    }
    if (!letter.must_park || !should_park(self, &letter))
        attempt(self, &letter);
    if (should_park(self, &letter)) {
        park(self, &letter);
        return true;
    }
    backlog_check_out(backlog, &letter.item);
    if (letter.awaited)
        RING_PUSH(&self->sent, struct dead_letter) = letter;
    else
        conclude(self, &letter);
    expect_answer(self);
    return true;
}

static enum job_status take_step(struct job *job)
{
    struct dead_letterer *self = CONTAINER_OF(job, struct dead_letterer, send);
    if (self->waiting.count && self->stuck.count < STUCK_MAX)
        return !task_waiting(&self->room) && send_next(self) ? JOB_AGAIN : JOB_WAIT;
    message_source_close(&self->source);
    return JOB_WAIT;
}

static void end_slice(struct job *job)
{
    parking_end_run(CONTAINER_OF(job, struct dead_letterer, send)->parking);
}

static const struct job_type send_type = {take_step, SEND_COST, end_slice};

static void on_room(struct task *task)
{
    struct dead_letterer *self = CONTAINER_OF(task, struct dead_letterer, room);
    job_wake(&self->send);
}

static void retry(struct timer *timer)
{
    struct dead_letterer *self = CONTAINER_OF(timer, struct dead_letterer, retry);
    for (size_t i = self->stuck.count; i > 0; i--)
        RING_INSERT(&self->waiting, struct dead_letter, 0) = RING_AT(&self->stuck, struct dead_letter, i - 1);
    ring_free(&self->stuck);
    self->rerouted_count = 0;
    job_wake(&self->send);
}

struct dead_letterer *dead_letterer_open(struct queue *queue, struct backlog *backlog, struct parking *parking)
{
    struct dead_letterer *self = xmalloc(sizeof *self);
    *self = (struct dead_letterer){
        .queue = queue,
        .backlog = backlog,
        .parking = parking,
        .waiting = RING_OF(struct dead_letter),
        .sent = RING_OF(struct dead_letter),
        .stuck = RING_OF(struct dead_letter),
        .targets = RING_OF(uint64_t),
        .accepted = RING_OF(uint64_t),
        .tracker = confirm_tracker_create(queue->host->loop, &self->take_answers),
        .send = job_of(queue->host->loop, &send_type),
        .room.run = on_room,
        .take_answers.run = take_answers,
        .retry.fire = retry,
        .timeout.fire = on_timeout,
    };
    return self;
}

/* Whether the letters may have to wait for long: for an answer, or until they can be routed. */
static bool is_stalled(const struct dead_letterer *self)
{
    return self->stalled || self->rerouted_count > 0;
}

/* Why the item must be dropped at once, or NULL. An item that is not logged can wait only in memory. */
static const char *reason_to_drop(const struct dead_letterer *self, const struct queue_item *item)
{
    const struct backlog *backlog = self->backlog;
    if (!settings_have(self->queue->identity->settings, SETTING_DEAD_LETTER_EXCHANGE) &&
        !may_park(self, item, no_exchange))
        return no_exchange;
    if (!item->logged && is_stalled(self) && backlog->held >= backlog->cache->budget)
        return "a dead-letter target gives no answer, and there is no memory for more to wait";
    return NULL;
}

void dead_letterer_add(struct dead_letterer *self, struct queue_item item)
{
    const char *obstacle = reason_to_drop(self, &item);
    if (obstacle) {
        count_dropped(self, &item, obstacle);
        backlog_settle(self->backlog, &item);
        return;
    }
    /* An expiry needs no record, because the deadline shows it after a restart. */
    if (item.death_reason != DEATH_EXPIRED)
        backlog_log_delivery_state(self->backlog, &item, 0);
    backlog_check_out(self->backlog, &item);
    totals_add(&self->unsettled, totals_of(item.size, false));
    RING_PUSH(&self->waiting, struct dead_letter) = (struct dead_letter){.item = item};
    job_wake(&self->send);
}

struct totals dead_letterer_totals(const struct dead_letterer *self)
{
    return self ? self->unsettled : (struct totals){0};
}

bool dead_letterer_is_stuck(const struct dead_letterer *self)
{
    return self && self->stuck.count > self->rerouted_count;
}

bool dead_letterer_is_busy(const struct dead_letterer *self)
{
    if (dead_letterer_totals(self).count < BUSY_COUNT || dead_letterer_is_stuck(self))
        return false;
    /* A target on another node may have no room or give no answer for a long time, as may a full disk. */
    const struct store *store = self->queue->host->store;
    return !store_is_full(store) && (!(task_waiting(&self->room) || is_stalled(self)) || store_is_behind(store));
}

static void forget_all(struct dead_letterer *self, struct ring *letters)
{
    for (size_t i = 0; i < letters->count; i++) {
        struct dead_letter *letter = ring_at(letters, i);
        ranges_free(&letter->taken_by);
        backlog_release(self->backlog, &letter->item);
    }
    ring_free(letters);
}

void dead_letterer_close(struct dead_letterer *self)
{
    if (!self)
        return;
    forget_all(self, &self->waiting);
    forget_all(self, &self->sent);
    forget_all(self, &self->stuck);
    ring_free(&self->targets);
    ring_free(&self->accepted);
    confirm_tracker_abandon(self->tracker);
    message_source_close(&self->source);
    task_cancel(&self->send.task);
    task_cancel(&self->room);
    timer_cancel(self->queue->host->loop, &self->retry);
    timer_cancel(self->queue->host->loop, &self->timeout);
    free(self);
}
