#include "cluster/producer_sequence.h"

#include "core/base/scanner.h"

/* This exceeds the size of any cluster. Beyond it, the nodes that published longest ago are evicted. */
enum { PRODUCERS_MAX = 32 };

struct producer_sequence *producer_sequences_find(const struct ring *sequences, uint64_t node, uint64_t boot)
{
    RING_EACH (producer, sequences, struct producer_sequence)
        if (producer->node == node && producer->boot == boot)
            return producer;
    return NULL;
}

void producer_sequences_put(struct ring *sequences, struct producer_sequence producer)
{
    size_t slot = 0;
    while (slot < sequences->count && RING_AT(sequences, struct producer_sequence, slot).node != producer.node)
        slot++;
    if (slot < sequences->count || slot == PRODUCERS_MAX)
        ring_remove(sequences, slot % PRODUCERS_MAX, 1);
    RING_PUSH(sequences, struct producer_sequence) = producer;
}

void producer_sequences_encode(const struct ring *sequences, struct buffer *out)
{
    RING_EACH (producer, sequences, const struct producer_sequence) {
        buffer_add_u64(out, producer->node);
        buffer_add_u64(out, producer->boot);
        buffer_add_varint(out, producer->sequence);
        buffer_add_varint(out, producer->refused);
    }
}

bool producer_sequences_merge(struct ring *sequences, struct bytes encoded)
{
    struct scanner in = scanner_of(encoded);
    while (in.rest.size) {
        struct producer_sequence producer;
        producer.node = scan_u64(&in);
        producer.boot = scan_u64(&in);
        producer.sequence = scan_varint(&in);
        producer.refused = scan_varint(&in);
        producer_sequences_put(sequences, producer);
    }
    return !in.failed;
}
