/* address.h: the addresses of sources and targets, in RabbitMQ's two formats. */
#pragma once

#include "broker/model/name.h"
#include "core/base/buffer.h"

enum address_kind { ADDRESS_ANONYMOUS, ADDRESS_QUEUE, ADDRESS_EXCHANGE };

/* A queue is the routing key on the default exchange. */
struct amqp10_address {
    enum address_kind kind;
    struct name exchange, key;
    bool is_v1;
    bool declares;       /* Its queue is declared if it is missing. */
    bool key_is_subject; /* Each message gives the routing key. */
};

/* Its error is ERROR_SYNTAX. */
bool amqp10_parse_address(struct amqp10_address *address, struct bytes text, struct error *err);
void amqp10_format_queue_address(struct buffer *out, struct bytes queue);
/* Fails on a broken escape, or for more than 255 bytes. */
bool amqp10_decode_name(struct name *name, struct bytes encoded);
void amqp10_encode_name(struct buffer *out, struct bytes name);
