#include "broker/session/login.h"

#include "broker/model/parameter.h"
#include "broker/model/state.h"
#include "broker/session/client_events.h"
#include "core/base/logger.h"
#include "core/message/table.h"

const char *const mechanism_names[] = {"PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS", NULL};

struct login {
    struct authentication authentication;
    struct connection *connection;
    login_callback *done;
    struct bytes user; /* The name that is being tried. */
    enum error_code code;
    struct timer answer;
    struct task check_vhost;
};

void login_describe_server(const struct connection *connection, struct buffer *out)
{
    const struct login_options *options = connection->set->login;
    table_add_string(out, BYTES("cluster_name"), broker_cluster_name(connection->set->broker));
    table_add_string(out, BYTES("copyright"), BYTES("Copyright (c) the Leveret authors"));
    table_add_string(out, BYTES("information"), BYTES("Leveret, a broker for RabbitMQ's clients"));
    table_add_string(out, BYTES("platform"), BYTES("Leveret " LEVERET_VERSION));
    /* Clients choose how to behave by these two, so they name what we are compatible with. */
    table_add_string(out, BYTES("product"), bytes_of(options->product));
    table_add_string(out, BYTES("version"), bytes_of(options->version));
}

bool login_offers(const struct connection *connection, enum mechanism mechanism)
{
    if (connection->trusted)
        return mechanism == MECHANISM_PLAIN;
    return (connection->set->login->mechanisms & 1U << mechanism) &&
           (mechanism != MECHANISM_EXTERNAL || connection->link->certificate) &&
           (mechanism != MECHANISM_ANONYMOUS || connection->set->login->anonymous_user);
}

enum mechanism login_find_mechanism(const struct connection *connection, struct bytes name)
{
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++)
        if (login_offers(connection, mechanism) && bytes_equal(name, bytes_of(mechanism_names[mechanism])))
            return mechanism;
    return MECHANISM_COUNT;
}

static const char *read_credentials(const struct login_options *options, enum mechanism mechanism,
                                    struct bytes response, struct credentials *credentials)
{
    if (mechanism == MECHANISM_ANONYMOUS) {
        credentials->name = bytes_of(options->anonymous_user);
        credentials->password = bytes_of(options->anonymous_password);
        return NULL;
    }
    if (mechanism == MECHANISM_EXTERNAL)
        return NULL;
    if (mechanism == MECHANISM_AMQPLAIN) {
        credentials->name = table_string(response, BYTES("LOGIN"));
        credentials->password = table_string(response, BYTES("PASSWORD"));
        return credentials->name.size || credentials->password.size ? NULL : "its AMQPLAIN response has no LOGIN";
    }
    if (mechanism != MECHANISM_PLAIN)
        return "it asked for an authentication mechanism that was not offered";
    struct bytes acting_as = bytes_take_word(&response, '\0');
    credentials->name = bytes_take_word(&response, '\0');
    credentials->password = response;
    /* A token needs no name. */
    bool valid = (credentials->name.size || credentials->password.size) &&
                 (acting_as.size == 0 || bytes_equal(acting_as, credentials->name));
    return valid ? NULL : "its PLAIN response is malformed";
}

static void answer(struct timer *timer)
{
    struct login login = *CONTAINER_OF(timer, struct login, answer);
    login_cancel(login.connection);
    login.done(login.connection, login.code);
    connection_resume(login.connection, PAUSE_FOR_LOGIN);
}

static void conclude(struct login *login, const struct error *err)
{
    struct connection *connection = login->connection;
    if (err->code)
        logger_error("%s login refused on %s: %s", connection->mechanism, connection_name(connection).text, err->text);
    client_event_login(connection, err->code ? login->user : connection->client.principal->name, err);
    login->code = err->code;
    if (err->code && connection->ops->refusal_delay)
        timer_set(connection->loop, &login->answer, connection->ops->refusal_delay);
    else
        answer(&login->answer);
}

/* New credentials may lack the vhost that the client is in. */
static void check_vhost(struct task *task)
{
    struct login *login = CONTAINER_OF(task, struct login, check_vhost);
    struct client *client = &login->connection->client;
    struct error err = {0};
    if (client->vhost && !client_check_vhost(client, client->vhost->name, &err) && err.code == ERROR_PENDING) {
        client_await_access(client, task);
        return;
    }
    err.code = err.code ? ERROR_NOT_FOUND : ERROR_NONE;
    conclude(login, &err);
}

static void on_authenticated(struct task *task)
{
    struct login *login = CONTAINER_OF(task, struct login, authentication.request.done);
    struct client *client = &login->connection->client;
    struct principal *principal = login->authentication.principal;
    struct error err = login->authentication.request.err;
    if (principal && !client->principal) {
        client_login(client, login->connection->set->broker, principal, &err);
    } else if (principal &&
               (principal->user_id != client->principal->user_id || principal->link != client->principal->link)) {
        error_format(&err, ERROR_CONFLICT, "it tried to change its user");
    } else if (principal) {
        client_renew(client, principal);
        check_vhost(&login->check_vhost);
        return;
    }
    conclude(login, &err);
}

static struct login *begin(struct connection *connection, login_callback *done)
{
    struct login *login = connection->login = xmalloc(sizeof *login);
    *login = (struct login){.authentication.request.done.run = on_authenticated,
                            .connection = connection,
                            .done = done,
                            .answer.fire = answer,
                            .check_vhost.run = check_vhost};
    connection_pause(connection, PAUSE_FOR_LOGIN);
    return login;
}

static void submit(struct login *login, struct credentials credentials)
{
    const struct connection *connection = login->connection;
    const struct link *link = connection->link;
    struct buffer source = {0};
    buffer_format(&source, "%s %s", connection->ops->name, connection_name(connection).text);
    struct address_text host = address_host(&link->peer);
    credentials.protocol = connection->client.protocol;
    credentials.source = buffer_bytes(&source);
    credentials.host = bytes_of(host.text);
    credentials.from_loopback = !link->is_remote && address_is_loopback(&link->peer);
    login->user = bytes_copy(loggable_user_name(credentials.name));
    authenticate(connection->set->broker, &credentials, &login->authentication);
    buffer_free(&source);
}

void login_start_with(struct connection *connection, enum mechanism mechanism, struct credentials credentials,
                      login_callback *done)
{
    struct login *login = begin(connection, done);
    connection->mechanism = mechanism_names[mechanism];
    struct buffer name = {0};
    if (connection->trusted) {
        login->user = bytes_copy(connection->trusted->name);
        login->authentication.principal = principal_hold(connection->trusted);
        request_complete(&login->authentication.request, connection->loop);
    } else if (connection->link->is_cross_site &&
               (mechanism == MECHANISM_EXTERNAL || mechanism == MECHANISM_ANONYMOUS)) {
        error_format(&login->authentication.request.err, ERROR_DENIED,
                     "a web page from another site must give a password");
        request_complete(&login->authentication.request, connection->loop);
    } else if (credentials.is_proven &&
               !certificate_name(connection->link->certificate, connection->set->login->name_field, &name)) {
        error_format(&login->authentication.request.err, ERROR_DENIED,
                     "its certificate lacks the name that ssl_cert_login_from asks for");
        request_complete(&login->authentication.request, connection->loop);
    } else {
        credentials.name = credentials.is_proven ? buffer_bytes(&name) : credentials.name;
        submit(login, credentials);
    }
    buffer_free(&name);
}

const char *login_start(struct connection *connection, enum mechanism mechanism, struct bytes response,
                        login_callback *done)
{
    struct credentials credentials = {.is_proven = mechanism == MECHANISM_EXTERNAL};
    const char *fault = read_credentials(connection->set->login, mechanism, response, &credentials);
    if (!fault)
        login_start_with(connection, mechanism, credentials, done);
    return fault;
}

void login_renew(struct connection *connection, struct bytes secret, login_callback *done)
{
    const struct principal *current = connection->client.principal;
    if (current->expires_at)
        submit(begin(connection, done),
               (struct credentials){.name = current->name, .password = secret, .renews = current});
    else
        done(connection, ERROR_NONE);
}

void login_cancel(struct connection *connection)
{
    if (!connection->login)
        return;
    authentication_end(&connection->login->authentication);
    timer_cancel(connection->loop, &connection->login->answer);
    task_cancel(&connection->login->check_vhost);
    bytes_free(connection->login->user);
    free(connection->login);
    connection->login = NULL;
}
