#include "store/segment/segment_index.h"

#include "store/disk/file_header.h"

enum { SLOT_SIZE = 36, CHECKED_SIZE = SLOT_SIZE - 4 };

struct segment_path segment_index_path(const struct segment *segment)
{
    struct segment_path path = segment_path(segment);
    put_bytes((uint8_t *)strrchr(path.text, '.'), BYTES(".idx"));
    return path;
}

void segment_index_note(struct disk *disk, const struct segment *segment, const struct entry *entry, uint64_t position)
{
    uint64_t slot_number = position / SEGMENT_INDEX_STRIDE;
    if ((position + entry_bytes(entry).size) / SEGMENT_INDEX_STRIDE == slot_number)
        return;
    int file = disk->open(disk, segment_index_path(segment).text, DISK_CREATE);
    if (file < 0)
        return;
    uint8_t slot[SLOT_SIZE];
    uint8_t *at = put_u64(put_u64(put_u64(put_u64(slot, position), entry->index), entry->offset), entry->timestamp);
    put_u32(at, bytes_crc32(0, (struct bytes){slot, CHECKED_SIZE}));
    if (slot_number == 0)
        file_header_write(disk, file, INDEX_MAGIC, (struct file_header){FILE_FORMAT_FIRST, segment->log_id});
    disk->write(disk, file, (struct bytes){slot, sizeof slot}, FILE_HEADER_SIZE + slot_number * SLOT_SIZE);
    disk->close(disk, file);
}

static bool slot_precedes(const uint8_t *slot, struct entry_target target)
{
    if (load_u32(slot + CHECKED_SIZE) != bytes_crc32(0, (struct bytes){slot, CHECKED_SIZE}))
        return false;
    if (target.key == TARGET_TIME)
        return load_u64(slot + 24) < target.value;
    return load_u64(slot + (target.key == TARGET_INDEX ? 8 : 16)) <= target.value;
}

/* A slot can outlive its entry, if that was part of a write that never finished. */
static bool slot_is_current(struct disk *disk, const struct segment *segment, int file, const uint8_t *slot)
{
    uint8_t header[ENTRY_HEADER_SIZE];
    uint64_t position = load_u64(slot);
    if (position >= segment->size || disk->read(disk, file, header, sizeof header, position) != sizeof header)
        return false;
    struct entry entry = entry_parse((struct bytes){header, sizeof header}, NULL);
    return entry.index == load_u64(slot + 8) && entry.offset == load_u64(slot + 16) &&
           entry.timestamp == load_u64(slot + 24);
}

uint64_t segment_index_find(struct disk *disk, const struct segment *segment, int file, struct entry_target target)
{
    size_t size = segment->size / SEGMENT_INDEX_STRIDE * SLOT_SIZE;
    uint8_t *slots = xmalloc(size);
    ssize_t got = size ? disk_read_file(disk, segment_index_path(segment).text, slots, size, FILE_HEADER_SIZE) : 0;

    uint64_t position = FILE_HEADER_SIZE;
    for (ssize_t count = got / SLOT_SIZE; count > 0; count--) {
        const uint8_t *slot = slots + (count - 1) * SLOT_SIZE;
        if (slot_precedes(slot, target) && slot_is_current(disk, segment, file, slot)) {
            position = load_u64(slot);
            break;
        }
    }
    free(slots);
    return position;
}
