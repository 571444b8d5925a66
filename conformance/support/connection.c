#include "support/connection.h"

#include <amqp_tcp_socket.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "support/check.h"
#include "support/scratch.h"
#include "support/table.h"

static struct connection *connections;
static bool is_leveret;

static const char *setting(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *broker_user(void)
{
    return setting("CONFORMANCE_USER", "guest");
}

const char *broker_password(void)
{
    return setting("CONFORMANCE_PASSWORD", "guest");
}

bool broker_is_leveret(void)
{
    return is_leveret;
}

struct connection *connection_dial(void)
{
    const char *host = setting("CONFORMANCE_HOST", "127.0.0.1");
    const char *port = setting("CONFORMANCE_PORT", "5672");
    struct connection *connection = scratch_alloc(sizeof *connection);

    connection->state = amqp_new_connection();
    connection->control = scratch_alloc(sizeof *connection->control);
    connection->control->connection = connection;
    connection->next = connections;
    connections = connection;

    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    amqp_socket_t *socket = amqp_tcp_socket_new(connection->state);
    int status = amqp_socket_open_noblock(socket, host, (int)strtol(port, NULL, 10), &patience);
    if (status != AMQP_STATUS_OK)
        check_fail("no broker at %s:%s: %s", host, port, amqp_error_string2(status));
    return connection;
}

struct connection *connection_start(void)
{
    struct connection *connection = connection_dial();
    CHECK_EQUAL(amqp_send_header(connection->state), AMQP_STATUS_OK);
    connection->start = EXPECT(connection->control, connection_start);
    is_leveret = check_matches(table_get_string(connection->start->server_properties, "platform"), "Leveret...");
    return connection;
}

void connection_send_login(struct connection *connection, const char *mechanism, amqp_bytes_t response)
{
    amqp_table_t capabilities =
        TABLE(ENTRY("authentication_failure_close", BOOLEAN(true)), ENTRY("consumer_cancel_notify", BOOLEAN(true)));
    amqp_table_t properties = TABLE1("product", STRING("conformance"));

    if (!connection->without_capabilities)
        properties = table_with(properties, "capabilities", NESTED(capabilities));
    SEND(connection->control, connection_start_ok, .client_properties = properties, .mechanism = bytes_of(mechanism),
         .response = response, .locale = bytes_of("en_US"));
}

void connection_login(struct connection *connection, const char *user, const char *password)
{
    amqp_bytes_t response = {
        .len = strlen(user) + strlen(password) + 2,
        .bytes = (void *)text_format("%c%s%c%s", 0, user, 0, password),
    };
    connection_send_login(connection, "PLAIN", response);
}

void connection_tune(struct connection *connection, struct tuning tuning)
{
    uint16_t channel_max = tuning.channel_max ? tuning.channel_max : DEFAULT_CHANNEL_MAX;
    uint32_t frame_max = tuning.frame_max ? tuning.frame_max : DEFAULT_FRAME_MAX;

    channel_await(connection->control, METHOD_connection_tune);
    /* From here on rabbitmq-c refuses a larger frame from the broker, so every case checks the limit. */
    CHECK_EQUAL(amqp_tune_connection(connection->state, channel_max, (int)frame_max, 0), AMQP_STATUS_OK);
    SEND(connection->control, connection_tune_ok, channel_max, frame_max, tuning.heartbeat);
}

void connection_finish(struct connection *connection, struct tuning tuning)
{
    connection_tune(connection, tuning);
    CALL(connection->control, connection_open, .virtual_host = bytes_of("/"));
}

struct connection *connection_open_tuned(struct tuning tuning)
{
    struct connection *connection = connection_start();
    connection_login(connection, broker_user(), broker_password());
    connection_finish(connection, tuning);
    return connection;
}

struct connection *connection_open(void)
{
    return connection_open_tuned((struct tuning){0});
}

void connection_close(struct connection *connection)
{
    CALL(connection->control, connection_close, .reply_code = AMQP_REPLY_SUCCESS);
    connection_drop(connection);
}

void connection_drop(struct connection *connection)
{
    shutdown(amqp_get_sockfd(connection->state), SHUT_RDWR);
}

void connection_release_all(void)
{
    for (; connections; connections = connections->next)
        amqp_destroy_connection(connections->state);
}

struct channel *connection_channel(struct connection *connection, amqp_channel_t number)
{
    struct channel *channel = connection->control;
    while (channel->number != number) {
        if (!channel->next) {
            channel->next = scratch_alloc(sizeof *channel);
            *channel->next = (struct channel){.connection = connection, .number = number};
        }
        channel = channel->next;
    }
    return channel;
}
