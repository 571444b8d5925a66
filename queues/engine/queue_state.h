/* queue_state.h: the logged state of a classic or quorum queue: which of the messages in its log are unsettled. It
 * changes only by applying committed entries, so it is the same on every member, and it is what a snapshot holds.
 *
 * Each priority has a level. A level's settled ranges may span offsets of other levels, so that they merge. An urgent
 * level, above all others, is added for the first message that is redriven to the head of its group. A parked message
 * is in no level. Its record names its original, and applying the record settles that. Control records are varints
 * after a one-byte kind; see the queue_state_add functions. */
#pragma once

#include "core/base/hash.h"
#include "core/message/record.h"
#include "policy/settings.h"
#include "queues/arrival_times.h"
#include "queues/engine/modifications.h"
#include "queues/engine/parked_set.h"
#include "queues/message_source.h"
#include "store/log/log.h"

/* A number of logged messages and the size of their bodies. The transient ones are among them. */
struct totals {
    uint64_t count, size;
    uint64_t transient_count, transient_size;
};

/* What has happened to a message since it was logged. */
struct delivery_state {
    uint32_t requeue_count;
    enum death_reason death_reason; /* Why it is to be dead-lettered, and not delivered again. */
    bool isolated;                  /* Its consumer was lost, so it is to be delivered alone. */
    uint64_t due;                   /* Of its next attempt, in milliseconds since 1970; or zero. */
};

struct level_state {
    struct totals unsettled;
    struct ranges settled;
    struct sorted_map delivery_states, dues; /* By offset. */
    struct modifications modifications;      /* The leader adds to these before their records commit. */
    uint64_t end;                            /* The offset after its last message. */
    uint64_t end_position;                   /* The queue state's `position` there. */
};

struct queue_state {
    enum queue_type type;
    uint8_t max_priority;
    bool borrowed;        /* The messages are a stream's, and the state is told only where they end. */
    bool is_repairing;    /* Settlements may name lost messages, so they do not reduce the totals. */
    bool may_dead_letter; /* Some message has had a deadline or a death reason. */
    uint16_t urgent_level, level_count;
    struct level_state *levels;
    uint64_t end;             /* Of the applied offsets. */
    uint64_t delivered_mark;  /* No message from here on has been delivered. */
    uint64_t position;        /* Bytes of messages applied since start-up. */
    uint64_t released;        /* Bytes settled since the owner last cleared this. */
    struct hash_table paused; /* Of struct paused_group. */
    struct parked_set parked;
    struct arrival_times arrivals;
};

/* The message that a parked one is a copy of. */
struct parked_origin {
    bool is_logged; /* If not, it has no offset and no priority level. */
    uint64_t offset;
    unsigned level;
    enum death_reason reason;
};

struct paused_group {
    struct hash_link by_name; /* Its key is the name. */
    uint64_t offset;          /* Of the next message, when it was paused. */
};

void queue_state_init(struct queue_state *state, enum queue_type type, uint8_t max_priority);
/* For a stream's messages from `first` on. */
void queue_state_init_borrowed(struct queue_state *state, uint64_t first);
void queue_state_free(struct queue_state *state);
/* Does nothing if the level exists. Adding an empty level does not change the logged state. */
void queue_state_add_urgent_level(struct queue_state *state);
/* Tells a borrowed queue state where its stream now ends. */
void queue_state_extend(struct queue_state *state, uint64_t end);

/* The notes for the record of a parked message. */
struct record_notes queue_state_parked_notes(struct parked_origin origin, uint32_t requeue_count);
/* RECORD_PARKED for a parked message. */
unsigned queue_state_level_of(const struct queue_state *state, const struct message *message,
                              struct record_notes notes);
bool queue_state_is_transient(const struct queue_state *state, const struct message *message);
struct delivery_state queue_state_delivery_state(const struct queue_state *state, unsigned level, uint64_t offset);
struct totals queue_state_unsettled_in(const struct queue_state *state, unsigned level);
struct totals queue_state_unsettled(const struct queue_state *state);
struct range queue_state_next_live(const struct queue_state *state, uint64_t from);

bool queue_state_apply(struct queue_state *state, const struct entry *entry);
/* Applies one control record. Fails `in` if the record is malformed. */
void queue_state_apply_record(struct queue_state *state, struct scanner *in);
void queue_state_settle(struct queue_state *state, struct level_state *level, struct range offsets,
                        struct totals totals);
/* Call it before each entry of a log that needs repair: any messages from the state's end up to `offset` are lost. */
void queue_state_pass_gap(struct queue_state *state, uint64_t offset);
/* As `repair` of struct machine_ops. */
bool queue_state_repair(struct queue_state *state, struct log *log, const struct ranges *absent, struct error *err);
void queue_state_save(const struct queue_state *state, struct buffer *out);
bool queue_state_restore(struct queue_state *state, uint8_t section, struct bytes bytes);

/* Each of the rest writes one control record. This one settles `offsets`; `totals` counts the newly settled. */
void queue_state_add_settle(struct buffer *out, unsigned level, struct range offsets, const struct totals *totals);
void queue_state_add_delivery_state(struct buffer *out, unsigned level, uint64_t offset,
                                    struct delivery_state delivery_state);
void queue_state_add_modification(struct buffer *out, unsigned level, uint64_t offset,
                                  struct modification modification);
void queue_state_add_mark(struct buffer *out, uint64_t mark);
void queue_state_add_pause(struct buffer *out, struct bytes group, uint64_t offset);
void queue_state_add_resume(struct buffer *out, struct bytes group);
/* The parked messages in `offsets` are gone. */
void queue_state_add_unpark(struct buffer *out, struct range offsets);
/* As arrival_times_add(). */
void queue_state_add_arrival(struct buffer *out, uint64_t end, uint64_t time);
/* All transient messages so far are gone. */
void queue_state_add_restart(struct buffer *out);

static inline struct totals totals_of(uint32_t size, bool transient)
{
    return (struct totals){1, size, transient, transient ? size : 0};
}

static inline void totals_add(struct totals *sum, struct totals part)
{
    *sum = (struct totals){sum->count + part.count, sum->size + part.size, sum->transient_count + part.transient_count,
                           sum->transient_size + part.transient_size};
}

static inline void totals_subtract(struct totals *sum, struct totals part)
{
    *sum = (struct totals){sum->count - part.count, sum->size - part.size, sum->transient_count - part.transient_count,
                           sum->transient_size - part.transient_size};
}

static inline struct totals totals_without_transient(struct totals totals)
{
    return (struct totals){totals.count - totals.transient_count, totals.size - totals.transient_size, 0, 0};
}
/* Whether a message from the log is in that level, and its settlement has not committed. Transient messages before
 * `recovered_end` did not outlast the last start. */
bool queue_state_is_unsettled(const struct queue_state *queue_state, unsigned level, const struct record *record,
                              uint64_t recovered_end);
