#include "queues/ledger.h"

#include "cluster/replica.h"
#include "message/record.h"

enum control_kind { CONTROL_SETTLE = 1, CONTROL_FATE, CONTROL_MARK, CONTROL_RESTART };
enum section { SECTION_MARKS = SNAPSHOT_FIRST_MACHINE_SECTION, SECTION_SETTLED, SECTION_FATES };

/* A quorum queue has two lanes, and takes priorities above this as high. */
enum { QUORUM_NORMAL_PRIORITY = 4 };

/* A lane that other lanes have written this much past settles the offsets between, so that it does not pin them. */
enum { LANE_GAP_SIZE = 1024 * 1024 };

void ledger_init(struct ledger *ledger, enum queue_type type, uint8_t max_priority)
{
    *ledger = (struct ledger){
        .type = type,
        .max_priority = max_priority,
        .lane_count = type == QUEUE_QUORUM ? 2 : max_priority + 1U,
        /* A classic queue delivers without logging ahead, so after a crash any message may have been seen. */
        .delivered_mark = type == QUEUE_QUORUM ? 0 : UINT64_MAX,
    };
    ledger->lanes = xcalloc(ledger->lane_count, sizeof *ledger->lanes);
}

void ledger_free(struct ledger *ledger)
{
    for (unsigned i = 0; i < ledger->lane_count; i++) {
        ranges_free(&ledger->lanes[i].settled);
        sorted_map_free(&ledger->lanes[i].fates);
    }
    free(ledger->lanes);
}

unsigned ledger_lane_of(const struct ledger *ledger, const struct message *message, struct record_notes notes)
{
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
    return (uint64_t)fate.returns << 8 | fate.doom;
}

static struct fate unpack_fate(uint64_t packed)
{
    return (struct fate){(uint32_t)(packed >> 8), (enum death_reason)(packed & UINT8_MAX)};
}

struct fate ledger_fate(const struct ledger *ledger, unsigned lane, uint64_t offset)
{
    const struct sorted_pair *found = sorted_map_from(&ledger->lanes[lane].fates, offset);
    return unpack_fate(found && found->key == offset ? found->value : 0);
}

struct tally ledger_owed(const struct ledger *ledger)
{
    struct tally owed = {0};
    for (unsigned i = 0; i < ledger->lane_count; i++)
        tally_add(&owed, ledger->lanes[i].owed);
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
    return live;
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

static struct ledger_lane *scan_lane(struct ledger *ledger, struct scanner *in)
{
    uint64_t lane = scan_varint(in);
    if (lane >= ledger->lane_count)
        scanner_fail(in);
    return &ledger->lanes[in->failed ? 0 : lane];
}

static void add_fate(struct buffer *out, unsigned lane, struct sorted_pair fate)
{
    buffer_add_varint(out, lane);
    buffer_add_varint(out, fate.key);
    buffer_add_varint(out, fate.value);
}

static void apply_fate(struct ledger *ledger, struct scanner *in)
{
    struct ledger_lane *lane = scan_lane(ledger, in);
    uint64_t offset = scan_varint(in), packed = scan_varint(in);
    enum death_reason doom = unpack_fate(packed).doom;
    if (doom >= DEATH_REASON_COUNT)
        scanner_fail(in);
    ledger->perishable |= doom != DEATH_NONE;
    sorted_map_put(&lane->fates, (struct sorted_pair){offset, packed});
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
    add_fate(out, lane, (struct sorted_pair){offset, pack_fate(fate)});
}

void ledger_add_mark(struct buffer *out, uint64_t mark)
{
    buffer_add_u8(out, CONTROL_MARK);
    buffer_add_varint(out, mark);
}

void ledger_add_restart(struct buffer *out)
{
    buffer_add_u8(out, CONTROL_RESTART);
}

static void settle(struct ledger *ledger, struct ledger_lane *lane, struct range offsets, struct tally tally)
{
    tally_subtract(&lane->owed, tally);
    ledger->released += tally.size + tally.count * RECORD_HEADER_SIZE;
    ranges_add(&lane->settled, offsets);
    sorted_map_remove(&lane->fates, offsets.first, offsets.end);
}

static void apply_settle(struct ledger *ledger, struct scanner *in)
{
    struct ledger_lane *lane = scan_lane(ledger, in);
    struct range offsets = scan_range(in);
    struct tally tally = scan_tally(in);
    if (tally.count > lane->owed.count || offsets.end < offsets.first)
        scanner_fail(in);
    else
        settle(ledger, lane, offsets, tally);
}

static void apply_restart(struct ledger *ledger)
{
    for (struct ledger_lane *lane = ledger->lanes; lane < ledger->lanes + ledger->lane_count; lane++) {
        ledger->released += lane->owed.transient_size + lane->owed.transient_count * RECORD_HEADER_SIZE;
        lane->owed = tally_without_transient(lane->owed);
    }
}

static bool apply_control(struct ledger *ledger, struct scanner *in)
{
    while (in->rest.size) {
        switch (scan_u8(in)) {
        case CONTROL_SETTLE:
            apply_settle(ledger, in);
            break;
        case CONTROL_FATE:
            apply_fate(ledger, in);
            break;
        case CONTROL_MARK:
            ledger->delivered_mark = scan_varint(in);
            break;
        case CONTROL_RESTART:
            apply_restart(ledger);
            break;
        default:
            return false;
        }
    }
    return !in->failed;
}

static bool apply_messages(struct ledger *ledger, const struct entry *entry, struct scanner *in)
{
    struct message head;
    struct record_notes notes;
    struct bytes data;
    for (ledger->end = entry->offset; record_scan(in, &head, &notes, &data); ledger->end++) {
        struct ledger_lane *lane = &ledger->lanes[ledger_lane_of(ledger, &head, notes)];
        if (lane->owed.count == 0)
            settle(ledger, lane, (struct range){0, ledger->end}, (struct tally){0});
        else if (ledger->position - lane->end_position >= LANE_GAP_SIZE)
            settle(ledger, lane, (struct range){lane->end, ledger->end}, (struct tally){0});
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
        add_fate(out, number, *pair);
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
        if (ledger->lanes[i].owed.count)
            save_lane(ledger, i, out);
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
    default:
        return false;
    }
    return scanner_done(&in);
}
