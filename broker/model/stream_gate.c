#include "broker/model/stream_gate.h"

#include "broker/model/name.h"
#include "broker/model/parameter.h"
#include "broker/model/state.h"
#include "core/base/logger.h"
#include "core/message/table.h"
#include "streams/publish_batch.h"

/* Bytes of waiting messages at which senders wait too. Each new connection adds a message, up to the second size. */
#define WINDOW (1 * MIB)
#define WAITING_MAX (32 * MIB)

enum gate_mode { GATE_OPEN, GATE_HOLDS, GATE_REFUSES };

struct waiting_message {
    struct message *message;
    struct confirm_token token;
};

struct stream_gate {
    struct publish_gate base;
    struct declared_queue *queue;
    enum gate_mode mode; /* An open gate lasts until its messages have been passed on. */
    struct ring waiting;
    size_t size;
    struct list senders; /* Tasks that wait for room. */
    struct task release;
};

static struct stream_gate *gate_of(const struct queue_identity *identity)
{
    return identity->gate ? CONTAINER_OF(identity->gate, struct stream_gate, base) : NULL;
}

bool stream_gate_check_writable(const struct queue_identity *identity, struct error *err)
{
    const struct stream_gate *gate = gate_of(identity);
    return !gate || gate->mode != GATE_REFUSES ||
           error_set(err, ERROR_INVALID, "%s is a read-only mirror; promote it to publish to it", identity->label);
}

/* ---- Publishing ---- */

static void refuse(struct queue *queue, struct confirm_token token, const struct error *cause)
{
    queue->host->losses.refused++;
    logger_limited(LOGGER_WARNING, "refused a message: %s", cause->text);
    confirm_token_refuse(token);
}

/* A message from another node has passed the gate there. */
static bool publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    struct stream_gate *gate = gate_of(queue->identity);
    struct error err;
    if (queue != gate->queue->handle || publish_batch_kind_of(message) == PUBLISH_BATCH_OFFSET)
        return queue_publish_past_gate(queue, message, token);
    if (!stream_gate_check_writable(queue->identity, &err)) {
        refuse(queue, token, &err);
        return true;
    }
    if (gate->size >= WAITING_MAX) {
        error_format(&err, ERROR_UNAVAILABLE, "%s is being migrated, and %zu MiB of publishes wait for it",
                     queue->identity->label, gate->size / MIB);
        refuse(queue, token, &err);
        return false;
    }
    if (gate->waiting.count == 0)
        logger_limited(LOGGER_INFO, "publishes to %s wait until its migration has ended", queue->identity->label);
    confirm_token_expect(token);
    confirm_tracker_hold(token.tracker);
    RING_PUSH(&gate->waiting, struct waiting_message) = (struct waiting_message){message_hold(message), token};
    gate->size += sizeof *message + message_data_size(message);
    return gate->size < WINDOW;
}

static bool await_room(struct queue *queue, struct task *task)
{
    struct stream_gate *gate = gate_of(queue->identity);
    bool is_full = queue == gate->queue->handle && gate->size >= WINDOW;
    if (is_full)
        list_add(&gate->senders, &task->link);
    return is_full;
}

/* With a NULL handle, the messages have missed the stream. */
static void pass_on(struct stream_gate *gate, struct queue *handle)
{
    for (struct waiting_message *first; (first = ring_first(&gate->waiting)); ring_pop(&gate->waiting)) {
        if (handle) {
            queue_publish(handle, first->message, first->token);
            confirm_token_answer(first->token, 1, true);
        } else {
            confirm_token_miss(first->token, first->message);
        }
        confirm_tracker_release(first->token.tracker);
        message_release(first->message);
    }
    gate->size = 0;
    list_move_all(&gate->queue->vhost->broker->loop->soon, &gate->senders);
}

static void destroy(struct stream_gate *gate, struct queue *handle)
{
    gate->queue->identity.gate = NULL;
    pass_on(gate, handle);
    task_cancel(&gate->release);
    ring_free(&gate->waiting);
    free(gate);
}

static void release(struct task *task)
{
    struct stream_gate *gate = CONTAINER_OF(task, struct stream_gate, release);
    if (gate->mode == GATE_OPEN)
        destroy(gate, gate->queue->handle);
    else if (gate->mode == GATE_REFUSES)
        pass_on(gate, gate->queue->handle);
}

void stream_gate_close(struct declared_queue *queue)
{
    if (queue->identity.gate)
        destroy(gate_of(&queue->identity), NULL);
}

/* ---- Following the parameters ---- */

static struct digest digest_of(struct bytes vhost, struct bytes name)
{
    struct name_pair space;
    return hash_digest(name_pair(&space, vhost, name));
}

void stream_gate_add_name(struct buffer *note, struct bytes vhost, struct bytes name)
{
    struct digest digest = digest_of(vhost, name);
    buffer_add(note, digest_bytes(&digest));
}

bool stream_gate_is_in_notes(struct bytes notes)
{
    struct field field;
    return table_find(notes, NOTE_READ_ONLY_STREAM, &field) || table_find(notes, NOTE_FOLLOWED_STREAMS, &field);
}

static enum gate_mode wanted_mode(const struct declared_queue *queue)
{
    struct bytes name = queue->identity.spec.name;
    HASH_EACH (parameter, &queue->vhost->parameters, struct parameter, by_names)
        if (bytes_equal(table_string(parameter->notes, NOTE_READ_ONLY_STREAM), name))
            return GATE_REFUSES;
    struct digest digest = digest_of(queue->vhost->name, name);
    HASH_EACH (parameter, &queue->vhost->broker->parameters, struct parameter, by_names)
        for (struct scanner in = scanner_of(table_string(parameter->notes, NOTE_FOLLOWED_STREAMS)); in.rest.size;)
            if (bytes_equal(scan_bytes(&in, sizeof digest.data), digest_bytes(&digest)))
                return GATE_HOLDS;
    return GATE_OPEN;
}

void stream_gate_update(struct declared_queue *queue)
{
    enum gate_mode mode = queue->identity.spec.type == QUEUE_STREAM ? wanted_mode(queue) : GATE_OPEN;
    struct stream_gate *gate = gate_of(&queue->identity);
    if (!gate && mode == GATE_OPEN)
        return;
    if (!gate) {
        gate = xmalloc(sizeof *gate);
        *gate = (struct stream_gate){
            {publish, await_room}, queue, .waiting = RING_OF(struct waiting_message), .release.run = release};
        list_init(&gate->senders);
        queue->identity.gate = &gate->base;
    }
    gate->mode = mode;
    /* The topology is in the middle of a change, so the messages wait for that to end. */
    if (mode != GATE_HOLDS)
        loop_defer(queue->vhost->broker->loop, &gate->release);
}

void stream_gate_update_all(struct broker *broker)
{
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        stream_gate_update(queue);
}
