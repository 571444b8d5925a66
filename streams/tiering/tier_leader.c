#include "streams/tiering/tier_leader.h"

#include "core/base/logger.h"

enum { CHANGE_DELAY = 20, RETRY_DELAY = 500, OVERDUE_MIN = 30000 /* Milliseconds. */, OVERDUE_INTERVALS = 3 };

static void wake_within(struct tier_leader *leader, uint64_t delay)
{
    struct loop *loop = tier_leader_loop(leader);
    if (!timer_is_set(&leader->timer) || leader->timer.due > loop->now + delay)
        timer_set(loop, &leader->timer, delay);
}

void tier_leader_note_change(struct tier_leader *leader)
{
    wake_within(leader, CHANGE_DELAY);
}

bool tier_leader_has_reached(struct tier_leader *leader, uint64_t time)
{
    uint64_t now = tier_leader_loop(leader)->now;
    if (time > now)
        wake_within(leader, time - now);
    return time <= now;
}

struct object_request *tier_leader_submit(struct tier_leader *leader, struct object_request *request)
{
    return object_store_submit(tier_tiering(leader->tier)->options.store, request, &leader->wake);
}

/* The last quarter of the interval is left for the upload itself. */
uint64_t tier_leader_upload_delay(const struct tier_leader *leader)
{
    return tier_tiering(leader->tier)->options.upload_interval / 4 * 3;
}

bool tier_leader_is_behind(const struct tier_leader *leader)
{
    const struct tier *tier = leader->tier;
    const struct stream *stream = tier->stream;
    uint64_t limit = MAX(OVERDUE_INTERVALS * tier_tiering(tier)->options.upload_interval, OVERDUE_MIN);
    return store_checks_are_failing(&leader->checks) ||
           (MAX(tier->manifest.end.offset, stream->first_offset) < stream_committed_end(stream) &&
            MAX(tier->pending_since, stream->oldest_timestamp) + limit < stream_loop(stream)->wall);
}

/* ---- Epochs ---- */

static void on_claimed(struct task *task)
{
    struct tier_leader *leader = CONTAINER_OF(task, struct tier_leader, claim.done);
    if (request_failed(&leader->claim)) {
        leader->epoch_state = EPOCH_SETTLED;
        wake_within(leader, RETRY_DELAY);
        return;
    }
    leader->epoch_state = EPOCH_LOGGING;
    store_checks_reset(&leader->checks, CHECKING_MEMBERS);
    tier_epoch_encode(leader->new_epoch, tier_begin_record(leader->tier, TIER_EPOCH));
}

/* A stream that is empty, or has only inherited, leaves no trace in the store. It could be taken for the one to
 * restore. */
static bool needs_epoch(const struct tier *tier)
{
    const struct stream *stream = tier->stream;
    for (size_t i = 0; i < tier->manifest.epochs.count; i++)
        if (tier_right_of(tier, i) != EPOCH_INHERITED)
            return true;
    return tier_is_wanted(stream) &&
           MAX(tier->manifest.end.offset, stream->first_offset) < stream_committed_end(stream);
}

/* Returns false while the stream has no epoch of its own, in which to write. */
static bool require_epoch(struct tier_leader *leader)
{
    struct tier *tier = leader->tier;
    struct stream *stream = tier->stream;
    size_t count = tier->manifest.epochs.count;
    if (leader->epoch_state == EPOCH_LOGGING && count && tier_epoch_equals(tier_current_epoch(tier), leader->new_epoch))
        leader->epoch_state = EPOCH_SETTLED;
    if (leader->epoch_state != EPOCH_SETTLED)
        return false;
    if (count && tier_right_of(tier, count - 1) == EPOCH_OWN)
        return true;
    if (!needs_epoch(tier))
        return false;
    /* A claim that has timed out is repeated with the same epoch, as it may yet take effect. */
    if (!request_failed(&leader->claim))
        random_fill(&leader->new_epoch.number, sizeof leader->new_epoch.number);
    leader->new_epoch.stream_id = stream->queue.identity->id;
    leader->new_epoch.first_offset = MAX(tier->manifest.end.offset, stream->first_offset);
    leader->claim = (struct request){.done.run = on_claimed};
    leader->epoch_state = EPOCH_CLAIMING;
    tier_tiering(tier)->ops->claim(&stream->queue, leader->new_epoch, &leader->claim);
    return false;
}

/* ---- Running ---- */

static void run(struct task *task)
{
    struct tier_leader *leader = CONTAINER_OF(task, struct tier_leader, wake);
    struct queue_host *host = leader->tier->stream->queue.host;
    if (!host->tiering->is_active || host->stopping)
        return;
    /* A node that is cut off may not know that the stream has been deleted, or has lost its epoch. */
    if (!queue_host_knows_topology(host) || !cluster_supports(host->cluster, FEATURE_VERSION_2)) {
        wake_within(leader, RETRY_DELAY);
        return;
    }
    if (!require_epoch(leader) || !store_checks_pass(leader))
        return;
    uploader_continue(leader);
    checkpoint_writer_continue(leader);
    local_retention_continue(leader);
    object_gc_continue(leader);
}

static void on_timer(struct timer *timer)
{
    struct tier_leader *leader = CONTAINER_OF(timer, struct tier_leader, timer);
    loop_defer(tier_leader_loop(leader), &leader->wake);
}

struct tier_leader *tier_leader_open(struct tier *tier)
{
    struct tier_leader *leader = xmalloc(sizeof *leader);
    *leader = (struct tier_leader){.tier = tier, .wake.run = run, .timer.fire = on_timer};
    leader->checkpoints.written.end = tier->manifest.end.offset;
    leader->checks.first_index = tier->stream->appender.replica.applied.index;
    uploader_init(leader);
    object_gc_init(&leader->gc);
    return leader;
}

void tier_leader_close(struct tier_leader *leader)
{
    uploader_close(leader);
    checkpoint_writer_close(&leader->checkpoints);
    store_checks_reset(&leader->checks, CHECKING_HISTORY);
    object_gc_close(&leader->gc);
    request_cancel(&leader->claim);
    task_cancel(&leader->wake);
    timer_cancel(tier_leader_loop(leader), &leader->timer);
    free(leader);
}
