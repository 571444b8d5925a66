/* conversation.h: clients of all protocols, played from a script against a node on a simulated disk.
 * A step's kind is an act and a client. A client logs in at its first step, and again after its connection has ended.
 */
#pragma once

#include "amqp/amqp.h"
#include "bridges/bridges.h"
#include "fuzz/fuzz.h"
#include "mgmt/mgmt.h"
#include "protocols/amqp10/amqp10_protocol.h"
#include "protocols/mqtt/mqtt_protocol.h"
#include "protocols/stomp/stomp_protocol.h"
#include "protocols/stream/stream_protocol.h"
#include "support/node.h"

enum speaker { AMQP_ONE, AMQP_TWO, STREAM_ONE, STREAM_TWO, AMQP10_ONE, STOMP_ONE, MQTT_ONE, MQTT_TWO, SPEAKER_COUNT };

enum act {
    ACT_FRAME,   /* The payload gets its size. For AMQP it begins with a byte each of type and channel. For AMQP 1.0 it
                    begins with a byte each of channel, descriptor, the count of fields, and their size or 255 for all. */
    ACT_HURRY,   /* The same, but it arrives together with what follows. */
    ACT_RAW,     /* The payload is sent as it is. */
    ACT_CONNECT, /* The same, on a new connection that has not logged in. */
    ACT_HANG_UP,
    ACT_STALL, /* The client stops reading, or begins again. */
    ACT_WAIT,  /* For the milliseconds in two bytes. */
    ACT_HTTP,  /* "METHOD /path?query\nbody". The first client is an administrator, and the second is not. */
    ACT_RESTART,
    ACT_COUNT,
};

#define STEP_KIND(act, speaker) ((uint8_t)((act)*SPEAKER_COUNT + (speaker)))

struct talker {
    struct link link;
    struct buffer input;
    bool is_open, is_paused, is_stalled, has_news;
};

struct conversation {
    struct node *node;
    struct amqp_server amqp;
    struct amqp10_server amqp10;
    struct stream_server streams;
    struct stomp_server stomp;
    struct mqtt_server mqtt;
    struct mgmt mgmt;
    struct bridge_host bridge_host;
    struct bridges bridges; /* They are not opened, so that no script can make a connection. */
    struct talker talkers[SPEAKER_COUNT];
    bool is_logging_in;
    bool trusts_node; /* It has been told no lies, so what it sends must be well formed. */
    /* Lets the node do all that it can, and then lets that much time pass. */
    void (*pass_time)(struct conversation *conversation, uint64_t milliseconds);
};

/* The node must be up. */
void conversation_open(struct conversation *conversation, struct node *node);
void conversation_close(struct conversation *conversation);
void conversation_play(struct conversation *conversation, struct bytes script);

/* In web_client.c. Returns the status, or zero if there was no answer. `answer` may be NULL. */
int web_ask(struct conversation *conversation, bool as_administrator, struct bytes request, struct buffer *answer);

/* In sample_broker.c: definitions with something of every kind, among them the queues c, q and s, of the three types.
 */
extern const char sample_definitions[];
/* Imports them, and gives the queues messages. */
void populate(struct conversation *conversation);
/* Initialises a node, which is down, with a copy of a populated disk. */
void populated_node_init(struct node *node);
/* Plays a script on such a node. */
void populated_run(struct bytes script);

/* In codecs.c: every type of field; every property; and a message with both. */
struct bytes sample_table(void);
struct bytes sample_properties(struct bytes headers);
struct bytes sample_amqp10(void);

/* In amqp_seeds.c and stream_seeds.c: steps that log in, and steps that publish to c, q and s and consume from them. */
void amqp_add_login(struct buffer *script, enum speaker speaker);
void amqp_add_traffic(struct buffer *script);
void stream_add_login(struct buffer *script, enum speaker speaker);
void stream_add_traffic(struct buffer *script);

/* In stomp.c. A frame gets its NUL, and the session's id in place of each dollar sign. */
void stomp_add_login(struct buffer *script);
void stomp_add_frame(struct buffer *out, struct bytes payload);
void stomp_check_frame(struct scanner *in);

/* In mqtt.c. A packet is given as its first byte and its body. */
void mqtt_add_login(struct buffer *script, enum speaker speaker);
void mqtt_add_frame(struct buffer *out, struct bytes payload);
void mqtt_check_frame(struct scanner *in);

/* In amqp10_seeds.c. The message has a section of each kind. */
void amqp10_add_login(struct buffer *script);
struct bytes amqp10_sample_message(const char *to, const char *subject);
