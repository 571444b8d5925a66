/* native.h: connections of the native stream protocol, and their frames.
 * Ownership: connections, and all that was read from them, last until the case ends.
 * Failure: anything unexpected from the broker fails the case. */
#pragma once

#include "support/connection.h"
#include "support/wire.h"

enum native_key {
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
    KEY_RESPONSE = 0x8000,
};

enum native_code {
    CODE_OK = 1,
    CODE_NO_STREAM,
    CODE_SUBSCRIPTION_EXISTS,
    CODE_NO_SUBSCRIPTION,
    CODE_STREAM_EXISTS,
    CODE_NOT_AVAILABLE,
    CODE_NO_MECHANISM,
    CODE_AUTHENTICATION_FAILURE,
    CODE_SASL_ERROR,
    CODE_SASL_CHALLENGE,
    CODE_LOOPBACK_ONLY,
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

enum { NATIVE_FRAME_MAX = 1048576 };

/* Sends a request whose fields are as for wire(), and returns the code of its response. */
#define ASK(native, key, ...) native_code((native), (key), wire(__VA_ARGS__))
/* The same, but the code must be CODE_OK. Returns what follows it. */
#define QUERY(native, key, ...) native_query((native), (key), wire(__VA_ARGS__))
/* Sends a command that has no correlation id. */
#define TELL(native, key, ...) native_send((native), (key), 1, wire(__VA_ARGS__))

struct native_frame {
    int key, version;
    amqp_bytes_t fields;
    struct native_frame *next;
};

struct native {
    int socket;
    int correlation;
    uint64_t last_id;           /* The publishing id that stream_write() used last. */
    struct native_frame *inbox; /* Read from the socket, and not yet taken by the case. */
    struct native *next;
};

struct native *native_open(void);
struct native *native_open_as(struct login login);

/* The steps of native_open(). */
struct native *native_dial(void);
/* Dials, exchanges properties and asks for the mechanisms. */
struct native *native_greet(void);
int native_authenticate(struct native *native, const char *user, const char *password);
void native_tune(struct native *native, int frame_max, int heartbeat);

/* Closes the socket without a word. */
void native_drop(struct native *native);
void native_release_all(void);

amqp_bytes_t native_frame(int key, int version, amqp_bytes_t fields);
void native_send_raw(struct native *native, amqp_bytes_t bytes);
void native_send(struct native *native, int key, int version, amqp_bytes_t fields);
/* The oldest frame with that key. Others stay in the inbox, but a close fails the case. */
struct native_frame *native_await(struct native *native, int key);
/* Returns what follows the response's correlation id. */
amqp_bytes_t native_call(struct native *native, int key, amqp_bytes_t fields);
int native_code(struct native *native, int key, amqp_bytes_t fields);
amqp_bytes_t native_query(struct native *native, int key, amqp_bytes_t fields);

/* After a round trip, no frame with that key is waiting. */
void native_expect_none(struct native *native, int key);
/* The broker sends a close with that code, and hangs up once it is answered. */
void native_expect_close(struct native *native, int code);
/* The broker closes the socket, whatever it sends first. That stays in the inbox. */
void native_expect_hangup(struct native *native);
