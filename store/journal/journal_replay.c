/* Finds the batches that count, and tells a write that never finished from damage. One batch is in flight at a time,
 * so a broken batch is damage exactly when a later one exists. */

#include "store/journal/journal_batch.h"

enum { SCAN_SIZE = 1024 * 1024 };

static size_t read_at(const struct journal *journal, uint64_t generation, uint8_t *out, size_t size, uint64_t position)
{
    int file = journal->files[generation & 1];
    ssize_t got = file < 0 ? 0 : journal->disk->read(journal->disk, file, out, size, position);
    if (got < 0 && journal->is_checked)
        return 0;
    disk_require(got, "read", journal_path(generation));
    return (size_t)got;
}

bool journal_read_header(const struct journal *journal, uint64_t generation, uint64_t position,
                         struct batch_header *header)
{
    uint8_t bytes[JOURNAL_BATCH_HEADER_SIZE] = {0};
    read_at(journal, generation, bytes, sizeof bytes, position);
    return batch_header_decode(header, bytes) && header->store_id == journal->store_id;
}

bool journal_read_records(const struct journal *journal, uint64_t position, const struct batch_header *header,
                          struct buffer *records)
{
    records->size = 0;
    /* No memory is taken for what the file cannot hold. */
    uint64_t last = position + JOURNAL_BATCH_HEADER_SIZE + header->size - 1;
    if (header->size > SCAN_SIZE && read_at(journal, header->generation, &(uint8_t){0}, 1, last) == 0)
        return false;
    uint8_t *out = buffer_reserve(records, header->size);
    records->size = read_at(journal, header->generation, out, header->size, position + JOURNAL_BATCH_HEADER_SIZE);
    return records->size == header->size && bytes_crc32(0, buffer_bytes(records)) == header->crc;
}

/* Reads the batch that `at` expects next, and moves past it. */
static bool read_batch(struct journal *at, struct buffer *records)
{
    struct batch_header header;
    if (!journal_read_header(at, at->generation, at->position, &header) || header.generation != at->generation ||
        header.sequence != at->sequence || !journal_read_records(at, at->position, &header, records))
        return false;
    at->position += batch_extent(header.size);
    at->sequence++;
    at->complete = header.complete;
    return true;
}

void journal_find_start(struct journal *journal, struct buffer *records)
{
    journal->generation = journal->sequence = 0;
    journal->position = JOURNAL_BLOCK;
    for (unsigned which = 0; which < 2; which++) {
        struct batch_header first;
        if (!journal_read_header(journal, which, JOURNAL_BLOCK, &first) || first.generation <= journal->generation)
            continue;
        struct journal at = *journal;
        at.generation = first.generation;
        at.sequence = first.sequence;
        at.complete = false;
        while (!at.complete && read_batch(&at, records))
            continue;
        if (at.complete) {
            journal->generation = first.generation;
            journal->sequence = first.sequence;
        }
    }
    journal->complete = true;
}

bool journal_read_next(struct journal *journal, struct buffer *records)
{
    if (read_batch(journal, records))
        return true;
    if (!journal->complete)
        return false;
    struct journal next = *journal;
    journal_rotate(&next);
    if (!read_batch(&next, records))
        return false;
    *journal = next;
    return true;
}

static bool has_later_batch(const struct journal *journal, uint64_t generation, uint64_t position)
{
    uint8_t *chunk = xmalloc(SCAN_SIZE);
    bool found = false;
    for (size_t got = SCAN_SIZE; got == SCAN_SIZE && !found; position += got) {
        got = read_at(journal, generation, chunk, SCAN_SIZE, position);
        for (size_t at = 0; at + JOURNAL_BATCH_HEADER_SIZE <= got && !found; at += JOURNAL_BLOCK) {
            struct batch_header header;
            found = batch_header_decode(&header, chunk + at) && header.store_id == journal->store_id &&
                    header.sequence > journal->sequence;
        }
    }
    free(chunk);
    return found;
}

/* Looks at a place where the next batch could have been written. */
static bool check_for_damage(const struct journal *journal, uint64_t generation, uint64_t position, struct error *err)
{
    struct batch_header header;
    bool untouched = generation > journal->generation && journal_read_header(journal, generation, position, &header) &&
                     header.generation < journal->generation;
    if (untouched || !has_later_batch(journal, generation, position))
        return true;
    return error_set(err, ERROR_INTERNAL,
                     "%s is damaged at offset %" PRIu64 ", before batches that are whole; nothing has been changed",
                     journal_path(generation), position);
}

bool journal_is_torn_at(const struct journal *journal, uint64_t generation, uint64_t position)
{
    struct batch_header header;
    journal_read_header(journal, generation, position, &header);
    /* Two matches out of three suffice, so that one flipped bit cannot make a confirmed batch look like no batch. */
    int signs = (header.store_id == journal->store_id) + (header.generation == generation) +
                (header.sequence == journal->sequence);
    return signs >= 2 && header.store_id != 0;
}

static void cut_if_torn(struct journal *journal, uint64_t generation, uint64_t position)
{
    if (!journal_is_torn_at(journal, generation, position))
        return;
    struct batch_header header;
    bool whole = journal_read_header(journal, generation, position, &header);
    static const uint8_t zeros[JOURNAL_BATCH_HEADER_SIZE];
    int file = journal->files[generation & 1];
    const char *path = journal_path(generation);
    disk_quarantine_range(journal->disk, file, path, position, whole ? batch_extent(header.size) : SCAN_SIZE);
    disk_require(journal->disk->write(journal->disk, file, (struct bytes){zeros, sizeof zeros}, position), "write",
                 path);
    journal->was_torn = true;
}

bool journal_replay(struct journal *journal, journal_visitor *visit, void *context, struct error *err)
{
    struct buffer records = {0};
    journal_find_start(journal, &records);
    bool ok = true;
    while (ok && journal_read_next(journal, &records))
        ok = visit(context, buffer_bytes(&records), err);
    buffer_free(&records);

    if (!ok || !check_for_damage(journal, journal->generation, journal->position, err) ||
        !check_for_damage(journal, journal->generation + 1, JOURNAL_BLOCK, err))
        return false;
    if (journal->position >= journal->sizes[journal->generation & 1])
        return journal_refuse_short(journal->generation, err);
    cut_if_torn(journal, journal->generation, journal->position);
    cut_if_torn(journal, journal->generation + 1, JOURNAL_BLOCK);
    return true;
}
