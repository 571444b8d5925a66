/* campaign.h: lets the environment make a seeded test longer, or repeat one seed of it. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline uint64_t campaign_setting(const char *variable, uint64_t fallback)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : fallback;
}
