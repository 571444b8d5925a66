#include "broker/routing/outbox.h"

struct outbox_entry {
    struct message *message;
    size_t queue_count;
    struct confirm_token token;
};

static size_t cost_of(const struct message *message)
{
    return sizeof(struct outbox_entry) + sizeof *message + message_data_size(message);
}

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){.messages = RING_OF(struct outbox_entry), .queue_ids = RING_OF(uint64_t)};
}

void outbox_clear(struct outbox *outbox)
{
    for (size_t i = 0; i < outbox->messages.count; i++)
        message_release(RING_AT(&outbox->messages, struct outbox_entry, i).message);
    ring_free(&outbox->messages);
    ring_free(&outbox->queue_ids);
    outbox->size = 0;
}

void outbox_add(struct outbox *outbox, struct message *message, const struct route *route, size_t first,
                struct confirm_token token)
{
    struct outbox_entry held = {message_hold(message), route->queues.count - first, token};
    RING_PUSH(&outbox->messages, struct outbox_entry) = held;
    for (size_t i = first; i < route->queues.count; i++)
        RING_PUSH(&outbox->queue_ids, uint64_t) = route_queue(route, i)->identity->id;
    outbox->size += cost_of(message) + held.queue_count * sizeof(uint64_t);
}

const struct message *outbox_message(const struct outbox *outbox, size_t index)
{
    return RING_AT(&outbox->messages, struct outbox_entry, index).message;
}

bool outbox_send(struct outbox *outbox, struct broker *broker, struct task *again)
{
    for (struct outbox_entry *held; (held = ring_first(&outbox->messages)); ring_pop(&outbox->messages)) {
        while (held->queue_count > 0) {
            struct declared_queue *queue = declared_queue_by_id(broker, RING_AT(&outbox->queue_ids, uint64_t, 0));
            ring_pop(&outbox->queue_ids);
            held->queue_count--;
            outbox->size -= sizeof(uint64_t);
            if (!queue || !declared_queue_takes_messages(queue)) {
                confirm_token_expect(held->token);
                confirm_token_miss(held->token, held->message);
                continue;
            }
            queue_count_activity(queue->handle, COUNT_PUBLISH, 1);
            if (!queue_publish(queue->handle, held->message, held->token)) {
                queue_await_room(queue->handle, again);
                return false;
            }
        }
        confirm_token_answer(held->token, 1, true);
        outbox->size -= cost_of(held->message);
        message_release(held->message);
    }
    return true;
}
