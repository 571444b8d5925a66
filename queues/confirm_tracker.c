#include "queues/confirm_tracker.h"

#define REFUSED UINT32_C(0x80000000)
#define MISSED UINT32_C(0x40000000)
#define ANSWERS_DUE (MISSED - 1)

struct confirm_tracker *confirm_tracker_create(struct loop *loop, struct task *wake)
{
    struct confirm_tracker *tracker = xmalloc(sizeof *tracker);
    *tracker = (struct confirm_tracker){.references = 1, .loop = loop, .wake = wake, .pending = RING_OF(uint32_t)};
    return tracker;
}

void confirm_tracker_hold(struct confirm_tracker *tracker)
{
    if (tracker)
        tracker->references++;
}

void confirm_tracker_release(struct confirm_tracker *tracker)
{
    if (!tracker || --tracker->references > 0)
        return;
    ring_free(&tracker->pending);
    free(tracker);
}

void confirm_tracker_abandon(struct confirm_tracker *tracker)
{
    task_cancel(tracker->wake);
    tracker->wake = NULL;
    confirm_tracker_release(tracker);
}

struct confirm_token confirm_tracker_begin(struct confirm_tracker *tracker)
{
    if (!tracker)
        return (struct confirm_token){0};
    RING_PUSH(&tracker->pending, uint32_t) = 1;
    return (struct confirm_token){tracker, tracker->reported + tracker->pending.count};
}

bool confirm_tracker_take(struct confirm_tracker *tracker, struct confirm_run *run)
{
    const uint32_t *state = ring_first(&tracker->pending);
    if (!state || (*state & ANSWERS_DUE))
        return false;
    uint32_t first = *state;
    *run = (struct confirm_run){.outcome = first & MISSED ? PUBLISH_MISSED : PUBLISH_TAKEN};
    if (first & REFUSED)
        run->outcome = PUBLISH_REFUSED;
    for (; state && *state == first; state = ring_first(&tracker->pending), run->count++)
        ring_pop(&tracker->pending);
    run->last = tracker->reported += run->count;
    return true;
}

static uint32_t *state_of(const struct confirm_tracker *tracker, uint64_t number)
{
    return ring_at(&tracker->pending, number - tracker->reported - 1);
}

void confirm_token_expect(struct confirm_token token)
{
    if (token.tracker)
        ++*state_of(token.tracker, token.number);
}

void confirm_token_refuse(struct confirm_token token)
{
    if (token.tracker)
        *state_of(token.tracker, token.number) |= REFUSED;
}

void confirm_token_answer(struct confirm_token token, uint64_t count, bool accepted)
{
    struct confirm_tracker *tracker = token.tracker;
    if (!tracker || !tracker->wake)
        return;
    for (uint64_t i = 0; i < count; i++) {
        uint32_t *state = state_of(tracker, token.number + i);
        *state = (*state - 1) | (accepted ? 0 : REFUSED);
    }
    if (!(RING_AT(&tracker->pending, uint32_t, 0) & ANSWERS_DUE))
        loop_defer(tracker->loop, tracker->wake);
}

void confirm_token_mark_missed(struct confirm_token token)
{
    if (token.tracker)
        *state_of(token.tracker, token.number) |= MISSED;
}

bool confirm_token_has_failed(struct confirm_token token)
{
    return token.tracker && (*state_of(token.tracker, token.number) & (REFUSED | MISSED));
}

void confirm_token_miss(struct confirm_token token, struct message *message)
{
    struct confirm_tracker *tracker = token.tracker;
    if (tracker && tracker->wake && tracker->on_miss) {
        tracker->on_miss->take(tracker->on_miss, token.number, message);
        return;
    }
    confirm_token_mark_missed(token);
    confirm_token_answer(token, 1, true);
}
