/* Readers of a log whose uncommitted entries a new leader removes. */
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

Test(truncation, a_read_that_it_overtakes_returns_no_removed_entry)
{
    struct node node;
    struct task wake = {.run = ignore};
    node_init(&node, 1);
    node_start(&node);
    struct log *log = log_open(node.store, 7, true, MIB);
    struct log_staging *staging = log_staging_begin(log, (struct log_cut){0}, &wake);
    for (uint64_t i = 0; i < ENTRY_COUNT; i++) {
        struct buffer draft = {0};
        struct entry entry = {.kind = ENTRY_MESSAGES, .index = i + 1, .offset = i, .count = 1};
        entry_begin(&draft, 0);
        entry_finish(&entry, &draft);
        log_staging_add(staging, &entry);
        block_release(entry.block);
    }
    node_settle(&node);
    log_install(staging, ENTRY_COUNT, BYTES("snapshot"));
    node_settle(&node);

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
