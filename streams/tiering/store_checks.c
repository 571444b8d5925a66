/* What a leader makes sure of in the object store before it relies on it.
 *
 * A majority of the members must have written their markers there. A directory that only the leader can see would
 * hold the only copy of what it uploads.
 *
 * The store must have no checkpoint of the stream's epoch from beyond its log. One shows that this node runs from an
 * old snapshot of its disk, and would take the newer objects for orphans. It may also be from a later leader, so it
 * counts only if this one can still commit. */
#include "core/base/logger.h"
#include "streams/tiering/tier_leader.h"

/* A member writes its marker soon after it has applied the epoch, so the first refusals are no cause for alarm. */
enum { RETRY_STEP = 50, RETRY_DELAY_MAX = 1000 /* Milliseconds. */, REFUSALS_TOLERATED = 20 };

/* ---- Members ---- */

static bool majority_is_listed(const struct tier *tier, const struct ring *listed)
{
    const struct members *members = replica_members(&tier->stream->appender.replica);
    size_t count = 0;
    for (size_t i = 0; i < members->count; i++) {
        struct object_name marker = member_marker_name(tier_current_epoch(tier), member_node(members->ids[i]));
        RING_EACH (object, listed, const struct listed_object)
            count += members_votes(members, i) && strcmp(object->name.text, marker.text) == 0;
    }
    return 2 * count > members_voter_count(members);
}

bool store_checks_are_failing(const struct store_checks *checks)
{
    return checks->refusals > REFUSALS_TOLERATED;
}

static void note_refusal(struct tier_leader *leader)
{
    struct store_checks *checks = &leader->checks;
    if (checks->refusals++ == REFUSALS_TOLERATED)
        logger_error("%s keeps all its messages on local disk, because most of its members have not written to this "
                     "node's object store; object_store.url must name one store that all nodes share",
                     leader->tier->stream->queue.identity->label);
    checks->paused_until = tier_leader_loop(leader)->now + MIN(checks->refusals * RETRY_STEP, RETRY_DELAY_MAX);
}

bool store_check_members(struct tier_leader *leader)
{
    struct store_checks *checks = &leader->checks;
    if (checks->markers && checks->markers->is_done) {
        bool is_shared = majority_is_listed(leader->tier, &checks->markers->listed);
        object_request_release(&checks->markers);
        if (is_shared) {
            checks->refusals = 0;
            return true;
        }
        note_refusal(leader);
    }
    if (!checks->markers && tier_leader_has_reached(leader, checks->paused_until))
        checks->markers =
            tier_leader_submit(leader, object_list(members_prefix(tier_current_epoch(leader->tier)), NO_OBJECT_NAME));
    return false;
}

void store_check_members_cancel(struct store_checks *checks)
{
    object_request_release(&checks->markers);
    checks->refusals = 0;
}

/* ---- History ---- */

static void on_renounced(struct task *task)
{
    struct tier_leader *leader = CONTAINER_OF(task, struct tier_leader, checks.request.done);
    leader->checks.phase = CHECKING_HISTORY;
    tier_leader_note_change(leader);
}

static void on_committed(struct task *task)
{
    struct tier_leader *leader = CONTAINER_OF(task, struct tier_leader, checks.request.done);
    const struct queue *stream = &leader->tier->stream->queue;
    if (request_failed(&leader->checks.request))
        return;
    logger_warning(
        "the object store has newer data of %s than this node, which may run from an old snapshot. The stream "
        "no longer deletes the objects that it has uploaded so far; see restore_stream and "
        "take_stream_ownership",
        stream->identity->label);
    leader->checks.request = (struct request){.done.run = on_renounced};
    tier_tiering(leader->tier)->ops->renounce(stream, &leader->checks.request);
}

static bool has_later_checkpoint(const struct tier_leader *leader)
{
    struct checkpoint_name name;
    RING_EACH (object, &leader->checks.catalog->listed, const struct listed_object)
        if (checkpoint_name_parse(&object->name, &name) &&
            tier_epoch_equals(name.epoch, tier_current_epoch(leader->tier)))
            return true;
    return false;
}

static void check_history(struct tier_leader *leader)
{
    struct store_checks *checks = &leader->checks;
    struct tier *tier = leader->tier;
    if (!checks->catalog) {
        struct checkpoint_mark known = {checks->first_index, .epoch_count = tier->manifest.epochs.count};
        struct checkpoint_name name = checkpoint_writer_name(leader, known);
        /* The tilde also passes over an unfinished upload of the last checkpoint. */
        struct object_name after = object_name_of("%s~", checkpoint_name_format(name).text);
        checks->catalog = tier_leader_submit(leader, object_list(catalog_prefix(name.stream), after));
    }
    if (!checks->catalog->is_done)
        return;
    checks->phase = has_later_checkpoint(leader) ? CHECKING_LEADERSHIP : CHECKING_MEMBERS;
    object_request_release(&checks->catalog);
    if (checks->phase != CHECKING_LEADERSHIP)
        return;
    tier_begin_record(tier, TIER_PROBE);
    checks->request = (struct request){.done.run = on_committed};
    appender_await_request(&tier->stream->appender, &checks->request);
}

bool store_checks_pass(struct tier_leader *leader)
{
    struct store_checks *checks = &leader->checks;
    if (checks->phase == CHECKING_HISTORY)
        check_history(leader);
    if (checks->phase == CHECKING_MEMBERS && store_check_members(leader))
        checks->phase = CHECKS_PASSED;
    return checks->phase == CHECKS_PASSED;
}

void store_checks_reset(struct store_checks *checks, enum check_phase phase)
{
    store_check_members_cancel(checks);
    object_request_release(&checks->catalog);
    request_cancel(&checks->request);
    checks->phase = phase;
}
