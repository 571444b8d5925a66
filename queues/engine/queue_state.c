#include "queues/engine/queue_state.h"

#include "cluster/replica.h"

enum queue_control_kind {
    CONTROL_SETTLE = 1,
    CONTROL_DELIVERY_STATE,
    CONTROL_MARK,
    CONTROL_RESTART,
    CONTROL_PAUSE,
    CONTROL_RESUME,
    CONTROL_UNPARK,
    CONTROL_ARRIVAL,
    CONTROL_MODIFICATION,
};
enum queue_state_section {
    SECTION_MARKS = SNAPSHOT_FIRST_MACHINE_SECTION,
    SECTION_SETTLED,
    SECTION_DELIVERY_STATES,
    SECTION_PAUSED,
    SECTION_PARKED,
    SECTION_ARRIVALS,
    SECTION_MODIFICATIONS,
};

enum { STATE_ISOLATED = 0x80, STATE_HAS_DUE = 0x40, STATE_DEATH_REASON = 0x3F };

/* A parked record's origin is, from the highest bits down: one more than the offset, or zero | level | reason. */
enum { ORIGIN_REASON_BITS = 3, ORIGIN_LEVEL_BITS = 9 };

/* A quorum queue has two priority levels, and takes priorities above this as high. */
enum { QUORUM_NORMAL_PRIORITY = 4 };

/* When other levels have written this many bytes past a level, it settles that gap, so as not to keep it on disk. */
enum { LEVEL_GAP_SIZE = 1024 * 1024 };

void queue_state_init(struct queue_state *state, enum queue_type type, uint8_t max_priority)
{
    *state = (struct queue_state){
        .type = type,
        .max_priority = max_priority,
        .urgent_level = queue_traits(type).has_two_priorities ? 2 : max_priority + 1U,
        /* A classic queue delivers without logging ahead, so after a crash any message may have been seen. */
        .delivered_mark = queue_traits(type).is_replicated ? 0 : UINT64_MAX,
    };
    state->level_count = state->urgent_level;
    state->levels = xcalloc(state->level_count, sizeof *state->levels);
}

void queue_state_init_borrowed(struct queue_state *state, uint64_t first)
{
    queue_state_init(state, QUEUE_QUORUM, 0);
    state->borrowed = true;
    state->end = state->delivered_mark = first;
    ranges_add(&state->levels[0].settled, (struct range){0, first});
}

void queue_state_extend(struct queue_state *state, uint64_t end)
{
    state->levels[0].end = state->end = MAX(end, state->end);
}

void queue_state_add_urgent_level(struct queue_state *state)
{
    if (state->level_count > state->urgent_level)
        return;
    state->levels = xrealloc(state->levels, ++state->level_count * sizeof *state->levels);
    state->levels[state->urgent_level] = (struct level_state){0};
}

static void apply_pause(struct queue_state *state, struct scanner *in)
{
    struct bytes name = scan_short(in);
    struct paused_group *group = HASH_FIND(&state->paused, name, struct paused_group, by_name);
    if (!group) {
        group = xmalloc(sizeof *group + name.size);
        put_bytes((uint8_t *)(group + 1), name);
        hash_add(&state->paused, &group->by_name, (struct bytes){(uint8_t *)(group + 1), name.size});
    }
    group->offset = scan_varint(in);
}

static void apply_resume(struct queue_state *state, struct scanner *in)
{
    struct bytes name = scan_short(in);
    struct paused_group *group = HASH_FIND(&state->paused, name, struct paused_group, by_name);
    if (group)
        hash_remove(&state->paused, &group->by_name);
    free(group);
}

void queue_state_free(struct queue_state *state)
{
    for (unsigned i = 0; i < state->level_count; i++) {
        ranges_free(&state->levels[i].settled);
        sorted_map_free(&state->levels[i].delivery_states);
        sorted_map_free(&state->levels[i].dues);
        modifications_free(&state->levels[i].modifications);
    }
    free(state->levels);
    HASH_EACH (group, &state->paused, struct paused_group, by_name)
        free(group);
    hash_free(&state->paused);
    parked_set_free(&state->parked);
    arrival_times_free(&state->arrivals);
}

struct record_notes queue_state_parked_notes(struct parked_origin origin, uint32_t requeue_count)
{
    uint64_t place = origin.is_logged ? (origin.offset + 1) << ORIGIN_LEVEL_BITS | origin.level : 0;
    return (struct record_notes){
        .origin = place << ORIGIN_REASON_BITS | origin.reason, .requeue_count = requeue_count, .level = RECORD_PARKED};
}

static struct parked_origin origin_of(struct record_notes notes)
{
    uint64_t place = notes.origin >> ORIGIN_REASON_BITS, end = place >> ORIGIN_LEVEL_BITS;
    return (struct parked_origin){end > 0, end - 1, place % (1U << ORIGIN_LEVEL_BITS),
                                  (enum death_reason)(notes.origin % (1U << ORIGIN_REASON_BITS))};
}

unsigned queue_state_level_of(const struct queue_state *state, const struct message *message, struct record_notes notes)
{
    if (notes.level)
        return notes.level == RECORD_PARKED ? RECORD_PARKED : MIN(notes.level - 1U, state->urgent_level);
    /* A message that was requeued at the end has lost its priority. */
    if (queue_traits(state->type).has_two_priorities)
        return message->priority > QUORUM_NORMAL_PRIORITY && notes.requeue_count == 0;
    return MIN(message->priority, state->max_priority);
}

bool queue_state_is_transient(const struct queue_state *state, const struct message *message)
{
    return !queue_traits(state->type).is_replicated && !(message->flags & MESSAGE_PERSISTENT);
}

static uint64_t pack_delivery_state(struct delivery_state delivery_state)
{
    return (uint64_t)delivery_state.requeue_count << 8 | (delivery_state.isolated ? STATE_ISOLATED : 0) |
           (delivery_state.due ? STATE_HAS_DUE : 0) | delivery_state.death_reason;
}

struct delivery_state queue_state_delivery_state(const struct queue_state *state, unsigned level, uint64_t offset)
{
    const struct sorted_pair *found = sorted_map_from(&state->levels[level].delivery_states, offset);
    if (!found || found->key != offset)
        return (struct delivery_state){0};
    uint64_t packed = found->value;
    return (struct delivery_state){
        (uint32_t)(packed >> 8), (enum death_reason)(packed & STATE_DEATH_REASON), packed & STATE_ISOLATED,
        packed & STATE_HAS_DUE ? sorted_map_from(&state->levels[level].dues, offset)->value : 0};
}

struct totals queue_state_unsettled_in(const struct queue_state *state, unsigned number)
{
    const struct level_state *level = &state->levels[number];
    if (!state->borrowed)
        return level->unsettled;
    return (struct totals){.count = level->end - ranges_overlap(&level->settled, (struct range){0, level->end})};
}

struct totals queue_state_unsettled(const struct queue_state *state)
{
    struct totals unsettled = {0};
    for (unsigned i = 0; i < state->level_count; i++)
        totals_add(&unsettled, queue_state_unsettled_in(state, i));
    return unsettled;
}

struct range queue_state_next_live(const struct queue_state *state, uint64_t from)
{
    struct range live = RANGE_NONE;
    for (const struct level_state *level = state->levels; level < state->levels + state->level_count; level++) {
        uint64_t first = level->unsettled.count ? ranges_next_absent(&level->settled, from) : UINT64_MAX;
        if (first < MIN(live.first, level->end))
            live = (struct range){first, MIN(ranges_from(&level->settled, first).first, level->end)};
    }
    uint64_t parked = parked_set_from(&state->parked, from).offset;
    return parked < live.first ? (struct range){parked, parked + 1} : live;
}

static void add_totals(struct buffer *out, const struct totals *totals)
{
    buffer_add_varint(out, totals->count);
    buffer_add_varint(out, totals->size);
    buffer_add_varint(out, totals->transient_count);
    buffer_add_varint(out, totals->transient_size);
}

static struct totals scan_totals(struct scanner *in)
{
    struct totals totals;
    totals.count = scan_varint(in);
    totals.size = scan_varint(in);
    totals.transient_count = scan_varint(in);
    totals.transient_size = scan_varint(in);
    return totals;
}

static void add_range(struct buffer *out, struct range range)
{
    buffer_add_varint(out, range.first);
    buffer_add_varint(out, range.end - range.first);
}

static struct range scan_range(struct scanner *in)
{
    uint64_t first = scan_varint(in);
    return (struct range){first, first + scan_varint(in)};
}

/* Fails `in` if there is no such priority level. */
static struct level_state *find_level(struct queue_state *state, uint64_t level, struct scanner *in)
{
    if (level == state->urgent_level)
        queue_state_add_urgent_level(state);
    if (level >= state->level_count)
        scanner_fail(in);
    return &state->levels[in->failed ? 0 : level];
}

static struct level_state *scan_level(struct queue_state *state, struct scanner *in)
{
    return find_level(state, scan_varint(in), in);
}

static void add_delivery_state(struct buffer *out, unsigned level, uint64_t offset,
                               struct delivery_state delivery_state)
{
    buffer_add_varint(out, level);
    buffer_add_varint(out, offset);
    buffer_add_varint(out, pack_delivery_state(delivery_state));
    if (delivery_state.due)
        buffer_add_varint(out, delivery_state.due);
}

static void apply_delivery_state(struct queue_state *state, struct scanner *in)
{
    struct level_state *level = scan_level(state, in);
    uint64_t offset = scan_varint(in), packed = scan_varint(in);
    if ((packed & STATE_DEATH_REASON) >= DEATH_REASON_COUNT)
        scanner_fail(in);
    state->may_dead_letter |= (packed & STATE_DEATH_REASON) != DEATH_NONE;
    sorted_map_put(&level->delivery_states, (struct sorted_pair){offset, packed});
    if (packed & STATE_HAS_DUE)
        sorted_map_put(&level->dues, (struct sorted_pair){offset, scan_varint(in)});
}

void queue_state_add_settle(struct buffer *out, unsigned level, struct range offsets, const struct totals *totals)
{
    buffer_add_u8(out, CONTROL_SETTLE);
    buffer_add_varint(out, level);
    add_range(out, offsets);
    add_totals(out, totals);
}

void queue_state_add_delivery_state(struct buffer *out, unsigned level, uint64_t offset,
                                    struct delivery_state delivery_state)
{
    buffer_add_u8(out, CONTROL_DELIVERY_STATE);
    add_delivery_state(out, level, offset, delivery_state);
}

void queue_state_add_modification(struct buffer *out, unsigned level, uint64_t offset, struct modification modification)
{
    buffer_add_u8(out, CONTROL_MODIFICATION);
    buffer_add_varint(out, level);
    modification_encode(out, offset, modification);
}

void queue_state_add_mark(struct buffer *out, uint64_t mark)
{
    buffer_add_u8(out, CONTROL_MARK);
    buffer_add_varint(out, mark);
}

static void add_pause(struct buffer *out, struct bytes group, uint64_t offset)
{
    buffer_add_short(out, group);
    buffer_add_varint(out, offset);
}

void queue_state_add_pause(struct buffer *out, struct bytes group, uint64_t offset)
{
    buffer_add_u8(out, CONTROL_PAUSE);
    add_pause(out, group, offset);
}

void queue_state_add_resume(struct buffer *out, struct bytes group)
{
    buffer_add_u8(out, CONTROL_RESUME);
    buffer_add_short(out, group);
}

void queue_state_add_unpark(struct buffer *out, struct range offsets)
{
    buffer_add_u8(out, CONTROL_UNPARK);
    add_range(out, offsets);
}

void queue_state_add_arrival(struct buffer *out, uint64_t end, uint64_t time)
{
    buffer_add_u8(out, CONTROL_ARRIVAL);
    arrival_times_encode_bound(out, end, time);
}

void queue_state_add_restart(struct buffer *out)
{
    buffer_add_u8(out, CONTROL_RESTART);
}

void queue_state_settle(struct queue_state *state, struct level_state *level, struct range offsets,
                        struct totals totals)
{
    totals_subtract(&level->unsettled, totals);
    state->released += totals.size + totals.count * RECORD_HEADER_SIZE;
    if (offsets.first == offsets.end)
        return;
    ranges_add(&level->settled, offsets);
    sorted_map_remove(&level->delivery_states, offsets.first, offsets.end);
    sorted_map_remove(&level->dues, offsets.first, offsets.end);
    modifications_remove(&level->modifications, offsets);
}

/* Fails `in` if the level does not have that many unsettled messages. */
static void settle_checked(struct queue_state *state, struct level_state *level, struct range offsets,
                           struct totals totals, struct scanner *in)
{
    if (state->borrowed || state->is_repairing)
        totals = (struct totals){0};
    if (totals.count > level->unsettled.count || offsets.end < offsets.first)
        scanner_fail(in);
    else
        queue_state_settle(state, level, offsets, totals);
}

static void apply_settle(struct queue_state *state, struct scanner *in)
{
    struct level_state *level = scan_level(state, in);
    struct range offsets = scan_range(in);
    settle_checked(state, level, offsets, scan_totals(in), in);
}

static void apply_unpark(struct queue_state *state, struct scanner *in)
{
    struct range offsets = scan_range(in);
    if (offsets.end < offsets.first)
        scanner_fail(in);
    else
        state->released += parked_set_remove(&state->parked, offsets);
}

static void apply_restart(struct queue_state *state)
{
    for (struct level_state *level = state->levels; level < state->levels + state->level_count; level++) {
        state->released += level->unsettled.transient_size + level->unsettled.transient_count * RECORD_HEADER_SIZE;
        level->unsettled = totals_without_transient(level->unsettled);
    }
}

void queue_state_apply_record(struct queue_state *state, struct scanner *in)
{
    enum queue_control_kind kind = scan_u8(in);
    if (kind == CONTROL_SETTLE)
        apply_settle(state, in);
    else if (kind == CONTROL_DELIVERY_STATE)
        apply_delivery_state(state, in);
    else if (kind == CONTROL_MODIFICATION)
        modifications_apply(&scan_level(state, in)->modifications, in);
    else if (kind == CONTROL_MARK)
        state->delivered_mark = scan_varint(in);
    else if (kind == CONTROL_RESTART)
        apply_restart(state);
    else if (kind == CONTROL_PAUSE)
        apply_pause(state, in);
    else if (kind == CONTROL_RESUME)
        apply_resume(state, in);
    else if (kind == CONTROL_UNPARK)
        apply_unpark(state, in);
    else if (kind == CONTROL_ARRIVAL)
        arrival_times_apply_bound(&state->arrivals, in);
    else
        scanner_fail(in);
}

static void apply_parked(struct queue_state *state, const struct message *head, struct record_notes notes,
                         struct scanner *in)
{
    struct parked_origin origin = origin_of(notes);
    uint64_t size = RECORD_HEADER_SIZE + message_data_size(head);
    if (origin.reason >= DEATH_REASON_COUNT || (origin.is_logged && origin.offset >= state->end)) {
        scanner_fail(in);
        return;
    }
    if (origin.is_logged)
        settle_checked(state, find_level(state, origin.level, in), (struct range){origin.offset, origin.offset + 1},
                       totals_of(head->body_size, queue_state_is_transient(state, head)), in);
    parked_set_add(&state->parked, (struct parked_message){state->end, size, origin.reason});
    state->position += size;
}

static bool apply_messages(struct queue_state *state, const struct entry *entry, struct scanner *in)
{
    struct message head;
    struct record_notes notes;
    struct bytes data;
    for (state->end = entry->offset; record_scan(in, &head, &notes, &data); state->end++) {
        if (notes.level == RECORD_PARKED) {
            apply_parked(state, &head, notes, in);
            continue;
        }
        if (notes.level > state->urgent_level)
            queue_state_add_urgent_level(state);
        struct level_state *level = &state->levels[queue_state_level_of(state, &head, notes)];
        if (level->unsettled.count == 0)
            queue_state_settle(state, level, (struct range){0, state->end}, (struct totals){0});
        else if (state->position - level->end_position >= LEVEL_GAP_SIZE)
            queue_state_settle(state, level, (struct range){level->end, state->end}, (struct totals){0});
        state->may_dead_letter |= notes.deadline != 0;
        level->end = state->end + 1;
        level->end_position = state->position += data.size + RECORD_HEADER_SIZE;
        totals_add(&level->unsettled, totals_of(head.body_size, queue_state_is_transient(state, &head)));
    }
    return !in->failed && state->end == entry_end_offset(entry);
}

bool queue_state_apply(struct queue_state *state, const struct entry *entry)
{
    struct scanner in = scanner_of(entry_body(entry));
    if (entry->kind == ENTRY_MESSAGES)
        return apply_messages(state, entry, &in);
    while (in.rest.size)
        queue_state_apply_record(state, &in);
    return !in.failed;
}

static void save_level(const struct queue_state *state, unsigned number, struct buffer *out)
{
    const struct level_state *level = &state->levels[number];
    size_t section = snapshot_begin_section(out, SECTION_SETTLED);
    buffer_add_varint(out, number);
    add_totals(out, &level->unsettled);
    buffer_add_varint(out, level->end);
    for (struct range range = ranges_from(&level->settled, 0); range.first < range.end;
         range = ranges_from(&level->settled, range.end))
        add_range(out, range);
    buffer_end_long(out, section);

    section = snapshot_begin_section(out, SECTION_DELIVERY_STATES);
    for (const struct sorted_pair *pair = sorted_map_from(&level->delivery_states, 0); pair;
         pair = sorted_map_next(&level->delivery_states, pair))
        add_delivery_state(out, number, pair->key, queue_state_delivery_state(state, number, pair->key));
    buffer_end_long(out, section);

    if (level->modifications.size == 0)
        return;
    section = snapshot_begin_section(out, SECTION_MODIFICATIONS);
    buffer_add_varint(out, number);
    modifications_save(&level->modifications, out);
    buffer_end_long(out, section);
}

void queue_state_save(const struct queue_state *state, struct buffer *out)
{
    size_t section = snapshot_begin_section(out, SECTION_MARKS);
    buffer_add_varint(out, state->end);
    buffer_add_varint(out, state->delivered_mark);
    buffer_add_u8(out, state->may_dead_letter);
    buffer_end_long(out, section);
    for (unsigned i = 0; i < state->level_count; i++)
        if (state->levels[i].unsettled.count || (state->borrowed && i == 0))
            save_level(state, i, out);
    if (parked_set_count(&state->parked)) {
        section = snapshot_begin_section(out, SECTION_PARKED);
        parked_set_save(&state->parked, out);
        buffer_end_long(out, section);
    }
    arrival_times_save(&state->arrivals, SECTION_ARRIVALS, out);
    if (state->paused.count == 0)
        return;
    section = snapshot_begin_section(out, SECTION_PAUSED);
    HASH_EACH (group, &state->paused, struct paused_group, by_name)
        add_pause(out, group->by_name.key, group->offset);
    buffer_end_long(out, section);
}

static void restore_settled(struct queue_state *state, struct scanner *in)
{
    struct level_state *level = scan_level(state, in);
    level->unsettled = scan_totals(in);
    level->end = scan_varint(in);
    while (in->rest.size)
        ranges_add(&level->settled, scan_range(in));
}

bool queue_state_restore(struct queue_state *state, uint8_t section, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    switch (section) {
    case SECTION_MARKS:
        state->end = scan_varint(&in);
        state->delivered_mark = scan_varint(&in);
        state->may_dead_letter = scan_u8(&in);
        break;
    case SECTION_SETTLED:
        restore_settled(state, &in);
        break;
    case SECTION_DELIVERY_STATES:
        while (in.rest.size)
            apply_delivery_state(state, &in);
        break;
    case SECTION_MODIFICATIONS:
        for (struct level_state *level = scan_level(state, &in); in.rest.size;)
            modifications_apply(&level->modifications, &in);
        break;
    case SECTION_PAUSED:
        while (in.rest.size)
            apply_pause(state, &in);
        break;
    case SECTION_PARKED:
        parked_set_restore(&state->parked, &in);
        break;
    case SECTION_ARRIVALS:
        arrival_times_restore(&state->arrivals, &in);
        break;
    default:
        return false;
    }
    return scanner_done(&in);
}

bool queue_state_is_unsettled(const struct queue_state *queue_state, unsigned level, const struct record *record,
                              uint64_t recovered_end)
{
    return queue_state_level_of(queue_state, record->head, record->notes) == level &&
           (record->offset >= recovered_end || !queue_state_is_transient(queue_state, record->head)) &&
           ranges_next_absent(&queue_state->levels[level].settled, record->offset) == record->offset;
}
