#include "broker/stats/alarms.h"

#include <inttypes.h>

#include "core/base/logger.h"

enum {
    CHECK_INTERVAL = 1000,
    CHECK_INTERVAL_MIN = 10,
    FILL_RATE_MAX = 1024 * 1024, /* Bytes a millisecond. */
};

uint64_t alarms_limit(const struct alarms *alarms, struct watermark watermark)
{
    return watermark.relative ? (uint64_t)(watermark.share * (double)alarms->usage.memory_total) : watermark.bytes;
}

static void tell(struct alarms *alarms, const struct peer *peer)
{
    struct buffer *out = mesh_begin(alarms->mesh, peer->node.id, MESH_ALARMS);
    if (!out)
        return;
    buffer_add_u8(out, (uint8_t)alarms->own);
    mesh_end(alarms->mesh);
}

static void gather(struct alarms *alarms)
{
    alarms->raised = alarms->own;
    LIST_EACH (peer, &alarms->mesh->peers, struct peer, in_mesh)
        alarms->raised |= peer->alarms;
    list_move_all(&alarms->loop->soon, alarms->raised ? &alarms->watchers : &alarms->waiters);
}

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    peer->alarms = scan_u8(in) & (ALARM_MEMORY | ALARM_DISK);
    logger_warning("node %s has %s", peer->node.name,
                   peer->alarms ? "an alarm; publishers are blocked" : "no alarm any more");
    gather(CONTAINER_OF(service, struct alarms, service));
    return in->failed ? MESH_MALFORMED : MESH_HANDLED;
}

static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    struct alarms *alarms = CONTAINER_OF(service, struct alarms, service);
    if (up && alarms->own)
        tell(alarms, peer);
    gather(alarms);
}

static void set_alarm(struct alarms *alarms, enum alarm alarm, bool raised, uint64_t value, uint64_t limit)
{
    if (raised == ((alarms->own & alarm) != 0))
        return;
    alarms->own ^= alarm;
    if (alarms->changed)
        alarms->changed(alarms, alarm, raised);
    LIST_EACH (peer, &alarms->mesh->peers, struct peer, in_mesh)
        tell(alarms, peer);
    logger_warning("%s alarm %s: %" PRIu64 " bytes %s, and the limit is %" PRIu64 "%s",
                   alarm == ALARM_MEMORY ? "memory" : "disk", raised ? "set" : "cleared", value,
                   alarm == ALARM_MEMORY ? "are in use" : "are free", limit, raised ? "; publishers are blocked" : "");
}

/* The allocator keeps freed memory for later use, which would hold the alarm for ever. Releasing it takes time, so that
 * is done only above the limit. */
static void measure(struct alarms *alarms)
{
    const struct alarm_options *options = &alarms->options;
    alarms->usage = options->probe(options->context);
    if (alarms->usage.memory_used <= alarms_limit(alarms, options->memory_high) || !options->release_memory ||
        alarms->loop->now < alarms->next_release)
        return;
    alarms->next_release = alarms->loop->now + CHECK_INTERVAL;
    options->release_memory();
    alarms->usage = options->probe(options->context);
}

void alarms_check(struct alarms *alarms)
{
    if (!alarms->options.probe)
        return;
    measure(alarms);
    struct resource_usage usage = alarms->usage;
    uint64_t memory_limit = alarms_limit(alarms, alarms->options.memory_high);
    uint64_t disk_limit = alarms_limit(alarms, alarms->options.disk_low);
    set_alarm(alarms, ALARM_MEMORY, usage.memory_used > memory_limit, usage.memory_used, memory_limit);
    set_alarm(alarms, ALARM_DISK, usage.disk_full || usage.disk_free < disk_limit, usage.disk_free, disk_limit);
    gather(alarms);
    /* Publishers could use up the margin many times over in a second. */
    uint64_t safe_time = alarms->own & ALARM_DISK ? CHECK_INTERVAL : (usage.disk_free - disk_limit) / FILL_RATE_MAX;
    timer_set(alarms->loop, &alarms->timer, MAX(CHECK_INTERVAL_MIN, MIN(safe_time, CHECK_INTERVAL)));
}

static void on_timer(struct timer *timer)
{
    alarms_check(CONTAINER_OF(timer, struct alarms, timer));
}

void alarms_init(struct alarms *alarms, struct mesh *mesh, const struct alarm_options *options)
{
    *alarms = (struct alarms){
        .loop = mesh->loop, .mesh = mesh, .service = {receive, on_peer}, .options = *options, .timer.fire = on_timer};
    mesh->services[MESH_ALARMS] = &alarms->service;
    list_init(&alarms->waiters);
    list_init(&alarms->watchers);
    alarms_check(alarms);
}

void alarms_close(struct alarms *alarms)
{
    timer_cancel(alarms->loop, &alarms->timer);
}

void alarms_await_clear(struct alarms *alarms, struct task *task)
{
    list_add(alarms->raised ? &alarms->waiters : &alarms->loop->soon, &task->link);
}

void alarms_await_raised(struct alarms *alarms, struct task *task)
{
    list_add(alarms->raised ? &alarms->loop->soon : &alarms->watchers, &task->link);
}

const char *alarms_reason(const struct alarms *alarms)
{
    if (alarms->raised == (ALARM_MEMORY | ALARM_DISK))
        return "low on disk & memory";
    return alarms->raised == ALARM_MEMORY ? "low on memory" : "low on disk";
}

bool alarms_check_clear(const struct alarms *alarms, struct error *err)
{
    return !alarms->raised ||
           error_set(err, ERROR_UNAVAILABLE, "publishers are blocked: the node is %s", alarms_reason(alarms));
}
