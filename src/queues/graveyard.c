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

struct graveyard {
    struct queue *queue;
    struct backlog *backlog;
    struct tally unsettled;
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
    tally_subtract(&graveyard->unsettled, tally_of(letter->item.size, false));
    free_served(letter);
    backlog_settle(graveyard->backlog, &letter->item);
    loop_defer(graveyard->queue->host->loop, graveyard->backlog->wake);
}

static void keep(struct graveyard *graveyard, struct letter *letter)
{
    struct queue *queue = graveyard->queue;
    logger_limited(LOGGER_WARNING, "%s keeps a dead letter, and will try again: %s", queue->identity->label,
                   letter->failure);
    *(struct letter *)ring_push(&graveyard->stuck) = *letter;
    if (!timer_is_set(&graveyard->retry))
        timer_set(queue->host->loop, &graveyard->retry, RETRY_DELAY);
    loop_defer(queue->host->loop, graveyard->backlog->wake);
}

static void conclude(struct graveyard *graveyard, struct letter *letter)
{
    if (letter->failure && !letter->item.gone && is_at_least_once(graveyard)) {
        keep(graveyard, letter);
        return;
    }
    if (letter->failure)
        queue_count_dropped(graveyard->queue, letter->item.doom, letter->failure);
    else
        queue_count_dead_lettered(graveyard->queue, letter->item.doom);
    settle(graveyard, letter);
}

static void take_answer(struct graveyard *graveyard, bool accepted)
{
    struct letter *letter = ring_first(&graveyard->sent);
    uint64_t target = *(uint64_t *)ring_first(&graveyard->targets);
    ring_pop(&graveyard->targets);
    if (!accepted)
        letter->failure = "a dead-letter target refused it";
    else if (letter->served)
        ranges_add(letter->served, (struct range){target, target + 1});
    if (--letter->awaited > 0)
        return;
    struct letter answered = take_letter(&graveyard->sent);
    conclude(graveyard, &answered);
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
    bool accepted;
    for (uint64_t count; (count = publisher_take(graveyard->publisher, &last, &accepted));)
        while (count-- > 0)
            take_answer(graveyard, accepted);
    graveyard->stalled = false;
    timer_cancel(graveyard->queue->host->loop, &graveyard->patience);
    expect_answer(graveyard);
}

/* A target that has no more room holds up the letters that follow. */
static void publish(struct graveyard *graveyard, struct letter *letter, struct message *message,
                    const struct ring *targets)
{
    bool reached = false;
    if (targets->count > 1 && !letter->served && is_at_least_once(graveyard))
        letter->served = xcalloc(1, sizeof *letter->served);
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = *(struct queue **)ring_at(targets, i);
        uint64_t id = target->identity->id;
        if (death_is_cycle(message, target->identity->spec.name))
            continue;
        reached = true;
        if (letter->served && ranges_next_absent(letter->served, id) != id)
            continue;
        struct receipt receipt = publisher_begin(graveyard->publisher);
        *(uint64_t *)ring_push(&graveyard->targets) = id;
        letter->awaited++;
        if (!queue_publish(target, message, receipt))
            queue_await_room(target, &graveyard->room);
        receipt_answer(receipt, 1, true);
    }
    if (!reached)
        letter->failure =
            targets->count ? "it is in a dead-letter cycle" : "its dead-letter exchange routes it nowhere";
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
    letter->failure = letter->item.gone     ? "its stream no longer has it"
                      : death.exchange.data ? NULL
                                            : "it no longer has a dead-letter exchange";
    if (letter->failure)
        return;
    struct message *message = death_record(letter->item.message, &death);
    if (!is_at_least_once(graveyard))
        message->flags |= MESSAGE_LAST_CHANCE;
    const struct ring *targets = queue->host->route(queue->host, queue, message);
    if (targets)
        publish(graveyard, letter, message, targets);
    else
        letter->failure = "its dead-letter exchange is missing";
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
    if (result == LOG_READ_DAMAGED) {
        letter.failure = "it cannot be read";
        keep(graveyard, &letter);
        return true;
    }
    attempt(graveyard, &letter);
    backlog_lend(backlog, &letter.item);
    if (letter.awaited)
        *(struct letter *)ring_push(&graveyard->sent) = letter;
    else
        conclude(graveyard, &letter);
    expect_answer(graveyard);
    return true;
}

static void send_waiting(struct task *task)
{
    struct graveyard *graveyard = CONTAINER_OF(task, struct graveyard, send);
    struct queue_host *host = graveyard->queue->host;
    for (unsigned sent = 0; graveyard->waiting.count && graveyard->stuck.count < STUCK_MAX; sent++) {
        if (task_waiting(&graveyard->room))
            return;
        if (sent == SEND_SLICE) {
            loop_yield(host->loop, task);
            return;
        }
        if (!send_next(graveyard))
            return;
    }
    source_close(&graveyard->source);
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
    loop_defer(graveyard->queue->host->loop, &graveyard->send);
}

struct graveyard *graveyard_open(struct queue *queue, struct backlog *backlog)
{
    struct graveyard *graveyard = xmalloc(sizeof *graveyard);
    *graveyard = (struct graveyard){
        .queue = queue,
        .backlog = backlog,
        .waiting = RING_OF(struct letter),
        .sent = RING_OF(struct letter),
        .stuck = RING_OF(struct letter),
        .targets = RING_OF(uint64_t),
        .publisher = publisher_create(queue->host->loop, &graveyard->take_answers),
        .send.run = send_waiting,
        .room.run = on_room,
        .take_answers.run = take_answers,
        .retry.fire = retry,
        .patience.fire = lose_patience,
    };
    return graveyard;
}

/* Why a letter cannot be taken in, or NULL. One that is in no log can wait only in memory. */
static const char *obstacle_to(const struct graveyard *graveyard, const struct item *item)
{
    const struct backlog *backlog = graveyard->backlog;
    if (!settings_have(settings_of(graveyard), SETTING_DEAD_LETTER_EXCHANGE))
        return "it has no dead-letter exchange";
    return !item->logged && graveyard->stalled && backlog->held >= backlog->cache->budget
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
    return graveyard && graveyard->stuck.count > 0;
}

bool graveyard_is_busy(const struct graveyard *graveyard)
{
    if (graveyard_tally(graveyard).count < BUSY_COUNT || graveyard_is_stuck(graveyard))
        return false;
    /* A target on another node may have no room or give no answer for a long time, as may a full disk. */
    const struct store *store = graveyard->queue->host->store;
    return !store_is_full(store) && (!(task_waiting(&graveyard->room) || graveyard->stalled) || store_is_behind(store));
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
    if (!graveyard)
        return;
    forget_all(graveyard, &graveyard->waiting);
    forget_all(graveyard, &graveyard->sent);
    forget_all(graveyard, &graveyard->stuck);
    ring_free(&graveyard->targets);
    publisher_abandon(graveyard->publisher);
    source_close(&graveyard->source);
    task_cancel(&graveyard->send);
    task_cancel(&graveyard->room);
    timer_cancel(graveyard->queue->host->loop, &graveyard->retry);
    timer_cancel(graveyard->queue->host->loop, &graveyard->patience);
    free(graveyard);
}
