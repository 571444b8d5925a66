#include "auth/http_backend.h"

#include <ctype.h>

#include "auth/setting_reader.h"
#include "core/base/percent.h"
#include "core/http/http_client.h"

enum { ANSWER_SIZE_MAX = 4 * KIB, STATUS_OK = 200, STATUS_CREATED = 201 };
enum { DEFAULT_TIMEOUT = 15000, TIMEOUT_MAX = 600000 }; /* Milliseconds. */
enum http_path { PATH_USER, PATH_VHOST, PATH_RESOURCE, PATH_TOPIC, PATH_COUNT };

static const char *const path_keys[PATH_COUNT] = {"user_path", "vhost_path", "resource_path", "topic_path"};

struct http_backend {
    struct auth_backend base;
    struct http_client *client;
    const char *urls[PATH_COUNT];
    bool posts;
    uint64_t request_timeout, connection_timeout;
    struct tls_options tls;
    struct list exchanges;
};

struct http_exchange {
    struct http_fetch fetch;
    struct auth_call *call;
    struct list link;
};

static enum http_path path_of(const struct auth_call *call)
{
    if (call->is_login)
        return PATH_USER;
    if (call->question.subject == ACCESS_TO_VHOST)
        return PATH_VHOST;
    return call->question.subject == ACCESS_TO_TOPIC ? PATH_TOPIC : PATH_RESOURCE;
}

/* ---- Questions ---- */

static void add_field(struct buffer *form, const char *name, struct bytes value)
{
    buffer_format(form, "%s%s=", form->size ? "&" : "", name);
    buffer_commit(form, percent_encode(buffer_reserve(form, value.size * PERCENT_ESCAPE_SIZE), value));
}

static void add_unless_empty(struct buffer *form, const char *name, struct bytes value)
{
    if (value.size)
        add_field(form, name, value);
}

static void add_login(struct buffer *form, const struct login_question *login)
{
    add_field(form, "username", login->name);
    /* A service may take the lack of this field to mean that the name is proven. */
    if (!login->is_proven || login->password.size)
        add_field(form, "password", login->password);
    add_unless_empty(form, "vhost", login->vhost);
    add_unless_empty(form, "client_id", login->client_id);
}

static void add_question(struct buffer *form, const struct user_identity *user, const struct access_question *question)
{
    add_field(form, "username", user->name);
    add_field(form, "vhost", question->vhost);
    if (question->subject == ACCESS_TO_VHOST) {
        add_field(form, "ip", question->host);
    } else {
        add_field(form, "resource", bytes_of(access_subject_name(question->subject)));
        add_field(form, "name", question->name);
        add_field(form, "permission", bytes_of(access_name(question->access)));
    }
    add_field(form, "tags", user->tags);
    if (question->subject != ACCESS_TO_TOPIC) {
        add_unless_empty(form, "client_id", question->client_id);
        return;
    }
    add_field(form, "routing_key", question->routing_key);
    add_field(form, "variable_map.username", user->name);
    add_field(form, "variable_map.vhost", question->vhost);
    add_unless_empty(form, "variable_map.client_id", question->client_id);
}

/* ---- Answers ---- */

/* Empty at the end. */
static struct bytes next_word(struct bytes *rest)
{
    while (rest->size && isspace(*rest->data))
        *rest = bytes_skip(*rest, 1);
    struct bytes word = {rest->data, 0};
    while (word.size < rest->size && !isspace(word.data[word.size]))
        word.size++;
    *rest = bytes_skip(*rest, word.size);
    return word;
}

static bool is_text(struct bytes body)
{
    for (size_t i = 0; i < body.size; i++)
        if (iscntrl(body.data[i]) && !isspace(body.data[i]))
            return false;
    return bytes_utf8_prefix(body) == body.size;
}

enum verdict http_backend_read_answer(struct auth_call *call, int status, struct bytes body, struct error *cause)
{
    const char *key = path_keys[path_of(call)];
    if (status != STATUS_OK && status != STATUS_CREATED) {
        error_format(cause, ERROR_UNAVAILABLE, "%s has answered with status %d", key, status);
        return VERDICT_FAILED;
    }
    if (bytes_start_with(body, BYTES("\xEF\xBB\xBF")))
        body = bytes_skip(body, 3);
    struct bytes first = next_word(&body);
    if (bytes_equal_any_case(first, "deny")) {
        error_format(cause, ERROR_DENIED, "the service has answered deny");
        return VERDICT_DENIED;
    }
    if (!bytes_equal_any_case(first, "allow") || !is_text(body) || (!call->is_login && next_word(&body).size)) {
        error_format(cause, ERROR_UNAVAILABLE, "%s has answered neither allow nor deny", key);
        return VERDICT_FAILED;
    }
    struct buffer tags = {0};
    for (struct bytes tag; (tag = next_word(&body)).size;)
        buffer_format(&tags, "%s%.*s", tags.size ? " " : "", BYTES_ARGS(tag));
    if (call->is_login)
        call->identity = (struct user_identity){bytes_copy(call->login.name), .tags = bytes_copy(buffer_bytes(&tags))};
    buffer_free(&tags);
    return VERDICT_ALLOWED;
}

/* ---- Calls ---- */

static void finish(struct http_exchange *exchange, enum verdict verdict, const char *cause)
{
    auth_call_finish(exchange->call, verdict, cause);
    http_fetch_end(&exchange->fetch);
    list_remove(&exchange->link);
    free(exchange);
}

static void on_fetched(struct task *task)
{
    struct http_exchange *exchange = CONTAINER_OF(task, struct http_exchange, fetch.done);
    const struct http_fetch *fetch = &exchange->fetch;
    struct error cause = {0};
    enum verdict verdict = VERDICT_FAILED;
    if (fetch->status)
        verdict = http_backend_read_answer(exchange->call, fetch->status, buffer_bytes(&fetch->body), &cause);
    else
        error_format(&cause, ERROR_UNAVAILABLE, "%s: %s", path_keys[path_of(exchange->call)], fetch->err.text);
    finish(exchange, verdict, cause.text);
}

static void start(struct auth_backend *base, struct auth_call *call)
{
    struct http_backend *backend = CONTAINER_OF(base, struct http_backend, base);
    const char *url = backend->urls[path_of(call)];
    if (!url) {
        struct error cause;
        error_format(&cause, ERROR_UNAVAILABLE, "auth_http.%s is not set", path_keys[path_of(call)]);
        auth_call_finish(call, VERDICT_FAILED, cause.text);
        return;
    }
    struct buffer form = {0};
    if (call->is_login)
        add_login(&form, &call->login);
    else
        add_question(&form, &call->identity, &call->question);
    buffer_add_u8(&form, 0);
    const char *fields = (const char *)form.data;
    char *target = backend->posts ? xstrdup(url) : xformat("%s%c%s", url, strchr(url, '?') ? '&' : '?', fields);
    struct http_exchange *exchange = xmalloc(sizeof *exchange);
    *exchange = (struct http_exchange){.fetch.done.run = on_fetched, .call = call};
    list_add(&backend->exchanges, &exchange->link);
    http_client_send(backend->client, &exchange->fetch,
                     &(struct fetch_options){target, .tls = &backend->tls, .timeout = backend->request_timeout,
                                             .size_max = ANSWER_SIZE_MAX},
                     &(struct transfer_options){.form = backend->posts ? fields : NULL,
                                                .connect_time = backend->connection_timeout});
    free(target);
    buffer_free(&form);
}

static void close_backend(struct auth_backend *base)
{
    struct http_backend *backend = CONTAINER_OF(base, struct http_backend, base);
    LIST_EACH (exchange, &backend->exchanges, struct http_exchange, link)
        finish(exchange, VERDICT_DENIED, "the broker is stopping");
    http_client_close(backend->client);
    free(backend);
}

static bool read_settings(struct http_backend *backend, const struct ring *settings, struct error *err)
{
    struct setting_reader reader = setting_reader_of("auth_http", settings, err);
    for (enum http_path path = 0; path < PATH_COUNT; path++) {
        const char *url = backend->urls[path] = setting_text(&reader, path_keys[path]);
        if (url ? !http_client_takes_url(url) : path == PATH_USER)
            setting_refuse(&reader, path_keys[path], "expected a URL that begins with http:// or https://");
    }
    backend->posts = setting_word(&reader, "http_method", "get post");
    backend->request_timeout = setting_number(&reader, "request_timeout", DEFAULT_TIMEOUT, 1, TIMEOUT_MAX);
    backend->connection_timeout = setting_number(&reader, "connection_timeout", DEFAULT_TIMEOUT, 1, TIMEOUT_MAX);
    backend->tls = setting_client_tls(&reader);
    if (!setting_reader_finish(&reader))
        return false;
    /* libcurl reads the files for each connection. This shows at the start that it can. */
    struct tls_context trial;
    bool ok = tls_context_open_client(&trial, &backend->tls, "localhost", err);
    tls_context_close(&trial);
    return ok || error_set(err, err->code, "auth_http.ssl_options: %s", err->text);
}

struct auth_backend *http_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err)
{
    static const struct auth_backend_ops ops = {"http", start, .close = close_backend, .has_no_authz_tags = true};
    struct http_backend *backend = xmalloc(sizeof *backend);
    *backend = (struct http_backend){.base = {&ops, .loop = &reactor->loop}, .client = http_client_open(reactor)};
    list_init(&backend->exchanges);
    if (read_settings(backend, settings, err))
        return &backend->base;
    close_backend(&backend->base);
    return NULL;
}
