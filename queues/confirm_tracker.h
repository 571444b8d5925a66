/* confirm_tracker.h: tells a sender when each of its messages is safe in every queue that it went to.
 * Messages are numbered from 1, and their outcomes are reported in that order, as ranges.
 * Ownership: counted references, because a queue may answer after the sender has gone. */
#pragma once

#include "core/base/loop.h"

/* What has become of a message. If its queues gave different answers, the last of these counts. */
enum publish_outcome {
    PUBLISH_TAKEN,
    PUBLISH_MISSED, /* A queue did not take it for a reason that passes, such as its deletion. Route it again later. */
    PUBLISH_REFUSED,
};

struct message;

/* Lives inside a sender that does not keep its messages. It takes over the answer that a deleted queue owed. */
struct miss_handler {
    void (*take)(struct miss_handler *handler, uint64_t number, struct message *message);
};

struct publisher {
    unsigned references;
    struct loop *loop;
    struct task *wake;   /* Runs when there are outcomes to take. NULL once the sender has gone. */
    uint64_t reported;   /* The last message whose outcome was taken. */
    struct ring pending; /* Of uint32_t: for each later message, the answers still due, and whether one was no. */
    struct miss_handler *on_miss; /* May be NULL. */
    uint64_t node, boot;          /* Set for a node that may send the same numbers again; see cluster/producer_sequence.h. */
};

/* A claim on one message. With a NULL publisher, nobody is waiting. */
struct receipt {
    struct publisher *publisher;
    uint64_t number;
};

struct publisher *publisher_create(struct loop *loop, struct task *wake);
/* The sender's release. */
void publisher_abandon(struct publisher *publisher);

/* Starts the next message, on which the sender itself owes one answer. Takes NULL too. */
struct receipt publisher_begin(struct publisher *publisher);
/* Takes a run of equal outcomes, which ends with the message `*last`. Returns its length, or zero. */
uint64_t publisher_take_outcome(struct publisher *publisher, uint64_t *last, enum publish_outcome *outcome);
/* The same for a sender to which a miss is a refusal. */
uint64_t publisher_take(struct publisher *publisher, uint64_t *last, bool *accepted);

/* Adds an answer to those due. */
void receipt_expect(struct receipt receipt);
/* Gives one answer each for `count` messages from `receipt` on. */
void receipt_answer(struct receipt receipt, uint64_t count, bool accepted);
/* Gives one answer: the queue was deleted before it had taken the message. */
void receipt_miss(struct receipt receipt, struct message *message);
/* These two mark the message's outcome, and give no answer. */
void receipt_refuse(struct receipt receipt);
void receipt_mark_missed(struct receipt receipt);
/* Whether it is marked as refused or missed so far. Its outcome must not have been taken yet. */
bool receipt_has_failed(struct receipt receipt);

/* Whoever keeps a receipt beyond the call that passed it holds its publisher. */
void publisher_hold(struct publisher *publisher);
void publisher_release(struct publisher *publisher);
