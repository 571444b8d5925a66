#include "support/fixture.h"

#include <inttypes.h>
#include <stdio.h>

#include "store/internal.h"

struct node node;

void fixture_begin(void)
{
    node_init(&node, 1);
    node_start(&node);
}

void fixture_end(void)
{
    node_free(&node);
}

struct queue *fixture_declare(const char *name, enum queue_type type)
{
    struct bytes sized = TABLE(ENTRY("x-stream-max-segment-size-bytes", field_long((int64_t)node.segment_size)));
    return node_declare(&node, queue_spec_of(name, type, type == QUEUE_STREAM ? sized : NO_TABLE));
}

struct sim_path fixture_segment(const char *queue, size_t rank)
{
    char pattern[48];
    snprintf(pattern, sizeof pattern, "segments/%" PRIu64 "-*.seg", node_queue(&node, queue)->identity->id);
    cr_assert_gt(sim_disk_count(node.disk, pattern), rank);
    return sim_disk_find(node.disk, pattern, rank);
}

void fixture_list_segment_twice(const char *queue)
{
    struct log *log = log_find_or_create(node.store, node_queue(&node, queue)->identity->id);
    struct segment duplicate = RING_AT(&log->segments, struct segment, 0);
    duplicate.first_index++;
    record_segment(log, &duplicate);
}

const char *fixture_numbers(const char *queue)
{
    struct sink sink;
    sink_open(&sink, &node, queue, UINT16_MAX);
    cr_assert(!sink.dropped, "%s", sink.cause.text);
    for (size_t i = 0; i < sink.received.count; i++)
        RING_AT(&sink.received, struct received, i).redelivered = false;
    const char *text = sink_text(&sink);
    sink_close(&sink);
    return text;
}
