/* confirm_tracker.h: tells a sender when each of its messages is safe in every queue that it went to.
 * Messages are numbered from 1, and their outcomes are reported in that order, as ranges.
 * Ownership: counted references, because a queue may answer after the sender has gone. */
#pragma once

#include "core/base/loop.h"

/* The outcome of a message. If its queues gave different outcomes, the highest value counts. */
enum publish_outcome {
    PUBLISH_TAKEN,
    PUBLISH_MISSED, /* A queue did not take it for a reason that passes, such as its deletion. Route it again later. */
    PUBLISH_REFUSED,
};

/* Consecutive messages with the same outcome. */
struct confirm_run {
    uint64_t count, last;
    enum publish_outcome outcome;
};

struct message;

/* Lives inside a sender that does not keep its messages. It answers the token in place of a deleted queue. */
struct miss_handler {
    void (*take)(struct miss_handler *handler, uint64_t number, struct message *message);
};

struct confirm_tracker {
    unsigned references;
    struct loop *loop;
    struct task *wake;   /* Runs when there are outcomes to take. NULL once the sender has gone. */
    uint64_t reported;   /* The last message whose outcome was taken. */
    struct ring pending; /* Of uint32_t: for each later message, the answers still due and the failure flags. */
    struct miss_handler *on_miss; /* May be NULL. */
    uint64_t node, boot; /* Set for a node that may send the same numbers again; see cluster/producer_sequence.h. */
};

/* Identifies one message to its tracker. With a NULL tracker, nobody waits for the outcome. */
struct confirm_token {
    struct confirm_tracker *tracker;
    uint64_t number;
};

struct confirm_tracker *confirm_tracker_create(struct loop *loop, struct task *wake);
/* Releases the sender's reference. Later answers are ignored. */
void confirm_tracker_abandon(struct confirm_tracker *tracker);

/* Starts the next message, for which the sender itself must give one answer. Accepts a NULL tracker. */
struct confirm_token confirm_tracker_begin(struct confirm_tracker *tracker);
/* Takes the next outcomes. Returns false if the next message still waits for an answer. */
bool confirm_tracker_take(struct confirm_tracker *tracker, struct confirm_run *run);

/* Adds an answer to those due. */
void confirm_token_expect(struct confirm_token token);
/* Gives one answer each for `count` consecutive messages, starting with that of `token`. */
void confirm_token_answer(struct confirm_token token, uint64_t count, bool accepted);
/* Gives one answer: the queue was deleted before it had taken the message. */
void confirm_token_miss(struct confirm_token token, struct message *message);
/* Marking a message as refused or missed sets its outcome, and does not count as an answer. */
void confirm_token_refuse(struct confirm_token token);
void confirm_token_mark_missed(struct confirm_token token);
/* Whether the message is marked as refused or missed so far. Its outcome must not have been taken yet. */
bool confirm_token_has_failed(struct confirm_token token);

/* Whoever keeps a token beyond the call that passed it holds its tracker. Both accept NULL. */
void confirm_tracker_hold(struct confirm_tracker *tracker);
void confirm_tracker_release(struct confirm_tracker *tracker);
