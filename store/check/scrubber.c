#include "store/check/scrubber.h"

#include "store/disk/file_header.h"
#include "store/internal.h"

enum {
    SLOTS = 1024, /* The parts of a period. */
    STEP_SIZE = 1024 * 1024,
    HEALING_POLL = 20, /* Milliseconds. */
};

struct segment_name {
    uint64_t log_id, number;
};

struct scrubber {
    struct store *store;
    uint64_t slot_length, rate;
    uint64_t last_slot;
    struct timer tick, pause;
    struct ring due; /* Holds struct segment_name. The first is being read. */
    struct list waiters;
    struct scrub_counts counts;
    bool is_reading;
    /* These belong to the disk thread while `is_reading` is set. */
    struct disk_job job;
    struct segment segment;
    uint64_t position, step_size;
    bool drops_cache;
    struct error fault;
};

/* The pages are dropped, so that they displace nothing, and so that the next round reads the disk. */
static void read_step(struct disk_job *job, struct disk *disk)
{
    struct scrubber *scrubber = CONTAINER_OF(job, struct scrubber, job);
    struct segment_reader reader;
    scrubber->fault.code = 0;
    uint64_t start = scrubber->position;
    if (segment_reader_open(&reader, disk, &scrubber->segment, &scrubber->fault)) {
        reader.position = start;
        struct entry entry;
        while ((reader.run.size || reader.position - start < STEP_SIZE) &&
               segment_reader_next(&reader, &entry, &scrubber->fault))
            continue;
        scrubber->position = reader.position;
        if (scrubber->drops_cache && disk->drop_cache)
            disk->drop_cache(disk, reader.file, reader.position);
    }
    scrubber->step_size = scrubber->position - start;
    segment_reader_close(&reader);
}

static struct segment *find_due(const struct scrubber *scrubber, struct log **log, size_t *slot)
{
    const struct segment_name *name = ring_first(&scrubber->due);
    *log = log_find(scrubber->store, name->log_id);
    return *log ? log_find_segment(*log, name->number, slot) : NULL;
}

static void pass_on(struct scrubber *scrubber)
{
    ring_pop(&scrubber->due);
    scrubber->position = FILE_HEADER_SIZE;
}

static void step_was_read(struct disk_job *job)
{
    struct scrubber *scrubber = CONTAINER_OF(job, struct scrubber, job);
    store_job_ended(scrubber->store, DISK_CLEANUP);
    scrubber->is_reading = false;
    scrubber->counts.bytes += scrubber->step_size;
    struct log *log;
    size_t slot;
    struct segment *segment = find_due(scrubber, &log, &slot);
    if (segment && scrubber->fault.code) {
        scrubber->counts.damaged++;
        log_note_fault(log, segment, &scrubber->fault);
    }
    if (!segment || scrubber->fault.code || scrubber->position >= scrubber->segment.size)
        pass_on(scrubber);
    timer_set(scrubber->store->loop, &scrubber->pause, scrubber->step_size * 1000 / scrubber->rate);
}

static void on_pause_end(struct timer *timer)
{
    struct scrubber *scrubber = CONTAINER_OF(timer, struct scrubber, pause);
    struct store *store = scrubber->store;
    for (; scrubber->due.count && !store->shutting_down; pass_on(scrubber)) {
        struct log *log;
        size_t slot;
        const struct segment *segment = find_due(scrubber, &log, &slot);
        if (!segment)
            continue;
        scrubber->segment = *segment;
        scrubber->drops_cache = slot + 1 < log->segments.count;
        scrubber->is_reading = true;
        scrubber->job = (struct disk_job){.work = read_step, .done = step_was_read};
        store_submit(store, DISK_CLEANUP, &scrubber->job);
        return;
    }
    if (store->healing || !list_empty(&store->to_heal) || store->wants_checkpoint || store->in_checkpoint)
        timer_set(store->loop, timer, HEALING_POLL);
    else
        list_move_all(&store->loop->soon, &scrubber->waiters);
}

/* Adds the segments of the `count` slots after `slot`. The journal has the slot of the number zero. */
static void make_due(struct scrubber *scrubber, uint64_t slot, uint64_t count)
{
    enum { STRIDE = 619 }; /* It has no factor in common with SLOTS, and spreads neighbours far apart. */
    struct store *store = scrubber->store;
    HASH_EACH (log, &store->logs, struct log, by_id)
        RING_EACH (segment, &log->segments, const struct segment)
            if (((segment->number + segment->number / SLOTS) * STRIDE - slot - 1) % SLOTS < count)
                RING_PUSH(&scrubber->due, struct segment_name) = (struct segment_name){log->id, segment->number};
    store->wants_checkpoint |= (0 - slot - 1) % SLOTS < count;
    store_schedule(store);
    if (!scrubber->is_reading && !timer_is_set(&scrubber->pause))
        timer_set(store->loop, &scrubber->pause, 0);
}

/* While segments are still due, the slots that pass are added up, so the list stays bounded. */
static void on_tick(struct timer *timer)
{
    struct scrubber *scrubber = CONTAINER_OF(timer, struct scrubber, tick);
    uint64_t slot = scrubber->store->loop->wall / scrubber->slot_length;
    if (scrubber->due.count == 0) {
        if (slot > scrubber->last_slot)
            make_due(scrubber, scrubber->last_slot, slot - scrubber->last_slot);
        scrubber->last_slot = slot;
    }
    timer_set(scrubber->store->loop, timer, MAX(scrubber->slot_length, 100));
}

void scrubber_start(struct store *store, uint64_t period, uint64_t rate)
{
    struct scrubber *scrubber = store->scrubber = xmalloc(sizeof *scrubber);
    *scrubber = (struct scrubber){.store = store,
                                  .slot_length = MAX(period / SLOTS, 1),
                                  .rate = rate,
                                  .tick.fire = on_tick,
                                  .pause.fire = on_pause_end,
                                  .due = RING_OF(struct segment_name),
                                  .position = FILE_HEADER_SIZE};
    list_init(&scrubber->waiters);
    scrubber->last_slot = store->loop->wall / scrubber->slot_length;
    if (period)
        timer_set(store->loop, &scrubber->tick, scrubber->slot_length);
}

void scrubber_run(struct store *store, struct task *done)
{
    struct scrubber *scrubber = store->scrubber;
    scrubber->due.count = MIN(scrubber->due.count, 1);
    list_add(&scrubber->waiters, &done->link);
    make_due(scrubber, 0, SLOTS);
}

struct scrub_counts scrubber_counts(const struct store *store)
{
    struct scrub_counts counts = store->scrubber ? store->scrubber->counts : (struct scrub_counts){0};
    counts.waiting = store->scrubber ? store->scrubber->due.count : 0;
    counts.healed = store->healed_count;
    return counts;
}

void scrubber_free(struct store *store)
{
    struct scrubber *scrubber = store->scrubber;
    if (!scrubber)
        return;
    timer_cancel(store->loop, &scrubber->tick);
    timer_cancel(store->loop, &scrubber->pause);
    ring_free(&scrubber->due);
    free(scrubber);
}
