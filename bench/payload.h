/* payload.h: bodies that say who sent them and when, and whose other bytes follow from that.
 *     producer:8 sequence:8 time:8 filler...
 * The filler is a slice of fixed noise, chosen by the sequence, so one comparison checks all of it.
 * Threading: any thread, after payload_init(). */
#pragma once

#include "base/bytes.h"

enum { PAYLOAD_MIN = 24, PAYLOAD_MAX = 1000000, PAYLOAD_SHIFTS = 4096 };

struct stamp {
    uint64_t producer, sequence, time;
};

extern uint8_t payload_noise[PAYLOAD_MAX + PAYLOAD_SHIFTS];

void payload_init(void);

static inline void payload_write(uint8_t *body, size_t size, struct stamp stamp)
{
    body = put_u64(put_u64(put_u64(body, stamp.producer), stamp.sequence), stamp.time);
    memcpy(body, payload_noise + stamp.sequence % PAYLOAD_SHIFTS, size - PAYLOAD_MIN);
}

/* Returns false if payload_write() did not make this body. */
static inline bool payload_read(struct bytes body, struct stamp *stamp)
{
    if (body.size < PAYLOAD_MIN || body.size > PAYLOAD_MAX)
        return false;
    *stamp = (struct stamp){load_u64(body.data), load_u64(body.data + 8), load_u64(body.data + 16)};
    const uint8_t *filler = payload_noise + stamp->sequence % PAYLOAD_SHIFTS;
    return memcmp(body.data + PAYLOAD_MIN, filler, body.size - PAYLOAD_MIN) == 0;
}
