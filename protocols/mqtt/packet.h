/* packet.h: the encoding of MQTT's packets. The readers fail their scanner at a fault, as those of scanner.h do. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/scanner.h"

enum mqtt_version { MQTT_3_1 = 3, MQTT_3_1_1, MQTT_5 };

enum packet_type {
    PACKET_WILL, /* Only for the properties of a will. */
    PACKET_CONNECT,
    PACKET_CONNACK,
    PACKET_PUBLISH,
    PACKET_PUBACK,
    PACKET_PUBREC,
    PACKET_PUBREL,
    PACKET_PUBCOMP,
    PACKET_SUBSCRIBE,
    PACKET_SUBACK,
    PACKET_UNSUBSCRIBE,
    PACKET_UNSUBACK,
    PACKET_PINGREQ,
    PACKET_PINGRESP,
    PACKET_DISCONNECT,
    PACKET_AUTH,
};

enum { PUBLISH_RETAIN = 1, PUBLISH_QOS_SHIFT = 1, PUBLISH_DUPLICATE = 8 };

enum reason_code {
    REASON_SUCCESS,
    REASON_NO_SUBSCRIBERS = 0x10,
    REASON_NO_SUBSCRIPTION,
    REASON_UNSPECIFIED = 0x80, /* This and all that follow are failures. */
    REASON_MALFORMED,
    REASON_PROTOCOL_ERROR,
    REASON_IMPLEMENTATION,
    REASON_BAD_VERSION,
    REASON_BAD_CLIENT_ID,
    REASON_BAD_LOGIN,
    REASON_NOT_AUTHORIZED,
    REASON_UNAVAILABLE,
    REASON_SHUTTING_DOWN = 0x8B,
    REASON_BAD_AUTH_METHOD,
    REASON_KEEP_ALIVE_TIMEOUT,
    REASON_TAKEN_OVER,
    REASON_BAD_FILTER,
    REASON_BAD_TOPIC,
    REASON_ID_NOT_FOUND = 0x92,
    REASON_BAD_ALIAS = 0x94,
    REASON_TOO_LARGE,
    REASON_QUOTA = 0x97,
    REASON_ADMINISTRATIVE,
    REASON_CONNECT_TIME = 0xA0,
};

enum property_id {
    MQTT_PAYLOAD_FORMAT = 1,
    MQTT_MESSAGE_EXPIRY,
    MQTT_CONTENT_TYPE,
    MQTT_RESPONSE_TOPIC = 8,
    MQTT_CORRELATION_DATA,
    MQTT_SUBSCRIPTION_ID = 11,
    MQTT_SESSION_EXPIRY = 17,
    MQTT_ASSIGNED_ID,
    MQTT_AUTH_METHOD = 21,
    MQTT_AUTH_DATA,
    MQTT_WANTS_PROBLEMS,
    MQTT_WILL_DELAY,
    MQTT_WANTS_RESPONSE_INFO,
    MQTT_SERVER_REFERENCE = 28,
    MQTT_REASON_STRING = 31,
    MQTT_RECEIVE_MAX = 33,
    MQTT_ALIAS_MAX,
    MQTT_ALIAS,
    MQTT_USER_PROPERTY = 38,
    MQTT_PACKET_SIZE_MAX,
    MQTT_PROPERTY_END,
};

/* The first byte, and a length of four bytes. */
enum { PACKET_HEAD_SIZE_MAX = 5, PACKET_LENGTH_MAX = (1 << 28) - 1 };

struct mqtt_packet {
    enum packet_type type;
    uint8_t flags;
    struct scanner body;
};

struct mqtt_property {
    enum property_id id;
    uint32_t number;
    struct bytes name, value; /* Only a user property has a name. */
    struct bytes encoded;
};

/* Returns the size of the whole packet, or zero if its head is not whole yet, or SIZE_MAX if that is malformed. The
 * body is valid only if the input has that size. */
size_t mqtt_read_head(struct mqtt_packet *packet, struct bytes input);
/* The second takes only UTF-8 without NUL. */
struct bytes mqtt_scan_binary(struct scanner *in);
struct bytes mqtt_scan_text(struct scanner *in);
bool mqtt_is_text(struct bytes text);

/* Takes the properties of a packet of that type. Fails with ERROR_BAD_FRAME if they are malformed, and with
 * ERROR_UNEXPECTED_FRAME if they break a rule. */
bool mqtt_scan_properties(struct scanner *in, enum packet_type type, struct bytes *properties, struct error *err);
/* Returns false at the end. */
bool mqtt_next_property(struct scanner *in, struct mqtt_property *property);
bool mqtt_find_property(struct bytes properties, enum property_id id, struct mqtt_property *property);
uint32_t mqtt_property_number(struct bytes properties, enum property_id id, uint32_t fallback);

void mqtt_add_number(struct buffer *properties, enum property_id id, uint32_t number);
/* These two leave out a value that the property cannot hold. */
void mqtt_add_value(struct buffer *properties, enum property_id id, struct bytes value);
void mqtt_add_user_property(struct buffer *properties, struct bytes name, struct bytes value);
/* The body is `fields`, then the properties unless they are NULL, then `payload`. */
void mqtt_add_packet(struct buffer *out, enum packet_type type, struct bytes fields, const struct buffer *properties,
                     struct bytes payload);

static inline size_t mqtt_varint_size(size_t number)
{
    return number < 1 << 7 ? 1 : number < 1 << 14 ? 2 : number < 1 << 21 ? 3 : 4;
}

static inline uint8_t *mqtt_put_varint(uint8_t *at, size_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    return put_u8(at, (uint8_t)number);
}

/* The flags that a packet of any type but PUBLISH must have. */
static inline uint8_t mqtt_fixed_flags(enum packet_type type)
{
    return type == PACKET_PUBREL || type == PACKET_SUBSCRIBE || type == PACKET_UNSUBSCRIBE ? 2 : 0;
}
