#include "server/joining.h"

#include <errno.h>

#include "store/check/losses.h"
#include "store/segment/segment.h"

#define DRAFT "join-draft"
#define WANTED "join-wanted"
#define JOINING "joining"
#define ASIDE "before-join"
#define NO_PEER "-"

static bool check(int64_t result, const char *path, struct error *err)
{
    return result >= 0 ||
           error_set(err, ERROR_INTERNAL, "cannot join the cluster: %s: %s", path, strerror((int)-result));
}

static bool move(struct disk *disk, const char *from, const char *to, struct error *err)
{
    return check(disk->rename(disk, from, to), from, err) && check(disk->sync_directory(disk, "."), ".", err);
}

/* Gives a number to what an earlier join or reset has set aside. */
static bool make_room(struct disk *disk, struct error *err)
{
    enum { KEPT_MAX = 100 };
    for (unsigned number = 1; number <= KEPT_MAX; number++) {
        char name[sizeof ASIDE + 8];
        snprintf(name, sizeof name, ASIDE ".%u", number);
        if (!disk_has(disk, name))
            return !disk_has(disk, ASIDE) || move(disk, ASIDE, name, err);
    }
    return error_set(err, ERROR_INVALID, "remove the folders " ASIDE ".* from the data directory first");
}

static bool write_address(struct disk *disk, const char *path, const char *address, struct error *err)
{
    int file = disk->open(disk, DRAFT, DISK_CREATE);
    if (!check(file, DRAFT, err))
        return false;
    bool written = check(disk->truncate(disk, file, 0), DRAFT, err) &&
                   check(disk->write(disk, file, bytes_of(address), 0), DRAFT, err) &&
                   check(disk->sync(disk, file), DRAFT, err);
    disk->close(disk, file);
    return written && move(disk, DRAFT, path, err);
}

bool joining_request(struct disk *disk, const char *address, struct error *err)
{
    return (disk_has(disk, WANTED) || make_room(disk, err)) && write_address(disk, WANTED, address, err);
}

bool joining_resume(struct disk *disk, const char *address, struct error *err)
{
    return write_address(disk, JOINING, address, err);
}

static bool set_aside(struct disk *disk, struct error *err)
{
    static const char *const names[][2] = {{"journal.0", ASIDE "/journal.0"},
                                           {"journal.1", ASIDE "/journal.1"},
                                           {LOSSES_FILE, ASIDE "/" LOSSES_FILE},
                                           {SEGMENT_DIRECTORY, ASIDE "/" SEGMENT_DIRECTORY}};
    if (!check(disk->make_directory(disk, ASIDE), ASIDE, err) || !check(disk->sync_directory(disk, "."), ".", err))
        return false;
    for (size_t i = 0; i < LENGTH(names); i++) {
        int result = disk->rename(disk, names[i][0], names[i][1]);
        if (result != -ENOENT && !check(result, names[i][0], err))
            return false;
    }
    return check(disk->sync_directory(disk, ASIDE), ASIDE, err) && check(disk->sync_directory(disk, "."), ".", err) &&
           move(disk, WANTED, JOINING, err);
}

/* Leaves `text` empty if there is no such file. */
static bool read_text(struct disk *disk, const char *path, char text[MESH_TEXT_MAX + 1], struct error *err)
{
    ssize_t size = disk_read_file(disk, path, (uint8_t *)text, MESH_TEXT_MAX, 0);
    text[MAX(size, 0)] = '\0';
    return size == -ENOENT || check(size, path, err);
}

bool joining_prepare(struct disk *disk, char address[MESH_TEXT_MAX + 1], struct error *err)
{
    bool ok = read_text(disk, WANTED, address, err) &&
              (address[0] ? set_aside(disk, err) : read_text(disk, JOINING, address, err));
    if (ok && strcmp(address, NO_PEER) == 0) {
        address[0] = '\0';
        joining_finish(disk);
    }
    return ok;
}

bool joining_reset(struct disk *disk, struct error *err)
{
    char address[MESH_TEXT_MAX + 1];
    return joining_request(disk, NO_PEER, err) && joining_prepare(disk, address, err);
}

void joining_finish(struct disk *disk)
{
    disk->remove(disk, JOINING);
}
