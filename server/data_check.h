/* data_check.h: `leveret --check-data`, which reads a data directory that no broker has open, and may salvage it.
 * Threading: it blocks, and starts no thread. */
#pragma once

#include "core/base/buffer.h"
#include "store/disk/disk.h"

struct broker;

struct data_check {
    bool salvages;
    /* With `salvages`, for a broker that is starting: it fails, and changes nothing, if a file cannot be read or the
     * topology of a lone node cannot be trusted. It puts the losses on record, with the time `now`. */
    bool heals;
    uint64_t now;
    bool forces_standalone; /* With `salvages`; see broker/ops/standalone.h. */
    const char *peer;       /* The address of one of the configured peers, or NULL. */
    bool has_peers;         /* From the configuration, since the data that says so may be lost. */

    /* The result. The caller frees the report, which has a line for each finding. */
    struct buffer report;
    bool found_damage;
};

/* Returns false if it could not finish. Without `salvages`, or without damage, it changes nothing. */
bool data_check_run(struct data_check *check, struct disk *disk, struct error *err);
bool data_check_directory(struct data_check *check, const char *path, struct error *err);
/* Whether a queue that has no other member is out of service, because its log could not be replayed. */
bool data_check_is_needed(const struct broker *broker);
/* Runs a check that heals, and logs its report. Returns false unless it has found damage and dealt with it. */
bool data_check_heal(struct data_check check, struct disk *disk, struct error *err);
