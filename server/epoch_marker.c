#include "server/epoch_marker.h"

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
