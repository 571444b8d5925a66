/* A classic or quorum queue as a list of messages, each in a state. After a crash some are doubtful: the queue's count
 * tells how many of those there are, and its deliveries tell which. */
#include "unit/model/model.h"

static bool is_quorum(const struct subject *subject)
{
    return subject->spec.type == QUEUE_QUORUM;
}

static uint64_t count_of(const struct subject *subject, enum presence presence)
{
    uint64_t count = 0;
    for (size_t i = 0; i < subject->messages.count; i++)
        count += subject_message(subject, i)->presence == presence;
    return count;
}

/* ---- Deliveries ---- */

static unsigned lane_of(const struct subject *subject, const struct expected *message)
{
    uint8_t priority = message->numbered.priority;
    return is_quorum(subject) ? priority > 4 : MIN(priority, subject->max_priority);
}

/* A quorum queue sends requeued messages first, and may take its two priority levels in any order. */
static bool goes_before(const struct subject *subject, const struct expected *a, const struct expected *b)
{
    if (is_quorum(subject) && (a->return_rank || b->return_rank))
        return a->return_rank && (!b->return_rank || a->return_rank < b->return_rank);
    if (lane_of(subject, a) != lane_of(subject, b))
        return !is_quorum(subject) && lane_of(subject, a) > lane_of(subject, b);
    return a->numbered.number < b->numbered.number;
}

static void check_order(struct subject *subject, const struct expected *delivered)
{
    for (size_t i = 0; i < subject->messages.count; i++) {
        struct expected *passed = subject_message(subject, i);
        if ((passed->presence == READY || passed->presence == DOUBTFUL) && goes_before(subject, passed, delivered)) {
            REQUIRE(subject, passed->presence == DOUBTFUL);
            passed->presence = GONE;
        }
    }
}

static void check_history(struct subject *subject, struct expected *message, const struct delivery *delivery)
{
    uint64_t count = numbered_header(delivery->message, "x-delivery-count");
    REQUIRE(subject, delivery->redelivered || !message->seen);
    REQUIRE(subject, !delivery->redelivered || message->seen || message->restarted);
    if (message->count_in_doubt) {
        REQUIRE(subject, count >= message->returned && count <= message->returns);
        message->returns = message->returned = count;
    }
    REQUIRE(subject, count == message->returns);
    message->count_in_doubt = false;
    message->seen = true;
}

static void deliver(struct taker *taker, const struct delivery *delivery, struct numbered numbered)
{
    struct subject *subject = taker->subject;
    struct expected *message = subject_find(subject, numbered.number);
    REQUIRE(subject, message && (message->presence == READY || message->presence == DOUBTFUL));
    REQUIRE(subject, numbered_equal(numbered, message->numbered));
    check_order(subject, message);
    check_history(subject, message, delivery);
    if (message->presence == DOUBTFUL) {
        REQUIRE(subject, subject->doubtful_present > 0);
        subject->doubtful_present--;
    }
    /* It has come from the disk, or from a queue that delivers only what has committed. */
    message->safe |= message->restarted || is_quorum(subject);
    message->presence = taker->consumer.options.no_ack ? SETTLING : OUT;
}

/* ---- Actions ---- */

static struct claim note_outcome(struct subject *subject, uint64_t number, enum outcome outcome)
{
    struct expected *message = subject_find(subject, number);
    REQUIRE(subject, message && message->presence == OUT);
    if (outcome != OUTCOME_REQUEUE) {
        message->presence = SETTLING;
        return (struct claim){.kind = CLAIM_SETTLE, .number = number};
    }
    message->presence = READY;
    message->return_rank = ++subject->last_return_rank;
    message->returns += is_quorum(subject);
    return (struct claim){CLAIM_RETURN, number, message->returns};
}

/* Settles up to `limit` deliveries with consecutive ids, from the one held at `place`. */
static void settle_run(struct taker *taker, size_t place, size_t limit, enum outcome outcome)
{
    struct subject *subject = taker->subject;
    const struct holding *held = ring_at(&taker->held, place);
    struct settlement settlement = {.first_id = held->id, .outcome = outcome};
    struct claim claim;
    do {
        claim = note_outcome(subject, held->number, outcome);
        ring_remove(&taker->held, place, 1);
        held = place < taker->held.count ? ring_at(&taker->held, place) : NULL;
    } while (++settlement.count < limit && held && held->id == settlement.first_id + settlement.count);
    if (subject_roll(subject, 2))
        settlement.token = subject_claim(subject, claim);
    queue_settle(&taker->consumer, &settlement);
    confirm_token_answer(settlement.token, 1, true);
}

static void settle_some(struct taker *taker)
{
    static const enum outcome outcomes[] = {OUTCOME_ACK, OUTCOME_ACK, OUTCOME_ACK, OUTCOME_REJECT, OUTCOME_REQUEUE};
    struct subject *subject = taker->subject;
    /* The oldest is mostly left, so that it gets stuck in a segment that is otherwise settled. */
    size_t place = subject_roll(subject, 3) ? 1 : subject_roll(subject, taker->held.count + 1);
    size_t limit = 1 + subject_roll(subject, 30);
    if (place < taker->held.count)
        settle_run(taker, place, limit, outcomes[subject_roll(subject, LENGTH(outcomes))]);
}

static void detach(struct taker *taker)
{
    request_cancel(&taker->get.request);
    taker->getting = false;
    for (const struct holding *held; (held = ring_first(&taker->held)); ring_pop(&taker->held))
        note_outcome(taker->subject, held->number, OUTCOME_REQUEUE);
    queue_detach(&taker->consumer);
}

static void attach(struct taker *taker)
{
    static const uint16_t prefetches[] = {0, 1, 5, 40};
    struct subject *subject = taker->subject;
    struct consumer settings = {.mode = subject_roll(subject, 3) == 0 ? CONSUMER_PULL : CONSUMER_PUSH};
    settings.options.no_ack = subject_roll(subject, 6) == 0;
    if (!consumer_pulls(&settings) && !settings.options.no_ack)
        settings.options.prefetch = prefetches[subject_roll(subject, LENGTH(prefetches))];
    taker_attach(taker, settings, NO_TABLE);
}

static void get(struct taker *taker)
{
    if (taker->getting)
        return;
    taker->getting = true;
    taker->id_before_get = taker->next_id;
    queue_drain(&taker->consumer, 1, call_begin(&taker->get));
}

static void purge(struct subject *subject)
{
    if (subject->purging)
        return;
    subject->purging = true;
    queue_purge(subject->queue, call_begin(&subject->purge));
    REQUIRE(subject, subject->purge.request.count == count_of(subject, READY) + subject->doubtful_present);
    for (size_t i = 0; i < subject->messages.count; i++) {
        struct expected *message = subject_message(subject, i);
        message->purging = message->presence == READY || message->presence == DOUBTFUL;
        if (message->purging)
            message->presence = SETTLING;
    }
    subject->doubtful_present = 0;
    subject->world->coverage->purges++;
}

static void act(struct subject *subject)
{
    struct taker *taker = &subject->takers[subject_roll(subject, TAKER_COUNT)];
    size_t roll = subject_roll(subject, 100);
    if (roll < 2) {
        purge(subject);
    } else if (!taker->consumer.queue) {
        if (roll < 25)
            attach(taker);
    } else if (roll < 10) {
        detach(taker);
    } else if (consumer_pulls(&taker->consumer) && roll < 70) {
        get(taker);
    } else if (!consumer_pulls(&taker->consumer) && roll < (taker->full ? 40 : 16)) {
        taker_toggle_room(taker);
    } else {
        settle_some(taker);
    }
}

/* ---- Checks ---- */

static void note_answers(struct subject *subject)
{
    for (struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++) {
        if (!taker->getting || !taker->get.done)
            continue;
        REQUIRE(subject, !request_failed(&taker->get.request));
        REQUIRE(subject, taker->get.request.count == taker->next_id - taker->id_before_get);
        taker->getting = false;
    }
    if (!subject->purging || !subject->purge.done)
        return;
    REQUIRE(subject, !request_failed(&subject->purge.request));
    subject->purging = false;
    for (size_t i = 0; i < subject->messages.count; i++)
        if (subject_message(subject, i)->purging)
            subject_message(subject, i)->presence = GONE;
}

static void forget_gone(struct subject *subject)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < subject->messages.count; i++)
        if (subject_message(subject, i)->presence != GONE)
            *subject_message(subject, kept++) = *subject_message(subject, i);
    subject->messages.count = kept;
}

static void check_counts(struct subject *subject)
{
    note_answers(subject);
    struct queue_counts counts = queue_count(subject->queue);
    uint32_t consumers = 0;
    for (const struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++)
        consumers += taker->consumer.queue && !consumer_pulls(&taker->consumer);
    REQUIRE(subject, counts.ready == count_of(subject, READY) + subject->doubtful_present);
    REQUIRE(subject, counts.unacked == count_of(subject, OUT));
    REQUIRE(subject, counts.consumers == consumers);
}

static void rested(struct subject *subject)
{
    REQUIRE(subject, !subject->purging);
    for (const struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++)
        REQUIRE(subject, !taker->getting && (!taker_is_hungry(taker) || queue_count(subject->queue).ready == 0));
    for (size_t i = 0; i < subject->messages.count; i++) {
        struct expected *message = subject_message(subject, i);
        if (message->presence == SETTLING)
            message->presence = GONE;
        if (!message->count_in_doubt)
            message->returned = message->returns;
    }
    forget_gone(subject);
}

static enum presence presence_after_restart(const struct subject *subject, const struct expected *message)
{
    if (message->presence == GONE || (message->numbered.transient && !is_quorum(subject)))
        return GONE;
    return message->safe && (message->presence == READY || message->presence == OUT) ? READY : DOUBTFUL;
}

static void restarted(struct subject *subject)
{
    for (size_t i = 0; i < subject->messages.count; i++) {
        struct expected *message = subject_message(subject, i);
        message->presence = presence_after_restart(subject, message);
        message->restarted = message->count_in_doubt = true;
        message->purging = false;
        message->return_rank = 0;
    }
    forget_gone(subject);
    uint64_t ready = queue_count(subject->queue).ready, sure = count_of(subject, READY);
    REQUIRE(subject, ready >= sure);
    REQUIRE(subject, ready <= subject->messages.count);
    subject->doubtful_present = ready - sure;
    subject->world->coverage->doubts += subject->messages.count - sure;
}

static void drain(struct subject *subject)
{
    taker_attach(subject->takers, (struct consumer){.options.no_ack = true}, NO_TABLE);
    node_settle(&subject->world->node);
    REQUIRE(subject, count_of(subject, READY) == 0 && subject->doubtful_present == 0);
}

const struct model_kind engine_model = {act, deliver, check_counts, rested, restarted, detach, drain};
