/* A stream's logged state: its snapshot, and the entries that change it. */
#include "core/base/logger.h"
#include "streams/groups/shared_state.h"
#include "streams/tiering/restore.h"
#include "streams/tiering/tier.h"

enum stream_section {
    SECTION_OFFSETS = SNAPSHOT_FIRST_MACHINE_SECTION,
    SECTION_SEQUENCES,
    SECTION_POSITIONS,
    SECTION_SKIPPED,
    SECTION_COMPACTION,
    SECTION_SHARED,
    SECTION_DELIVERED,
    SECTION_ARRIVALS,
    SECTION_MANIFEST,
};

static const enum stream_section tracked_sections[] = {[TRACKED_SEQUENCE] = SECTION_SEQUENCES,
                                                       [TRACKED_POSITION] = SECTION_POSITIONS,
                                                       [TRACKED_SKIPPED] = SECTION_SKIPPED,
                                                       [TRACKED_DELIVERED] = SECTION_DELIVERED};

/* ---- Snapshots ---- */

void state_save(struct replica *replica, struct buffer *out)
{
    struct stream *stream = stream_of_replica(replica);
    size_t section = snapshot_begin_section(out, SECTION_OFFSETS);
    buffer_add_varint(out, stream->first_offset);
    buffer_add_varint(out, stream->last_chunk_offset);
    buffer_add_varint(out, stream->skips_counted_end);
    if (stream->last_chunk_backdating)
        buffer_add_varint(out, stream->last_chunk_backdating);
    buffer_end_long(out, section);
    if (stream->compaction.plan) {
        section = snapshot_begin_section(out, SECTION_COMPACTION);
        compaction_encode_plan(out, stream->compaction.plan);
        buffer_end_long(out, section);
    }
    for (size_t kind = 0; kind < TRACKED_KIND_COUNT; kind++) {
        section = snapshot_begin_section(out, (uint8_t)tracked_sections[kind]);
        tracking_save(&stream->tracked[kind], out);
        buffer_end_long(out, section);
    }
    section = snapshot_begin_section(out, SECTION_SHARED);
    shared_state_save(stream, out);
    buffer_end_long(out, section);
    arrival_times_save(&stream->arrivals, SECTION_ARRIVALS, out);
    if (stream->tier && stream->tier->manifest.epochs.count) {
        section = snapshot_begin_section(out, SECTION_MANIFEST);
        manifest_save(&stream->tier->manifest, out);
        buffer_end_long(out, section);
    }
}

bool state_restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    struct stream *stream = stream_of_replica(replica);
    for (size_t kind = 0; kind < TRACKED_KIND_COUNT; kind++)
        if (section == tracked_sections[kind])
            return tracking_restore(&stream->tracked[kind], bytes);
    if (section == SECTION_SHARED)
        return shared_state_restore(stream, bytes);
    struct scanner in = scanner_of(bytes);
    if (section == SECTION_ARRIVALS) {
        arrival_times_restore(&stream->arrivals, &in);
        return scanner_done(&in);
    }
    if (section == SECTION_MANIFEST) {
        tier_restore(stream, &in);
        return scanner_done(&in);
    }
    if (section == SECTION_COMPACTION) {
        compaction_apply_plan(stream, &in);
        return scanner_done(&in);
    }
    stream->first_offset = scan_varint(&in);
    stream->last_chunk_offset = scan_varint(&in);
    stream->skips_counted_end = scan_varint(&in);
    stream->last_chunk_backdating = in.rest.size ? scan_varint(&in) : 0;
    return section == SECTION_OFFSETS && scanner_done(&in);
}

void state_reset(struct replica *replica)
{
    shared_state_clear(stream_of_replica(replica));
    arrival_times_free(&stream_of_replica(replica)->arrivals);
    if (stream_of_replica(replica)->tier)
        tier_reset(stream_of_replica(replica)->tier);
    for (size_t kind = 0; kind < TRACKED_KIND_COUNT; kind++)
        tracking_clear(&stream_of_replica(replica)->tracked[kind]);
}

/* ---- Proposing ---- */

void state_propose_trim(struct stream *stream, uint64_t first_offset)
{
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_TRIM);
    buffer_add_varint(out, first_offset);
    stream->proposed_first_offset = first_offset;
    arrival_times_forget_before(&stream->proposed_arrivals, first_offset);
}

void state_propose_compaction(struct stream *stream, const struct compaction_plan *plan)
{
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_COMPACT);
    compaction_encode_plan(out, plan);
}

void state_propose_skips_counted(struct stream *stream, uint64_t offset)
{
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_SKIPS_COUNTED);
    buffer_add_varint(out, offset);
    stream->proposed_skips_counted_end = offset;
}

uint64_t state_arrival_time(const struct stream *stream, uint64_t offset, uint64_t timestamp)
{
    uint64_t now = stream_loop(stream)->wall;
    return arrival_times_clamp(&stream->proposed_arrivals, offset,
                               arrival_times_clamp(&stream->arrivals, offset, timestamp, now), now);
}

void state_propose_arrivals(struct stream *stream)
{
    uint64_t end = stream->appender.offsets.end, now = stream_loop(stream)->wall;
    if (end == 0 || !time_is_in_future(state_arrival_time(stream, end - 1, stream->appender.timestamp), now))
        return;
    arrival_times_add(&stream->proposed_arrivals, end, now);
    if (!cluster_supports(stream->queue.host->cluster, FEATURE_VERSION_2))
        return;
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_ARRIVAL);
    arrival_times_encode_bound(out, end, now);
}

void state_propose_tracked(struct stream *stream, enum tracked_kind kind, struct bytes name, uint64_t value)
{
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_TRACK);
    buffer_add_u8(out, (uint8_t)kind);
    buffer_add_short(out, name);
    buffer_add_varint(out, value);
    tracking_put(&stream->proposed[kind], name, value);
}

void state_propose_position(struct stream *stream, struct bytes name, uint64_t position)
{
    state_propose_tracked(stream, TRACKED_POSITION, name, position - (position == TRACKED_GONE));
}

const struct tracked *state_find(const struct stream *stream, enum tracked_kind kind, struct bytes name)
{
    const struct tracked *proposed = tracking_find(&stream->proposed[kind], name);
    if (!proposed)
        return tracking_find(&stream->tracked[kind], name);
    return kind != TRACKED_SEQUENCE && proposed->value == TRACKED_GONE ? NULL : proposed;
}

bool state_has_room_for_position(const struct stream *stream)
{
    const struct tracking *committed = &stream->tracked[TRACKED_POSITION],
                          *proposed = &stream->proposed[TRACKED_POSITION];
    size_t count = committed->names.count;
    if (count + proposed->names.count < TRACKED_MAX)
        return true;
    LIST_EACH (position, &proposed->order, struct tracked, in_order)
        count += position->value != TRACKED_GONE && !tracking_find(committed, position->by_name.key);
    return count < TRACKED_MAX;
}

/* ---- Applying ---- */

void state_track(struct stream *stream, enum tracked_kind kind, struct bytes name, uint64_t value)
{
    const struct tracked *victim = tracking_victim(&stream->tracked[kind], name);
    if (victim)
        logger_limited(LOGGER_WARNING, "%s keeps at most %d %s, and forgets the longest unused, '%.*s'",
                       stream->queue.identity->label, TRACKED_MAX,
                       kind == TRACKED_SEQUENCE ? "publisher references" : "stored offsets",
                       BYTES_ARGS(victim->by_name.key));
    if (victim && kind == TRACKED_POSITION) {
        tracking_remove(&stream->tracked[TRACKED_SKIPPED], victim->by_name.key);
        tracking_remove(&stream->tracked[TRACKED_DELIVERED], victim->by_name.key);
    }
    tracking_put(&stream->tracked[kind], name, value);
}

static void apply_tracked(struct stream *stream, struct scanner *in)
{
    enum tracked_kind kind = scan_u8(in);
    struct bytes name = scan_short(in);
    uint64_t value = scan_varint(in);
    if (kind >= TRACKED_KIND_COUNT) {
        scanner_fail(in);
        return;
    }
    if (value == TRACKED_GONE)
        tracking_remove(&stream->tracked[kind], name);
    else
        state_track(stream, kind, name, value);
}

static bool apply_chunk(struct stream *stream, const struct entry *entry)
{
    struct chunk chunk = chunk_of(entry);
    struct scanner in = scanner_of(chunk.sequences);
    stream->last_chunk_offset = entry->offset;
    stream->last_chunk_backdating = chunk.count ? entry->timestamp - MIN(chunk.timestamp, entry->timestamp) : 0;
    if (entry->offset == 0)
        stream->oldest_timestamp = entry->timestamp;
    if (stream->tier)
        tier_note_chunk(stream->tier, entry);
    while (in.rest.size) {
        struct bytes reference = scan_short(&in);
        state_track(stream, TRACKED_SEQUENCE, reference, scan_u64(&in));
    }
    return !chunk.malformed && !in.failed;
}

static void apply_control(struct stream *stream, struct scanner *in)
{
    enum stream_control_kind kind = scan_u8(in);
    if (kind == CONTROL_TRIM) {
        stream->first_offset = scan_varint(in);
        arrival_times_forget_before(&stream->arrivals, stream->first_offset);
        log_release(stream->appender.replica.log, stream->declared_segment_size);
        if (stream->tier)
            tier_note_trim(stream->tier);
    } else if (kind == CONTROL_TRACK) {
        apply_tracked(stream, in);
    } else if (kind == CONTROL_COMPACT) {
        compaction_apply_plan(stream, in);
    } else if (kind == CONTROL_SHARED) {
        shared_state_apply(stream, in);
    } else if (kind == CONTROL_ARRIVAL) {
        arrival_times_apply_bound(&stream->arrivals, in);
    } else if (kind == CONTROL_TIER) {
        tier_apply(stream, in);
    } else if (kind == CONTROL_SKIPS_COUNTED) {
        stream->skips_counted_end = scan_varint(in);
    } else {
        scanner_fail(in);
    }
}

bool state_apply(struct replica *replica, const struct entry *entry)
{
    struct stream *stream = stream_of_replica(replica);
    if (entry->kind == ENTRY_MESSAGES)
        return entry_is_restore(entry) ? restore_apply(stream, entry) : apply_chunk(stream, entry);
    struct scanner in = scanner_of(entry->payload);
    while (in.rest.size)
        apply_control(stream, &in);
    return !in.failed;
}
