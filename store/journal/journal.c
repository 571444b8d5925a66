#include "store/journal/journal.h"

#include <errno.h>

#include "store/disk/file_header.h"
#include "store/journal/journal_batch.h"
#include "store/store.h"

enum {
    CHECKED_SIZE = JOURNAL_BATCH_HEADER_SIZE - 4,
    FLAG_COMPLETE = 1,
    ALIGNED_SIZE = 1024 * 1024,
};

const char *journal_path(uint64_t generation)
{
    return generation & 1 ? "journal.1" : "journal.0";
}

bool journal_refuse_short(uint64_t generation, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "%s has been cut short", journal_path(generation));
}

uint64_t batch_extent(uint64_t records_size)
{
    return (JOURNAL_BATCH_HEADER_SIZE + records_size + JOURNAL_BLOCK - 1) / JOURNAL_BLOCK * JOURNAL_BLOCK;
}

static void batch_header_encode(const struct batch_header *header, uint8_t *bytes)
{
    uint8_t *at = put_u64(put_u64(put_u64(bytes, header->store_id), header->generation), header->sequence);
    at = put_u32(put_u32(put_u32(at, header->size), header->complete ? FLAG_COMPLETE : 0), header->crc);
    put_u32(at, bytes_crc32(0, (struct bytes){bytes, CHECKED_SIZE}));
}

bool batch_header_decode(struct batch_header *header, const uint8_t *bytes)
{
    *header = (struct batch_header){
        .store_id = load_u64(bytes),
        .generation = load_u64(bytes + 8),
        .sequence = load_u64(bytes + 16),
        .size = load_u32(bytes + 24),
        .complete = load_u32(bytes + 28) & FLAG_COMPLETE,
        .crc = load_u32(bytes + 32),
    };
    return load_u32(bytes + CHECKED_SIZE) == bytes_crc32(0, (struct bytes){bytes, CHECKED_SIZE});
}

/* Fills the file with zeros until it reaches `size`. */
static int grow(struct disk *disk, int file, uint64_t *size, uint64_t wanted)
{
    /* Writes a block at a time: one large write would make large folios, which a small write later dirties whole. */
    static const uint8_t zeros[JOURNAL_BLOCK];
    for (; *size < wanted; *size += sizeof zeros) {
        int result = disk->write(disk, file, (struct bytes){zeros, sizeof zeros}, *size);
        if (result < 0)
            return result;
    }
    return 0;
}

static int create_file(struct disk *disk, const char *path, uint64_t store_id)
{
    int file = disk->open(disk, path, DISK_CREATE);
    if (file < 0)
        return file;
    uint64_t size = 0;
    int result = grow(disk, file, &size, JOURNAL_FIRST_SIZE);
    if (result == 0)
        result = file_header_write(disk, file, JOURNAL_MAGIC, (struct file_header){FILE_FORMAT_FIRST, store_id});
    if (result == 0)
        result = disk->sync(disk, file);
    disk->close(disk, file);
    return result;
}

/* journal.0 gets its name last, so a journal that has that file is complete. */
static bool create(struct disk *disk, struct error *err)
{
    static const char draft[] = "journal.new";
    uint64_t store_id;
    random_fill(&store_id, sizeof store_id);
    int result = create_file(disk, journal_path(1), store_id);
    if (result == 0)
        result = create_file(disk, draft, store_id);
    if (result == 0)
        result = disk->sync_directory(disk, ".");
    if (result == 0)
        result = disk->rename(disk, draft, journal_path(0));
    return disk_check(result, "create the journal", err);
}

static bool holds_batches(struct disk *disk, const char *path)
{
    uint8_t bytes[8] = {0};
    disk_read_file(disk, path, bytes, sizeof bytes, JOURNAL_BLOCK);
    return load_u64(bytes) != 0;
}

static bool is_uninitialized(struct disk *disk)
{
    return !disk_has(disk, journal_path(0)) && !holds_batches(disk, journal_path(1));
}

bool journal_check_format(struct disk *disk, struct error *err)
{
    for (unsigned which = 0; which < 2; which++) {
        int file = disk->open(disk, journal_path(which), DISK_READ);
        if (file < 0)
            continue;
        struct file_header header;
        bool known = file_header_read(disk, file, journal_path(which), JOURNAL_MAGIC, &header, err) ||
                     err->code != ERROR_UNSUPPORTED;
        disk->close(disk, file);
        if (!known)
            return false;
    }
    return true;
}

static bool open_file(struct journal *journal, unsigned which, struct error *err)
{
    struct disk *disk = journal->disk;
    const char *path = journal_path(which);
    int file = journal->files[which] = disk->open(disk, path, DISK_WRITE);
    int64_t size = file < 0 ? file : disk->size(disk, file);
    if (size < 0)
        return error_set(err, ERROR_INTERNAL, "cannot open %s: %s", path, strerror((int)-size));
    journal->sizes[which] = (uint64_t)size / JOURNAL_BLOCK * JOURNAL_BLOCK;
    struct file_header header;
    if (!file_header_read(disk, file, path, JOURNAL_MAGIC, &header, err))
        return false;
    if (which > 0 && header.owner != journal->store_id)
        return error_set(err, ERROR_INTERNAL, "%s comes from another data directory", path);
    journal->store_id = header.owner;
    journal->versions[which] = header.version;
    return size >= JOURNAL_FIRST_SIZE || journal_refuse_short(which, err);
}

bool journal_open(struct journal *journal, struct disk *disk, bool may_create, journal_visitor *visit, void *context,
                  struct error *err)
{
    *journal = (struct journal){.disk = disk, .files = {-1, -1}, .direct_files = {-1, -1}};
    if (may_create && is_uninitialized(disk) && !create(disk, err))
        return false;
    if (!open_file(journal, 0, err) || !open_file(journal, 1, err) || !journal_replay(journal, visit, context, err))
        return error_set(err, err->code, "%s" STORE_DAMAGE_HINT, err->text);
    /* What a killed broker wrote may be only in the page cache, and is about to be acted on. */
    for (unsigned which = 0; which < 2; which++) {
        disk_require(disk->sync(disk, journal->files[which]), "sync", journal_path(which));
        journal->direct_files[which] = disk->open(disk, journal_path(which), DISK_DIRECT);
    }
    disk_require(disk->sync_directory(disk, "."), "sync", "the data directory");
    return true;
}

void journal_close(struct journal *journal)
{
    for (unsigned which = 0; journal->disk && which < 2; which++)
        if (journal->files[which] >= 0)
            journal->disk->close(journal->disk, journal->files[which]);
    for (unsigned which = 0; journal->disk && which < 2; which++)
        if (journal->direct_files[which] >= 0)
            journal->disk->close(journal->disk, journal->direct_files[which]);
    free(journal->aligned);
}

void journal_rotate(struct journal *journal)
{
    assert(journal->complete);
    journal->generation++;
    journal->position = JOURNAL_BLOCK;
    journal->complete = false;
}

uint64_t journal_room(const struct journal *journal)
{
    return journal->sizes[journal->generation & 1] - journal->position;
}

uint64_t journal_next_room(const struct journal *journal)
{
    return MAX(journal->sizes[~journal->generation & 1], JOURNAL_BLOCK) - JOURNAL_BLOCK;
}

/* Only a backup reads the journal while the broker runs, so the page cache would only add its own work to each sync.
 * Writes zeros if the bytes have no data. */
static int write_direct(struct journal *journal, unsigned which, struct bytes blocks, uint64_t position)
{
    int file = journal->direct_files[which] >= 0 ? journal->direct_files[which] : journal->files[which], result = 0;
    if (!journal->aligned)
        journal->aligned = xcheck(aligned_alloc(DISK_BLOCK, ALIGNED_SIZE));
    for (size_t done = 0; result == 0 && done < blocks.size; done += ALIGNED_SIZE) {
        struct bytes part = {journal->aligned, MIN(ALIGNED_SIZE, blocks.size - done)};
        if (blocks.data)
            memcpy(journal->aligned, blocks.data + done, part.size);
        else
            memset(journal->aligned, 0, part.size);
        result = journal->disk->write(journal->disk, file, part, position + done);
    }
    return result;
}

/* On a disk that is nearly full, it takes what is left a block at a time. */
static int grow_ahead(struct journal *journal, unsigned which, uint64_t wanted)
{
    uint64_t *size = &journal->sizes[which],
             extra = (wanted - *size + JOURNAL_BLOCK - 1) / JOURNAL_BLOCK * JOURNAL_BLOCK;
    int result = write_direct(journal, which, (struct bytes){NULL, extra}, *size);
    if (result == 0)
        *size += extra;
    return disk_out_of_space(result) ? grow(journal->disk, journal->files[which], size, wanted) : result;
}

/* Returns false if there is no space. */
static bool ensure_size(struct journal *journal, uint64_t generation, uint64_t size)
{
    unsigned which = generation & 1;
    int result = 0;
    if (journal->sizes[which] < size)
        result = grow_ahead(journal, which, size + JOURNAL_GROWTH);
    if (!disk_out_of_space(result))
        disk_require(result, "write", journal_path(which));
    return journal->sizes[which] >= size;
}

static void shrink(struct journal *journal, uint64_t generation, uint64_t size)
{
    unsigned which = generation & 1;
    size = (size + JOURNAL_GROWTH + JOURNAL_BLOCK - 1) / JOURNAL_BLOCK * JOURNAL_BLOCK;
    if (size < journal->sizes[which] && journal->disk->truncate(journal->disk, journal->files[which], size) == 0) {
        disk_require(journal->disk->sync(journal->disk, journal->files[which]), "sync", journal_path(which));
        journal->sizes[which] = size;
    }
}

/* The header lies within one sector, so a crash leaves the old one or the new. An older broker reads the headers of
 * both files, and so the one that is synced with the batch is enough. */
static int raise_version(struct journal *journal, uint32_t version)
{
    unsigned which = journal->generation & 1;
    if (journal->versions[which] >= version)
        return 0;
    int result = file_header_write(journal->disk, journal->files[which], JOURNAL_MAGIC,
                                   (struct file_header){version, journal->store_id});
    if (result == 0)
        journal->versions[which] = version;
    return result;
}

bool journal_write(struct journal *journal, struct buffer *batch, struct journal_plan plan)
{
    struct disk *disk = journal->disk;
    struct bytes records = bytes_skip(buffer_bytes(batch), JOURNAL_BATCH_HEADER_SIZE);
    struct batch_header header = {
        .store_id = journal->store_id,
        .generation = journal->generation,
        .sequence = journal->sequence,
        .size = (uint32_t)records.size,
        .complete = plan.complete,
        .crc = bytes_crc32(0, records),
    };
    batch_header_encode(&header, batch->data);
    size_t extent = batch_extent(records.size), padding = extent - batch->size;
    memset(buffer_reserve(batch, padding), 0, padding);
    uint64_t headroom = JOURNAL_RESERVE + plan.room;
    journal->low_on_space = !ensure_size(journal, journal->generation, journal->position + extent + headroom) ||
                            !ensure_size(journal, journal->generation + 1, JOURNAL_BLOCK + headroom);
    /* The last block stays empty, so that a file which ends at a batch is known to have been cut. */
    if (journal_room(journal) <= extent)
        return false;

    int file = journal->files[journal->generation & 1];
    int result = raise_version(journal, plan.version);
    if (result == 0)
        result = write_direct(journal, journal->generation & 1, (struct bytes){batch->data, extent}, journal->position);
    if (disk_out_of_space(result))
        return false;
    disk_require(result, "write", journal_path(journal->generation));
    disk_require(disk->sync(disk, file), "sync", journal_path(journal->generation));
    journal->position += extent;
    journal->sequence++;
    journal->complete = plan.complete;
    if (plan.shrinks) {
        shrink(journal, journal->generation, journal->position + headroom);
        shrink(journal, journal->generation + 1, JOURNAL_BLOCK + headroom);
    }
    return true;
}

/* ---- Replacing ---- */

static const char *const drafts[] = {"journal.0.new", "journal.1.new"};

static int write_drafts(struct journal *new, struct buffer *batch, uint32_t version)
{
    struct disk *disk = new->disk;
    for (unsigned which = 0; which < 2; which++) {
        disk->remove(disk, drafts[which]);
        int result = create_file(disk, drafts[which], new->store_id);
        if (result < 0 || (result = new->files[which] = disk->open(disk, drafts[which], DISK_WRITE)) < 0)
            return result;
    }
    struct journal_plan plan = {.complete = true, .version = version};
    if (!journal_write(new, batch, plan))
        return -ENOSPC;
    /* An empty batch follows, as at a clean stop, since damage to the last batch would pass for a torn write. */
    batch->size = JOURNAL_BATCH_HEADER_SIZE;
    return journal_write(new, batch, plan) ? 0 : -ENOSPC;
}

bool journal_draft(const struct journal *old, uint64_t store_id, struct buffer *batch, struct error *err)
{
    struct journal new = {
        .disk = old->disk,
        .files = {-1, -1},
        .direct_files = {-1, -1},
        .sizes = {JOURNAL_FIRST_SIZE, JOURNAL_FIRST_SIZE},
        .store_id = store_id,
        .generation = (old->generation | 1) + 1,
        .sequence = old->sequence + 1,
        .position = JOURNAL_BLOCK,
    };
    int result = write_drafts(&new, batch, MAX(old->versions[0], old->versions[1]));
    journal_close(&new);
    disk_sync_names(old->disk, ".");
    return disk_check(result, "write a new journal", err);
}

/* As long as the draft exists, the file under the final name is the old journal. */
static int adopt_draft(struct disk *disk, unsigned which)
{
    if (!disk_has(disk, drafts[which]))
        return 0;
    int result = disk_quarantine(disk, journal_path(which));
    if (result < 0)
        return result;
    disk_sync_names(disk, DISK_DAMAGED_DIRECTORY);
    disk_sync_names(disk, ".");
    return disk->rename(disk, drafts[which], journal_path(which));
}

bool journal_adopt_draft(struct disk *disk, struct error *err)
{
    int result = 0;
    for (unsigned which = 0; which < 2 && result == 0; which++)
        result = adopt_draft(disk, which);
    disk_sync_names(disk, ".");
    return disk_check(result, "replace the journal", err);
}
