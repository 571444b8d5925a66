#include "broker/auth/client.h"

#include <inttypes.h>

#include "broker/auth/access.h"
#include "broker/model/node_limits.h"
#include "broker/model/state.h"
#include "broker/topology/proposals.h"
#include "core/message/table.h"

/* Routes remember their checks for as long as the generation lasts. */
static void recheck(struct client *client)
{
    client->broker->generation++;
    if (client->vhost && client->recheck_permissions)
        client->recheck_permissions(client);
}

/* As in RabbitMQ, a connection of AMQP 0-9-1 stays, so that it can still renew its token. */
static void on_expiry(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, expiry);
    struct error reason;
    error_format(&reason, ERROR_DENIED, "the token of user '%.*s' has expired", BYTES_ARGS(client->principal->name));
    if (client->protocol == PROTOCOL_AMQP_091)
        recheck(client);
    else
        client->force_close(client, &reason);
}

static void watch_expiry(struct client *client)
{
    struct loop *loop = client->broker->loop;
    uint64_t expires_at = client->principal->expires_at;
    client->expiry.fire = on_expiry;
    if (expires_at)
        timer_set(loop, &client->expiry, expires_at - MIN(loop->now, expires_at));
    else
        timer_cancel(loop, &client->expiry);
}

void client_renew(struct client *client, struct principal *principal)
{
    struct principal *old = client->principal;
    client->principal = principal_hold(principal);
    principal_release(old);
    watch_expiry(client);
    recheck(client);
}

bool client_login(struct client *client, struct broker *broker, struct principal *principal, struct error *err)
{
    const struct user *user = principal_user(broker, principal);
    if (user)
        principal_refresh(principal, user);
    else if (principal_is_internal(principal))
        return error_set(err, ERROR_DENIED, "user '%.*s' is deleted", BYTES_ARGS(principal->name));
    client->broker = broker;
    client->principal = principal_hold(principal);
    client->id = ++broker->last_client_id;
    list_init(&client->exclusive_queues);
    hash_add(&broker->clients, &client->by_id, hash_key_u64(&client->id));
    watch_expiry(client);
    return true;
}

/* A user's clients are closed before it is deleted. NULL unless the user is internal. */
static struct user *user_of(const struct client *client)
{
    return principal_user(client->broker, client->principal);
}

static bool check_connection_limits(const struct client *client, const struct vhost *vhost, struct error *err)
{
    const struct user *user = user_of(client);
    int64_t limit = table_integer(vhost->description, VHOST_MAX_CONNECTIONS, -1);
    if (limit >= 0 && vhost->connection_count >= limit)
        return error_set(err, ERROR_NOT_ALLOWED,
                         "access to vhost '%.*s' refused for user '%.*s': connection limit (%" PRId64 ") is reached",
                         BYTES_ARGS(vhost->name), BYTES_ARGS(client->principal->name), limit);
    limit = user ? table_integer(user->description, USER_MAX_CONNECTIONS, -1) : -1;
    if (limit >= 0 && user->connection_count >= limit)
        return error_set(err, ERROR_NOT_ALLOWED,
                         "connection refused for user '%.*s': user connection limit (%" PRId64 ") is reached",
                         BYTES_ARGS(user->name), limit);
    return true;
}

bool client_enter(struct client *client, struct bytes name, struct error *err)
{
    struct vhost *vhost = vhost_find(client->broker, name);
    if (!vhost)
        return error_set(err, ERROR_NOT_ALLOWED, "vhost %.*s not found", BYTES_ARGS(name));
    struct user *user = user_of(client);
    if (!client_check_vhost(client, name, err) || !node_limits_check_connection(client->broker, err) ||
        (!client->principal->is_operator && !check_connection_limits(client, vhost, err)))
        return false;
    /* A change of the user reaches only the principals of clients that have entered a vhost. */
    if (user) {
        principal_refresh(client->principal, user);
        user->connection_count++;
    }
    client->vhost = vhost;
    vhost->connection_count++;
    meters_count_churn(&client->broker->meters, CHURN_CONNECTION_CREATED);
    return true;
}

void client_visit(struct client *client, struct vhost *vhost)
{
    client->vhost = vhost;
    client->is_visiting = true;
}

void client_close(struct client *client)
{
    if (!client->principal)
        return;
    for (struct declared_queue *queue; (queue = LIST_POP(&client->exclusive_queues, struct declared_queue, in_owner));)
        declared_queue_discard(client->broker, queue);
    hash_remove(&client->broker->clients, &client->by_id);
    if (client->vhost && !client->is_visiting) {
        meters_count_churn(&client->broker->meters, CHURN_CONNECTION_CLOSED);
        client->vhost->connection_count--;
        if (user_of(client))
            user_of(client)->connection_count--;
    }
    timer_cancel(client->broker->loop, &client->expiry);
    free(client->reserved_name);
    client->reserved_name = NULL;
    principal_release(client->principal);
    client->principal = NULL;
    client->vhost = NULL;
}

bool client_add_channel(struct client *client, struct error *err)
{
    struct user *user = user_of(client);
    int64_t limit = user ? table_integer(user->description, USER_MAX_CHANNELS, -1) : -1;
    if (limit >= 0 && user->channel_count >= limit)
        return error_set(err, ERROR_NOT_ALLOWED,
                         "number of channels opened for user '%.*s' has reached the maximum allowed user limit of "
                         "(%" PRId64 ")",
                         BYTES_ARGS(user->name), limit);
    if (!node_limits_check_channel(client->broker, err))
        return false;
    if (user)
        user->channel_count++;
    meters_count_churn(&client->broker->meters, CHURN_CHANNEL_CREATED);
    return true;
}

void client_remove_channel(struct client *client)
{
    if (user_of(client))
        user_of(client)->channel_count--;
    meters_count_churn(&client->broker->meters, CHURN_CHANNEL_CLOSED);
}

bool client_submit(struct client *client, struct command command, struct request *request)
{
    request->actor = client->principal;
    return topology_submit(client->broker, command, request);
}

struct label client_pid(const struct client *client, uint16_t channel)
{
    struct label pid;
    snprintf(pid.text, sizeof pid.text, "<%s.0.%" PRIu64 ".%u>", client->broker->options.node_name, client->id,
             channel);
    return pid;
}

void client_adopt_queue(struct broker *broker, struct declared_queue *queue)
{
    struct client *owner = HASH_FIND(&broker->clients, hash_key_u64(&queue->owner), struct client, by_id);
    if (owner)
        list_add(&owner->exclusive_queues, &queue->in_owner);
    else
        declared_queue_discard(broker, queue);
}

void broker_close_clients(struct broker *broker, const struct error *reason)
{
    broker->host.is_evicting = true;
    HASH_EACH (client, &broker->clients, struct client, by_id)
        client->force_close(client, reason);
    broker->host.is_evicting = false;
}
