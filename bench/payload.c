#include "payload.h"

uint8_t payload_noise[PAYLOAD_SLICE + PAYLOAD_SHIFTS];

/* The same on every machine, so that one run can check what another wrote. The generator is Knuth's, from MMIX. */
void payload_init(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < sizeof payload_noise; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        payload_noise[i] = (uint8_t)(state >> 56);
    }
}
