/* queue_state.h: the logged state of a classic or quorum queue: which of the messages in its log are still owed.
 * It changes only by applying committed entries, so it is the same on every member, and it is what a snapshot holds.
 *
 * Each priority is a lane. A lane's settled ranges may span offsets that were never its own, so that they merge.
 * One more lane, above all, is added for the first message that is redriven to the head of its group.
 * A parked message is in no lane. Its record names the message that it is a copy of, which applying it settles.
 * Control records are varints after a one-byte kind; see the ledger_add functions. */
#pragma once

#include "core/base/hash.h"
#include "core/base/ranges.h"
#include "core/message/death.h"
#include "core/message/record.h"
#include "policy/settings.h"
#include "queues/arrival_times.h"
#include "queues/engine/parked_set.h"
#include "store/log/log.h"

/* A number of logged messages and the size of their bodies. The transient ones are among them. */
struct tally {
    uint64_t count, size;
    uint64_t transient_count, transient_size;
};

/* What has happened to a message since it was logged. */
struct fate {
    uint32_t returns;
    enum death_reason doom; /* Why it is to be dead-lettered, and not delivered again. */
    bool suspect;           /* It was out with a consumer that was lost, and is to go out alone. */
    uint64_t due;           /* Of its next attempt, in milliseconds since 1970; or zero. */
};

struct ledger_lane {
    struct tally owed;
    struct ranges settled;
    struct sorted_map fates, dues; /* By offset. */
    uint64_t end;                  /* The offset after its last message. */
    uint64_t end_position;         /* The ledger's `position` there. */
};

struct ledger {
    enum queue_type type;
    uint8_t max_priority;
    bool borrowed;   /* The messages are a stream's, and it is told only where they end. */
    bool is_mending; /* A settlement may be of messages that it has not seen, so what is owed is only counted up. */
    bool perishable; /* Some message has had a deadline or a doom. */
    uint16_t urgent_lane, lane_count;
    struct ledger_lane *lanes;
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
    bool is_logged; /* If not, it has no offset and no lane. */
    uint64_t offset;
    unsigned lane;
    enum death_reason reason;
};

struct paused_group {
    struct hash_link by_name; /* Its key is the name. */
    uint64_t offset;          /* Of the next message, when it was paused. */
};

void ledger_init(struct ledger *ledger, enum queue_type type, uint8_t max_priority);
/* For a stream's messages from `first` on. */
void ledger_init_borrowed(struct ledger *ledger, uint64_t first);
void ledger_free(struct ledger *ledger);
/* Does nothing if it has one. An empty lane is no change of its state. */
void ledger_add_urgent_lane(struct ledger *ledger);
/* Tells a borrowed one where its stream now ends. */
void ledger_extend(struct ledger *ledger, uint64_t end);

/* For the record of a parked message. */
struct record_notes ledger_parked_notes(struct parked_origin origin, uint32_t returns);
/* RECORD_PARKED for a parked message. */
unsigned ledger_lane_of(const struct ledger *ledger, const struct message *message, struct record_notes notes);
bool ledger_is_transient(const struct ledger *ledger, const struct message *message);
struct fate ledger_fate(const struct ledger *ledger, unsigned lane, uint64_t offset);
struct tally ledger_owed_in(const struct ledger *ledger, unsigned lane);
struct tally ledger_owed(const struct ledger *ledger);
struct range ledger_next_live(const struct ledger *ledger, uint64_t from);

bool ledger_apply(struct ledger *ledger, const struct entry *entry);
/* Takes one control record. Fails `in` at what is none. */
void ledger_apply_record(struct ledger *ledger, struct scanner *in);
void ledger_settle(struct ledger *ledger, struct ledger_lane *lane, struct range offsets, struct tally tally);
/* Before each entry of a log that needs mending: any messages from its end up to `offset` are lost. */
void ledger_pass_gap(struct ledger *ledger, uint64_t offset);
/* As `mend` of struct machine_ops. */
bool ledger_mend(struct ledger *ledger, struct log *log, const struct ranges *absent, struct error *err);
void ledger_save(const struct ledger *ledger, struct buffer *out);
bool ledger_restore(struct ledger *ledger, uint8_t section, struct bytes bytes);

/* The lane's messages in `offsets` are settled. `tally` counts those among them that were not before. */
void ledger_add_settle(struct buffer *out, unsigned lane, struct range offsets, const struct tally *tally);
void ledger_add_fate(struct buffer *out, unsigned lane, uint64_t offset, struct fate fate);
void ledger_add_mark(struct buffer *out, uint64_t mark);
void ledger_add_pause(struct buffer *out, struct bytes group, uint64_t offset);
void ledger_add_resume(struct buffer *out, struct bytes group);
/* The parked messages in `offsets` are gone. */
void ledger_add_unpark(struct buffer *out, struct range offsets);
/* As arrival_times_add(). */
void ledger_add_arrival(struct buffer *out, uint64_t end, uint64_t time);
/* All transient messages so far are gone. */
void ledger_add_restart(struct buffer *out);

static inline struct tally tally_of(uint32_t size, bool transient)
{
    return (struct tally){1, size, transient, transient ? size : 0};
}

static inline void tally_add(struct tally *sum, struct tally part)
{
    *sum = (struct tally){sum->count + part.count, sum->size + part.size, sum->transient_count + part.transient_count,
                          sum->transient_size + part.transient_size};
}

static inline void tally_subtract(struct tally *sum, struct tally part)
{
    *sum = (struct tally){sum->count - part.count, sum->size - part.size, sum->transient_count - part.transient_count,
                          sum->transient_size - part.transient_size};
}

static inline struct tally tally_without_transient(struct tally tally)
{
    return (struct tally){tally.count - tally.transient_count, tally.size - tally.transient_size, 0, 0};
}
