/* report.h: a run's figures, as text or JSON. */
#pragma once

#include <stdio.h>

#include "worker_stats.h"

/* Counters, and the times over which their rates are taken. */
struct period {
    struct worker_stats stats;
    double producing_seconds, consuming_seconds;
};

/* One line of rates and latencies. */
void report_line(FILE *out, const char *label, const struct period *period);
void report_summary(const struct period *period, bool json);
