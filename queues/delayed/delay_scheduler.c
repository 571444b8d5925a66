/* It takes all that is due as one batch, reads that in the order of the log, and sends it in the order of time. So the
 * further it falls behind, the more messages each read of the disk brings. */
#include "queues/delayed/delay_scheduler.h"

#include "core/base/heap.h"
#include "core/base/logger.h"
#include "core/message/delay.h"

enum {
    SLICE = 1024,
    BATCH_COUNT_MAX = 32 * 1024,
    BATCH_SIZE_MAX = 32 * 1024 * 1024,
    UNANSWERED_MAX = 64 * 1024,
    SIZE_BITS = 12,
    SIZE_UNIT = 256,
    SIZE_UNKNOWN = (1 << SIZE_BITS) - 1, /* It is too large to say, and so ends its batch. */
    /* Milliseconds. */
    NAP_MAX = 1000, /* So that it notices when the clock is set. */
    TOPOLOGY_WAIT = 50,
    RETRY_MIN = 1000,
    RETRY_MAX = 30000,
};

struct appointment {
    uint64_t due;
    uint64_t place; /* Its offset, and in the low SIZE_BITS its size. */
};

struct due_message {
    struct appointment when;
    struct message *message; /* NULL before it is read, after it is sent, or if it cannot be read. */
};

/* One for each receipt. */
struct sent_copy {
    struct appointment when;
    uint64_t target;
    uint32_t size;
    bool is_last;
};

/* A message that only some of its queues have taken. */
struct partial {
    struct hash_link by_offset;
    uint64_t offset;
    struct ranges served; /* Their ids. */
};

struct releaser {
    struct queue *queue;
    releaser_done *done;
    struct ring agenda;    /* A heap of struct appointment. */
    struct range unlisted; /* Offsets that are not yet in it. */
    struct source *source;

    struct due_message *batch;
    size_t batch_count, read_count, sent_count;

    struct publisher *publisher;
    struct ring sent;             /* Of struct sent_copy. */
    struct ring accepted;         /* Of the message whose answers are coming in: ids of the queues that took it. */
    enum publish_outcome outcome; /* The worst of those answers. */
    struct hash_table partials;

    bool stopped;
    struct task work, room, take_answers;
    struct timer alarm;
};

static struct loop *loop_of(const struct releaser *releaser)
{
    return releaser->queue->host->loop;
}

static uint64_t offset_of(struct appointment when)
{
    return when.place >> SIZE_BITS;
}

/* ---- The agenda ---- */

static void schedule(struct releaser *releaser, struct appointment when)
{
    const struct appointment *first = ring_first(&releaser->agenda);
    if (!first || when.due < first->due)
        loop_defer(loop_of(releaser), &releaser->work);
    heap_push(&releaser->agenda, &when);
}

static struct appointment appointment_of(const struct record *record)
{
    uint64_t size = MIN(record->data.size / SIZE_UNIT + 1, SIZE_UNKNOWN);
    return (struct appointment){record->notes.deadline, record->offset << SIZE_BITS | size};
}

void releaser_add(struct releaser *releaser, const struct record *record)
{
    schedule(releaser, appointment_of(record));
}

/* The longer it is overdue, the longer it waits. */
static void try_later(struct releaser *releaser, struct appointment when, uint64_t wait_min, uint64_t wait_max)
{
    uint64_t now = loop_of(releaser)->wall;
    when.due = now + MIN(MAX(now - MIN(now, when.due), wait_min), wait_max);
    schedule(releaser, when);
}

static enum log_read read_record(struct releaser *releaser, uint64_t offset, struct record *record)
{
    if (!releaser->source)
        releaser->source = source_open(releaser->queue->replica->log, &releaser->work);
    enum log_read result = releaser->source->read(releaser->source, offset, record);
    if (result == LOG_READ_END)
        result = log_reader_refuse(releaser->source->reader, offset, "is missing");
    if (result == LOG_READ_DAMAGED) {
        logger_limited(LOGGER_ERROR, "%s keeps delayed messages that it cannot read: %s",
                       releaser->queue->identity->label, releaser->source->reader->fault->text);
        source_close(&releaser->source);
    }
    return result;
}

static uint64_t end_of_span(const struct log *log, uint64_t offset)
{
    for (size_t i = 0; i < log_span_count(log); i++)
        if (log_span(log, i).offsets.end > offset)
            return log_span(log, i).offsets.end;
    return UINT64_MAX;
}

/* Like the other steps, it returns whether the next may follow at once. If not, something will wake the releaser. */
static bool list_next(struct releaser *releaser)
{
    struct replica *replica = releaser->queue->replica;
    struct range *unlisted = &releaser->unlisted;
    unlisted->first = replica->ops->next_live(replica, unlisted->first).first;
    if (unlisted->first >= unlisted->end)
        return true;
    struct record record;
    enum log_read result = read_record(releaser, unlisted->first, &record);
    if (result == LOG_READ_DAMAGED)
        unlisted->first = end_of_span(replica->log, unlisted->first);
    if (result == LOG_READ_FOUND) {
        struct appointment when = appointment_of(&record);
        heap_push(&releaser->agenda, &when);
        unlisted->first = record.offset + 1;
    }
    return result != LOG_READ_WAIT;
}

/* ---- A batch ---- */

static int by_place(const void *left, const void *right)
{
    const struct due_message *a = left, *b = right;
    return (a->when.place > b->when.place) - (a->when.place < b->when.place);
}

static int by_time(const void *left, const void *right)
{
    const struct due_message *a = left, *b = right;
    return a->when.due == b->when.due ? by_place(a, b) : a->when.due > b->when.due ? 1 : -1;
}

static void drop_batch(struct releaser *releaser)
{
    for (size_t i = releaser->sent_count; i < releaser->read_count; i++)
        message_release(releaser->batch[i].message);
    free(releaser->batch);
    releaser->batch = NULL;
    releaser->batch_count = releaser->read_count = releaser->sent_count = 0;
}

static bool take_batch(struct releaser *releaser)
{
    struct loop *loop = loop_of(releaser);
    struct buffer batch = {0};
    const struct appointment *first;
    drop_batch(releaser);
    for (size_t size = 0; (first = ring_first(&releaser->agenda)) && first->due <= loop->wall &&
                          size < BATCH_SIZE_MAX && releaser->batch_count < BATCH_COUNT_MAX;
         releaser->batch_count++) {
        uint64_t units = first->place & SIZE_UNKNOWN;
        size += units == SIZE_UNKNOWN ? BATCH_SIZE_MAX : units * SIZE_UNIT;
        buffer_add(&batch,
                   (struct bytes){(const uint8_t *)&(struct due_message){.when = *first}, sizeof(struct due_message)});
        heap_pop(&releaser->agenda);
    }
    releaser->batch = (void *)batch.data;
    if (releaser->batch) {
        qsort(releaser->batch, releaser->batch_count, sizeof *releaser->batch, by_place);
        return true;
    }
    if (first)
        timer_set(loop, &releaser->alarm, MIN(first->due - loop->wall, NAP_MAX));
    if (!first || first->due - loop->wall > NAP_MAX)
        source_close(&releaser->source);
    return false;
}

static bool read_next(struct releaser *releaser)
{
    struct due_message *next = &releaser->batch[releaser->read_count];
    struct record record;
    enum log_read result = read_record(releaser, offset_of(next->when), &record);
    if (result == LOG_READ_WAIT)
        return false;
    if (result == LOG_READ_FOUND) {
        next->message = record_to_message(record.head, record.data);
        next->when.due = record.notes.deadline;
    } else {
        try_later(releaser, next->when, RETRY_MIN, RETRY_MAX);
    }
    if (++releaser->read_count == releaser->batch_count)
        qsort(releaser->batch, releaser->batch_count, sizeof *releaser->batch, by_time);
    return true;
}

/* ---- Sending ---- */

static struct partial *find_partial(const struct releaser *releaser, uint64_t offset)
{
    return HASH_FIND(&releaser->partials, hash_key_u64(&offset), struct partial, by_offset);
}

static void free_partial(struct releaser *releaser, struct partial *partial)
{
    hash_remove(&releaser->partials, &partial->by_offset);
    ranges_free(&partial->served);
    free(partial);
}

static void finish(struct releaser *releaser, struct appointment when, uint32_t size)
{
    struct partial *partial = find_partial(releaser, offset_of(when));
    if (partial)
        free_partial(releaser, partial);
    releaser->done(releaser->queue, offset_of(when), size);
}

/* Returns false if it has gone to no queue, and that proves nothing while this node is cut off. */
static bool publish(struct releaser *releaser, struct appointment when, struct message *message,
                    const struct ring *targets)
{
    const struct partial *partial = find_partial(releaser, offset_of(when));
    uint32_t size = (uint32_t)(RECORD_HEADER_SIZE + message_data_size(message));
    struct sent_copy *last = NULL;
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = *(struct queue **)ring_at(targets, i);
        uint64_t id = target->identity->id;
        if (partial && ranges_next_absent(&partial->served, id) != id)
            continue;
        struct receipt receipt = publisher_begin(releaser->publisher);
        last = ring_push(&releaser->sent);
        *last = (struct sent_copy){when, id, size, .is_last = false};
        if (!queue_publish(target, message, receipt))
            queue_await_room(target, &releaser->room);
        receipt_answer(receipt, 1, true);
    }
    if (last)
        last->is_last = true;
    else if (queue_host_knows_topology(releaser->queue->host))
        finish(releaser, when, size);
    else
        return false;
    return true;
}

static bool send_next(struct releaser *releaser)
{
    struct due_message *next = &releaser->batch[releaser->sent_count];
    if (task_waiting(&releaser->room) || releaser->sent.count >= UNANSWERED_MAX)
        return false;
    if (!next->message) {
        releaser->sent_count++;
        return true;
    }
    struct queue_host *host = releaser->queue->host;
    struct message *message = delay_mark_over(next->message);
    const struct ring *targets = host->route_delayed(host, releaser->queue, message);
    bool is_sent = targets && publish(releaser, next->when, message, targets);
    if (is_sent) {
        message_release(next->message);
        releaser->sent_count++;
    } else {
        timer_set(host->loop, &releaser->alarm, TOPOLOGY_WAIT);
    }
    message_release(message);
    return is_sent;
}

static void keep(struct releaser *releaser, struct appointment when)
{
    if (releaser->outcome == PUBLISH_MISSED) {
        try_later(releaser, when, TOPOLOGY_WAIT, RETRY_MIN);
    } else {
        logger_limited(LOGGER_WARNING, "%s keeps a delayed message that a queue refused, and will try again",
                       releaser->queue->identity->label);
        try_later(releaser, when, RETRY_MIN, RETRY_MAX);
    }
    struct partial *partial = find_partial(releaser, offset_of(when));
    if (!partial && releaser->accepted.count) {
        partial = xcalloc(1, sizeof *partial);
        partial->offset = offset_of(when);
        hash_add(&releaser->partials, &partial->by_offset, hash_key_u64(&partial->offset));
    }
    for (size_t i = 0; partial && i < releaser->accepted.count; i++) {
        uint64_t id = *(uint64_t *)ring_at(&releaser->accepted, i);
        ranges_add(&partial->served, (struct range){id, id + 1});
    }
}

static void take_answer(struct releaser *releaser, enum publish_outcome outcome)
{
    struct sent_copy copy = *(struct sent_copy *)ring_first(&releaser->sent);
    ring_pop(&releaser->sent);
    releaser->outcome = MAX(releaser->outcome, outcome);
    if (outcome == PUBLISH_TAKEN)
        *(uint64_t *)ring_push(&releaser->accepted) = copy.target;
    if (!copy.is_last)
        return;
    if (releaser->outcome != PUBLISH_TAKEN)
        keep(releaser, copy.when);
    else
        finish(releaser, copy.when, copy.size);
    releaser->outcome = PUBLISH_TAKEN;
    releaser->accepted.count = 0;
}

/* ---- The job ---- */

static bool step(struct releaser *releaser)
{
    if (releaser->unlisted.first < releaser->unlisted.end)
        return list_next(releaser);
    if (releaser->read_count < releaser->batch_count)
        return read_next(releaser);
    return releaser->sent_count < releaser->batch_count ? send_next(releaser) : take_batch(releaser);
}

static void work(struct task *task)
{
    struct releaser *releaser = CONTAINER_OF(task, struct releaser, work);
    for (unsigned steps = 0; steps < SLICE; steps++)
        if (releaser->stopped || !step(releaser))
            return;
    loop_yield(loop_of(releaser), task);
}

static void wake(struct releaser *releaser)
{
    loop_defer(loop_of(releaser), &releaser->work);
}

static void take_answers(struct task *task)
{
    struct releaser *releaser = CONTAINER_OF(task, struct releaser, take_answers);
    uint64_t last;
    enum publish_outcome outcome;
    for (uint64_t count; (count = publisher_take_outcome(releaser->publisher, &last, &outcome));)
        while (count-- > 0)
            take_answer(releaser, outcome);
    wake(releaser);
}

static void on_room(struct task *task)
{
    wake(CONTAINER_OF(task, struct releaser, room));
}

static void on_alarm(struct timer *timer)
{
    wake(CONTAINER_OF(timer, struct releaser, alarm));
}

struct releaser *releaser_open(struct queue *queue, releaser_done *done)
{
    struct releaser *releaser = xmalloc(sizeof *releaser);
    *releaser = (struct releaser){
        .queue = queue,
        .done = done,
        .agenda = RING_OF(struct appointment),
        .unlisted = {0, queue->replica->applied.offset},
        .publisher = publisher_create(queue->host->loop, &releaser->take_answers),
        .sent = RING_OF(struct sent_copy),
        .accepted = RING_OF(uint64_t),
        .work.run = work,
        .room.run = on_room,
        .take_answers.run = take_answers,
        .alarm.fire = on_alarm,
    };
    wake(releaser);
    return releaser;
}

void releaser_stop(struct releaser *releaser)
{
    releaser->stopped = true;
}

void releaser_close(struct releaser *releaser)
{
    drop_batch(releaser);
    HASH_EACH (partial, &releaser->partials, struct partial, by_offset)
        free_partial(releaser, partial);
    hash_free(&releaser->partials);
    ring_free(&releaser->agenda);
    ring_free(&releaser->sent);
    ring_free(&releaser->accepted);
    source_close(&releaser->source);
    publisher_abandon(releaser->publisher);
    task_cancel(&releaser->work);
    task_cancel(&releaser->room);
    timer_cancel(loop_of(releaser), &releaser->alarm);
    free(releaser);
}
