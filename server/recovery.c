#include "server/recovery.h"

#include <errno.h>

#include "core/base/logger.h"
#include "server/epoch_marker.h"
#include "store/backup/backup.h"
#include "store/backup/backup_writer.h"

struct data_check recovery_check_for(const struct config *config)
{
    const struct cluster_config *cluster = &config->cluster;
    bool has_peers = cluster->peers.count > 1 || cluster->discovery_time;
    return (struct data_check){.has_peers = has_peers,
                               .peer = has_peers && cluster->peers.count ? RING_AT(&cluster->peers, char *, 0) : NULL};
}

bool recovery_adopt_backup(struct disk *disk, struct error *err)
{
    if (backup_is_unsettled(disk) && !backup_settle(disk, err))
        return false;
    uint8_t word[32];
    ssize_t size = disk_read_file(disk, BACKUP_MARKER, word, sizeof word, 0);
    /* An operator may keep a folder of that name here. */
    if (size == -ENOENT || size == -EISDIR)
        return true;
    if (!disk_check(size, "read " BACKUP_MARKER, err))
        return false;
    if (size == 0)
        return error_set(err, ERROR_INVALID, "this directory holds a first backup that was never finished");
    if (bytes_equal((struct bytes){word, (size_t)size}, BYTES(BACKUP_OF_MEMBER)))
        return error_set(err, ERROR_INVALID,
                         "this directory is a backup of a node of a cluster, which has forgotten votes and writes that "
                         "the others rely on; run leveret --force-standalone on it first");
    if (!bytes_equal((struct bytes){word, (size_t)size}, BYTES(BACKUP_OF_LONE_NODE)))
        return true;
    logger_info("this directory was a backup, and is in use from now on");
    return backup_settle(disk, err) && epoch_marker_write(disk, err) &&
           disk_check(disk->remove(disk, BACKUP_MARKER), "remove " BACKUP_MARKER, err) &&
           disk_check(disk->sync_directory(disk, "."), "sync the data directory", err);
}

bool recovery_heal(const struct config *config, struct disk *disk, uint64_t now, struct error *err)
{
    if (!strstr(err->text, STORE_DAMAGE_HINT))
        return false;
    struct data_check check = recovery_check_for(config);
    struct error refusal;
    check.now = now;
    if (data_check_heal(check, disk, &refusal))
        return true;
    logger_error("the damage is not repaired without an operator: %s", refusal.text);
    return false;
}
