#include "queues/backlog.h"

#include "base/heap.h"

enum {
    MESSAGE_OVERHEAD = sizeof(struct message) + sizeof(struct item) + 16,
    HELD_MAX_UNWANTED = 256 * 1024,
    HELD_MAX_LENT = 4 * 1024 * 1024,
    QUORUM_ROUND = 3, /* Of this many messages from a quorum queue, the last is the oldest, whatever its priority. */
};

struct returned_item {
    uint64_t rank;
    struct item item;
};

static void hold(struct backlog *backlog, struct item *item, struct message *message)
{
    size_t size = message_data_size(message) + MESSAGE_OVERHEAD;
    backlog->held += size;
    backlog->cache->used += size;
    item->message = message;
}

void backlog_forget(struct backlog *backlog, const struct item *item)
{
    if (!item->message)
        return;
    size_t size = message_data_size(item->message) + MESSAGE_OVERHEAD;
    backlog->held -= size;
    backlog->cache->used -= size;
    message_release(item->message);
}

static struct lane *lanes_end(const struct backlog *backlog)
{
    return backlog->lanes + backlog->ledger->lane_count;
}

static void forget_ready(struct backlog *backlog, struct lane *lane)
{
    for (size_t i = 0; i < lane->ready.count; i++)
        backlog_forget(backlog, ring_at(&lane->ready, i));
    ring_free(&lane->ready);
}

static void close_source(struct source **source)
{
    source_close(*source);
    *source = NULL;
}

/* ---- Coming in ---- */

static void write_to_log(struct backlog *backlog, struct item *item, const struct message *message)
{
    struct buffer *out = appender_begin_message(backlog->appender, item->offset, backlog->cache->loop->wall);
    record_add(out, message, (struct record_notes){.deadline = item->deadline, .returns = item->returns});
    appender_end_message(backlog->appender);
    item->logged = true;
    tally_add(&backlog->lanes[item->lane].fresh, tally_of(item->size, item->transient));
}

static void log_unlogged(struct backlog *backlog)
{
    const struct ring *ready = &backlog->lanes[0].ready;
    for (; backlog->unlogged > 0; backlog->unlogged--) {
        struct item *item = ring_at(ready, ready->count - backlog->unlogged);
        write_to_log(backlog, item, item->message);
    }
}

static void evict(struct cache_user *user)
{
    struct backlog *backlog = CONTAINER_OF(user, struct backlog, user);
    log_unlogged(backlog);
    for (struct lane *lane = backlog->lanes; lane < lanes_end(backlog); lane++) {
        const struct item *first = ring_first(&lane->ready);
        if (!first)
            continue;
        lane->cursor = first->offset;
        lane->unread += lane->ready.count;
        forget_ready(backlog, lane);
    }
}

static bool has_memory(const struct backlog *backlog)
{
    size_t share = backlog->wanted ? backlog->cache->budget / 2 : MIN(HELD_MAX_UNWANTED, backlog->cache->budget / 2);
    return backlog->held < share && cache_has_room(backlog->cache);
}

bool backlog_push(struct backlog *backlog, struct message *message, struct record_notes notes)
{
    const struct ledger *ledger = backlog->ledger;
    struct item item = {
        .offset = backlog->next_offset++,
        .deadline = notes.deadline,
        .size = message->body_size,
        .returns = notes.returns,
        .lane = (uint8_t)ledger_lane_of(ledger, message, notes),
        .transient = ledger_is_transient(ledger, message),
    };
    struct lane *lane = &backlog->lanes[item.lane];
    backlog->count++;
    backlog->size += item.size;

    bool roomy = lane->unread == 0 && has_memory(backlog);
    bool must_last = !item.transient && backlog->appender->replica.mode != REPLICA_VOLATILE;
    if (roomy && !must_last && ledger->lane_count == 1) {
        backlog->unlogged++;
    } else {
        log_unlogged(backlog);
        write_to_log(backlog, &item, message);
    }
    if (roomy || (backlog->wanted && lane->unread == 0 && lane->ready.count == 0)) {
        hold(backlog, &item, message_hold(message));
        *(struct item *)ring_push(&lane->ready) = item;
        list_add(&backlog->cache->users, &backlog->user.link);
    } else if (lane->unread++ == 0) {
        lane->cursor = item.offset;
    }
    return item.logged;
}

struct item backlog_wrap(struct backlog *backlog, struct message *message)
{
    struct item item = {.size = message->body_size};
    hold(backlog, &item, message_hold(message));
    return item;
}

/* ---- Reading back ---- */

static enum log_read read_record(struct backlog *backlog, struct source **source, struct task *wake, uint64_t offset,
                                 struct record *record)
{
    struct appender *appender = backlog->appender;
    if (!*source)
        *source = source_open(appender->replica.log, wake);
    enum log_read result = source_read(*source, offset, record);
    if (result == LOG_READ_END) {
        appender_seal(appender);
        result = source_read(*source, offset, record);
    }
    assert(result != LOG_READ_END);
    if (result == LOG_READ_DAMAGED) {
        free(backlog->fault);
        backlog->fault = error_copy(source_fault(*source));
        close_source(source);
    }
    return result;
}

static bool is_owed(const struct backlog *backlog, unsigned lane, const struct record *record)
{
    const struct ledger *ledger = backlog->ledger;
    if (ledger_lane_of(ledger, record->head, record->notes) != lane)
        return false;
    return record->offset >= backlog->recovered_end ||
           (!ledger_is_transient(ledger, record->head) &&
            ranges_next_absent(&ledger->lanes[lane].settled, record->offset) == record->offset);
}

static enum log_read read_ahead(struct backlog *backlog, struct lane *lane)
{
    unsigned number = (unsigned)(lane - backlog->lanes);
    struct record record;
    do {
        if (lane->cursor < backlog->recovered_end)
            lane->cursor = ranges_next_absent(&backlog->ledger->lanes[number].settled, lane->cursor);
        enum log_read result = read_record(backlog, &lane->source, backlog->wake, lane->cursor, &record);
        if (result != LOG_READ_FOUND)
            return result;
        lane->cursor = record.offset + 1;
    } while (!is_owed(backlog, number, &record));

    struct fate fate = ledger_fate(backlog->ledger, number, record.offset);
    struct item *item = ring_push(&lane->ready);
    *item = (struct item){
        .offset = record.offset,
        .deadline = record.notes.deadline,
        .size = record.head->body_size,
        .returns = MAX(fate.returns, record.notes.returns),
        .lane = (uint8_t)number,
        .doom = (uint8_t)fate.doom,
        .logged = true,
        .transient = ledger_is_transient(backlog->ledger, record.head),
        .redelivered = record.offset < backlog->recovered_mark,
    };
    hold(backlog, item, record_to_message(record.head, record.data));
    if (--lane->unread == 0)
        close_source(&lane->source);
    return LOG_READ_FOUND;
}

enum log_read backlog_fetch(struct backlog *backlog, struct item *item, struct source **source, struct task *wake)
{
    if (item->message)
        return LOG_READ_FOUND;
    struct record record;
    enum log_read result = read_record(backlog, source, wake, item->offset, &record);
    if (result == LOG_READ_FOUND) {
        assert(record.offset == item->offset);
        hold(backlog, item, record_to_message(record.head, record.data));
    }
    return result;
}

/* ---- Going out ---- */

static bool has_fresh(const struct lane *lane)
{
    return lane->ready.count || lane->unread;
}

/* A quorum queue's returned messages all wait in its first lane, and go before any that are fresh. */
static struct lane *next_quorum_lane(struct backlog *backlog)
{
    struct lane *normal = &backlog->lanes[0], *high = &backlog->lanes[1];
    if (normal->returned.count || !has_fresh(high))
        return normal;
    if (!has_fresh(normal) || backlog->round_position < QUORUM_ROUND - 1)
        return high;
    /* A head that is only in the log must be read before it can be compared. */
    const struct item *normal_head = ring_first(&normal->ready), *high_head = ring_first(&high->ready);
    return !normal_head || (high_head && normal_head->offset < high_head->offset) ? normal : high;
}

static struct lane *next_lane(struct backlog *backlog)
{
    if (backlog->ledger->type == QUEUE_QUORUM)
        return next_quorum_lane(backlog);
    struct lane *lane = lanes_end(backlog) - 1;
    while (!lane->returned.count && !has_fresh(lane))
        lane--;
    return lane;
}

static struct lane *lane_of_returned(struct backlog *backlog, const struct item *item)
{
    return &backlog->lanes[backlog->ledger->type == QUEUE_QUORUM ? 0 : item->lane];
}

enum log_read backlog_peek(struct backlog *backlog, struct item **item)
{
    if (backlog->count == 0)
        return LOG_READ_END;
    struct lane *lane = next_lane(backlog);
    struct returned_item *returned = ring_first(&lane->returned);
    if (returned) {
        *item = &returned->item;
        return backlog_fetch(backlog, *item, &backlog->refetch, backlog->wake);
    }
    enum log_read result = LOG_READ_FOUND;
    while (!lane->ready.count && (result = read_ahead(backlog, lane)) == LOG_READ_FOUND)
        lane = next_lane(backlog);
    *item = ring_first(&lane->ready);
    return result;
}

void backlog_log_settled(struct backlog *backlog)
{
    struct settled_run *run = &backlog->settled;
    if (run->offsets.first < run->offsets.end)
        ledger_add_settle(appender_add_control(backlog->appender), run->lane, run->offsets, &run->tally);
    *run = (struct settled_run){0};
}

static void log_settled_at_end_of_turn(struct task *task)
{
    backlog_log_settled(CONTAINER_OF(task, struct backlog, log_settled));
}

static void settle_range(struct backlog *backlog, unsigned lane, struct range offsets, struct tally tally)
{
    struct settled_run *run = &backlog->settled;
    if (lane != run->lane || offsets.first != run->offsets.end) {
        backlog_log_settled(backlog);
        run->lane = lane;
        run->offsets.first = offsets.first;
    }
    run->offsets.end = offsets.end;
    tally_add(&run->tally, tally);
    loop_defer(backlog->cache->loop, &backlog->log_settled);
}

static void take_fresh(struct backlog *backlog, const struct item *item)
{
    struct lane *lane = &backlog->lanes[item->lane];
    ring_pop(&lane->ready);
    backlog->round_position = (backlog->round_position + 1) % QUORUM_ROUND;
    if (!item->logged) {
        backlog->unlogged--;
        return;
    }
    tally_subtract(&lane->fresh, tally_of(item->size, item->transient));
    /* The offsets passed over hold nothing that this lane owes. Saying so lets its settled ranges merge. */
    if (lane->taken_end < item->offset)
        settle_range(backlog, item->lane, (struct range){lane->taken_end, item->offset}, (struct tally){0});
    lane->taken_end = item->offset + 1;
}

struct item backlog_take(struct backlog *backlog, const struct item *peeked)
{
    struct item item = *peeked;
    struct ring *returned = &lane_of_returned(backlog, &item)->returned;
    if (returned->count == 0) {
        take_fresh(backlog, &item);
    } else {
        heap_pop(returned);
        if (returned->count == 0)
            close_source(&backlog->refetch);
    }
    backlog->count--;
    backlog->size -= item.size;
    return item;
}

void backlog_lend(struct backlog *backlog, struct item *item)
{
    const struct message_cache *cache = backlog->cache;
    if (!item->logged || (backlog->held < HELD_MAX_LENT && cache->used < cache->budget / 2))
        return;
    backlog_forget(backlog, item);
    item->message = NULL;
}

void backlog_log_fate(struct backlog *backlog, const struct item *item)
{
    if (item->logged)
        ledger_add_fate(appender_add_control(backlog->appender), item->lane, item->offset,
                        (struct fate){item->returns, item->doom});
}

void backlog_return(struct backlog *backlog, const struct item *item)
{
    /* In a classic queue it keeps its place. In a quorum queue it follows those returned before it. */
    uint64_t rank = backlog->ledger->type == QUEUE_QUORUM ? backlog->return_sequence++ : item->offset;
    heap_push(&lane_of_returned(backlog, item)->returned, &(struct returned_item){rank, *item});
    backlog->count++;
    backlog->size += item->size;
}

void backlog_settle(struct backlog *backlog, const struct item *item)
{
    if (item->logged)
        settle_range(backlog, item->lane, (struct range){item->offset, item->offset + 1},
                     tally_of(item->size, item->transient));
    backlog_forget(backlog, item);
}

static void purge_lane(struct backlog *backlog, struct lane *lane)
{
    for (const struct returned_item *returned; (returned = ring_first(&lane->returned)); heap_pop(&lane->returned))
        backlog_settle(backlog, &returned->item);
    forget_ready(backlog, lane);
    close_source(&lane->source);
    lane->unread = 0;
    if (lane->fresh.count == 0)
        return;
    struct range rest = {lane->taken_end, backlog->appender->offsets.end};
    settle_range(backlog, (unsigned)(lane - backlog->lanes), rest, lane->fresh);
    lane->taken_end = rest.end;
    lane->fresh = (struct tally){0};
}

uint64_t backlog_purge(struct backlog *backlog)
{
    uint64_t count = backlog->count;
    for (struct lane *lane = backlog->lanes; lane < lanes_end(backlog); lane++)
        purge_lane(backlog, lane);
    close_source(&backlog->refetch);
    backlog_log_settled(backlog);
    backlog->count = backlog->size = backlog->unlogged = backlog->round_position = 0;
    free(backlog->fault);
    backlog->fault = NULL;
    return count;
}

/* ---- Opening and closing ---- */

void backlog_open(struct backlog *backlog, struct appender *appender, const struct ledger *ledger,
                  struct message_cache *cache, struct task *wake)
{
    *backlog = (struct backlog){
        .appender = appender,
        .ledger = ledger,
        .cache = cache,
        .wake = wake,
        .user.evict = evict,
        .lanes = xcalloc(ledger->lane_count, sizeof *backlog->lanes),
        .next_offset = ledger->end,
        .recovered_end = ledger->end,
        .recovered_mark = MIN(ledger->delivered_mark, ledger->end),
        .log_settled.run = log_settled_at_end_of_turn,
    };
    bool had_transient = false;
    for (unsigned i = 0; i < ledger->lane_count; i++) {
        struct tally owed = tally_without_transient(ledger->lanes[i].owed);
        had_transient |= ledger->lanes[i].owed.transient_count > 0;
        backlog->lanes[i] = (struct lane){
            .returned = RING_OF(struct returned_item),
            .ready = RING_OF(struct item),
            .unread = owed.count,
            .fresh = owed,
        };
        backlog->count += owed.count;
        backlog->size += owed.size;
    }
    if (had_transient)
        ledger_add_restart(appender_add_control(appender));
    appender_seal(appender);
}

void backlog_close(struct backlog *backlog)
{
    for (struct lane *lane = backlog->lanes; lane < lanes_end(backlog); lane++) {
        for (size_t i = 0; i < lane->returned.count; i++)
            backlog_forget(backlog, &((struct returned_item *)ring_at(&lane->returned, i))->item);
        ring_free(&lane->returned);
        forget_ready(backlog, lane);
        source_close(lane->source);
    }
    source_close(backlog->refetch);
    free(backlog->lanes);
    free(backlog->fault);
    list_remove(&backlog->user.link);
    task_cancel(&backlog->log_settled);
}
