#include "broker/client.h"

#include "broker/broker.h"

static bool is_loopback_only(const struct broker *broker, struct bytes name)
{
    const struct ring *names = broker->options.loopback_users;
    for (size_t i = 0; i < names->count; i++)
        if (bytes_equal(name, bytes_of(*(char **)ring_at(names, i))))
            return true;
    return false;
}

bool client_login(struct client *client, struct broker *broker, struct bytes name, struct bytes password,
                  bool from_loopback, struct error *err)
{
    if (!user_check_password(user_find(broker, name), password))
        return error_set(err, REPLY_ACCESS_REFUSED, "user '%.*s' - invalid credentials", BYTES_ARGS(name));
    return client_login_trusted(client, broker, name, from_loopback, err);
}

bool client_login_trusted(struct client *client, struct broker *broker, struct bytes name, bool from_loopback,
                          struct error *err)
{
    struct user *user = user_find(broker, name);
    if (!user)
        return error_set(err, REPLY_ACCESS_REFUSED, "user '%.*s' - invalid credentials", BYTES_ARGS(name));
    if (!from_loopback && is_loopback_only(broker, name))
        return error_set(err, REPLY_ACCESS_REFUSED, "user '%.*s' can only connect via localhost", BYTES_ARGS(name));
    client->broker = broker;
    client->user = user;
    client->id = ++broker->last_client_id;
    list_init(&client->exclusive_queues);
    hash_add(&broker->clients, &client->by_id, hash_key_u64(&client->id));
    return true;
}

bool client_enter(struct client *client, struct bytes name, struct error *err)
{
    struct vhost *vhost = vhost_find(client->broker, name);
    if (!vhost)
        return error_set(err, REPLY_NOT_ALLOWED, "vhost %.*s not found", BYTES_ARGS(name));
    if (!permission_find(client->user, name))
        return error_set(err, REPLY_NOT_ALLOWED, "access to vhost '%.*s' refused for user '%.*s'", BYTES_ARGS(name),
                         BYTES_ARGS(client->user->name));
    client->vhost = vhost;
    return true;
}

void client_close(struct client *client)
{
    if (!client->user)
        return;
    for (struct declared_queue *queue; (queue = LIST_POP(&client->exclusive_queues, struct declared_queue, in_owner));)
        declared_queue_discard(client->broker, queue, NULL);
    hash_remove(&client->broker->clients, &client->by_id);
    client->user = NULL;
    client->vhost = NULL;
}

void client_expel(struct client *client, const struct error *reason)
{
    client->expel(client, reason);
}

bool client_check_access(const struct client *client, enum access access, enum destination_kind kind, struct bytes name,
                         struct error *err)
{
    if (kind == DESTINATION_EXCHANGE && name.size == 0)
        name = BYTES("amq.default");
    const struct permission *permission = permission_find(client->user, client->vhost->name);
    if (permission && pattern_matches(permission->patterns[access], name))
        return true;
    return error_set(err, REPLY_ACCESS_REFUSED, "%s access to %s refused for user '%.*s'", access_name(access),
                     vhost_label(client->vhost, kind, name).text, BYTES_ARGS(client->user->name));
}

void client_adopt_queue(struct broker *broker, struct declared_queue *queue)
{
    struct client *owner = HASH_FIND(&broker->clients, hash_key_u64(&queue->owner), struct client, by_id);
    if (owner)
        list_add(&owner->exclusive_queues, &queue->in_owner);
    else
        declared_queue_discard(broker, queue, NULL);
}
