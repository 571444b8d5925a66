#include "store/disk/file_header.h"

enum { MAGIC_SIZE = 8, CHECKED_SIZE = FILE_HEADER_SIZE - 4 };

int file_header_write(struct disk *disk, int file, const char *magic, struct file_header header)
{
    uint8_t bytes[FILE_HEADER_SIZE];
    uint8_t *at = put_u64(put_u32(put_bytes(bytes, bytes_of(magic)), header.version), header.owner);
    put_u32(at, bytes_crc32(0, (struct bytes){bytes, CHECKED_SIZE}));
    return disk->write(disk, file, (struct bytes){bytes, sizeof bytes}, 0);
}

bool file_header_read(struct disk *disk, int file, const char *path, const char *magic, struct file_header *header,
                      struct error *err)
{
    uint8_t bytes[FILE_HEADER_SIZE];
    ssize_t got = disk->read(disk, file, bytes, sizeof bytes, 0);
    if (got < 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot read %s: %s", path, strerror((int)-got));
    if (got < FILE_HEADER_SIZE || memcmp(bytes, magic, MAGIC_SIZE) != 0 ||
        load_u32(bytes + CHECKED_SIZE) != bytes_crc32(0, (struct bytes){bytes, CHECKED_SIZE}))
        return error_set(err, ERROR_INTERNAL, "%s is damaged at offset 0: its header is not valid", path);
    uint32_t version = load_u32(bytes + MAGIC_SIZE);
    if (version < FILE_FORMAT_FIRST || version > FILE_FORMAT_NEWEST)
        return error_set(err, ERROR_UNSUPPORTED,
                         "%s has format version %" PRIu32
                         ", and this broker reads only %d to %d; run the newer Leveret that wrote it",
                         path, version, FILE_FORMAT_FIRST, FILE_FORMAT_NEWEST);
    *header = (struct file_header){version, load_u64(bytes + MAGIC_SIZE + 4)};
    return true;
}
