/* audit.h: who did what. An event is raised once, on the node whose client caused it. Those that destroy something or
 * change access are logged, and the most recent of them are kept in memory. All go to the event exchange, if it is on.
 * No event holds a password, a hash or the value of a parameter. Threading: loop thread only. */
#pragma once

#include "broker/auth/principal.h"
#include "core/base/ranges.h"
#include "queues/query.h"

enum { AUDIT_RECORDS_MAX = 1000 };

struct audit_event {
    const char *key; /* Its routing key, as in "queue.deleted". A constant. */
    bool is_logged;
    struct buffer details; /* A field table: its headers. */
};

/* A logged event, as it is kept. */
struct audit_record {
    uint64_t number, time; /* The numbers are consecutive. The time is in milliseconds since 1970. */
    const char *key;
    struct bytes user, source, details;
};

/* Commands that this node has submitted for someone. */
struct attribution {
    struct range sequences;
    struct principal *actor;
};

struct audit {
    struct ring records; /* Of struct audit_record, oldest first. */
    size_t records_size;
    uint64_t last_number;
    struct ring attributions;
    struct list calls;
    struct command_events *applying; /* Those of the command that is being applied, if it is this node's. */
    struct event_exchange *exchange; /* NULL while it is off. */
};

void audit_init(struct broker *broker);
void audit_free(struct broker *broker);
/* Whether an event that is not logged would go anywhere. */
bool audit_is_published(const struct broker *broker);
const struct ring *audit_records(const struct broker *broker);

void audit_add_text(struct audit_event *event, const char *name, struct bytes text);
void audit_add_count(struct audit_event *event, const char *name, uint64_t count);
void audit_add_flag(struct audit_event *event, const char *name, bool flag);
void audit_add_table(struct audit_event *event, const char *name, struct bytes table);
/* Adds "vhost" and "name". */
void audit_add_names(struct audit_event *event, struct bytes vhost, struct bytes name);
/* Frees the event's details. `actor` is NULL for the broker itself. It may be called in the middle of any change. */
void audit_emit(struct broker *broker, const struct principal *actor, struct audit_event *event);

/* For an operation that removes messages. Takes over the event, and returns the query or request to pass to the queue.
 * When that completes, the event gets its count as "messages" and is emitted, even if `caller` has been cancelled. */
struct query *audit_begin_call(struct broker *broker, struct principal *actor, struct audit_event event,
                               struct request *caller);

/* The commands that have been submitted from that sequence number on are the actor's. Does nothing for NULL. */
void audit_attribute(struct broker *broker, uint64_t first_sequence, struct principal *actor);
/* Call it for this node's commands as they are applied. NULL for one of the broker's own. */
const struct principal *audit_actor_of(struct broker *broker, uint64_t sequence);
