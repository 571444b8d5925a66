#include "process/web.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <openssl/ssl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/json/base64.h"
#include "mgmt/http/http_server.h"
#include "support/literals.h"

const char *text_printf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    cr_assert_geq(size, 0);
    return (const char *)literal_keep(&(struct buffer){(uint8_t *)text, (size_t)size, (size_t)size}).data;
}

const char *text_take(struct buffer *buffer)
{
    buffer_add_u8(buffer, 0);
    return (const char *)literal_keep(buffer).data;
}

static const char *replace(const char *text, char old, char new)
{
    char *copy = (char *)text_printf("%s", text);
    for (char *at = copy; (at = strchr(at, old));)
        *at = new;
    return copy;
}

const char *with_double_quotes(const char *text)
{
    return replace(text, '\'', '"');
}

const char *write_file(const struct program *program, const char *name, const char *text)
{
    const char *path = program_path(program, name);
    FILE *file = fopen(path, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

static void on_answer(struct evhttp_request *request, void *argument)
{
    struct web_answer *answer = argument;
    struct evbuffer *body = request ? evhttp_request_get_input_buffer(request) : NULL;
    struct bytes text = body ? (struct bytes){evbuffer_pullup(body, -1), evbuffer_get_length(body)} : BYTES("");
    *answer = (struct web_answer){request ? evhttp_request_get_response_code(request) : 0,
                                  text_printf("%.*s", BYTES_ARGS(text))};
}

static enum evhttp_cmd_type type_of(struct bytes method)
{
    static const enum evhttp_cmd_type types[] = {[HTTP_GET] = EVHTTP_REQ_GET,
                                                 [HTTP_PUT] = EVHTTP_REQ_PUT,
                                                 [HTTP_POST] = EVHTTP_REQ_POST,
                                                 [HTTP_PATCH] = EVHTTP_REQ_PATCH,
                                                 [HTTP_DELETE] = EVHTTP_REQ_DELETE};
    for (enum http_method i = 0; i < LENGTH(types); i++)
        if (bytes_equal(method, bytes_of(http_method_name(i))))
            return types[i];
    return EVHTTP_REQ_HEAD;
}

static struct evhttp_request *compose(struct web_request wanted, struct web_answer *answer)
{
    struct evhttp_request *request = evhttp_request_new(on_answer, answer);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    json_t *login = base64_to_json("Basic ", bytes_of(wanted.login ? wanted.login : "guest:guest"));
    if (!wanted.login || *wanted.login)
        evhttp_add_header(headers, "Authorization", json_string_value(login));
    json_decref(login);
    evhttp_add_header(headers, "Content-Type", wanted.content_type ? wanted.content_type : "application/json");
    const char *body = !wanted.body ? "" : wanted.verbatim ? wanted.body : with_double_quotes(wanted.body);
    evhttp_add_header(headers, "Content-Length", text_printf("%zu", strlen(body)));
    evbuffer_add(evhttp_request_get_output_buffer(request), body, strlen(body));
    return request;
}

struct web_answer web_send(struct program *program, struct web_request request)
{
    struct event_base *base = event_base_new();
    SSL_CTX *tls = request.tls ? SSL_CTX_new(TLS_client_method()) : NULL;
    struct bufferevent *stream =
        tls ? bufferevent_openssl_socket_new(base, -1, SSL_new(tls), BUFFEREVENT_SSL_CONNECTING, BEV_OPT_CLOSE_ON_FREE)
            : NULL;
    struct evhttp_connection *connection = evhttp_connection_base_bufferevent_new(
        base, NULL, stream, "127.0.0.1", (uint16_t)program_port(program, request.port ? request.port : "HTTP"));
    struct web_answer answer = {0};
    struct bytes path = bytes_of(request.line), method = bytes_take_word(&path, ' ');
    evhttp_make_request(connection, compose(request, &answer), type_of(method), (const char *)path.data);
    while (!answer.text)
        event_base_loop(base, EVLOOP_ONCE);
    evhttp_connection_free(connection);
    event_base_free(base);
    SSL_CTX_free(tls);
    cr_assert_neq(answer.status, 0, "no answer to %s", request.line);
    if (!request.verbatim)
        answer.text = replace(answer.text, '"', '\'');
    return answer;
}

const char *web_expect(struct program *program, int status, const char *line, const char *body)
{
    const char *path = strchr(line, ' ') + 1;
    struct web_answer answer = WEB(program, text_printf("%.*s/api/%s", (int)(path - line), line, path), body);
    cr_assert_eq(answer.status, status, "%s: %d %s", line, answer.status, answer.text);
    return answer.text;
}

int web_dial(struct program *program, const char *text)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)program_port(program, "HTTP")),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(descriptor, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(write(descriptor, text, strlen(text)), (ssize_t)strlen(text));
    return descriptor;
}

const char *shell_expect(const struct program *program, int code, const char *line)
{
    FILE *output = popen(
        text_printf(
            "cd '%s'; ctl() { '%s' --data-dir '%s' \"$@\"; }; leveret() { '%s' \"$@\"; }; { %s; } 2>&1 </dev/null",
            program->directory, LEVERETCTL_PROGRAM, program->data_directory, LEVERET_PROGRAM, line),
        "re");
    cr_assert_not_null(output);
    struct buffer text = {0};
    for (size_t got = 1; got > 0; text.size += got)
        got = fread(buffer_reserve(&text, KIB), 1, KIB, output);
    const char *printed = text_take(&text);
    int status = pclose(output);
    cr_assert(status == W_EXITCODE(code, 0) && !strstr(printed, "Sanitizer"), "%s: wait status %#x\n%s", line, status,
              printed);
    return printed;
}
