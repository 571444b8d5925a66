#include "bridges/migration/old_broker.h"

enum { FETCH_TIME = 120000 /* Milliseconds. */, SENTENCES_MAX = 20 };
enum { HTTP_OK = 200, HTTP_BAD_REQUEST = 400, HTTP_UNAUTHORIZED = 401, HTTP_NOT_FOUND = 404 };

static const struct {
    const char *path;
    bool is_optional; /* It needs a plugin, or statistics. */
} resources[] = {
    [OLD_OVERVIEW] = {"overview", false},
    [OLD_QUEUES] = {"queues?columns=vhost,name,type,durable,auto_delete,exclusive,arguments,state,messages,"
                    "message_bytes,consumers,effective_policy_definition,messages_dlx",
                    false},
    [OLD_DEFINITIONS] = {"definitions", false},
    [OLD_NODES] = {"nodes?columns=name,enabled_plugins,os_pid", false},
    [OLD_CONNECTIONS] = {"connections?columns=name,user,protocol,auth_mechanism", false},
    [OLD_CHANNELS] = {"channels?columns=name,user,message_stats.publish", true},
    [OLD_EXCHANGES] = {"exchanges?columns=vhost,name,messages_delayed", true},
    [OLD_STREAM_PUBLISHERS] = {"stream/publishers", true},
};

/* ---- Reading its API ---- */

void old_broker_get(const struct old_broker *old, const char *path, struct http_fetch *fetch)
{
    const struct uri *url = &old->url;
    struct bytes base = url->shown;
    /* People paste the address of the console or of the API. */
    base = bytes_take_word(&base, '#');
    while (base.data[base.size - 1] == '/')
        base.size--;
    if (url->vhost.size && bytes_equal(bytes_skip(base, base.size - strlen("/api")), BYTES("/api")))
        base.size -= strlen("/api");
    char *whole = xformat("%.*s/api/%s", BYTES_ARGS(base), path);
    struct fetch_options options = {whole,
                                    (const char *)url->user.data,
                                    (const char *)url->password.data,
                                    &url->tls,
                                    FETCH_TIME,
                                    DOCUMENT_SIZE_MAX};
    http_client_get(old->bridges->host->http, fetch, &options);
    free(whole);
}

static enum old_resource first_wanted(const struct old_broker *old)
{
    return (enum old_resource)__builtin_ctz(old->wanted);
}

static json_t *parse_answer(const struct old_broker *old, enum old_resource resource, struct error *err)
{
    const struct http_fetch *fetch = &old->fetch;
    bool wants_object = resource == OLD_OVERVIEW || resource == OLD_DEFINITIONS;
    if (fetch->status == 0) {
        *err = fetch->err;
    } else if (fetch->status == HTTP_UNAUTHORIZED) {
        error_format(err, ERROR_INVALID, "the login is refused, or lacks the administrator tag");
    } else if ((fetch->status == HTTP_BAD_REQUEST || fetch->status == HTTP_NOT_FOUND) &&
               resources[resource].is_optional) {
        return json_array();
    } else {
        json_t *answer = fetch->status == HTTP_OK ? document_parse(buffer_bytes(&fetch->body), err) : NULL;
        if (wants_object ? json_is_object(answer) : json_is_array(answer))
            return answer;
        json_decref(answer);
        error_format(err, ERROR_INVALID, "its answer, with the status %d, is not that of a management API",
                     fetch->status);
    }
    return NULL;
}

static void on_fetched(struct task *task)
{
    struct old_broker *old = CONTAINER_OF(task, struct old_broker, fetch.done);
    enum old_resource resource = first_wanted(old);
    struct error cause, err;
    json_t *answer = parse_answer(old, resource, &cause);
    http_fetch_end(&old->fetch);
    if (answer) {
        json_decref(old->answers[resource]);
        old->answers[resource] = answer;
    } else {
        const char *path = resources[resource].path;
        error_format(&err, ERROR_INVALID, "cannot read the %.*s of %.*s: %s", (int)strcspn(path, "?"), path,
                     BYTES_ARGS(old->url.shown), cause.text);
    }
    old->wanted = answer ? old->wanted & ~OLD_BIT(resource) : 0;
    if (old->wanted)
        old_broker_get(old, resources[first_wanted(old)].path, &old->fetch);
    else
        request_slot_complete(&old->caller, broker_loop(old->bridges->broker), answer ? NULL : &err);
}

void old_broker_read(struct old_broker *old, unsigned wanted, struct request *request)
{
    old->wanted = wanted;
    request_slot_put(&old->caller, request);
    old_broker_get(old, resources[first_wanted(old)].path, &old->fetch);
}

/* ---- Its other ports ---- */

static const struct {
    const char *listener, *tls_listener, *scheme, *tls_scheme, *url_key, *port_key;
} protocols[] = {
    [URI_AMQP] = {"amqp", "amqp/ssl", "amqp", "amqps", "amqp_url", "amqp_port"},
    [URI_STREAM] = {"stream", "stream/ssl", "rabbitmq-stream", "rabbitmq-stream+tls", "stream_url", "stream_port"},
};

/* The node that has answered is the one behind the URL's host. */
static uint64_t find_port(const struct old_broker *old, const char *protocol)
{
    const json_t *overview = old->answers[OLD_OVERVIEW], *listeners = json_object_get(overview, "listeners");
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);
        if (bytes_equal(old_text(listener, "protocol"), bytes_of(protocol)) &&
            bytes_equal(old_text(listener, "node"), old_text(overview, "node")))
            return old_count(listener, "port");
    }
    return 0;
}

/* A login that was given for TLS is never sent in plain text, unless the operator names such an address. */
static bool discover(const struct old_broker *old, enum uri_protocol protocol, struct buffer *text, struct error *err)
{
    struct fields in = fields_of(old->settings, err);
    uint64_t plain = find_port(old, protocols[protocol].listener),
             tls = find_port(old, protocols[protocol].tls_listener);
    bool is_tls = old->url.is_tls || (tls && !plain);
    uint64_t port = fields_count(&in, protocols[protocol].port_key, (int64_t)(is_tls ? tls : plain));
    if (port == 0)
        return error_set(err, ERROR_NOT_FOUND, "the old broker has no %s listener; enable one, or give %s",
                         is_tls ? protocols[protocol].tls_listener : protocols[protocol].listener,
                         protocols[protocol].url_key);
    struct bytes options = old_text(old->settings, "url");
    bytes_take_word(&options, '?');
    bool is_ipv6 = memchr(old->url.host.data, ':', old->url.host.size);
    buffer_format(text, "%s://%s%.*s%s:%u?%.*s", is_tls ? protocols[protocol].tls_scheme : protocols[protocol].scheme,
                  is_ipv6 ? "[" : "", BYTES_ARGS(old->url.host), is_ipv6 ? "]" : "", (unsigned)port,
                  BYTES_ARGS(options));
    return true;
}

bool old_broker_add_uri(const struct old_broker *old, enum uri_protocol protocol, struct bytes vhost, struct ring *uris,
                        struct error *err)
{
    struct buffer text = {0};
    struct uri uri = {0};
    buffer_add(&text, old_text(old->settings, protocols[protocol].url_key));
    bool ok = (text.size || discover(old, protocol, &text, err)) && uri_parse(&uri, buffer_bytes(&text), err);
    buffer_free(&text);
    if (!ok) {
        uri_free(&uri);
        return false;
    }
    if (!uri.user.data) {
        uri.user = bytes_copy(old->url.user);
        uri.password = bytes_copy(old->url.password);
    }
    bytes_free(uri.vhost);
    uri.vhost = bytes_copy(vhost);
    RING_PUSH(uris, struct uri) = uri;
    return true;
}

/* ---- What it has ---- */

static bool is_named(const struct old_broker *old, const json_t *queue)
{
    const json_t *names = json_object_get(old->settings, "queues");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (json_equal(json_array_get(names, i), json_object_get(queue, "name")))
            return true;
    return false;
}

const char *old_queue_why_left(const struct old_broker *old, const json_t *queue)
{
    if (json_is_true(json_object_get(queue, "exclusive")))
        return "it is exclusive, so only its own client can read it";
    if (!json_is_true(json_object_get(queue, "durable")))
        return "it is not durable";
    if (is_named(old, queue))
        return NULL;
    if (json_is_true(json_object_get(queue, "auto_delete")))
        return "it is auto-delete, so it would go when the draining ends";
    if (json_is_true(document_find(queue, BYTES("arguments.x-single-active-consumer"))))
        return "it has a single active consumer, whose place the draining could take";
    return NULL;
}

/* The old broker counts publishes only for channels and for the stream protocol. */
static bool hides_publishers(const json_t *connection)
{
    struct bytes protocol = old_text(connection, "protocol");
    return protocol.size && !memmem(protocol.data, protocol.size, "0-9", strlen("0-9")) &&
           !bytes_equal_any_case(protocol, "stream");
}

static void add_sentence(json_t *sentences, const char *lead, const json_t *row, const char *rest)
{
    if (json_array_size(sentences) < SENTENCES_MAX)
        json_array_append_new(sentences, json_sprintf("%s '%.*s' %s", lead, BYTES_ARGS(old_text(row, "name")), rest));
}

void old_broker_list_publishers(const struct old_broker *old, json_t *sentences)
{
    json_t *row;
    size_t i;
    json_array_foreach (old->answers[OLD_CHANNELS], i, row)
        if (old_count(row, "message_stats.publish"))
            add_sentence(sentences, "channel", row, "has published, and is still open");
    json_array_foreach (old->answers[OLD_STREAM_PUBLISHERS], i, row)
        add_sentence(sentences, "stream", json_object_get(row, "queue"), "still has a publisher");
    json_array_foreach (old->answers[OLD_CONNECTIONS], i, row)
        if (hides_publishers(row))
            add_sentence(sentences, "connection", row, "uses a protocol whose publishers cannot be told apart");
    json_array_foreach (old->answers[OLD_EXCHANGES], i, row)
        if (old_count(row, "messages_delayed"))
            add_sentence(sentences, "exchange", row, "still delays messages");
}

/* ---- Opening ---- */

static void check_override(struct fields *in, enum uri_protocol protocol)
{
    struct ring uris = RING_OF(struct uri);
    const char *key = protocols[protocol].url_key;
    if (fields_string(in, key, "").size)
        uris_read(in, key, protocol, &uris);
    if (uris.count && !in->failed && uri_is_local(ring_first(&uris)))
        fields_refuse(in, key, "a URI with a host");
    if (fields_count(in, protocols[protocol].port_key, 0) > UINT16_MAX)
        fields_refuse(in, protocols[protocol].port_key, "a port");
    uris_free(&uris);
}

void old_broker_open(struct old_broker *old, struct bridges *bridges, struct fields *in)
{
    *old = (struct old_broker){bridges, json_incref((json_t *)in->object), .fetch.done.run = on_fetched};
    struct ring urls = RING_OF(struct uri);
    definition_check_keys(in, "url amqp_url amqp_port stream_url stream_port queues skip_unsupported");
    fields_string(in, "url", FIELD_REQUIRED);
    uris_read(in, "url", URI_HTTP, &urls);
    if (urls.count)
        old->url = RING_AT(&urls, struct uri, 0);
    ring_free(&urls);
    if (!in->failed && (old->url.host.size == 0 || old->url.user.size == 0))
        fields_refuse(in, "url", "like http://USER:PASSWORD@HOST:15672");
    check_override(in, URI_AMQP);
    check_override(in, URI_STREAM);
    if (fields_get(in, "queues") && !json_is_array(fields_get(in, "queues")))
        fields_refuse(in, "queues", "a list of names");
    fields_boolean(in, "skip_unsupported", false);
}

void old_broker_close(struct old_broker *old)
{
    http_fetch_end(&old->fetch);
    request_slot_take(&old->caller);
    for (size_t i = 0; i < OLD_RESOURCE_COUNT; i++)
        json_decref(old->answers[i]);
    json_decref(old->settings);
    uri_free(&old->url);
}
