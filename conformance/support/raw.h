/* raw.h: bytes and frames written straight to a connection's socket, for what a client library would not send. */
#pragma once

#include "support/connection.h"

/* The bytes of a string literal, which may hold zeros. */
#define RAW(literal) ((amqp_bytes_t){sizeof(literal) - 1, (literal)})

void raw_send(struct connection *connection, amqp_bytes_t bytes);
/* Passes rabbitmq-c by, so it must have no input buffered. */
void raw_expect(struct connection *connection, amqp_bytes_t expected);

amqp_bytes_t raw_join(amqp_bytes_t first, amqp_bytes_t second);
/* A big-endian number of `size` bytes. */
amqp_bytes_t raw_number(uint64_t number, size_t size);
amqp_bytes_t raw_frame(uint8_t type, amqp_channel_t channel, amqp_bytes_t payload);

void raw_send_frame(struct channel *channel, uint8_t type, amqp_bytes_t payload);
void raw_send_method(struct channel *channel, amqp_method_number_t method, amqp_bytes_t fields);
/* A content header of class basic. `properties` begins with the flags. */
void raw_send_header(struct channel *channel, uint64_t body_size, amqp_bytes_t properties);
