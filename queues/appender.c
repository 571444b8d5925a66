#include "queues/appender.h"

#include "cluster/producer_sequence.h"

enum {
    ENTRY_SIZE_MAX = 256 * 1024,
    ENTRY_COUNT_MAX = UINT16_MAX, /* What a chunk of the stream protocol can hold. */
};

#define NOT_SEALED UINT64_MAX

struct awaited_tokens {
    struct confirm_token first;
    uint64_t count;
    uint64_t index;
};

struct pending_sequences {
    struct ring all;     /* Including the drafts. */
    struct ring drafted; /* The sequences that have changed since the last entry. */
};

struct pending_keys {
    struct key_set set;    /* Stamped with the offset of the message. */
    struct buffer drafted; /* The digests for the next entry. */
    uint64_t window;
};

static void seal_at_end_of_turn(struct task *task)
{
    appender_seal(CONTAINER_OF(task, struct appender, seal));
}

bool appender_open(struct appender *appender, struct queue *queue, struct replica_spec spec,
                   const struct entry_format *format, struct error *err)
{
    *appender = (struct appender){
        .format = format,
        .entry_size_max = (uint32_t)MIN(ENTRY_SIZE_MAX, spec.segment_size),
        .seal.run = seal_at_end_of_turn,
        .tokens = RING_OF(struct awaited_tokens),
    };
    list_init(&appender->requests);
    spec.log_id = queue->identity->id;
    spec.label = queue->identity->label;
    spec.self = queue->identity->member;
    spec.founders = queue->identity->founders;
    queue->replica = &appender->replica;
    return replica_open(&appender->replica, queue->host->cluster, &spec, err);
}

static struct pending_sequences *producer_sequences_of(struct appender *appender)
{
    if (!appender->producer_sequences) {
        appender->producer_sequences = xmalloc(sizeof *appender->producer_sequences);
        *appender->producer_sequences =
            (struct pending_sequences){RING_OF(struct producer_sequence), RING_OF(struct producer_sequence)};
    }
    return appender->producer_sequences;
}

static void drop_producer_sequences(struct appender *appender)
{
    if (!appender->producer_sequences)
        return;
    ring_free(&appender->producer_sequences->all);
    ring_free(&appender->producer_sequences->drafted);
    free(appender->producer_sequences);
    appender->producer_sequences = NULL;
}

void appender_resume(struct appender *appender)
{
    const struct replica *replica = &appender->replica;
    appender->offsets.first = appender->offsets.end = replica->applied.offset;
    appender->timestamp = replica->applied.timestamp;
    for (size_t i = 0; i < replica->producer_sequences.count; i++)
        producer_sequences_put(&producer_sequences_of(appender)->all,
                               RING_AT(&replica->producer_sequences, struct producer_sequence, i));
}

static void answer_tokens(struct appender *appender, uint64_t index, bool accepted)
{
    for (struct awaited_tokens *run; (run = ring_first(&appender->tokens)) && run->index <= index;) {
        confirm_token_answer(run->first, run->count, accepted);
        confirm_tracker_release(run->first.tracker);
        ring_pop(&appender->tokens);
    }
}

static void drop_keys(struct appender *appender)
{
    if (!appender->keys)
        return;
    key_set_free(&appender->keys->set);
    buffer_free(&appender->keys->drafted);
    free(appender->keys);
    appender->keys = NULL;
}

static void drop_drafts(struct appender *appender)
{
    buffer_free(&appender->messages);
    buffer_free(&appender->control);
    log_expect(appender->replica.log, 0);
    task_cancel(&appender->seal);
}

static void end_pending(struct appender *appender, struct queue *queue, bool accepted)
{
    answer_tokens(appender, UINT64_MAX, accepted);
    queue_fail_requests(queue, &appender->requests);
    ring_free(&appender->tokens);
    drop_producer_sequences(appender);
    drop_keys(appender);
    drop_drafts(appender);
}

void appender_suspend(struct appender *appender, struct queue *queue)
{
    appender_seal(appender);
    end_pending(appender, queue, false);
}

void appender_close(struct appender *appender, struct queue *queue, bool delete)
{
    end_pending(appender, queue, delete);
    replica_close(&appender->replica, delete);
}

static void seal_messages(struct appender *appender)
{
    appender->size_hint = (uint32_t)MIN(entry_draft_size(&appender->messages), 2 * ENTRY_SIZE_MAX);
    if (appender->format->finish)
        appender->format->finish(appender, &appender->messages);
    struct ring none = RING_OF(struct producer_sequence);
    struct ring *producer_sequences = appender->producer_sequences ? &appender->producer_sequences->drafted : &none;
    struct entry_trailer trailer = {.producer_sequences = producer_sequences};
    if (appender->keys) {
        trailer.keys = buffer_bytes(&appender->keys->drafted);
        trailer.window = appender->keys->window;
        appender->keys->drafted.size = 0;
    }
    replica_propose_messages(&appender->replica, &appender->messages, appender->offsets, appender->timestamp, &trailer);
    producer_sequences->count = 0;
    appender->offsets.first = appender->offsets.end;
}

void appender_seal(struct appender *appender)
{
    task_cancel(&appender->seal);
    if (!replica_may_propose(&appender->replica))
        drop_drafts(appender);
    if (appender->messages.size)
        seal_messages(appender);
    if (appender->control.size)
        replica_propose_control(&appender->replica, &appender->control);
    for (size_t i = appender->tokens.count; i > 0; i--) {
        struct awaited_tokens *run = ring_at(&appender->tokens, i - 1);
        if (run->index != NOT_SEALED)
            break;
        run->index = appender->replica.proposed.index;
    }
}

struct buffer *appender_begin_message(struct appender *appender, uint64_t offset, uint64_t timestamp)
{
    timestamp = MAX(timestamp, appender->timestamp);
    bool fits = offset == appender->offsets.end && timestamp == appender->timestamp &&
                appender->messages.size < appender->entry_size_max &&
                offset - appender->offsets.first < ENTRY_COUNT_MAX &&
                (!appender->keys || appender->keys->drafted.size < DEDUP_ENTRY_KEYS_MAX * sizeof(struct digest));
    if (appender->messages.size && !fits)
        appender_seal(appender);
    if (appender->messages.size == 0) {
        entry_begin(&appender->messages, appender->size_hint);
        buffer_extend(&appender->messages, appender->format->header_size);
        appender->offsets.first = offset;
        appender->timestamp = timestamp;
        loop_defer_last(appender->replica.loop, &appender->seal);
    }
    appender->offsets.end = offset + 1;
    return &appender->messages;
}

struct buffer *appender_begin_run(struct appender *appender, uint64_t count, size_t size, uint64_t timestamp)
{
    if (appender->messages.size && (appender->messages.size + size > appender->entry_size_max ||
                                    appender->offsets.end - appender->offsets.first + count > ENTRY_COUNT_MAX))
        appender_seal(appender);
    return appender_begin_message(appender, appender->offsets.end, timestamp);
}

void appender_end_run(struct appender *appender, uint64_t count)
{
    appender->offsets.end += count - 1;
    appender_end_message(appender);
}

void appender_end_message(struct appender *appender)
{
    log_expect(appender->replica.log, appender->messages.size);
}

struct buffer *appender_add_control(struct appender *appender)
{
    if (appender->control.size >= ENTRY_SIZE_MAX)
        appender_seal(appender);
    if (appender->control.size == 0) {
        entry_begin(&appender->control, 0);
        loop_defer_last(appender->replica.loop, &appender->seal);
    }
    return &appender->control;
}

bool appender_is_resend(struct appender *appender, struct confirm_token token)
{
    const struct confirm_tracker *tracker = token.tracker;
    if (!tracker || !tracker->node)
        return false;
    const struct producer_sequence *producer =
        producer_sequences_find(&producer_sequences_of(appender)->all, tracker->node, tracker->boot);
    if (!producer || token.number > producer->sequence)
        return false;
    /* Only the last refusal is recorded, so earlier messages are refused too. That is safe: a nack promises nothing. */
    if (token.number <= producer->refused)
        confirm_token_refuse(token);
    else
        appender_await_token(appender, token);
    return true;
}

void appender_note_sequence(struct appender *appender, struct confirm_token token, bool refused)
{
    const struct confirm_tracker *tracker = token.tracker;
    if (!tracker || !tracker->node)
        return;
    const struct producer_sequence *known =
        producer_sequences_find(&producer_sequences_of(appender)->all, tracker->node, tracker->boot);
    struct producer_sequence producer = {tracker->node, tracker->boot, token.number, known ? known->refused : 0};
    if (refused)
        producer.refused = token.number;
    producer_sequences_put(&producer_sequences_of(appender)->all, producer);
    producer_sequences_put(&producer_sequences_of(appender)->drafted, producer);
}

void appender_add_key(struct appender *appender, struct digest key, uint64_t window)
{
    assert(appender->messages.size);
    if (!appender->keys)
        appender->keys = xcalloc(1, sizeof *appender->keys);
    key_set_add(&appender->keys->set, key, appender->offsets.end - 1);
    buffer_add(&appender->keys->drafted, digest_bytes(&key));
    appender->keys->window = window;
}

bool appender_is_key_pending(const struct appender *appender, struct digest key)
{
    return appender->keys && key_set_has(&appender->keys->set, key, appender->replica.applied.offset);
}

static void drop_committed_keys(struct appender *appender)
{
    struct key_set *set = &appender->keys->set;
    key_set_drop(set, key_set_count_before(set, appender->replica.applied.offset));
    if (set->keys.count == 0)
        drop_keys(appender);
}

void appender_await_token(struct appender *appender, struct confirm_token token)
{
    uint64_t index = task_waiting(&appender->seal) ? NOT_SEALED : appender->replica.proposed.index;
    if (!token.tracker || index <= appender->replica.applied.index)
        return;
    confirm_token_expect(token);
    struct awaited_tokens *run = ring_last(&appender->tokens);
    if (run && run->index == index && run->first.tracker == token.tracker &&
        run->first.number + run->count == token.number) {
        run->count++;
        return;
    }
    confirm_tracker_hold(token.tracker);
    RING_PUSH(&appender->tokens, struct awaited_tokens) = (struct awaited_tokens){token, 1, index};
}

void appender_await_request(struct appender *appender, struct request *request)
{
    appender_seal(appender);
    request->awaited = appender->replica.proposed.index;
    if (request->awaited <= appender->replica.applied.index)
        request_complete(request, appender->replica.loop);
    else
        list_add(&appender->requests, &request->done.link);
}

void appender_answer(struct appender *appender)
{
    uint64_t index = appender->replica.applied.index;
    if (appender->keys)
        drop_committed_keys(appender);
    answer_tokens(appender, index, true);
    for (struct request *request;
         (request = LIST_FIRST(&appender->requests, struct request, done.link)) && request->awaited <= index;)
        request_complete(request, appender->replica.loop);
}
