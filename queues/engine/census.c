/* Counts a queue's unsettled messages by a key that only their headers tell: where and why they died, for
 * QUERY_DEAD_LETTERS, or their group, for QUERY_PAUSED_GROUPS.
 *
 * The log is counted in blocks of offsets, and each block's counts are cached for a while. A query that is repeated
 * therefore reads only the blocks that have changed, which are usually the first and the last.
 *
 *   a block's counts:  for each key, u32 size | key | varint count
 */
#include "queues/engine/log_query.h"

enum { BLOCK_LENGTH = 4096, CACHE_TIME = 60000 /* Milliseconds. */ };

#define CACHE_SIZE_MAX MIB

enum census_kind { CENSUS_DEATHS, CENSUS_GROUPS, CENSUS_KIND_COUNT };

struct counted_block {
    uint64_t number, version;
    struct bytes counts;
};

struct census_cache {
    struct engine *engine;
    struct ring blocks[CENSUS_KIND_COUNT]; /* Of struct counted_block, by number. */
    size_t size;
    struct timer expiry;
};

struct key_count {
    struct hash_link by_key;
    uint64_t count;
    uint8_t key[];
};

struct census {
    enum census_kind kind;
    struct hash_table totals; /* Of struct key_count: the keys that were asked for. */
    uint64_t *firsts;         /* For each priority level, the first offset that counts. */
    uint64_t cursor, end;
    struct range block;         /* The block that is being read; empty between blocks. */
    uint64_t version;           /* Of that block, when its reading began. */
    struct hash_table in_block; /* Of struct key_count: all keys of that block. */
    struct buffer scratch;
};

/* ---- Counts ---- */

static struct key_count *find_count(const struct hash_table *counts, struct bytes key)
{
    return HASH_FIND(counts, key, struct key_count, by_key);
}

static struct key_count *ensure_count(struct hash_table *counts, struct bytes key)
{
    struct key_count *entry = find_count(counts, key);
    if (!entry) {
        entry = xcalloc(1, sizeof *entry + key.size);
        put_bytes(entry->key, key);
        hash_add(counts, &entry->by_key, (struct bytes){entry->key, key.size});
    }
    return entry;
}

static void free_counts(struct hash_table *counts)
{
    HASH_EACH (entry, counts, struct key_count, by_key) {
        hash_remove(counts, &entry->by_key);
        free(entry);
    }
}

static void add_to_totals(struct census *census, struct bytes key, uint64_t count)
{
    struct key_count *total = key.data ? find_count(&census->totals, key) : NULL;
    if (total)
        total->count += count;
}

static void add_block_to_totals(struct census *census, struct bytes counts)
{
    for (struct scanner in = scanner_of(counts); in.rest.size;) {
        struct bytes key = scan_long(&in);
        add_to_totals(census, key, scan_varint(&in));
    }
}

static struct bytes death_key(struct census *census, enum death_reason reason, struct bytes queue)
{
    census->scratch.size = 0;
    buffer_add_u8(&census->scratch, (uint8_t)reason);
    buffer_add(&census->scratch, queue);
    return buffer_bytes(&census->scratch);
}

/* NULL data for a message that does not count. */
static struct bytes key_of(struct log_query *run, const struct message *message)
{
    struct census *census = run->state;
    struct death_record death;
    if (census->kind == CENSUS_GROUPS)
        return message_groups_paused_name(run->engine->groups, message);
    enum death_reason reason = death_find_latest(message, &death) ? death_reason_find(death.reason) : DEATH_NONE;
    return reason && death.queue.size <= UINT8_MAX ? death_key(census, reason, death.queue) : (struct bytes){0};
}

/* ---- The cache ---- */

static void forget_block(struct census_cache *cache, struct ring *blocks, size_t place)
{
    struct bytes counts = RING_AT(blocks, struct counted_block, place).counts;
    cache->size -= sizeof(struct counted_block) + counts.size;
    bytes_free(counts);
    ring_remove(blocks, place, 1);
}

static void forget_before(struct census_cache *cache, struct ring *blocks, uint64_t number)
{
    while (blocks->count && RING_AT(blocks, struct counted_block, 0).number < number)
        forget_block(cache, blocks, 0);
}

void census_forget(struct engine *engine)
{
    struct census_cache *cache = engine->census_cache;
    if (!cache)
        return;
    for (struct ring *blocks = cache->blocks; blocks < cache->blocks + CENSUS_KIND_COUNT; blocks++) {
        forget_before(cache, blocks, UINT64_MAX);
        ring_free(blocks);
    }
    timer_cancel(engine->queue.host->loop, &cache->expiry);
    free(cache);
    engine->census_cache = NULL;
}

static void expire(struct timer *timer)
{
    census_forget(CONTAINER_OF(timer, struct census_cache, expiry)->engine);
}

static struct census_cache *use_cache(struct engine *engine)
{
    if (!engine->census_cache) {
        engine->census_cache = xmalloc(sizeof *engine->census_cache);
        *engine->census_cache = (struct census_cache){
            engine, {RING_OF(struct counted_block), RING_OF(struct counted_block)}, .expiry.fire = expire};
    }
    timer_set(engine->queue.host->loop, &engine->census_cache->expiry, CACHE_TIME);
    return engine->census_cache;
}

/* A sum of numbers that only rise, and of which one rises with every change to the block's counts. */
static uint64_t version_of(const struct log_query *run, struct range block)
{
    const struct census *census = run->state;
    const struct queue_state *state = run->engine->queue_state;
    uint64_t version = block.end + (census->kind == CENSUS_GROUPS ? run->engine->groups->pause_total : 0);
    for (unsigned i = 0; i < state->level_count; i++)
        version += ranges_overlap(&state->levels[i].settled, block) +
                   MIN(MAX(census->firsts[i], block.first), block.end) - block.first;
    return version;
}

/* ---- Steps ---- */

static void begin_block(struct log_query *run)
{
    struct census *census = run->state;
    struct census_cache *cache = use_cache(run->engine);
    struct ring *blocks = &cache->blocks[census->kind];
    uint64_t number = census->cursor / BLOCK_LENGTH;
    struct range block = {number * BLOCK_LENGTH, MIN((number + 1) * BLOCK_LENGTH, census->end)};
    size_t place = ring_search(blocks, offsetof(struct counted_block, number), number);
    const struct counted_block *cached = place < blocks->count ? ring_at(blocks, place) : NULL;
    census->version = version_of(run, block);
    if (cached && cached->number == number && cached->version == census->version) {
        add_block_to_totals(census, cached->counts);
        run->job.cost += cached->counts.size / 16;
        census->cursor = block.end;
        return;
    }
    if (cached && cached->number == number)
        forget_block(cache, blocks, place);
    census->block = block;
}

static void end_block(struct log_query *run)
{
    struct census *census = run->state;
    struct census_cache *cache = use_cache(run->engine);
    struct ring *blocks = &cache->blocks[census->kind];
    census->scratch.size = 0;
    HASH_EACH (entry, &census->in_block, struct key_count, by_key) {
        buffer_add_long(&census->scratch, entry->by_key.key);
        buffer_add_varint(&census->scratch, entry->count);
    }
    free_counts(&census->in_block);
    struct bytes counts = buffer_bytes(&census->scratch);
    add_block_to_totals(census, counts);
    uint64_t number = census->block.first / BLOCK_LENGTH;
    census->block = (struct range){0};
    if (cache->size + counts.size > CACHE_SIZE_MAX)
        return;
    cache->size += sizeof(struct counted_block) + counts.size;
    size_t place = ring_search(blocks, offsetof(struct counted_block, number), number);
    RING_INSERT(blocks, struct counted_block, place) =
        (struct counted_block){number, census->version, bytes_copy(counts)};
}

static void count_record(struct log_query *run, const struct record *record)
{
    struct census *census = run->state;
    unsigned level = queue_state_level_of(run->engine->queue_state, record->head, record->notes);
    log_query_charge(run, record);
    if (level == RECORD_PARKED || record->offset < census->firsts[level] ||
        !queue_state_is_unsettled(run->engine->queue_state, level, record, run->engine->backlog.recovered_end))
        return;
    struct message *message = record_to_head(record->head, record->data);
    struct bytes key = key_of(run, message);
    if (key.data)
        ensure_count(&census->in_block, key)->count++;
    message_release(message);
}

static void write_answer(struct census *census, struct query *query)
{
    if (census->kind == CENSUS_GROUPS) {
        HASH_EACH (total, &census->totals, struct key_count, by_key) {
            buffer_add_short(&query->answer, total->by_key.key);
            buffer_add_varint(&query->answer, total->count);
        }
        return;
    }
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++) {
        struct bytes key = death_key(census, reason, buffer_bytes(&query->question));
        buffer_add_varint(&query->answer, find_count(&census->totals, key)->count);
    }
}

static enum log_read step(struct log_query *run)
{
    struct census *census = run->state;
    census->cursor = queue_state_next_live(run->engine->queue_state, census->cursor).first;
    if (census->cursor < census->block.end) {
        struct record record;
        enum log_read result = run->source->read(run->source, census->cursor, &record);
        if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
            return result;
        bool is_in_block = result == LOG_READ_FOUND && record.offset < census->block.end;
        census->cursor = is_in_block ? record.offset + 1 : census->block.end;
        if (is_in_block)
            count_record(run, &record);
    } else if (census->block.end) {
        end_block(run);
    } else if (census->cursor < census->end) {
        begin_block(run);
    } else {
        write_answer(census, run->query);
        return LOG_READ_END;
    }
    return LOG_READ_FOUND;
}

/* ---- Beginning and ending ---- */

static void count_if_unlogged(struct log_query *run, const struct queue_item *item)
{
    if (!item->logged)
        add_to_totals(run->state, key_of(run, item->message), 1);
}

/* A transient message that was delivered from memory is never logged. */
static void begin_deaths(struct log_query *run)
{
    struct census *census = run->state;
    struct engine *engine = run->engine;
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++)
        ensure_count(&census->totals, death_key(census, reason, buffer_bytes(&run->query->question)));
    const struct ring *requeued = &engine->backlog.levels[0].requeued;
    for (size_t i = 0; i < requeued->count; i++)
        count_if_unlogged(run, &RING_AT(requeued, struct ranked_item, i).item);
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        for (const struct unacked *unacked = id_table_first(&subscription->unacked); unacked;
             unacked = id_table_from(&subscription->unacked, id_table_id(unacked) + 1))
            count_if_unlogged(run, &unacked->item);
}

/* The groups know the messages that have been taken from the backlog, so only the later ones are read. */
static void begin_groups(struct log_query *run)
{
    struct census *census = run->state;
    struct engine *engine = run->engine;
    message_groups_list_paused(engine->groups, &census->scratch);
    for (struct scanner in = scanner_of(buffer_bytes(&census->scratch)); in.rest.size;) {
        struct key_count *total = ensure_count(&census->totals, scan_short(&in));
        total->count = scan_varint(&in);
    }
    census->cursor = census->end;
    for (unsigned i = 0; i < engine->queue_state->level_count; i++) {
        const struct priority_level *level = &engine->backlog.levels[i];
        census->firsts[i] = level->taken_end;
        if (level->fresh.count)
            census->cursor = MIN(census->cursor, level->taken_end);
    }
}

static void begin(struct log_query *run)
{
    struct census *census = run->state;
    const struct queue_state *state = run->engine->queue_state;
    census->kind = run->query->kind == QUERY_PAUSED_GROUPS ? CENSUS_GROUPS : CENSUS_DEATHS;
    census->end = state->end;
    census->firsts = xcalloc(state->urgent_level + 1U, sizeof *census->firsts);
    if (census->kind == CENSUS_GROUPS)
        begin_groups(run);
    else
        begin_deaths(run);
    struct census_cache *cache = run->engine->census_cache;
    if (cache)
        forget_before(cache, &cache->blocks[census->kind],
                      queue_state_next_live(state, census->cursor).first / BLOCK_LENGTH);
}

static void end(struct log_query *run)
{
    struct census *census = run->state;
    free_counts(&census->totals);
    free_counts(&census->in_block);
    free(census->firsts);
    buffer_free(&census->scratch);
}

const struct log_query_type census_type = {sizeof(struct census), begin, step, end, .changes_queue = false};
