#include "store/segment/segment_scan.h"

#include "store/disk/file_header.h"

enum { WINDOW = 4096 };

/* A test that is cheap enough to make at every byte. The checksum then decides. */
static bool may_begin_entry(const struct segment *segment, uint64_t last_index, const uint8_t *header)
{
    struct entry entry = entry_parse((struct bytes){header, ENTRY_HEADER_SIZE}, NULL);
    return entry.kind >= ENTRY_MESSAGES && entry.kind <= ENTRY_MEMBERS && entry.index > last_index &&
           entry.index >= segment->first_index && entry.index <= segment->last_index;
}

static bool stops_at(const struct segment_scan *scan, const struct error *fault, struct error *err)
{
    if (!scan->fails_at_read_error || fault->code != ERROR_UNAVAILABLE)
        return false;
    *err = *fault;
    return true;
}

/* Leaves a read error in `fault`. */
static bool next_at(struct segment_reader *reader, uint64_t position, struct entry *entry, struct error *fault)
{
    struct error own;
    reader->position = position;
    bool found = segment_reader_next(reader, entry, &own);
    if (own.code == ERROR_UNAVAILABLE)
        *fault = own;
    return found;
}

/* Finds the first whole entry from the reader's position on. Returns where it starts, or else the segment's size. */
static uint64_t resume(struct segment_reader *reader, uint64_t last_index, struct entry *entry, struct error *fault)
{
    struct disk *disk = reader->disk;
    uint8_t window[WINDOW + ENTRY_HEADER_SIZE - 1];
    /* Reads are short, so that an unreadable sector costs little of the data around it. */
    reader->run_size = WINDOW;
    for (uint64_t start = reader->position; start < reader->segment.size; start += WINDOW) {
        ssize_t got = disk->read(disk, reader->file, window, sizeof window, start);
        if (got < 0)
            error_format(fault, ERROR_UNAVAILABLE, "cannot read %s: %s", segment_path(&reader->segment).text,
                         strerror((int)-got));
        for (ssize_t at = 0; at + ENTRY_HEADER_SIZE <= got; at++)
            if (may_begin_entry(&reader->segment, last_index, window + at) &&
                next_at(reader, start + (uint64_t)at, entry, fault))
                return start + (uint64_t)at;
    }
    return reader->segment.size;
}

static void skip(const struct segment_scan *scan, uint64_t first, uint64_t end)
{
    if (scan->skip && first < end)
        scan->skip(scan->context, (struct range){first, end});
}

static bool scan_entries(struct segment_reader *reader, const struct segment_scan *scan, struct error *err)
{
    struct entry entry;
    for (uint64_t last_index = 0; last_index < reader->segment.last_index; last_index = entry.index) {
        struct error fault;
        if (!segment_reader_next(reader, &entry, &fault)) {
            if (fault.code == 0)
                return true;
            uint64_t first = reader->position, end = resume(reader, last_index, &entry, &fault);
            if (stops_at(scan, &fault, err))
                return false;
            skip(scan, first, end);
            if (end == reader->segment.size)
                return true;
        }
        if (!scan->visit(scan->context, &entry, err))
            return false;
    }
    return true;
}

bool segment_scan(struct disk *disk, const struct segment *segment, const struct segment_scan *scan, struct error *err)
{
    struct segment_reader reader;
    struct error fault = {0};
    bool ok = segment_reader_open(&reader, disk, segment, &fault) ||
              (segment_fault_is_damage(&fault) && !stops_at(scan, &fault, err));
    if (!ok) {
        *err = fault;
    } else if (fault.code == ERROR_NOT_FOUND) {
        skip(scan, 0, segment->size);
    } else {
        skip(scan, 0, fault.code ? FILE_HEADER_SIZE : 0);
        ok = scan_entries(&reader, scan, err);
    }
    segment_reader_close(&reader);
    return ok;
}
