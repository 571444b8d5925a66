/* Calls the API without mgmt/http/http_server.c, because evhttp is not our parser. */
#include <netinet/in.h>

#include "core/base/logger.h"
#include "core/json/document.h"
#include "fuzz/conversation.h"

enum { TIMEOUT = 20000, PAUSE = 100 };

struct web_call {
    struct http_request request;
    struct loop *loop;
    const char *authorization;
    struct buffer answer;
    int status;
    bool is_json, is_over;
};

static struct web_call *call_of(struct http_request *request)
{
    struct web_call *call = CONTAINER_OF(request, struct web_call, request);
    cr_assert(!call->is_over, "a request is used after its answer");
    return call;
}

static const char *web_header(struct http_request *request, const char *name)
{
    return strcmp(name, "Authorization") == 0 ? call_of(request)->authorization : NULL;
}

static void web_add_header(struct http_request *request, const char *name, const char *value)
{
    cr_assert(!strpbrk(value, "\r\n"), "the header %s holds a line break", name);
    call_of(request)->is_json |= strcmp(value, "application/json") == 0;
}

static bool web_send_part(struct http_request *request, struct bytes part, struct task *drained)
{
    buffer_add(&call_of(request)->answer, part);
    loop_yield(call_of(request)->loop, drained);
    return true;
}

static void web_reply(struct http_request *request, int status, struct bytes body)
{
    struct web_call *call = call_of(request);
    buffer_add(&call->answer, body);
    call->status = status;
    call->is_over = true;
}

static void web_abort(struct http_request *request)
{
    call_of(request)->is_over = true;
}

static const struct http_transport transport = {web_header, web_add_header, web_reply, web_send_part, web_abort, NULL};

static enum http_method method_named(struct bytes name)
{
    for (enum http_method method = 0; method < HTTP_METHOD_COUNT; method++)
        if (bytes_equal(name, bytes_of(http_method_name(method))))
            return method;
    return HTTP_GET;
}

static void check_answer(const struct web_call *call)
{
    if (!call->status || !call->is_json)
        return;
    json_error_t err;
    json_t *json =
        json_loadb((const char *)call->answer.data, call->answer.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &err);
    cr_assert(json || json_error_code(&err) == json_error_null_byte_in_key, "the answer is no JSON: %s", err.text);
    json_decref(json);
}

int web_ask(struct conversation *conversation, bool as_administrator, struct bytes request, struct buffer *answer)
{
    struct bytes line = bytes_take_word(&request, '\n'), method = bytes_take_word(&line, ' ');
    struct bytes path = bytes_take_word(&line, '?');
    struct web_call call = {
        .request = {&transport, method_named(method), path, line, request,
                    .peer.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}},
        .loop = &conversation->node->loop,
        /* guest:guest and u:p. */
        .authorization = as_administrator ? "Basic Z3Vlc3Q6Z3Vlc3Q=" : "Basic dTpw",
    };
    (bytes_start_with(path, BYTES("/metrics")) ? mgmt_handle_metrics : mgmt_handle_api)(&conversation->mgmt,
                                                                                        &call.request);
    logger_set_level(LOGGER_NONE);
    for (unsigned waited = 0; !call.is_over && waited < TIMEOUT; waited += PAUSE)
        conversation->pass_time(conversation, waited ? PAUSE : 0);
    if (!call.is_over)
        call.request.abandoned(call.request.user);
    if (conversation->trusts_node)
        check_answer(&call);
    if (answer)
        buffer_add(answer, buffer_bytes(&call.answer));
    buffer_free(&call.answer);
    return call.status;
}
