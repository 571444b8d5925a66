#include "queues/engine/backlog.h"

#include "core/base/heap.h"

enum {
    MESSAGE_OVERHEAD = sizeof(struct message) + sizeof(struct item) + 16,
    HELD_MAX_UNWANTED = 256 * 1024,
    HELD_MAX_LENT = 4 * 1024 * 1024,
    QUORUM_ROUND = 3, /* Of this many messages from a quorum queue, the last is the oldest, whatever its priority. */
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

struct buffer *backlog_add_control(struct backlog *backlog)
{
    struct buffer *out = appender_add_control(backlog->appender);
    if (backlog->borrowed)
        buffer_add(out, backlog->borrowed->prefix);
    return out;
}

/* ---- Coming in ---- */

static void write_to_log(struct backlog *backlog, struct item *item, const struct message *message)
{
    struct buffer *out = appender_begin_message(backlog->appender, item->offset, backlog->cache->loop->wall);
    struct record_notes notes = {.deadline = item->deadline, .returns = item->returns};
    if (item->lane != ledger_lane_of(backlog->ledger, message, notes))
        notes.lane = item->lane + 1;
    record_add(out, message, notes);
    appender_end_message(backlog->appender);
    item->logged = true;
    tally_add(&backlog->lanes[item->lane].fresh, tally_of(item->size, item->transient));
}

void backlog_log_unlogged(struct backlog *backlog)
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
    backlog_log_unlogged(backlog);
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

static struct lane lane_with(struct tally owed)
{
    return (struct lane){
        .returned = RING_OF(struct ranked_item), .ready = RING_OF(struct item), .unread = owed.count, .fresh = owed};
}

static void add_urgent_lane(struct backlog *backlog)
{
    struct ledger *ledger = backlog->ledger;
    ledger_add_urgent_lane(ledger);
    backlog->lanes = xrealloc(backlog->lanes, ledger->lane_count * sizeof *backlog->lanes);
    backlog->lanes[ledger->urgent_lane] = lane_with((struct tally){0});
}

bool backlog_push(struct backlog *backlog, struct message *message, struct record_notes notes)
{
    const struct ledger *ledger = backlog->ledger;
    if (notes.lane > ledger->lane_count)
        add_urgent_lane(backlog);
    struct item item = {
        .offset = backlog->next_offset++,
        .deadline = notes.deadline,
        .size = message->body_size,
        .returns = notes.returns,
        .lane = (uint16_t)ledger_lane_of(ledger, message, notes),
        .transient = ledger_is_transient(ledger, message),
    };
    struct lane *lane = &backlog->lanes[item.lane];
    backlog->count++;
    backlog->size += item.size;

    bool roomy = lane->unread == 0 && has_memory(backlog);
    bool must_last = !item.transient && backlog->appender->replica.mode != REPLICA_VOLATILE;
    if (roomy && !must_last && !backlog->logs_all && ledger->lane_count == 1) {
        backlog->unlogged++;
    } else {
        backlog_log_unlogged(backlog);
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

void backlog_extend(struct backlog *backlog)
{
    uint64_t added = backlog->ledger->end - backlog->next_offset;
    backlog->next_offset += added;
    backlog->count += added;
    backlog->lanes[0].unread += added;
    backlog->lanes[0].fresh.count += added;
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
    struct borrowed_log *borrowed = backlog->borrowed;
    if (!*source)
        *source = borrowed ? borrowed->open(borrowed, wake) : source_open(appender->replica.log, wake);
    enum log_read result = (*source)->read(*source, offset, record);
    if (result == LOG_READ_END && !borrowed) {
        appender_seal(appender);
        result = (*source)->read(*source, offset, record);
        if (result == LOG_READ_END)
            result = log_reader_refuse((*source)->reader, offset, "is missing");
    }
    if (result == LOG_READ_DAMAGED) {
        free(backlog->fault);
        backlog->fault = error_copy((*source)->reader->fault);
        source_close(source);
    }
    return result;
}

bool backlog_is_owed(const struct backlog *backlog, unsigned lane, const struct record *record)
{
    const struct ledger *ledger = backlog->ledger;
    return ledger_lane_of(ledger, record->head, record->notes) == lane &&
           (record->offset >= backlog->recovered_end || !ledger_is_transient(ledger, record->head)) &&
           ranges_next_absent(&ledger->lanes[lane].settled, record->offset) == record->offset;
}

static void settle_range(struct backlog *backlog, unsigned lane, struct range offsets, struct tally tally);

/* A borrowed log has no messages from the cursor up to `end`. */
static void pass_gap(struct backlog *backlog, struct lane *lane, uint64_t end)
{
    const struct ranges *settled = &backlog->ledger->lanes[0].settled;
    for (; (lane->cursor = ranges_next_absent(settled, lane->cursor)) < end;) {
        struct range gap = {lane->cursor, MIN(end, ranges_from(settled, lane->cursor).first)};
        lane->cursor = gap.end;
        lane->unread -= gap.end - gap.first;
        backlog->count -= gap.end - gap.first;
        backlog->borrowed->missed(backlog->borrowed, gap, false);
        settle_range(backlog, 0, gap, (struct tally){0});
    }
}

/* Only a borrowed log can turn out to have none. */
static enum log_read find_unread(struct backlog *backlog, struct lane *lane, struct record *record)
{
    unsigned number = (unsigned)(lane - backlog->lanes);
    for (;;) {
        if (lane->cursor < backlog->recovered_end)
            lane->cursor = ranges_next_absent(&backlog->ledger->lanes[number].settled, lane->cursor);
        enum log_read result = read_record(backlog, &lane->source, backlog->wake, lane->cursor, record);
        if (backlog->borrowed && (result == LOG_READ_FOUND || result == LOG_READ_END))
            pass_gap(backlog, lane, MIN(result == LOG_READ_END ? UINT64_MAX : record->offset, backlog->next_offset));
        if (result != LOG_READ_FOUND || lane->unread == 0)
            return lane->unread ? result : LOG_READ_END;
        lane->cursor = MAX(lane->cursor, record->offset + 1);
        if (record->offset >= backlog->recovered_end
                ? ledger_lane_of(backlog->ledger, record->head, record->notes) == number
                : backlog_is_owed(backlog, number, record))
            return LOG_READ_FOUND;
    }
}

static enum log_read read_ahead(struct backlog *backlog, struct lane *lane)
{
    unsigned number = (unsigned)(lane - backlog->lanes);
    struct record record;
    enum log_read result = find_unread(backlog, lane, &record);
    if (result != LOG_READ_FOUND)
        return result;
    struct fate fate = ledger_fate(backlog->ledger, number, record.offset);
    struct item *item = ring_push(&lane->ready);
    *item = (struct item){
        .offset = record.offset,
        .deadline = record.notes.deadline,
        .size = backlog->borrowed ? 0 : record.head->body_size,
        .returns = MAX(fate.returns, record.notes.returns),
        .lane = (uint16_t)number,
        .doom = (uint8_t)fate.doom,
        .logged = true,
        .transient = ledger_is_transient(backlog->ledger, record.head),
        .redelivered = record.offset < backlog->recovered_mark,
        .suspect = fate.suspect,
        .waits = fate.due != 0,
    };
    hold(backlog, item, record_to_message(record.head, record.data));
    if (--lane->unread == 0)
        source_close(&lane->source);
    return LOG_READ_FOUND;
}

enum log_read backlog_fetch(struct backlog *backlog, struct item *item, struct source **source, struct task *wake)
{
    if (item->message)
        return LOG_READ_FOUND;
    struct record record;
    enum log_read result = read_record(backlog, source, wake, item->offset, &record);
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    item->gone = result == LOG_READ_END || record.offset != item->offset;
    assert(!item->gone || backlog->borrowed);
    hold(backlog, item,
         item->gone ? message_create(&(struct message_parts){.properties = BYTES("\0\0")})
                    : record_to_message(record.head, record.data));
    return LOG_READ_FOUND;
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
    if (backlog->ledger->type == QUEUE_QUORUM && !backlog_has_urgent(backlog))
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
    struct ranked_item *returned = ring_first(&lane->returned);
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
        ledger_add_settle(backlog_add_control(backlog), run->lane, run->offsets, &run->tally);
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
    backlog->round_position = (uint8_t)((backlog->round_position + 1) % QUORUM_ROUND);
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
    if (peeked == ring_first(&backlog->lanes[item.lane].ready)) {
        take_fresh(backlog, &item);
    } else {
        heap_pop(returned);
        if (returned->count == 0)
            source_close(&backlog->refetch);
    }
    backlog->count--;
    backlog->size -= item.size;
    return item;
}

void backlog_shed(struct backlog *backlog, struct item *item)
{
    backlog_forget(backlog, item);
    item->message = NULL;
}

void backlog_lend(struct backlog *backlog, struct item *item)
{
    const struct message_cache *cache = backlog->cache;
    if (item->logged && (backlog->held >= HELD_MAX_LENT || cache->used >= cache->budget / 2))
        backlog_shed(backlog, item);
}

void backlog_log_fate(struct backlog *backlog, const struct item *item, uint64_t due)
{
    if (item->logged)
        ledger_add_fate(backlog_add_control(backlog), item->lane, item->offset,
                        (struct fate){item->returns, item->doom, item->suspect, due});
}

void backlog_return(struct backlog *backlog, const struct item *item)
{
    /* In a classic queue it keeps its place. In a quorum queue it follows those returned before it. */
    uint64_t rank = backlog->ledger->type == QUEUE_QUORUM ? backlog->return_sequence++ : item->offset;
    heap_push(&lane_of_returned(backlog, item)->returned, &(struct ranked_item){rank, *item});
    backlog->count++;
    backlog->size += item->size;
}

void backlog_settle(struct backlog *backlog, const struct item *item)
{
    if (item->logged)
        settle_range(backlog, item->lane, (struct range){item->offset, item->offset + 1},
                     tally_of(item->size, item->transient));
    if (item->group)
        backlog->ends_turn(backlog, item->group);
    if (item->gone)
        backlog->borrowed->missed(backlog->borrowed, (struct range){item->offset, item->offset + 1}, true);
    backlog_forget(backlog, item);
}

/* With nothing out, one range settles all that a lane ever had, and the returned need not be put in order. */
static void count_returned_as_fresh(struct backlog *backlog, struct ring *returned)
{
    for (size_t i = 0; i < returned->count; i++) {
        struct item item = ((const struct ranked_item *)ring_at(returned, i))->item;
        struct lane *lane = &backlog->lanes[item.lane];
        if (item.logged) {
            tally_add(&lane->fresh, tally_of(item.size, item.transient));
            lane->taken_end = MIN(lane->taken_end, item.offset);
        }
        item.logged = false;
        backlog_settle(backlog, &item);
    }
    ring_free(returned);
}

static void purge_lane(struct backlog *backlog, struct lane *lane)
{
    for (const struct ranked_item *returned; (returned = ring_first(&lane->returned)); heap_pop(&lane->returned))
        backlog_settle(backlog, &returned->item);
    forget_ready(backlog, lane);
    source_close(&lane->source);
    lane->unread = 0;
    if (lane->fresh.count == 0)
        return;
    struct range rest = {lane->taken_end, backlog->appender->offsets.end};
    settle_range(backlog, (unsigned)(lane - backlog->lanes), rest, lane->fresh);
    lane->taken_end = rest.end;
    lane->fresh = (struct tally){0};
}

void backlog_purge(struct backlog *backlog, bool is_all)
{
    for (struct lane *lane = backlog->lanes; is_all && lane < lanes_end(backlog); lane++)
        count_returned_as_fresh(backlog, &lane->returned);
    for (struct lane *lane = backlog->lanes; lane < lanes_end(backlog); lane++)
        purge_lane(backlog, lane);
    source_close(&backlog->refetch);
    backlog_log_settled(backlog);
    backlog->count = backlog->size = backlog->unlogged = backlog->round_position = 0;
    free(backlog->fault);
    backlog->fault = NULL;
}

/* ---- Opening and closing ---- */

void backlog_open(struct backlog *backlog, struct appender *appender, struct ledger *ledger,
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
        struct tally owed = tally_without_transient(ledger_owed_in(ledger, i));
        had_transient |= ledger->lanes[i].owed.transient_count > 0;
        backlog->lanes[i] = lane_with(owed);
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
            backlog_forget(backlog, &((struct ranked_item *)ring_at(&lane->returned, i))->item);
        ring_free(&lane->returned);
        forget_ready(backlog, lane);
        source_close(&lane->source);
    }
    source_close(&backlog->refetch);
    free(backlog->lanes);
    free(backlog->fault);
    list_remove(&backlog->user.link);
    task_cancel(&backlog->log_settled);
}
