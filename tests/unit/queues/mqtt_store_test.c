/* The snapshot of MQTT's store, when it takes several turns. */
#include "queues/mqtt/mqtt_store.h"

#include "broker/ops/mqtt_operations.h"
#include "cluster/raft/raft_group.h"
#include "core/message/properties.h"
#include "support/fixture.h"

NODE_SUITE(mqtt_store);

enum { COUNT = 100, SIZE = 10 * 1024 };

static const uint8_t filler[SIZE];
static uint64_t connection;

static struct queue *store(void)
{
    return broker_mqtt_store(node.guest.vhost);
}

static void retain(const char *topic)
{
    struct message_parts parts = {.routing_key = bytes_of(topic), .body = {filler, SIZE}};
    struct message *message = message_compose(&parts, &(struct properties){0});
    queue_publish(store(), message, (struct confirm_token){0});
    message_release(message);
}

static void ignore_answer(struct task *task)
{
}

static void keep_session(const char *client_id, enum session_action action)
{
    struct query query = {.request.done.run = ignore_answer, .kind = QUERY_SESSION};
    session_command_encode(
        &(struct session_command){action, bytes_of(client_id), {1, 1, connection}, UINT32_MAX, .state = {filler, SIZE}},
        &query.question);
    store()->ops->ask(store(), &query);
    node_settle(&node);
    cr_assert_not(request_failed(&query.request), "%s", query.request.err.text);
    query_reset(&query);
}

static void fill_and_begin_saving(void)
{
    struct call call;
    cr_assert(store() || node_finish(&node, &call, broker_declare_mqtt_store(&node.guest, call_begin(&call))));
    for (unsigned i = 0; i < COUNT; i++) {
        char *name = xformat("%u", i);
        retain(name);
        connection++;
        keep_session(name, SESSION_OPEN);
        keep_session(name, SESSION_CLOSE);
        free(name);
    }
    log_request_backup_snapshot(store()->replica->log, true);
    while (!store()->replica->group->writer)
        cr_assert(node_step(&node));
}

Test(mqtt_store, the_slices_of_a_snapshot_hold_everything_and_a_change_between_them_follows_it)
{
    fill_and_begin_saving();
    retain("late");
    unsigned turns = 0;
    for (; store()->replica->group->writer; turns++) {
        cr_assert_eq(mqtt_store_count(store()).retained, COUNT);
        cr_assert(node_step(&node));
    }
    cr_assert_geq(turns, 2 * COUNT * SIZE / SNAPSHOT_SLICE - 2);
    node_settle(&node);
    struct mqtt_store_counts before = mqtt_store_count(store());
    cr_assert(before.retained == COUNT + 1 && before.sessions == COUNT && before.session_size > (size_t)COUNT * SIZE);
    node_restart(&node, RESTART_POWER_CUT);
    struct mqtt_store_counts after = mqtt_store_count(store());
    cr_assert_arr_eq(&after, &before, sizeof before);
}

Test(mqtt_store, a_stop_or_a_crash_between_the_slices_of_a_snapshot_loses_nothing)
{
    for (unsigned round = 0; round < RESTART_KIND_COUNT; round++) {
        fill_and_begin_saving();
        struct mqtt_store_counts before = mqtt_store_count(store());
        node_restart(&node, round);
        struct mqtt_store_counts after = mqtt_store_count(store());
        cr_assert_arr_eq(&after, &before, sizeof before);
    }
}
