#include "server/usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/bytes.h"

/* Reads the word at `index`, from 0, of the file's first line. */
static uint64_t read_number(const char *path, unsigned index, uint64_t fallback)
{
    uint8_t text[128];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fallback;
    ssize_t size = read(file, text, sizeof text);
    close(file);
    struct bytes rest = {text, (size_t)MAX(size, 0)}, line = bytes_take_word(&rest, '\n');
    while (index-- > 0)
        bytes_take_word(&line, ' ');
    uint64_t number;
    return bytes_to_u64(bytes_take_word(&line, ' '), &number) ? number : fallback;
}

uint64_t usage_memory_total(void)
{
    uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t version_2 = read_number("/sys/fs/cgroup/memory.max", 0, total);
    uint64_t version_1 = read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", 0, total);
    return MIN(total, MIN(version_1, version_2));
}

uint64_t usage_memory_resident(void)
{
    return read_number("/proc/self/statm", 1, 0) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t usage_disk_free(const char *directory)
{
    struct statvfs disk;
    return statvfs(directory, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

uint64_t usage_descriptors(void)
{
    /* From Linux 6.2 on, the size of this directory is their number. */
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
