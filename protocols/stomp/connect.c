/* From the CONNECT to its CONNECTED: the version, the login, the vhost and the heartbeats. */
#include <inttypes.h>

#include "core/json/base64.h"
#include "protocols/stomp/connection.h"

static const char *const version_names[] = {"1.0", "1.1", "1.2", NULL};

static bool refuse(struct stomp_connection *connection, const char *message, const char *text)
{
    struct error err;
    error_format(&err, ERROR_INVALID, "%s", text);
    stomp_fail(connection, message, &err);
    return false;
}

/* ---- Entering ---- */

static void send_connected(struct stomp_connection *connection)
{
    const struct stomp_options *options = &connection->server->options;
    struct buffer *out = stomp_begin_frame(connection, "CONNECTED");
    if (!options->hides_server)
        buffer_format(out, "server:%s/%s\n", options->login.product, options->login.version);
    buffer_format(out, "session:%.*s\nheart-beat:%" PRIu64 ",%" PRIu64 "\nversion:%s\n",
                  BYTES_ARGS(connection->session_id), connection->base.send_interval,
                  connection->base.receive_timeout / 2, version_names[connection->version]);
    stomp_end_frame(connection, BYTES(""));
}

static bool enter(struct procedure *procedure)
{
    return connection_enter(procedure->connection, name_bytes(&stomp_procedure_of(procedure)->vhost),
                            procedure_error(procedure));
}

static void finish_implicit(struct procedure *procedure, const struct error *err)
{
    if (err->code)
        stomp_fail(stomp_connection_of(procedure->connection), "Bad CONNECT", err);
    else
        procedure_end(procedure->connection);
}

static void finish(struct procedure *procedure, const struct error *err)
{
    if (!err->code)
        send_connected(stomp_connection_of(procedure->connection));
    finish_implicit(procedure, err);
}

/* The specification has clients name the server there, and RabbitMQ takes it for the vhost. */
static struct name choose_vhost(const struct stomp_connection *connection, const struct stomp_frame *frame)
{
    const struct stomp_options *options = &connection->server->options;
    struct bytes host = stomp_header(frame, "host"), rest = host, machine = bytes_of(options->host_name);
    bool names_server = bytes_equal(host, BYTES("localhost")) ||
                        bytes_equal(bytes_take_word(&rest, '.'), bytes_take_word(&machine, '.')) ||
                        bytes_equal(host, bytes_of(address_host(&connection->base.link->local).text));
    bool is_default = host.size == 0 || (names_server && !vhost_find(connection->base.set->broker, host));
    return name_copy(is_default ? bytes_of(options->vhost) : host);
}

/* ---- The login ---- */

static void on_login(struct connection *base, enum error_code code)
{
    static procedure_step *const steps[] = {enter, NULL};
    if (code)
        refuse(stomp_connection_of(base), "Bad CONNECT",
               code == ERROR_NOT_ALLOWED ? "non-loopback access denied" : "Access refused");
    else
        procedure_restart(base->procedure, steps);
}

/* A browser adds this header by itself, also for a page from another site. */
static bool read_http_login(const struct stomp_connection *connection, struct buffer *space,
                            struct credentials *credentials)
{
    const struct link *link = connection->base.link;
    struct bytes value = link->authorization;
    if (!connection->server->options.uses_http_login || link->is_cross_site ||
        !bytes_equal_any_case(bytes_take_word(&value, ' '), "basic") || !base64_decode(space, value))
        return false;
    credentials->password = buffer_bytes(space);
    credentials->name = bytes_take_word(&credentials->password, ':');
    return true;
}

static void log_in(struct stomp_connection *connection, const struct stomp_frame *frame, struct bytes vhost)
{
    const struct stomp_options *options = &connection->server->options;
    struct credentials credentials = {
        .name = stomp_header(frame, "login"), .password = stomp_header(frame, "passcode"), .vhost = vhost};
    struct buffer space = {0};
    enum mechanism mechanism = MECHANISM_PLAIN;
    const char *default_user = options->login.anonymous_user;
    bool is_named = read_http_login(connection, &space, &credentials) || credentials.name.data;
    if (!is_named && options->logs_in_by_certificate && connection->base.link->certificate) {
        credentials.is_proven = true;
        mechanism = MECHANISM_EXTERNAL;
    } else if (default_user && (!is_named || bytes_equal(credentials.name, bytes_of(default_user)))) {
        credentials.name = bytes_of(default_user);
        if (!credentials.password.data) {
            credentials.password = bytes_of(options->login.anonymous_password);
            mechanism = MECHANISM_ANONYMOUS;
        }
    }
    if (credentials.is_proven || credentials.password.data)
        login_start_with(&connection->base, mechanism, credentials, on_login);
    else
        refuse(connection, "Bad CONNECT", "Missing login or passcode header(s)");
    buffer_free(&space);
}

/* ---- The frame ---- */

static bool choose_version(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    struct bytes offered = stomp_header(frame, "accept-version");
    int version = offered.data ? -1 : STOMP_1_0;
    while (offered.size) {
        int found = bytes_find_word(version_names, stomp_trim(bytes_take_word(&offered, ',')));
        version = MAX(version, found);
    }
    connection->version = (enum stomp_version)MAX(version, 0);
    return version >= 0 || refuse(connection, "Version mismatch", "Supported versions are 1.0,1.1,1.2\n");
}

/* As in RabbitMQ, an interval is whole seconds. */
static uint64_t round_interval(int64_t interval)
{
    return interval > 0 ? (uint64_t)MIN(MAX(interval / 1000, 1), UINT16_MAX) * 1000 : 0;
}

static bool set_heartbeats(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    struct bytes rest = stomp_header(frame, "heart-beat");
    int64_t sent = 0, wanted = 0;
    if (rest.size && !(stomp_parse_integer(bytes_take_word(&rest, ','), &sent) && stomp_parse_integer(rest, &wanted)))
        return refuse(connection, "Bad CONNECT", "The header heart-beat must be two numbers with a comma between them");
    connection->base.send_interval = round_interval(wanted);
    connection->base.receive_timeout = 2 * round_interval(sent);
    connection->base.heartbeat = (uint32_t)(round_interval(sent) / 1000);
    return true;
}

bool stomp_receive_connect(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    bool is_explicit = stomp_is_connect(frame);
    if (!is_explicit && !connection->server->options.connects_implicitly)
        return stomp_refuse(connection, frame, "Illegal command", "You must log in using CONNECT first");
    static const struct stomp_frame no_headers;
    frame = is_explicit ? frame : &no_headers;
    if (!choose_version(connection, frame) || !set_heartbeats(connection, frame))
        return true;
    struct name session = name_generate("session");
    connection->session_id = bytes_copy(name_bytes(&session));
    struct buffer properties = {0};
    table_add_string(&properties, BYTES("product"), BYTES("STOMP client"));
    connection->base.client_properties = bytes_copy(buffer_bytes(&properties));
    buffer_free(&properties);
    struct stomp_procedure *own =
        stomp_begin_procedure(connection, &no_headers, is_explicit ? finish : finish_implicit);
    own->vhost = choose_vhost(connection, frame);
    log_in(connection, frame, name_bytes(&own->vhost));
    return is_explicit;
}
