/* How clients of the stream protocol show in the API, the metrics and leveretctl. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "process/native_peer.h"
#include "process/web.h"
#include "support/captured_log.h"

enum { POLL_MICROSECONDS = 20000 };

static struct program program;
static int peer;

static const char *run(int code, const char *line)
{
    return shell_expect(&program, code, line);
}

static const char *get(const char *path)
{
    return web_expect(&program, 200, text_printf("GET %s", path), NULL);
}

/* Five messages, of which one consumer has two, and another four. */
static void set_up(void)
{
    program_init(&program);
    program_configure(&program, "stream.advertised_host = streams.example\nstream.advertised_port = 7");
    program_start(&program);
    run(0, "ctl add_super_stream s --partitions 2");
    peer = native_peer_open(&program, "guest", "guest");
    native_peer_declare_publisher(peer, 3, "relay", "s-0");
    native_peer_declare_publisher(peer, UINT8_MAX, "", "s-1");
    for (uint64_t sequence = 11; sequence <= 15; sequence++)
        native_peer_publish(peer, 3, sequence);
    native_peer_subscribe(peer, 0, "s-0", 4);
    native_peer_subscribe(peer, 7, "s-0", 2);
}

static void tear_down(void)
{
    close(peer);
    program_free(&program);
}

TestSuite(stream_clients, .init = set_up, .fini = tear_down);

Test(stream_clients, publishers_and_consumers_are_listed_with_their_figures)
{
    cr_assert_str_eq(run(0, "ctl -s list_stream_publishers"), "3\ts-0\trelay\t5\t5\t0\n255\ts-1\t\t0\t0\t0\n");
    cr_assert_str_eq(run(0, "ctl -s list_stream_consumers"),
                     with_double_quotes("0\ts-0\t4\t3\t1\t0\ttrue\tup\t[{'tag','t'}]\n"
                                        "7\ts-0\t2\t1\t3\t0\ttrue\tup\t[{'tag','t'}]\n"));
    cr_assert_str_eq(get("stream/publishers/%2F/s-1?columns=publisher_id,connection_details.user"),
                     "[{'publisher_id':255,'connection_details':{'user':'guest'}}]");
    web_expect(&program, 404, "GET stream/publishers/%2F/missing", NULL);
    cr_assert_str_eq(run(0, "ctl -s list_consumers consumer_tag; ctl -s list_channels"),
                     "stream.subid-0\nstream.subid-7\n");
    assert_contains(get("queues/%2F/s-0"), "'consumer_tag':'stream.subid-7'");
    assert_contains(get("overview?columns=object_totals"), "'consumers':2");
}

Test(stream_clients, a_connection_is_shown_to_its_user_and_can_be_closed)
{
    cr_assert_str_eq(get("stream/connections?columns=protocol,user_provided_name"),
                     "[{'protocol':'stream','user_provided_name':'native'}]");
    const char *path = text_printf("stream/connections/%%2F/%s",
                                   run(0, "ctl -s list_stream_connections conn_name | sed 's/ -> /%20-%3E%20/' | "
                                          "tr -d '\\n'"));
    cr_assert_str_eq(get(text_printf("%s/consumers?columns=offset_lag", path)), "[{'offset_lag':1},{'offset_lag':3}]");
    run(0, "ctl add_user ann x && ctl set_user_tags ann management && ctl set_permissions ann '.*' '.*' '.*'");
    static const char *const lists[] = {"connections", "publishers", "consumers"};
    for (size_t i = 0; i < LENGTH(lists); i++)
        cr_assert_str_eq(WEB(&program, text_printf("GET /api/stream/%s", lists[i]), NULL, "ann:x").text, "[]");
    cr_assert_eq(WEB(&program, text_printf("DELETE /api/%s", path), NULL, "ann:x").status, 401);
    web_expect(&program, 204, text_printf("DELETE %s", path), NULL);
    native_peer_await_close(dup(peer));
    web_expect(&program, 404, text_printf("GET %s", path), NULL);
}

Test(stream_clients, tracking_has_offsets_and_sequences)
{
    native_peer_store_offset(peer, "app", "s-0", 0);
    while (strcmp(get("stream/%2F/s-0/tracking?type=offset"), "{'offsets':{'app':0}}") != 0)
        usleep(POLL_MICROSECONDS);
    cr_assert_str_eq(get("stream/%2F/s-0/tracking?type=writer"), "{'writers':{'relay':15}}");
    cr_assert_str_eq(get("stream/%2F/s-1/tracking"), "{'offsets':{},'writers':{}}");
    cr_assert_str_eq(run(0, "ctl -q list_stream_tracking s-0"),
                     "type\tname\ttracking_value\noffset\tapp\t0\nwriter\trelay\t15\n");
    cr_assert_str_eq(run(0, "ctl -s list_stream_tracking s-0 --writer"), "writer\trelay\t15\n");
    run(64, "ctl list_stream_tracking s-0 --writer --offset");
    assert_contains(run(69, "ctl list_stream_tracking missing"), "'missing' does not exist");
}

Test(stream_clients, metrics_count_them_and_give_the_greatest_lag)
{
    const char *sums = WEB(&program, "GET /metrics", .port = "metrics").text;
    assert_contains(sums, "\nleveret_stream_connections 1\n");
    assert_contains(sums, "\nrabbitmq_global_publishers{protocol='stream'} 2\n");
    assert_contains(sums, "\nrabbitmq_global_consumers{protocol='stream'} 2\n");
    assert_contains(sums, "\nrabbitmq_stream_consumer_max_offset_lag 3\n");
    assert_contains(sums, "\nleveret_stream_messages_undecodable_total 0\n");
    assert_contains(WEB(&program, "GET /metrics/detailed?family=stream_consumer_metrics", .port = "metrics").text,
                    "gauge\nrabbitmq_detailed_stream_consumer_max_offset_lag{vhost='/',queue='s-0'} 3\n");
}

Test(stream_clients, the_listener_is_checked_and_advertised_as_configured)
{
    assert_contains(run(0, "ctl listeners"), "port: %d, protocol: stream,", program_port(&program, "stream"));
    run(0, "ctl check_protocol_listener stream && ctl check_port_connectivity");
    cr_assert_str_eq(native_peer_brokers(peer, "s-0"), "streams.example:7 ");
}
