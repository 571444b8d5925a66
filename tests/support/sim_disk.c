#include "support/sim_disk.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

enum { NO_FILE = -1 };

/* A directory is an empty file whose name others begin with. */
struct name {
    struct sim_path path;
    int file;
};

/* A creation has no `from`, and a removal no `to`. */
struct name_change {
    struct sim_path from, to;
    int file;
    bool from_synced, to_synced; /* Their directories. It is durable once both are. */
};

static struct sim_disk *sim_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct sim_disk, disk);
}

/* ---- Names ---- */

static struct sim_path path_of(const char *text)
{
    struct sim_path path;
    int size = snprintf(path.text, sizeof path.text, "%s", text);
    assert((size_t)size < sizeof path.text);
    return path;
}

static struct sim_path parent_of(const char *text)
{
    struct sim_path path = path_of(text);
    char *slash = strrchr(path.text, '/');
    if (!slash)
        return path_of(".");
    *slash = 0;
    return path;
}

static const struct name *name_at(const struct ring *names, size_t place)
{
    return ring_at(names, place);
}

static size_t place_of(const struct ring *names, const char *path)
{
    size_t place = 0;
    while (place < names->count && strcmp(name_at(names, place)->path.text, path) != 0)
        place++;
    return place;
}

static int look_up(const struct ring *names, const char *path)
{
    size_t place = place_of(names, path);
    return place < names->count ? name_at(names, place)->file : NO_FILE;
}

static bool has_parent(const struct ring *names, const char *path)
{
    return !strchr(path, '/') || look_up(names, parent_of(path).text) != NO_FILE;
}

static void drop_name(struct ring *names, const char *path)
{
    size_t place = place_of(names, path);
    if (place < names->count)
        ring_remove(names, place, 1);
}

static void move_children(struct ring *names, const struct name_change *change)
{
    size_t size = strlen(change->from.text);
    for (size_t i = 0; size && change->to.text[0] && i < names->count; i++) {
        struct sim_path *path = &RING_AT(names, struct name, i).path;
        if (strncmp(path->text, change->from.text, size) != 0 || path->text[size] != '/')
            continue;
        char *moved = xformat("%s%s", change->to.text, path->text + size);
        *path = path_of(moved);
        free(moved);
    }
}

static void apply_change(struct ring *names, const struct name_change *change)
{
    move_children(names, change);
    drop_name(names, change->from.text);
    drop_name(names, change->to.text);
    if (change->to.text[0])
        RING_PUSH(names, struct name) = (struct name){change->to, change->file};
}

static void change_name(struct sim_disk *sim, const char *from, const char *to, int file)
{
    struct name_change change = {path_of(from), path_of(to), file, !from[0], !to[0]};
    apply_change(&sim->names, &change);
    RING_PUSH(&sim->name_changes, struct name_change) = change;
}

static int add_file(struct sim_disk *sim, struct sim_file file)
{
    RING_PUSH(&sim->files, struct sim_file) = file;
    return (int)sim->files.count - 1;
}

static struct sim_file *file_at(const struct sim_disk *sim, int file)
{
    assert(file >= 0 && (uint32_t)file < sim->files.count);
    return ring_at(&sim->files, (size_t)file);
}

/* ---- Crashes ---- */

static void copy_items(struct ring *to, const struct ring *from)
{
    for (size_t i = 0; i < from->count; i++)
        memcpy(ring_push(to), ring_at(from, i), from->item_size);
}

static void survive_kill(struct sim_disk *after, const struct sim_disk *before)
{
    for (size_t i = 0; i < before->files.count; i++)
        add_file(after, sim_file_copy(ring_at(&before->files, i)));
    copy_items(&after->names, &before->names);
    copy_items(&after->durable_names, &before->durable_names);
    copy_items(&after->name_changes, &before->name_changes);
}

static void survive_power_cut(struct sim_disk *after, const struct sim_disk *before)
{
    struct ring names = RING_OF(struct name);
    copy_items(&names, &before->durable_names);
    for (size_t i = 0; i < before->name_changes.count; i++)
        if (seeded_one_in(&after->random, 2))
            apply_change(&names, ring_at(&before->name_changes, i));
    for (size_t i = 0; i < names.count; i++) {
        struct name name = *name_at(&names, i);
        if (!has_parent(&names, name.path.text))
            continue;
        name.file = add_file(after, sim_file_after_power_cut(file_at(before, name.file), &after->random));
        RING_PUSH(&after->names, struct name) = name;
    }
    copy_items(&after->durable_names, &after->names);
    ring_free(&names);
}

struct sim_disk *sim_disk_crash(struct sim_disk *disk, enum sim_crash kind)
{
    struct sim_disk *after = disk->wreck;
    disk->wreck = NULL;
    disk->fuse = 0;
    if (after)
        return after;
    after = sim_disk_create(seeded_next(&disk->random));
    after->counts = disk->counts;
    (kind == SIM_KILL ? survive_kill : survive_power_cut)(after, disk);
    return after;
}

void sim_disk_set_fuse(struct sim_disk *disk, unsigned count, enum sim_crash kind)
{
    disk->fuse = count;
    disk->fuse_kind = kind;
}

/* Comes before every operation that changes something. */
static struct sim_disk *announce(struct disk *disk, bool is_sync)
{
    struct sim_disk *sim = sim_of(disk);
    if (sim->before_change)
        sim->before_change(sim->context, is_sync);
    if (sim->fuse && --sim->fuse == 0)
        sim->wreck = sim_disk_crash(sim, sim->fuse_kind);
    return sim;
}

/* ---- The operations. A descriptor is twice the file's number, and odd if it may write. ---- */

static void submit_job(struct disk *disk, enum disk_worker level, struct disk_job *job)
{
    assert(!list_linked(&job->queued.link));
    list_add(&sim_of(disk)->queued[level], &job->queued.link);
}

static int create(struct disk *disk, const char *path)
{
    struct sim_disk *sim = announce(disk, false);
    int file = add_file(sim, sim_file_empty());
    change_name(sim, "", path, file);
    if (sim->level < DISK_WORKER_COUNT && fnmatch("*.idx", path, 0) != 0)
        sim->counts.files_made[sim->level]++;
    return file;
}

static int open_file(struct disk *disk, const char *path, enum disk_mode mode)
{
    struct sim_disk *sim = sim_of(disk);
    int file = look_up(&sim->names, path);
    if (file == NO_FILE && (mode != DISK_CREATE || !has_parent(&sim->names, path)))
        return -ENOENT;
    if (sim->forbidden && fnmatch(sim->forbidden, path, 0) == 0)
        return -EACCES;
    sim->open_files++;
    return 2 * (file == NO_FILE ? create(disk, path) : file) + (mode != DISK_READ);
}

static void close_file(struct disk *disk, int file)
{
    assert(file >= 0 && sim_of(disk)->open_files > 0);
    sim_of(disk)->open_files--;
}

static ssize_t read_file(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position)
{
    return (ssize_t)sim_file_read(file_at(sim_of(disk), file / 2), out, size, position);
}

static uint64_t whole_blocks(uint64_t size)
{
    return (size + SIM_BLOCK - 1) / SIM_BLOCK * SIM_BLOCK;
}

static uint64_t greatest_size(const struct sim_disk *sim, const struct sim_file *file)
{
    if (sim->capacity == UINT64_MAX)
        return UINT64_MAX;
    uint64_t usage = sim_disk_usage(sim, "*");
    return whole_blocks(file->live.size) + (sim->capacity - MIN(sim->capacity, usage)) / SIM_BLOCK * SIM_BLOCK;
}

/* As a real one does, it writes what fits before it fails. */
static int write_file(struct disk *disk, int file, struct bytes bytes, uint64_t position)
{
    if (file % 2 != 1)
        return -EBADF;
    struct sim_disk *sim = announce(disk, false);
    struct sim_file *target = file_at(sim, file / 2);
    uint64_t end = greatest_size(sim, target);
    size_t size = MIN(bytes.size, end - MIN(end, position));
    sim_file_write(target, (struct bytes){bytes.data, size}, position);
    sim->counts.bytes_written += size;
    sim->counts.refusals += size < bytes.size;
    return size < bytes.size ? -ENOSPC : 0;
}

static void start_sync(struct disk *disk, int file)
{
}

static int sync_file(struct disk *disk, int file)
{
    sim_file_sync(file_at(announce(disk, true), file / 2));
    return 0;
}

static int64_t file_size(struct disk *disk, int file)
{
    return (int64_t)file_at(sim_of(disk), file / 2)->live.size;
}

static int truncate_file(struct disk *disk, int file, uint64_t size)
{
    if (file % 2 != 1)
        return -EBADF;
    sim_file_truncate(file_at(announce(disk, false), file / 2), size);
    return 0;
}

static int make_directory(struct disk *disk, const char *path)
{
    if (look_up(&sim_of(disk)->names, path) == NO_FILE)
        create(disk, path);
    return 0;
}

static int sync_directory(struct disk *disk, const char *path)
{
    struct sim_disk *sim = announce(disk, true);
    for (size_t i = 0; i < sim->name_changes.count;) {
        struct name_change *change = ring_at(&sim->name_changes, i);
        change->from_synced |= strcmp(parent_of(change->from.text).text, path) == 0;
        change->to_synced |= strcmp(parent_of(change->to.text).text, path) == 0;
        if (change->from_synced && change->to_synced) {
            apply_change(&sim->durable_names, change);
            ring_remove(&sim->name_changes, i, 1);
        } else {
            i++;
        }
    }
    return 0;
}

static int list_directory(struct disk *disk, const char *path, disk_visitor *visit, void *context)
{
    const struct ring *names = &sim_of(disk)->names;
    for (size_t i = 0; i < names->count; i++) {
        const char *text = name_at(names, i)->path.text, *slash = strrchr(text, '/');
        if (strcmp(parent_of(text).text, path) == 0)
            visit(context, slash ? slash + 1 : text);
    }
    return 0;
}

static int rename_file(struct disk *disk, const char *from, const char *to)
{
    int file = look_up(&sim_of(disk)->names, from);
    if (file == NO_FILE || !has_parent(&sim_of(disk)->names, to))
        return -ENOENT;
    change_name(announce(disk, false), from, to, file);
    return 0;
}

static int remove_file(struct disk *disk, const char *path)
{
    int result = rename_file(disk, path, "");
    sim_of(disk)->counts.removals += result == 0;
    return result;
}

static const struct disk operations = {
    .submit = submit_job,
    .open = open_file,
    .close = close_file,
    .read = read_file,
    .write = write_file,
    .start_sync = start_sync,
    .sync = sync_file,
    .size = file_size,
    .truncate = truncate_file,
    .make_directory = make_directory,
    .sync_directory = sync_directory,
    .list = list_directory,
    .rename = rename_file,
    .remove = remove_file,
};

/* ---- For the test ---- */

struct sim_disk *sim_disk_create(uint64_t seed)
{
    struct sim_disk *sim = xmalloc(sizeof *sim);
    *sim = (struct sim_disk){
        .disk = operations,
        .random = {seed},
        .capacity = UINT64_MAX,
        .files = RING_OF(struct sim_file),
        .names = RING_OF(struct name),
        .durable_names = RING_OF(struct name),
        .name_changes = RING_OF(struct name_change),
        .level = DISK_WORKER_COUNT,
    };
    for (enum disk_worker level = 0; level < DISK_WORKER_COUNT; level++) {
        list_init(&sim->queued[level]);
        list_init(&sim->worked[level]);
    }
    return sim;
}

void sim_disk_destroy(struct sim_disk *disk)
{
    if (disk->wreck)
        sim_disk_destroy(disk->wreck);
    for (size_t i = 0; i < disk->files.count; i++)
        sim_file_free(ring_at(&disk->files, i));
    ring_free(&disk->files);
    ring_free(&disk->names);
    ring_free(&disk->durable_names);
    ring_free(&disk->name_changes);
    free(disk);
}

static bool start_job(struct sim_disk *disk, enum disk_worker level)
{
    struct disk_job *job = LIST_POP(&disk->queued[level], struct disk_job, queued.link);
    if (!job)
        return false;
    disk->level = level;
    job->work(job, &disk->disk);
    disk->level = DISK_WORKER_COUNT;
    disk->counts.jobs[level]++;
    list_add(&disk->worked[level], &job->queued.link);
    return true;
}

static bool end_job(struct sim_disk *disk, enum disk_worker level)
{
    struct disk_job *job = LIST_POP(&disk->worked[level], struct disk_job, queued.link);
    if (!job)
        return false;
    job->done(job);
    return true;
}

bool sim_disk_step(struct sim_disk *disk)
{
    enum { CHOICES = 2 * DISK_WORKER_COUNT };
    size_t first = seeded_below(&disk->random, CHOICES);
    for (size_t choice = first; choice < first + CHOICES; choice++) {
        enum disk_worker level = choice % CHOICES / 2;
        if (!disk->stalled[level] && (choice % 2 ? end_job(disk, level) : start_job(disk, level)))
            return true;
    }
    return false;
}

static bool matches(const struct sim_disk *disk, size_t place, const char *pattern)
{
    return strcmp(pattern, "*") == 0 || fnmatch(pattern, name_at(&disk->names, place)->path.text, 0) == 0;
}

uint64_t sim_disk_usage(const struct sim_disk *disk, const char *pattern)
{
    uint64_t usage = 0;
    for (size_t i = 0; i < disk->names.count; i++)
        if (matches(disk, i, pattern))
            usage += whole_blocks(file_at(disk, name_at(&disk->names, i)->file)->live.size);
    return usage;
}

size_t sim_disk_count(const struct sim_disk *disk, const char *pattern)
{
    size_t count = 0;
    for (size_t i = 0; i < disk->names.count; i++)
        count += matches(disk, i, pattern);
    return count;
}

struct sim_path sim_disk_find(const struct sim_disk *disk, const char *pattern, size_t rank)
{
    assert(rank < sim_disk_count(disk, pattern));
    size_t place = 0;
    while (!matches(disk, place, pattern) || rank-- > 0)
        place++;
    return name_at(&disk->names, place)->path;
}

struct sim_file *sim_disk_file(const struct sim_disk *disk, const char *path)
{
    return file_at(disk, look_up(&disk->names, path));
}

int64_t sim_disk_search(const struct sim_disk *disk, const char *path, struct bytes bytes)
{
    const struct sim_file *file = sim_disk_file(disk, path);
    uint8_t *all = xmalloc(file->live.size);
    const uint8_t *found = memmem(all, sim_file_read(file, all, file->live.size, 0), bytes.data, bytes.size);
    int64_t position = found ? found - all : -1;
    free(all);
    return position;
}

void sim_disk_flip_bit(struct sim_disk *disk, const char *path, uint64_t position)
{
    struct sim_file *file = sim_disk_file(disk, path);
    uint8_t byte = 0;
    size_t size = sim_file_read(file, &byte, 1, position);
    assert(size == 1);
    byte ^= 1U << seeded_below(&disk->random, 8);
    sim_file_write(file, (struct bytes){&byte, 1}, position);
    sim_file_sync(file);
}

void sim_disk_truncate(struct sim_disk *disk, const char *path, uint64_t size)
{
    sim_file_truncate(sim_disk_file(disk, path), size);
    sim_file_sync(sim_disk_file(disk, path));
}
