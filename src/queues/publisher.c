#include "queues/publisher.h"

#define REFUSED UINT32_C(0x80000000)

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

uint64_t publisher_take(struct publisher *publisher, uint64_t *last, bool *accepted)
{
    const uint32_t *state = ring_first(&publisher->pending);
    if (!state || (*state & ~REFUSED))
        return 0;
    uint32_t outcome = *state;
    uint64_t count = 0;
    for (; state && *state == outcome; state = ring_first(&publisher->pending), count++)
        ring_pop(&publisher->pending);
    *last = publisher->reported += count;
    *accepted = outcome != REFUSED;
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
    if (!(*(uint32_t *)ring_first(&publisher->pending) & ~REFUSED))
        loop_defer(publisher->loop, publisher->wake);
}
