#include "store/backup/backup_writer.h"

#include <errno.h>
#include <stdio.h>

#include "core/base/scanner.h"
#include "store/backup/backup.h"
#include "store/disk/file_header.h"
#include "store/internal.h"
#include "store/journal/journal_batch.h"

#define STAGING BACKUP_MARKER ".staging"
#define STAGED_MARKER STAGING "/" BACKUP_MARKER
#define MARKER_DRAFT STAGING "/draft"

enum { COPY_SIZE = 1024 * 1024, FRAME_SIZE_MAX = 1024 * 1024 * 1024, JOURNAL_FILES = 2 };

static struct segment_path staged_path(const char *path)
{
    struct segment_path staged;
    const char *slash = strrchr(path, '/');
    snprintf(staged.text, sizeof staged.text, STAGING "/%.*s", (int)(sizeof staged.text - sizeof STAGING - 1),
             slash ? slash + 1 : path);
    return staged;
}

/* ---- Settling ---- */

static void add_name(void *names, const char *name)
{
    if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, BACKUP_MARKER) != 0)
        RING_PUSH((struct ring *)names, char *) = xformat("%s", name);
}

static int move_into_place(struct disk *disk, const char *name)
{
    struct segment segment;
    return disk->rename(disk, staged_path(name).text,
                        segment_parse_name(name, &segment) ? segment_path(&segment).text : name);
}

static bool sync_directories(struct disk *disk, struct error *err)
{
    static const char *const directories[] = {SEGMENT_DIRECTORY, ".", STAGING};
    for (size_t i = 0; i < LENGTH(directories); i++)
        if (!disk_check(disk->sync_directory(disk, directories[i]), "sync the backup", err))
            return false;
    return true;
}

bool backup_is_unsettled(struct disk *disk)
{
    return disk_file_size(disk, STAGED_MARKER) >= 0;
}

bool backup_settle(struct disk *disk, struct error *err)
{
    bool is_whole = backup_is_unsettled(disk);
    struct ring names = RING_OF(char *);
    int result = disk->list(disk, STAGING, add_name, &names);
    if (result == -ENOENT)
        return true;
    /* A kill may have left the marker's name unsynced. */
    if (result >= 0)
        result = disk->sync_directory(disk, STAGING);
    RING_EACH (name, &names, char *) {
        if (result >= 0)
            result = is_whole ? move_into_place(disk, *name) : disk->remove(disk, staged_path(*name).text);
        free(*name);
    }
    ring_free(&names);
    if (!disk_check(result, "clear " STAGING "/", err))
        return false;
    return !is_whole ||
           (sync_directories(disk, err) && disk_check(move_into_place(disk, BACKUP_MARKER), "finish the backup", err) &&
            sync_directories(disk, err));
}

/* ---- Opening ---- */

static bool write_small_file(struct disk *disk, const char *path, struct bytes text, struct error *err)
{
    int file = disk->open(disk, path, DISK_CREATE);
    bool ok = disk_check(file, "write the backup", err) &&
              disk_check(disk->write(disk, file, text, 0), "write the backup", err) &&
              disk_check(disk->sync(disk, file), "sync the backup", err);
    if (file >= 0)
        disk->close(disk, file);
    return ok;
}

/* An operator may keep a file or a folder under the marker's name, even beside a broker's data. */
static bool check_marker(struct disk *disk, struct error *err)
{
    uint8_t text[sizeof BACKUP_OF_LONE_NODE];
    ssize_t size = disk_read_file(disk, BACKUP_MARKER, text, sizeof text, 0);
    if (size != -EISDIR && !disk_check(size, "read " BACKUP_MARKER, err))
        return false;
    struct bytes word = {text, (size_t)MAX(size, 0)};
    return size == 0 || bytes_equal(word, BYTES(BACKUP_OF_LONE_NODE)) || bytes_equal(word, BYTES(BACKUP_OF_MEMBER)) ||
           error_set(err, ERROR_INVALID, "what it holds as '" BACKUP_MARKER "' is not a backup's marker");
}

/* An empty marker tells a broker that the directory is not a new data directory, should the first backup fail. */
static bool claim_directory(struct disk *disk, const struct segment_files *files, struct error *err)
{
    if (!disk_has(disk, BACKUP_MARKER)) {
        if (files->list.count || disk_has(disk, journal_path(0)) || disk_has(disk, journal_path(1)))
            return error_set(err, ERROR_INVALID, "it holds a broker's data, which a backup would overwrite");
        if (!write_small_file(disk, BACKUP_MARKER, BYTES(""), err))
            return false;
    }
    return recovery_make_directories(disk, err) &&
           disk_check(disk->make_directory(disk, STAGING), "write the backup", err) && sync_directories(disk, err);
}

/* A file that cannot be read is left out, and so it is sent again. */
static void add_to_inventory(struct disk *disk, const struct segment *segment, struct buffer *inventory)
{
    uint8_t sample[BACKUP_SAMPLE_SIZE];
    int64_t size = disk_file_size(disk, segment_path(segment).text);
    int64_t sample_size = MIN(size, (int64_t)sizeof sample);
    if (size < 0 || disk_read_file(disk, segment_path(segment).text, sample, (size_t)sample_size,
                                   (uint64_t)(size - sample_size)) != sample_size)
        return;
    buffer_add_u64(inventory, segment->log_id);
    buffer_add_u64(inventory, segment->number);
    buffer_add_u64(inventory, (uint64_t)size);
    buffer_add_u32(inventory, bytes_crc32(0, (struct bytes){sample, (size_t)sample_size}));
}

bool backup_writer_open(struct backup_writer *writer, struct disk *disk, struct buffer *inventory, struct error *err)
{
    *writer = (struct backup_writer){.disk = disk, .segments = RING_OF(struct segment), .file = -1};
    struct segment_files files = SEGMENT_FILES_EMPTY;
    bool ok = (!disk_has(disk, BACKUP_MARKER) || (check_marker(disk, err) && backup_settle(disk, err))) &&
              recovery_list_files(disk, &files, err) && claim_directory(disk, &files, err);
    for (size_t i = 0; ok && i < files.list.count; i++)
        add_to_inventory(disk, ring_at(&files.list, i), inventory);
    segment_files_free(&files);
    writer->is_claimed = ok;
    return ok;
}

void backup_writer_close(struct backup_writer *writer)
{
    if (writer->file >= 0)
        writer->disk->close(writer->disk, writer->file);
    if (writer->is_claimed && !writer->is_finished)
        backup_settle(writer->disk, &(struct error){0});
    ring_free(&writer->segments);
    buffer_free(&writer->input);
    buffer_free(&writer->absent_queues);
}

/* ---- Files ---- */

static bool refuse_stream(struct error *err)
{
    return error_set(err, ERROR_SYNTAX, "the broker's answer is not a backup");
}

static bool write_data(struct backup_writer *writer, struct bytes data, struct error *err)
{
    struct disk *disk = writer->disk;
    if (writer->file < 0 || data.size > writer->size - writer->position)
        return refuse_stream(err);
    int result = disk->write(disk, writer->file, data, writer->position);
    writer->position += data.size;
    /* Much unwritten data would hold up the syncs of a broker on the same disk. */
    writer->unsynced_size += data.size;
    if (result >= 0 && writer->unsynced_size >= COPY_SIZE) {
        writer->unsynced_size = 0;
        result = disk->sync(disk, writer->file);
        if (disk->drop_cache)
            disk->drop_cache(disk, writer->file, writer->position);
    }
    return disk_check(result, "write the backup", err);
}

/* Goes on up to `end` with the bytes of the file `source`, or with zeros if that is NULL. */
static bool fill(struct backup_writer *writer, const char *source, uint64_t end, struct error *err)
{
    uint8_t *block = xcalloc(COPY_SIZE, 1);
    bool ok = true;
    while (ok && writer->position < end) {
        size_t size = MIN(end - writer->position, COPY_SIZE);
        ok = !source || disk_read_file(writer->disk, source, block, size, writer->position) == (ssize_t)size ||
             error_set(err, ERROR_INTERNAL, "cannot read %s; remove it, and it is sent again", source);
        ok = ok && write_data(writer, (struct bytes){block, size}, err);
    }
    free(block);
    return ok;
}

/* Only the journal ends in zeros. */
static bool end_file(struct backup_writer *writer, struct error *err)
{
    if (writer->file < 0)
        return true;
    bool ok = writer->position == writer->size ||
              (writer->segments.count ? refuse_stream(err) : fill(writer, NULL, writer->size, err));
    ok = ok && disk_check(writer->disk->sync(writer->disk, writer->file), "sync the backup", err);
    writer->disk->close(writer->disk, writer->file);
    writer->file = -1;
    return ok;
}

/* A path comes from the network, so only those that a store uses are taken. */
static bool take_path(struct backup_writer *writer, const char *path)
{
    struct segment segment;
    if (writer->journal_files++ < JOURNAL_FILES)
        return strcmp(path, journal_path(0)) == 0 || strcmp(path, journal_path(1)) == 0;
    writer->journal_files = JOURNAL_FILES;
    if (!segment_parse_name(staged_path(path).text + sizeof STAGING, &segment))
        return false;
    RING_PUSH(&writer->segments, struct segment) = segment;
    return strcmp(path, segment_path(&segment).text) == 0;
}

static bool begin_file(struct backup_writer *writer, struct bytes body, struct error *err)
{
    struct scanner in = scanner_of(body);
    uint64_t kept = scan_u64(&in), size = scan_u64(&in);
    struct segment_path path;
    snprintf(path.text, sizeof path.text, "%.*s", BYTES_ARGS(in.rest));
    if (!end_file(writer, err))
        return false;
    if (in.failed || kept > size || !take_path(writer, path.text))
        return refuse_stream(err);
    writer->total_size += size;
    writer->position = 0;
    writer->size = size;
    if (kept == size)
        return true;
    writer->file = writer->disk->open(writer->disk, staged_path(path.text).text, DISK_CREATE);
    return disk_check(writer->file, "write the backup", err) && fill(writer, path.text, kept, err);
}

/* The first bytes of all are the journal's header, which names the store. */
static bool check_owner(struct backup_writer *writer, struct error *err)
{
    struct disk *disk = writer->disk;
    struct file_header earlier, received;
    int file = disk->open(disk, journal_path(0), DISK_READ);
    bool has_earlier = file >= 0 && file_header_read(disk, file, "", JOURNAL_MAGIC, &earlier, &(struct error){0});
    if (file >= 0)
        disk->close(disk, file);
    return file_header_read(disk, writer->file, "the broker's journal", JOURNAL_MAGIC, &received, err) &&
           (!has_earlier || earlier.owner == received.owner ||
            error_set(err, ERROR_CONFLICT,
                      "it holds the backup of another node, or of this one before a reset; use another directory"));
}

/* ---- The end ---- */

static int compare_numbers(const void *first, const void *second)
{
    return compare_u64(((const struct segment *)first)->number, ((const struct segment *)second)->number);
}

/* A file that stays does no harm, since the journal does not name it. */
static void remove_stale_segments(struct backup_writer *writer)
{
    struct segment_files files = SEGMENT_FILES_EMPTY;
    recovery_list_files(writer->disk, &files, &(struct error){0});
    ring_sort(&writer->segments, compare_numbers, false);
    RING_EACH (file, &files.list, const struct segment) {
        size_t slot = ring_search(&writer->segments, offsetof(struct segment, number), file->number);
        const struct segment *kept = slot < writer->segments.count ? ring_at(&writer->segments, slot) : NULL;
        if (!kept || kept->number != file->number || kept->log_id != file->log_id)
            writer->disk->remove(writer->disk, segment_path(file).text);
    }
    segment_files_free(&files);
}

static bool finish(struct backup_writer *writer, struct bytes body, struct error *err)
{
    struct disk *disk = writer->disk;
    struct bytes word = bytes_take_word(&body, '\n');
    if (writer->journal_files < JOURNAL_FILES || word.size == 0)
        return refuse_stream(err);
    if (!end_file(writer, err) || !write_small_file(disk, MARKER_DRAFT, word, err) || !sync_directories(disk, err) ||
        !disk_check(disk->rename(disk, MARKER_DRAFT, STAGED_MARKER), "finish the backup", err) ||
        !backup_settle(disk, err))
        return false;
    remove_stale_segments(writer);
    buffer_add(&writer->absent_queues, body);
    writer->is_finished = true;
    return true;
}

static bool take_frame(struct backup_writer *writer, enum backup_frame_kind kind, struct bytes body, struct error *err)
{
    bool is_first = writer->received_size == 0;
    switch (writer->is_finished ? 0 : kind) {
    case BACKUP_FILE:
        return begin_file(writer, body, err);
    case BACKUP_DATA:
        writer->received_size += body.size;
        return body.size == 0 || (write_data(writer, body, err) && (!is_first || check_owner(writer, err)));
    case BACKUP_END:
        return finish(writer, body, err);
    case BACKUP_FAILURE:
        return error_set(err, ERROR_UNAVAILABLE, "%.*s", BYTES_ARGS(body));
    default:
        return refuse_stream(err);
    }
}

bool backup_writer_feed(struct backup_writer *writer, struct bytes data, struct error *err)
{
    buffer_add(&writer->input, data);
    struct bytes rest = buffer_bytes(&writer->input);
    while (rest.size >= BACKUP_FRAME_HEADER_SIZE) {
        size_t size = load_u32(rest.data + 1);
        if (size > FRAME_SIZE_MAX)
            return refuse_stream(err);
        if (rest.size - BACKUP_FRAME_HEADER_SIZE < size)
            break;
        if (!take_frame(writer, rest.data[0], (struct bytes){rest.data + BACKUP_FRAME_HEADER_SIZE, size}, err))
            return false;
        rest = bytes_skip(rest, BACKUP_FRAME_HEADER_SIZE + size);
    }
    if (rest.size < writer->input.size)
        memmove(writer->input.data, rest.data, rest.size);
    writer->input.size = rest.size;
    return true;
}
