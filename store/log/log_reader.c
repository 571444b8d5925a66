#include "store/log/log_reader.h"

#include "core/base/logger.h"
#include "store/disk/cached_fd.h"
#include "store/internal.h"

/* The memory for all readers' runs. Beyond it the oldest runs are dropped, and read again when needed. */
#define READER_BUDGET (48 * MIB)
/* The read size for a sequential reader, which would otherwise spend its time switching between threads. */
#define LONG_RUN_SIZE MIB

struct read_job {
    struct disk_job job;
    struct store *store;
    struct log_reader *reader; /* For the loop thread only; NULL once it has closed. */
    struct segment segment;
    struct entry_target target;
    uint64_t position;
    unsigned truncations; /* The log's count when the read began. */
    struct block *block;
    struct bytes run;
    struct error fault;
    bool keeps_file, reads_long;
    int file; /* A descriptor to close before the read; afterwards, the one to cache. Or -1. */
    uint64_t block_position;
    struct cached_run *shared; /* For the loop thread only. May be NULL. */
};

void log_reader_init(struct log_reader *reader, struct log *log, struct task *wake)
{
    *reader = (struct log_reader){.log = log, .wake = wake};
}

static void drop_run(struct log_reader *reader)
{
    block_release(reader->block);
    reader->log->store->reader_size -= reader->block_size;
    list_remove(&reader->in_store);
    reader->block = NULL;
    reader->block_size = 0;
    if (reader->run.size)
        reader->position = 0;
    reader->run = (struct bytes){0};
}

void log_reader_hold(struct log_reader *reader, struct block *block, struct bytes run, struct entry_target floor)
{
    reader->truncations = reader->log->truncations;
    struct store *store = reader->log->store;
    while (store->reader_size > READER_BUDGET)
        drop_run(LIST_FIRST(&store->readers, struct log_reader, in_store));
    reader->floor = floor;
    reader->block = block_hold(block);
    reader->run = run;
    reader->block_size = (size_t)(run.data + run.size - block->data);
    store->reader_size += reader->block_size;
    list_add(&store->readers, &reader->in_store);
}

void log_reader_close(struct log_reader *reader)
{
    if (reader->job)
        reader->job->reader = NULL;
    drop_run(reader);
    cached_fd_close(&reader->file);
    free(reader->fault);
    *reader = (struct log_reader){.log = reader->log, .wake = reader->wake, .locates = reader->locates};
}

static void read_segment(struct disk_job *job, struct disk *disk)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    struct segment_reader file;
    if (read->file >= 0)
        disk->close(disk, read->file);
    read->file = -1;
    bool opened = segment_reader_open(&file, disk, &read->segment, &read->fault);
    if (read->reads_long)
        file.run_size = LONG_RUN_SIZE;
    if (opened && segment_reader_seek(&file, read->target, read->position, &read->fault)) {
        if (file.run.size == 0)
            error_format(&read->fault, ERROR_INTERNAL, "%s lacks entries that it should hold",
                         segment_path(&read->segment).text);
        read->block = file.block;
        read->run = file.run;
        read->position = file.position;
        read->block_position = file.block_position;
        file.block = NULL;
    }
    if (read->keeps_file && read->fault.code == 0) {
        read->file = file.file;
        file.file = -1;
    }
    segment_reader_close(&file);
}

static void take_result(struct log_reader *reader, struct read_job *read)
{
    reader->job = NULL;
    size_t slot;
    struct segment *segment;
    if (read->truncations != reader->log->truncations) {
        /* The read may have seen entries that have been replaced since, so the reader asks again. */
        reader->position = 0;
    } else if (read->fault.code == 0) {
        log_reader_hold(reader, read->block, read->run, read->target);
        reader->segment_number = read->segment.number;
        reader->position = read->position;
    } else if ((segment = log_find_segment(reader->log, read->segment.number, &slot))) {
        /* A segment that was dropped while the read waited its turn would be no fault. */
        log_note_fault(reader->log, segment, &read->fault);
        reader->fault = segment->awaits_healing ? NULL : error_copy(&read->fault);
    }
    loop_defer(read->store->loop, reader->wake);
}

static void share_result(const struct read_job *read)
{
    struct cached_run *shared = read->shared;
    /* A reader whose target lay further on has skipped entries that others need. */
    if (read->fault.code == 0 && read->block_position == shared->key.position && read->run.data == read->block->data) {
        shared->block = read->block;
        shared->run = read->run;
        shared->next_position = read->position;
    }
    run_cache_finish(&read->store->runs, shared);
}

static void segment_was_read(struct disk_job *job)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    struct cached_fd *unwanted = NULL;
    if (read->shared)
        share_result(read);
    if (read->file >= 0)
        cached_fd_keep(read->store, read->file, read->block_position, read->reader ? &read->reader->file : &unwanted);
    else if (read->keeps_file)
        cached_fd_unreserve(read->store);
    cached_fd_close(&unwanted);
    if (read->reader)
        take_result(read->reader, read);
    block_release(read->block);
    store_job_ended(read->store, DISK_READS);
    free(read);
}

static const struct segment *find_segment(const struct log *log, struct entry_target target)
{
    if (target.key == TARGET_INDEX) {
        size_t slot = ring_search(&log->segments, offsetof(struct segment, last_index), target.value);
        return slot < log->segments.count ? ring_at(&log->segments, slot) : NULL;
    }
    size_t slot = target.key == TARGET_OFFSET
                      ? ring_search(&log->segments, offsetof(struct segment, offsets.end), target.value + 1)
                      : ring_search(&log->segments, offsetof(struct segment, last_timestamp), target.value);
    for (; slot < log->segments.count; slot++) {
        const struct segment *segment = ring_at(&log->segments, slot);
        if (segment->offsets.first < segment->offsets.end)
            return segment;
    }
    return NULL;
}

static const struct entry *find_in_tail(const struct log *log, struct entry_target target)
{
    size_t slot;
    if (target.key == TARGET_OFFSET)
        slot = MAX(ring_search(&log->tail, offsetof(struct entry, offset), target.value + 1), 1) - 1;
    else if (target.key == TARGET_INDEX)
        slot = ring_search(&log->tail, offsetof(struct entry, index), target.value);
    else
        slot = ring_search(&log->tail, offsetof(struct entry, timestamp), target.value);
    for (; slot < log->tail.count; slot++)
        if (entry_reaches(ring_at(&log->tail, slot), target))
            return ring_at(&log->tail, slot);
    return NULL;
}

bool log_read_held(struct log_reader *reader, struct entry_target target, struct entry *entry)
{
    /* The run may have entries that never committed, and whose offsets other messages have now. */
    if (reader->truncations != reader->log->truncations) {
        drop_run(reader);
        reader->position = 0;
        reader->truncations = reader->log->truncations;
    }
    if (target.key != reader->floor.key || target.value < reader->floor.value) {
        reader->position = 0;
        return false;
    }
    reader->floor = target;
    for (; reader->run.size; reader->run = bytes_skip(reader->run, entry_bytes(entry).size)) {
        *entry = entry_parse(reader->run, reader->block);
        if (entry_reaches(entry, target))
            return true;
    }
    return false;
}

/* Only native readers of a stream share their runs, as only they are fast enough to be held up by the checks. */
static bool find_run_key(const struct log_reader *reader, const struct segment *segment, struct run_key *key)
{
    *key = (struct run_key){segment->number, reader->position, reader->log->truncations};
    return reader->locates && reader->position && segment->number == reader->segment_number;
}

/* Returns whether another reader has read the next run, or is reading it. */
static bool share_run(struct log_reader *reader, const struct segment *segment, struct entry_target target)
{
    struct store *store = reader->log->store;
    struct run_key key;
    struct cached_run *shared = find_run_key(reader, segment, &key) ? run_cache_find(&store->runs, key) : NULL;
    if (shared && shared->block) {
        log_reader_hold(reader, shared->block, shared->run, target);
        reader->position = shared->next_position;
        cached_fd_move(reader->file, key.position);
        loop_defer(store->loop, reader->wake);
    } else if (shared) {
        list_add(&shared->waiters, &reader->in_store);
    }
    return shared != NULL;
}

static void start_read(struct log_reader *reader, const struct segment *segment, struct entry_target target)
{
    struct run_key key;
    struct read_job *read = xmalloc(sizeof *read);
    *read = (struct read_job){
        .job = {.work = read_segment, .done = segment_was_read},
        .store = reader->log->store,
        .reader = reader,
        .segment = *segment,
        .target = target,
        .truncations = reader->log->truncations,
        .position = segment->number == reader->segment_number ? reader->position : 0,
        .file = cached_fd_take(&reader->file),
    };
    read->keeps_file = reader->locates && cached_fd_reserve(read->store);
    read->reads_long = read->position && read->store->reader_size < READER_BUDGET / 4;
    if (find_run_key(reader, segment, &key))
        read->shared = run_cache_begin(&read->store->runs, read->store->loop, key);
    reader->job = read;
    store_submit(read->store, DISK_READS, &read->job);
}

enum log_read log_read(struct log_reader *reader, struct entry_target target, struct entry *entry)
{
    assert(target.value < UINT64_MAX);
    if (reader->job || reader->fault)
        return reader->job ? LOG_READ_WAIT : LOG_READ_DAMAGED;
    if (log_read_held(reader, target, entry))
        return LOG_READ_FOUND;
    drop_run(reader);

    const struct segment *segment = find_segment(reader->log, target);
    if (segment) {
        if (segment->awaits_healing)
            list_add(&reader->log->store->waiting_readers, &reader->in_store);
        else if (!share_run(reader, segment, target))
            start_read(reader, segment, target);
        return LOG_READ_WAIT;
    }
    reader->position = 0;
    cached_fd_close(&reader->file);
    const struct entry *found = find_in_tail(reader->log, target);
    if (!found)
        return LOG_READ_END;
    *entry = *found;
    log_reader_hold(reader, found->block, entry_bytes(found), target);
    return LOG_READ_FOUND;
}

bool log_reader_locate(const struct log_reader *reader, struct bytes bytes, int *file, uint64_t *position)
{
    if (!reader->file)
        return false;
    *file = reader->file->file;
    *position = reader->file->position + (size_t)(bytes.data - reader->block->data);
    return true;
}

enum log_read log_reader_refuse(struct log_reader *reader, uint64_t offset, const char *fault)
{
    struct error err;
    error_format(&err, ERROR_INTERNAL, "log %ju is damaged: its message at offset %ju %s", (uintmax_t)reader->log->id,
                 (uintmax_t)offset, fault);
    logger_error("%s", err.text);
    log_reader_close(reader);
    reader->fault = error_copy(&err);
    return LOG_READ_DAMAGED;
}
