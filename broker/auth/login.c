#include "broker/auth/login.h"

#include "broker/broker.h"
#include "broker/model/parameter.h"
#include "core/base/logger.h"
#include "core/message/table.h"

const char *const mechanism_names[] = {"PLAIN", "AMQPLAIN", "EXTERNAL", NULL};

void login_describe_server(const struct login_options *options, const struct broker *broker, struct buffer *out)
{
    table_add_string(out, BYTES("cluster_name"), broker_cluster_name(broker));
    table_add_string(out, BYTES("copyright"), BYTES("Copyright (c) the Leveret authors"));
    table_add_string(out, BYTES("information"), BYTES("Leveret, a broker for RabbitMQ's clients"));
    table_add_string(out, BYTES("platform"), BYTES("Leveret " LEVERET_VERSION));
    /* Clients choose how to behave by these two, so they name what we are compatible with. */
    table_add_string(out, BYTES("product"), bytes_of(options->product));
    table_add_string(out, BYTES("version"), bytes_of(options->version));
}

bool login_offers(const struct login_options *options, const struct link *link, enum mechanism mechanism)
{
    return (options->mechanisms & 1U << mechanism) && (mechanism != MECHANISM_EXTERNAL || link->certificate);
}

enum mechanism login_find_mechanism(const struct login_options *options, const struct link *link, struct bytes name)
{
    for (enum mechanism mechanism = 0; mechanism < MECHANISM_COUNT; mechanism++)
        if (login_offers(options, link, mechanism) && bytes_equal(name, bytes_of(mechanism_names[mechanism])))
            return mechanism;
    return MECHANISM_COUNT;
}

const char *login_read_credentials(enum mechanism mechanism, struct bytes response, struct credentials *credentials)
{
    *credentials = (struct credentials){.mechanism = mechanism};
    if (mechanism == MECHANISM_EXTERNAL)
        return NULL;
    if (mechanism == MECHANISM_AMQPLAIN) {
        credentials->name = table_string(response, BYTES("LOGIN"));
        credentials->password = table_string(response, BYTES("PASSWORD"));
        return credentials->name.size ? NULL : "its AMQPLAIN response has no LOGIN";
    }
    if (mechanism != MECHANISM_PLAIN)
        return "it asked for an authentication mechanism that was not offered";
    struct bytes acting_as = bytes_take_word(&response, '\0');
    credentials->name = bytes_take_word(&response, '\0');
    credentials->password = response;
    bool valid = credentials->name.size && (acting_as.size == 0 || bytes_equal(acting_as, credentials->name));
    return valid ? NULL : "its PLAIN response is malformed";
}

static bool log_in_by_certificate(const struct login_options *options, struct broker *broker, struct client *client,
                                  const struct link *link, struct error *err)
{
    struct buffer name = {0};
    bool ok = certificate_name(link->certificate, options->name_field, &name)
                  ? client_login_trusted(client, broker, buffer_bytes(&name), address_is_loopback(&link->peer), err)
                  : error_set(err, ERROR_DENIED, "its certificate lacks the name that ssl_cert_login_from asks for");
    buffer_free(&name);
    return ok;
}

enum error_code login_attempt(const struct login_options *options, struct broker *broker, struct client *client,
                              const struct link *link, const struct credentials *credentials)
{
    struct error err;
    if (credentials->mechanism == MECHANISM_EXTERNAL
            ? log_in_by_certificate(options, broker, client, link, &err)
            : client_login(client, broker, credentials->name, credentials->password, address_is_loopback(&link->peer),
                           &err))
        return 0;
    logger_error("%s login refused on %s: %s", mechanism_names[credentials->mechanism], link_name(link).text, err.text);
    return err.code;
}

bool login_enter(struct client *client, const struct link *link, const char *protocol, struct bytes vhost,
                 struct error *err)
{
    if (broker_is_drained(client->broker))
        return error_set(err, ERROR_FORCED_CLOSE, "Node was put into maintenance mode");
    if (!client_enter(client, vhost, err))
        return false;
    logger_info("%s connection %s: user '%.*s' authenticated and granted access to vhost '%.*s'", protocol,
                link_name(link).text, BYTES_ARGS(client->user->name), BYTES_ARGS(vhost));
    return true;
}
