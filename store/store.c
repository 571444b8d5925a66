#include "core/base/logger.h"
#include "store/internal.h"

enum { GATHER_TURNS_MAX = 8, GATHER_SIZE_MAX = 256 * 1024 };

struct removal {
    struct disk_job job;
    struct store *store;
    struct ring segments;
};

/* A sync costs much the same whatever it carries, so it waits for what has already reached the sockets. */
static bool is_gathering(const struct store *store)
{
    return store->loop->took_input && store->gathered.turns < GATHER_TURNS_MAX &&
           store->gathered.size < GATHER_SIZE_MAX;
}

static void work_again(struct task *task)
{
    store_schedule(CONTAINER_OF(task, struct store, work_later));
}

static void work(struct task *task)
{
    struct store *store = CONTAINER_OF(task, struct store, work);
    if (is_gathering(store)) {
        store->gathered.turns += !task_waiting(&store->work_later);
        loop_yield(store->loop, &store->work_later);
        return;
    }
    store->gathered.turns = store->gathered.size = 0;
    healing_start(store);
    flush_start(store);
    commit_start(store);
    if (!store_congested(store))
        list_move_all(&store->loop->soon, &store->waiters);
}

struct store *store_create(struct loop *loop, struct disk *disk, struct store_limits limits)
{
    struct store *store = xmalloc(sizeof *store);
    *store =
        (struct store){.loop = loop, .disk = disk, .limits = limits, .work.run = work, .work_later.run = work_again};
    list_init(&store->waiters);
    list_init(&store->readers);
    list_init(&store->to_heal);
    list_init(&store->waiting_readers);
    store->losses = RING_OF(struct loss);
    commit_init(store);
    flush_init(store);
    gc_init(store);
    return store;
}

bool store_may_open(struct disk *disk, struct error *err)
{
    return journal_check_format(disk, err) &&
           (!salvage_is_unfinished(disk) ||
            error_set(err, ERROR_INVALID, "a salvage was interrupted; run leveret --check-data --salvage again"));
}

struct store *store_open(struct loop *loop, struct disk *disk, struct store_limits limits, struct error *err)
{
    struct store *store = store_create(loop, disk, limits);
    if (recovery_run(store, err))
        return store;
    store_close(store);
    return NULL;
}

void store_delete_unopened(struct store *store, bool keeps_files)
{
    HASH_EACH (log, &store->logs, struct log, by_id) {
        if (log->opened || store->check)
            continue;
        if (keeps_files || store->suspect)
            log_keep_files(log);
        log_delete(log);
    }
}

void store_begin_shutdown(struct store *store)
{
    store->shutting_down = store->records_urgent = true;
    store_schedule(store);
}

bool store_idle(const struct store *store)
{
    return store->jobs == 0 && !task_waiting(&store->work) && !task_waiting(&store->work_later) &&
           !timer_is_set(&store->records_deadline);
}

void store_close(struct store *store)
{
    if (store->check)
        check_close(store);
    HASH_EACH (log, &store->logs, struct log, by_id)
        log_free(log);
    healing_free(store);
    scrubber_free(store);
    run_cache_free(&store->runs);
    ring_free(&store->losses);
    timer_cancel(store->loop, &store->shrink_timer);
    task_cancel(&store->work);
    task_cancel(&store->work_later);
    timer_cancel(store->loop, &store->commit.retry);
    timer_cancel(store->loop, &store->records_deadline);
    timer_cancel(store->loop, &store->flush_retry);
    timer_cancel(store->loop, &store->gc_timer);
    timer_cancel(store->loop, &store->watchdog.timer);
    journal_close(&store->journal);
    buffer_free(&store->records);
    buffer_free(&store->commit.records);
    gaps_free(&store->gaps);
    gaps_free(&store->commit.gaps);
    ring_free(&store->to_remove);
    ring_free(&store->commit.to_remove);
    free(store);
}

void store_require_format(struct store *store, uint32_t version)
{
    store->format_version = version;
    store->records_urgent = true;
    store_schedule(store);
}

uint64_t store_identity(const struct store *store)
{
    /* The store id itself is a secret. */
    uint8_t id[sizeof store->journal.store_id];
    put_u64(id, store->journal.store_id);
    return hash_stable((struct bytes){id, sizeof id});
}

bool store_overloaded(const struct store *store)
{
    return store->tail_size > 4 * store->limits.tail_budget;
}

bool store_is_full(const struct store *store)
{
    return store->flush_out_of_space || store->journal_out_of_space;
}

bool store_is_behind(const struct store *store)
{
    return store->tail_size + store->expected_size > 2 * store->limits.tail_budget;
}

bool store_congested(const struct store *store)
{
    return store_is_behind(store) || store_is_full(store) || commit_lacks_room(store);
}

void store_await_room(struct store *store, struct task *task)
{
    list_add(store_congested(store) ? &store->waiters : &store->loop->soon, &task->link);
    /* The congestion may come from a draft that is later dropped, which would schedule no work. */
    store_schedule(store);
}

void store_note_space(struct store *store, bool *out_of_space, bool now)
{
    bool before = store_is_full(store);
    *out_of_space = now;
    if (now && !before)
        logger_error("the disk is full; publishers wait until there is space again");
    else if (before && !store_is_full(store))
        logger_info("the disk has space again");
}

void store_schedule(struct store *store)
{
    loop_defer_last(store->loop, &store->work);
}

void store_submit(struct store *store, enum disk_worker worker, struct disk_job *job)
{
    store->jobs++;
    watchdog_begin_job(store, worker);
    if (store->check)
        list_add(&store->check->jobs, &job->queued.link);
    else
        store->disk->submit(store->disk, worker, job);
}

void store_job_ended(struct store *store, enum disk_worker worker)
{
    watchdog_end_job(store, worker);
    store->jobs--;
    store_schedule(store);
}

void store_schedule_removal(struct store *store, const struct segment *segment)
{
    RING_PUSH(&store->to_remove, struct segment) = *segment;
    store->records_urgent = true;
    store_schedule(store);
}

void store_schedule_removals(struct store *store, const struct ring *segments)
{
    RING_EACH (segment, segments, const struct segment)
        store_schedule_removal(store, segment);
}

static void remove_files(struct disk_job *job, struct disk *disk)
{
    struct removal *removal = CONTAINER_OF(job, struct removal, job);
    for (size_t i = 0; i < removal->segments.count; i++)
        segment_remove(disk, ring_at(&removal->segments, i));
}

static void files_removed(struct disk_job *job)
{
    struct removal *removal = CONTAINER_OF(job, struct removal, job);
    store_job_ended(removal->store, DISK_CLEANUP);
    ring_free(&removal->segments);
    free(removal);
}

void store_remove_segments(struct store *store, struct ring *segments)
{
    backup_hold_segments(store, segments);
    if (segments->count == 0)
        return;
    struct removal *removal = xmalloc(sizeof *removal);
    *removal = (struct removal){{.work = remove_files, .done = files_removed}, store, *segments};
    *segments = RING_OF(struct segment);
    store_submit(store, DISK_CLEANUP, &removal->job);
}
