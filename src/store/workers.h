/* workers.h: a thread for each disk lane, started on first use, and the way back to the loop thread.
 * Ownership: a job belongs to its submitter, who keeps it alive until its `done` has run. */
#pragma once

#include "store/disk.h"

struct workers;

struct workers *workers_create(struct disk *disk);
/* No job may be outstanding. */
void workers_destroy(struct workers *workers);
void workers_submit(struct workers *workers, enum disk_lane lane, struct disk_job *job);
/* Becomes readable when workers_collect() has something to do. */
int workers_descriptor(const struct workers *workers);
/* Runs the `done` of every finished job. */
void workers_collect(struct workers *workers);
