#include "store/object/directory_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/net/worker_pool.h"

#define ROOT_FILE "leveret-store"

enum { CREATE_ATTEMPTS_MAX = 100, WRITE_SLICES_MAX = 256, DIRECTORY_BATCH = OBJECT_LIST_MAX + 1 };
enum { OPEN_DIRECTORY = O_RDONLY | O_DIRECTORY | O_CLOEXEC };

struct directory_store {
    struct object_store store;
    char *root;
    struct worker_pool reads, others; /* They are separate, so that no read waits for a sync. */
    atomic_bool is_closing;
};

struct directory_attempt {
    struct thread_job job;
    struct directory_store *store;
    struct object_request *request;
    uint64_t random; /* For the name of a put's temporary file. */
    int root;
    struct error err;
};

/* ---- On a thread ---- */

static bool fail(struct directory_attempt *attempt, const char *action, const char *path)
{
    return error_set(&attempt->err, ERROR_UNAVAILABLE, "cannot %s %s/%s: %s", action, attempt->store->root, path,
                     strerror(errno));
}

static bool is_missing(int fault)
{
    return fault == ENOENT || fault == ENOTDIR;
}

/* Returns false if the path has only one part. */
static bool cut_to_parent(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = 0;
    return slash != NULL;
}

/* Creates each directory whose name a slash follows. Sets errno after a failure. */
static bool make_parents(int base, char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        bool ok = mkdirat(base, path, 0700) == 0 || errno == EEXIST;
        *slash = '/';
        if (!ok)
            return false;
    }
    return true;
}

static bool sync_directory(int base, const char *path)
{
    int directory = openat(base, path, OPEN_DIRECTORY);
    bool ok = directory >= 0 && fsync(directory) == 0;
    int fault = errno;
    if (directory >= 0)
        close(directory);
    errno = fault;
    return ok;
}

/* All are synced, because another put may have created one and not synced it yet. One that is gone has been removed by
 * a delete of this very object. */
static bool sync_parents(struct directory_attempt *attempt)
{
    for (struct object_name path = attempt->request->name; cut_to_parent(path.text);)
        if (!sync_directory(attempt->root, path.text) && errno != ENOENT)
            return fail(attempt, "sync", path.text);
    return fsync(attempt->root) == 0 || fail(attempt, "sync", "");
}

static void remove_empty_parents(const struct directory_attempt *attempt)
{
    for (struct object_name path = attempt->request->name; cut_to_parent(path.text);)
        if (unlinkat(attempt->root, path.text, AT_REMOVEDIR) != 0 && errno != ENOENT)
            return;
}

/* A delete may remove the directories at any time until the file is in them. */
static int create_file(int root, char *path)
{
    for (unsigned i = 0; i < CREATE_ATTEMPTS_MAX; i++) {
        int file = openat(root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (file >= 0 || errno != ENOENT || (!make_parents(root, path) && errno != ENOENT))
            return file;
    }
    errno = ENOENT;
    return -1;
}

static bool write_slices(int file, const struct ring *slices)
{
    for (size_t index = 0, written = 0; index < slices->count;) {
        struct iovec parts[WRITE_SLICES_MAX];
        size_t count = MIN(slices->count - index, LENGTH(parts));
        for (size_t i = 0; i < count; i++) {
            struct bytes rest = bytes_skip(RING_AT(slices, struct object_slice, index + i).bytes, i ? 0 : written);
            parts[i] = (struct iovec){(void *)rest.data, rest.size};
        }
        ssize_t result = writev(file, parts, (int)count);
        if (result < 0)
            return false;
        written += (size_t)result;
        while (index < slices->count && written >= RING_AT(slices, struct object_slice, index).bytes.size)
            written -= RING_AT(slices, struct object_slice, index++).bytes.size;
    }
    return true;
}

static bool put_object(struct directory_attempt *attempt)
{
    const char *name = attempt->request->name.text;
    char temporary[OBJECT_NAME_SIZE + 32];
    snprintf(temporary, sizeof temporary, "%s.part-%016" PRIx64, name, attempt->random);
    int file = create_file(attempt->root, temporary);
    if (file < 0)
        return fail(attempt, "create", temporary);
    bool ok = (write_slices(file, &attempt->request->slices) || fail(attempt, "write", temporary)) &&
              (fsync(file) == 0 || fail(attempt, "sync", temporary));
    /* The object is seldom read soon, and would push the local data out of the page cache. */
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    if (close(file) != 0 && ok)
        ok = fail(attempt, "close", temporary);
    if (ok && (renameat(attempt->root, temporary, attempt->root, name) == 0 || fail(attempt, "rename", temporary)))
        return sync_parents(attempt);
    unlinkat(attempt->root, temporary, 0);
    remove_empty_parents(attempt);
    return false;
}

static bool read_range(struct directory_attempt *attempt, int file)
{
    const struct object_request *request = attempt->request;
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail(attempt, "read", request->name.text);
    if (!S_ISREG(status.st_mode))
        return error_set(&attempt->err, ERROR_NOT_FOUND, "it is not a regular file");
    uint64_t size = (uint64_t)status.st_size;
    if (request->position > size || request->size > size - request->position)
        return error_set(&attempt->err, ERROR_INVALID, "it has only %" PRIu64 " bytes", size);
    for (size_t got = 0; got < request->size;) {
        ssize_t result = pread(file, request->block->data + got, request->size - got, (off_t)(request->position + got));
        if (result < 0)
            return fail(attempt, "read", request->name.text);
        if (result == 0)
            return error_set(&attempt->err, ERROR_INVALID, "it has only %" PRIu64 " bytes", request->position + got);
        got += (size_t)result;
    }
    return true;
}

static bool get_object(struct directory_attempt *attempt)
{
    const char *name = attempt->request->name.text;
    /* Opening a named pipe would otherwise block the thread for good. */
    int file = openat(attempt->root, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 && is_missing(errno))
        return error_set(&attempt->err, ERROR_NOT_FOUND, "it does not exist");
    if (file < 0)
        return fail(attempt, "open", name);
    bool ok = read_range(attempt, file);
    close(file);
    return ok;
}

static bool delete_object(struct directory_attempt *attempt)
{
    const char *name = attempt->request->name.text;
    if (unlinkat(attempt->root, name, 0) != 0 && !is_missing(errno) && errno != EISDIR)
        return fail(attempt, "delete", name);
    remove_empty_parents(attempt);
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct object_name *)a)->text, ((const struct object_name *)b)->text);
}

static void keep_first_batch(struct ring *names)
{
    ring_sort(names, compare_names, true);
    names->count = MIN(names->count, DIRECTORY_BATCH);
}

/* A directory's name ends with a slash, so that it sorts where its objects do. Returns false for an entry that cannot
 * add to the listing. */
static bool name_entry(struct object_name *name, const char *parent, DIR *directory, const struct dirent *entry,
                       const char *after)
{
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
        (!*parent && strcmp(entry->d_name, ROOT_FILE) == 0))
        return false;
    struct stat status;
    bool is_directory = entry->d_type == DT_DIR;
    if (entry->d_type == DT_UNKNOWN && fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        is_directory = S_ISDIR(status.st_mode);
    size_t size = strlen(parent) + strlen(entry->d_name) + is_directory;
    if (size >= sizeof name->text)
        return false;
    *name = object_name_of("%s%s%s", parent, entry->d_name, is_directory ? "/" : "");
    return is_directory ? strncmp(name->text, after, size) >= 0 : strcmp(name->text, after) > 0;
}

/* Fills `names` with the first entries after `previous`, in order. Its size is bounded, whatever the directory's. */
static bool read_batch(struct directory_attempt *attempt, const char *path, const char *previous, struct ring *names)
{
    int descriptor = openat(attempt->root, *path ? path : ".", OPEN_DIRECTORY);
    if (descriptor < 0)
        return is_missing(errno) || fail(attempt, "open", path);
    DIR *directory = xcheck(fdopendir(descriptor));
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
        struct object_name name;
        if (name_entry(&name, path, directory, entry, attempt->request->after.text) && strcmp(name.text, previous) > 0)
            RING_PUSH(names, struct object_name) = name;
        if (names->count == 2 * DIRECTORY_BATCH)
            keep_first_batch(names);
    }
    bool ok = !errno || is_missing(errno) || fail(attempt, "list", path);
    closedir(directory);
    keep_first_batch(names);
    return ok;
}

static bool list_file(struct directory_attempt *attempt, const struct object_name *name)
{
    struct object_request *request = attempt->request;
    struct stat status;
    if (fstatat(attempt->root, name->text, &status, 0) != 0)
        return is_missing(errno) || errno == ELOOP || fail(attempt, "examine", name->text);
    if (!S_ISREG(status.st_mode))
        return true;
    if (request->listed.count == OBJECT_LIST_MAX) {
        request->is_truncated = true;
        request->resume = RING_AT(&request->listed, struct listed_object, OBJECT_LIST_MAX - 1).name;
        return true;
    }
    uint64_t modified = (uint64_t)MAX(status.st_mtim.tv_sec, 0) * 1000 + (uint64_t)status.st_mtim.tv_nsec / 1000000;
    RING_PUSH(&request->listed, struct listed_object) =
        (struct listed_object){*name, (uint64_t)status.st_size, modified};
    return true;
}

/* The size of a name bounds the depth. One batch may not fill the listing, since subdirectories may be empty. */
static bool list_directory(struct directory_attempt *attempt, const char *path)
{
    const struct object_request *request = attempt->request;
    struct object_name previous = {0};
    bool ok = true;
    for (bool has_more = true; ok && has_more && !request->is_truncated;) {
        struct ring names = RING_OF(struct object_name);
        ok = read_batch(attempt, path, previous.text, &names);
        has_more = names.count == DIRECTORY_BATCH;
        for (size_t i = 0; ok && i < names.count && !request->is_truncated; i++) {
            previous = RING_AT(&names, struct object_name, i);
            bool is_directory = previous.text[strlen(previous.text) - 1] == '/';
            ok = is_directory ? list_directory(attempt, previous.text) : list_file(attempt, &previous);
        }
        ring_free(&names);
    }
    return ok;
}

static bool list_objects(struct directory_attempt *attempt)
{
    return list_directory(attempt, attempt->request->name.text);
}

/* Names can come from a damaged manifest, and none may lead out of the root. */
static bool is_below_root(struct bytes name)
{
    while (name.size)
        if (bytes_start_with(BYTES(".."), bytes_take_word(&name, '/')))
            return false;
    return true;
}

static bool root_is_in_place(const struct directory_attempt *attempt)
{
    struct stat opened, named;
    return fstat(attempt->root, &opened) == 0 && stat(attempt->store->root, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

static void run_attempt(struct thread_job *job)
{
    static bool (*const operations[])(struct directory_attempt *) = {[OBJECT_PUT] = put_object,
                                                                     [OBJECT_GET] = get_object,
                                                                     [OBJECT_LIST] = list_objects,
                                                                     [OBJECT_DELETE] = delete_object};
    struct directory_attempt *attempt = CONTAINER_OF(job, struct directory_attempt, job);
    const char *root = attempt->store->root;
    if (attempt->store->is_closing) {
        error_format(&attempt->err, ERROR_UNAVAILABLE, "the store is closing");
        return;
    }
    attempt->root = open(root, OPEN_DIRECTORY);
    if (attempt->root < 0) {
        error_format(&attempt->err, ERROR_UNAVAILABLE, "cannot open %s: %s", root, strerror(errno));
        return;
    }
    if (faccessat(attempt->root, ROOT_FILE, F_OK, 0) != 0)
        error_format(&attempt->err, ERROR_UNAVAILABLE,
                     "cannot find %s/" ROOT_FILE ": %s; mount the store, or create that file to use a new one", root,
                     strerror(errno));
    else if (is_below_root(bytes_of(attempt->request->name.text)))
        operations[attempt->request->operation](attempt);
    else
        error_format(&attempt->err, ERROR_INVALID, "the name has a part that is empty, '.' or '..'");
    /* What was found in a directory that has gone meanwhile says nothing about the store. */
    if (!root_is_in_place(attempt))
        error_format(&attempt->err, ERROR_UNAVAILABLE, "%s has been moved or removed", root);
    close(attempt->root);
}

/* ---- On the loop ---- */

static void finish_attempt(struct thread_job *job)
{
    struct directory_attempt *attempt = CONTAINER_OF(job, struct directory_attempt, job);
    object_request_finish(attempt->request, &attempt->err);
    free(attempt);
}

static void start_attempt(struct object_store *base, struct object_request *request)
{
    struct directory_store *store = CONTAINER_OF(base, struct directory_store, store);
    struct directory_attempt *attempt = xmalloc(sizeof *attempt);
    *attempt = (struct directory_attempt){
        .job = {.work = run_attempt, .done = finish_attempt}, .store = store, .request = request};
    if (request->operation == OBJECT_PUT)
        random_fill(&attempt->random, sizeof attempt->random);
    if (request->operation == OBJECT_GET)
        request->block = block_create(request->size);
    thread_pool_submit(request->operation == OBJECT_GET ? store->reads.pool : store->others.pool, &attempt->job);
}

static void close_store(struct object_store *base)
{
    struct directory_store *store = CONTAINER_OF(base, struct directory_store, store);
    store->is_closing = true;
    worker_pool_close(&store->reads);
    worker_pool_close(&store->others);
    free(store->root);
    free(store);
}

bool directory_store_create(const char *root)
{
    char *path = xformat("%s/" ROOT_FILE, root);
    bool ok = access(path, F_OK) == 0;
    if (!ok) {
        int file = make_parents(AT_FDCWD, path) ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
        ok = file >= 0 && close(file) == 0;
        if (!ok)
            logger_warning("cannot create the object store's directory %s: %s", root, strerror(errno));
        /* A parent that existed before may be unreadable or on a read-only file system, so a failure is no fault. */
        while (cut_to_parent(path))
            sync_directory(AT_FDCWD, *path ? path : "/");
    }
    free(path);
    return ok;
}

struct object_store *directory_store_open(struct reactor *reactor, const char *root)
{
    static const struct object_store_ops ops = {start_attempt, close_store};
    struct directory_store *store = xcalloc(1, sizeof *store);
    object_store_init(&store->store, &ops, &reactor->loop);
    store->root = xstrdup(root);
    worker_pool_open(&store->reads, reactor, THREAD_POOL_SIZE_MAX);
    worker_pool_open(&store->others, reactor, THREAD_POOL_SIZE_MAX);
    return &store->store;
}
