/* heartbeat.h: the heartbeats of one connection, in both directions. Its user sets `heard` at input and `spoke` at
 * output.
 */
#pragma once

#include "core/base/loop.h"
#include "core/net/link.h"

struct pulse {
    bool heard, spoke;
    uint8_t silent_ticks;
};

enum pulse_verdict { PULSE_FINE, PULSE_DUE /* Send a heartbeat. */, PULSE_LOST /* Silent for two intervals. */ };

/* Sets the timer to the next tick, half an interval away, or cancels it for an interval of zero. */
void pulse_await_tick(struct loop *loop, struct timer *timer, uint32_t seconds);
/* With `excused`, we have not been reading, so the silence is not the peer's. */
enum pulse_verdict pulse_tick(struct pulse *pulse, const struct link *link, bool excused);
