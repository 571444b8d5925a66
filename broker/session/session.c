#include "broker/session/session.h"

#include "broker/model/state.h"

void session_count(const struct session *session, enum counter counter, uint64_t amount)
{
    struct meters *meters = &session->client->broker->meters;
    if (session->meter)
        meter_add(meters, session->meter, counter, amount);
    meter_add(meters, &session->client->vhost->meter, counter, amount);
    session_protocol_counts(session)->counts[counter] += amount;
    meter_add(meters, &meters->node, counter, amount);
}

struct protocol_counts *session_protocol_counts(const struct session *session)
{
    /* As in RabbitMQ, what is published or fetched over HTTP counts as AMQP. */
    enum protocol protocol = session->client->protocol;
    return &session->client->broker->meters.by_protocol[protocol == PROTOCOL_HTTP ? PROTOCOL_AMQP_091 : protocol];
}

void session_count_use(const struct session *session, const struct queue *queue, enum counter counter, uint64_t amount)
{
    session_count(session, counter, amount);
    if (!queue)
        return;
    queue_count_activity(queue, counter, amount);
    session_protocol_counts(session)->by_queue_type[queue->identity->spec.type][counter] += amount;
}

void session_count_for_type(const struct session *session, enum queue_type type, enum counter counter, uint64_t amount)
{
    session->client->broker->meters.by_queue_type[type][counter] += amount;
    session_protocol_counts(session)->by_queue_type[type][counter] += amount;
}

struct trace_source session_trace_source(const struct session *session)
{
    struct link_name name = session->connection ? connection_name(session->connection) : (struct link_name){"HTTP API"};
    return (struct trace_source){session->client, name, session->number};
}
