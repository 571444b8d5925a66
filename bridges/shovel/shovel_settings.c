#include "bridges/shovel/shovel_settings.h"

#include "bridges/uri.h"

static const char known_keys[] =
    "ack-mode reconnect-delay internal internal_owner src-uri src-protocol src-queue src-queue-args src-predeclared "
    "src-exchange src-exchange-key src-consumer-args src-prefetch-count prefetch-count src-delete-after delete-after "
    "dest-uri dest-protocol dest-queue dest-queue-args dest-predeclared dest-exchange dest-exchange-key "
    "dest-publish-properties publish-properties dest-add-forward-headers add-forward-headers "
    "dest-add-timestamp-header add-timestamp-header";

struct end_keys {
    const char *uri, *protocol, *queue, *queue_arguments, *predeclared, *exchange, *key;
};

#define END_KEYS(side)                                                                                                 \
    (&(const struct end_keys){side "-uri", side "-protocol", side "-queue", side "-queue-args", side "-predeclared",   \
                              side "-exchange", side "-exchange-key"})

/* Several keys have an older spelling without their prefix. */
static const char *spelling(const struct fields *in, const char *key)
{
    return fields_get(in, key) ? key : strchr(key, '-') + 1;
}

static struct bytes optional_name(struct fields *in, const char *key)
{
    return fields_get(in, key) ? fields_name(in, key, FIELD_REQUIRED) : (struct bytes){0};
}

static void check_protocol(struct fields *in, const char *key)
{
    if (!in->failed && bytes_equal(document_bytes(fields_get(in, key)), BYTES("amqp10")))
        in->failed = !error_set(in->err, ERROR_INVALID, "'%s' is amqp10, which Leveret's shovels do not speak", key);
}

static void read_end(struct shovel_end *end, struct fields *in, const struct end_keys *keys)
{
    static const char *const protocols[] = {"amqp091", "local", NULL};
    end->is_local = fields_optional_word(in, keys->protocol, protocols) == 1;
    uris_read(in, keys->uri, URI_AMQP, &end->uris);
    RING_EACH (uri, &end->uris, struct uri)
        uri->host.size = end->is_local ? 0 : uri->host.size;
    end->is_predeclared = fields_boolean(in, keys->predeclared, false);
    end->queue = optional_name(in, keys->queue);
    end->exchange = optional_name(in, keys->exchange);
    end->key = optional_name(in, keys->key);
    fields_table(in, keys->queue_arguments, &end->queue_arguments);
    if (!in->failed && end->queue.data && end->exchange.data)
        in->failed = !error_set(in->err, ERROR_INVALID, "give either '%s' or '%s'", keys->queue, keys->exchange);
    if (end->queue.data && end->queue.size == 0)
        fields_refuse(in, keys->queue, "a name");
}

static int64_t read_delete_after(struct fields *in, bool no_ack)
{
    const char *key = spelling(in, "src-delete-after");
    struct bytes word = document_bytes(fields_get(in, key));
    if (!fields_get(in, key) || bytes_equal(word, BYTES("never")))
        return DELETE_AFTER_NEVER;
    if (bytes_equal(word, BYTES("queue-length")))
        return DELETE_AFTER_QUEUE_LENGTH;
    if (no_ack)
        fields_refuse(in, key, "'never' or 'queue-length' when 'ack-mode' is 'no-ack'");
    return (int64_t)fields_count(in, key, 0);
}

static void read_overrides(struct shovel_settings *settings, struct fields *in)
{
    struct fields given = {fields_get(in, spelling(in, "dest-publish-properties")), in->err, in->failed};
    if (!given.object || (json_is_array(given.object) && json_array_size(given.object) == 0))
        return;
    definition_check_keys(&given, "content_type content_encoding headers delivery_mode priority correlation_id "
                                  "reply_to expiration message_id timestamp type user_id app_id cluster_id");
    settings->overrides = fields_properties(&given, &settings->space);
    in->failed = given.failed;
}

void shovel_settings_read(struct shovel_settings *settings, struct fields *in)
{
    *settings = (struct shovel_settings){.source.uris = RING_OF(struct uri), .destination.uris = RING_OF(struct uri)};
    check_protocol(in, "src-protocol");
    check_protocol(in, "dest-protocol");
    definition_check_keys(in, known_keys);
    read_end(&settings->source, in, END_KEYS("src"));
    read_end(&settings->destination, in, END_KEYS("dest"));
    if (!in->failed && !settings->source.queue.data && !settings->source.exchange.data)
        in->failed = !error_set(in->err, ERROR_INVALID, "give either 'src-queue' or 'src-exchange'");
    fields_table(in, "src-consumer-args", &settings->consumer_arguments);
    settings->prefetch = definition_read_prefetch(in, spelling(in, "src-prefetch-count"));
    settings->no_ack = definition_read_no_ack(in);
    settings->reconnect_delay = definition_read_reconnect_delay(in);
    settings->delete_after = read_delete_after(in, settings->no_ack);
    settings->adds_forward_headers = fields_boolean(in, spelling(in, "dest-add-forward-headers"), false);
    settings->adds_timestamp = fields_boolean(in, spelling(in, "dest-add-timestamp-header"), false);
    read_overrides(settings, in);
}

void shovel_settings_free(struct shovel_settings *settings)
{
    uris_free(&settings->source.uris);
    uris_free(&settings->destination.uris);
    buffer_free(&settings->source.queue_arguments);
    buffer_free(&settings->destination.queue_arguments);
    buffer_free(&settings->consumer_arguments);
    buffer_free(&settings->space);
}
