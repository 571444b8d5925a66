/* session_table.h: the stored MQTT sessions, and the wills that are due. Only committed commands change it, and each
 * carries the leader's time, so all members agree. Private to this folder. */
#pragma once

#include "queues/mqtt/retained.h"

struct stored_session {
    struct hash_link by_id;
    struct session_table *table;
    struct session_owner owner;
    uint64_t incarnation;
    uint64_t closed_at; /* Milliseconds since 1970. Zero while its owner is connected. */
    uint32_t expiry, will_delay;
    bool is_taken_over;
    struct message *will; /* May be NULL. */
    struct bytes state;
    struct timer timer; /* Set only on the leader. */
    uint8_t client_id[];
};

struct session_table {
    struct loop *loop;
    struct retained_set *retained;
    /* A session has been changed or restored, and has not been removed. */
    void (*changed)(struct session_table *table, struct stored_session *session);
    struct hash_table sessions;
    size_t size;           /* About the memory that it holds. */
    struct ring due_wills; /* Of struct message pointers. */
    uint64_t sent_count;   /* The wills that came before those. */
};

static inline struct stored_session *session_table_find(const struct session_table *table, struct bytes client_id)
{
    return HASH_FIND(&table->sessions, client_id, struct stored_session, by_id);
}

static inline bool session_is_owned_by(const struct stored_session *session, struct session_owner owner)
{
    return session && session->owner.boot == owner.boot && session->owner.connection == owner.connection;
}

/* The table can be used again. */
void session_table_clear(struct session_table *table);
/* For SESSION_WILL_SENT, the owner's connection is the number of wills that have been sent in all. */
bool session_command_decode(struct session_command *command, struct scanner *in);
void session_table_apply(struct session_table *table, const struct session_command *command, uint64_t time);
/* By how much the command may make the table grow. */
size_t session_table_growth(const struct session_table *table, const struct session_command *command);
/* When a closed session next needs SESSION_CHECK, in milliseconds since 1970. UINT64_MAX for never. */
uint64_t stored_session_deadline(const struct stored_session *session);
/* Saving begins with the due wills, and returns a cursor. It continues until `out` has that size, and returns whether
 * it has added the last session. The table must not change in between. */
struct hash_link *session_table_begin_save(const struct session_table *table, struct buffer *out);
bool session_table_save(const struct session_table *table, struct hash_link **next, struct buffer *out, size_t size);
bool session_table_restore(struct session_table *table, struct bytes saved);
