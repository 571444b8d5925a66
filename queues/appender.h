/* appender.h: the writing end of a queue's or a stream's log. It drafts one entry for the messages of a loop turn and
 * another for its control records, seals (proposes) both at the end of the turn, and answers confirm tokens and
 * requests when they have committed.
 * Ownership: it lives inside its queue, as does the replica inside it. */
#pragma once

#include "queues/queue.h"

struct appender;

/* How a type lays out the payload of a message entry. */
struct entry_format {
    size_t header_size;
    /* Fills in the header, at the start of the draft's payload, and may add to its end. May be NULL. */
    void (*finish)(struct appender *appender, struct buffer *draft);
};

struct appender {
    struct replica replica;
    const struct entry_format *format;
    uint32_t entry_size_max, size_hint;
    struct task seal;

    struct buffer messages;
    struct range offsets; /* Of the messages in that draft. Its end is always the end of all appended. */
    uint64_t timestamp;
    struct buffer control;

    struct pending_sequences *producer_sequences; /* NULL until another node has published. */
    struct pending_keys *keys;                    /* NULL until a message has a deduplication key. */

    struct ring tokens; /* Of struct awaited_tokens. */
    struct list requests;
};

/* Opens the queue's log. `spec` needs only its mode, segment size and operations. */
bool appender_open(struct appender *appender, struct queue *queue, struct replica_spec spec,
                   const struct entry_format *format, struct error *err);
/* Call these when the replica starts and stops serving. Suspending refuses confirm tokens and fails requests. */
void appender_resume(struct appender *appender);
void appender_suspend(struct appender *appender, struct queue *queue);
/* With `delete`, waiting messages are confirmed, because they were taken and then deleted with the queue. */
void appender_close(struct appender *appender, struct queue *queue, bool delete);

/* Returns the buffer to which the caller adds one message, before appender_end_message(). */
struct buffer *appender_begin_message(struct appender *appender, uint64_t offset, uint64_t timestamp);
/* Begins up to `count` items of about `size` bytes in all, which go into one entry and so commit together. */
struct buffer *appender_begin_run(struct appender *appender, uint64_t count, size_t size, uint64_t timestamp);
/* `count` is the number of messages in those items, and is at least one. */
void appender_end_run(struct appender *appender, uint64_t count);
void appender_end_message(struct appender *appender);
/* Returns the buffer to which the caller adds one control record, which will follow all messages added so far. */
struct buffer *appender_add_control(struct appender *appender);
/* Proposes the drafts now, and not at the end of the turn. */
void appender_seal(struct appender *appender);

/* Whether the sending node has sent this message before. If so, the token gets the outcome of the original. */
bool appender_is_resend(struct appender *appender, struct confirm_token token);
/* Records the sender's sequence number, straight after the message was added or refused, to detect a resend. */
void appender_note_sequence(struct appender *appender, struct confirm_token token, bool refused);

/* Logs a deduplication key with the message that was just added. The key is pending until that has committed. */
void appender_add_key(struct appender *appender, struct digest key, uint64_t window);
bool appender_is_key_pending(const struct appender *appender, struct digest key);

/* The token is answered, or the request completed, when everything added so far has been applied. */
void appender_await_token(struct appender *appender, struct confirm_token token);
void appender_await_request(struct appender *appender, struct request *request);
/* The queue calls this whenever its replica has advanced. */
void appender_answer(struct appender *appender);
