#include "store/segment/segment.h"

#include <errno.h>

#include "core/base/logger.h"
#include "store/disk/file_header.h"
#include "store/segment/segment_index.h"

enum {
    RUN_SIZE = 256 * 1024,
    STAGED_MAX = 32 * 1024, /* Smaller entries are gathered into one write. */
};

struct segment_path segment_path(const struct segment *segment)
{
    struct segment_path path;
    snprintf(path.text, sizeof path.text, SEGMENT_DIRECTORY "/%" PRIu64 "-%" PRIu64 ".seg", segment->log_id,
             segment->number);
    return path;
}

bool segment_parse_name(const char *name, struct segment *segment)
{
    const char *dash = strchr(name, '-'), *dot = dash ? strchr(dash, '.') : NULL;
    if (!dot || (strcmp(dot, ".seg") != 0 && strcmp(dot, ".idx") != 0))
        return false;
    *segment = (struct segment){0};
    return bytes_to_u64((struct bytes){(const uint8_t *)name, (size_t)(dash - name)}, &segment->log_id) &&
           bytes_to_u64((struct bytes){(const uint8_t *)dash + 1, (size_t)(dot - dash - 1)}, &segment->number);
}

void segment_include(struct segment *segment, const struct entry *entry)
{
    bool first = segment->first_index == 0;
    if (first)
        segment->first_index = entry->index;
    if (first || entry->count) {
        if (segment->offsets.first == segment->offsets.end)
            segment->offsets.first = entry->offset;
        segment->offsets.end = entry_end_offset(entry);
        segment->last_timestamp = entry->timestamp;
    }
    segment->last_index = entry->index;
    segment->live_count += entry->count;
    segment->size += entry_bytes(entry).size;
}

bool segment_remove(struct disk *disk, const struct segment *segment)
{
    struct segment_path path = segment_path(segment);
    int result = segment->damaged ? disk_quarantine(disk, path.text) : disk->remove(disk, path.text);
    bool is_gone = result == 0 || (result == -ENOENT && !segment->damaged);
    if (!is_gone)
        logger_error("cannot remove %s: %s", path.text, strerror(-result));
    disk->remove(disk, segment_index_path(segment).text);
    return is_gone;
}

void segment_writer_open(struct segment_writer *writer, struct disk *disk, const struct segment *segment)
{
    *writer = (struct segment_writer){.disk = disk, .segment = *segment, .size_before = segment->size};
    writer->file = disk->open(disk, segment_path(segment).text, segment->size ? DISK_WRITE : DISK_CREATE);
    writer->result = MIN(writer->file, 0);
    if (segment->size)
        return;
    writer->segment.size = FILE_HEADER_SIZE;
    if (writer->result == 0)
        writer->result = file_header_write(disk, writer->file, SEGMENT_MAGIC,
                                           (struct file_header){FILE_FORMAT_FIRST, segment->log_id});
}

static void write_at(struct segment_writer *writer, struct bytes bytes, uint64_t position)
{
    if (writer->result == 0 && bytes.size)
        writer->result = writer->disk->write(writer->disk, writer->file, bytes, position);
}

static void write_staged(struct segment_writer *writer)
{
    write_at(writer, buffer_bytes(&writer->staged), writer->segment.size - writer->staged.size);
    writer->staged.size = 0;
}

void segment_writer_add(struct segment_writer *writer, const struct entry *entry)
{
    struct bytes bytes = entry_bytes(entry);
    if (bytes.size > STAGED_MAX || writer->staged.size > RUN_SIZE)
        write_staged(writer);
    if (bytes.size > STAGED_MAX)
        write_at(writer, bytes, writer->segment.size);
    else
        buffer_add(&writer->staged, bytes);
    segment_index_note(writer->disk, &writer->segment, entry, writer->segment.size);
    segment_include(&writer->segment, entry);
}

bool segment_writer_finish(struct segment_writer *writer)
{
    write_staged(writer);
    buffer_free(&writer->staged);
    if (disk_out_of_space(writer->result))
        return false;
    disk_require(writer->result, "write", segment_path(&writer->segment).text);
    return true;
}

void segment_writer_close(struct segment_writer *writer, bool undo, bool sync)
{
    struct disk *disk = writer->disk;
    struct segment_path path = segment_path(&writer->segment);
    if (undo && writer->size_before == 0)
        segment_remove(disk, &writer->segment);
    if (writer->file < 0)
        return;
    if (undo)
        disk_require(disk->truncate(disk, writer->file, writer->size_before), "truncate", path.text);
    if (sync)
        disk_require(disk->sync(disk, writer->file), "sync", path.text);
    disk->close(disk, writer->file);
}

bool segment_reader_open(struct segment_reader *reader, struct disk *disk, const struct segment *segment,
                         struct error *err)
{
    struct segment_path path = segment_path(segment);
    *reader =
        (struct segment_reader){.disk = disk, .segment = *segment, .position = FILE_HEADER_SIZE, .run_size = RUN_SIZE};
    reader->file = disk->open(disk, path.text, DISK_READ);
    if (reader->file < 0)
        return error_set(err, reader->file == -ENOENT ? ERROR_NOT_FOUND : ERROR_DENIED, "cannot open %s: %s", path.text,
                         strerror(-reader->file));
    struct file_header header;
    if (!file_header_read(disk, reader->file, path.text, SEGMENT_MAGIC, &header, err))
        return false;
    return header.owner == segment->log_id || error_set(err, ERROR_NOT_FOUND, "%s belongs to another log", path.text);
}

bool segment_fault_is_damage(const struct error *fault)
{
    return fault->code != ERROR_DENIED && fault->code != ERROR_UNSUPPORTED;
}

void segment_reader_close(struct segment_reader *reader)
{
    free(reader->block);
    if (reader->file >= 0)
        reader->disk->close(reader->disk, reader->file);
}

/* Reads on until `raw`, which is the start of the block, has that size or the file ends. */
static bool read_raw(struct segment_reader *reader, size_t size, struct bytes *raw, struct error *err)
{
    reader->block = xrealloc(reader->block, sizeof *reader->block + size);
    reader->block->references = 1;
    ssize_t got = reader->disk->read(reader->disk, reader->file, reader->block->data + raw->size, size - raw->size,
                                     reader->position + raw->size);
    *raw = (struct bytes){reader->block->data, raw->size + (size_t)MAX(got, 0)};
    return got >= 0 || error_set(err, ERROR_UNAVAILABLE, "cannot read %s at offset %" PRIu64 ": %s",
                                 segment_path(&reader->segment).text, reader->position, strerror((int)-got));
}

/* The size up to the end of the last entry that has its header in `raw`. Later entries count only within two runs. */
static size_t claimed_size(struct bytes raw, size_t run_size)
{
    size_t size = 0;
    while (size + ENTRY_HEADER_SIZE <= raw.size) {
        size_t end = size + entry_claimed_size(bytes_skip(raw, size));
        if (size > 0 && end > 2 * run_size)
            break;
        size = end;
    }
    return size;
}

static bool is_cut_off(const struct segment *segment, struct bytes entry)
{
    return segment->sealed && entry_parse(entry, NULL).index > segment->last_index;
}

/* Reads at least one entry. Damage further on is reported only once the entries before it have been taken. */
static bool read_run(struct segment_reader *reader, struct error *err)
{
    uint64_t left = reader->segment.size - reader->position;
    struct bytes raw = {0};
    free(reader->block);
    reader->block = NULL;
    reader->block_position = reader->position;
    if (!read_raw(reader, MIN(left, reader->run_size), &raw, err))
        return false;
    size_t whole = claimed_size(raw, reader->run_size);
    if (whole > raw.size && whole <= left && !read_raw(reader, whole, &raw, err))
        return false;

    size_t size = 0;
    bool cut = false;
    while (entry_is_intact(bytes_skip(raw, size)) && !(cut = is_cut_off(&reader->segment, bytes_skip(raw, size))))
        size += entry_claimed_size(bytes_skip(raw, size));
    if (size == 0 && !cut)
        return error_set(err, ERROR_INTERNAL, "%s is damaged at offset %" PRIu64, segment_path(&reader->segment).text,
                         reader->position);
    reader->run = (struct bytes){raw.data, size};
    reader->position = cut ? reader->segment.size : reader->position + size;
    return size > 0;
}

bool segment_reader_next(struct segment_reader *reader, struct entry *entry, struct error *err)
{
    err->code = 0;
    if (reader->run.size == 0 && (reader->position >= reader->segment.size || !read_run(reader, err)))
        return false;
    *entry = entry_parse(reader->run, NULL);
    reader->run = bytes_skip(reader->run, entry_bytes(entry).size);
    return true;
}

bool segment_reader_seek(struct segment_reader *reader, struct entry_target target, uint64_t position,
                         struct error *err)
{
    reader->run = (struct bytes){0};
    reader->position = position ? position : segment_index_find(reader->disk, &reader->segment, reader->file, target);
    bool unindexed = !position && reader->position == FILE_HEADER_SIZE && !reader->segment.sealed;
    for (struct entry entry; segment_reader_next(reader, &entry, err);) {
        struct bytes bytes = entry_bytes(&entry);
        if (entry_reaches(&entry, target)) {
            reader->run = (struct bytes){bytes.data, bytes.size + reader->run.size};
            return true;
        }
        if (unindexed)
            segment_index_note(reader->disk, &reader->segment, &entry,
                               reader->position - reader->run.size - bytes.size);
    }
    return err->code == 0;
}
