/* Describes connections, sessions and links to the operator's tools. */
#include "protocols/amqp10/link.h"

static void report_connection(const struct client *client, struct connection_report *report)
{
    const struct amqp10_connection *connection = amqp10_connection_of(connection_of(client));
    *report = connection_report(&connection->base);
    report->protocol = "AMQP 1-0";
    report->channel_max = connection->channel_max;
}

const struct reporter amqp10_reporter = {.connection = report_connection};
