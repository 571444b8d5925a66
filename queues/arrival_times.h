/* arrival_times.h: corrects the arrival times of messages whose logged timestamps lie in the future.
 *
 * A log's timestamps never go back, so one entry that was written under a wrong clock gives all later ones a future
 * date too. A leader that finds such timestamps records bounds: all messages before an offset had arrived by a time.
 * Ages count from these. A bound holds only while the logged time is still in the future. So a broker that runs with
 * its clock in the past removes nothing early once that clock is corrected.
 *
 *   a bound:  varint offset | varint time
 *
 * A zeroed set is empty and ready. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/scanner.h"
#include "core/base/sorted_map.h"

struct arrival_times {
    struct sorted_map by_end; /* The times rise with the offsets. */
};

/* The clocks of a cluster's nodes may differ by a little, which is not worth a record. */
static inline bool time_is_in_future(uint64_t time, uint64_t now)
{
    enum { TOLERANCE = 1000 /* Milliseconds. */ };
    return time > now + TOLERANCE;
}

/* Records that all messages before `end` had arrived by `time`. A full set drops a bound, so some ages start later. */
void arrival_times_add(struct arrival_times *times, uint64_t end, uint64_t time);
/* When the message at `offset` arrived, given the time that its log has for it. */
uint64_t arrival_times_clamp(const struct arrival_times *times, uint64_t offset, uint64_t logged, uint64_t now);
void arrival_times_forget_before(struct arrival_times *times, uint64_t offset);
void arrival_times_free(struct arrival_times *times);

void arrival_times_encode_bound(struct buffer *out, uint64_t end, uint64_t time);
void arrival_times_apply_bound(struct arrival_times *times, struct scanner *in);
/* Saving adds a section to a snapshot, unless there are no bounds. Restoring reads all of `in`. */
void arrival_times_save(const struct arrival_times *times, uint8_t section, struct buffer *out);
void arrival_times_restore(struct arrival_times *times, struct scanner *in);

static inline bool arrival_times_are_empty(const struct arrival_times *times)
{
    return sorted_map_count(&times->by_end) == 0;
}
