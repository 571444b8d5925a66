/* system_clock.h: the operating system's clocks. Most code uses `loop.now` and `loop.wall` instead, which tests
 * control. Threading: any thread. */
#pragma once

#include <time.h>

#include "core/base/common.h"

static inline uint64_t system_clock_milliseconds(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
