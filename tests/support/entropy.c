#include "support/entropy.h"

#include "support/seeded.h"

static struct seeded source;

void entropy_seed(uint64_t seed)
{
    source.state = seed;
}

void __wrap_random_fill(void *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = (uint8_t)seeded_next(&source);
}
