/* report.h: a run's figures, as text or JSON. */
#pragma once

#include <stdio.h>

#include "tally.h"

/* A tally, and the times over which its rates are taken. */
struct period {
    struct tally tally;
    double producing_seconds, consuming_seconds;
};

/* One line of rates and latencies. */
void report_line(FILE *out, const char *label, const struct period *period);
void report_summary(const struct period *period, bool json);
