/*   a message entry:  records, whose deadline is when they are due
 *   a control entry:  for each message that was released, varint offset | varint size
 *   the snapshot:     varint count, then for each released range, varint gap before it | varint length
 */
#include "queues/delayed/delay_queue.h"

#include "core/message/delay.h"
#include "queues/damaged_queue.h"
#include "queues/delayed/delay_scheduler.h"

enum {
    SEGMENT_SIZE = 16 * 1024 * 1024,
    ENTRY_SIZE = 32 * 1024, /* Messages leave in any order, and each is read with its whole entry. */
    WAITING_MAX = 8 * 1024 * 1024,
    SECTION_RELEASED = SNAPSHOT_FIRST_MACHINE_SECTION,
};

struct delay_queue {
    struct queue queue;
    struct appender appender;
    struct ranges released;
    uint64_t count;
    uint64_t freed;                    /* Bytes that the log has not yet been told of. */
    struct delay_scheduler *scheduler; /* NULL unless it serves. */
};

/* ---- As a state machine ---- */

static struct delay_queue *machine_of(struct replica *replica)
{
    return CONTAINER_OF(replica, struct delay_queue, appender.replica);
}

static bool restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    struct delay_queue *delays = machine_of(replica);
    struct scanner in = scanner_of(bytes);
    if (section != SECTION_RELEASED)
        return false;
    delays->count = scan_varint(&in);
    for (struct range range = {0}; in.rest.size;) {
        range.first = range.end + scan_varint(&in);
        range.end = range.first + scan_varint(&in);
        ranges_add(&delays->released, range);
    }
    return !in.failed;
}

static void save(struct replica *replica, struct buffer *out)
{
    const struct delay_queue *delays = machine_of(replica);
    size_t section = snapshot_begin_section(out, SECTION_RELEASED);
    buffer_add_varint(out, delays->count);
    uint64_t end = 0;
    for (struct range range; (range = ranges_from(&delays->released, end)).first < UINT64_MAX; end = range.end) {
        buffer_add_varint(out, range.first - end);
        buffer_add_varint(out, range.end - range.first);
    }
    buffer_end_long(out, section);
}

static bool apply_messages(struct delay_queue *delays, const struct entry *entry)
{
    struct scanner in = scanner_of(entry_body(entry));
    struct message head;
    struct record record = {.offset = entry->offset};
    for (; record_scan(&in, &head, &record.notes, &record.data); record.offset++)
        if (delays->scheduler)
            delay_scheduler_add(delays->scheduler, &record);
    delays->count += entry->count;
    return !in.failed && record.offset == entry_end_offset(entry);
}

static bool apply_releases(struct delay_queue *delays, const struct entry *entry)
{
    struct scanner in = scanner_of(entry_body(entry));
    while (in.rest.size) {
        uint64_t offset = scan_varint(&in);
        delays->freed += scan_varint(&in);
        if (in.failed || offset >= entry->offset)
            return false;
        delays->count -= ranges_next_absent(&delays->released, offset) == offset;
        ranges_add(&delays->released, (struct range){offset, offset + 1});
    }
    return true;
}

static bool apply(struct replica *replica, const struct entry *entry)
{
    struct delay_queue *delays = machine_of(replica);
    return entry->kind == ENTRY_MESSAGES ? apply_messages(delays, entry) : apply_releases(delays, entry);
}

static void advanced(struct replica *replica)
{
    struct delay_queue *delays = machine_of(replica);
    if (delays->freed)
        log_release(replica->log, delays->freed);
    delays->freed = 0;
    appender_answer(&delays->appender);
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    const struct ranges *released = &machine_of(replica)->released;
    uint64_t first = ranges_next_absent(released, from), end = replica->applied.offset;
    return first < end ? (struct range){first, MIN(ranges_from(released, first).first, end)} : RANGE_NONE;
}

static void reset(struct replica *replica)
{
    ranges_free(&machine_of(replica)->released);
    machine_of(replica)->count = 0;
}

static bool repair(struct replica *replica, const struct ranges *absent, struct error *err)
{
    struct delay_queue *delays = machine_of(replica);
    for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
        ranges_add(&delays->released, gap);
    uint64_t end = replica->applied.offset;
    delays->count = end - ranges_overlap(&delays->released, (struct range){0, end});
    return true;
}

static void log_released(struct queue *queue, uint64_t offset, uint64_t size)
{
    struct buffer *out = appender_add_control(&machine_of(queue->replica)->appender);
    buffer_add_varint(out, offset);
    buffer_add_varint(out, size);
}

static void begin_serving(struct delay_queue *delays)
{
    appender_resume(&delays->appender);
    delays->scheduler = delay_scheduler_open(&delays->queue, log_released);
}

static void changed_role(struct replica *replica)
{
    struct delay_queue *delays = machine_of(replica);
    if (replica->serving == (delays->scheduler != NULL))
        return;
    if (replica->serving) {
        begin_serving(delays);
    } else {
        delay_scheduler_close(delays->scheduler);
        delays->scheduler = NULL;
        appender_suspend(&delays->appender, &delays->queue);
    }
    delays->queue.host->changed_role(delays->queue.host, &delays->queue);
}

/* ---- As a queue ---- */

static struct delay_queue *delays_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct delay_queue, queue);
}

static bool publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    struct appender *appender = &delays_of(queue)->appender;
    if (appender_is_resend(appender, token))
        return true;
    if (delays_of(queue)->count + appender->offsets.end - appender->replica.applied.offset >= WAITING_MAX) {
        confirm_token_refuse(token);
        appender_note_sequence(appender, token, true);
        queue_count_refused(queue);
        return true;
    }
    uint64_t now = queue->host->loop->wall;
    /* The clock is rounded down, and no message may leave early. */
    struct record_notes notes = {.deadline = now + 1 + delay_of(message)};
    record_add(appender_begin_message(appender, appender->offsets.end, now), message, notes);
    appender_end_message(appender);
    appender_note_sequence(appender, token, false);
    appender_await_token(appender, token);
    return !store_congested(queue->host->store);
}

static struct queue_counts count(struct queue *queue)
{
    return (struct queue_counts){.waiting = delays_of(queue)->count};
}

static void stop(struct queue *queue)
{
    if (delays_of(queue)->scheduler)
        delay_scheduler_stop(delays_of(queue)->scheduler);
}

static void close_queue(struct queue *queue, bool delete)
{
    struct delay_queue *delays = delays_of(queue);
    if (delays->scheduler)
        delay_scheduler_close(delays->scheduler);
    appender_close(&delays->appender, queue, delete);
    ranges_free(&delays->released);
    free(queue->losses);
    free(delays);
}

struct queue *delay_queue_open(struct queue_host *host, struct queue_identity *identity)
{
    /* A delay queue has no name that a client could use, and no policy, so it needs no other operations. */
    static const struct queue_ops ops = {.publish = publish, .count = count, .stop = stop, .close = close_queue};
    static const struct machine_ops machine = {restore, apply,        advanced, save, next_live,
                                               reset,   changed_role, repair,   NULL, NULL};
    static const struct entry_format plain_records = {0};
    struct delay_queue *delays = xcalloc(1, sizeof *delays);
    delays->queue = (struct queue){.ops = &ops, .host = host, .identity = identity};
    struct replica_spec spec = {.mode = REPLICA_RAFT, .segment_size = SEGMENT_SIZE, .ops = &machine};
    struct error fault;
    if (!appender_open(&delays->appender, &delays->queue, spec, &plain_records, &fault)) {
        struct log *log = delays->appender.replica.log;
        ranges_free(&delays->released);
        free(delays);
        return damaged_queue_open(host, identity, log, &fault);
    }
    delays->appender.entry_size_max = ENTRY_SIZE;
    if (delays->appender.replica.serving)
        begin_serving(delays);
    return &delays->queue;
}
