#include "queues/graveyard.h"

#include "base/logger.h"

enum {
    BUSY_COUNT = 8192,
    SEND_SLICE = 1024,
    STUCK_MAX = 32, /* With this many refused, the rest wait their turn. */
    RETRY_DELAY = 1000,
    PATIENCE = 1000, /* Milliseconds without an answer, after which nobody waits for the targets. */
};

struct letter {
    struct item item;
    struct ranges *served; /* Ids of the targets that have it, if it had several. */
    uint32_t awaited;      /* Targets that have yet to answer. */
    const char *failure;   /* Why this attempt was not enough. */
};

struct courier {
    struct graveyard *graveyard;
    struct ring waiting, sent, stuck; /* Of struct letter. */
    struct ring targets;              /* The queue id for each receipt that is out. */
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

static void free_served(struct letter *letter)
{
    if (letter->served)
        ranges_free(letter->served);
    free(letter->served);
}

static void settle(struct graveyard *graveyard, struct letter *letter)
{
    graveyard->count--;
    graveyard->size -= letter->item.size;
    free_served(letter);
    backlog_settle(graveyard->backlog, &letter->item);
    loop_defer(graveyard->queue->host->loop, graveyard->backlog->wake);
}

static void keep(struct courier *courier, struct letter *letter)
{
    struct queue *queue = courier->graveyard->queue;
    logger_limited(LOGGER_WARNING, "%s keeps a dead letter, and will try again: %s", queue->identity->label,
                   letter->failure);
    *(struct letter *)ring_push(&courier->stuck) = *letter;
    if (!timer_is_set(&courier->retry))
        timer_set(queue->host->loop, &courier->retry, RETRY_DELAY);
    loop_defer(queue->host->loop, courier->graveyard->backlog->wake);
}

static void conclude(struct courier *courier, struct letter *letter)
{
    struct graveyard *graveyard = courier->graveyard;
    if (letter->failure && !letter->item.gone && is_at_least_once(graveyard)) {
        keep(courier, letter);
        return;
    }
    if (letter->failure)
        queue_count_dropped(graveyard->queue, letter->item.doom, letter->failure);
    else
        queue_count_dead_lettered(graveyard->queue, letter->item.doom);
    settle(graveyard, letter);
}

static void take_answer(struct courier *courier, bool accepted)
{
    struct letter *letter = ring_first(&courier->sent);
    uint64_t target = *(uint64_t *)ring_first(&courier->targets);
    ring_pop(&courier->targets);
    if (!accepted)
        letter->failure = "a dead-letter target refused it";
    else if (letter->served)
        ranges_add(letter->served, (struct range){target, target + 1});
    if (--letter->awaited > 0)
        return;
    struct letter answered = take_letter(&courier->sent);
    conclude(courier, &answered);
}

static void expect_answer(struct courier *courier)
{
    if (courier->sent.count && !courier->stalled && !timer_is_set(&courier->patience))
        timer_set(courier->graveyard->queue->host->loop, &courier->patience, PATIENCE);
}

static void lose_patience(struct timer *timer)
{
    struct courier *courier = CONTAINER_OF(timer, struct courier, patience);
    courier->stalled = true;
    loop_defer(courier->graveyard->queue->host->loop, courier->graveyard->backlog->wake);
}

static void take_answers(struct task *task)
{
    struct courier *courier = CONTAINER_OF(task, struct courier, take_answers);
    uint64_t last;
    bool accepted;
    for (uint64_t count; (count = publisher_take(courier->publisher, &last, &accepted));)
        while (count-- > 0)
            take_answer(courier, accepted);
    courier->stalled = false;
    timer_cancel(courier->graveyard->queue->host->loop, &courier->patience);
    expect_answer(courier);
}

/* A target that has no more room holds up the letters that follow. */
static void publish(struct courier *courier, struct letter *letter, struct message *message, const struct ring *targets)
{
    bool reached = false;
    if (targets->count > 1 && !letter->served && is_at_least_once(courier->graveyard))
        letter->served = xcalloc(1, sizeof *letter->served);
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = *(struct queue **)ring_at(targets, i);
        uint64_t id = target->identity->id;
        if (death_is_cycle(message, target->identity->spec.name))
            continue;
        reached = true;
        if (letter->served && ranges_next_absent(letter->served, id) != id)
            continue;
        struct receipt receipt = publisher_begin(courier->publisher);
        *(uint64_t *)ring_push(&courier->targets) = id;
        letter->awaited++;
        if (!queue_publish(target, message, receipt))
            queue_await_room(target, &courier->room);
        receipt_answer(receipt, 1, true);
    }
    if (!reached)
        letter->failure =
            targets->count ? "it is in a dead-letter cycle" : "its dead-letter exchange routes it nowhere";
}

static void attempt(struct courier *courier, struct letter *letter)
{
    struct queue *queue = courier->graveyard->queue;
    struct death death = {
        .reason = letter->item.doom,
        .queue = queue->identity->spec.name,
        .time = queue->host->loop->wall,
        .exchange = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_EXCHANGE),
        .routing_key = settings_string(queue->identity->settings, SETTING_DEAD_LETTER_ROUTING_KEY),
    };
    letter->failure = letter->item.gone     ? "its stream no longer has it"
                      : death.exchange.data ? NULL
                                            : "it no longer has a dead-letter exchange";
    if (letter->failure)
        return;
    struct message *message = death_record(letter->item.message, &death);
    if (!is_at_least_once(courier->graveyard))
        message->flags |= MESSAGE_LAST_CHANCE;
    const struct ring *targets = queue->host->route(queue->host, queue, message);
    if (targets)
        publish(courier, letter, message, targets);
    else
        letter->failure = "its dead-letter exchange is missing";
    message_release(message);
}

/* Returns false if it must wait for the disk. */
static bool send_next(struct courier *courier)
{
    struct backlog *backlog = courier->graveyard->backlog;
    struct letter *next = ring_first(&courier->waiting);
    enum log_read result = backlog_fetch(backlog, &next->item, &courier->source, &courier->send);
    if (result == LOG_READ_WAIT)
        return false;
    /* It leaves the ring first, because a target may be this very queue, and add to it. */
    struct letter letter = take_letter(&courier->waiting);
    if (result == LOG_READ_DAMAGED) {
        letter.failure = "it cannot be read";
        keep(courier, &letter);
        return true;
    }
    attempt(courier, &letter);
    backlog_lend(backlog, &letter.item);
    if (letter.awaited)
        *(struct letter *)ring_push(&courier->sent) = letter;
    else
        conclude(courier, &letter);
    expect_answer(courier);
    return true;
}

static void send_waiting(struct task *task)
{
    struct courier *courier = CONTAINER_OF(task, struct courier, send);
    struct queue_host *host = courier->graveyard->queue->host;
    for (unsigned sent = 0; courier->waiting.count && courier->stuck.count < STUCK_MAX; sent++) {
        if (task_waiting(&courier->room))
            return;
        if (sent == SEND_SLICE) {
            loop_yield(host->loop, task);
            return;
        }
        if (!send_next(courier))
            return;
    }
    source_close(&courier->source);
}

static void on_room(struct task *task)
{
    struct courier *courier = CONTAINER_OF(task, struct courier, room);
    loop_defer(courier->graveyard->queue->host->loop, &courier->send);
}

static void retry(struct timer *timer)
{
    struct courier *courier = CONTAINER_OF(timer, struct courier, retry);
    for (size_t i = courier->stuck.count; i > 0; i--)
        *(struct letter *)ring_insert(&courier->waiting, 0) = *(struct letter *)ring_at(&courier->stuck, i - 1);
    ring_free(&courier->stuck);
    loop_defer(courier->graveyard->queue->host->loop, &courier->send);
}

static struct courier *create_courier(struct graveyard *graveyard)
{
    struct courier *courier = xmalloc(sizeof *courier);
    *courier = (struct courier){
        .graveyard = graveyard,
        .waiting = RING_OF(struct letter),
        .sent = RING_OF(struct letter),
        .stuck = RING_OF(struct letter),
        .targets = RING_OF(uint64_t),
        .publisher = publisher_create(graveyard->queue->host->loop, &courier->take_answers),
        .send.run = send_waiting,
        .room.run = on_room,
        .take_answers.run = take_answers,
        .retry.fire = retry,
        .patience.fire = lose_patience,
    };
    return courier;
}

/* Why a letter cannot be taken in, or NULL. One that is in no log can wait only in memory. */
static const char *obstacle_to(const struct graveyard *graveyard, const struct item *item)
{
    const struct backlog *backlog = graveyard->backlog;
    if (!settings_have(settings_of(graveyard), SETTING_DEAD_LETTER_EXCHANGE))
        return "it has no dead-letter exchange";
    bool stalled = graveyard->courier && graveyard->courier->stalled;
    return !item->logged && stalled && backlog->held >= backlog->cache->budget
               ? "a dead-letter target gives no answer, and there is no memory for more to wait"
               : NULL;
}

void graveyard_add(struct graveyard *graveyard, struct item item)
{
    const char *obstacle = obstacle_to(graveyard, &item);
    if (obstacle) {
        queue_count_dropped(graveyard->queue, item.doom, obstacle);
        backlog_settle(graveyard->backlog, &item);
        return;
    }
    if (!graveyard->courier)
        graveyard->courier = create_courier(graveyard);
    /* After a restart, the deadline tells by itself. */
    if (item.doom != DEATH_EXPIRED)
        backlog_log_fate(graveyard->backlog, &item, 0);
    backlog_lend(graveyard->backlog, &item);
    graveyard->count++;
    graveyard->size += item.size;
    *(struct letter *)ring_push(&graveyard->courier->waiting) = (struct letter){.item = item};
    loop_defer(graveyard->queue->host->loop, &graveyard->courier->send);
}

bool graveyard_is_stuck(const struct graveyard *graveyard)
{
    return graveyard->courier && graveyard->courier->stuck.count > 0;
}

bool graveyard_is_busy(const struct graveyard *graveyard)
{
    /* A target on another node may have no room or give no answer for a long time, as may a full disk. */
    const struct store *store = graveyard->queue->host->store;
    const struct courier *courier = graveyard->courier;
    return graveyard->count >= BUSY_COUNT && !graveyard_is_stuck(graveyard) && !store_is_full(store) &&
           (!(task_waiting(&courier->room) || courier->stalled) || store_congested(store));
}

static void forget_all(struct graveyard *graveyard, struct ring *letters)
{
    for (size_t i = 0; i < letters->count; i++) {
        struct letter *letter = ring_at(letters, i);
        free_served(letter);
        backlog_forget(graveyard->backlog, &letter->item);
    }
    ring_free(letters);
}

void graveyard_close(struct graveyard *graveyard)
{
    struct courier *courier = graveyard->courier;
    if (!courier)
        return;
    forget_all(graveyard, &courier->waiting);
    forget_all(graveyard, &courier->sent);
    forget_all(graveyard, &courier->stuck);
    ring_free(&courier->targets);
    publisher_abandon(courier->publisher);
    source_close(&courier->source);
    task_cancel(&courier->send);
    task_cancel(&courier->room);
    timer_cancel(graveyard->queue->host->loop, &courier->retry);
    timer_cancel(graveyard->queue->host->loop, &courier->patience);
    free(courier);
}
