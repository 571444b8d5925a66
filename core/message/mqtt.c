#include "core/message/mqtt.h"

#include <ctype.h>

#include "core/message/expiration.h"
#include "core/message/table.h"

/* ---- The envelope ---- */

enum {
    QOS_MASK = 3,
    RETAINS = 1 << 2,
    IS_DEDUPLICATED = 1 << 3,
    HAS_EXPIRY = 1 << 4,
    HAS_PUBLISHER = 1 << 5,
    HAS_IDENTITY = 1 << 6,
    HAS_TOPIC = 1 << 7,
};

struct mqtt_envelope mqtt_envelope_of(const struct message *message)
{
    struct scanner in = scanner_of(message_envelope(message));
    if (scan_u8(&in) != FORMAT_MQTT)
        return (struct mqtt_envelope){0};
    uint8_t flags = scan_u8(&in);
    struct mqtt_envelope envelope = {MIN(flags & QOS_MASK, 2), flags & RETAINS,
                                     .is_deduplicated = flags & IS_DEDUPLICATED};
    if (flags & HAS_EXPIRY)
        envelope.expires_at = scan_u64(&in);
    if (flags & HAS_PUBLISHER)
        envelope.publisher = scan_u64(&in);
    if (flags & HAS_IDENTITY)
        envelope.identity = scan_bytes(&in, sizeof(struct digest));
    if (flags & HAS_TOPIC) {
        envelope.topic = scan_short(&in);
        if (scan_u32(&in) != bytes_crc32(0, message_routing_key(message)))
            envelope.topic.size = 0;
    }
    /* Dead-lettering ends the expiry. */
    if (!(message->flags & MESSAGE_HAS_EXPIRATION))
        envelope.expires_at = 0;
    envelope.properties = in.rest;
    return envelope;
}

void mqtt_envelope_add(struct buffer *out, const struct mqtt_envelope *envelope, struct bytes key)
{
    buffer_add_u8(out, FORMAT_MQTT);
    buffer_add_u8(out,
                  (uint8_t)(envelope->qos | (envelope->retains ? RETAINS : 0) |
                            (envelope->is_deduplicated ? IS_DEDUPLICATED : 0) |
                            (envelope->expires_at ? HAS_EXPIRY : 0) | (envelope->publisher ? HAS_PUBLISHER : 0) |
                            (envelope->identity.size ? HAS_IDENTITY : 0) | (envelope->topic.size ? HAS_TOPIC : 0)));
    if (envelope->expires_at)
        buffer_add_u64(out, envelope->expires_at);
    if (envelope->publisher)
        buffer_add_u64(out, envelope->publisher);
    buffer_add(out, envelope->identity);
    if (envelope->topic.size) {
        buffer_add_short(out, envelope->topic);
        buffer_add_u32(out, bytes_crc32(0, key));
    }
    buffer_add(out, envelope->properties);
}

struct message *mqtt_restart_expiry(const struct message *message, uint64_t now)
{
    struct message_parts parts = message_parts(message);
    struct mqtt_envelope envelope = mqtt_envelope_of(message);
    struct buffer encoded = {0};
    if (envelope.expires_at)
        envelope.expires_at = now + MIN(expiration_of(message), TTL_MAX);
    mqtt_envelope_add(&encoded, &envelope, parts.routing_key);
    parts.envelope = buffer_bytes(&encoded);
    struct message *copy = message_create(&parts);
    buffer_free(&encoded);
    return copy;
}

/* ---- Topics and routing keys ---- */

static size_t count_digits(struct bytes text)
{
    size_t count = 0;
    while (count < text.size && isdigit(text.data[count]))
        count++;
    return count;
}

/* Where `dot` stands in a first level such as "spBv1.0" that ends with `separator`. Zero if there is no such level. */
static size_t find_sparkplug_dot(struct bytes text, struct bytes dot, uint8_t separator)
{
    struct bytes head = BYTES("spBv");
    if (!bytes_start_with(text, head) && !bytes_start_with(text, BYTES("spAv")))
        return 0;
    size_t position = head.size + count_digits(bytes_skip(text, head.size));
    if (position == head.size || !bytes_start_with(bytes_skip(text, position), dot))
        return 0;
    struct bytes rest = bytes_skip(text, position + dot.size);
    size_t digits = count_digits(rest);
    return digits && digits < rest.size && rest.data[digits] == separator ? position : 0;
}

struct bytes mqtt_topic_to_key(struct topic_space *space, struct bytes topic, bool is_sparkplug)
{
    size_t dot = is_sparkplug ? find_sparkplug_dot(topic, BYTES("."), '/') : 0;
    uint8_t *at = space->data;
    assert(topic.size <= MQTT_TOPIC_SIZE_MAX);
    if (dot) {
        at = put_bytes(put_bytes(at, (struct bytes){topic.data, dot}), BYTES("___"));
        topic = bytes_skip(topic, dot + 1);
    }
    for (size_t i = 0; i < topic.size; i++)
        *at++ = topic.data[i] == '/' ? '.' : topic.data[i] == '+' ? '*' : topic.data[i];
    return (struct bytes){space->data, (size_t)(at - space->data)};
}

struct bytes mqtt_key_to_topic(struct topic_space *space, struct bytes key, bool is_sparkplug)
{
    size_t dot = is_sparkplug ? find_sparkplug_dot(key, BYTES("___"), '.') : 0;
    uint8_t *at = space->data, all_bits = 0;
    assert(key.size <= MQTT_TOPIC_SIZE_MAX);
    if (dot) {
        at = put_u8(put_bytes(at, (struct bytes){key.data, dot}), '.');
        key = bytes_skip(key, dot + strlen("___"));
    }
    for (size_t i = 0; i < key.size; i++) {
        uint8_t byte = key.data[i];
        all_bits |= byte;
        *at++ = byte == '.' ? '/' : byte == '+' || byte == '#' || byte == '\0' ? '_' : byte;
    }
    if (at == space->data)
        *at++ = '_';
    struct bytes topic = {space->data, (size_t)(at - space->data)};
    for (size_t valid = 0; !isascii(all_bits) && (valid += bytes_utf8_prefix(bytes_skip(topic, valid))) < topic.size;)
        space->data[valid] = '_';
    return topic;
}

struct bytes mqtt_message_topic(struct topic_space *space, const struct message *message, bool is_sparkplug)
{
    struct bytes topic = mqtt_kept_topic(message);
    return topic.size ? topic
                      : mqtt_key_to_topic(space, message_routing_key(message),
                                          is_sparkplug && message_format(message) != FORMAT_MQTT);
}

/* ---- Filters ---- */

struct bytes mqtt_binding_filter(struct bytes key, struct bytes arguments)
{
    struct topic_space space;
    struct bytes filter = table_string(arguments, MQTT_FILTER_KEY);
    bool agrees = mqtt_filter_is_valid(filter) && (bytes_equal(key, mqtt_topic_to_key(&space, filter, false)) ||
                                                   bytes_equal(key, mqtt_topic_to_key(&space, filter, true)));
    return agrees ? filter : (struct bytes){0};
}

bool mqtt_filter_is_valid(struct bytes filter)
{
    for (size_t i = 0; i < filter.size; i++) {
        bool is_last = i + 1 == filter.size, begins_level = i == 0 || filter.data[i - 1] == '/';
        if (filter.data[i] == '#' && !(begins_level && is_last))
            return false;
        if (filter.data[i] == '+' && !(begins_level && (is_last || filter.data[i + 1] == '/')))
            return false;
    }
    return filter.size > 0 && filter.size <= MQTT_TOPIC_SIZE_MAX;
}

bool mqtt_filter_matches(struct bytes filter, struct bytes topic)
{
    size_t matched = 0;
    if (bytes_start_with(topic, BYTES("$")) && !bytes_start_with(filter, BYTES("$")))
        return false;
    for (size_t i = 0; i < filter.size; i++) {
        if (filter.data[i] == '#')
            return true;
        if (filter.data[i] == '+') {
            while (matched < topic.size && topic.data[matched] != '/')
                matched++;
        } else if (matched == topic.size) {
            return bytes_equal(bytes_skip(filter, i), BYTES("/#"));
        } else if (topic.data[matched++] != filter.data[i]) {
            return false;
        }
    }
    return matched == topic.size;
}

struct bytes mqtt_filter_prefix(struct bytes filter)
{
    size_t size = 0;
    while (size < filter.size && filter.data[size] != '+' && !bytes_equal(bytes_skip(filter, size), BYTES("/#")) &&
           filter.data[size] != '#')
        size++;
    return (struct bytes){filter.data, size};
}
