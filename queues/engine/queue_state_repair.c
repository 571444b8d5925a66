/* Brings a ledger in line with a log that has lost entries, by counting what it owes again. */
#include "queues/engine/queue_state.h"
#include "store/check/check.h"

/* They count as owed until a settlement says otherwise, in every lane that they are likely to have been in. */
void ledger_pass_gap(struct ledger *ledger, uint64_t offset)
{
    ledger->is_mending = true;
    if (offset <= ledger->end)
        return;
    if (ledger->lanes[0].owed.count == 0)
        ledger_settle(ledger, ledger->lanes, (struct range){0, ledger->end}, (struct tally){0});
    for (unsigned i = 0; i < ledger->lane_count; i++) {
        if (i > 0 && ledger->lanes[i].owed.count == 0)
            continue;
        ledger->lanes[i].owed.count += offset - ledger->end;
        ledger->lanes[i].end = offset;
    }
    ledger->end = offset;
}

struct recount {
    const struct ledger *ledger;
    struct tally *owed; /* For each lane, the urgent one included. */
};

static bool count_entry(void *context, const struct entry *entry, struct error *err)
{
    (void)err;
    struct recount *recount = context;
    const struct ledger *ledger = recount->ledger;
    struct scanner in = scanner_of(entry_body(entry));
    struct message head;
    struct record_notes notes;
    struct bytes data;
    for (uint64_t offset = entry->offset; entry->count && record_scan(&in, &head, &notes, &data); offset++) {
        unsigned number = ledger_lane_of(ledger, &head, notes);
        if (number >= ledger->lane_count)
            continue;
        const struct ledger_lane *lane = &ledger->lanes[number];
        if (lane->owed.count && offset < lane->end && ranges_next_absent(&lane->settled, offset) == offset)
            tally_add(&recount->owed[number], tally_of(head.body_size, ledger_is_transient(ledger, &head)));
    }
    return true;
}

bool ledger_mend(struct ledger *ledger, struct log *log, const struct ranges *absent, struct error *err)
{
    struct recount recount = {ledger, xcalloc(ledger->lane_count, sizeof *recount.owed)};
    bool ok = log_scan(log, count_entry, &recount, err);
    for (unsigned i = 0; i < ledger->lane_count; i++) {
        ledger->lanes[i].owed = recount.owed[i];
        for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
            ledger_settle(ledger, &ledger->lanes[i], gap, (struct tally){0});
    }
    for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
        parked_set_remove(&ledger->parked, gap);
    free(recount.owed);
    return ok;
}
