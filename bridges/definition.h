/* definition.h: the runtime parameters that define bridges. Beside its value, each has notes in the topology:
 *
 *   owner      the user as whom its local side acts, or empty for the operator. Without this note it never runs.
 *   held       1 while a migration keeps it stopped
 *   node       the id of the node that runs it
 *   moves      how often that has changed
 *   restarts   a count
 *
 * A kind of bridge may add notes of its own. Threading: loop thread only. */
#pragma once

#include "broker/broker.h"
#include "broker/model/parameter.h"
#include "core/json/fields.h"

#define COMPONENT_SHOVEL BYTES("shovel")
#define COMPONENT_UPSTREAM BYTES("federation-upstream")
#define COMPONENT_UPSTREAM_SET BYTES("federation-upstream-set")

#define NOTE_OWNER BYTES("owner")
#define NOTE_HELD BYTES("held")
#define NOTE_NODE BYTES("node")
#define NOTE_MOVES BYTES("moves")
#define NOTE_RESTARTS BYTES("restarts")

struct bridges;

/* Borrowed until the topology next changes. */
struct definition {
    struct vhost *vhost; /* NULL for a global parameter. */
    const struct parameter *parameter;
};

/* Who sets a parameter. */
struct author {
    const struct broker *broker;
    struct bytes user; /* Empty for the operator. */
};

struct bridge_kind {
    const char *component;
    bool is_global; /* Its parameter is in no vhost. The routes of parameters do not show it. */
    /* Checks a value that is being set. */
    void (*check)(struct fields *in, struct author author);
    /* Asks for the workers that should run on this node, with bridges_want(). May be NULL. */
    void (*plan)(struct bridges *bridges, struct definition definition);
};

/* NULL if the parameter defines no bridge. */
const struct bridge_kind *bridge_kind_of(struct parameter_names names);

/* Checks the value, and appends the notes with which the parameter runs. */
bool definition_prepare(struct broker *broker, struct parameter_names names, const json_t *value, struct bytes user,
                        struct buffer *notes, struct error *err);
/* Replaces those by the notes of one that a migration imports. */
void definition_hold(struct buffer *notes);
/* Refuses the members that are not among `known`, which has spaces between them. */
void definition_check_keys(struct fields *in, const char *known);
/* These three read the keys that shovels and upstreams share. The delay is in milliseconds. */
bool definition_read_no_ack(struct fields *in);
uint64_t definition_read_reconnect_delay(struct fields *in);
uint16_t definition_read_prefetch(struct fields *in, const char *key);
/* Refuses URIs of this broker whose vhost is missing, or closed to the author. */
void definition_check_local(struct fields *in, const struct ring *uris, struct author author);

struct parameter_names definition_names(struct definition definition);
/* Why it does not run, or NULL. */
const char *definition_why_stopped(struct definition definition);
/* One that does not run is shown by the topology's leader. */
bool definition_is_here(struct broker *broker, struct definition definition);
/* Changes whenever its workers must start afresh. */
uint64_t definition_revision(struct definition definition);

/* These two do nothing if the parameter has another value by the time that they commit. `request` may be NULL. */
bool definition_note(struct broker *broker, struct definition definition, struct bytes notes, struct request *request);
bool definition_remove(struct broker *broker, struct definition definition, struct request *request);
bool definition_note_number(struct broker *broker, struct definition definition, struct bytes key, uint64_t number,
                            struct request *request);
/* Also starts one that is stopped. One without an owner gets that user. */
bool definition_restart(struct broker *broker, struct definition definition, struct bytes user,
                        struct request *request);

static inline uint64_t definition_number(struct definition definition, struct bytes key)
{
    return (uint64_t)table_integer(definition.parameter->notes, key, 0);
}
