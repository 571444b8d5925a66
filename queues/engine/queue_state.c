#include "queues/engine/queue_state.h"

#include "cluster/replica.h"
#include "core/message/record.h"

enum control_kind {
    CONTROL_SETTLE = 1,
    CONTROL_FATE,
    CONTROL_MARK,
    CONTROL_RESTART,
    CONTROL_PAUSE,
    CONTROL_RESUME,
    CONTROL_UNPARK,
    CONTROL_ARRIVAL,
};
enum section {
    SECTION_MARKS = SNAPSHOT_FIRST_MACHINE_SECTION,
    SECTION_SETTLED,
    SECTION_FATES,
    SECTION_PAUSED,
    SECTION_PARKED,
    SECTION_ARRIVALS,
};

enum { FATE_SUSPECT = 0x80, FATE_HAS_DUE = 0x40, FATE_DOOM = 0x3F };

/* A parked record's origin is, from the highest bits down: one more than the offset or else zero | lane | reason. */
enum { ORIGIN_REASON_BITS = 3, ORIGIN_LANE_BITS = 9 };

/* A quorum queue has two lanes, and takes priorities above this as high. */
enum { QUORUM_NORMAL_PRIORITY = 4 };

/* A lane that other lanes have written this much past settles the offsets between, so that it does not pin them. */
enum { LANE_GAP_SIZE = 1024 * 1024 };

void ledger_init(struct ledger *ledger, enum queue_type type, uint8_t max_priority)
{
    *ledger = (struct ledger){
        .type = type,
        .max_priority = max_priority,
        .urgent_lane = type == QUEUE_QUORUM ? 2 : max_priority + 1U,
        /* A classic queue delivers without logging ahead, so after a crash any message may have been seen. */
        .delivered_mark = type == QUEUE_QUORUM ? 0 : UINT64_MAX,
    };
    ledger->lane_count = ledger->urgent_lane;
    ledger->lanes = xcalloc(ledger->lane_count, sizeof *ledger->lanes);
}

void ledger_init_borrowed(struct ledger *ledger, uint64_t first)
{
    ledger_init(ledger, QUEUE_QUORUM, 0);
    ledger->borrowed = true;
    ledger->end = ledger->delivered_mark = first;
    ranges_add(&ledger->lanes[0].settled, (struct range){0, first});
}

void ledger_extend(struct ledger *ledger, uint64_t end)
{
    ledger->lanes[0].end = ledger->end = MAX(end, ledger->end);
}

void ledger_add_urgent_lane(struct ledger *ledger)
{
    if (ledger->lane_count > ledger->urgent_lane)
        return;
    ledger->lanes = xrealloc(ledger->lanes, ++ledger->lane_count * sizeof *ledger->lanes);
    ledger->lanes[ledger->urgent_lane] = (struct ledger_lane){0};
}

static void apply_pause(struct ledger *ledger, struct scanner *in)
{
    struct bytes name = scan_short(in);
    struct paused_group *group = HASH_FIND(&ledger->paused, name, struct paused_group, by_name);
    if (!group) {
        group = xmalloc(sizeof *group + name.size);
        put_bytes((uint8_t *)(group + 1), name);
        hash_add(&ledger->paused, &group->by_name, (struct bytes){(uint8_t *)(group + 1), name.size});
    }
    group->offset = scan_varint(in);
}

static void apply_resume(struct ledger *ledger, struct scanner *in)
{
    struct bytes name = scan_short(in);
    struct paused_group *group = HASH_FIND(&ledger->paused, name, struct paused_group, by_name);
    if (group)
        hash_remove(&ledger->paused, &group->by_name);
    free(group);
}

void ledger_free(struct ledger *ledger)
{
    for (unsigned i = 0; i < ledger->lane_count; i++) {
        ranges_free(&ledger->lanes[i].settled);
        sorted_map_free(&ledger->lanes[i].fates);
        sorted_map_free(&ledger->lanes[i].dues);
    }
    free(ledger->lanes);
    HASH_EACH (group, &ledger->paused, struct paused_group, by_name)
        free(group);
    hash_free(&ledger->paused);
    parked_set_free(&ledger->parked);
    arrival_times_free(&ledger->arrivals);
}

struct record_notes ledger_parked_notes(struct parked_origin origin, uint32_t returns)
{
    uint64_t place = origin.is_logged ? (origin.offset + 1) << ORIGIN_LANE_BITS | origin.lane : 0;
    return (struct record_notes){
        .origin = place << ORIGIN_REASON_BITS | origin.reason, .returns = returns, .lane = RECORD_PARKED};
}

static struct parked_origin origin_of(struct record_notes notes)
{
    uint64_t place = notes.origin >> ORIGIN_REASON_BITS, end = place >> ORIGIN_LANE_BITS;
    return (struct parked_origin){end > 0, end - 1, place % (1U << ORIGIN_LANE_BITS),
                                  (enum death_reason)(notes.origin % (1U << ORIGIN_REASON_BITS))};
}

unsigned ledger_lane_of(const struct ledger *ledger, const struct message *message, struct record_notes notes)
{
    if (notes.lane)
        return notes.lane == RECORD_PARKED ? RECORD_PARKED : MIN(notes.lane - 1U, ledger->urgent_lane);
    /* One that was sent back to the end has lost its priority. */
    if (ledger->type == QUEUE_QUORUM)
        return message->priority > QUORUM_NORMAL_PRIORITY && notes.returns == 0;
    return MIN(message->priority, ledger->max_priority);
}

bool ledger_is_transient(const struct ledger *ledger, const struct message *message)
{
    return ledger->type == QUEUE_CLASSIC && !(message->flags & MESSAGE_PERSISTENT);
}

static uint64_t pack_fate(struct fate fate)
{
    return (uint64_t)fate.returns << 8 | (fate.suspect ? FATE_SUSPECT : 0) | (fate.due ? FATE_HAS_DUE : 0) | fate.doom;
}

struct fate ledger_fate(const struct ledger *ledger, unsigned lane, uint64_t offset)
{
    const struct sorted_pair *found = sorted_map_from(&ledger->lanes[lane].fates, offset);
    if (!found || found->key != offset)
        return (struct fate){0};
    uint64_t packed = found->value;
    return (struct fate){(uint32_t)(packed >> 8), (enum death_reason)(packed & FATE_DOOM), packed & FATE_SUSPECT,
                         packed & FATE_HAS_DUE ? sorted_map_from(&ledger->lanes[lane].dues, offset)->value : 0};
}

struct tally ledger_owed_in(const struct ledger *ledger, unsigned number)
{
    const struct ledger_lane *lane = &ledger->lanes[number];
    if (!ledger->borrowed)
        return lane->owed;
    return (struct tally){.count = lane->end - ranges_overlap(&lane->settled, (struct range){0, lane->end})};
}

struct tally ledger_owed(const struct ledger *ledger)
{
    struct tally owed = {0};
    for (unsigned i = 0; i < ledger->lane_count; i++)
        tally_add(&owed, ledger_owed_in(ledger, i));
    return owed;
}

struct range ledger_next_live(const struct ledger *ledger, uint64_t from)
{
    struct range live = RANGE_NONE;
    for (const struct ledger_lane *lane = ledger->lanes; lane < ledger->lanes + ledger->lane_count; lane++) {
        uint64_t first = lane->owed.count ? ranges_next_absent(&lane->settled, from) : UINT64_MAX;
        if (first < MIN(live.first, lane->end))
            live = (struct range){first, MIN(ranges_from(&lane->settled, first).first, lane->end)};
    }
    uint64_t parked = parked_set_from(&ledger->parked, from).offset;
    return parked < live.first ? (struct range){parked, parked + 1} : live;
}

static void add_tally(struct buffer *out, const struct tally *tally)
{
    buffer_add_varint(out, tally->count);
    buffer_add_varint(out, tally->size);
    buffer_add_varint(out, tally->transient_count);
    buffer_add_varint(out, tally->transient_size);
}

static struct tally scan_tally(struct scanner *in)
{
    struct tally tally;
    tally.count = scan_varint(in);
    tally.size = scan_varint(in);
    tally.transient_count = scan_varint(in);
    tally.transient_size = scan_varint(in);
    return tally;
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

/* Fails `in` if there is no such lane. */
static struct ledger_lane *find_lane(struct ledger *ledger, uint64_t lane, struct scanner *in)
{
    if (lane == ledger->urgent_lane)
        ledger_add_urgent_lane(ledger);
    if (lane >= ledger->lane_count)
        scanner_fail(in);
    return &ledger->lanes[in->failed ? 0 : lane];
}

static struct ledger_lane *scan_lane(struct ledger *ledger, struct scanner *in)
{
    return find_lane(ledger, scan_varint(in), in);
}

static void add_fate(struct buffer *out, unsigned lane, uint64_t offset, struct fate fate)
{
    buffer_add_varint(out, lane);
    buffer_add_varint(out, offset);
    buffer_add_varint(out, pack_fate(fate));
    if (fate.due)
        buffer_add_varint(out, fate.due);
}

static void apply_fate(struct ledger *ledger, struct scanner *in)
{
    struct ledger_lane *lane = scan_lane(ledger, in);
    uint64_t offset = scan_varint(in), packed = scan_varint(in);
    if ((packed & FATE_DOOM) >= DEATH_REASON_COUNT)
        scanner_fail(in);
    ledger->perishable |= (packed & FATE_DOOM) != DEATH_NONE;
    sorted_map_put(&lane->fates, (struct sorted_pair){offset, packed});
    if (packed & FATE_HAS_DUE)
        sorted_map_put(&lane->dues, (struct sorted_pair){offset, scan_varint(in)});
}

void ledger_add_settle(struct buffer *out, unsigned lane, struct range offsets, const struct tally *tally)
{
    buffer_add_u8(out, CONTROL_SETTLE);
    buffer_add_varint(out, lane);
    add_range(out, offsets);
    add_tally(out, tally);
}

void ledger_add_fate(struct buffer *out, unsigned lane, uint64_t offset, struct fate fate)
{
    buffer_add_u8(out, CONTROL_FATE);
    add_fate(out, lane, offset, fate);
}

void ledger_add_mark(struct buffer *out, uint64_t mark)
{
    buffer_add_u8(out, CONTROL_MARK);
    buffer_add_varint(out, mark);
}

static void add_pause(struct buffer *out, struct bytes group, uint64_t offset)
{
    buffer_add_short(out, group);
    buffer_add_varint(out, offset);
}

void ledger_add_pause(struct buffer *out, struct bytes group, uint64_t offset)
{
    buffer_add_u8(out, CONTROL_PAUSE);
    add_pause(out, group, offset);
}

void ledger_add_resume(struct buffer *out, struct bytes group)
{
    buffer_add_u8(out, CONTROL_RESUME);
    buffer_add_short(out, group);
}

void ledger_add_unpark(struct buffer *out, struct range offsets)
{
    buffer_add_u8(out, CONTROL_UNPARK);
    add_range(out, offsets);
}

void ledger_add_arrival(struct buffer *out, uint64_t end, uint64_t time)
{
    buffer_add_u8(out, CONTROL_ARRIVAL);
    arrival_times_encode_bound(out, end, time);
}

void ledger_add_restart(struct buffer *out)
{
    buffer_add_u8(out, CONTROL_RESTART);
}

void ledger_settle(struct ledger *ledger, struct ledger_lane *lane, struct range offsets, struct tally tally)
{
    tally_subtract(&lane->owed, tally);
    ledger->released += tally.size + tally.count * RECORD_HEADER_SIZE;
    ranges_add(&lane->settled, offsets);
    sorted_map_remove(&lane->fates, offsets.first, offsets.end);
    sorted_map_remove(&lane->dues, offsets.first, offsets.end);
}

/* Fails `in` if the lane does not owe that much. */
static void settle_checked(struct ledger *ledger, struct ledger_lane *lane, struct range offsets, struct tally tally,
                           struct scanner *in)
{
    if (ledger->borrowed || ledger->is_mending)
        tally = (struct tally){0};
    if (tally.count > lane->owed.count || offsets.end < offsets.first)
        scanner_fail(in);
    else
        ledger_settle(ledger, lane, offsets, tally);
}

static void apply_settle(struct ledger *ledger, struct scanner *in)
{
    struct ledger_lane *lane = scan_lane(ledger, in);
    struct range offsets = scan_range(in);
    settle_checked(ledger, lane, offsets, scan_tally(in), in);
}

static void apply_unpark(struct ledger *ledger, struct scanner *in)
{
    struct range offsets = scan_range(in);
    if (offsets.end < offsets.first)
        scanner_fail(in);
    else
        ledger->released += parked_set_remove(&ledger->parked, offsets);
}

static void apply_restart(struct ledger *ledger)
{
    for (struct ledger_lane *lane = ledger->lanes; lane < ledger->lanes + ledger->lane_count; lane++) {
        ledger->released += lane->owed.transient_size + lane->owed.transient_count * RECORD_HEADER_SIZE;
        lane->owed = tally_without_transient(lane->owed);
    }
}

void ledger_apply_record(struct ledger *ledger, struct scanner *in)
{
    enum control_kind kind = scan_u8(in);
    if (kind == CONTROL_SETTLE)
        apply_settle(ledger, in);
    else if (kind == CONTROL_FATE)
        apply_fate(ledger, in);
    else if (kind == CONTROL_MARK)
        ledger->delivered_mark = scan_varint(in);
    else if (kind == CONTROL_RESTART)
        apply_restart(ledger);
    else if (kind == CONTROL_PAUSE)
        apply_pause(ledger, in);
    else if (kind == CONTROL_RESUME)
        apply_resume(ledger, in);
    else if (kind == CONTROL_UNPARK)
        apply_unpark(ledger, in);
    else if (kind == CONTROL_ARRIVAL)
        arrival_times_apply_bound(&ledger->arrivals, in);
    else
        scanner_fail(in);
}

static bool apply_control(struct ledger *ledger, struct scanner *in)
{
    while (in->rest.size)
        ledger_apply_record(ledger, in);
    return !in->failed;
}

static void apply_parked(struct ledger *ledger, const struct message *head, struct record_notes notes,
                         struct scanner *in)
{
    struct parked_origin origin = origin_of(notes);
    uint64_t size = RECORD_HEADER_SIZE + message_data_size(head);
    if (origin.reason >= DEATH_REASON_COUNT || (origin.is_logged && origin.offset >= ledger->end)) {
        scanner_fail(in);
        return;
    }
    if (origin.is_logged)
        settle_checked(ledger, find_lane(ledger, origin.lane, in), (struct range){origin.offset, origin.offset + 1},
                       tally_of(head->body_size, ledger_is_transient(ledger, head)), in);
    parked_set_add(&ledger->parked, (struct parked_message){ledger->end, size, origin.reason});
    ledger->position += size;
}

static bool apply_messages(struct ledger *ledger, const struct entry *entry, struct scanner *in)
{
    struct message head;
    struct record_notes notes;
    struct bytes data;
    for (ledger->end = entry->offset; record_scan(in, &head, &notes, &data); ledger->end++) {
        if (notes.lane == RECORD_PARKED) {
            apply_parked(ledger, &head, notes, in);
            continue;
        }
        if (notes.lane > ledger->urgent_lane)
            ledger_add_urgent_lane(ledger);
        struct ledger_lane *lane = &ledger->lanes[ledger_lane_of(ledger, &head, notes)];
        if (lane->owed.count == 0)
            ledger_settle(ledger, lane, (struct range){0, ledger->end}, (struct tally){0});
        else if (ledger->position - lane->end_position >= LANE_GAP_SIZE)
            ledger_settle(ledger, lane, (struct range){lane->end, ledger->end}, (struct tally){0});
        ledger->perishable |= notes.deadline != 0;
        lane->end = ledger->end + 1;
        lane->end_position = ledger->position += data.size + RECORD_HEADER_SIZE;
        tally_add(&lane->owed, tally_of(head.body_size, ledger_is_transient(ledger, &head)));
    }
    return !in->failed && ledger->end == entry_end_offset(entry);
}

bool ledger_apply(struct ledger *ledger, const struct entry *entry)
{
    struct scanner in = scanner_of(entry_body(entry));
    return entry->kind == ENTRY_MESSAGES ? apply_messages(ledger, entry, &in) : apply_control(ledger, &in);
}

static void save_lane(const struct ledger *ledger, unsigned number, struct buffer *out)
{
    const struct ledger_lane *lane = &ledger->lanes[number];
    size_t section = snapshot_begin_section(out, SECTION_SETTLED);
    buffer_add_varint(out, number);
    add_tally(out, &lane->owed);
    buffer_add_varint(out, lane->end);
    for (struct range range = ranges_from(&lane->settled, 0); range.first < range.end;
         range = ranges_from(&lane->settled, range.end))
        add_range(out, range);
    buffer_end_long(out, section);

    section = snapshot_begin_section(out, SECTION_FATES);
    for (const struct sorted_pair *pair = sorted_map_from(&lane->fates, 0); pair;
         pair = sorted_map_next(&lane->fates, pair))
        add_fate(out, number, pair->key, ledger_fate(ledger, number, pair->key));
    buffer_end_long(out, section);
}

void ledger_save(const struct ledger *ledger, struct buffer *out)
{
    size_t section = snapshot_begin_section(out, SECTION_MARKS);
    buffer_add_varint(out, ledger->end);
    buffer_add_varint(out, ledger->delivered_mark);
    buffer_add_u8(out, ledger->perishable);
    buffer_end_long(out, section);
    for (unsigned i = 0; i < ledger->lane_count; i++)
        if (ledger->lanes[i].owed.count || (ledger->borrowed && i == 0))
            save_lane(ledger, i, out);
    if (parked_set_count(&ledger->parked)) {
        section = snapshot_begin_section(out, SECTION_PARKED);
        parked_set_save(&ledger->parked, out);
        buffer_end_long(out, section);
    }
    arrival_times_save(&ledger->arrivals, SECTION_ARRIVALS, out);
    if (ledger->paused.count == 0)
        return;
    section = snapshot_begin_section(out, SECTION_PAUSED);
    HASH_EACH (group, &ledger->paused, struct paused_group, by_name)
        add_pause(out, group->by_name.key, group->offset);
    buffer_end_long(out, section);
}

static void restore_settled(struct ledger *ledger, struct scanner *in)
{
    struct ledger_lane *lane = scan_lane(ledger, in);
    lane->owed = scan_tally(in);
    lane->end = scan_varint(in);
    while (in->rest.size)
        ranges_add(&lane->settled, scan_range(in));
}

bool ledger_restore(struct ledger *ledger, uint8_t section, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    switch (section) {
    case SECTION_MARKS:
        ledger->end = scan_varint(&in);
        ledger->delivered_mark = scan_varint(&in);
        ledger->perishable = scan_u8(&in);
        break;
    case SECTION_SETTLED:
        restore_settled(ledger, &in);
        break;
    case SECTION_FATES:
        while (in.rest.size)
            apply_fate(ledger, &in);
        break;
    case SECTION_PAUSED:
        while (in.rest.size)
            apply_pause(ledger, &in);
        break;
    case SECTION_PARKED:
        parked_set_restore(&ledger->parked, &in);
        break;
    case SECTION_ARRIVALS:
        arrival_times_restore(&ledger->arrivals, &in);
        break;
    default:
        return false;
    }
    return scanner_done(&in);
}
