/* Brings a queue state in line with a log that has lost entries, by counting its unsettled messages again. */
#include "queues/engine/queue_state.h"
#include "store/check/check.h"

/* Lost messages count as unsettled until a settlement says otherwise, in every level that may have held them. */
void queue_state_pass_gap(struct queue_state *state, uint64_t offset)
{
    state->is_repairing = true;
    if (offset <= state->end)
        return;
    if (state->levels[0].unsettled.count == 0)
        queue_state_settle(state, state->levels, (struct range){0, state->end}, (struct totals){0});
    for (unsigned i = 0; i < state->level_count; i++) {
        if (i > 0 && state->levels[i].unsettled.count == 0)
            continue;
        state->levels[i].unsettled.count += offset - state->end;
        state->levels[i].end = offset;
    }
    state->end = offset;
}

struct repair_count {
    const struct queue_state *state;
    struct totals *unsettled; /* For each priority level, the urgent one included. */
};

static bool count_entry(void *context, const struct entry *entry, struct error *err)
{
    struct repair_count *recount = context;
    const struct queue_state *state = recount->state;
    struct scanner in = scanner_of(entry_body(entry));
    struct message head;
    struct record_notes notes;
    struct bytes data;
    for (uint64_t offset = entry->offset; entry->count && record_scan(&in, &head, &notes, &data); offset++) {
        unsigned number = queue_state_level_of(state, &head, notes);
        if (number >= state->level_count)
            continue;
        const struct level_state *level = &state->levels[number];
        if (level->unsettled.count && offset < level->end && ranges_next_absent(&level->settled, offset) == offset)
            totals_add(&recount->unsettled[number], totals_of(head.body_size, queue_state_is_transient(state, &head)));
    }
    return true;
}

bool queue_state_repair(struct queue_state *state, struct log *log, const struct ranges *absent, struct error *err)
{
    struct repair_count recount = {state, xcalloc(state->level_count, sizeof *recount.unsettled)};
    bool ok = log_visit_entries(log, count_entry, &recount, err);
    for (unsigned i = 0; i < state->level_count; i++) {
        state->levels[i].unsettled = recount.unsettled[i];
        for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
            queue_state_settle(state, &state->levels[i], gap, (struct totals){0});
    }
    for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
        parked_set_remove(&state->parked, gap);
    free(recount.unsettled);
    return ok;
}
