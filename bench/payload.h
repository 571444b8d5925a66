/* payload.h: bodies that say who sent them and when, and whose other bytes follow from that.
 *     producer:4 sequence:6 time:6 filler...
 * The filler repeats a slice of fixed noise, chosen by the sequence, so comparisons check all of it.
 * Threading: any thread, after payload_init(). */
#pragma once

#include "core/base/bytes.h"

enum { PAYLOAD_MIN = 16, PAYLOAD_MAX = 1 << 27, PAYLOAD_SLICE = 1000003, PAYLOAD_SHIFTS = 4096 };
#define PAYLOAD_FIELD_MAX ((UINT64_C(1) << 48) - 1)

/* The time, in nanoseconds, keeps only its low 48 bits. */
struct stamp {
    uint32_t producer;
    uint64_t sequence, time;
};

extern uint8_t payload_noise[PAYLOAD_SLICE + PAYLOAD_SHIFTS];

void payload_init(void);

static inline void payload_write(uint8_t *body, size_t size, struct stamp stamp)
{
    put_u64(put_u64(body, (uint64_t)stamp.producer << 32 | stamp.sequence >> 16),
            stamp.sequence << 48 | (stamp.time & PAYLOAD_FIELD_MAX));
    for (size_t at = PAYLOAD_MIN; at < size; at += PAYLOAD_SLICE)
        memcpy(body + at, payload_noise + stamp.sequence % PAYLOAD_SHIFTS, MIN(size - at, PAYLOAD_SLICE));
}

/* Returns false if payload_write() did not make this body. */
static inline bool payload_read(struct bytes body, struct stamp *stamp)
{
    if (body.size < PAYLOAD_MIN)
        return false;
    *stamp = (struct stamp){load_u32(body.data), load_u64(body.data + 2) & PAYLOAD_FIELD_MAX,
                            load_u64(body.data + 8) & PAYLOAD_FIELD_MAX};
    const uint8_t *filler = payload_noise + stamp->sequence % PAYLOAD_SHIFTS;
    for (size_t at = PAYLOAD_MIN; at < body.size; at += PAYLOAD_SLICE)
        if (memcmp(body.data + at, filler, MIN(body.size - at, PAYLOAD_SLICE)) != 0)
            return false;
    return true;
}
