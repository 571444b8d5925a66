/* What the models of all queue types share: the life of a queue, publishing, confirm tokens and consumers. */
#include <inttypes.h>
#include <stdio.h>

#include "unit/model/model.h"

void subject_fail(const struct subject *subject, const char *file, int line, const char *condition)
{
    cr_assert_fail("seed %" PRIu64 ", step %" PRIu64 ", %.*s queue %s: %s:%d: not true: %s", subject->world->seed,
                   subject->world->step, BYTES_ARGS(queue_type_name(subject->spec.type)), subject->name, file, line,
                   condition);
    abort();
}

struct expected *subject_message(const struct subject *subject, size_t place)
{
    return ring_at(&subject->messages, place);
}

struct expected *subject_find(const struct subject *subject, uint64_t number)
{
    size_t place = ring_search(&subject->messages, 0, number);
    struct expected *found = place < subject->messages.count ? subject_message(subject, place) : NULL;
    return found && found->numbered.number == number ? found : NULL;
}

/* ---- Confirm tokens ---- */

static void honour(struct subject *subject, const struct claim *claim)
{
    struct expected *message = subject_find(subject, claim->number);
    if (!message)
        return;
    if (claim->kind == CLAIM_PUBLISH)
        message->safe = true;
    else if (claim->kind == CLAIM_SETTLE)
        message->presence = GONE;
    else
        message->returned = MAX(message->returned, claim->returns);
}

static void take_outcomes(struct task *task)
{
    struct subject *subject = CONTAINER_OF(task, struct subject, outcomes);
    bool accepted;
    for (uint64_t count, last;
         !subject->world->crashed && (count = take_confirm_run(subject->tracker, &last, &accepted));) {
        REQUIRE(subject, accepted);
        for (; count > 0; count--, ring_pop(&subject->claims))
            honour(subject, ring_first(&subject->claims));
    }
}

struct confirm_token subject_claim(struct subject *subject, struct claim claim)
{
    RING_PUSH(&subject->claims, struct claim) = claim;
    return confirm_tracker_begin(subject->tracker);
}

/* ---- Consumers ---- */

static struct taker *taker_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct taker, consumer);
}

static bool has_room(struct consumer *consumer)
{
    return !taker_of(consumer)->full;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct taker *taker = taker_of(consumer);
    struct subject *subject = taker->subject;
    struct numbered numbered;
    if (subject->world->crashed)
        return;
    REQUIRE(subject, numbered_read(delivery->message, &numbered));
    REQUIRE(subject, delivery->id == taker->next_id);
    REQUIRE(subject, consumer_pulls(consumer) ? taker->getting : taker_is_hungry(taker));
    taker->next_id++;
    subject->kind->deliver(taker, delivery, numbered);
    if (!consumer->options.no_ack)
        RING_PUSH(&taker->held, struct holding) = (struct holding){delivery->id, numbered.number};
    subject->world->coverage->delivered++;
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct subject *subject = taker_of(consumer)->subject;
    if (cause)
        subject_fail(subject, __FILE__, __LINE__, cause->text);
    REQUIRE(subject, subject->world->crashed || subject->stage == DELETING);
}

void taker_attach(struct taker *taker, struct consumer settings, struct bytes arguments)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    struct error err;
    taker->consumer = settings;
    taker->consumer.ops = &ops;
    taker->next_id = 0;
    taker->full = false;
    if (!queue_attach(taker->subject->queue, &taker->consumer, arguments, &err))
        subject_fail(taker->subject, __FILE__, __LINE__, err.text);
    if (!consumer_pulls(&settings))
        queue_resume(&taker->consumer);
}

void taker_toggle_room(struct taker *taker)
{
    taker->full = !taker->full;
    if (!taker->full)
        queue_resume(&taker->consumer);
}

bool taker_is_hungry(const struct taker *taker)
{
    const struct consumer *consumer = &taker->consumer;
    return consumer->queue && !consumer_pulls(consumer) && !taker->full &&
           (consumer->options.prefetch == 0 || taker->held.count < consumer->options.prefetch);
}

/* ---- The life of a queue ---- */

/* Forgets all that a client of the queue had under way. */
static void reset_clients(struct subject *subject)
{
    for (struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++) {
        request_cancel(&taker->get.request);
        ring_free(&taker->held);
        *taker = (struct taker){.subject = subject, .held = RING_OF(struct holding)};
    }
    request_cancel(&subject->purge.request);
    subject->purging = false;
    ring_free(&subject->claims);
    if (subject->tracker)
        confirm_tracker_abandon(subject->tracker);
    subject->tracker = confirm_tracker_create(&subject->world->node.loop, &subject->outcomes);
}

static void become_absent(struct subject *subject)
{
    reset_clients(subject);
    ring_free(&subject->messages);
    subject->doubtful_present = subject->id = 0;
    subject->queue = NULL;
    subject->stage = ABSENT;
}

static void become_present(struct subject *subject)
{
    struct world *world = subject->world;
    subject->queue = node_queue(&world->node, subject->name);
    REQUIRE(subject, subject->queue != NULL);
    uint64_t id = subject->queue->identity->id;
    REQUIRE(subject, subject->id ? id == subject->id : id > subject->id_floor);
    world->last_queue_id = MAX(world->last_queue_id, id);
    subject->id = id;
    subject->stage = PRESENT;
}

void subject_init(struct subject *subject, struct world *world, unsigned number)
{
    *subject = (struct subject){
        .world = world,
        .messages = RING_OF(struct expected),
        .claims = RING_OF(struct claim),
        .outcomes.run = take_outcomes,
    };
    snprintf(subject->name, sizeof subject->name, "q%u", number);
    become_absent(subject);
}

void subject_free(struct subject *subject)
{
    become_absent(subject);
    confirm_tracker_abandon(subject->tracker);
}

static struct bytes choose_arguments(struct subject *subject, enum queue_type type)
{
    int64_t segment_size = (int64_t)subject->world->node.segment_size;
    struct table_entry segments = ENTRY("x-stream-max-segment-size-bytes", field_long(segment_size));
    subject->max_priority = type == QUEUE_CLASSIC && subject_roll(subject, 3) == 0 ? 3 : 0;
    subject->trims = type == QUEUE_STREAM && subject_roll(subject, 2) == 0;
    if (subject->trims)
        return TABLE(segments, ENTRY("x-max-length-bytes", field_long(2 * segment_size)));
    if (type == QUEUE_STREAM)
        return TABLE(segments);
    return subject->max_priority ? TABLE(ENTRY("x-max-priority", field_int(subject->max_priority))) : NO_TABLE;
}

static void declare(struct subject *subject)
{
    static const enum queue_type types[] = {QUEUE_CLASSIC, QUEUE_CLASSIC, QUEUE_QUORUM, QUEUE_STREAM};
    enum queue_type type = types[subject_roll(subject, LENGTH(types))];
    struct name name;
    subject->kind = type == QUEUE_STREAM ? &stream_model : &engine_model;
    subject->spec = queue_spec_of(subject->name, type, choose_arguments(subject, type));
    subject->spec.durable = type != QUEUE_CLASSIC || subject_roll(subject, 4) > 0;
    subject->id_floor = subject->world->last_queue_id;
    subject->stage = DECLARING;
    REQUIRE(subject,
            broker_declare_queue(&subject->world->node.guest, subject->spec, &name, call_begin(&subject->change)));
}

static void delete_queue(struct subject *subject)
{
    subject->stage = DELETING;
    subject->world->coverage->deletions++;
    REQUIRE(subject, broker_delete_queue(&subject->world->node.guest, subject->spec.name, (struct delete_conditions){0},
                                         call_begin(&subject->change)));
}

static void publish(struct subject *subject, bool mostly_transient)
{
    struct world *world = subject->world;
    struct numbered numbered = {.number = ++world->last_number, .size = NUMBERED_SIZE_MIN};
    numbered.size += subject_roll(subject, subject_roll(subject, 4) ? world->size_max / 8 : world->size_max);
    numbered.priority = subject_roll(subject, 3) ? 0 : subject_roll(subject, 7);
    numbered.transient = (subject_roll(subject, 8) == 0) != mostly_transient;
    RING_PUSH(&subject->messages, struct expected) = (struct expected){.numbered = numbered};

    struct message *message = numbered_create(numbered);
    struct confirm_token token =
        subject_claim(subject, (struct claim){.kind = CLAIM_PUBLISH, .number = numbered.number});
    queue_publish(subject->queue, message, token);
    confirm_token_answer(token, 1, true);
    message_release(message);
    world->coverage->published++;
}

void subject_act(struct subject *subject)
{
    size_t roll = subject_roll(subject, 200);
    if (subject->stage == ABSENT)
        declare(subject);
    if (subject->stage != PRESENT)
        return;
    if (roll == 0) {
        delete_queue(subject);
    } else if (roll < 60) {
        for (size_t count = roll % 4 ? 1 : 1 + subject_roll(subject, 24); count > 0; count--)
            publish(subject, roll % 3 == 0);
    } else {
        subject->kind->act(subject);
    }
}

void subject_observe(struct subject *subject)
{
    if (subject->change.done) {
        REQUIRE(subject, !request_failed(&subject->change.request));
        subject->change.done = false;
        (subject->stage == DECLARING ? become_present : become_absent)(subject);
    }
    if (subject->stage == PRESENT)
        subject->kind->check_counts(subject);
}

void subject_rested(struct subject *subject)
{
    subject_observe(subject);
    REQUIRE(subject, subject->stage == PRESENT || subject->stage == ABSENT);
    REQUIRE(subject, subject->claims.count == 0);
    if (subject->stage == PRESENT)
        subject->kind->rested(subject);
}

void subject_leave(struct subject *subject)
{
    for (struct taker *taker = subject->takers; taker < subject->takers + TAKER_COUNT; taker++)
        if (taker->consumer.queue)
            subject->kind->detach(taker);
}

void subject_restarted(struct subject *subject)
{
    bool exists = node_queue(&subject->world->node, subject->name) != NULL;
    if (subject->stage == ABSENT || !subject->spec.durable)
        REQUIRE(subject, !exists);
    else if (subject->stage == PRESENT)
        REQUIRE(subject, exists);
    subject->change.done = false;
    if (!exists) {
        become_absent(subject);
        return;
    }
    reset_clients(subject);
    become_present(subject);
    subject->kind->restarted(subject);
}
