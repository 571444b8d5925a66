/* connection.h: connections, and the methods that travel on their channels.
 * The handshake is ours rather than amqp_login(), so that a case can stop or stray at any step and no heartbeat is
 * sent behind its back.
 * Ownership: connections, and all that was read from them, last until the case ends.
 * Failure: anything unexpected from the broker fails the case. */
#pragma once

#include <amqp.h>
#include <stdbool.h>

#include "support/methods.h"

/* SEND(ch, queue_purge, .queue = bytes_of(name)); write 0 for a method whose fields are all zero. */
#define SEND(channel, name, ...) channel_send((channel), METHOD_##name, &(amqp_##name##_t){__VA_ARGS__})
/* Waits for the method and returns its fields. */
#define EXPECT(channel, name) ((const amqp_##name##_t *)channel_await((channel), METHOD_##name)->fields)
/* Sends the method and returns the fields of its -ok. */
#define CALL(channel, name, ...)                                                                                       \
    ((const amqp_##name##_ok_t *)channel_call((channel), METHOD_##name, &(amqp_##name##_t){__VA_ARGS__},               \
                                              METHOD_##name##_ok))

enum { DEFAULT_CHANNEL_MAX = 2047, DEFAULT_FRAME_MAX = 131072, MINIMUM_FRAME_MAX = 8192 };

/* A method from the broker, with its content if it has any. */
struct event {
    amqp_method_number_t method;
    const void *fields;
    amqp_basic_properties_t properties;
    amqp_bytes_t body;
    struct event *next;
};

struct channel {
    struct connection *connection;
    amqp_channel_t number;
    /* Read from the socket, and not yet taken by the case. */
    struct event *inbox;
    struct channel *next;
};

/* Where to connect, and as whom. */
struct login {
    const char *host;
    int port;
    const char *user;
    const char *password;
    const char *vhost;
};

struct connection {
    struct login login;
    amqp_connection_state_t state;
    struct channel *control; /* Channel 0, and the head of the list of channels. */
    const amqp_connection_start_t *start;
    amqp_channel_t last_number;
    /* Set before logging in to announce no client capabilities. */
    bool without_capabilities;
    int patience_seconds; /* For each read. */
    struct connection *next;
};

/* A zero channel_max or frame_max stands for the default. */
struct tuning {
    uint16_t channel_max;
    uint32_t frame_max;
    uint16_t heartbeat;
};

/* The variable's value, or `fallback` if it is unset or empty. */
const char *environment_get(const char *name, const char *fallback);
/* The broker and the user that the environment names, in the vhost '/'. */
struct login broker_login(void);
const char *broker_user(void);
const char *broker_password(void);
/* Known once any connection has started. */
bool broker_is_leveret(void);

struct connection *connection_open(void);
struct connection *connection_open_as(struct login login);
struct connection *connection_open_tuned(struct tuning tuning);

/* The steps of connection_open(). Each sends its part and leaves the broker's answer to the next, or to the case. */
struct connection *connection_dial(void);
struct connection *connection_start(void);
struct connection *connection_start_as(struct login login);
void connection_send_login(struct connection *connection, const char *mechanism, amqp_bytes_t response);
void connection_login(struct connection *connection, const char *user, const char *password);
void connection_tune(struct connection *connection, struct tuning tuning);
/* Tunes, and opens the login's vhost. */
void connection_finish(struct connection *connection, struct tuning tuning);

void connection_close(struct connection *connection);
/* Closes the socket without a word, as a client that crashed would. */
void connection_drop(struct connection *connection);
void connection_release_all(void);

/* The channel with that number, whether or not it is open. */
struct channel *connection_channel(struct connection *connection, amqp_channel_t number);
struct channel *channel_open(struct connection *connection);
/* A channel on a connection of its own. */
struct channel *channel_connect(void);
void channel_close(struct channel *channel);

void channel_send(struct channel *channel, amqp_method_number_t method, void *fields);
const void *channel_call(struct channel *channel, amqp_method_number_t method, void *fields,
                         amqp_method_number_t reply);
/* Deliveries, returns, confirms and cancels that come first stay in the inbox; any other method fails the case. */
const struct event *channel_await(struct channel *channel, amqp_method_number_t method);
/* Waits for the next method, whatever it is, and leaves it in the inbox. */
amqp_method_number_t channel_peek(struct channel *channel);
/* A round trip: proves that the channel is open and that the broker has read all that was sent on it. */
void channel_sync(struct channel *channel);

/* Nothing is waiting for the case after a round trip. */
void expect_silence(struct channel *channel);
/* The broker closes the channel so. The channel is then opened afresh, for the case to go on with.
 * A text that ends in "..." is a prefix. */
const amqp_channel_close_t *expect_channel_error(struct channel *channel, enum method cause, int code,
                                                 const char *format, ...) __attribute__((format(printf, 4, 5)));
/* The broker closes the channel's connection so. */
void expect_connection_error(struct channel *channel, enum method cause, int code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* The broker takes the password, and refuses connection.open so. */
void expect_open_refused(struct login login, int code, const char *text);
/* The broker closes the socket and sends no further method. */
void expect_hangup(struct connection *connection);
