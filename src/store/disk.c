#include "store/disk.h"

#include <errno.h>
#include <inttypes.h>

#include "base/logger.h"

void disk_require(int64_t result, const char *action, const char *path)
{
    if (result < 0)
        logger_fatal("cannot %s %s: %s; stopping, so that nothing unsafe is confirmed", action, path,
                     strerror((int)-result));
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

int disk_copy_aside(struct disk *disk, int file, const char *path, struct range bytes, char **copy)
{
    uint32_t unique;
    random_fill(&unique, sizeof unique);
    const char *name = strrchr(path, '/');
    *copy = xformat(DISK_DAMAGED_DIRECTORY "/%s.%" PRIu64 ".%08" PRIx32, name ? name + 1 : path, bytes.first, unique);
    int target = disk->open(disk, *copy, DISK_CREATE);
    if (target < 0)
        return target;
    int result = copy_range(disk, file, target, bytes.first, bytes.end - bytes.first);
    disk->close(disk, target);
    return result ? result : disk->sync_directory(disk, DISK_DAMAGED_DIRECTORY);
}

bool disk_keep_aside(struct disk *disk, int file, const char *path, uint64_t position, uint64_t size)
{
    char *copy;
    int result = disk_copy_aside(disk, file, path, (struct range){position, position + size}, &copy);
    logger_warning(
        "%s ends in an unfinished write at offset %" PRIu64 "; its %" PRIu64 " bytes are not used, and %s %s", path,
        position, size, result == 0 ? "are kept in" : "could not be copied:", result == 0 ? copy : strerror(-result));
    free(copy);
    return result == 0;
}
