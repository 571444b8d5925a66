/* data_check.h: `leveret --check-data`, which reads a data directory that no broker has open, and may salvage it.
 * Threading: it blocks, and starts no thread. */
#pragma once

#include "core/base/buffer.h"
#include "store/disk/disk.h"

struct data_check {
    bool salvages;
    bool has_peers; /* From the configuration, since the data that says so may be lost. */

    /* The result. The caller frees the report, which has a line for each finding. */
    struct buffer report;
    bool found_damage;
};

/* Returns false if it could not finish. Without `salvages`, or without damage, it changes nothing. */
bool data_check_run(struct data_check *check, struct disk *disk, struct error *err);
bool data_check_directory(struct data_check *check, const char *path, struct error *err);
