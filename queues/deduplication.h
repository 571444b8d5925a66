/* deduplication.h: drops a message whose key a queue or a stream has seen within its window.
 * The key of a message that outlives a restart is logged with it; see cluster/dedup_keys.h. Any other is only in
 * memory, so that it goes when its message does. */
#pragma once

#include "queues/appender.h"

/* What the check of one message has found out. */
struct message_key {
    enum { KEY_NONE, KEY_TRANSIENT, KEY_PERSISTENT, KEY_DUPLICATE } kind;
    struct digest digest;
};

struct message_key deduplication_look_up(struct appender *appender, struct queue *queue, const struct message *message,
                                         struct confirm_token token);
void deduplication_remember(struct appender *appender, struct queue *queue, struct message_key key);
/* The queue's settings have changed. */
void deduplication_configure(struct queue *queue);

/* Keys whose entries are dated in the future count from when they were applied. A snapshot keeps those times, so that a
 * restart does not apply them again, and begin their windows anew. This asks for one if there are such keys. */
void deduplication_save_clamped_times(struct replica *replica, bool at_once);

/* Before a message is taken. For KEY_DUPLICATE it has counted the message, and sees to the confirm token. */
static inline struct message_key deduplication_check(struct appender *appender, struct queue *queue,
                                                     const struct message *message, struct confirm_token token)
{
    return settings_have(queue->identity->settings, SETTING_DEDUPLICATION_WINDOW)
               ? deduplication_look_up(appender, queue, message, token)
               : (struct message_key){.kind = KEY_NONE};
}

/* Straight after the message was added. */
static inline void deduplication_note(struct appender *appender, struct queue *queue, struct message_key key)
{
    if (key.kind != KEY_NONE)
        deduplication_remember(appender, queue, key);
}
