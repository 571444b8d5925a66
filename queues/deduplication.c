#include "queues/deduplication.h"

#include "queues/arrival_times.h"

/* Where publishers that were written for RabbitMQ's deduplication plugin put the key. */
#define DEFAULT_HEADER BYTES("x-deduplication-header")

/* Milliseconds. It serves only MQTT's QoS 2, whose publisher may take a while to come back after a crash. */
enum { DEFAULT_WINDOW = 60 * 60 * 1000 };

static uint64_t window_of(const struct queue *queue)
{
    return (uint64_t)queue_setting(queue, SETTING_DEDUPLICATION_WINDOW, DEFAULT_WINDOW);
}

/* An empty key counts as no key, because some clients send one for a property that was never set. */
static bool find_own_key(const struct queue *queue, const struct message *message, struct digest *digest)
{
    struct buffer scratch = {0};
    struct bytes header = settings_string(queue->identity->settings, SETTING_DEDUPLICATION_HEADER);
    struct bytes key = message_header_text(message, header.data ? header : DEFAULT_HEADER, &scratch);
    if (key.size == 0 && (message_property_flags(message) & PROPERTY_FLAG(PROPERTY_MESSAGE_ID))) {
        struct properties properties;
        message_decode_properties(message, &properties);
        key = properties_get(&properties, PROPERTY_MESSAGE_ID);
    }
    /* An AMQP 1.0 id that is binary or long has become this header. */
    if (key.size == 0 && message->envelope_size)
        key = message_header_text(message, BYTES("x-message-id"), &scratch);
    if (key.size)
        *digest = hash_digest(key);
    buffer_free(&scratch);
    return key.size > 0;
}

static bool find_key(const struct queue *queue, const struct message *message, struct digest *digest)
{
    if (settings_have(queue->identity->settings, SETTING_DEDUPLICATION_WINDOW) && find_own_key(queue, message, digest))
        return true;
    struct mqtt_envelope envelope = mqtt_envelope_of(message);
    if (envelope.is_deduplicated)
        *digest = hash_digest(envelope.identity);
    return envelope.is_deduplicated;
}

static bool outlives_restart(const struct queue *queue, const struct message *message)
{
    const struct queue_spec *spec = &queue->identity->spec;
    return queue_traits(spec->type).is_replicated || (spec->durable && (message->flags & MESSAGE_PERSISTENT));
}

struct message_key deduplication_look_up(struct appender *appender, struct queue *queue, const struct message *message,
                                         struct confirm_token token)
{
    struct message_key key = {.kind = KEY_NONE};
    if ((message->flags & (MESSAGE_DEAD_LETTERED | MESSAGE_REDRIVEN | MESSAGE_MOVED)) ||
        !find_key(queue, message, &key.digest))
        return key;
    key.kind = outlives_restart(queue, message) ? KEY_PERSISTENT : KEY_TRANSIENT;
    uint64_t window = window_of(queue);
    /* A transient original cannot stand for a persistent copy, whose confirm promises more. */
    bool is_repeated =
        key.kind == KEY_TRANSIENT && dedup_keys_has(appender->replica.transient_keys, key.digest, window);
    if (appender_is_key_pending(appender, key.digest))
        appender_await_token(appender, token);
    else if (!is_repeated && !dedup_keys_has(appender->replica.keys, key.digest, window))
        return key;
    QUEUE_COUNT_LOSS(queue, duplicates, 1);
    return (struct message_key){.kind = KEY_DUPLICATE};
}

void deduplication_remember(struct appender *appender, struct queue *queue, struct message_key key)
{
    struct replica *replica = &appender->replica;
    if (key.kind == KEY_PERSISTENT) {
        appender_add_key(appender, key.digest, window_of(queue));
        return;
    }
    if (!replica->transient_keys)
        replica->transient_keys = dedup_keys_create(replica->key_pool, replica->label);
    dedup_keys_set_window(replica->transient_keys, window_of(queue));
    dedup_keys_add(replica->transient_keys, key.digest, replica->loop->wall);
}

void deduplication_save_clamped_times(struct replica *replica, bool at_once)
{
    if (replica->keys && time_is_in_future(replica->applied.timestamp, replica->loop->wall))
        log_request_backup_snapshot(replica->log, at_once);
}

void deduplication_configure(struct queue *queue, bool had_window)
{
    if (!queue->replica)
        return;
    /* Turning it off forgets the keys. Otherwise a queue without a window keeps those of MQTT. */
    bool has_window = settings_have(queue->identity->settings, SETTING_DEDUPLICATION_WINDOW);
    uint64_t window = had_window && !has_window ? 0 : window_of(queue);
    dedup_keys_set_window(queue->replica->keys, window);
    dedup_keys_set_window(queue->replica->transient_keys, window);
}
