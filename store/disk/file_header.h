/* file_header.h: how every file in the data directory begins.
 *
 *   8 bytes of magic | u32 format version | u64 owner | u32 CRC-32 of all before it
 */
#pragma once

#include "store/disk/disk.h"

enum { FILE_HEADER_SIZE = 24 };

/* Every file is made with the first version. The journal's version rises once the logs may hold newer records. */
enum { FILE_FORMAT_FIRST = 1, FILE_FORMAT_NEWEST = 2 };

struct file_header {
    uint32_t version;
    uint64_t owner;
};

#define JOURNAL_MAGIC "LVRTJRNL"
#define SEGMENT_MAGIC "LVRTSEGM"
#define INDEX_MAGIC "LVRTINDX"

int file_header_write(struct disk *disk, int file, const char *magic, struct file_header header);
/* Fails with ERROR_UNSUPPORTED at a header that is whole, but of an unknown version. */
bool file_header_read(struct disk *disk, int file, const char *path, const char *magic, struct file_header *header,
                      struct error *err);
