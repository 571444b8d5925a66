#include "harness/http.h"

#include <amqp_tcp_socket.h>
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static const char *own_name, *credentials;
static json_t *kept;

static const char *own_credentials(void)
{
    return text_format("%s:%s", broker_user(), broker_password());
}

static json_t *keep(json_t *value)
{
    json_array_append_new(kept, value);
    return value;
}

static const char *expand(const char *text)
{
    const char *mark = strchr(text, '$');
    return mark ? text_format("%.*s%s%s", (int)(mark - text), text, own_name, expand(mark + 1)) : text;
}

static const char *base64(const char *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = strlen(text), count = (size + 2) / 3 * 4;
    char *out = scratch_alloc(count + 1);
    for (size_t i = 0; i < count; i++) {
        size_t at = 6 * i / 8;
        unsigned pair = at < size ? (unsigned)(uint8_t)text[at] << 8 | (uint8_t)text[at + 1] : 0;
        out[i] = (char)(at < size ? digits[pair >> (10 - 6 * i % 8) & 63] : '=');
    }
    return out;
}

/* ---- Requests ---- */

/* With HTTP/1.0, the answer is all that comes until the broker hangs up. */
static const char *exchange(const char *request)
{
    int port = (int)strtol(environment_get("CONFORMANCE_HTTP_PORT", "0"), NULL, 10);
    int descriptor = amqp_open_socket(environment_get("CONFORMANCE_HOST", "127.0.0.1"), port);
    CHECK(descriptor >= 0);
    CHECK(fcntl(descriptor, F_SETFL, 0) == 0);
    CHECK_EQUAL(send(descriptor, request, strlen(request), MSG_NOSIGNAL), strlen(request));
    char *text = NULL;
    size_t capacity = 0;
    FILE *stream = fdopen(descriptor, "r");
    const char *answer = getdelim(&text, &capacity, '\0', stream) > 0 ? text_format("%s", text) : "";
    free(text);
    fclose(stream);
    return answer;
}

static struct response perform(const char *request, const char *body)
{
    request = expand(request);
    body = body ? control_json(expand(body)) : "";
    int method_size = (int)strcspn(request, " ");
    const char *login = credentials ? text_format("Authorization: Basic %s\r\n", base64(credentials)) : "";
    const char *answer =
        exchange(text_format("%.*s /api/%s HTTP/1.0\r\nHost: localhost\r\n%sContent-Type: application/json\r\n"
                             "Content-Length: %zu\r\n\r\n%s",
                             method_size, request, request + method_size + 1, login, strlen(body), body));
    const char *gap = strstr(answer, "\r\n\r\n");
    if (!gap)
        check_fail("%s: no answer", request);
    return (struct response){(int)strtol(answer + strlen("HTTP/1.0"), NULL, 10),
                             text_format("%.*s", (int)(gap + 2 - answer), answer),
                             keep(json_loads(gap + 4, JSON_DECODE_ANY, NULL))};
}

static const char *show(const json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    const char *copy = text_format("%.3000s", text ? text : "(no JSON)");
    free(text);
    return copy;
}

struct response http_call(const char *request, const char *body, int status)
{
    struct response response = perform(request, body);
    if (response.status != status)
        check_fail("%s: expected %d, got %d: %s", request, status, response.status, show(response.body));
    return response;
}

/* ---- Patterns ---- */

static bool is_of_type(const json_t *value, const char *type)
{
    const struct {
        const char *type;
        bool holds;
    } tests[] = {
        {"<int>", json_is_integer(value)},   {"<number>", json_is_number(value)},
        {"<string>", json_is_string(value)}, {"<bool>", json_is_boolean(value)},
        {"<object>", json_is_object(value)}, {"<array>", json_is_array(value)},
        {"<absent>", value == NULL},         {"<rate>", json_is_number(json_object_get(value, "rate"))},
    };
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
        if (strcmp(type, tests[i].type) == 0)
            return tests[i].holds;
    check_fail("%s is no type", type);
}

static bool matches(const json_t *value, json_t *pattern)
{
    if (json_is_string(pattern) && json_string_value(pattern)[0] == '<')
        return is_of_type(value, json_string_value(pattern));
    if (!json_is_object(pattern) && !json_is_array(pattern))
        return json_equal(value, pattern);
    bool same =
        value && json_typeof(value) == json_typeof(pattern) && json_array_size(value) == json_array_size(pattern);
    for (size_t i = 0; same && i < json_array_size(pattern); i++)
        same = matches(json_array_get(value, i), json_array_get(pattern, i));
    for (void *at = json_object_iter(pattern); same && at; at = json_object_iter_next(pattern, at))
        same = matches(json_object_get(value, json_object_iter_key(at)), json_object_iter_value(at));
    return same;
}

static json_t *parse(const char *pattern)
{
    json_t *parsed = keep(json_loads(control_json(expand(pattern)), JSON_DECODE_ANY, NULL));
    if (!parsed)
        check_fail("the pattern is no JSON: %s", pattern);
    return parsed;
}

void http_expect(const char *request, const char *body, int status, const char *pattern)
{
    json_t *answer = http_call(request, body, status).body;
    if (!matches(answer, parse(pattern)))
        check_fail("%s: expected %s, got %s", request, pattern, show(answer));
}

void http_refused(const char *request, const char *body, int status, const char *kind)
{
    http_expect(request, body, status, text_format("{'error': '%s'}", kind));
}

static json_t *await(const char *path, const char *pattern, bool in_rows)
{
    json_t *parsed = parse(pattern);
    for (int64_t since = clock_ms();;) {
        struct response response = perform(text_format("GET %s", path), NULL);
        size_t count = response.status != 200 ? 0 : in_rows ? json_array_size(response.body) : 1;
        for (size_t i = 0; i < count; i++) {
            json_t *candidate = in_rows ? json_array_get(response.body, i) : response.body;
            if (matches(candidate, parsed))
                return candidate;
        }
        clock_sleep_ms(100);
        check_pause(path, response.status, text_format("%s in %s", pattern, show(response.body)), since);
    }
}

json_t *http_await(const char *path, const char *pattern)
{
    return await(path, pattern, false);
}

json_t *http_await_row(const char *path, const char *pattern)
{
    return await(path, pattern, true);
}

void http_await_status(const char *path, int status)
{
    EVENTUALLY(perform(text_format("GET %s", path), NULL).status == status);
}

const char *http_segment(const json_t *row, const char *key)
{
    const char *text = json_string_value(json_object_get(row, key)), *segment = "";
    CHECK(text != NULL);
    for (; *text; text++)
        segment = isalnum((uint8_t)*text) ? text_format("%s%c", segment, *text)
                                          : text_format("%s%%%02X", segment, (uint8_t)*text);
    return segment;
}

/* ---- Cases ---- */

void http_use_credentials(const char *user_and_password)
{
    credentials = user_and_password ? expand(user_and_password) : NULL;
}

void http_become(const char *tags)
{
    credentials = own_credentials();
    if (!tags)
        return;
    http_call("PUT users/$", text_format("{'password': 'secret', 'tags': '%s'}", tags), 204);
    http_use_credentials("$:secret");
}

struct channel *http_case_begin(void)
{
    if (!environment_get("CONFORMANCE_HTTP_PORT", NULL))
        cr_skip_test("CONFORMANCE_HTTP_PORT is not set");
    kept = json_array();
    own_name = text_unique();
    http_become(NULL);
    http_call("PUT vhosts/$", NULL, 201);
    http_call("PUT users/$", "{'password': 'secret', 'tags': ''}", 201);
    struct login login = broker_login();
    login.vhost = own_name;
    return channel_open(connection_open_as(login));
}

void http_case_end(void)
{
    connection_release_all();
    if (own_name) {
        http_become(NULL);
        perform("DELETE vhosts/$/deletion/protection", NULL);
        perform("DELETE vhosts/$", NULL);
        perform("DELETE users/$", NULL);
    }
    json_decref(kept);
    case_end();
}
