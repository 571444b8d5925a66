/* Memory and disk alarms, raised by moving their thresholds. */
#include "harness/case.h"

struct alarm {
    const char *command, *raised, *normal, *reason;
};

static const struct alarm memory = {"set_vm_memory_high_watermark", "0.000000001", "0.6", "low on memory"};
static const struct alarm disk = {"set_disk_free_limit", "1000000GB", "50MB", "low on disk"};

static void raise_alarm(struct alarm alarm)
{
    CONTROL_AT_END(alarm.command, alarm.normal);
    CONTROL(alarm.command, alarm.raised);
}

static void clear_alarm(struct alarm alarm)
{
    CONTROL(alarm.command, alarm.normal);
}

/* Returns a channel that has published "late" in confirm mode, and has been told that it is blocked. */
static struct channel *blocked_publisher(const struct queue *q, struct alarm alarm)
{
    struct channel *publisher = channel_open_confirming(connection_open());
    PUBLISH(publisher, .key = q->name, .body = "late");
    CHECK_TEXT(text_of(EXPECT(publisher->connection->control, connection_blocked)->reason), alarm.reason);
    return publisher;
}

static void expect_unblocked(struct channel *publisher)
{
    channel_await(publisher->connection->control, METHOD_connection_unblocked);
    expect_confirms(publisher, 1, 1);
}

static void expect_blocks_only_publishers(struct channel *ch, struct alarm alarm)
{
    const struct queue *queues[] = {queue_create(ch, CLASSIC), queue_create(ch, QUORUM), queue_create(ch, STREAM)};
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queue_fill(ch, queues[i], "a b");
    raise_alarm(alarm);
    const struct queue *q = queue_create(channel_connect(), CLASSIC);
    struct channel *publisher = blocked_publisher(q, alarm);

    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        struct channel *consumer = channel_connect();
        consumer_start(consumer, queues[i], 1);
        message_ack(consumer, expect_deliveries(consumer, "a"));
        expect_deliveries(consumer, "b");
        expect_silence(consumer);
        CHECK(!consumer->connection->control->inbox);
    }
    clear_alarm(alarm);
    expect_unblocked(publisher);
    expect_contents(publisher, q, "late");
}

CASE_ALONE(alarms, a_memory_alarm_blocks_publishers_while_consumers_drain)
{
    expect_blocks_only_publishers(ch, memory);
}

CASE_ALONE(alarms, a_disk_alarm_blocks_publishers_while_consumers_drain)
{
    expect_blocks_only_publishers(ch, disk);
}

CASE_ALONE(alarms, a_publisher_stays_blocked_until_every_alarm_has_cleared)
{
    const struct queue *q = queue_create(ch, CLASSIC);
    raise_alarm(memory);
    struct channel *publisher = blocked_publisher(q, memory);
    PUBLISH(publisher, .key = q->name, .body = "later");
    raise_alarm(disk);
    clear_alarm(memory);
    CHECK(queue_ready(ch, q) < 2);
    clear_alarm(disk);
    channel_await(publisher->connection->control, METHOD_connection_unblocked);
    expect_confirms(publisher, 1, 2);
    expect_contents(publisher, q, "late later");
}

CASE_ALONE(alarms, a_client_that_did_not_ask_is_blocked_without_being_told)
{
    const struct queue *q = queue_create(ch, CLASSIC);
    struct connection *connection = connection_start();
    connection->without_capabilities = true;
    connection_login(connection, broker_user(), broker_password());
    connection_finish(connection, (struct tuning){0});
    struct channel *publisher = channel_open_confirming(connection);

    raise_alarm(memory);
    PUBLISH(publisher, .key = q->name, .body = "a");
    struct channel *told = blocked_publisher(queue_create(ch, CLASSIC), memory);
    PUBLISH(publisher, .key = q->name, .body = "b");
    clear_alarm(memory);
    expect_unblocked(told);
    expect_confirms(publisher, 1, 2);
    CHECK(!connection->control->inbox);
}
