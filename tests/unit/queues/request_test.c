#include "support/fixture.h"

NODE_SUITE(request);

static bool was_cancelled;

static void note_cancellation(struct request_slot *slot)
{
    was_cancelled = true;
}

Test(request, a_cancel_empties_the_slot_and_tells_the_operation)
{
    struct call call;
    struct request_slot slot = {.cancelled = note_cancellation};
    request_slot_put(&slot, call_begin(&call));
    cr_assert(request_is_pending(&call.request));
    request_cancel(&call.request);
    cr_assert(was_cancelled && !slot.request);
    request_slot_complete(&slot, &node.loop, NULL);
    node_settle(&node);
    cr_assert_not(call.done);
}

Test(request, a_cancel_after_the_completion_still_keeps_its_task_from_running)
{
    struct call call;
    struct request_slot slot = {.cancelled = note_cancellation};
    request_slot_put(&slot, call_begin(&call));
    request_slot_complete(&slot, &node.loop, NULL);
    request_cancel(&call.request);
    node_settle(&node);
    cr_assert_not(call.done || was_cancelled);
}
