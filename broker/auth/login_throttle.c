#include "broker/auth/login_throttle.h"

#include "core/base/hash.h"

enum {
    SLOT_COUNT = 4096,
    /* People mistype, and many may share an address. */
    FREE_FOR_NAME = 3,
    FREE_FOR_HOST = 50,
    /* Milliseconds. */
    DELAY_STEP = 250,
    DELAY_MAX = 3000,
    MEMORY_TIME = 60000,
};

struct failure_count {
    uint64_t count, last_at;
};

struct login_throttle {
    struct failure_count by_host[SLOT_COUNT], by_name[SLOT_COUNT];
};

/* Returns by how many the failures exceed those that are free. */
static uint64_t count(struct failure_count *slot, uint64_t allowance, uint64_t now)
{
    slot->count = now - slot->last_at < MEMORY_TIME ? slot->count + 1 : 1;
    slot->last_at = now;
    return slot->count - MIN(slot->count, allowance);
}

uint64_t login_throttle_note_failure(struct login_throttle **throttle, struct bytes host, struct bytes name,
                                     uint64_t now)
{
    if (!*throttle)
        *throttle = xcalloc(1, sizeof **throttle);
    uint64_t host_hash = hash_bytes(host);
    uint64_t of_host = count(&(*throttle)->by_host[host_hash % SLOT_COUNT], FREE_FOR_HOST, now);
    uint64_t of_name = count(&(*throttle)->by_name[(host_hash + hash_bytes(name)) % SLOT_COUNT], FREE_FOR_NAME, now);
    return MIN(MAX(of_host, of_name), DELAY_MAX / DELAY_STEP) * DELAY_STEP;
}
