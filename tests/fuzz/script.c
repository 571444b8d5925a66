#include "fuzz/fuzz.h"

struct ring fuzz_seeds = {.item_size = sizeof(struct bytes)};

void fuzz_seed(struct buffer *input)
{
    RING_PUSH(&fuzz_seeds, struct bytes) = literal_keep(input);
}

void fuzz_seed_bytes(struct bytes input)
{
    RING_PUSH(&fuzz_seeds, struct bytes) = bytes_copy(input);
}

bool script_next(struct scanner *script, struct step *step)
{
    step->kind = scan_u8(script);
    step->payload = scan_bytes(script, scan_u16(script));
    return !script->failed;
}

void script_add(struct buffer *script, uint8_t kind, struct bytes payload)
{
    buffer_add_u8(script, kind);
    buffer_add_u16(script, (uint16_t)payload.size);
    buffer_add(script, payload);
}
