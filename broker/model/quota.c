/*   a frame:  u8 size | vhost | varint bytes stored | varint messages published since the last frame */
#include "broker/model/quota.h"

#include "broker/model/state.h"
#include "core/base/logger.h"
#include "core/message/table.h"
#include "streams/stream.h"

enum {
    TICK = 100,                /* Milliseconds. */
    TOKENS_PER_MESSAGE = 1000, /* So that a millisecond adds a whole number of tokens. */
    RATE_MAX = 1000000000,
    QUEUES_PER_MILLISECOND = 100, /* Spaces out the measurements of a vhost with very many queues. */
};

/* What the queues that another node serves hold. */
struct storage_share {
    uint64_t node, size;
};

struct quota {
    struct vhost *vhost;
    struct list in_quotas;
    struct list waiters; /* Tasks. */

    int64_t rate; /* Messages a second; negative for no limit. */
    int64_t tokens;
    uint64_t filled_at, unreported_count;

    int64_t storage_limit; /* Negative for none. */
    uint64_t own_size, measured_at;
    uint64_t unmeasured_size; /* Published here since then. */
    struct ring shares;       /* Of struct storage_share, by node. */
    bool was_full;
};

static struct loop *loop_of(const struct quota *quota)
{
    return quota->vhost->broker->loop;
}

/* ---- Storage ---- */

static uint64_t size_served_here(const struct declared_queue *queue)
{
    if (!queue || !declared_queue_is_served_here(queue))
        return 0;
    if (traits_of(&queue->identity).keeps_consumed)
        return stream_extent(queue->local).local_size;
    struct queue_details details = declared_queue_own_details(queue, false);
    return queue_count(queue->local).ready_size + details.unacked_size + details.dead_size;
}

static void measure_if_due(struct quota *quota)
{
    const struct vhost *vhost = quota->vhost;
    uint64_t now = loop_of(quota)->now, object_count = vhost->queues.count + vhost->exchanges.count;
    if (quota->storage_limit < 0 || now <= quota->measured_at + object_count / QUEUES_PER_MILLISECOND)
        return;
    quota->measured_at = now;
    quota->own_size = quota->unmeasured_size = 0;
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name)
        quota->own_size += size_served_here(queue);
    HASH_EACH (exchange, &vhost->exchanges, struct exchange, by_name)
        quota->own_size += size_served_here(delayed_store_of(exchange));
}

static uint64_t measured_size(const struct quota *quota)
{
    uint64_t size = quota->own_size;
    for (size_t i = 0; i < quota->shares.count; i++)
        size += RING_AT(&quota->shares, struct storage_share, i).size;
    return size;
}

/* What has been published since the last measurement may have been consumed already, so that is looked up first. */
static bool is_full(struct quota *quota)
{
    uint64_t limit = (uint64_t)quota->storage_limit;
    if (quota->storage_limit < 0 || measured_size(quota) + quota->unmeasured_size < limit)
        return false;
    if (quota->unmeasured_size)
        measure_if_due(quota);
    return measured_size(quota) + quota->unmeasured_size >= limit;
}

static void set_share(struct quota *quota, uint64_t node, uint64_t size)
{
    size_t place = ring_search(&quota->shares, offsetof(struct storage_share, node), node);
    if (place == quota->shares.count || RING_AT(&quota->shares, struct storage_share, place).node != node)
        ring_insert(&quota->shares, place);
    RING_AT(&quota->shares, struct storage_share, place) = (struct storage_share){node, size};
}

/* ---- The rate ---- */

/* The bucket holds one second's worth. */
static void fill(struct quota *quota)
{
    uint64_t now = loop_of(quota)->now;
    int64_t earned = quota->rate * (int64_t)MIN(now - quota->filled_at, RATE_MAX);
    quota->filled_at = now;
    quota->tokens = MIN(quota->tokens + earned, quota->rate * TOKENS_PER_MESSAGE);
}

static void take_tokens(struct quota *quota, uint64_t count)
{
    if (quota->rate < 0)
        return;
    fill(quota);
    quota->tokens -= (int64_t)MIN(count, RATE_MAX) * TOKENS_PER_MESSAGE;
}

static bool is_too_fast(struct quota *quota)
{
    take_tokens(quota, 0);
    return quota->rate >= 0 && quota->tokens < TOKENS_PER_MESSAGE;
}

/* ---- Publishers ---- */

void quota_charge(struct quota *quota, uint64_t count, uint64_t size)
{
    take_tokens(quota, count);
    quota->unreported_count += count;
    quota->unmeasured_size += size;
}

bool quota_is_available(struct quota *quota)
{
    return !is_too_fast(quota) && !is_full(quota);
}

enum quota_state quota_check(struct quota *quota, struct error *why)
{
    enum quota_state state = is_too_fast(quota) ? QUOTA_RATE_REACHED : QUOTA_AVAILABLE;
    if (is_full(quota))
        state = QUOTA_STORAGE_REACHED;
    if (state != QUOTA_AVAILABLE)
        error_format(why, ERROR_UNAVAILABLE, "vhost '%.*s' has reached its %.*s", BYTES_ARGS(quota->vhost->name),
                     BYTES_ARGS(state == QUOTA_RATE_REACHED ? VHOST_MAX_PUBLISH_RATE : VHOST_MAX_STORAGE));
    return state;
}

void quota_await(struct quota *quota, struct task *task)
{
    list_add(&quota->waiters, &task->link);
}

/* ---- Between nodes ---- */

static void tell_peers(struct quota *quota)
{
    struct mesh *mesh = &quota->vhost->broker->cluster.mesh;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh) {
        struct buffer *out = peer->version >= FEATURE_VERSION_2 ? mesh_begin(mesh, peer->node.id, MESH_QUOTAS) : NULL;
        if (!out)
            continue;
        buffer_add_short(out, quota->vhost->name);
        buffer_add_varint(out, quota->own_size);
        buffer_add_varint(out, quota->unreported_count);
        mesh_end(mesh);
    }
    quota->unreported_count = 0;
}

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    const struct vhost *vhost = vhost_find(CONTAINER_OF(service, struct broker, quotas.service), scan_short(in));
    uint64_t size = scan_varint(in), count = scan_varint(in);
    if (in->failed)
        return MESH_MALFORMED;
    if (vhost && vhost->quota) {
        set_share(vhost->quota, peer->node.id, size);
        take_tokens(vhost->quota, count);
    }
    return MESH_HANDLED;
}

/* Other nodes take over its replicated queues, and would otherwise count them a second time. */
static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    LIST_EACH (quota, &CONTAINER_OF(service, struct quotas, service)->all, struct quota, in_quotas)
        if (!up)
            set_share(quota, peer->node.id, 0);
}

static void log_change(struct quota *quota, bool full)
{
    if (full && !quota->was_full)
        logger_limited(LOGGER_WARNING, "vhost '%.*s' holds %ju bytes, and its limit is %jd; its publishers are blocked",
                       BYTES_ARGS(quota->vhost->name), (uintmax_t)measured_size(quota), (intmax_t)quota->storage_limit);
    quota->was_full = full;
}

static void tick(struct timer *timer)
{
    struct broker *broker = CONTAINER_OF(timer, struct broker, quotas.tick);
    LIST_EACH (quota, &broker->quotas.all, struct quota, in_quotas) {
        measure_if_due(quota);
        tell_peers(quota);
        log_change(quota, is_full(quota));
        if (quota_is_available(quota))
            list_move_all(&broker->loop->soon, &quota->waiters);
    }
    timer_set(broker->loop, timer, TICK);
}

/* ---- Configuring ---- */

void quotas_init(struct quotas *quotas, struct mesh *mesh)
{
    *quotas = (struct quotas){.service = {receive, on_peer}, .tick.fire = tick};
    list_init(&quotas->all);
    mesh->services[MESH_QUOTAS] = &quotas->service;
}

bool quota_check_version(const struct broker *broker, struct bytes description, struct error *err)
{
    const struct bytes keys[] = {VHOST_MAX_STORAGE, VHOST_MAX_PUBLISH_RATE};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (table_integer(description, keys[i], -1) >= 0 &&
            !settings_check_version(keys[i], FEATURE_VERSION_2, broker->cluster.mesh.feature_version, err))
            return false;
    return true;
}

static struct quota *create(struct vhost *vhost)
{
    struct quotas *quotas = &vhost->broker->quotas;
    struct quota *quota = xmalloc(sizeof *quota);
    *quota = (struct quota){.vhost = vhost, .rate = -1, .shares = RING_OF(struct storage_share)};
    list_init(&quota->waiters);
    list_add(&quotas->all, &quota->in_quotas);
    if (!timer_is_set(&quotas->tick))
        timer_set(loop_of(quota), &quotas->tick, 0);
    return quota;
}

void quota_configure(struct vhost *vhost)
{
    int64_t storage_limit = table_integer(vhost->description, VHOST_MAX_STORAGE, -1);
    int64_t rate = MAX(MIN(table_integer(vhost->description, VHOST_MAX_PUBLISH_RATE, -1), RATE_MAX), -1);
    if (storage_limit < 0 && rate < 0) {
        quota_free(vhost->quota);
        return;
    }
    struct quota *quota = vhost->quota ? vhost->quota : create(vhost);
    vhost->quota = quota;
    quota->storage_limit = storage_limit;
    if (rate != quota->rate)
        quota->tokens = rate * TOKENS_PER_MESSAGE;
    quota->rate = rate;
    measure_if_due(quota);
}

void quota_free(struct quota *quota)
{
    if (!quota)
        return;
    struct quotas *quotas = &quota->vhost->broker->quotas;
    list_move_all(&loop_of(quota)->soon, &quota->waiters);
    list_remove(&quota->in_quotas);
    if (list_empty(&quotas->all))
        timer_cancel(loop_of(quota), &quotas->tick);
    quota->vhost->quota = NULL;
    ring_free(&quota->shares);
    free(quota);
}
