#include "queues/source.h"

struct source {
    struct log_reader reader;
    struct scanner records; /* What is left of the entry in hand. */
    struct range offsets;   /* Of those. */
    struct message *head;
};

struct source *source_open(struct log *log, struct task *wake)
{
    struct source *source = xcalloc(1, sizeof *source);
    source->head = xmalloc(sizeof *source->head);
    log_reader_init(&source->reader, log, wake);
    return source;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    log_reader_close(&source->reader);
    free(source->head);
    free(source);
}

enum log_read source_read(struct source *source, uint64_t offset, struct record *record)
{
    if (!log_reader_holds(&source->reader) || offset < source->offsets.first || offset >= source->offsets.end) {
        struct entry entry;
        source->offsets = (struct range){0};
        enum log_read result = log_read(&source->reader, (struct entry_target){TARGET_OFFSET, offset}, &entry);
        if (result != LOG_READ_FOUND)
            return result;
        source->records = scanner_of(entry.payload);
        source->offsets = (struct range){entry.offset, entry_end_offset(&entry)};
    }
    do {
        /* The entry passed its checksum, and the ledger has read the same records. */
        bool whole = record_scan(&source->records, source->head, &record->notes, &record->data);
        assert(whole);
        record->offset = source->offsets.first++;
    } while (record->offset < offset);
    record->head = source->head;
    return LOG_READ_FOUND;
}

const struct error *source_fault(const struct source *source)
{
    return source->reader.fault;
}
