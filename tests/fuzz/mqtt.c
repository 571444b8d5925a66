/* MQTT: the parser of packets, and whole conversations. */
#include "fuzz/conversation.h"
#include "protocols/mqtt/conversion.h"

/* Each has its length first. */
#define MESSAGE_PROPERTIES "\x25\1\1\2\0\0\0\5\3\0\1t\x08\0\3r/s\x09\0\2\xff\0\x26\0\1k\0\1v\x26\0\3x-k\0\0"
#define WILL_PROPERTIES "\x0a\x18\0\0\0\2\2\0\0\0\x09"

/* ---- Packets ---- */

static void check_topic(struct bytes topic)
{
    struct topic_space key, again;
    if (topic.size > MQTT_TOPIC_SIZE_MAX)
        return;
    struct bytes converted = mqtt_key_to_topic(&again, topic, true);
    cr_assert(converted.size && mqtt_is_text(converted), "a routing key gives an invalid topic");
    cr_assert(mqtt_filter_is_valid(converted) && mqtt_filter_matches(converted, converted));
    cr_assert(mqtt_topic_to_key(&key, topic, false).size == topic.size);
    if (mqtt_filter_is_valid(topic) && mqtt_filter_matches(topic, converted))
        cr_assert(bytes_start_with(converted, mqtt_filter_prefix(topic)), "a search would miss a retained message");
}

/* Properties that have been accepted are written again as they were. */
static void check_properties(struct scanner in, enum packet_type type)
{
    struct bytes properties;
    if (!mqtt_scan_properties(&in, type, &properties, &(struct error){0}))
        return;
    struct buffer out = {0};
    struct scanner list = scanner_of(properties);
    for (struct mqtt_property property; mqtt_next_property(&list, &property);) {
        if (property.id == MQTT_USER_PROPERTY)
            mqtt_add_user_property(&out, property.name, property.value);
        else if (property.value.data)
            mqtt_add_value(&out, property.id, property.value);
        else
            buffer_add(&out, property.encoded);
    }
    cr_assert(scanner_done(&list) && bytes_equal(buffer_bytes(&out), properties), "the properties have changed");
    buffer_free(&out);
}

static void run_packets(struct bytes input)
{
    struct mqtt_packet packet;
    for (size_t size; (size = mqtt_read_head(&packet, input)) && size <= input.size; input = bytes_skip(input, size)) {
        check_properties(packet.body, packet.type);
        check_topic(mqtt_scan_binary(&packet.body));
        check_properties(packet.body, packet.type);
    }
}

static void add_packet_seeds(void)
{
    static const char *const topics[] = {"a/b", "spBv1.0/+/a", "spAv1___0.a", "$a/#", "+/\xc3\xa4//#"};
    for (size_t i = 0; i < LENGTH(topics); i++) {
        struct buffer input = {0};
        mqtt_add_packet(&input, PACKET_PUBLISH, pack("2t", (int)strlen(topics[i]), topics[i]), NULL,
                        BYTES(MESSAGE_PROPERTIES));
        mqtt_add_packet(&input, PACKET_WILL, BYTES(WILL_PROPERTIES), NULL, BYTES(""));
        mqtt_add_packet(&input, PACKET_SUBSCRIBE, BYTES("\3\x0b\x81\1"), NULL, BYTES(""));
        fuzz_seed(&input);
    }
}

const struct fuzz_target fuzz_mqtt_packet = {"mqtt_packet", run_packets, add_packet_seeds, false};

/* ---- Conversations ---- */

void mqtt_add_frame(struct buffer *out, struct bytes payload)
{
    struct scanner in = scanner_of(payload);
    buffer_add_u8(out, scan_u8(&in));
    buffer_add_varint(out, in.rest.size);
    buffer_add(out, in.rest);
}

void mqtt_check_frame(struct scanner *in)
{
    struct mqtt_packet packet;
    size_t size = mqtt_read_head(&packet, in->rest);
    cr_assert(size && size <= in->rest.size, "the broker sent a broken packet");
    scan_bytes(in, size);
    if (packet.type != PACKET_PUBLISH)
        return;
    struct bytes topic = mqtt_scan_text(&packet.body);
    cr_assert(!(packet.flags >> PUBLISH_QOS_SHIFT & 3) || scan_u16(&packet.body), "a delivery has the packet id 0");
    cr_assert(!packet.body.failed && !memchr(topic.data, '#', topic.size), "a delivery has a broken topic");
}

#define SAY(speaker, text) script_add(script, STEP_KIND(ACT_FRAME, speaker), BYTES(text))

/* Both have a session that lasts, and a will. The first speaks version 5, and the second 3.1.1. */
void mqtt_add_login(struct buffer *script, enum speaker speaker)
{
    script_add(script, STEP_KIND(ACT_CONNECT, speaker), BYTES(""));
    if (speaker == MQTT_ONE)
        SAY(speaker, "\x10\0\4MQTT\5\xf4\0\x09\x0b\x11\0\0\0\x1e\x21\0\3\x22\0\2\0\1m" WILL_PROPERTIES
                     "\0\3t/w\0\1w\0\5guest\0\5guest");
    else
        SAY(speaker, "\x10\0\4MQTT\4\xcc\0\0\0\1n\0\3t/w\0\1w\0\5guest\0\5guest");
}

static void seed_traffic(struct buffer *script)
{
    SAY(MQTT_ONE, "\x82\0\1\2\x0b\7\0\3t/#\x0a\0\3t/+\4\0\x0c$share/g/t/#\1");
    SAY(MQTT_TWO, "\x82\0\1\0\3t/k\0\0\1#\2\0\x0c$share/g/t/#\0");
    SAY(MQTT_ONE, "\x35\0\3t/k\0\1" MESSAGE_PROPERTIES "body");
    SAY(MQTT_ONE, "\x32\0\5t/k.l\0\2\3\x23\0\1text");
    SAY(MQTT_ONE, "\x30\0\0\3\x23\0\1text");
    SAY(MQTT_TWO, "\x34\0\3t/k\0\1body");
    SAY(MQTT_TWO, "\x3c\0\3t/k\0\1body");
    SAY(MQTT_TWO, "\x62\0\1");
    SAY(MQTT_TWO, "\x50\0\1");
    SAY(MQTT_ONE, "\x50\0\1");
    SAY(MQTT_ONE, "\x40\0\2\x80\0");
}

static void seed_end(struct buffer *script)
{
    SAY(MQTT_ONE, "\x62\0\1");
    SAY(MQTT_ONE, "\x70\0\1");
    SAY(MQTT_TWO, "\x70\0\1");
    SAY(MQTT_ONE, "\x82\0\2\0\0\3t/#\1");
    SAY(MQTT_ONE, "\xa2\0\3\0\0\3t/+\0\x0c$share/g/t/#");
    SAY(MQTT_TWO, "\x31\0\3t/k");
    SAY(MQTT_TWO, "\xc0");
    SAY(MQTT_ONE, "\xe0\4\5\x11\0\0\0\1");
    script_add(script, STEP_KIND(ACT_WAIT, 0), pack("2", 12000));
}

static void add_conversation_seeds(void)
{
    static const struct {
        enum act act;
        enum speaker speaker;
        const char *payload;
    } events[] = {
        {ACT_HANG_UP, MQTT_ONE, ""},
        {ACT_STALL, MQTT_ONE, ""},
        {ACT_RESTART, 0, ""},
        {ACT_RESTART, 1, ""},
        {ACT_HTTP, 0, "GET /api/connections"},
        {ACT_HTTP, 0, "DELETE /api/queues/%2F/mqtt-subscription-mqos1"},
        {ACT_HTTP, 0, "DELETE /api/permissions/%2F/guest"},
        {ACT_HTTP, 0, "DELETE /api/vhosts/%2F"},
    };
    for (size_t i = 0; i < 2 * LENGTH(events); i++) {
        struct buffer whole = {0}, *script = &whole;
        if (i % 2) {
            script_add(script, STEP_KIND(ACT_CONNECT, MQTT_ONE), BYTES(""));
            SAY(MQTT_ONE, "\x10\0\4MQTT\5\xee\0\0\5\x27\0\0\0\x40\0\1n\0\0\3t/w\0\1w\0\7/:guest\0\5guest");
        } else {
            mqtt_add_login(script, MQTT_ONE);
        }
        if (i % 4 == 1) {
            script_add(script, STEP_KIND(ACT_CONNECT, MQTT_TWO), BYTES(""));
            SAY(MQTT_TWO, "\x10\0\6MQIsdp\3\xc2\0\0\0\0\0\5guest\0\5guest");
        }
        seed_traffic(script);
        script_add(script, STEP_KIND(events[i / 2].act, events[i / 2].speaker), bytes_of(events[i / 2].payload));
        seed_end(script);
        fuzz_seed(script);
    }
}

const struct fuzz_target fuzz_mqtt_conversation = {"mqtt_conversation", populated_run, add_conversation_seeds, true};
