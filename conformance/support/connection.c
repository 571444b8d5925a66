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

const char *environment_get(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *broker_user(void)
{
    return environment_get("CONFORMANCE_USER", "guest");
}

const char *broker_password(void)
{
    return environment_get("CONFORMANCE_PASSWORD", "guest");
}

bool broker_is_leveret(void)
{
    return is_leveret;
}

struct login broker_login(void)
{
    return (struct login){
        .host = environment_get("CONFORMANCE_HOST", "127.0.0.1"),
        .port = (int)strtol(environment_get("CONFORMANCE_PORT", "5672"), NULL, 10),
        .user = broker_user(),
        .password = broker_password(),
        .vhost = "/",
    };
}

static struct connection *dial(struct login login)
{
    struct connection *connection = scratch_alloc(sizeof *connection);

    connection->login = login;
    connection->patience_seconds = PATIENCE_SECONDS;
    connection->state = amqp_new_connection();
    connection->control = scratch_alloc(sizeof *connection->control);
    connection->control->connection = connection;
    connection->next = connections;
    connections = connection;

    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    amqp_socket_t *socket = amqp_tcp_socket_new(connection->state);
    int status = amqp_socket_open_noblock(socket, login.host, login.port, &patience);
    if (status != AMQP_STATUS_OK)
        check_fail("no broker at %s:%d: %s", login.host, login.port, amqp_error_string2(status));
    return connection;
}

struct connection *connection_dial(void)
{
    return dial(broker_login());
}

struct connection *connection_start_as(struct login login)
{
    struct connection *connection = dial(login);
    CHECK_EQUAL(amqp_send_header(connection->state), AMQP_STATUS_OK);
    connection->start = EXPECT(connection->control, connection_start);
    is_leveret = check_matches(table_get_string(connection->start->server_properties, "platform"), "Leveret...");
    return connection;
}

struct connection *connection_start(void)
{
    return connection_start_as(broker_login());
}

void connection_send_login(struct connection *connection, const char *mechanism, amqp_bytes_t response)
{
    amqp_table_t capabilities =
        TABLE(ENTRY("authentication_failure_close", BOOLEAN(true)), ENTRY("consumer_cancel_notify", BOOLEAN(true)),
              ENTRY("connection.blocked", BOOLEAN(true)));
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
    CALL(connection->control, connection_open, .virtual_host = bytes_of(connection->login.vhost));
}

static struct connection *log_in(struct login login)
{
    struct connection *connection = connection_start_as(login);
    connection_login(connection, login.user, login.password);
    return connection;
}

struct connection *connection_open_as(struct login login)
{
    struct connection *connection = log_in(login);
    connection_finish(connection, (struct tuning){0});
    return connection;
}

void expect_open_refused(struct login login, int code, const char *text)
{
    struct connection *connection = log_in(login);
    connection_tune(connection, (struct tuning){0});
    SEND(connection->control, connection_open, .virtual_host = bytes_of(login.vhost));
    expect_connection_error(connection->control, METHOD_connection_open, code, "%s", text);
}

struct connection *connection_open_tuned(struct tuning tuning)
{
    struct connection *connection = log_in(broker_login());
    connection_finish(connection, tuning);
    return connection;
}

struct connection *connection_open(void)
{
    return connection_open_as(broker_login());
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
