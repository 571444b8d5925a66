/* usage.h: how much memory this process uses, of how much, how many processors it has, and how much disk is free. */
#pragma once

#include "core/base/bytes.h"

/* The memory of the machine, or of the process's control group if that is less. */
uint64_t usage_memory_total(void);
/* The control group's memory limit, from the mount point and the text of /proc/self/cgroup. UINT64_MAX for none. */
uint64_t usage_group_limit(const char *root, struct bytes groups);
/* The processors that the process may use, within its control group's quota. */
size_t usage_processors(void);
/* These two give zero and UINT64_MAX if the system will not tell. */
uint64_t usage_memory_resident(void);
uint64_t usage_disk_free(const char *directory);
/* Returns to the system the pages that the allocator holds but does not use. */
void usage_release_memory(void);
/* How many files and sockets the process has open. */
uint64_t usage_descriptors(void);
