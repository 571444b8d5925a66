#include "store/disk/disk.h"

#include <errno.h>

#include "core/base/logger.h"

void disk_require(int64_t result, const char *action, const char *path)
{
    if (result < 0)
        logger_fatal("cannot %s %s: %s; stopping, so that nothing unsafe is confirmed", action, path,
                     strerror((int)-result));
}

bool disk_check(int64_t result, const char *action, struct error *err)
{
    return result >= 0 || error_set(err, ERROR_INTERNAL, "cannot %s: %s", action, strerror((int)-result));
}

void disk_sync_names(struct disk *disk, const char *directory)
{
    disk_require(disk->sync_directory(disk, directory), "sync", directory);
}

bool disk_out_of_space(int64_t result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

static int copy_range(struct disk *disk, int from, int to, uint64_t position, uint64_t size)
{
    uint8_t *chunk = xmalloc(MIB);
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < size; done += MIB) {
        ssize_t got = disk->read(disk, from, chunk, MIN(MIB, size - done), position + done);
        result = got < 0 ? (int)got : disk->write(disk, to, (struct bytes){chunk, (size_t)got}, done);
    }
    free(chunk);
    return result ? result : disk->sync(disk, to);
}

int64_t disk_file_size(struct disk *disk, const char *path)
{
    int file = disk->open(disk, path, DISK_READ);
    if (file < 0)
        return file;
    int64_t size = disk->size(disk, file);
    disk->close(disk, file);
    return size;
}

bool disk_has(struct disk *disk, const char *path)
{
    return disk_file_size(disk, path) != -ENOENT;
}

ssize_t disk_read_file(struct disk *disk, const char *path, uint8_t *out, size_t size, uint64_t position)
{
    int file = disk->open(disk, path, DISK_READ);
    if (file < 0)
        return file;
    ssize_t got = disk->read(disk, file, out, size, position);
    disk->close(disk, file);
    return got;
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static uint32_t unique_suffix(void)
{
    uint32_t suffix;
    random_fill(&suffix, sizeof suffix);
    return suffix;
}

int disk_quarantine(struct disk *disk, const char *path)
{
    char *aside = xformat(DISK_DAMAGED_DIRECTORY "/%s", base_name(path));
    if (disk_has(disk, aside)) {
        free(aside);
        aside = xformat(DISK_DAMAGED_DIRECTORY "/%s.%08" PRIx32, base_name(path), unique_suffix());
    }
    int result = disk->rename(disk, path, aside);
    if (result == 0)
        logger_warning("%s is no longer in use, and is kept as %s", path, aside);
    free(aside);
    return result == -ENOENT && !disk_has(disk, path) ? 0 : result;
}

bool disk_quarantine_range(struct disk *disk, int file, const char *path, uint64_t position, uint64_t size)
{
    char *copy =
        xformat(DISK_DAMAGED_DIRECTORY "/%s.%" PRIu64 ".%08" PRIx32, base_name(path), position, unique_suffix());
    int target = disk->open(disk, copy, DISK_CREATE);
    int result = target < 0 ? target : copy_range(disk, file, target, position, size);
    if (target >= 0)
        disk->close(disk, target);
    if (result == 0)
        result = disk->sync_directory(disk, DISK_DAMAGED_DIRECTORY);
    logger_warning(
        "%s ends in an unfinished write at offset %" PRIu64 "; its %" PRIu64 " bytes are not used, and %s %s", path,
        position, size, result == 0 ? "are kept in" : "could not be copied:", result == 0 ? copy : strerror(-result));
    free(copy);
    return result == 0;
}
