/* flags.h: the command line, read into the options as it is. */
#pragma once

#include "options.h"

/* What a number holds if it has no flag and no fixed default. */
#define NOT_GIVEN UINT64_MAX

bool flags_parse(struct options *options, int argc, char **argv, struct error *err);
void flags_print_usage(void);
