/* wire.h: the stream protocol's frames, and the types of their fields.
 *
 *   frame:  u32 size | u16 key | u16 version | if it is a request or a response, u32 correlation id | fields
 */
#pragma once

#include "streams/read/cursor.h"

enum stream_key {
    KEY_DECLARE_PUBLISHER = 1,
    KEY_PUBLISH,
    KEY_PUBLISH_CONFIRM,
    KEY_PUBLISH_ERROR,
    KEY_QUERY_SEQUENCE,
    KEY_DELETE_PUBLISHER,
    KEY_SUBSCRIBE,
    KEY_DELIVER,
    KEY_CREDIT,
    KEY_STORE_OFFSET,
    KEY_QUERY_OFFSET,
    KEY_UNSUBSCRIBE,
    KEY_CREATE,
    KEY_DELETE,
    KEY_METADATA,
    KEY_METADATA_UPDATE,
    KEY_PEER_PROPERTIES,
    KEY_SASL_HANDSHAKE,
    KEY_SASL_AUTHENTICATE,
    KEY_TUNE,
    KEY_OPEN,
    KEY_CLOSE,
    KEY_HEARTBEAT,
    KEY_ROUTE,
    KEY_PARTITIONS,
    KEY_CONSUMER_UPDATE,
    KEY_COMMAND_VERSIONS,
    KEY_STREAM_STATS,
    KEY_CREATE_SUPER_STREAM,
    KEY_DELETE_SUPER_STREAM,
    KEY_LIST_TRACKING = 250, /* Leveret's own. It takes a stream's name, and answers as QUERY_TRACKING does. */
    KEY_COUNT,
};

/* Leveret's own. As a client's property it is echoed, to show that KEY_LIST_TRACKING is served. As a subscription's, it
 * has chunks delivered with their notes (streams/chunk.h). */
#define COPY_PROPERTY BYTES("leveret.copy")

enum { KEY_RESPONSE = 0x8000, WIRE_HEADER_SIZE = 8 };

enum stream_code {
    CODE_OK = 1,
    CODE_NO_STREAM,
    CODE_SUBSCRIPTION_EXISTS,
    CODE_NO_SUBSCRIPTION,
    CODE_STREAM_EXISTS,
    CODE_NOT_AVAILABLE,
    CODE_NO_MECHANISM,
    CODE_AUTHENTICATION_FAILURE,
    CODE_SASL_ERROR,
    CODE_LOOPBACK_ONLY = 11,
    CODE_VHOST_REFUSED,
    CODE_UNKNOWN_FRAME,
    CODE_FRAME_TOO_LARGE,
    CODE_INTERNAL_ERROR,
    CODE_ACCESS_REFUSED,
    CODE_PRECONDITION_FAILED,
    CODE_NO_PUBLISHER,
    CODE_NO_OFFSET,
    CODE_MECHANISM_CHANGED,
    CODE_USER_CHANGED,
};

/* Whether `fields` begins with what `layout` says, a letter for each:
 *
 *   1, 2, 4, 8  an integer of so many bytes      l  a list of strings        o  where to start reading
 *   s, b        a string, bytes                  m  a map of strings         v  a list of commands' versions
 *   ?           what follows may be left out
 */
bool wire_check(struct bytes fields, const char *layout);
enum stream_code wire_code_of(const struct error *err);

/* A null string, and null bytes, are empty. */
struct bytes wire_scan_string(struct scanner *in);
struct bytes wire_scan_bytes(struct scanner *in);
/* Of struct bytes, which point into the frame. */
struct ring wire_scan_list(struct scanner *in);
/* As a field table, without the keys that are too long for one. Release it with bytes_free(). */
struct bytes wire_scan_map(struct scanner *in);
/* The kind is zero if the client names no position. */
struct stream_start wire_scan_start(struct scanner *in);

/* Pass the result to buffer_end_long() after the fields. */
size_t wire_begin(struct buffer *out, unsigned key, uint16_t version);
void wire_add_string(struct buffer *out, struct bytes text);
/* Takes a field table of strings or of 64-bit integers. */
void wire_add_map(struct buffer *out, struct bytes table);
