/* The scheduler takes all due messages as one batch, reads them in log order, and sends them in order of due time. So
 * the further it falls behind, the more messages each disk read brings. */
#include "queues/delayed/delay_scheduler.h"

#include "core/base/heap.h"
#include "core/base/job.h"
#include "core/base/logger.h"
#include "core/message/delay.h"

enum {
    STEP_COST = 8,
    BATCH_COUNT_MAX = 32 * 1024,
    BATCH_SIZE_MAX = 32 * 1024 * 1024,
    UNANSWERED_MAX = 64 * 1024,
    SIZE_BITS = 12,
    SIZE_UNIT = 256,
    SIZE_UNKNOWN = (1 << SIZE_BITS) - 1, /* For a message too large for SIZE_BITS, which ends its batch. */
    /* Milliseconds. */
    SLEEP_MAX = 1000, /* So that a step of the clock is noticed. */
    TOPOLOGY_WAIT = 50,
    RETRY_MIN = 1000,
    RETRY_MAX = 30000,
};

struct due_entry {
    uint64_t due;
    uint64_t place; /* Its offset, and in the low SIZE_BITS its size. */
};

struct due_message {
    struct due_entry when;
    struct message *message; /* NULL before it is read, after it is sent, or if it cannot be read. */
};

/* One for each confirm token. */
struct sent_copy {
    struct due_entry when;
    uint64_t target;
    uint32_t size;
    bool is_last;
};

/* A message that only some of its queues have taken. */
struct partial_send {
    struct hash_link by_offset;
    uint64_t offset;
    struct ranges taken_by; /* The ids of those queues. */
};

struct delay_scheduler {
    struct queue *queue;
    delay_scheduler_done *done;
    struct ring due_heap;   /* A heap of struct due_entry. */
    struct range unscanned; /* The offsets that have yet to be read into the heap. */
    struct message_source *source;

    struct due_message *batch;
    size_t batch_count, read_count, sent_count;

    struct confirm_tracker *tracker;
    struct ring sent;             /* Of struct sent_copy. */
    struct ring accepted;         /* The ids of the queues that took the message now being answered. */
    enum publish_outcome outcome; /* The worst of those answers. */
    struct hash_table partials;

    bool stopped;
    struct job work;
    struct task room, take_answers;
    struct timer timer;
};

static struct loop *loop_of(const struct delay_scheduler *scheduler)
{
    return scheduler->queue->host->loop;
}

static uint64_t offset_of(struct due_entry when)
{
    return when.place >> SIZE_BITS;
}

/* ---- Scheduling ---- */

static void schedule(struct delay_scheduler *scheduler, struct due_entry when)
{
    const struct due_entry *first = ring_first(&scheduler->due_heap);
    if (!first || when.due < first->due)
        job_wake(&scheduler->work);
    heap_push(&scheduler->due_heap, &when);
}

static struct due_entry due_entry_of(const struct record *record)
{
    uint64_t size = MIN(record->data.size / SIZE_UNIT + 1, SIZE_UNKNOWN);
    return (struct due_entry){record->notes.deadline, record->offset << SIZE_BITS | size};
}

void delay_scheduler_add(struct delay_scheduler *scheduler, const struct record *record)
{
    schedule(scheduler, due_entry_of(record));
}

/* The longer a message is overdue, the longer it waits. */
static void try_later(struct delay_scheduler *scheduler, struct due_entry when, uint64_t wait_min, uint64_t wait_max)
{
    uint64_t now = loop_of(scheduler)->wall;
    when.due = now + MIN(MAX(now - MIN(now, when.due), wait_min), wait_max);
    schedule(scheduler, when);
}

static enum log_read read_record(struct delay_scheduler *scheduler, uint64_t offset, struct record *record)
{
    if (!scheduler->source)
        scheduler->source = message_source_open(scheduler->queue->replica->log, &scheduler->work.task);
    enum log_read result = scheduler->source->read(scheduler->source, offset, record);
    bool is_missing = result == LOG_READ_END || (result == LOG_READ_FOUND && record->offset != offset);
    /* The store has put the loss on record. */
    if (is_missing && replica_is_sole(scheduler->queue->replica)) {
        scheduler->done(scheduler->queue, offset, 0);
        return LOG_READ_END;
    }
    if (is_missing)
        result = log_reader_refuse(scheduler->source->reader, offset, "is missing");
    if (result == LOG_READ_DAMAGED) {
        logger_limited(LOGGER_ERROR, "%s keeps delayed messages that it cannot read: %s",
                       scheduler->queue->identity->label, scheduler->source->reader->fault->text);
        message_source_close(&scheduler->source);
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

static enum job_status scan_next(struct delay_scheduler *scheduler)
{
    struct replica *replica = scheduler->queue->replica;
    struct range *unscanned = &scheduler->unscanned;
    unscanned->first = replica->ops->next_live(replica, unscanned->first).first;
    if (unscanned->first >= unscanned->end)
        return JOB_AGAIN;
    struct record record;
    enum log_read result = read_record(scheduler, unscanned->first, &record);
    if (result == LOG_READ_DAMAGED)
        unscanned->first = end_of_span(replica->log, unscanned->first);
    unscanned->first += result == LOG_READ_END;
    if (result == LOG_READ_FOUND) {
        struct due_entry when = due_entry_of(&record);
        heap_push(&scheduler->due_heap, &when);
        unscanned->first = record.offset + 1;
    }
    return result == LOG_READ_WAIT ? JOB_WAIT : JOB_AGAIN;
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
    return a->when.due == b->when.due ? by_place(a, b) : (a->when.due > b->when.due) - (a->when.due < b->when.due);
}

static void drop_batch(struct delay_scheduler *scheduler)
{
    for (size_t i = scheduler->sent_count; i < scheduler->read_count; i++)
        message_release(scheduler->batch[i].message);
    free(scheduler->batch);
    scheduler->batch = NULL;
    scheduler->batch_count = scheduler->read_count = scheduler->sent_count = 0;
}

static enum job_status take_batch(struct delay_scheduler *scheduler)
{
    struct loop *loop = loop_of(scheduler);
    struct buffer batch = {0};
    const struct due_entry *first;
    drop_batch(scheduler);
    for (size_t size = 0; (first = ring_first(&scheduler->due_heap)); scheduler->batch_count++) {
        if (first->due > loop->wall || size >= BATCH_SIZE_MAX || scheduler->batch_count == BATCH_COUNT_MAX)
            break;
        uint64_t units = first->place & SIZE_UNKNOWN;
        size += units == SIZE_UNKNOWN ? BATCH_SIZE_MAX : units * SIZE_UNIT;
        struct due_message due = {.when = *first};
        buffer_add(&batch, (struct bytes){(const uint8_t *)&due, sizeof due});
        heap_pop(&scheduler->due_heap);
    }
    scheduler->batch = (void *)batch.data;
    if (scheduler->batch) {
        qsort(scheduler->batch, scheduler->batch_count, sizeof *scheduler->batch, by_place);
        return JOB_AGAIN;
    }
    if (first)
        timer_set(loop, &scheduler->timer, MIN(first->due - loop->wall, SLEEP_MAX));
    if (!first || first->due - loop->wall > SLEEP_MAX)
        message_source_close(&scheduler->source);
    return JOB_WAIT;
}

static enum job_status read_next(struct delay_scheduler *scheduler)
{
    struct due_message *next = &scheduler->batch[scheduler->read_count];
    struct record record;
    enum log_read result = read_record(scheduler, offset_of(next->when), &record);
    if (result == LOG_READ_WAIT)
        return JOB_WAIT;
    if (result == LOG_READ_FOUND) {
        next->message = record_to_message(record.head, record.data);
        next->when.due = record.notes.deadline;
    } else if (result == LOG_READ_DAMAGED) {
        try_later(scheduler, next->when, RETRY_MIN, RETRY_MAX);
    }
    if (++scheduler->read_count == scheduler->batch_count)
        qsort(scheduler->batch, scheduler->batch_count, sizeof *scheduler->batch, by_time);
    return JOB_AGAIN;
}

/* ---- Sending ---- */

static struct partial_send *find_partial(const struct delay_scheduler *scheduler, uint64_t offset)
{
    return HASH_FIND(&scheduler->partials, hash_key_u64(&offset), struct partial_send, by_offset);
}

static void free_partial(struct delay_scheduler *scheduler, struct partial_send *partial)
{
    hash_remove(&scheduler->partials, &partial->by_offset);
    ranges_free(&partial->taken_by);
    free(partial);
}

static void finish(struct delay_scheduler *scheduler, struct due_entry when, uint32_t size)
{
    struct partial_send *partial = find_partial(scheduler, offset_of(when));
    if (partial)
        free_partial(scheduler, partial);
    scheduler->done(scheduler->queue, offset_of(when), size);
}

/* Returns false if the message matched no queue while this node is cut off, and so may lack bindings. */
static bool publish(struct delay_scheduler *scheduler, struct due_entry when, struct message *message,
                    const struct ring *targets)
{
    const struct partial_send *partial = find_partial(scheduler, offset_of(when));
    uint32_t size = (uint32_t)(RECORD_HEADER_SIZE + message_data_size(message));
    struct sent_copy *last = NULL;
    for (size_t i = 0; i < targets->count; i++) {
        struct queue *target = RING_AT(targets, struct queue *, i);
        uint64_t id = target->identity->id;
        if (partial && ranges_next_absent(&partial->taken_by, id) != id)
            continue;
        struct confirm_token token = confirm_tracker_begin(scheduler->tracker);
        last = ring_push(&scheduler->sent);
        *last = (struct sent_copy){when, id, size, .is_last = false};
        if (!queue_publish(target, message, token))
            queue_await_room(target, &scheduler->room);
        confirm_token_answer(token, 1, true);
    }
    if (last)
        last->is_last = true;
    else if (queue_host_knows_topology(scheduler->queue->host))
        finish(scheduler, when, size);
    else
        return false;
    return true;
}

static enum job_status send_next(struct delay_scheduler *scheduler)
{
    struct due_message *next = &scheduler->batch[scheduler->sent_count];
    if (task_waiting(&scheduler->room) || scheduler->sent.count >= UNANSWERED_MAX)
        return JOB_WAIT;
    if (!next->message) {
        scheduler->sent_count++;
        return JOB_AGAIN;
    }
    struct queue_host *host = scheduler->queue->host;
    struct message *message = delay_mark_elapsed(next->message);
    const struct ring *targets = host->route_delayed(host, scheduler->queue, message);
    bool is_sent = targets && publish(scheduler, next->when, message, targets);
    if (is_sent) {
        message_release(next->message);
        scheduler->sent_count++;
    } else {
        timer_set(host->loop, &scheduler->timer, TOPOLOGY_WAIT);
    }
    message_release(message);
    return is_sent ? JOB_AGAIN : JOB_WAIT;
}

static void keep_for_retry(struct delay_scheduler *scheduler, struct due_entry when)
{
    if (scheduler->outcome == PUBLISH_MISSED) {
        try_later(scheduler, when, TOPOLOGY_WAIT, RETRY_MIN);
    } else {
        logger_limited(LOGGER_WARNING, "%s keeps a delayed message that a queue refused, and will try again",
                       scheduler->queue->identity->label);
        try_later(scheduler, when, RETRY_MIN, RETRY_MAX);
    }
    struct partial_send *partial = find_partial(scheduler, offset_of(when));
    if (!partial && scheduler->accepted.count) {
        partial = xcalloc(1, sizeof *partial);
        partial->offset = offset_of(when);
        hash_add(&scheduler->partials, &partial->by_offset, hash_key_u64(&partial->offset));
    }
    for (size_t i = 0; partial && i < scheduler->accepted.count; i++) {
        uint64_t id = RING_AT(&scheduler->accepted, uint64_t, i);
        ranges_add(&partial->taken_by, (struct range){id, id + 1});
    }
}

static void take_answer(struct delay_scheduler *scheduler, enum publish_outcome outcome)
{
    struct sent_copy copy = RING_AT(&scheduler->sent, struct sent_copy, 0);
    ring_pop(&scheduler->sent);
    scheduler->outcome = MAX(scheduler->outcome, outcome);
    if (outcome == PUBLISH_TAKEN)
        RING_PUSH(&scheduler->accepted, uint64_t) = copy.target;
    if (!copy.is_last)
        return;
    if (scheduler->outcome != PUBLISH_TAKEN)
        keep_for_retry(scheduler, copy.when);
    else
        finish(scheduler, copy.when, copy.size);
    scheduler->outcome = PUBLISH_TAKEN;
    scheduler->accepted.count = 0;
}

/* ---- The job ---- */

static enum job_status take_step(struct job *job)
{
    struct delay_scheduler *scheduler = CONTAINER_OF(job, struct delay_scheduler, work);
    if (scheduler->stopped)
        return JOB_WAIT;
    if (scheduler->unscanned.first < scheduler->unscanned.end)
        return scan_next(scheduler);
    if (scheduler->read_count < scheduler->batch_count)
        return read_next(scheduler);
    return scheduler->sent_count < scheduler->batch_count ? send_next(scheduler) : take_batch(scheduler);
}

static const struct job_type work_type = {take_step, STEP_COST, NULL};

static void take_answers(struct task *task)
{
    struct delay_scheduler *scheduler = CONTAINER_OF(task, struct delay_scheduler, take_answers);
    for (struct confirm_run run; confirm_tracker_take(scheduler->tracker, &run);)
        while (run.count-- > 0)
            take_answer(scheduler, run.outcome);
    job_wake(&scheduler->work);
}

static void on_room(struct task *task)
{
    job_wake(&CONTAINER_OF(task, struct delay_scheduler, room)->work);
}

static void on_timer(struct timer *timer)
{
    job_wake(&CONTAINER_OF(timer, struct delay_scheduler, timer)->work);
}

struct delay_scheduler *delay_scheduler_open(struct queue *queue, delay_scheduler_done *done)
{
    struct delay_scheduler *scheduler = xmalloc(sizeof *scheduler);
    *scheduler = (struct delay_scheduler){
        .queue = queue,
        .done = done,
        .due_heap = RING_OF(struct due_entry),
        .unscanned = {0, queue->replica->applied.offset},
        .tracker = confirm_tracker_create(queue->host->loop, &scheduler->take_answers),
        .sent = RING_OF(struct sent_copy),
        .accepted = RING_OF(uint64_t),
        .work = job_of(queue->host->loop, &work_type),
        .room.run = on_room,
        .take_answers.run = take_answers,
        .timer.fire = on_timer,
    };
    job_wake(&scheduler->work);
    return scheduler;
}

void delay_scheduler_stop(struct delay_scheduler *scheduler)
{
    scheduler->stopped = true;
}

void delay_scheduler_close(struct delay_scheduler *scheduler)
{
    drop_batch(scheduler);
    HASH_EACH (partial, &scheduler->partials, struct partial_send, by_offset)
        free_partial(scheduler, partial);
    ring_free(&scheduler->due_heap);
    ring_free(&scheduler->sent);
    ring_free(&scheduler->accepted);
    message_source_close(&scheduler->source);
    confirm_tracker_abandon(scheduler->tracker);
    task_cancel(&scheduler->work.task);
    task_cancel(&scheduler->room);
    timer_cancel(loop_of(scheduler), &scheduler->timer);
    free(scheduler);
}
