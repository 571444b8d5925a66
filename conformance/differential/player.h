/* player.h: one client that performs a sequence against one broker, and writes down all that it sees.
 * player.c performs operations; observe.c reads what comes back, and waits for their effects.
 * Failure: a channel error is an observation like any other. Anything worse fails the play. */
#pragma once

#include "differential/sequence.h"

/* A delivery that is yet to be settled. */
struct held {
    uint64_t tag;
    int step, queue;
    const char *consumer; /* NULL after a get. */
    const char *body;
    struct held *next;
};

struct consumer {
    const char *tag;
    int queue;
    int64_t priority;
    bool no_ack, cancelled;
    struct consumer *next;
};

struct channel_state {
    struct channel *channel;
    struct consumer *consumers;
    /* By step and then by queue: the order in which two queues' deliveries reach a channel is the broker's choice. */
    struct held *held;
    uint64_t last_tag;
    bool confirming, transactional;
    uint64_t published, confirmed;
    /* What the open transaction has done. */
    bool has_published;
    struct held *uncommitted; /* Its settlements. */
};

struct queue_state {
    const char *name;
    bool exists, existed, single_active, has_priorities;
    enum queue_type type;
    const char *dead_letters_seen; /* Their descriptions. */
    const char *counts;            /* As last seen in this step, or NULL. */
};

struct player {
    const char *prefix;
    struct channel_state channels[CHANNELS];
    struct queue_state queues[QUEUES];
    /* Publishes to a quorum queue apart from the sequence, to learn when the broker's log has been written. */
    struct channel *pacer;
    const char *pacer_queue;

    /* The current step. */
    int step, acting;
    unsigned touched; /* A bit for each front queue that the step may have changed, together with its back queue. */
    struct note *notes;
};

struct player *player_start(struct login login, const char *prefix, const char *pacer_queue);
/* Begins a step. Returns false, having done nothing, if the operation does not apply or leaves the broker a choice. */
bool player_perform(struct player *player, const struct operation *op);
/* Deletes all that the sequence declared. */
void player_finish(struct player *player);

/* Waits until the step has had no further effect for so many rounds. May be called again to wait longer. */
void player_settle(struct player *player, int quiet_rounds);
/* All that was seen in this step, a line each, without the prefix of names and in an order that hides free choices. */
const char *player_view(const struct player *player);

void player_note(struct player *player, const char *source, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Notes what arrives on the channel up to one of the two replies, and returns it, or NULL if the channel was closed. */
const struct event *player_await(struct player *player, int channel, enum method reply, enum method other_reply);
void player_note_delivery(struct player *player, int channel, const struct message *message, int queue, bool no_ack);
void player_hold(struct channel_state *state, struct held held);
bool player_holds_from(const struct player *player, int queue);
/* Opens a channel afresh once it has been closed. */
void player_reopen(struct player *player, int channel);
/* Marks the queues whose messages the channel holds or waits for. */
void player_touch_channel(struct player *player, int channel);
void player_touch_queue(struct player *player, int queue);
