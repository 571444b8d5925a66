/* One replica's compaction. Each round records the keys of as many messages as fit its table, reads on to the plan's
 * end to see which of those messages have been superseded, and has their segments rewritten, oldest first. So no
 * tombstone goes before the older values of its key. */
#include "store/log/log_edit.h"
#include "streams/compaction/compact_entry.h"
#include "streams/compaction/key_table.h"
#include "streams/read/message_iterator.h"
#include "streams/stream_internal.h"

enum {
    PASS_SIZE_MAX = 512 * 1024, /* Keys and dead ranges together. Each key may add one more range. */
    DIGEST_COST = 3,            /* Beside that of decoding. */
    BYTES_PER_COST = 1024,
};

/* Milliseconds. */
enum { POLL_INTERVAL = 5, QUEUEING_INTERVAL = 50, FLUSH_TIMEOUT = 1000 };

struct compaction_pass {
    struct stream *stream; /* NULL once the pass has been abandoned. */
    struct compaction_plan plan;
    struct compaction_pass_result result;
    enum job_status (*step)(struct compaction_pass *pass);
    struct job job;
    struct timer poll;
    uint64_t started, closed_end;
    bool holds_slot;

    /* The current round. */
    struct message_iterator iterator;
    uint64_t window_end; /* Only messages before this are removed. */
    struct key_table keys;
    size_t key_count;
    struct buffer scratch;
    struct ranges dead;
    struct iterated_message first_tombstone; /* The first dead tombstone; zeroed if there is none. */
    struct range counted_segment;            /* The segment that is being read. */
    uint64_t counted;                        /* The messages read from it so far. */
    uint64_t edited_end;
    struct log_edit edit;
    bool editing;       /* A disk thread reads `dead`. */
    uint64_t compacted; /* The messages that this edit removes. */
};

static struct log *log_of(const struct compaction_pass *pass)
{
    return pass->stream->appender.replica.log;
}

static enum job_status take_step(struct job *job)
{
    struct compaction_pass *pass = CONTAINER_OF(job, struct compaction_pass, job);
    return pass->step(pass);
}

static void end_slice(struct job *job)
{
    message_iterator_trim(&CONTAINER_OF(job, struct compaction_pass, job)->iterator);
}

static void on_poll(struct timer *timer)
{
    job_wake(&CONTAINER_OF(timer, struct compaction_pass, poll)->job);
}

static enum job_status poll_again(struct compaction_pass *pass, uint64_t delay)
{
    timer_set(pass->job.loop, &pass->poll, delay);
    return JOB_WAIT;
}

/* Each phase begins with a slice of its own. */
static enum job_status next_phase(struct compaction_pass *pass, enum job_status (*step)(struct compaction_pass *pass))
{
    pass->step = step;
    pass->job.cost += LOOP_BUDGET;
    return JOB_AGAIN;
}

static void destroy(struct compaction_pass *pass)
{
    ranges_free(&pass->dead);
    free(pass);
}

void compaction_pass_abandon(struct compaction_pass *pass)
{
    if (pass->holds_slot)
        pass->stream->queue.host->compacting = false;
    timer_cancel(stream_loop(pass->stream), &pass->poll);
    message_iterator_close(&pass->iterator);
    key_table_close(&pass->keys);
    buffer_free(&pass->scratch);
    pass->stream = NULL;
    if (!pass->editing)
        destroy(pass);
}

static enum job_status finish(struct compaction_pass *pass)
{
    struct stream *stream = pass->stream;
    if (!log_edits_are_durable(log_of(pass)))
        return poll_again(pass, POLL_INTERVAL);
    struct compaction_pass_result result = pass->result;
    result.duration = stream_loop(stream)->now - pass->started;
    compaction_pass_abandon(pass);
    compaction_pass_ended(stream, &result);
    return JOB_FREED;
}

/* ---- Rewriting ---- */

static enum job_status begin_pass(struct compaction_pass *pass);

/* A member that was added after the plan may have been sent a key's older values, and must get its tombstone too. */
static bool would_lose_tombstone(const struct compaction_pass *pass, struct range offsets)
{
    uint64_t end = MIN(offsets.end, pass->plan.tombstone_end);
    return pass->stream->serving && pass->first_tombstone.timestamp &&
           MAX(offsets.first, pass->first_tombstone.offset) < end && compaction_end_on_all(pass->stream) < end;
}

static enum job_status edit_next(struct compaction_pass *pass)
{
    struct log *log = log_of(pass);
    for (size_t i = log_span_at(log, pass->edited_end); i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        bool is_stub = span.count == 0 && span.offsets.first < span.offsets.end && i + 2 < log_span_count(log);
        if (span.offsets.end <= pass->edited_end || span.offsets.first >= pass->window_end ||
            (!is_stub && !ranges_overlap(&pass->dead, span.offsets)))
            continue;
        /* A follower's last segments may have been replaced by a copy from the leader meanwhile. */
        if (!span.is_closed || span.last_index > pass->stream->appender.replica.applied.index)
            return next_phase(pass, finish);
        if (would_lose_tombstone(pass, span.offsets)) {
            pass->result.oldest_tombstone = pass->first_tombstone.timestamp;
            return next_phase(pass, finish);
        }
        pass->compacted = ranges_overlap(&pass->dead, span.offsets);
        pass->editing = log_edit_start(log, i, &pass->edit);
        if (!pass->editing)
            return poll_again(pass, POLL_INTERVAL);
        pass->edited_end = span.offsets.end;
        return JOB_WAIT;
    }
    return next_phase(pass, begin_pass);
}

static uint32_t revise(struct log_edit *edit, const struct entry *entry, struct buffer *draft, struct error *err)
{
    return compact_entry(entry, &CONTAINER_OF(edit, struct compaction_pass, edit)->dead, draft, err);
}

static void edited(struct log_edit *edit, const struct error *err)
{
    struct compaction_pass *pass = CONTAINER_OF(edit, struct compaction_pass, edit);
    pass->editing = false;
    if (!pass->stream) {
        destroy(pass);
        return;
    }
    pass->result.err = *err;
    pass->result.removed += err->code ? 0 : pass->compacted;
    pass->step = err->code ? finish : edit_next;
    job_wake(&pass->job);
}

/* ---- Reading ---- */

static void mark_dead(struct compaction_pass *pass, uint64_t offset)
{
    ranges_add(&pass->dead, (struct range){offset, offset + 1});
}

/* The last message stays, as it does under retention, so that a reader always finds the stream's end. */
static void note_tombstone(struct compaction_pass *pass, const struct iterated_message *tombstone)
{
    const struct compaction_plan *plan = &pass->plan;
    if (tombstone->offset + 1 == plan->end)
        return;
    uint64_t arrival = state_arrival_time(pass->stream, tombstone->offset, tombstone->timestamp);
    if (tombstone->offset < plan->tombstone_end && arrival <= plan->tombstone_time) {
        mark_dead(pass, tombstone->offset);
        if (!pass->first_tombstone.timestamp)
            pass->first_tombstone = (struct iterated_message){.offset = tombstone->offset, .timestamp = arrival};
    } else if (!pass->result.oldest_tombstone) {
        pass->result.oldest_tombstone = MIN(arrival, stream_loop(pass->stream)->wall);
    }
}

static void note_message(struct compaction_pass *pass, const struct iterated_message *next)
{
    struct bytes header = {pass->plan.header, pass->plan.header_size};
    struct bytes key = message_header_text(next->message, header, &pass->scratch);
    if (!key.data)
        return;
    if (pass->key_count + ranges_count(&pass->dead) >= PASS_SIZE_MAX)
        pass->window_end = MIN(pass->window_end, next->offset);
    struct key_slot *slot = key_table_find(&pass->keys, key);
    if (slot->end)
        mark_dead(pass, slot->end - 1);
    if (next->offset >= pass->window_end)
        return;
    pass->key_count += slot->end == 0;
    slot->end = next->offset + 1;
    if (next->message->body_size == 0)
        note_tombstone(pass, next);
}

static void finish_count(struct compaction_pass *pass)
{
    struct log *log = log_of(pass);
    size_t index = log_span_at(log, pass->counted_segment.first);
    struct log_span span = log_span(log, index);
    bool is_whole =
        span.offsets.first == pass->counted_segment.first && span.offsets.end == pass->counted_segment.end &&
        span.offsets.first >= MAX(pass->edited_end, pass->stream->first_offset) && span.offsets.end <= pass->closed_end;
    if (is_whole && span.is_closed && pass->counted < span.count)
        log_recount(log, index, pass->counted);
    pass->counted_segment = (struct range){0};
    pass->counted = 0;
}

/* Counts what each segment really holds, because a replica that was copied from a compacted one does not know. */
static void count_messages(struct compaction_pass *pass, uint64_t offset)
{
    if (offset >= pass->counted_segment.end) {
        finish_count(pass);
        pass->counted_segment = log_span(log_of(pass), log_span_at(log_of(pass), offset)).offsets;
    }
    pass->counted += pass->iterator.cursor.target.value - offset;
}

static enum log_read read_next(struct compaction_pass *pass)
{
    struct iterated_message next;
    enum log_read result = message_iterator_next(&pass->iterator, &next);
    if (result != LOG_READ_FOUND)
        return result;
    count_messages(pass, next.offset);
    if (next.message && next.offset < pass->plan.end)
        note_message(pass, &next);
    pass->job.cost += next.cost + (next.message ? message_data_size(next.message) / BYTES_PER_COST : 0);
    message_release(next.message);
    return next.offset + 1 >= pass->plan.end ? LOG_READ_END : LOG_READ_FOUND;
}

static enum job_status read_on(struct compaction_pass *pass)
{
    enum log_read result = read_next(pass);
    if (result == LOG_READ_FOUND || result == LOG_READ_WAIT)
        return result == LOG_READ_FOUND ? JOB_AGAIN : JOB_WAIT;
    if (result == LOG_READ_DAMAGED)
        pass->result.err = *pass->iterator.cursor.log.fault;
    else
        finish_count(pass);
    message_iterator_stop(&pass->iterator);
    key_table_close(&pass->keys);
    return next_phase(pass, result == LOG_READ_DAMAGED ? finish : edit_next);
}

static enum job_status begin_pass(struct compaction_pass *pass)
{
    uint64_t first = MAX(pass->window_end, pass->stream->first_offset);
    if (first >= pass->closed_end)
        return next_phase(pass, finish);
    ranges_free(&pass->dead);
    pass->window_end = pass->closed_end;
    pass->edited_end = first;
    pass->key_count = 0;
    pass->first_tombstone = (struct iterated_message){0};
    key_table_open(&pass->keys, MIN(pass->closed_end - first, PASS_SIZE_MAX));
    message_iterator_seek(&pass->iterator, (struct stream_start){START_OFFSET, first});
    return next_phase(pass, read_on);
}

/* ---- Starting ---- */

static enum job_status await_flush(struct compaction_pass *pass)
{
    if (log_is_flushing(log_of(pass)) && stream_loop(pass->stream)->now - pass->started < FLUSH_TIMEOUT)
        return poll_again(pass, POLL_INTERVAL);
    pass->closed_end = MIN(compaction_closed_end(pass->stream), pass->plan.end);
    return next_phase(pass, begin_pass);
}

static enum job_status await_slot(struct compaction_pass *pass)
{
    struct queue_host *host = pass->stream->queue.host;
    if (host->compacting)
        return poll_again(pass, QUEUEING_INTERVAL);
    host->compacting = pass->holds_slot = true;
    pass->started = host->loop->now;
    return next_phase(pass, await_flush);
}

struct compaction_pass *compaction_pass_start(struct stream *stream, const struct compaction_plan *plan)
{
    static const struct job_type type = {take_step, DIGEST_COST, end_slice};
    struct compaction_pass *pass = xmalloc(sizeof *pass);
    *pass = (struct compaction_pass){.stream = stream,
                                     .plan = *plan,
                                     .result.number = plan->number,
                                     .step = await_slot,
                                     .job = job_of(stream_loop(stream), &type),
                                     .poll.fire = on_poll,
                                     .edit = {revise, edited}};
    message_iterator_init(&pass->iterator, stream, &pass->job.task);
    pass->iterator.is_internal = true;
    job_wake(&pass->job);
    return pass;
}
