#include "broker/routing/outbox.h"

#include "broker/routing/activity.h"

struct held_message {
    struct message *message;
    size_t queue_count;
    struct receipt receipt;
};

static size_t cost_of(const struct message *message)
{
    return sizeof(struct held_message) + sizeof *message + message_data_size(message);
}

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){.messages = RING_OF(struct held_message), .queue_ids = RING_OF(uint64_t)};
}

void outbox_clear(struct outbox *outbox)
{
    for (size_t i = 0; i < outbox->messages.count; i++)
        message_release(((struct held_message *)ring_at(&outbox->messages, i))->message);
    ring_free(&outbox->messages);
    ring_free(&outbox->queue_ids);
    outbox->size = 0;
}

void outbox_add(struct outbox *outbox, struct message *message, const struct route *route, size_t first,
                struct receipt receipt)
{
    struct held_message held = {message_hold(message), route->queues.count - first, receipt};
    *(struct held_message *)ring_push(&outbox->messages) = held;
    for (size_t i = first; i < route->queues.count; i++)
        *(uint64_t *)ring_push(&outbox->queue_ids) = route_queue(route, i)->identity->id;
    outbox->size += cost_of(message) + held.queue_count * sizeof(uint64_t);
}

const struct message *outbox_message(const struct outbox *outbox, size_t index)
{
    return ((struct held_message *)ring_at(&outbox->messages, index))->message;
}

bool outbox_send(struct outbox *outbox, struct broker *broker, struct task *again)
{
    for (struct held_message *held; (held = ring_first(&outbox->messages)); ring_pop(&outbox->messages)) {
        while (held->queue_count > 0) {
            struct declared_queue *queue = declared_queue_by_id(broker, *(uint64_t *)ring_first(&outbox->queue_ids));
            ring_pop(&outbox->queue_ids);
            held->queue_count--;
            outbox->size -= sizeof(uint64_t);
            if (!queue || !declared_queue_takes_messages(queue)) {
                receipt_expect(held->receipt);
                receipt_miss(held->receipt, held->message);
                continue;
            }
            activity_count_on_queue(queue->handle, COUNT_PUBLISH, 1);
            if (!queue_publish(queue->handle, held->message, held->receipt)) {
                queue_await_room(queue->handle, again);
                return false;
            }
        }
        receipt_answer(held->receipt, 1, true);
        outbox->size -= cost_of(held->message);
        message_release(held->message);
    }
    return true;
}
