#include "queues/message_source.h"

struct log_source {
    struct message_source source;
    struct log_reader reader;
    struct scanner records; /* The unread records of the current entry. */
    struct range offsets;   /* The offsets of those records. */
    struct message *head;
};

static void close_source(struct message_source *base)
{
    struct log_source *source = CONTAINER_OF(base, struct log_source, source);
    log_reader_close(&source->reader);
    free(source->head);
    free(source);
}

static enum log_read read_source(struct message_source *base, uint64_t offset, struct record *record)
{
    struct log_source *source = CONTAINER_OF(base, struct log_source, source);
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
        if (!record_scan(&source->records, source->head, &record->notes, &record->data))
            return log_reader_refuse(&source->reader, source->offsets.first, "is cut short");
        record->offset = source->offsets.first++;
    } while (record->offset < offset);
    record->head = source->head;
    return LOG_READ_FOUND;
}

struct message_source *message_source_open(struct log *log, struct task *wake)
{
    struct log_source *source = xcalloc(1, sizeof *source);
    source->source = (struct message_source){read_source, close_source, &source->reader};
    source->head = xmalloc(sizeof *source->head);
    log_reader_init(&source->reader, log, wake);
    return &source->source;
}

enum log_read message_source_read_exactly(struct message_source *source, uint64_t offset, struct record *record)
{
    enum log_read result = source->read(source, offset, record);
    if (result == LOG_READ_END || (result == LOG_READ_FOUND && record->offset != offset))
        return log_reader_refuse(source->reader, offset, "is missing");
    return result;
}
