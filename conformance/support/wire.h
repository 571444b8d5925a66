/* wire.h: the fields of the native stream protocol, written from a layout and read one at a time.
 * Failure: reading past the end fails the case. */
#pragma once

#include <amqp.h>
#include <stdint.h>

/* One argument for each character of the layout:
 *     1 2 4   an int, in that many bytes      8   a uint64_t
 *     s       a string, or NULL               b   an amqp_bytes_t, after its size
 *     r       an amqp_bytes_t as it is        l   an array of strings, written "a b"
 *     m       a map of strings, written "key=value key=value" */
amqp_bytes_t wire(const char *layout, ...);

amqp_bytes_t wire_take(amqp_bytes_t *in, size_t size);
uint64_t wire_number(amqp_bytes_t *in, size_t size);
const char *wire_string(amqp_bytes_t *in);
/* These two return the notation of wire(). */
const char *wire_list(amqp_bytes_t *in);
const char *wire_map(amqp_bytes_t *in);
/* Fails the case unless the map has the key. A value ends at its first space. */
const char *wire_map_get(const char *map, const char *key);
