#include "server/usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/thread_pool.h"

/* Empty if it cannot be read. */
static struct bytes read_start(const char *path, uint8_t *text, size_t capacity)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, text, capacity);
    if (file >= 0)
        close(file);
    return (struct bytes){text, (size_t)MAX(size, 0)};
}

/* Reads the word at `index`, from 0, of the file's first line. */
static uint64_t read_number(const char *path, unsigned index, uint64_t fallback)
{
    uint8_t text[128];
    struct bytes rest = read_start(path, text, sizeof text), line = bytes_take_word(&rest, '\n');
    while (index-- > 0)
        bytes_take_word(&line, ' ');
    uint64_t number;
    return bytes_to_u64(bytes_take_word(&line, ' '), &number) ? number : fallback;
}

/* A container sees its own group as the root. A service is in one further down, and any above it may have the limit. */
static uint64_t lowest_limit(const char *root, const char *mount, struct bytes group, const char *name)
{
    uint64_t lowest = UINT64_MAX;
    for (size_t size = 0; size <= group.size; size++) {
        if (size < group.size && group.data[size] != '/')
            continue;
        char *path = xformat("%s%s%.*s/%s", root, mount, (int)size, (const char *)group.data, name);
        uint64_t limit = read_number(path, 0, UINT64_MAX);
        lowest = MIN(lowest, limit);
        free(path);
    }
    return lowest;
}

/* A line is "id:controller,controller:group". A cgroup v2 line has one empty controller. */
static struct bytes find_group(struct bytes groups, struct bytes controller)
{
    while (groups.size) {
        struct bytes line = bytes_take_word(&groups, '\n');
        bytes_take_word(&line, ':');
        struct bytes controllers = bytes_take_word(&line, ':');
        do {
            if (bytes_equal(bytes_take_word(&controllers, ','), controller))
                return line;
        } while (controllers.size);
    }
    return BYTES("");
}

uint64_t usage_group_limit(const char *root, struct bytes groups)
{
    uint64_t version_1 = lowest_limit(root, "/memory", find_group(groups, BYTES("memory")), "memory.limit_in_bytes");
    uint64_t version_2 = lowest_limit(root, "", find_group(groups, BYTES("")), "memory.max");
    return MIN(version_1, version_2);
}

uint64_t usage_memory_total(void)
{
    uint8_t groups[4096];
    uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = usage_group_limit("/sys/fs/cgroup", read_start("/proc/self/cgroup", groups, sizeof groups));
    return MIN(total, limit);
}

size_t usage_processors(void)
{
    /* Microseconds. Containers and systemd leave the period at this default. */
    enum { QUOTA_PERIOD = 100000 };
    uint8_t text[4096];
    struct bytes groups = read_start("/proc/self/cgroup", text, sizeof text);
    uint64_t version_1 = lowest_limit("/sys/fs/cgroup", "/cpu", find_group(groups, BYTES("cpu")), "cpu.cfs_quota_us");
    uint64_t version_2 = lowest_limit("/sys/fs/cgroup", "", find_group(groups, BYTES("")), "cpu.max");
    return MIN(thread_pool_processors(), MIN(version_1, version_2) / QUOTA_PERIOD);
}

uint64_t usage_memory_resident(void)
{
    return read_number("/proc/self/statm", 1, 0) * (uint64_t)sysconf(_SC_PAGESIZE);
}

void usage_release_memory(void)
{
    malloc_trim(0);
}

uint64_t usage_disk_free(const char *directory)
{
    struct statvfs disk;
    return statvfs(directory, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

uint64_t usage_descriptors(void)
{
    /* From Linux 6.2 on, the size of this directory is the number of open descriptors. */
    static const char path[] = "/proc/self/fd";
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size > 0)
        return (uint64_t)status.st_size;
    DIR *directory = opendir(path);
    if (!directory)
        return 0;
    uint64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count - 1;
}
