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
    /* So that the occasional failures of a busy address do not add up. It must exceed DELAY_MAX. */
    HOST_DECAY_TIME = 10000,
};

struct failure_count {
    uint64_t key, count, last_at;
};

struct login_throttle {
    struct failure_count by_host[SLOT_COUNT], by_name[SLOT_COUNT];
};

struct failure_counts {
    struct failure_count of_host, of_name;
};

static struct failure_count find(const struct failure_count *slots, uint64_t key, uint64_t now)
{
    const struct failure_count *slot = &slots[key % SLOT_COUNT];
    return slot->key == key && now - slot->last_at < MEMORY_TIME ? *slot : (struct failure_count){.key = key};
}

static struct failure_counts find_both(const struct login_throttle *throttle, struct bytes host, struct bytes name,
                                       uint64_t now)
{
    /* The factor keeps a name that is an address from giving the key of the opposite pair. */
    uint64_t host_key = hash_bytes(host), name_key = 3 * host_key + hash_bytes(name);
    struct failure_count of_host = find(throttle->by_host, host_key, now);
    of_host.count -= MIN(of_host.count, now / HOST_DECAY_TIME - of_host.last_at / HOST_DECAY_TIME);
    return (struct failure_counts){of_host, find(throttle->by_name, name_key, now)};
}

static void add_failure(struct failure_count *slots, struct failure_count found, uint64_t now)
{
    slots[found.key % SLOT_COUNT] = (struct failure_count){found.key, found.count + 1, now};
}

void login_throttle_note_failure(struct login_throttle **throttle, enum throttle_scope scope, struct bytes host,
                                 struct bytes name, uint64_t now)
{
    if (!*throttle)
        *throttle = xcalloc(1, sizeof **throttle);
    struct failure_counts found = find_both(*throttle, host, name, now);
    add_failure((*throttle)->by_name, found.of_name, now);
    /* One client that keeps trying an old password must not slow the other users of its address. */
    if (scope == THROTTLE_NAME || found.of_name.count >= FREE_FOR_NAME)
        return;
    found.of_host.count = MIN(found.of_host.count, FREE_FOR_HOST + DELAY_MAX / DELAY_STEP);
    add_failure((*throttle)->by_host, found.of_host, now);
}

static uint64_t delay_after(uint64_t failures, uint64_t allowance)
{
    return failures < allowance ? 0 : MIN((failures - allowance + 1) * DELAY_STEP, DELAY_MAX);
}

uint64_t login_throttle_delay(const struct login_throttle *throttle, struct bytes host, struct bytes name, uint64_t now)
{
    if (!throttle)
        return 0;
    struct failure_counts found = find_both(throttle, host, name, now);
    return MAX(delay_after(found.of_host.count, FREE_FOR_HOST), delay_after(found.of_name.count, FREE_FOR_NAME));
}
