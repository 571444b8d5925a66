/* destination.h: RabbitMQ's destinations for STOMP, and the queues that a frame has declared for them. */
#pragma once

#include "broker/auth/client.h"
#include "protocols/stomp/frame.h"

#define TEMP_QUEUE_PREFIX BYTES("/temp-queue/")

enum stomp_destination_kind {
    STOMP_QUEUE,    /* It is declared if it is missing. */
    STOMP_EXISTING, /* /amq/queue/ and /reply-queue/. */
    STOMP_TOPIC,
    STOMP_EXCHANGE,
};

struct stomp_destination {
    enum stomp_destination_kind kind;
    struct name exchange, key; /* For a queue, the default exchange and the queue's name. */
};

/* Fails with ERROR_NOT_FOUND for a kind that is unknown, and otherwise with ERROR_SYNTAX. */
bool stomp_parse_destination(struct stomp_destination *destination, struct bytes text, const char *topic_exchange,
                             struct error *err);
/* Appends where a message was sent to. */
void stomp_format_destination(struct buffer *out, const struct message *message, const char *topic_exchange);
/* Whether the text begins as a destination does. */
bool stomp_is_destination(struct bytes text);

bool stomp_is_durable(const struct stomp_frame *frame);
/* The name of the queue that a SUBSCRIBE consumes. */
bool stomp_name_queue(struct name *queue, const struct stomp_destination *destination, const struct stomp_frame *frame,
                      struct error *err);
/* As broker_declare_queue(), with the frame's headers. It leaves the request alone if the queue exists and the frame
 * says nothing about it. */
bool stomp_declare(struct client *client, struct bytes queue, enum stomp_destination_kind kind,
                   const struct stomp_frame *frame, struct request *request);
