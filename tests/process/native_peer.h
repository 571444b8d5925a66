/* native_peer.h: a client of a program's stream port, which asks one thing at a time.
 * Ownership: the bytes that these return last until the test's process ends. Failure: any refusal fails the test. */
#pragma once

#include "core/base/bytes.h"
#include "process/program.h"
#include "streams/read/cursor.h"

/* Returns a descriptor, logged in to the default vhost. */
int native_peer_open(struct program *program, const char *user, const char *password);
void native_peer_declare_publisher(int peer, uint8_t id, const char *reference, const char *stream);
/* Waits for the confirm, so each message is a chunk. */
void native_peer_publish(int peer, uint8_t id, uint64_t sequence);
/* From the first message, with the property "tag". Waits for as many chunks as it gives credit for. */
void native_peer_subscribe(int peer, uint8_t id, const char *stream, uint16_t credit);
/* Waits for none. */
void native_peer_subscribe_from(int peer, uint8_t id, const char *stream, struct stream_start start, uint16_t credit);
/* Returns its first offset. */
uint64_t native_peer_receive_chunk(int peer);
void native_peer_store_offset(int peer, const char *name, const char *stream, uint64_t offset);
/* The brokers that Metadata names for the stream, as "host:port" and a space for each. */
const char *native_peer_brokers(int peer, const char *stream);
void native_peer_await_close(int peer);
