/* entropy.h: the linker sends the broker's calls of random_fill() here, so that ids and the order of hash tables are
 * the same on every run. */
#pragma once

#include <stdint.h>

void entropy_seed(uint64_t seed);
