#include "cluster/producer_sequence.h"

#include "core/base/scanner.h"

/* More than a cluster has nodes. Past it, those that have long since left are forgotten. */
enum { ORIGINS_MAX = 32 };

struct origin *origins_find(const struct ring *origins, uint64_t node, uint64_t boot)
{
    for (size_t i = 0; i < origins->count; i++) {
        struct origin *origin = ring_at(origins, i);
        if (origin->node == node && origin->boot == boot)
            return origin;
    }
    return NULL;
}

void origins_put(struct ring *origins, struct origin origin)
{
    size_t place = 0;
    while (place < origins->count && ((struct origin *)ring_at(origins, place))->node != origin.node)
        place++;
    if (place < origins->count || place == ORIGINS_MAX)
        ring_remove(origins, place % ORIGINS_MAX, 1);
    *(struct origin *)ring_push(origins) = origin;
}

void origins_encode(const struct ring *origins, struct buffer *out)
{
    for (size_t i = 0; i < origins->count; i++) {
        const struct origin *origin = ring_at(origins, i);
        buffer_add_u64(out, origin->node);
        buffer_add_u64(out, origin->boot);
        buffer_add_varint(out, origin->sequence);
        buffer_add_varint(out, origin->refused);
    }
}

bool origins_merge(struct ring *origins, struct bytes encoded)
{
    struct scanner in = scanner_of(encoded);
    while (in.rest.size) {
        struct origin origin;
        origin.node = scan_u64(&in);
        origin.boot = scan_u64(&in);
        origin.sequence = scan_varint(&in);
        origin.refused = scan_varint(&in);
        origins_put(origins, origin);
    }
    return !in.failed;
}
