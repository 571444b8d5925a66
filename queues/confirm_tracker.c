#include "queues/confirm_tracker.h"

#define REFUSED UINT32_C(0x80000000)
#define MISSED UINT32_C(0x40000000)
#define ANSWERS_DUE (MISSED - 1)

struct publisher *publisher_create(struct loop *loop, struct task *wake)
{
    struct publisher *publisher = xmalloc(sizeof *publisher);
    *publisher = (struct publisher){.references = 1, .loop = loop, .wake = wake, .pending = RING_OF(uint32_t)};
    return publisher;
}

void publisher_hold(struct publisher *publisher)
{
    publisher->references++;
}

void publisher_release(struct publisher *publisher)
{
    if (--publisher->references > 0)
        return;
    ring_free(&publisher->pending);
    free(publisher);
}

void publisher_abandon(struct publisher *publisher)
{
    task_cancel(publisher->wake);
    publisher->wake = NULL;
    publisher_release(publisher);
}

struct receipt publisher_begin(struct publisher *publisher)
{
    if (!publisher)
        return (struct receipt){0};
    *(uint32_t *)ring_push(&publisher->pending) = 1;
    return (struct receipt){publisher, publisher->reported + publisher->pending.count};
}

uint64_t publisher_take_outcome(struct publisher *publisher, uint64_t *last, enum publish_outcome *outcome)
{
    const uint32_t *state = ring_first(&publisher->pending);
    if (!state || (*state & ANSWERS_DUE))
        return 0;
    uint32_t first = *state;
    uint64_t count = 0;
    for (; state && *state == first; state = ring_first(&publisher->pending), count++)
        ring_pop(&publisher->pending);
    *last = publisher->reported += count;
    *outcome = first & REFUSED ? PUBLISH_REFUSED : first & MISSED ? PUBLISH_MISSED : PUBLISH_TAKEN;
    return count;
}

uint64_t publisher_take(struct publisher *publisher, uint64_t *last, bool *accepted)
{
    enum publish_outcome outcome = PUBLISH_REFUSED;
    uint64_t count = publisher_take_outcome(publisher, last, &outcome);
    *accepted = outcome == PUBLISH_TAKEN;
    return count;
}

static uint32_t *state_of(const struct publisher *publisher, uint64_t number)
{
    return ring_at(&publisher->pending, number - publisher->reported - 1);
}

void receipt_expect(struct receipt receipt)
{
    if (receipt.publisher)
        ++*state_of(receipt.publisher, receipt.number);
}

void receipt_refuse(struct receipt receipt)
{
    if (receipt.publisher)
        *state_of(receipt.publisher, receipt.number) |= REFUSED;
}

void receipt_answer(struct receipt receipt, uint64_t count, bool accepted)
{
    struct publisher *publisher = receipt.publisher;
    if (!publisher || !publisher->wake)
        return;
    for (uint64_t i = 0; i < count; i++) {
        uint32_t *state = state_of(publisher, receipt.number + i);
        *state = (*state - 1) | (accepted ? 0 : REFUSED);
    }
    if (!(*(uint32_t *)ring_first(&publisher->pending) & ANSWERS_DUE))
        loop_defer(publisher->loop, publisher->wake);
}

void receipt_mark_missed(struct receipt receipt)
{
    if (receipt.publisher)
        *state_of(receipt.publisher, receipt.number) |= MISSED;
}

bool receipt_has_failed(struct receipt receipt)
{
    return receipt.publisher && (*state_of(receipt.publisher, receipt.number) & (REFUSED | MISSED));
}

void receipt_miss(struct receipt receipt, struct message *message)
{
    struct publisher *publisher = receipt.publisher;
    if (publisher && publisher->wake && publisher->on_miss) {
        publisher->on_miss->take(publisher->on_miss, receipt.number, message);
        return;
    }
    receipt_mark_missed(receipt);
    receipt_answer(receipt, 1, true);
}
