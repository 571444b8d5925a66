#include "mgmt/http/call.h"

#include "core/base/logger.h"
#include "core/base/percent.h"

enum { PART_SIZE = 64 * 1024, STALL_TIME = 1000 };

static void end_handler(struct api_call *call)
{
    request_cancel(&call->request);
    task_cancel(&call->job.task);
    list_remove(&call->in_stalled);
    if (call->release)
        call->release(call->state);
    free(call->state);
    json_decref(call->body);
    call->state = call->body = NULL;
    call->release = NULL;
}

static void destroy(void *user)
{
    struct api_call *call = user;
    end_handler(call);
    task_cancel(&call->permitted);
    vhost_search_free(&call->vhosts);
    client_close(&call->client);
    authentication_end(&call->login);
    for (size_t i = 0; i < call->copies.count; i++)
        bytes_free(RING_AT(&call->copies, struct bytes, i));
    ring_free(&call->copies);
    buffer_free(&call->output);
    buffer_free(&call->scratch);
    free(call);
}

/* A change that is under way still gets its answer: it may be the very deletion of the user. */
static void force_close(struct client *client, const struct error *reason)
{
    struct api_call *call = CONTAINER_OF(client, struct api_call, client);
    if (call->state && (broker_queue_host(call->broker)->stopping || broker_is_drained(call->broker)))
        api_reply_error(call, STATUS_UNAVAILABLE, "service_unavailable", "%s", reason->text);
    else if (call->state)
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "%s", reason->text);
    else
        client_close(client);
}

struct api_call *api_begin(struct mgmt *mgmt, struct http_request *http)
{
    struct api_call *call = xmalloc(sizeof *call);
    *call = (struct api_call){
        .broker = mgmt->broker,
        .http = http,
        .view.mgmt = mgmt,
        .client.force_close = force_close,
        .content_type = "application/json",
        .copies = RING_OF(struct bytes),
    };
    http->abandoned = destroy;
    http->user = call;
    return call;
}

void *api_attach(struct api_call *call, size_t size, void (*release)(void *state))
{
    call->release = release;
    return call->state = xcalloc(1, size);
}

struct bytes api_copy(struct api_call *call, struct bytes bytes)
{
    return RING_PUSH(&call->copies, struct bytes) = bytes_copy(bytes);
}

/* ---- The query ---- */

/* A broken escape is taken as it stands, since a regular expression may well be typed so. */
static struct bytes decode_form(struct api_call *call, struct bytes text)
{
    struct bytes copy = api_copy(call, text), decoded;
    uint8_t *data = (uint8_t *)copy.data;
    for (size_t i = 0; i < copy.size; i++)
        data[i] = data[i] == '+' ? ' ' : data[i];
    return percent_decode(copy, data, copy.size, &decoded) ? decoded : api_copy(call, text);
}

bool api_next_parameter(struct api_call *call, struct bytes *query, struct bytes *name, struct bytes *value)
{
    if (query->size == 0)
        return false;
    struct bytes member = bytes_take_word(query, '&');
    *name = bytes_take_word(&member, '=');
    *value = decode_form(call, member);
    return true;
}

struct bytes api_parameter(struct api_call *call, const char *name)
{
    for (struct bytes query = call->http->query; query.size;) {
        struct bytes member = bytes_take_word(&query, '&');
        if (bytes_equal(bytes_take_word(&member, '='), bytes_of(name)))
            return decode_form(call, member);
    }
    return (struct bytes){0};
}

bool api_parameter_is_true(struct api_call *call, const char *name)
{
    return bytes_equal(api_parameter(call, name), BYTES("true"));
}

/* ---- Answers ---- */

static void add_headers(struct api_call *call)
{
    if (call->has_sent)
        return;
    if (call->output.size)
        http_add_header(call->http, "Content-Type", call->content_type);
    http_add_header(call->http, "Cache-Control", "no-cache");
    http_add_header(call->http, "X-Content-Type-Options", "nosniff");
    call->has_sent = true;
}

static void finish(struct api_call *call, enum status status)
{
    if (call->changes_state && call->login.principal && status < STATUS_BAD_REQUEST)
        logger_info("user '%.*s' did %s %.*s from %.*s", BYTES_ARGS(call->view.user),
                    http_method_name(call->http->method), BYTES_ARGS(call->http->path),
                    BYTES_ARGS(call->login.principal->source));
    add_headers(call);
    http_reply(call->http, (int)status, buffer_bytes(&call->output));
    destroy(call);
}

void api_reply(struct api_call *call, enum status status, json_t *body)
{
    call->output.size = 0;
    call->content_type = "application/json";
    if (body)
        document_write(&call->output, body);
    json_decref(body);
    if (!call->has_sent) {
        finish(call, status);
        return;
    }
    http_abort(call->http);
    destroy(call);
}

void api_reply_error(struct api_call *call, enum status status, const char *kind, const char *format, ...)
{
    char reason[2 * sizeof call->request.err.text];
    FORMAT_ARGUMENTS(reason, format);
    api_reply(call, status, json_pack("{ss so}", "error", kind, "reason", document_text(bytes_of(reason))));
}

void api_reply_not_found(struct api_call *call)
{
    api_reply_error(call, STATUS_NOT_FOUND, "Object Not Found", "Not Found");
}

bool api_may_put(struct api_call *call, const char *kind, bool exists)
{
    return !exists || !http_header(call->http, "If-None-Match") ||
           error_set(&call->request.err, ERROR_EXISTS, "that %s exists already", kind);
}

/* The admission, which `permitted` still runs, checks that the client is there and starts the handler afresh. */
static void repeat_later(struct api_call *call)
{
    end_handler(call);
    call->request = (struct request){.actor = call->request.actor};
    call->scratch.size = 0;
    client_await_access(&call->client, &call->permitted);
}

void api_refuse(struct api_call *call)
{
    const struct error *err = &call->request.err;
    /* Inside a vhost, a conflict is a locked queue, which RabbitMQ reports as a bad request. */
    if (err->code == ERROR_PENDING)
        repeat_later(call);
    else if ((err->code == ERROR_CONFLICT || err->code == ERROR_EXISTS) && !call->client.vhost)
        api_reply_error(call, STATUS_PRECONDITION_FAILED, "precondition_failed", "%s", err->text);
    else if (err->code == ERROR_NOT_FOUND)
        api_reply_error(call, STATUS_NOT_FOUND, "not_found", "%s", err->text);
    else if (err->code == ERROR_DENIED)
        api_reply_error(call, STATUS_UNAUTHORIZED, "not_authorised", "%s", err->text);
    else if (err->code == ERROR_UNAVAILABLE)
        api_reply_error(call, STATUS_UNAVAILABLE, "service_unavailable", "%s", err->text);
    else if (err->code == ERROR_INTERNAL)
        api_reply_error(call, STATUS_INTERNAL_ERROR, "internal_server_error", "%s", err->text);
    else
        api_reply_error(call, STATUS_BAD_REQUEST, "bad_request", "%s", err->text);
}

static void on_done(struct task *task)
{
    struct api_call *call = CONTAINER_OF(task, struct api_call, request.done);
    if (request_failed(&call->request))
        api_refuse(call);
    else if (call->then)
        call->then(call);
    else
        api_reply(call, call->status, NULL);
}

void api_await(struct api_call *call, bool started, enum status status, api_handler *then)
{
    call->request.done.run = on_done;
    call->status = status;
    call->then = then;
    if (!started)
        api_refuse(call);
}

enum job_status api_end_output(struct api_call *call)
{
    finish(call, STATUS_OK);
    return JOB_FREED;
}

static enum job_status take_step(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    list_remove(&call->in_stalled);
    job->cost += view_step_cost(&call->view);
    enum job_status status = call->step(call);
    if (status != JOB_AGAIN || call->output.size < PART_SIZE)
        return status;
    add_headers(call);
    if (!http_send_part(call->http, buffer_bytes(&call->output), &job->task))
        return api_end_output(call);
    call->output.size = 0;
    call->stalled_at = job->loop->now;
    list_add(&call->view.mgmt->stalled, &call->in_stalled);
    return JOB_WAIT;
}

void api_shed_stalled(struct mgmt *mgmt)
{
    struct api_call *call = LIST_FIRST(&mgmt->stalled, struct api_call, in_stalled);
    if (!call || broker_loop(mgmt->broker)->now - call->stalled_at < STALL_TIME)
        return;
    logger_limited(LOGGER_WARNING,
                   "closing an HTTP connection: it does not read its answer, and others need the memory");
    http_abort(call->http);
    destroy(call);
}

void api_produce(struct api_call *call)
{
    static const struct job_type type = {take_step, 0, NULL};
    call->job = job_of(broker_loop(call->broker), &type);
    job_wake(&call->job);
}
