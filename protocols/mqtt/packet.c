#include "protocols/mqtt/packet.h"

enum value_kind { KIND_UNKNOWN, KIND_FLAG, KIND_U16, KIND_U32, KIND_VARINT, KIND_TEXT, KIND_BINARY, KIND_PAIR };

#define IN(type) (1U << PACKET_##type)
#define IN_MESSAGE (IN(PUBLISH) | IN(WILL))
#define IN_ACKS (IN(PUBACK) | IN(PUBREC) | IN(PUBREL) | IN(PUBCOMP))

static const struct property_rule {
    enum value_kind kind;
    unsigned packets; /* In which a client may send it. */
    bool is_never_zero;
} rules[MQTT_PROPERTY_END] = {
    /* clang-format off */
    [MQTT_PAYLOAD_FORMAT] = {KIND_FLAG, .packets = IN_MESSAGE},
    [MQTT_MESSAGE_EXPIRY] = {KIND_U32, .packets = IN_MESSAGE},
    [MQTT_CONTENT_TYPE] = {KIND_TEXT, .packets = IN_MESSAGE},
    [MQTT_RESPONSE_TOPIC] = {KIND_TEXT, .packets = IN_MESSAGE},
    [MQTT_CORRELATION_DATA] = {KIND_BINARY, .packets = IN_MESSAGE},
    /* A bridge may pass it on in a PUBLISH, where it is ignored. */
    [MQTT_SUBSCRIPTION_ID] = {KIND_VARINT, IN(SUBSCRIBE) | IN(PUBLISH), .is_never_zero = true},
    [MQTT_SESSION_EXPIRY] = {KIND_U32, .packets = IN(CONNECT) | IN(DISCONNECT)},
    [MQTT_ASSIGNED_ID] = {.kind = KIND_TEXT},
    [MQTT_AUTH_METHOD] = {KIND_TEXT, .packets = IN(CONNECT)},
    [MQTT_AUTH_DATA] = {KIND_BINARY, .packets = IN(CONNECT)},
    [MQTT_WANTS_PROBLEMS] = {KIND_FLAG, .packets = IN(CONNECT)},
    [MQTT_WILL_DELAY] = {KIND_U32, .packets = IN(WILL)},
    [MQTT_WANTS_RESPONSE_INFO] = {KIND_FLAG, .packets = IN(CONNECT)},
    [MQTT_SERVER_REFERENCE] = {KIND_TEXT, .packets = IN(DISCONNECT)},
    [MQTT_REASON_STRING] = {KIND_TEXT, .packets = IN_ACKS | IN(DISCONNECT)},
    [MQTT_RECEIVE_MAX] = {KIND_U16, IN(CONNECT), .is_never_zero = true},
    [MQTT_ALIAS_MAX] = {KIND_U16, .packets = IN(CONNECT)},
    [MQTT_ALIAS] = {KIND_U16, .packets = IN(PUBLISH)},
    [MQTT_USER_PROPERTY] = {KIND_PAIR, .packets = ~0U},
    [MQTT_PACKET_SIZE_MAX] = {KIND_U32, IN(CONNECT), .is_never_zero = true},
    /* clang-format on */
};

/* ---- Reading ---- */

static uint32_t scan_variable_integer(struct scanner *in)
{
    const uint8_t *start = in->rest.data;
    uint64_t number = scan_varint(in);
    if (in->failed || number > PACKET_LENGTH_MAX || (size_t)(in->rest.data - start) != mqtt_varint_size(number)) {
        scanner_fail(in);
        return 0;
    }
    return (uint32_t)number;
}

/* Small devices pad the length, so that they can write it last. Unlike other numbers, it need not be minimal. */
size_t mqtt_read_head(struct mqtt_packet *packet, struct bytes input)
{
    size_t length = 0;
    for (size_t i = 1; i < MIN(input.size, PACKET_HEAD_SIZE_MAX); i++) {
        length |= (size_t)(input.data[i] & 0x7F) << 7 * (i - 1);
        if (input.data[i] < 0x80) {
            *packet =
                (struct mqtt_packet){input.data[0] >> 4, input.data[0] & 0xF, {{input.data + i + 1, length}, false}};
            return i + 1 + length;
        }
    }
    return input.size < PACKET_HEAD_SIZE_MAX ? 0 : SIZE_MAX;
}

struct bytes mqtt_scan_binary(struct scanner *in)
{
    return scan_bytes(in, scan_u16(in));
}

bool mqtt_is_text(struct bytes text)
{
    return text.size == 0 || (bytes_utf8_prefix(text) == text.size && !memchr(text.data, '\0', text.size));
}

struct bytes mqtt_scan_text(struct scanner *in)
{
    struct bytes text = mqtt_scan_binary(in);
    if (!mqtt_is_text(text))
        scanner_fail(in);
    return text;
}

/* ---- Properties ---- */

bool mqtt_next_property(struct scanner *in, struct mqtt_property *property)
{
    if (in->rest.size == 0)
        return false;
    *property = (struct mqtt_property){.encoded = in->rest};
    property->id = scan_u8(in);
    switch (property->id < MQTT_PROPERTY_END ? rules[property->id].kind : KIND_UNKNOWN) {
    case KIND_FLAG:
        property->number = scan_u8(in);
        break;
    case KIND_U16:
        property->number = scan_u16(in);
        break;
    case KIND_U32:
        property->number = scan_u32(in);
        break;
    case KIND_VARINT:
        property->number = scan_variable_integer(in);
        break;
    case KIND_PAIR:
        property->name = mqtt_scan_text(in);
        property->value = mqtt_scan_text(in);
        break;
    case KIND_TEXT:
        property->value = mqtt_scan_text(in);
        break;
    case KIND_BINARY:
        property->value = mqtt_scan_binary(in);
        break;
    case KIND_UNKNOWN:
        scanner_fail(in);
    }
    property->encoded.size -= in->rest.size;
    return !in->failed;
}

bool mqtt_scan_properties(struct scanner *in, enum packet_type type, struct bytes *properties, struct error *err)
{
    *properties = scan_bytes(in, scan_variable_integer(in));
    struct scanner list = scanner_of(*properties);
    uint64_t seen = 0;
    for (struct mqtt_property property; mqtt_next_property(&list, &property);) {
        const struct property_rule *rule = &rules[property.id];
        if (!(rule->packets & 1U << type))
            return error_set(err, ERROR_BAD_FRAME, "property %d does not belong in this packet", property.id);
        if (seen & UINT64_C(1) << property.id && rule->kind != KIND_PAIR)
            return error_set(err, ERROR_UNEXPECTED_FRAME, "property %d comes twice", property.id);
        if ((rule->is_never_zero && property.number == 0) || (rule->kind == KIND_FLAG && property.number > 1))
            return error_set(err, ERROR_UNEXPECTED_FRAME, "property %d cannot be %u", property.id, property.number);
        seen |= UINT64_C(1) << property.id;
    }
    return !(in->failed || list.failed) || error_set(err, ERROR_BAD_FRAME, "a packet's properties are malformed");
}

bool mqtt_find_property(struct bytes properties, enum property_id id, struct mqtt_property *property)
{
    for (struct scanner in = scanner_of(properties); mqtt_next_property(&in, property);)
        if (property->id == id)
            return true;
    return false;
}

uint32_t mqtt_property_number(struct bytes properties, enum property_id id, uint32_t fallback)
{
    struct mqtt_property property;
    return mqtt_find_property(properties, id, &property) ? property.number : fallback;
}

/* ---- Writing ---- */

static void add_binary(struct buffer *out, struct bytes value)
{
    buffer_add_u16(out, (uint16_t)value.size);
    buffer_add(out, value);
}

static bool fits(struct bytes value, enum value_kind kind)
{
    return value.size <= UINT16_MAX && (kind == KIND_BINARY || mqtt_is_text(value));
}

void mqtt_add_number(struct buffer *properties, enum property_id id, uint32_t number)
{
    buffer_add_u8(properties, (uint8_t)id);
    if (rules[id].kind == KIND_U16)
        buffer_add_u16(properties, (uint16_t)number);
    else if (rules[id].kind == KIND_U32)
        buffer_add_u32(properties, number);
    else
        buffer_add_varint(properties, number);
}

void mqtt_add_value(struct buffer *properties, enum property_id id, struct bytes value)
{
    if (!fits(value, rules[id].kind))
        return;
    buffer_add_u8(properties, (uint8_t)id);
    add_binary(properties, value);
}

void mqtt_add_user_property(struct buffer *properties, struct bytes name, struct bytes value)
{
    if (!fits(name, KIND_TEXT) || !fits(value, KIND_TEXT))
        return;
    buffer_add_u8(properties, MQTT_USER_PROPERTY);
    add_binary(properties, name);
    add_binary(properties, value);
}

void mqtt_add_packet(struct buffer *out, enum packet_type type, struct bytes fields, const struct buffer *properties,
                     struct bytes payload)
{
    buffer_add_u8(out, (uint8_t)(type << 4 | mqtt_fixed_flags(type)));
    buffer_add_varint(out, fields.size + (properties ? mqtt_varint_size(properties->size) + properties->size : 0) +
                               payload.size);
    buffer_add(out, fields);
    if (properties) {
        buffer_add_varint(out, properties->size);
        buffer_add(out, buffer_bytes(properties));
    }
    buffer_add(out, payload);
}
