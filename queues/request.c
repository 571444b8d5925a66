#include "queues/request.h"

void request_complete(struct request *request, struct loop *loop)
{
    if (request->slot)
        request_slot_take(request->slot);
    task_cancel(&request->done);
    loop_defer(loop, &request->done);
}

void request_cancel(struct request *request)
{
    struct request_slot *slot = request->slot;
    task_cancel(&request->done);
    if (slot && request_slot_take(slot) && slot->cancelled)
        slot->cancelled(slot);
}

void request_slot_put(struct request_slot *slot, struct request *request)
{
    slot->request = request;
    request->slot = slot;
}

struct request *request_slot_take(struct request_slot *slot)
{
    struct request *request = slot->request;
    if (request)
        request->slot = NULL;
    slot->request = NULL;
    return request;
}

void request_slot_complete(struct request_slot *slot, struct loop *loop, const struct error *err)
{
    if (slot->request && err)
        slot->request->err = *err;
    if (slot->request)
        request_complete(slot->request, loop);
}
