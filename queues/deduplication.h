/* deduplication.h: drops a message whose key a queue or a stream has seen within its window. The key of a message that
 * outlives a restart is logged with it; see cluster/dedup_keys.h. Any other key is only in memory, so that a restart
 * loses it together with its message. A message that MQTT may send again at QoS 2 has a key in every queue. */
#pragma once

#include "core/message/mqtt.h"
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
void deduplication_configure(struct queue *queue, bool had_window);

/* A key whose entry is dated in the future counts from when it was applied. If there are such keys, this asks for a
 * snapshot, which keeps those times, so that a restart does not begin their windows again. */
void deduplication_save_clamped_times(struct replica *replica, bool at_once);

/* Call it before adding a message. For KEY_DUPLICATE it has counted the message and handled the confirm token. */
static inline struct message_key deduplication_check(struct appender *appender, struct queue *queue,
                                                     const struct message *message, struct confirm_token token)
{
    return settings_have(queue->identity->settings, SETTING_DEDUPLICATION_WINDOW) ||
                   (message_format(message) == FORMAT_MQTT && mqtt_envelope_of(message).is_deduplicated)
               ? deduplication_look_up(appender, queue, message, token)
               : (struct message_key){.kind = KEY_NONE};
}

/* Call it straight after adding the message. */
static inline void deduplication_note(struct appender *appender, struct queue *queue, struct message_key key)
{
    if (key.kind != KEY_NONE)
        deduplication_remember(appender, queue, key);
}
