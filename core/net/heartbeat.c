#include "core/net/heartbeat.h"

enum { SILENT_TICKS_MAX = 4 };

void pulse_await_tick(struct loop *loop, struct timer *timer, uint32_t seconds)
{
    if (seconds)
        timer_set(loop, timer, seconds * UINT64_C(500));
    else
        timer_cancel(loop, timer);
}

enum pulse_verdict pulse_tick(struct pulse *pulse, const struct link *link, bool excused)
{
    bool due = !pulse->spoke && !link_congested(link);
    *pulse = (struct pulse){.silent_ticks = pulse->heard || excused ? 0 : (uint8_t)(pulse->silent_ticks + 1)};
    return pulse->silent_ticks > SILENT_TICKS_MAX ? PULSE_LOST : due ? PULSE_DUE : PULSE_FINE;
}
