/* login.h: the part of a handshake that all messaging protocols share: the server's properties, and SASL login. */
#pragma once

#include "broker/session/connection.h"

enum mechanism { MECHANISM_PLAIN, MECHANISM_AMQPLAIN, MECHANISM_EXTERNAL, MECHANISM_ANONYMOUS, MECHANISM_COUNT };

/* As in SASL; ends with NULL. */
extern const char *const mechanism_names[MECHANISM_COUNT + 1];

/* The strings are borrowed. */
struct login_options {
    const char *product, *version;
    uint64_t timeout;                                /* Milliseconds, for the whole handshake. */
    unsigned mechanisms;                             /* A bit for each enum mechanism. */
    struct certificate_field name_field;             /* The user's name, for EXTERNAL. */
    const char *anonymous_user, *anonymous_password; /* Who ANONYMOUS logs in as. A NULL user means nobody. */
};

/* Adds the server's properties, all strings, to a field table. */
void login_describe_server(const struct connection *connection, struct buffer *out);

bool login_offers(const struct connection *connection, enum mechanism mechanism);
/* Returns MECHANISM_COUNT unless that mechanism is offered. */
enum mechanism login_find_mechanism(const struct connection *connection, struct bytes name);

/* Gets ERROR_NONE, or the code of a refusal that has been logged; see authenticate(). A client that is logged in
 * already must name the same user, and otherwise gets ERROR_CONFLICT. It gets ERROR_NOT_FOUND if that user may no
 * longer use its vhost. */
typedef void login_callback(struct connection *connection, enum error_code code);

/* Returns why the SASL response is unusable. Otherwise returns NULL, and stops reading until `done` has run. */
const char *login_start(struct connection *connection, enum mechanism mechanism, struct bytes response,
                        login_callback *done);
/* As login_start(), for a protocol without SASL. With `is_proven`, the name is taken from the certificate. */
void login_start_with(struct connection *connection, enum mechanism mechanism, struct credentials credentials,
                      login_callback *done);
/* Replaces the client's token. As in RabbitMQ, a client whose login does not expire keeps it, whatever the secret. */
void login_renew(struct connection *connection, struct bytes secret, login_callback *done);
/* Does nothing unless a login is under way. */
void login_cancel(struct connection *connection);
