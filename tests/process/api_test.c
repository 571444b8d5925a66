/* What the conformance suite cannot ask of any broker: rights, HTTP's own corners, TLS and the metrics. */
#include <criterion/criterion.h>
#include <sys/socket.h>
#include <unistd.h>

#include "process/issuer.h"
#include "process/peer.h"
#include "process/web.h"
#include "support/captured_log.h"

#define AS_GUEST " HTTP/1.1\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"

static struct program program;

static void set_up(void)
{
    program_init(&program);
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(api, .init = set_up, .fini = tear_down);

static const char *expect(int status, const char *line, const char *body)
{
    return web_expect(&program, status, line, body);
}

/* ---- Rights ---- */

Test(api, a_policymaker_cannot_reach_limits_or_operator_policies_as_parameters)
{
    program_start(&program);
    expect(201, "PUT users/p", "{'password': 'p', 'tags': 'policymaker'}");
    expect(201, "PUT permissions/%2F/p", "{'configure': '', 'write': '', 'read': ''}");
    expect(204, "PUT vhost-limits/%2F/max-queues", "{'value': 1}");
    cr_assert_eq(WEB(&program, "DELETE /api/parameters/vhost-limits/%2F/limits", NULL, "p:p").status, 401);
    cr_assert_eq(WEB(&program, "PUT /api/parameters/operator_policy/%2F/o", "{'value': {}}", "p:p").status, 401);
    cr_assert_eq(WEB(&program, "PUT /api/parameters/other/%2F/s", "{'value': {}}", "p:p").status, 201);
    cr_assert_str_eq(expect(200, "GET parameters/other?columns=name,state", NULL), "[{'name':'s','state':'inactive'}]");
}

Test(api, a_user_can_delete_themselves)
{
    program_start(&program);
    expect(204, "DELETE users/guest", NULL);
    expect(401, "GET whoami", NULL);
}

Test(api, a_user_that_is_replaced_without_a_password_loses_the_old_one)
{
    static const struct {
        const char *line, *body;
        int status_of_login;
    } cases[] = {
        {"PATCH users/u", "{'tags': 'management'}", 200},
        {"PUT users/u", "{'tags': 'management'}", 401},
        {"POST definitions", "{'users': [{'name': 'u', 'tags': 'management'}]}", 401},
    };
    program_start(&program);
    expect(201, "PUT users/u", "{'tags': ''}");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        expect(204, "PUT users/u", "{'password': 'p', 'tags': 'management'}");
        expect(204, cases[i].line, cases[i].body);
        cr_assert_eq(WEB(&program, "GET /api/whoami", NULL, "u:p").status, cases[i].status_of_login);
    }
}

/* ---- Bad input ---- */

Test(api, a_bad_request_is_told_its_cause)
{
    program_configure(&program, "management.http.max_body_size = 10kB");
    program_start(&program);
    assert_contains(expect(400, "PUT queues/%2F/q", "{\n'durable': tru}"), "at line 2");
    assert_contains(expect(400, "PUT queues/%2F/q", "{'arguments': 3}"), "'arguments' must be an object");
    assert_contains(expect(400, "PUT queues/%2F/q", text_printf("{'arguments': {'%0256d': 1}}", 0)),
                    "at most 255 bytes");
    const char *nested = "1";
    for (int i = 0; i < 40; i++)
        nested = text_printf("{'a': %s}", nested);
    assert_contains(expect(400, "PUT queues/%2F/q", text_printf("{'arguments': %s}", nested)), "nested less deeply");
    assert_contains(expect(400, text_printf("PUT queues/%%2F/%0256d", 0), NULL),
                    "{queue} in the path must be at most 255");
    assert_contains(expect(400, "PUT queues/%2F/%FF", NULL), "UTF-8");
    assert_contains(expect(400, "GET queues?page=1&use_regex=true&name=(", NULL), "regular expression");
    assert_contains(expect(400, "GET queues?lengths_age=86400&lengths_incr=1", NULL), "samples");
    assert_contains(expect(413, "PUT queues/%2F/q", text_printf("%020000d", 0)), "the body is over the limit of");
    cr_assert_str_eq(expect(200, "GET queues", NULL), "[]");
}

Test(api, odd_names_stay_text_in_json_metrics_and_the_log)
{
    program_configure(&program, "log.console.formatter = json");
    program_start(&program);
    expect(201, "PUT vhosts/a%22%5C%0A%2F%25", NULL);
    expect(201, "PUT queues/a%22%5C%0A%2F%25/q", "{'arguments': {'x-max-lenght': 1}}");
    cr_assert_str_eq(WEB(&program, "GET /api/queues?columns=vhost", .verbatim = true).text,
                     "[{\"vhost\":\"a\\\"\\\\\\n/%\"}]");
    assert_contains(WEB(&program, "GET /metrics/per-object", .port = "metrics", .verbatim = true).text,
                    "\nrabbitmq_queue_messages{vhost=\"a\\\"\\\\\\n/%%\",queue=\"q\"} 0\n");
    program_await_log(
        &program, "\"level\":\"warning\",\"msg\":\"queue 'q' in vhost 'a\\\"\\\\\\\\x0a/%' has the unknown argument "
                  "'x-max-lenght', which has no effect; did you mean 'x-max-length'?\"}");
    cr_assert_eq(WEB(&program, "GET /api/whoami", .login = "\xFF:x").status, 401);
    program_await_log(&program, "user '\\\\xff' - invalid credentials\"}");
}

/* ---- HTTP ---- */

static const char *read_all(int descriptor)
{
    const char *text = "";
    char piece[4096];
    for (ssize_t got; (got = read(descriptor, piece, sizeof piece)) > 0;)
        text = text_printf("%s%.*s", text, (int)got, piece);
    close(descriptor);
    return text;
}

static void declare_many(int count)
{
    struct buffer list = {0};
    for (int i = 0; i < count; i++)
        buffer_format(&list, "%s{'name': 'q%05d'}", i ? "," : "", count - 1 - i);
    expect(204, "POST definitions/%2F", text_printf("{'queues': [%s]}", text_take(&list)));
}

Test(api, pipelined_requests_are_answered_in_order)
{
    program_start(&program);
    const char *text =
        read_all(web_dial(&program, "PUT /api/queues/%2F/q" AS_GUEST "Content-Length: 2\r\n\r\n{}"
                                    "HEAD /api/queues" AS_GUEST "\r\n"
                                    "GET /api/queues?columns=name" AS_GUEST "Connection: close\r\n\r\n"));
    cr_assert(bytes_start_with(bytes_of(text), BYTES("HTTP/1.1 201 ")), "%s", text);
    assert_contains(text, "\r\n\r\nHTTP/1.1 200 OK\r\n");
    cr_assert_str_eq(strchr(text, '['), "[{\"name\":\"q\"}]");
}

Test(api, a_body_is_never_run_as_a_request)
{
    static const char hidden[] = "PUT /api/vhosts/smuggled" AS_GUEST "Connection: close\r\nContent-Length: 0\r\n\r\n";
    const char *length = text_printf("Content-Length: %zu", strlen(hidden));
    const char *const cases[][3] = {
        {"HEAD", length, "200"},
        {"HEAD", text_printf("Connection: keep-alive\r\n%s", length), "200"},
        {"HEAD", "Transfer-Encoding: chunked", "200"},
        {"TRACE", length, "501"},
        {"GET", "Transfer-Encoding: gzip, chunked", "4"}, /* Some builds of libevent refuse it first, with 413. */
        {"GET", "Transfer-Encoding: gzip", "400"},
        {"GET", text_printf("Content-Length: 0\r\n%s", length), "400"},
        {"GET", text_printf("Content-Length : %zu", strlen(hidden)), "400"},
    };
    program_start(&program);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *answers = read_all(web_dial(
            &program, text_printf("%s /api/whoami" AS_GUEST "%s\r\n\r\n%s", cases[i][0], cases[i][1], hidden)));
        assert_contains(answers, "HTTP/1.1 %s", cases[i][2]);
        cr_assert_null(strstr(answers + 1, "HTTP/1.1 "), "%s", answers);
    }
    expect(404, "GET vhosts/smuggled", NULL);
}

Test(api, a_long_list_comes_whole_and_in_order)
{
    enum { COUNT = 5000 };
    program_start(&program);
    declare_many(COUNT);
    const char *text = expect(200, "GET queues?columns=name,durable", NULL);
    for (int i = 0; i < COUNT; i++) {
        const char *row = text_printf("%c{'name':'q%05d','durable':true}", i ? ',' : '[', i);
        cr_assert(strncmp(text, row, strlen(row)) == 0, "expected %s at %.60s", row, text);
        text += strlen(row);
    }
    cr_assert_str_eq(text, "]");
    cr_assert_str_eq(expect(200, "HEAD queues", NULL), "");
}

Test(api, a_reader_that_stalls_or_leaves_holds_up_nothing)
{
    program_start(&program);
    declare_many(2000);
    /* Far more than the sockets' buffers take. */
    const char *request = "GET /api/queues?msg_rates_age=100&msg_rates_incr=5" AS_GUEST "\r\n";
    int leaving = web_dial(&program, request), stalled = web_dial(&program, request);
    int silent = web_dial(&program, "GET /api/que");
    char first;
    cr_assert(read(leaving, &first, 1) == 1 && read(stalled, &first, 1) == 1);
    close(leaving);
    close(web_dial(&program, "PUT /api/vhosts/v" AS_GUEST "Content-Length: 0\r\n\r\n"));
    struct peer peer;
    peer_open(&peer, &program);
    peer_round_trip(&peer, "work", QUEUE_CLASSIC);
    peer_drop(&peer);
    expect(204, "DELETE vhosts/%2F", NULL);
    program_stop(&program);
    close(stalled);
    close(silent);
}

Test(api, a_client_that_sends_on_and_reads_nothing_is_cut_off)
{
    enum { TRIES = 4096 };
    static const char filler[64 * 1024];
    program_start(&program);
    declare_many(2000);
    int stalled = web_dial(&program, "GET /api/queues?msg_rates_age=100&msg_rates_incr=5" AS_GUEST "\r\n");
    unsigned sent = 0;
    while (sent < TRIES && send(stalled, filler, sizeof filler, MSG_NOSIGNAL) > 0)
        sent++;
    cr_assert_lt(sent, TRIES);
    program_await_log(&program, "far ahead of the answers");
    close(stalled);
    expect(200, "GET whoami", NULL);
}

Test(api, a_channel_does_not_show_its_reply_queue)
{
    program_start(&program);
    struct peer peer;
    peer_open(&peer, &program);
    cr_assert(amqp_basic_consume(peer.state, PEER_CHANNEL, amqp_cstring_bytes("amq.rabbitmq.reply-to"),
                                 amqp_empty_bytes, false, true, false, amqp_empty_table));
    const char *name = shell_expect(&program, 0, "ctl -s list_channels name | sed 's/ /%20/g; s/>/%3E/' | tr -d '\\n'");
    cr_assert_str_eq(expect(200, text_printf("GET channels/%s?columns=consumer_details", name), NULL),
                     "{'consumer_details':[]}");
    peer_drop(&peer);
}

Test(api, both_ports_can_take_tls_and_the_api_a_prefix)
{
    issuer_make(&program, (struct issue){.name = "server"});
    for (const char *const *prefix = (const char *const[]){"management", "prometheus", NULL}; *prefix; prefix++)
        program_configure(
            &program, "%1$s.ssl.port = 0\n%1$s.ssl.ip = 127.0.0.1\n%1$s.ssl.certfile = %2$s\n%1$s.ssl.keyfile = %3$s",
            *prefix, issuer_path(&program, "server", "pem"), issuer_path(&program, "server", "key"));
    program_configure(&program, "management.path_prefix = mq/");
    program_start(&program);
    assert_contains(WEB(&program, "GET /mq/api/whoami", .port = "HTTPS", .tls = true).text, "'name':'guest'");
    assert_contains(WEB(&program, "GET /metrics", .port = "metrics TLS", .tls = true).text, "\nrabbitmq_queues 0\n");
    expect(404, "GET whoami", NULL);
    cr_assert_eq(WEB(&program, "GET /mq/api/health/checks/certificate-expiration/0/days").status, 200);
    cr_assert_eq(WEB(&program, "GET /mq/api/health/checks/certificate-expiration/99/years").status, 503);
    shell_expect(&program, 0, "ctl check_protocol_listener https");
}

/* ---- Alarms and metrics ---- */

#define MESSAGE "{'routing_key': 'q', 'payload': 'abc', 'payload_encoding': 'string', 'properties': {}}"

static const char *scrape(const char *path)
{
    return WEB(&program, text_printf("GET %s", path), .port = "metrics").text;
}

Test(api, an_alarm_shows_everywhere_and_refuses_publishes)
{
    program_start(&program);
    expect(204, "PUT node/memory-high-watermark", "{'absolute': '1kB'}");
    assert_contains(expect(503, "GET health/checks/alarms", NULL), "'resource':'memory'");
    assert_contains(expect(503, "POST exchanges/%2F/amq.default/publish", MESSAGE), "low on memory");
    assert_contains(scrape("/metrics"), "\nrabbitmq_alarms_memory_used_watermark 1\n");
    assert_contains(shell_expect(&program, 0, "ctl -q alarms"), "Memory alarm on node ");
    shell_expect(&program, 69, "ctl check_alarms");
    shell_expect(&program, 0, "ctl set_vm_memory_high_watermark .9 && ctl check_alarms");
}

Test(api, metrics_count_what_happens_and_outlast_the_queue)
{
    program_start(&program);
    expect(201, "PUT queues/%2F/q", "{'durable': true, 'arguments': {'x-max-length': 2}}");
    for (int i = 0; i < 3; i++)
        expect(200, "POST exchanges/%2F/amq.default/publish", MESSAGE);
    expect(200, "POST queues/%2F/q/get", "{'count': 1, 'ackmode': 'ack_requeue_false', 'encoding': 'auto'}");
    const char *text = scrape("/metrics");
    assert_contains(text, "\nrabbitmq_queue_messages_ready 1\n");
    assert_contains(text, "\nrabbitmq_global_messages_received_total{protocol='amqp091'} 3\n");
    assert_contains(text, "\nleveret_messages_dropped_total{reason='maxlen'} 1\n");
    assert_contains(text, "\n# TYPE leveret_loop_lag_seconds histogram\n");
    cr_assert_gt(
        strtol(strstr(text, "leveret_disk_sync_seconds_count") + strlen("leveret_disk_sync_seconds_count"), NULL, 10),
        0);

    text = scrape("/metrics/detailed?family=queue_coarse_metrics&vhost=%2F");
    assert_contains(text, "\nrabbitmq_detailed_queue_messages{vhost='/',queue='q'} 1\n");
    cr_assert_null(strstr(text, "queue_consumers"));
    cr_assert_null(strstr(scrape("/metrics/detailed?family=queue_coarse_metrics&vhost=other"), "queue='q'"));
    expect(204, "DELETE queues/%2F/q", NULL);
    assert_contains(scrape("/metrics"), "\nrabbitmq_queue_messages_acked_total 1\n");
}
