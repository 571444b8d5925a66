/* login.h: what every messaging protocol does to let a client in: it names the server, and logs the client in by SASL.
 */
#pragma once

#include "broker/auth/client.h"
#include "core/net/link.h"

enum mechanism { MECHANISM_PLAIN, MECHANISM_AMQPLAIN, MECHANISM_EXTERNAL, MECHANISM_COUNT };

/* As in SASL; ends with NULL. */
extern const char *const mechanism_names[MECHANISM_COUNT + 1];

/* The strings are borrowed. */
struct login_options {
    const char *product, *version;
    uint64_t timeout;                    /* Milliseconds, for the whole handshake. */
    unsigned mechanisms;                 /* A bit for each enum mechanism. */
    struct certificate_field name_field; /* The user's name, for EXTERNAL. */
};

/* Adds the server's properties, all strings, to a field table. */
void login_describe_server(const struct login_options *options, const struct broker *broker, struct buffer *out);
bool login_offers(const struct login_options *options, const struct link *link, enum mechanism mechanism);
/* MECHANISM_COUNT unless it is offered. */
enum mechanism login_find_mechanism(const struct login_options *options, const struct link *link, struct bytes name);

struct credentials {
    enum mechanism mechanism;
    struct bytes name, password; /* Borrowed from the response. */
};

/* Returns why the response is of no use, or NULL. */
const char *login_read_credentials(enum mechanism mechanism, struct bytes response, struct credentials *credentials);
/* Logs a refusal, of which the client should be told no more than its code: ERROR_NOT_ALLOWED for a user who may
 * connect only from this machine, and otherwise ERROR_DENIED. Returns zero on success. */
enum error_code login_attempt(const struct login_options *options, struct broker *broker, struct client *client,
                              const struct link *link, const struct credentials *credentials);
/* As client_enter(), unless the node is under maintenance. Logs the new connection under the name of its protocol. */
bool login_enter(struct client *client, const struct link *link, const char *protocol, struct bytes vhost,
                 struct error *err);
