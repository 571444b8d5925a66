#include "storage/promises.h"

#include <stdio.h>

const char *const subject_names[] = {"classic", "quorum", "stream", "compacted", "stuck", "fleeting"};

static void note_deliveries(struct sight *sight, const struct sink *sink)
{
    for (size_t id = 0; id < sink->received.count; id++) {
        uint64_t number = sink_at(sink, id)->number;
        if (number >= MESSAGES_MAX || (id > 0 && number <= sink_at(sink, id - 1)->number))
            cr_assert_fail("out of order: %s", sink_text(sink));
        sight->has[number] = true;
    }
}

struct sight promises_look(struct node *node, enum subject subject)
{
    static struct bytes from_first;
    if (!from_first.size)
        from_first = TABLE(ENTRY("x-stream-offset", field_string("first")));
    struct queue *queue = node_queue(node, subject_names[subject]);
    struct sight sight = {.exists = queue != NULL};
    struct sink sink;
    sink_init(&sink, UINT16_MAX);
    bool is_stream = subject == STREAM || subject == COMPACTED;
    if (!queue || !queue_attach(queue, &sink.consumer, is_stream ? from_first : NO_TABLE, &sight.fault))
        return sight;
    queue_resume(&sink.consumer);
    node_settle(node);
    note_deliveries(&sight, &sink);
    sight.fault = sink.cause;
    /* A queue tells only a consumer that holds nothing of the damage ahead of it. */
    if (!is_stream && !sink.dropped && queue_count(queue).ready > 0)
        error_format(&sight.fault, ERROR_INTERNAL, "it holds messages that it does not deliver");
    if (!is_stream)
        sink_settle(&sink, (struct range){0, sink.received.count}, OUTCOME_RELEASE);
    sink_close(&sink);
    return sight;
}

static bool is_superseded(const struct sight *sight, size_t number)
{
    for (size_t later = number + KEY_COUNT; later < MESSAGES_MAX; later += KEY_COUNT)
        if (sight->has[later])
            return true;
    return false;
}

static bool agrees(enum existence promised, bool exists)
{
    return promised == UNSURE || (promised == PRESENT) == exists;
}

const char *promise_check(const struct promises *promises, enum subject subject, const struct sight *sight)
{
    static char text[640];
    const struct promise *promise = &promises->subjects[subject];
    if (sight->fault.code || !agrees(promise->queue, sight->exists)) {
        snprintf(text, sizeof text, "queue %s: %s", subject_names[subject],
                 sight->fault.code ? sight->fault.text
                 : sight->exists   ? "it has come back"
                                   : "it is lost");
        return text;
    }
    for (size_t number = 0; sight->exists && number < MESSAGES_MAX; number++) {
        bool has = sight->has[number];
        if (agrees(promise->messages[number], has) || (!has && subject == COMPACTED && is_superseded(sight, number)))
            continue;
        snprintf(text, sizeof text, "message %zu of %s %s", number, subject_names[subject],
                 has ? "has come back" : "is lost");
        return text;
    }
    return NULL;
}

static uint32_t crc_of(const struct sim_disk *disk, const char *path)
{
    const struct sim_file *file = sim_disk_file(disk, path);
    uint8_t *all = xmalloc(file->live.size + 1);
    uint32_t crc = bytes_crc32(0, (struct bytes){all, sim_file_read(file, all, file->live.size, 0)});
    free(all);
    return crc;
}

void promises_note_kept_files(struct promises *promises, const struct sim_disk *disk)
{
    static const char copies[] = "damaged/*.*.*.*";
    for (size_t i = 0; i < MIN(sim_disk_count(disk, copies), KEPT_MAX); i++) {
        struct sim_path path = sim_disk_find(disk, copies, i);
        promises->kept[i] = (struct kept_file){path, crc_of(disk, path.text)};
    }
}

const char *promises_check_all(struct promises *promises, struct node *node)
{
    for (const struct kept_file *kept = promises->kept; kept < promises->kept + KEPT_MAX && kept->path.text[0]; kept++)
        if (sim_disk_count(node->disk, kept->path.text) == 0 || crc_of(node->disk, kept->path.text) != kept->crc)
            return "a write that was cut off has not been kept";
    bool has_exchange = vhost_find_exchange(node->guest.vhost, BYTES("exchange")) != NULL;
    if (!agrees(promises->exchange, has_exchange))
        return has_exchange ? "the exchange has come back" : "the exchange is lost";
    promises->exchange = has_exchange ? PRESENT : ABSENT;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct sight sight = promises_look(node, subject);
        const char *fault = promise_check(promises, subject, &sight);
        if (fault)
            return fault;
        struct promise *promise = &promises->subjects[subject];
        promise->queue = sight.exists ? PRESENT : ABSENT;
        for (size_t number = 0; number < MESSAGES_MAX; number++)
            promise->messages[number] = sight.has[number] ? PRESENT : ABSENT;
    }
    return NULL;
}

void node_init_after(struct node *node, const struct node *model, struct sim_disk *disk)
{
    node_init(node, seeded_next(&disk->random));
    sim_disk_destroy(node->disk);
    node->disk = disk;
    node->limits = model->limits;
    node->loop.wall = model->loop.wall;
}
