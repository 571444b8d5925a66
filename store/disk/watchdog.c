/* Notices a disk that has stopped answering. It counts ticks, so that a pause of the whole process is not held against
 * the disk. The cleanup worker is exempt, because its jobs may take long and nobody waits for it. */
#include "core/base/logger.h"
#include "store/internal.h"

enum { TICK = 250 /* Milliseconds. */, HUNG_TICKS = 12 };

bool store_is_hung(const struct store *store)
{
    for (enum disk_worker worker = 0; worker < DISK_WORKER_COUNT; worker++)
        if (store->watchdog.ticks[worker] >= HUNG_TICKS)
            return true;
    return false;
}

static void tick(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, watchdog.timer);
    struct watchdog *watchdog = &store->watchdog;
    bool was_hung = store_is_hung(store);
    for (enum disk_worker worker = 0; worker < DISK_WORKER_COUNT; worker++) {
        if (worker == DISK_CLEANUP || watchdog->jobs[worker] == 0 || watchdog->ticks[worker] == HUNG_TICKS)
            continue;
        watchdog->ticks[worker]++;
        timer_set(store->loop, timer, TICK);
    }
    if (!was_hung && store_is_hung(store))
        logger_warning(
            "the disk has not answered for %d s; this node confirms nothing that it must store until it does",
            HUNG_TICKS * TICK / 1000);
}

void watchdog_begin_job(struct store *store, enum disk_worker worker)
{
    store->watchdog.jobs[worker]++;
    store->watchdog.timer.fire = tick;
    if (!timer_is_set(&store->watchdog.timer))
        timer_set(store->loop, &store->watchdog.timer, TICK);
}

void watchdog_end_job(struct store *store, enum disk_worker worker)
{
    bool was_hung = store_is_hung(store);
    store->watchdog.jobs[worker]--;
    store->watchdog.ticks[worker] = 0;
    if (!was_hung)
        return;
    timer_set(store->loop, &store->watchdog.timer, TICK);
    if (!store_is_hung(store))
        logger_info("the disk answers again");
}
