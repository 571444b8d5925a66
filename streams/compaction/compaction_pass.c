/* One member's compaction. Each pass notes the keys of as many messages as fit its table, reads on to the order's end
 * to see which of those messages have been superseded, and has their segments rewritten, oldest first. So no tombstone
 * goes before the older values of its key. */
#include "store/log/log_edit.h"
#include "streams/compaction/compact_entry.h"
#include "streams/compaction/key_table.h"
#include "streams/stream_internal.h"
#include "streams/read/message_iterator.h"

enum {
    PASS_SIZE_MAX = 512 * 1024, /* Keys and dead ranges together. Each key may add one more range. */
    DIGEST_COST = 3,            /* Beside that of decoding. */
    BYTES_PER_COST = 1024,
};

/* Milliseconds. */
enum { POLL_INTERVAL = 5, QUEUEING_INTERVAL = 50, FLUSH_PATIENCE = 1000 };

struct sweep {
    struct stream *stream; /* NULL once it has been abandoned. */
    struct compaction_order order;
    struct sweep_result result;
    void (*step)(struct sweep *sweep);
    struct task run;
    struct timer poll;
    uint64_t started, closed_end;
    bool has_turn;

    /* The pass. */
    struct walker walker;
    uint64_t window_end; /* Only messages before this are removed. */
    struct key_table keys;
    size_t key_count;
    struct buffer scratch;
    struct ranges dead;
    struct walked first_tombstone; /* Among the dead, without its message. Its timestamp is zero if there is none. */
    struct range tallied;          /* The segment that is being read. */
    uint64_t tally;                /* Its messages so far. */
    uint64_t edited_end;
    struct log_edit edit;
    bool editing;    /* A disk thread reads `dead`. */
    uint64_t culled; /* By that edit. */
};

static struct log *log_of(const struct sweep *sweep)
{
    return sweep->stream->appender.replica.log;
}

static void run(struct task *task)
{
    struct sweep *sweep = CONTAINER_OF(task, struct sweep, run);
    sweep->step(sweep);
}

static void on_poll(struct timer *timer)
{
    run(&CONTAINER_OF(timer, struct sweep, poll)->run);
}

static void poll_again(struct sweep *sweep, uint64_t delay)
{
    timer_set(stream_loop(sweep->stream), &sweep->poll, delay);
}

static void go_on(struct sweep *sweep, void (*step)(struct sweep *sweep))
{
    sweep->step = step;
    task_cancel(&sweep->run);
    loop_yield(stream_loop(sweep->stream), &sweep->run);
}

static void destroy(struct sweep *sweep)
{
    ranges_free(&sweep->dead);
    free(sweep);
}

void sweep_abandon(struct sweep *sweep)
{
    if (sweep->has_turn)
        sweep->stream->queue.host->compacting = false;
    timer_cancel(stream_loop(sweep->stream), &sweep->poll);
    walker_close(&sweep->walker);
    key_table_close(&sweep->keys);
    buffer_free(&sweep->scratch);
    sweep->stream = NULL;
    if (!sweep->editing)
        destroy(sweep);
}

static void finish(struct sweep *sweep)
{
    struct stream *stream = sweep->stream;
    if (!log_edits_are_durable(log_of(sweep))) {
        poll_again(sweep, POLL_INTERVAL);
        return;
    }
    struct sweep_result result = sweep->result;
    result.duration = stream_loop(stream)->now - sweep->started;
    sweep_abandon(sweep);
    compaction_swept(stream, &result);
}

/* ---- Rewriting ---- */

static void begin_pass(struct sweep *sweep);

/* A member that was added after the order may have been sent a key's older values, and must get its tombstone too. */
static bool would_lose_tombstone(const struct sweep *sweep, struct range offsets)
{
    uint64_t end = MIN(offsets.end, sweep->order.tombstone_end);
    return sweep->stream->serving && sweep->first_tombstone.timestamp &&
           MAX(offsets.first, sweep->first_tombstone.offset) < end && compaction_end_on_all(sweep->stream) < end;
}

static void edit_next(struct sweep *sweep)
{
    struct log *log = log_of(sweep);
    for (size_t i = log_span_at(log, sweep->edited_end); i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        bool is_stub = span.count == 0 && span.offsets.first < span.offsets.end && i + 2 < log_span_count(log);
        if (span.offsets.end <= sweep->edited_end || span.offsets.first >= sweep->window_end ||
            (!is_stub && !ranges_overlap(&sweep->dead, span.offsets)))
            continue;
        /* A follower's last segments may have been replaced by a copy from the leader meanwhile. */
        if (!span.is_closed || span.last_index > sweep->stream->appender.replica.applied.index) {
            go_on(sweep, finish);
            return;
        }
        if (would_lose_tombstone(sweep, span.offsets)) {
            sweep->result.oldest_tombstone = sweep->first_tombstone.timestamp;
            go_on(sweep, finish);
            return;
        }
        sweep->culled = ranges_overlap(&sweep->dead, span.offsets);
        sweep->editing = log_edit_start(log, i, &sweep->edit);
        if (sweep->editing)
            sweep->edited_end = span.offsets.end;
        else
            poll_again(sweep, POLL_INTERVAL);
        return;
    }
    go_on(sweep, begin_pass);
}

static uint32_t revise(struct log_edit *edit, const struct entry *entry, struct buffer *draft, struct error *err)
{
    return cull_entry(entry, &CONTAINER_OF(edit, struct sweep, edit)->dead, draft, err);
}

static void edited(struct log_edit *edit, const struct error *err)
{
    struct sweep *sweep = CONTAINER_OF(edit, struct sweep, edit);
    sweep->editing = false;
    if (!sweep->stream) {
        destroy(sweep);
        return;
    }
    sweep->result.err = *err;
    sweep->result.removed += err->code ? 0 : sweep->culled;
    go_on(sweep, err->code ? finish : edit_next);
}

/* ---- Reading ---- */

static void mark_dead(struct sweep *sweep, uint64_t offset)
{
    ranges_add(&sweep->dead, (struct range){offset, offset + 1});
}

/* The last message stays, as it does under retention, so that a reader always finds the stream's end. */
static void note_tombstone(struct sweep *sweep, const struct walked *tombstone)
{
    const struct compaction_order *order = &sweep->order;
    if (tombstone->offset + 1 == order->end)
        return;
    uint64_t arrival = state_arrival_time(sweep->stream, tombstone->offset, tombstone->timestamp);
    if (tombstone->offset < order->tombstone_end && arrival <= order->tombstone_time) {
        mark_dead(sweep, tombstone->offset);
        if (!sweep->first_tombstone.timestamp)
            sweep->first_tombstone = (struct walked){.offset = tombstone->offset, .timestamp = arrival};
    } else if (!sweep->result.oldest_tombstone) {
        sweep->result.oldest_tombstone = MIN(arrival, stream_loop(sweep->stream)->wall);
    }
}

static void note_message(struct sweep *sweep, const struct walked *next)
{
    struct bytes header = {sweep->order.header, sweep->order.header_size};
    struct bytes key = message_header_text(next->message, header, &sweep->scratch);
    if (!key.data)
        return;
    if (sweep->key_count + ranges_count(&sweep->dead) >= PASS_SIZE_MAX)
        sweep->window_end = MIN(sweep->window_end, next->offset);
    struct key_slot *slot = key_table_find(&sweep->keys, key);
    if (slot->end)
        mark_dead(sweep, slot->end - 1);
    if (next->offset >= sweep->window_end)
        return;
    sweep->key_count += slot->end == 0;
    slot->end = next->offset + 1;
    if (next->message->body_size == 0)
        note_tombstone(sweep, next);
}

static void end_tally(struct sweep *sweep)
{
    struct log *log = log_of(sweep);
    size_t index = log_span_at(log, sweep->tallied.first);
    struct log_span span = log_span(log, index);
    bool is_whole = span.offsets.first == sweep->tallied.first && span.offsets.end == sweep->tallied.end &&
                    span.offsets.first >= MAX(sweep->edited_end, sweep->stream->first_offset) &&
                    span.offsets.end <= sweep->closed_end;
    if (is_whole && span.is_closed && sweep->tally < span.count)
        log_recount(log, index, sweep->tally);
    sweep->tallied = (struct range){0};
    sweep->tally = 0;
}

/* Counts what each segment really holds, because a member that was rebuilt from a compacted one does not know. */
static void tally(struct sweep *sweep, uint64_t offset)
{
    if (offset >= sweep->tallied.end) {
        end_tally(sweep);
        sweep->tallied = log_span(log_of(sweep), log_span_at(log_of(sweep), offset)).offsets;
    }
    sweep->tally += sweep->walker.cursor.target.value - offset;
}

static enum log_read read_slice(struct sweep *sweep)
{
    for (size_t cost = 0; cost < WALK_SLICE;) {
        struct walked next;
        enum log_read result = walker_next(&sweep->walker, &next);
        if (result != LOG_READ_FOUND)
            return result;
        tally(sweep, next.offset);
        if (next.message && next.offset < sweep->order.end)
            note_message(sweep, &next);
        cost += next.cost + DIGEST_COST + (next.message ? message_data_size(next.message) / BYTES_PER_COST : 0);
        message_release(next.message);
        if (next.offset + 1 >= sweep->order.end)
            return LOG_READ_END;
    }
    return LOG_READ_FOUND;
}

static void read_on(struct sweep *sweep)
{
    enum log_read result = read_slice(sweep);
    walker_rest(&sweep->walker);
    if (result == LOG_READ_FOUND)
        go_on(sweep, read_on);
    if (result == LOG_READ_FOUND || result == LOG_READ_WAIT)
        return;
    if (result == LOG_READ_DAMAGED)
        sweep->result.err = *sweep->walker.cursor.log.fault;
    else
        end_tally(sweep);
    walker_stop(&sweep->walker);
    key_table_close(&sweep->keys);
    go_on(sweep, result == LOG_READ_DAMAGED ? finish : edit_next);
}

static void begin_pass(struct sweep *sweep)
{
    uint64_t first = MAX(sweep->window_end, sweep->stream->first_offset);
    if (first >= sweep->closed_end) {
        go_on(sweep, finish);
        return;
    }
    ranges_free(&sweep->dead);
    sweep->window_end = sweep->closed_end;
    sweep->edited_end = first;
    sweep->key_count = 0;
    sweep->first_tombstone = (struct walked){0};
    key_table_open(&sweep->keys, MIN(sweep->closed_end - first, PASS_SIZE_MAX));
    walker_place(&sweep->walker, (struct stream_start){START_OFFSET, first});
    go_on(sweep, read_on);
}

/* ---- Starting ---- */

static void await_flush(struct sweep *sweep)
{
    if (log_is_flushing(log_of(sweep)) && stream_loop(sweep->stream)->now - sweep->started < FLUSH_PATIENCE) {
        poll_again(sweep, POLL_INTERVAL);
        return;
    }
    sweep->closed_end = MIN(compaction_closed_end(sweep->stream), sweep->order.end);
    go_on(sweep, begin_pass);
}

static void await_turn(struct sweep *sweep)
{
    struct queue_host *host = sweep->stream->queue.host;
    if (host->compacting) {
        poll_again(sweep, QUEUEING_INTERVAL);
        return;
    }
    host->compacting = sweep->has_turn = true;
    sweep->started = host->loop->now;
    go_on(sweep, await_flush);
}

struct sweep *sweep_start(struct stream *stream, const struct compaction_order *order)
{
    struct sweep *sweep = xmalloc(sizeof *sweep);
    *sweep = (struct sweep){.stream = stream,
                            .order = *order,
                            .result.number = order->number,
                            .run.run = run,
                            .poll.fire = on_poll,
                            .edit = {revise, edited}};
    walker_init(&sweep->walker, stream, &sweep->run);
    sweep->walker.inspects = true;
    go_on(sweep, await_turn);
    return sweep;
}
