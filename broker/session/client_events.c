#include "broker/session/client_events.h"

#include "broker/audit/audit.h"
#include "broker/model/state.h"

static void add_link(struct audit_event *event, const struct connection *connection)
{
    const struct link *link = connection->link;
    audit_add_text(event, "host", bytes_of(address_host(&link->local).text));
    audit_add_count(event, "port", address_port(&link->local));
    audit_add_text(event, "peer_host", bytes_of(address_host(&link->peer).text));
    audit_add_count(event, "peer_port", address_port(&link->peer));
    audit_add_flag(event, "ssl", link->is_tls);
    audit_add_text(event, "protocol", bytes_of(connection->ops->name));
    audit_add_text(event, "auth_mechanism", bytes_of(connection->mechanism));
}

static void emit_for(const struct client *client, struct audit_event *event)
{
    audit_add_text(event, "vhost", client->vhost->name);
    audit_add_text(event, "user", client->principal->name);
    audit_add_text(event, "node", bytes_of(client->broker->options.node_name));
    audit_emit(client->broker, client->principal, event);
}

void client_event_login(const struct connection *connection, struct bytes user, const struct error *err)
{
    if (!audit_is_published(connection->set->broker))
        return;
    struct audit_event event = {.key = err->code ? "user.authentication.failure" : "user.authentication.success"};
    audit_add_text(&event, "name", user);
    audit_add_text(&event, "connection_name", bytes_of(connection_name(connection).text));
    add_link(&event, connection);
    if (err->code)
        audit_add_text(&event, "error", bytes_of(err->text));
    audit_emit(connection->set->broker, connection->client.principal, &event);
}

void client_event_connection(const struct connection *connection, bool created)
{
    if (!audit_is_published(connection->set->broker))
        return;
    struct audit_event event = {.key = created ? "connection.created" : "connection.closed"};
    audit_add_text(&event, "pid", bytes_of(client_pid(&connection->client, 0).text));
    audit_add_text(&event, "name", bytes_of(connection_name(connection).text));
    audit_add_count(&event, "connected_at", connection->connected_at);
    audit_add_table(&event, "client_properties", connection->client_properties);
    add_link(&event, connection);
    emit_for(&connection->client, &event);
}

void client_event_channel(const struct session *session, bool created)
{
    if (!audit_is_published(session->client->broker))
        return;
    struct audit_event event = {.key = created ? "channel.created" : "channel.closed"};
    struct label name;
    snprintf(name.text, sizeof name.text, "%s (%u)", connection_name(session->connection).text, session->number);
    audit_add_text(&event, "pid", bytes_of(client_pid(session->client, session->number).text));
    audit_add_text(&event, "connection", bytes_of(client_pid(session->client, 0).text));
    audit_add_text(&event, "name", bytes_of(name.text));
    audit_add_count(&event, "number", session->number);
    emit_for(session->client, &event);
}

/* The name of a reply queue is a secret. */
void client_event_consumer(const struct session_consumer *consumer, bool created)
{
    const struct session *session = consumer->receiver->session;
    if (!audit_is_published(session->client->broker) || consumer->takes_replies)
        return;
    struct audit_event event = {.key = created ? "consumer.created" : "consumer.deleted"};
    struct consumer_options options = consumer->consumer.options;
    audit_add_text(&event, "channel", bytes_of(client_pid(session->client, session->number).text));
    audit_add_text(&event, "queue", consumer->queue_name);
    audit_add_text(&event, "consumer_tag", consumer->tag);
    audit_add_flag(&event, "ack_required", !options.no_ack);
    audit_add_flag(&event, "exclusive", options.exclusive);
    audit_add_count(&event, "prefetch_count", options.prefetch);
    audit_add_table(&event, "arguments", consumer->arguments);
    emit_for(session->client, &event);
}
