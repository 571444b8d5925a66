/* client.h: one logged-in user of the broker, such as an AMQP connection, and what it is allowed.
 * Ownership: it lives inside the front end's connection, which zeroes it before client_login(). */
#pragma once

#include "broker/auth/authentication.h"
#include "broker/model/declared_queue.h"
#include "broker/model/name.h"
#include "broker/stats/protocol.h"
#include "broker/stats/report.h"
#include "broker/topology/command.h"

struct client {
    enum protocol protocol;
    /* The front end detaches its consumers and calls client_close() before this returns. */
    void (*force_close)(struct client *client, const struct error *reason);
    /* The permissions have changed, so the front end stops what they no longer allow. NULL if nothing lasts. */
    void (*recheck_permissions)(struct client *client);
    const struct reporter *reporter; /* NULL unless it is a connection that operators should see. */

    struct broker *broker;
    struct principal *principal; /* NULL unless it is logged in. */
    struct vhost *vhost;         /* NULL until client_enter(). */
    uint64_t id;
    struct hash_link by_id;
    struct list exclusive_queues;
    bool is_visiting;
    uint64_t preferred_node; /* Is to lead the queues that it declares; zero to leave that to their locators. */

    /* The rest matters only with an external back end. The two counts are times as in decisions.h. A front end that
     * has several sessions sets the second to the start of the one that is acting. */
    uint64_t sessions_begun, session_began;
    bool is_rechecking; /* Its checks are of what it has been granted before, as with client_recheck_access(). */
    struct timer expiry;
    struct name *reserved_name; /* A generated name whose permission is being asked for, or NULL. */
};

/* Holds the principal. Fails if its user has been deleted since the authentication. */
bool client_login(struct client *client, struct broker *broker, struct principal *principal, struct error *err);
/* Replaces the principal by a later one of the same user. The front end then checks its access to the vhost. */
void client_renew(struct client *client, struct principal *principal);
bool client_enter(struct client *client, struct bytes vhost, struct error *err);
/* Enters the vhost for one request, which no limit counts as a connection. Each operation still checks permissions. */
void client_visit(struct client *client, struct vhost *vhost);
/* Logs the client out, and submits the deletion of its exclusive queues. Does nothing unless it is logged in. */
void client_close(struct client *client);

void broker_close_clients(struct broker *broker, const struct error *reason);

/* Counts a channel against its user's limit. */
bool client_add_channel(struct client *client, struct error *err);
void client_remove_channel(struct client *client);

/* As topology_submit(), in the name of the client's user. */
bool client_submit(struct client *client, struct command command, struct request *request);
/* Stands in for the Erlang process of a connection, or of one of its channels. */
struct label client_pid(const struct client *client, uint16_t channel);
/* Gives a new exclusive queue to its owner, or discards it if the owner has gone meanwhile. */
void client_adopt_queue(struct broker *broker, struct declared_queue *queue);

/* Whether the client has entered a vhost, and operators should see it as a connection. */
static inline bool client_is_connection(const struct client *client)
{
    return client->reporter && client->vhost;
}

static inline bool client_has_channels(const struct client *client)
{
    return client_is_connection(client) && client->protocol == PROTOCOL_AMQP_091;
}

static inline bool client_is_stream_connection(const struct client *client)
{
    return client_is_connection(client) && client->protocol == PROTOCOL_STREAM;
}
