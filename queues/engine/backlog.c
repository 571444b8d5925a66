#include "queues/engine/backlog.h"

#include "core/base/heap.h"
#include "core/base/logger.h"

enum {
    MESSAGE_OVERHEAD = sizeof(struct message) + sizeof(struct queue_item) + 16,
    HELD_MAX_UNCONSUMED = 256 * 1024,
    HELD_MAX_CHECKED_OUT = 4 * 1024 * 1024,
    QUORUM_ROUND = 3, /* Every so many deliveries, a quorum queue sends its oldest message of any priority. */
};

static void hold(struct backlog *backlog, struct queue_item *item, struct message *message)
{
    size_t size = message_data_size(message) + MESSAGE_OVERHEAD;
    backlog->held += size;
    backlog->cache->used += size;
    item->message = message;
}

void backlog_release(struct backlog *backlog, const struct queue_item *item)
{
    if (!item->message)
        return;
    size_t size = message_data_size(item->message) + MESSAGE_OVERHEAD;
    backlog->held -= size;
    backlog->cache->used -= size;
    message_release(item->message);
}

static struct priority_level *levels_end(const struct backlog *backlog)
{
    return backlog->levels + backlog->queue_state->level_count;
}

static void forget_ready(struct backlog *backlog, struct priority_level *level)
{
    for (size_t i = 0; i < level->ready.count; i++)
        backlog_release(backlog, ring_at(&level->ready, i));
    ring_free(&level->ready);
}

struct buffer *backlog_add_control(struct backlog *backlog)
{
    struct buffer *out = appender_add_control(backlog->appender);
    if (backlog->borrowed)
        buffer_add(out, backlog->borrowed->prefix);
    return out;
}

void backlog_log_settled(struct backlog *backlog)
{
    struct settled_run *run = &backlog->settled;
    if (run->offsets.first < run->offsets.end)
        queue_state_add_settle(backlog_add_control(backlog), run->level, run->offsets, &run->totals);
    *run = (struct settled_run){0};
}

static void log_settled_at_end_of_turn(struct task *task)
{
    backlog_log_settled(CONTAINER_OF(task, struct backlog, log_settled));
}

static void settle_range(struct backlog *backlog, unsigned level, struct range offsets, struct totals totals)
{
    struct settled_run *run = &backlog->settled;
    if (level != run->level || offsets.first != run->offsets.end) {
        backlog_log_settled(backlog);
        run->level = level;
        run->offsets.first = offsets.first;
    }
    run->offsets.end = offsets.end;
    totals_add(&run->totals, totals);
    loop_defer(backlog->appender->replica.loop, &backlog->log_settled);
}

/* ---- Coming in ---- */

static void write_to_log(struct backlog *backlog, struct queue_item *item, const struct message *message)
{
    struct buffer *out = appender_begin_message(backlog->appender, item->offset, backlog->appender->replica.loop->wall);
    struct record_notes notes = {.deadline = item->deadline, .requeue_count = item->requeue_count};
    if (item->level != queue_state_level_of(backlog->queue_state, message, notes))
        notes.level = item->level + 1;
    record_add(out, message, notes);
    appender_end_message(backlog->appender);
    item->logged = true;
    totals_add(&backlog->levels[item->level].fresh, totals_of(item->size, item->transient));
}

void backlog_log_unlogged(struct backlog *backlog)
{
    const struct ring *ready = &backlog->levels[0].ready;
    for (; backlog->unlogged > 0; backlog->unlogged--) {
        struct queue_item *item = ring_at(ready, ready->count - backlog->unlogged);
        write_to_log(backlog, item, item->message);
    }
}

void backlog_evict(struct backlog *backlog)
{
    backlog_log_unlogged(backlog);
    for (struct priority_level *level = backlog->levels; level < levels_end(backlog); level++) {
        const struct queue_item *first = ring_first(&level->ready);
        if (!first)
            continue;
        level->cursor = first->offset;
        level->unread += level->ready.count;
        forget_ready(backlog, level);
    }
}

static void evict(struct cache_user *user)
{
    backlog_evict(CONTAINER_OF(user, struct backlog, user));
}

static bool has_memory(const struct backlog *backlog)
{
    size_t share =
        backlog->has_consumers ? backlog->cache->budget / 2 : MIN(HELD_MAX_UNCONSUMED, backlog->cache->budget / 2);
    return backlog->held < share && cache_has_room(backlog->cache);
}

static struct priority_level level_with(struct totals unsettled)
{
    return (struct priority_level){.requeued = RING_OF(struct ranked_item),
                                   .ready = RING_OF(struct queue_item),
                                   .unread = unsettled.count,
                                   .fresh = unsettled};
}

static void add_urgent_level(struct backlog *backlog)
{
    struct queue_state *queue_state = backlog->queue_state;
    queue_state_add_urgent_level(queue_state);
    backlog->levels = xrealloc(backlog->levels, queue_state->level_count * sizeof *backlog->levels);
    backlog->levels[queue_state->urgent_level] = level_with((struct totals){0});
}

bool backlog_push(struct backlog *backlog, struct message *message, struct record_notes notes)
{
    const struct queue_state *queue_state = backlog->queue_state;
    if (notes.level > queue_state->level_count)
        add_urgent_level(backlog);
    struct queue_item item = {
        .offset = backlog->next_offset++,
        .deadline = notes.deadline,
        .size = message->body_size,
        .requeue_count = notes.requeue_count,
        .level = (uint16_t)queue_state_level_of(queue_state, message, notes),
        .transient = queue_state_is_transient(queue_state, message),
    };
    struct priority_level *level = &backlog->levels[item.level];
    backlog->count++;
    backlog->size += item.size;

    bool has_room = level->unread == 0 && has_memory(backlog);
    bool must_persist = !item.transient && backlog->appender->replica.mode != REPLICA_VOLATILE;
    if (has_room && !must_persist && !backlog->logs_all && queue_state->level_count == 1) {
        backlog->unlogged++;
    } else {
        backlog_log_unlogged(backlog);
        write_to_log(backlog, &item, message);
    }
    if (has_room || (backlog->has_consumers && level->unread == 0 && level->ready.count == 0)) {
        hold(backlog, &item, message_hold(message));
        RING_PUSH(&level->ready, struct queue_item) = item;
        list_add(&backlog->cache->users, &backlog->user.link);
    } else if (level->unread++ == 0) {
        level->cursor = item.offset;
    }
    return item.logged;
}

void backlog_extend(struct backlog *backlog)
{
    uint64_t added = backlog->queue_state->end - backlog->next_offset;
    backlog->next_offset += added;
    backlog->count += added;
    backlog->levels[0].unread += added;
    backlog->levels[0].fresh.count += added;
}

struct queue_item backlog_wrap(struct backlog *backlog, struct message *message)
{
    struct queue_item item = {.size = message->body_size};
    hold(backlog, &item, message_hold(message));
    return item;
}

/* ---- Reading back ---- */

static enum log_read read_from(struct backlog *backlog, struct message_source **source, struct task *wake,
                               uint64_t offset, bool may_end, struct record *record)
{
    struct appender *appender = backlog->appender;
    struct borrowed_log *borrowed = backlog->borrowed;
    if (!*source)
        *source = borrowed ? borrowed->open(borrowed, wake) : message_source_open(appender->replica.log, wake);
    enum log_read result = (*source)->read(*source, offset, record);
    if (result == LOG_READ_END && !borrowed) {
        appender_seal(appender);
        result = (*source)->read(*source, offset, record);
        if (result == LOG_READ_END && (!may_end || offset > backlog->next_offset))
            result = log_reader_refuse((*source)->reader, offset, "is missing");
    }
    if (result == LOG_READ_DAMAGED) {
        free(backlog->fault);
        backlog->fault = error_copy((*source)->reader->fault);
        message_source_close(source);
    }
    return result;
}

/* A log may have lost its last messages while it had one member, and have gained others since. */
enum log_read backlog_read(struct backlog *backlog, struct message_source **source, struct task *wake, uint64_t offset,
                           struct record *record)
{
    return read_from(backlog, source, wake, offset, true, record);
}

static bool was_removed(const struct priority_level *level, uint64_t offset)
{
    return ranges_count(&level->removed) && ranges_next_absent(&level->removed, offset) != offset;
}

bool backlog_awaits(const struct backlog *backlog, unsigned level, const struct record *record)
{
    if (was_removed(&backlog->levels[level], record->offset))
        return false;
    return record->offset >= backlog->recovered_end
               ? queue_state_level_of(backlog->queue_state, record->head, record->notes) == level
               : queue_state_is_unsettled(backlog->queue_state, level, record, backlog->recovered_end);
}

void backlog_write_off(struct backlog *backlog, unsigned number, struct totals present)
{
    struct priority_level *level = &backlog->levels[number];
    struct totals lost = level->fresh;
    totals_subtract(&lost, present);
    if (present.count >= level->fresh.count)
        return;
    logger_error("%s goes on without %" PRIu64 " message(s) that its log no longer has",
                 backlog->appender->replica.label, lost.count);
    /* The offsets are settled when the next message of the level is taken. */
    backlog_log_settled(backlog);
    queue_state_add_settle(backlog_add_control(backlog), number, (struct range){0}, &lost);
    level->fresh = present;
    level->unread = present.count;
    backlog->count -= lost.count;
    backlog->size -= lost.size;
    if (level->unread == 0)
        message_source_close(&level->source);
}

/* Settles the offsets from the cursor up to `end`, for which a borrowed log has no messages. */
static void pass_gap(struct backlog *backlog, struct priority_level *level, uint64_t end)
{
    const struct ranges *settled = &backlog->queue_state->levels[0].settled;
    for (; (level->cursor = ranges_next_absent(settled, level->cursor)) < end;) {
        struct range gap = {level->cursor, MIN(end, ranges_from(settled, level->cursor).first)};
        level->cursor = gap.end;
        level->unread -= gap.end - gap.first;
        backlog->count -= gap.end - gap.first;
        backlog->borrowed->missed(backlog->borrowed, gap, false);
        settle_range(backlog, 0, gap, (struct totals){0});
    }
}

/* Finds the level's next unread message. A borrowed log can turn out to have none. */
static enum log_read find_unread(struct backlog *backlog, struct priority_level *level, struct record *record)
{
    unsigned number = (unsigned)(level - backlog->levels);
    while (!backlog->recount) {
        if (level->cursor < backlog->recovered_end)
            level->cursor = ranges_next_absent(&backlog->queue_state->levels[number].settled, level->cursor);
        /* Only a log with no other member can lose unread messages. */
        bool may_end = replica_is_sole(&backlog->appender->replica);
        enum log_read result = read_from(backlog, &level->source, backlog->wake, level->cursor, may_end, record);
        if (backlog->borrowed && (result == LOG_READ_FOUND || result == LOG_READ_END))
            pass_gap(backlog, level, MIN(result == LOG_READ_END ? UINT64_MAX : record->offset, backlog->next_offset));
        /* An operator may have acknowledged a loss before it had been counted. */
        if (!backlog->borrowed && result == LOG_READ_END) {
            recount_start(backlog);
            break;
        }
        if (result != LOG_READ_FOUND || level->unread == 0)
            return level->unread ? result : LOG_READ_END;
        level->cursor = MAX(level->cursor, record->offset + 1);
        if (backlog_awaits(backlog, number, record))
            return LOG_READ_FOUND;
    }
    return LOG_READ_WAIT;
}

static enum log_read read_ahead(struct backlog *backlog, struct priority_level *level)
{
    unsigned number = (unsigned)(level - backlog->levels);
    struct record record;
    enum log_read result = find_unread(backlog, level, &record);
    if (result != LOG_READ_FOUND)
        return result;
    struct delivery_state delivery_state = queue_state_delivery_state(backlog->queue_state, number, record.offset);
    struct queue_item *item = ring_push(&level->ready);
    *item = (struct queue_item){
        .offset = record.offset,
        .deadline = record.notes.deadline,
        .size = backlog->borrowed ? 0 : record.head->body_size,
        .requeue_count = MAX(delivery_state.requeue_count, record.notes.requeue_count),
        .level = (uint16_t)number,
        .death_reason = (uint8_t)delivery_state.death_reason,
        .logged = true,
        .transient = queue_state_is_transient(backlog->queue_state, record.head),
        .redelivered = record.offset < backlog->recovered_mark,
        .isolated = delivery_state.isolated,
        .has_due_time = delivery_state.due != 0,
    };
    hold(backlog, item, record_to_message(record.head, record.data));
    if (--level->unread == 0)
        message_source_close(&level->source);
    return LOG_READ_FOUND;
}

enum log_read backlog_fetch(struct backlog *backlog, struct queue_item *item, struct message_source **source,
                            struct task *wake)
{
    if (item->message)
        return LOG_READ_FOUND;
    struct record record;
    enum log_read result = backlog_read(backlog, source, wake, item->offset, &record);
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    item->gone = result == LOG_READ_END || record.offset != item->offset;
    /* A consumer may have held the message when damage took it, and the log may have gained members since. */
    if (item->gone && !backlog->borrowed)
        logger_limited(LOGGER_ERROR,
                       "%s goes on without the message at offset %" PRIu64 ", which its log no longer has",
                       backlog->appender->replica.label, item->offset);
    hold(backlog, item,
         item->gone ? message_create(&(struct message_parts){.properties = BYTES("\0\0")})
                    : record_to_message(record.head, record.data));
    return LOG_READ_FOUND;
}

/* ---- Going out ---- */

static bool has_fresh(const struct priority_level *level)
{
    return level->ready.count || level->unread;
}

/* A quorum queue's requeued messages all wait in its first level, and go before any fresh ones. */
static struct priority_level *next_quorum_level(struct backlog *backlog)
{
    struct priority_level *normal = &backlog->levels[0], *high = &backlog->levels[1];
    if (normal->requeued.count || !has_fresh(high))
        return normal;
    if (!has_fresh(normal) || backlog->round_position < QUORUM_ROUND - 1)
        return high;
    /* A head that is only in the log must be read before it can be compared. */
    const struct queue_item *normal_head = ring_first(&normal->ready), *high_head = ring_first(&high->ready);
    return !normal_head || (high_head && normal_head->offset < high_head->offset) ? normal : high;
}

static struct priority_level *next_level(struct backlog *backlog)
{
    if (queue_traits(backlog->queue_state->type).has_two_priorities && !backlog_has_urgent(backlog))
        return next_quorum_level(backlog);
    struct priority_level *level = levels_end(backlog) - 1;
    while (!level->requeued.count && !has_fresh(level))
        level--;
    return level;
}

static struct priority_level *level_of_requeued(struct backlog *backlog, const struct queue_item *item)
{
    return &backlog->levels[queue_traits(backlog->queue_state->type).requeues_in_sequence ? 0 : item->level];
}

enum log_read backlog_peek(struct backlog *backlog, struct queue_item **item)
{
    if (backlog->count == 0)
        return LOG_READ_END;
    struct priority_level *level = next_level(backlog);
    struct ranked_item *requeued = ring_first(&level->requeued);
    if (requeued) {
        *item = &requeued->item;
        return backlog_fetch(backlog, *item, &backlog->refetch, backlog->wake);
    }
    enum log_read result = LOG_READ_FOUND;
    while (!level->ready.count && (result = read_ahead(backlog, level)) == LOG_READ_FOUND)
        level = next_level(backlog);
    *item = ring_first(&level->ready);
    return result;
}

static void take_fresh(struct backlog *backlog, const struct queue_item *item)
{
    struct priority_level *level = &backlog->levels[item->level];
    ring_pop(&level->ready);
    backlog->round_position = (uint8_t)((backlog->round_position + 1) % QUORUM_ROUND);
    if (!item->logged) {
        backlog->unlogged--;
        return;
    }
    totals_subtract(&level->fresh, totals_of(item->size, item->transient));
    /* The skipped offsets hold no unsettled message of this level. Settling them lets its settled ranges merge. */
    if (level->taken_end < item->offset)
        settle_range(backlog, item->level, (struct range){level->taken_end, item->offset}, (struct totals){0});
    level->taken_end = item->offset + 1;
}

struct queue_item backlog_take(struct backlog *backlog, const struct queue_item *peeked)
{
    struct queue_item item = *peeked;
    struct ring *requeued = &level_of_requeued(backlog, &item)->requeued;
    if (peeked == ring_first(&backlog->levels[item.level].ready)) {
        take_fresh(backlog, &item);
    } else {
        heap_pop(requeued);
        if (requeued->count == 0)
            message_source_close(&backlog->refetch);
    }
    backlog->count--;
    backlog->size -= item.size;
    return item;
}

void backlog_unload(struct backlog *backlog, struct queue_item *item)
{
    backlog_release(backlog, item);
    item->message = NULL;
}

void backlog_check_out(struct backlog *backlog, struct queue_item *item)
{
    const struct message_cache *cache = backlog->cache;
    if (item->logged && (backlog->held >= HELD_MAX_CHECKED_OUT || cache->used >= cache->budget / 2))
        backlog_unload(backlog, item);
}

void backlog_log_delivery_state(struct backlog *backlog, const struct queue_item *item, uint64_t due)
{
    if (item->logged)
        queue_state_add_delivery_state(
            backlog_add_control(backlog), item->level, item->offset,
            (struct delivery_state){item->requeue_count, item->death_reason, item->isolated, due});
}

void backlog_requeue(struct backlog *backlog, const struct queue_item *item, bool keeps_place)
{
    bool is_in_sequence = queue_traits(backlog->queue_state->type).requeues_in_sequence && !keeps_place;
    uint64_t rank = is_in_sequence ? backlog->requeue_sequence++ : UINT64_C(1) << 63 | item->offset;
    heap_push(&level_of_requeued(backlog, item)->requeued, &(struct ranked_item){rank, *item});
    backlog->count++;
    backlog->size += item->size;
}

void backlog_settle(struct backlog *backlog, const struct queue_item *item)
{
    if (item->logged)
        settle_range(backlog, item->level, (struct range){item->offset, item->offset + 1},
                     totals_of(item->size, item->transient));
    if (item->group)
        backlog->unlock_group(backlog, item->group);
    if (item->gone && backlog->borrowed)
        backlog->borrowed->missed(backlog->borrowed, (struct range){item->offset, item->offset + 1}, true);
    backlog_release(backlog, item);
}

/* ---- Removing ---- */

bool ranked_items_take(struct ring *heap, uint64_t offset, struct queue_item *item)
{
    for (size_t i = 0; i < heap->count; i++) {
        *item = RING_AT(heap, struct ranked_item, i).item;
        if (item->offset == offset) {
            heap_remove(heap, i);
            return true;
        }
    }
    return false;
}

bool ranked_items_take_lost(struct ring *heap, struct range lost, struct queue_item *item)
{
    RING_EACH (ranked, heap, const struct ranked_item)
        if (!ranked->item.message && ranked->item.offset >= lost.first && ranked->item.offset < lost.end)
            return ranked_items_take(heap, ranked->item.offset, item);
    return false;
}

static void settle_ready(struct backlog *backlog, const struct queue_item *item)
{
    backlog->count--;
    backlog->size -= item->size;
    backlog_settle(backlog, item);
}

static void remove_fresh(struct backlog *backlog, const struct queue_item *item)
{
    struct priority_level *level = &backlog->levels[item->level];
    totals_subtract(&level->fresh, totals_of(item->size, item->transient));
    sorted_map_remove(&level->removed.firsts, 0, level->taken_end);
    ranges_add(&level->removed, (struct range){item->offset, item->offset + 1});
    settle_ready(backlog, item);
    /* A recount may have counted this message already. */
    if (backlog->recount)
        recount_start(backlog);
}

bool backlog_remove(struct backlog *backlog, uint64_t offset)
{
    backlog_log_unlogged(backlog);
    for (struct priority_level *level = backlog->levels; level < levels_end(backlog); level++) {
        struct queue_item item;
        if (ranked_items_take(&level->requeued, offset, &item)) {
            message_source_close(&backlog->refetch);
            settle_ready(backlog, &item);
            return true;
        }
        size_t place = ring_search(&level->ready, offsetof(struct queue_item, offset), offset);
        if (place < level->ready.count && RING_AT(&level->ready, struct queue_item, place).offset == offset) {
            item = RING_AT(&level->ready, struct queue_item, place);
            ring_remove(&level->ready, place, 1);
            remove_fresh(backlog, &item);
            return true;
        }
    }
    return false;
}

void backlog_remove_lost(struct backlog *backlog, struct range lost)
{
    for (struct priority_level *level = backlog->levels; level < levels_end(backlog); level++) {
        for (struct queue_item item; ranked_items_take_lost(&level->requeued, lost, &item);) {
            message_source_close(&backlog->refetch);
            settle_ready(backlog, &item);
        }
    }
}

bool backlog_remove_unread(struct backlog *backlog, const struct record *record)
{
    unsigned number = queue_state_level_of(backlog->queue_state, record->head, record->notes);
    struct priority_level *level = number < backlog->queue_state->level_count ? &backlog->levels[number] : NULL;
    if (!level || level->unread == 0 || record->offset < level->cursor || was_removed(level, record->offset) ||
        !queue_state_is_unsettled(backlog->queue_state, number, record, backlog->recovered_end))
        return false;
    if (--level->unread == 0)
        message_source_close(&level->source);
    remove_fresh(backlog,
                 &(struct queue_item){.offset = record->offset,
                                      .size = record->head->body_size,
                                      .level = (uint16_t)number,
                                      .logged = true,
                                      .transient = queue_state_is_transient(backlog->queue_state, record->head)});
    return true;
}

/* With nothing checked out, one range settles a whole level, so the requeued messages need not be sorted. */
static void count_requeued_as_fresh(struct backlog *backlog, struct ring *requeued)
{
    for (size_t i = 0; i < requeued->count; i++) {
        struct queue_item item = RING_AT(requeued, const struct ranked_item, i).item;
        struct priority_level *level = &backlog->levels[item.level];
        if (item.logged) {
            totals_add(&level->fresh, totals_of(item.size, item.transient));
            level->taken_end = MIN(level->taken_end, item.offset);
        }
        item.logged = false;
        backlog_settle(backlog, &item);
    }
    ring_free(requeued);
}

static void purge_level(struct backlog *backlog, struct priority_level *level)
{
    for (const struct ranked_item *requeued; (requeued = ring_first(&level->requeued)); heap_pop(&level->requeued))
        backlog_settle(backlog, &requeued->item);
    forget_ready(backlog, level);
    message_source_close(&level->source);
    level->unread = 0;
    if (level->fresh.count == 0)
        return;
    struct range rest = {level->taken_end, backlog->appender->offsets.end};
    settle_range(backlog, (unsigned)(level - backlog->levels), rest, level->fresh);
    level->taken_end = rest.end;
    level->fresh = (struct totals){0};
}

void backlog_purge(struct backlog *backlog, bool is_all)
{
    recount_end(backlog);
    for (struct priority_level *level = backlog->levels; is_all && level < levels_end(backlog); level++)
        count_requeued_as_fresh(backlog, &level->requeued);
    for (struct priority_level *level = backlog->levels; level < levels_end(backlog); level++)
        purge_level(backlog, level);
    message_source_close(&backlog->refetch);
    backlog_log_settled(backlog);
    backlog->count = backlog->size = backlog->unlogged = backlog->round_position = 0;
    free(backlog->fault);
    backlog->fault = NULL;
}

/* ---- Opening and closing ---- */

void backlog_open(struct backlog *backlog, struct appender *appender, struct queue_state *queue_state,
                  struct message_cache *cache, struct task *wake)
{
    *backlog = (struct backlog){
        .appender = appender,
        .queue_state = queue_state,
        .cache = cache,
        .wake = wake,
        .user.evict = evict,
        .levels = xcalloc(queue_state->level_count, sizeof *backlog->levels),
        .next_offset = queue_state->end,
        .recovered_end = queue_state->end,
        .recovered_mark = MIN(queue_state->delivered_mark, queue_state->end),
        .log_settled.run = log_settled_at_end_of_turn,
    };
    bool had_transient = false;
    for (unsigned i = 0; i < queue_state->level_count; i++) {
        struct totals unsettled = totals_without_transient(queue_state_unsettled_in(queue_state, i));
        had_transient |= queue_state->levels[i].unsettled.transient_count > 0;
        backlog->levels[i] = level_with(unsettled);
        backlog->count += unsettled.count;
        backlog->size += unsettled.size;
    }
    if (had_transient)
        queue_state_add_restart(appender_add_control(appender));
    appender_seal(appender);
}

void backlog_close(struct backlog *backlog)
{
    recount_end(backlog);
    for (struct priority_level *level = backlog->levels; level < levels_end(backlog); level++) {
        for (size_t i = 0; i < level->requeued.count; i++)
            backlog_release(backlog, &RING_AT(&level->requeued, struct ranked_item, i).item);
        ring_free(&level->requeued);
        ranges_free(&level->removed);
        forget_ready(backlog, level);
        message_source_close(&level->source);
    }
    message_source_close(&backlog->refetch);
    free(backlog->levels);
    free(backlog->fault);
    list_remove(&backlog->user.link);
    task_cancel(&backlog->log_settled);
}
