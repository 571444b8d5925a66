#include "server/epoch_marker.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#define ORIGIN_FILE "origin"

enum { ORIGIN_SIZE = 16 };

static bool sync_names(struct disk *disk, struct error *err)
{
    return disk_check(disk->sync_directory(disk, "."), "sync the data directory", err);
}

bool epoch_marker_write(struct disk *disk, struct error *err)
{
    int file = disk->open(disk, EPOCH_MARKER, DISK_CREATE);
    if (!disk_check(file, "create " EPOCH_MARKER, err))
        return false;
    int result = disk->sync(disk, file);
    disk->close(disk, file);
    return disk_check(result, "sync " EPOCH_MARKER, err) && sync_names(disk, err);
}

bool epoch_marker_remove(struct disk *disk, struct error *err)
{
    return disk_check(disk->remove(disk, EPOCH_MARKER), "remove " EPOCH_MARKER, err) && sync_names(disk, err);
}

static int identify(const char *directory, uint8_t identity[ORIGIN_SIZE])
{
    struct statx status;
    char *path = xformat("%s/" ORIGIN_FILE, directory);
    int result = statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &status) < 0 ? -errno : 0;
    free(path);
    if (result == 0)
        put_u64(put_u64(identity, status.stx_ino),
                status.stx_mask & STATX_BTIME ? (uint64_t)status.stx_btime.tv_sec << 32 | status.stx_btime.tv_nsec : 0);
    return result;
}

bool epoch_marker_write_if_copied(struct disk *disk, const char *path, struct error *err)
{
    uint8_t actual[ORIGIN_SIZE], recorded[ORIGIN_SIZE];
    ssize_t size = disk_read_file(disk, ORIGIN_FILE, recorded, sizeof recorded, 0);
    if (size == ORIGIN_SIZE && identify(path, actual) == 0 && memcmp(actual, recorded, sizeof actual) == 0)
        return true;
    if (size != -ENOENT && !epoch_marker_write(disk, err))
        return false;
    int file = disk->open(disk, ORIGIN_FILE, DISK_CREATE);
    bool ok =
        disk_check(file, "create " ORIGIN_FILE, err) &&
        disk_check(identify(path, actual), "examine " ORIGIN_FILE, err) &&
        disk_check(disk->write(disk, file, (struct bytes){actual, sizeof actual}, 0), "write " ORIGIN_FILE, err) &&
        disk_check(disk->sync(disk, file), "sync " ORIGIN_FILE, err) && sync_names(disk, err);
    if (file >= 0)
        disk->close(disk, file);
    return ok;
}
