/* A stream as the list of all that was published to it. A crash may cut that short, but not below what was confirmed
 * or read. */
#include "streams/stream_internal.h"
#include "unit/model/model.h"

/* No operation of a queue tells where retention has got to. */
static uint64_t first_offset(const struct subject *subject)
{
    return stream_of(subject->queue)->first_offset;
}

static uint64_t end_offset(const struct subject *subject)
{
    return first_offset(subject) + queue_count(subject->queue).ready;
}

static void deliver(struct taker *taker, const struct delivery *delivery, struct numbered numbered)
{
    struct subject *subject = taker->subject;
    uint64_t offset = numbered_header(delivery->message, "x-stream-offset");
    bool overtaken = offset > taker->next_offset && offset == first_offset(subject);
    REQUIRE(subject, offset == taker->next_offset || overtaken);
    REQUIRE(subject, offset < subject->messages.count);
    REQUIRE(subject, numbered_equal(numbered, subject_message(subject, offset)->numbered));
    REQUIRE(subject, !delivery->redelivered);
    subject_message(subject, offset)->safe = true;
    taker->next_offset = offset + 1;
    subject->world->coverage->overtaken += overtaken && delivery->id > 0;
}

static void attach_at(struct taker *taker, uint64_t offset, uint16_t prefetch)
{
    taker->next_offset = offset;
    taker_attach(taker, (struct consumer){.options.prefetch = prefetch},
                 TABLE(ENTRY("x-stream-offset", field_long((int64_t)offset))));
}

static void acknowledge(struct taker *taker, size_t count)
{
    if (count == 0)
        return;
    const struct holding *first = ring_first(&taker->held);
    struct settlement settlement = {.first_id = first->id, .count = count, .outcome = OUTCOME_ACK};
    ring_remove(&taker->held, 0, count);
    queue_settle(&taker->consumer, &settlement);
}

static void detach(struct taker *taker)
{
    ring_free(&taker->held);
    queue_detach(&taker->consumer);
}

static void act(struct subject *subject)
{
    struct taker *taker = &subject->takers[subject_roll(subject, TAKER_COUNT)];
    size_t roll = subject_roll(subject, 100);
    if (!taker->consumer.queue)
        attach_at(taker, subject_roll(subject, subject->messages.count + 2), 1 + roll % 20);
    else if (roll < 10)
        detach(taker);
    else if (roll < (taker->full ? 40 : 16))
        taker_toggle_room(taker);
    else
        acknowledge(taker, subject_roll(subject, taker->held.count + 1));
}

static void check_counts(struct subject *subject)
{
    struct queue_counts counts = queue_count(subject->queue);
    uint64_t end = end_offset(subject), unacked = 0, consumers = 0;
    for (const struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++) {
        unacked += taker->held.count;
        consumers += taker->consumer.queue != NULL;
    }
    REQUIRE(subject, counts.unacked == unacked && counts.consumers == consumers);
    REQUIRE(subject, first_offset(subject) == 0 || (subject->trims && counts.ready > 0));
    REQUIRE(subject, end <= subject->messages.count);
    for (uint64_t offset = end; offset < subject->messages.count; offset++)
        REQUIRE(subject, !subject_message(subject, offset)->safe);
}

static void rested(struct subject *subject)
{
    REQUIRE(subject, end_offset(subject) == subject->messages.count);
    for (const struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++)
        REQUIRE(subject, !taker_is_hungry(taker) || taker->next_offset >= subject->messages.count);
}

static void restarted(struct subject *subject)
{
    check_counts(subject);
    subject->messages.count = (uint32_t)end_offset(subject);
    for (size_t i = 0; i < subject->messages.count; i++)
        subject_message(subject, i)->safe = true;
}

static void drain(struct subject *subject)
{
    struct taker *taker = subject->takers;
    attach_at(taker, 0, UINT16_MAX);
    node_settle(&subject->world->node);
    REQUIRE(subject, taker->next_offset == subject->messages.count);
    REQUIRE(subject, taker->held.count == queue_count(subject->queue).ready);
}

const struct model_kind stream_model = {act, deliver, check_counts, rested, restarted, detach, drain};
