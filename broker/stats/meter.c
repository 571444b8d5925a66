#include "broker/stats/meter.h"

enum {
    TICK_TIME = METER_INTERVAL * 1000,
    VISIT_COST = 8,
    FEWEST_WORTH_MERGING = 32,
    TICKS_PER_MINUTE = 60 / METER_INTERVAL,
};

/* What one counter gained in the `span` ticks up to `tick`. */
struct meter_change {
    int64_t amount;
    uint32_t tick;
    uint16_t span;
    uint8_t counter;
};

static uint32_t clock_tick(const struct meters *meters)
{
    return (uint32_t)((meters->loop->now + meters->clock_offset) / TICK_TIME);
}

/* While all meters are idle, ticks go by with no sample, and none would have shown a change. */
static uint32_t last_tick(const struct meters *meters)
{
    bool sampling = timer_is_set(&meters->timer) || meters->sample_due || meters->pass > PASS_REFRESH;
    return sampling ? meters->tick : clock_tick(meters);
}

uint64_t meters_sample_time(const struct meters *meters)
{
    return (uint64_t)last_tick(meters) * TICK_TIME;
}

static void await_tick(struct meters *meters)
{
    if (timer_is_set(&meters->timer))
        return;
    meters->tick = last_tick(meters);
    timer_set(meters->loop, &meters->timer, TICK_TIME - (meters->loop->now + meters->clock_offset) % TICK_TIME);
}

/* ---- History ---- */

static uint32_t history_ticks(const struct meter *meter)
{
    return (meter->has_long_history ? METER_LONG_HISTORY : METER_HISTORY) / METER_INTERVAL;
}

/* Moves a change to the coarsest period that is wholly old enough for its coarseness. */
static struct meter_change coarsen(const struct meter *meter, struct meter_change change, uint32_t now)
{
    const struct {
        uint16_t span;
        uint32_t age;
    } periods[] = {
        {30 * TICKS_PER_MINUTE, 60 * TICKS_PER_MINUTE},
        {TICKS_PER_MINUTE, meter->has_long_history ? 10 * TICKS_PER_MINUTE : TICKS_PER_MINUTE},
    };
    for (size_t i = 0; i < LENGTH(periods); i++) {
        uint32_t span = periods[i].span, end = (change.tick + span - 1) / span * span;
        if (end + periods[i].age <= now)
            return (struct meter_change){change.amount, end, periods[i].span, change.counter};
    }
    return change;
}

static bool merge_into(struct ring *changes, size_t count, const struct meter_change *change)
{
    for (struct meter_change *other; count > 0 && (other = ring_at(changes, --count))->tick == change->tick;) {
        if (other->counter == change->counter) {
            other->amount += change->amount;
            return true;
        }
    }
    return false;
}

static void merge_old_changes(struct meter *meter, uint32_t now)
{
    struct ring *changes = &meter->changes;
    uint32_t kept = 0;
    for (size_t i = 0; i < changes->count; i++) {
        struct meter_change change = coarsen(meter, RING_AT(changes, struct meter_change, i), now);
        if (change.tick + history_ticks(meter) > now && !merge_into(changes, kept, &change))
            RING_AT(changes, struct meter_change, kept++) = change;
    }
    changes->count = kept;
    /* Growing keeps the next merge some way off. */
    if (kept > changes->capacity / 4 * 3)
        ring_grow(changes);
}

/* Returns whether anything had changed. */
static bool sample(struct meter *meter, uint32_t tick)
{
    struct ring *changes = &meter->changes;
    bool changed = false;
    for (unsigned counter = 0; counter < COUNTER_COUNT; counter++) {
        int64_t amount = (int64_t)(meter->counts[counter] - meter->sampled[counter]);
        if (amount == 0)
            continue;
        if (changes->count == changes->capacity && changes->count >= FEWEST_WORTH_MERGING)
            merge_old_changes(meter, tick);
        RING_PUSH(changes, struct meter_change) = (struct meter_change){amount, tick, 1, (uint8_t)counter};
        meter->sampled[counter] = meter->counts[counter];
        changed = true;
    }
    return changed;
}

uint64_t counts_sum(const uint64_t *counts, unsigned counters)
{
    uint64_t total = 0;
    for (; counters; counters &= counters - 1)
        total += counts[__builtin_ctz(counters)];
    return total;
}

uint64_t meter_total(const struct meter *meter, unsigned counters)
{
    return meter ? counts_sum(meter->counts, counters) : 0;
}

uint64_t meter_past_total(const struct meters *meters, const struct meter *meter, unsigned counters, uint32_t age)
{
    if (!meter)
        return 0;
    uint32_t now = last_tick(meters), then = now - MIN(age / METER_INTERVAL, now);
    int64_t value = (int64_t)counts_sum(meter->sampled ? meter->sampled : meter->counts, counters);
    for (size_t i = meter->changes.count; i-- > 0;) {
        const struct meter_change *change = ring_at(&meter->changes, i);
        if (change->tick <= then)
            break;
        /* A merged change is taken to have come evenly. */
        if (counters & COUNTERS(change->counter))
            value -= change->amount * MIN(change->tick - then, change->span) / change->span;
    }
    return (uint64_t)MAX(value, 0);
}

/* ---- Active and idle meters ---- */

struct meter *meter_create(bool has_long_history)
{
    struct meter *meter = xmalloc(sizeof *meter);
    *meter = (struct meter){.changes = RING_OF(struct meter_change), .has_long_history = has_long_history};
    return meter;
}

static void keep_active(struct meters *meters, struct meter *meter)
{
    list_add(meter->queue ? &meters->active_queues : &meters->active_others, &meter->link);
    await_tick(meters);
}

struct meter *meter_activate(struct meters *meters, struct meter **place)
{
    struct meter *meter = *place = *place ? *place : meter_create(false);
    meter->sampled = memcpy(xmalloc(sizeof meter->counts), meter->counts, sizeof meter->counts);
    list_remove(&meter->link);
    keep_active(meters, meter);
    return meter;
}

void meter_follow(struct meters *meters, struct meter **place, struct meter **parent, struct declared_queue *queue)
{
    if (meter_is_active(*place))
        return;
    if (!*place)
        *place = meter_create(false);
    (*place)->queue = queue;
    (*place)->parent = parent;
    meter_activate(meters, place);
}

static void deactivate(struct meters *meters, struct meter *meter)
{
    free(meter->sampled);
    meter->sampled = NULL;
    if (!meter->has_long_history)
        list_add(&meters->idle, &meter->link);
}

static void forget_old_histories(struct meters *meters)
{
    LIST_EACH (meter, &meters->idle, struct meter, link) {
        const struct meter_change *latest = ring_last(&meter->changes);
        if (latest && latest->tick + history_ticks(meter) > meters->tick)
            return;
        ring_free(&meter->changes);
        list_remove(&meter->link);
    }
}

/* A queue's levels are also part of its vhost's and the node's. */
static void set_level(struct meters *meters, struct meter *meter, enum counter level, uint64_t value)
{
    uint64_t gain = value - meter->counts[level];
    if (gain == 0)
        return;
    meter->counts[level] = value;
    meter_add(meters, meter->parent, level, gain);
    meter_add(meters, &meters->node, level, gain);
}

static void set_levels(struct meters *meters, struct meter *meter, struct queue_counts counts)
{
    set_level(meters, meter, COUNT_READY, counts.ready);
    set_level(meters, meter, COUNT_UNACKED, counts.unacked);
}

void meter_free(struct meters *meters, struct meter **place)
{
    struct meter *meter = *place;
    if (!meter)
        return;
    if (meter->queue)
        set_levels(meters, meter, (struct queue_counts){0});
    list_remove(&meter->link);
    ring_free(&meter->changes);
    free(meter->sampled);
    free(meter);
    *place = NULL;
}

/* ---- Passes ---- */

static void visit(struct meters *meters, struct meter *meter)
{
    if (meter->queue) {
        set_levels(meters, meter, meters->count_queue(meter->queue));
        meter->counts[COUNT_FAILED] = meters->count_failures(meter->queue);
    }
    bool changed = meters->pass == PASS_REFRESH || sample(meter, meters->pass_tick);
    /* Messages can leave a queue uncounted, as when they expire. */
    if (changed || (meter->queue && meter_total(meter, COUNTERS_HELD)))
        keep_active(meters, meter);
    else
        deactivate(meters, meter);
}

static void begin_pass(struct meters *meters)
{
    if (meters->pass != PASS_NONE || (!meters->sample_due && list_empty(&meters->waiting)))
        return;
    meters->pass = meters->sample_due ? PASS_SAMPLE_QUEUES : PASS_REFRESH;
    meters->pass_tick = clock_tick(meters);
    meters->sample_due = false;
    list_move_all(&meters->served, &meters->waiting);
    list_move_all(&meters->unvisited, &meters->active_queues);
    job_wake(&meters->job);
}

static void end_pass(struct meters *meters)
{
    if (meters->pass != PASS_REFRESH) {
        meters->tick = meters->pass_tick;
        forget_old_histories(meters);
    }
    meters->pass = PASS_NONE;
    list_move_all(&meters->loop->soon, &meters->served);
    begin_pass(meters);
}

static enum job_status take_step(struct job *job)
{
    struct meters *meters = CONTAINER_OF(job, struct meters, job);
    struct meter *meter = LIST_POP(&meters->unvisited, struct meter, link);
    if (meter) {
        visit(meters, meter);
    } else if (meters->pass == PASS_SAMPLE_QUEUES) {
        meters->pass = PASS_SAMPLE_OTHERS;
        list_move_all(&meters->unvisited, &meters->active_others);
    } else {
        end_pass(meters);
        return JOB_WAIT;
    }
    return JOB_AGAIN;
}

static const struct job_type pass_type = {take_step, VISIT_COST, NULL};

static void on_tick(struct timer *timer)
{
    struct meters *meters = CONTAINER_OF(timer, struct meters, timer);
    meters->sample_due = true;
    begin_pass(meters);
}

void meters_refresh(struct meters *meters, struct request *request)
{
    list_add(&meters->waiting, &request->done.link);
    begin_pass(meters);
}

void meters_init(struct meters *meters, struct loop *loop,
                 struct queue_counts (*count_queue)(const struct declared_queue *queue),
                 uint64_t (*count_failures)(const struct declared_queue *queue))
{
    *meters = (struct meters){
        .loop = loop,
        .count_queue = count_queue,
        .count_failures = count_failures,
        .node = meter_create(true),
        .churn = meter_create(true),
        .clock_offset = loop->wall - loop->now,
        .timer.fire = on_tick,
        .job = job_of(loop, &pass_type),
    };
    struct list *lists[] = {&meters->active_queues, &meters->active_others, &meters->idle,
                            &meters->unvisited,     &meters->served,        &meters->waiting};
    for (size_t i = 0; i < LENGTH(lists); i++)
        list_init(lists[i]);
}

void meters_close(struct meters *meters)
{
    meter_free(meters, &meters->node);
    meter_free(meters, &meters->churn);
    timer_cancel(meters->loop, &meters->timer);
    task_cancel(&meters->job.task);
}
