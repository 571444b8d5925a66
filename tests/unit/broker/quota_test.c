#include "broker/model/quota.h"

#include "core/message/table.h"
#include "support/fixture.h"

NODE_SUITE(quota);

enum { SECOND = 1000, RATE = 500 };

static void set_limit(struct bytes key, int64_t value)
{
    struct buffer description = {0};
    table_add_u64(&description, key, FIELD_INT64, (uint64_t)value);
    node_command(&node,
                 (struct command){COMMAND_PUT_VHOST, .vhost = BYTES("/"), .description = buffer_bytes(&description)});
    buffer_free(&description);
}

static uint64_t publish_all_allowed(void)
{
    uint64_t count = 0;
    for (; quota_is_available(node.guest.vhost->quota); count++)
        quota_charge(node.guest.vhost->quota, 1, 0);
    return count;
}

Test(quota, the_rate_holds_after_a_burst_of_one_second)
{
    set_limit(VHOST_MAX_PUBLISH_RATE, RATE);
    node_pass_time(&node, 60 * SECOND);
    cr_assert_eq(publish_all_allowed(), RATE);
    uint64_t count = 0;
    for (unsigned i = 0; i < SECOND; i++) {
        node_pass_time(&node, 7);
        count += publish_all_allowed();
    }
    cr_assert_eq(count, 7 * RATE);
}

Test(quota, an_excess_is_paid_off)
{
    set_limit(VHOST_MAX_PUBLISH_RATE, RATE);
    quota_charge(node.guest.vhost->quota, 4 * RATE, 0);
    node_pass_time(&node, 3 * SECOND);
    cr_assert_eq(publish_all_allowed(), 0);
    node_pass_time(&node, SECOND);
    cr_assert_eq(publish_all_allowed(), RATE);
}

TEST_ON_CLASSIC_AND_QUORUM(quota, unacknowledged_messages_count_as_stored)
{
    fixture_declare("q", type);
    set_limit(VHOST_MAX_STORAGE, 1000);
    traffic_fill(&node, "q", (struct range){0, 10}, 100);
    struct sink sink;
    sink_open(&sink, &node, "q", 10);
    node_pass_time(&node, SECOND);
    cr_assert_not(quota_is_available(node.guest.vhost->quota));
    sink_settle(&sink, (struct range){0, 1}, OUTCOME_ACK);
    node_pass_time(&node, SECOND);
    cr_assert(quota_is_available(node.guest.vhost->quota));
    sink_close(&sink);
    set_limit(VHOST_MAX_STORAGE, -1);
    cr_assert(!node.guest.vhost->quota && !timer_is_set(&node.broker->quotas.tick));
}
