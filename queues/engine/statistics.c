/* The figures of a classic or quorum queue that only monitoring needs. */
#include "queues/engine/engine.h"
#include "queues/engine/engine_internal.h"

enum { UTILISATION_HALF_LIFE = 1000 /* Milliseconds. */ };

void utilisation_update(struct engine *engine)
{
    struct utilisation *state = &engine->utilisation;
    uint64_t now = engine->queue.host->loop->now;
    float weight = (float)UTILISATION_HALF_LIFE / (float)(UTILISATION_HALF_LIFE + now - state->since);
    float average = weight * state->average + (state->is_starved ? 0 : 1 - weight);
    *state = (struct utilisation){now, average, list_empty(&engine->eligible)};
}

static const struct queue_item *oldest_item(struct engine *engine)
{
    struct queue_item *oldest = NULL;
    if (!engine->backlog.count || engine->backlog.fault || backlog_peek(&engine->backlog, &oldest) != LOG_READ_FOUND)
        oldest = NULL;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all) {
        struct unacked *first = id_table_first(&subscription->unacked);
        if (first && first->item.message && (!oldest || first->item.offset < oldest->offset))
            oldest = &first->item;
    }
    return oldest;
}

static uint64_t head_timestamp(struct engine *engine)
{
    const struct queue_item *item = oldest_item(engine);
    struct properties properties = {0};
    if (item && item->message)
        message_decode_properties(item->message, &properties);
    return properties_have(&properties, PROPERTY_TIMESTAMP) ? load_u64(properties.values[PROPERTY_TIMESTAMP].data) : 0;
}

struct queue_details engine_details(struct queue *queue, bool with_head)
{
    struct engine *engine = engine_of(queue);
    struct totals persistent = totals_without_transient(queue_state_unsettled(engine->queue_state));
    bool is_durable = queue->identity->spec.durable;
    utilisation_update(engine);
    return (struct queue_details){
        .unacked_size = engine->unacked_size,
        .dead_size = engine->queue_state->parked.size + dead_letterer_totals(engine->dead_letterer).size,
        .persistent = is_durable ? persistent.count : 0,
        .persistent_size = is_durable ? persistent.size : 0,
        .memory = sizeof *engine + engine->backlog.held,
        .head_timestamp = with_head ? head_timestamp(engine) : 0,
        .used_at = engine->used_at,
        .utilisation = engine->consumer_count ? engine->utilisation.average : 0,
    };
}

bool engine_has_demand(struct queue *queue)
{
    struct engine *engine = engine_of(queue);
    if (!engine->serving || queue->identity->is_paused || engine_queued(engine).count)
        return false;
    const struct subscription *first = LIST_FIRST(&engine->eligible, struct subscription, in_eligible);
    return first && first->priority >= 0;
}
