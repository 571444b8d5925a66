/* What a node that stands alone is left with after a salvage. */
#include "server/data_check.h"
#include "store/journal.h"
#include "support/fixture.h"

NODE_SUITE(salvage);

/* Returns the report. */
static const char *salvage(void)
{
    struct data_check check = {.salvages = true};
    struct error err;
    cr_assert(data_check_run(&check, &node.disk->disk, &err), "%s", err.text);
    cr_assert(check.found_damage);
    buffer_add_u8(&check.report, 0);
    return (const char *)literal_keep(&check.report).data;
}

/* If it kept that topology, the salvage would succeed and the start would still be refused. */
Test(salvage, a_topology_that_names_another_node_is_set_aside)
{
    fixture_declare("q", QUEUE_CLASSIC);
    node_by_id(node.broker, nodes_own_id(node.broker))->id ^= UINT64_C(1) << 40;
    node_pass_time(&node, QUIET_TIME);
    const char *journal = node_checkpoints(&node) % 2 ? "journal.1" : "journal.0";
    node_crash(&node, SIM_KILL);
    sim_disk_flip_bit(node.disk, journal, JOURNAL_BLOCK);

    const char *report = salvage();
    node_start(&node);
    assert_contains(report, "the topology: all of it is lost");
    cr_assert_null(node_queue(&node, "q"));
}
