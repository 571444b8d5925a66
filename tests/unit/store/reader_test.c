/* Readers of a log that share their runs, or whose uncommitted entries a new leader removes. */
#include <criterion/criterion.h>

#include "store/log/log_reader.h"
#include "store/log/log_repair.h"
#include "support/node.h"

enum { ENTRY_COUNT = 6, KEPT_COUNT = 2 };

static void ignore(struct task *task)
{
}

static enum log_read read_offset(struct node *node, struct log_reader *reader, uint64_t offset)
{
    struct entry entry;
    enum log_read result;
    while ((result = log_read(reader, (struct entry_target){TARGET_OFFSET, offset}, &entry)) == LOG_READ_WAIT)
        node_settle(node);
    return result;
}

static struct task wake = {.run = ignore};

/* Starts the node. All entries are in a segment. */
static struct log *open_filled(struct node *node, size_t entry_size)
{
    node_init(node, 1);
    node_start(node);
    struct log *log = log_open(node->store, 7, true, 16 * MIB);
    struct log_staging *staging = log_staging_begin(log, (struct log_cut){0}, &wake);
    for (uint64_t i = 0; i < ENTRY_COUNT; i++) {
        struct buffer draft = {0};
        struct entry entry = {.kind = ENTRY_MESSAGES, .index = i + 1, .offset = i, .count = 1};
        entry_begin(&draft, entry_size);
        memset(buffer_extend(&draft, entry_size), (int)i, entry_size);
        entry_finish(&entry, &draft);
        log_staging_add(staging, &entry);
        block_release(entry.block);
    }
    node_settle(node);
    log_install(staging, ENTRY_COUNT, BYTES("snapshot"));
    node_settle(node);
    return log;
}

Test(reader, neighbours_share_a_run_even_if_the_first_closes_during_its_read)
{
    struct node node;
    struct log *log = open_filled(&node, MIB);
    struct disk *disk = &node.disk->disk;
    struct log_reader readers[3];
    struct entry entry;
    for (size_t i = 0; i < LENGTH(readers); i++) {
        log_reader_init(&readers[i], log, &wake);
        readers[i].locates = true;
        cr_assert_eq(read_offset(&node, &readers[i], 0), LOG_READ_FOUND);
    }
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(log_read(&readers[i], (struct entry_target){TARGET_OFFSET, 1}, &entry), LOG_READ_WAIT);
    log_reader_close(&readers[0]);
    for (uint64_t offset = 1; offset < ENTRY_COUNT; offset++) {
        for (size_t i = 1; i < LENGTH(readers); i++) {
            int file;
            uint64_t position;
            uint8_t stored;
            cr_assert_eq(read_offset(&node, &readers[i], offset), LOG_READ_FOUND);
            log_read_held(&readers[i], (struct entry_target){TARGET_OFFSET, offset}, &entry);
            cr_assert(entry.offset == offset && log_reader_locate(&readers[i], entry.payload, &file, &position));
            cr_assert(disk->read(disk, file, &stored, 1, position) == 1 && stored == offset);
        }
        cr_assert_eq(readers[1].block, readers[2].block);
    }
    log_reader_close(&readers[1]);
    log_reader_close(&readers[2]);
    node_free(&node);
}

Test(reader, a_read_that_a_truncation_overtakes_returns_no_removed_entry)
{
    struct node node;
    struct log *log = open_filled(&node, 0);
    struct log_reader reader;
    struct entry entry;
    log_reader_init(&reader, log, &wake);
    cr_assert_eq(log_read(&reader, (struct entry_target){TARGET_OFFSET, 0}, &entry), LOG_READ_WAIT);
    log_truncate(log, (struct log_cut){.index = KEPT_COUNT, .offset = KEPT_COUNT});
    cr_assert_eq(read_offset(&node, &reader, 0), LOG_READ_FOUND);
    cr_assert_eq(read_offset(&node, &reader, KEPT_COUNT), LOG_READ_END);
    log_reader_close(&reader);
    node_free(&node);
}
