/* Connections of the stream protocol, in what takes too long on a real clock. */
#include <criterion/criterion.h>
#include <netinet/in.h>

#include "protocols/stream/stream_protocol.h"
#include "protocols/stream/wire.h"
#include "support/node.h"

static struct node node;
static struct stream_server server;
static struct link links[2];
static struct buffer frame;

static void ignore(struct link *link)
{
}

static void set_reading(struct link *link, bool reading)
{
}

static void set_up(void)
{
    node_init(&node, 1);
    node_start(&node);
    node_declare(&node, queue_spec_of("s", QUEUE_STREAM, BYTES("")));
    struct login_options login = {.timeout = 10000, .mechanisms = 1U << MECHANISM_PLAIN};
    stream_server_init(&server, node.broker, &(struct stream_server_options){.login = login});
}

static void tear_down(void)
{
    connection_set_close(&server.set);
    node_settle(&node);
    node_free(&node);
    for (size_t i = 0; i < LENGTH(links); i++)
        buffer_free(&links[i].output);
}

TestSuite(stream_connection, .init = set_up, .fini = tear_down);

static void begin(unsigned key, uint32_t first_field)
{
    wire_begin(&frame, key, 1);
    buffer_add_u32(&frame, first_field);
}

static void send_frame(struct link *link)
{
    buffer_end_long(&frame, sizeof(uint32_t));
    cr_assert_eq(link->user->receive(link->user, buffer_bytes(&frame)), frame.size);
    buffer_free(&frame);
    node_settle(&node);
}

static void log_in(struct link *link)
{
    static const struct link_ops ops = {.flush = ignore, .set_reading = set_reading, .close = ignore};
    link->ops = &ops;
    struct sockaddr_storage peer = {0};
    memcpy(&peer, &(struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
           sizeof(struct sockaddr_in));
    link->peer = link->local = address_of(&peer);
    stream_server_accept(&server, link);
    begin(KEY_SASL_AUTHENTICATE, 1);
    wire_add_string(&frame, BYTES("PLAIN"));
    buffer_add_long(&frame, BYTES("\0guest\0guest"));
    send_frame(link);
    begin(KEY_TUNE, 0);
    buffer_add_u32(&frame, 0);
    send_frame(link);
    begin(KEY_OPEN, 1);
    wire_add_string(&frame, BYTES("/"));
    send_frame(link);
}

static void join_group(struct link *link)
{
    log_in(link);
    begin(KEY_SUBSCRIBE, 1);
    buffer_add_u8(&frame, 0);
    wire_add_string(&frame, BYTES("s"));
    buffer_add_u16(&frame, START_FIRST);
    buffer_add_u16(&frame, 1);
    wire_add_map(&frame,
                 TABLE(ENTRY("single-active-consumer", field_string("true")), ENTRY("name", field_string("group"))));
    send_frame(link);
}

/* What follows the version of the last frame that was sent, if it has that key. Otherwise it is empty. */
static struct bytes last_sent(const struct link *link, unsigned key)
{
    struct bytes last = {0};
    for (struct scanner in = scanner_of(buffer_bytes(&link->output)); in.rest.size;)
        last = scan_long(&in);
    return last.size && load_u16(last.data) == key ? bytes_skip(last, 4) : (struct bytes){0};
}

Test(stream_connection, a_member_that_never_answers_its_activation_makes_way)
{
    join_group(&links[0]);
    join_group(&links[1]);
    node_pass_time(&node, 59000);
    cr_assert(last_sent(&links[0], KEY_CONSUMER_UPDATE).size && !last_sent(&links[1], KEY_CONSUMER_UPDATE).size);
    node_pass_time(&node, 2000);
    cr_assert(last_sent(&links[0], KEY_METADATA_UPDATE).size && last_sent(&links[1], KEY_CONSUMER_UPDATE).size);
}

Test(stream_connection, a_member_that_has_answered_stays_active)
{
    join_group(&links[0]);
    join_group(&links[1]);
    struct scanner update = scanner_of(last_sent(&links[0], KEY_CONSUMER_UPDATE));
    begin(KEY_CONSUMER_UPDATE | KEY_RESPONSE, scan_u32(&update));
    buffer_add_u16(&frame, CODE_OK);
    buffer_add_u16(&frame, START_FIRST);
    send_frame(&links[0]);
    node_pass_time(&node, 200000);
    cr_assert(last_sent(&links[0], KEY_CONSUMER_UPDATE).size && !last_sent(&links[1], KEY_CONSUMER_UPDATE).size);
}

static void declare_publisher(struct link *link, const char *reference)
{
    log_in(link);
    begin(KEY_DECLARE_PUBLISHER, 1);
    buffer_add_u8(&frame, 0);
    wire_add_string(&frame, bytes_of(reference));
    wire_add_string(&frame, BYTES("s"));
    send_frame(link);
}

static void publish(struct link *link, uint64_t publishing_id)
{
    wire_begin(&frame, KEY_PUBLISH, 1);
    buffer_add_u8(&frame, 0);
    buffer_add_u32(&frame, 1);
    buffer_add_u64(&frame, publishing_id);
    buffer_add_long(&frame, BYTES("message"));
    send_frame(link);
}

/* If a later id were stored, the retry of the refused one would be confirmed as a duplicate. */
Test(stream_connection, a_refusal_ends_a_publisher_with_a_reference_and_no_other)
{
    struct queue *stream = declared_queue_find(node.guest.vhost, BYTES("s"))->local;
    declare_publisher(&links[0], "named");
    declare_publisher(&links[1], "");
    stream->is_fenced = true;
    publish(&links[0], 1);
    publish(&links[1], 1);
    cr_assert(last_sent(&links[0], KEY_METADATA_UPDATE).size && last_sent(&links[1], KEY_PUBLISH_ERROR).size);
    stream->is_fenced = false;
    publish(&links[0], 2);
    publish(&links[1], 2);
    cr_assert(last_sent(&links[0], KEY_PUBLISH_ERROR).size && last_sent(&links[1], KEY_PUBLISH_CONFIRM).size);
}

/* A consumer waits for room when it stores an offset while the disk is busy. */
Test(stream_connection, an_alarm_does_not_block_a_connection_that_only_waited_for_room)
{
    log_in(&links[0]);
    struct connection *connection = LIST_FIRST(&server.set.connections, struct connection, in_set);
    node.broker->alarms.raised = ALARM_MEMORY;
    connection_await_room(connection, node_queue(&node, "s"));
    node_settle(&node);
    cr_assert_eq(connection->paused, 0);
    node.broker->alarms.raised = 0;
}
