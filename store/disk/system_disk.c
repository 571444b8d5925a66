#include "store/disk/system_disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The files hold messages and password hashes. */
enum { FILE_MODE = 0600, DIRECTORY_MODE = 0700 };

static int root(struct disk *disk)
{
    return CONTAINER_OF(disk, struct system_disk, disk)->directory;
}

static int checked(int result)
{
    return result < 0 ? -errno : result;
}

static void work_job(struct thread_job *queued)
{
    struct disk_job *job = CONTAINER_OF(queued, struct disk_job, queued);
    job->work(job, job->disk);
}

static void finish_job(struct thread_job *queued)
{
    struct disk_job *job = CONTAINER_OF(queued, struct disk_job, queued);
    job->done(job);
}

static void submit_job(struct disk *disk, enum disk_worker worker, struct disk_job *job)
{
    job->disk = disk;
    job->queued = (struct thread_job){.work = work_job, .done = finish_job};
    thread_pool_submit(CONTAINER_OF(disk, struct system_disk, disk)->workers[worker], &job->queued);
}

static int open_file(struct disk *disk, const char *path, enum disk_mode mode)
{
    static const int flags[] = {
        [DISK_READ] = O_RDONLY, [DISK_WRITE] = O_RDWR, [DISK_CREATE] = O_RDWR | O_CREAT, [DISK_DIRECT] = O_RDWR};
    int file = checked(openat(root(disk), path, flags[mode] | O_CLOEXEC, FILE_MODE));
    /* A file system without direct writes refuses this, and then uses its cache. */
    if (file >= 0 && mode == DISK_DIRECT)
        fcntl(file, F_SETFL, O_DIRECT);
    return file;
}

static void close_file(struct disk *disk, int file)
{
    close(file);
}

static ssize_t read_file(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(file, out + done, size - done, (off_t)(position + done));
        if (got < 0 && errno != EINTR)
            return -errno;
        if (got == 0)
            break;
        done += (size_t)MAX(got, 0);
    }
    return (ssize_t)done;
}

/* Some file systems take the flag, and then refuse the writes, as do disks with larger blocks. */
static bool give_up_direct(int file)
{
    return errno == EINVAL && (fcntl(file, F_GETFL) & O_DIRECT) && fcntl(file, F_SETFL, 0) == 0;
}

static int write_file(struct disk *disk, int file, struct bytes bytes, uint64_t position)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = pwrite(file, bytes.data + done, bytes.size - done, (off_t)(position + done));
        if (written < 0 && errno != EINTR && !give_up_direct(file))
            return -errno;
        done += (size_t)MAX(written, 0);
    }
    return 0;
}

static void start_sync(struct disk *disk, int file)
{
    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

static void drop_cache(struct disk *disk, int file, uint64_t size)
{
    posix_fadvise(file, 0, (off_t)size, POSIX_FADV_DONTNEED);
}

static int sync_file(struct disk *disk, int file)
{
    uint64_t start = histogram_clock();
    int result = checked(fdatasync(file));
    histogram_add_since(&CONTAINER_OF(disk, struct system_disk, disk)->syncs, start);
    /* Pages whose write failed can stay cached as clean. The next start would read them, and no sync would write
     * them. */
    if (result < 0)
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    return result;
}

static int64_t file_size(struct disk *disk, int file)
{
    struct stat status;
    return fstat(file, &status) < 0 ? -errno : status.st_size;
}

static int truncate_file(struct disk *disk, int file, uint64_t size)
{
    return checked(ftruncate(file, (off_t)size));
}

static int make_directory(struct disk *disk, const char *path)
{
    int result = checked(mkdirat(root(disk), path, DIRECTORY_MODE));
    return result == -EEXIST ? 0 : result;
}

static int sync_directory_at(int base, const char *path)
{
    int directory = checked(openat(base, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory < 0)
        return directory;
    int result = checked(fsync(directory));
    close(directory);
    return result;
}

static int sync_directory(struct disk *disk, const char *path)
{
    return sync_directory_at(root(disk), path);
}

static int list_directory(struct disk *disk, const char *path, disk_visitor *visit, void *context)
{
    struct dirent **names;
    int count = checked(scandirat(root(disk), path, &names, NULL, NULL));
    if (count < 0)
        return count;
    for (int i = 0; i < count; i++) {
        if (names[i]->d_name[0] != '.')
            visit(context, names[i]->d_name);
        free(names[i]);
    }
    free(names);
    return 0;
}

static int rename_file(struct disk *disk, const char *from, const char *to)
{
    return checked(renameat(root(disk), from, root(disk), to));
}

static int remove_file(struct disk *disk, const char *path)
{
    return checked(unlinkat(root(disk), path, 0));
}

static const struct disk operations = {
    .submit = submit_job,
    .open = open_file,
    .close = close_file,
    .read = read_file,
    .write = write_file,
    .start_sync = start_sync,
    .drop_cache = drop_cache,
    .sync = sync_file,
    .size = file_size,
    .truncate = truncate_file,
    .make_directory = make_directory,
    .sync_directory = sync_directory,
    .list = list_directory,
    .rename = rename_file,
    .remove = remove_file,
};

/* Makes the first `size` bytes of `path` a directory, durably. */
static int make_prefix(const char *path, size_t size)
{
    char *prefix = xformat("%.*s", (int)size, path), *parent = xformat("%s/..", prefix);
    int result = checked(mkdir(prefix, DIRECTORY_MODE));
    if (result == 0)
        result = sync_directory_at(AT_FDCWD, parent);
    free(prefix);
    free(parent);
    return result == -EEXIST ? 0 : result;
}

static int open_directory(const char *path)
{
    size_t size = strlen(path);
    for (size_t end = 1; end <= size; end++) {
        int result = end == size || path[end] == '/' ? make_prefix(path, end) : 0;
        if (result < 0)
            return result;
    }
    return checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

bool system_disk_open(struct system_disk *disk, const char *path, struct error *err)
{
    int directory = open_directory(path);
    if (directory < 0)
        return error_set(err, ERROR_INTERNAL, "cannot open data directory %s: %s", path, strerror(-directory));
    int result = checked(flock(directory, LOCK_EX | LOCK_NB));
    if (result < 0) {
        close(directory);
        if (result == -EWOULDBLOCK)
            return error_set(err, ERROR_CONFLICT, "data directory %s is in use by another broker", path);
        return error_set(err, ERROR_INTERNAL, "cannot lock data directory %s: %s", path, strerror(-result));
    }
    *disk = (struct system_disk){.disk = operations, .directory = directory};
    for (size_t i = 0; i < DISK_WORKER_COUNT; i++)
        disk->workers[i] = thread_pool_open(1);
    return true;
}

void system_disk_close(struct system_disk *disk)
{
    for (size_t i = 0; i < DISK_WORKER_COUNT; i++)
        thread_pool_close(disk->workers[i]);
    close(disk->directory);
}
