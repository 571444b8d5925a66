/* usage.h: how much memory this process uses, of how much, and how much disk is free. */
#pragma once

#include "base/common.h"

/* Of the machine, or of the process's control group if that has less. */
uint64_t usage_memory_total(void);
/* These two give zero and UINT64_MAX if the system will not tell. */
uint64_t usage_memory_resident(void);
uint64_t usage_disk_free(const char *directory);
/* How many files and sockets the process has open. */
uint64_t usage_descriptors(void);
