/* sim_file.h: one file of the simulated disk: what a read sees, what is durable, and the changes between the two.
 * Blocks never change once written and are shared, so that copying a whole disk is cheap. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/ring.h"
#include "support/seeded.h"

enum { SIM_BLOCK = 4096, SIM_SECTOR = 512 /* The most that is written all or nothing. */ };

struct sim_contents {
    uint64_t size;
    struct ring blocks; /* Of pointers; NULL or missing for zeros. */
};

struct sim_file {
    struct sim_contents live, durable;
    struct ring changes; /* Since the last sync, oldest first. */
};

struct sim_file sim_file_empty(void);
void sim_file_free(struct sim_file *file);
size_t sim_file_read(const struct sim_file *file, uint8_t *out, size_t size, uint64_t position);
void sim_file_write(struct sim_file *file, struct bytes bytes, uint64_t position);
void sim_file_truncate(struct sim_file *file, uint64_t size);
void sim_file_sync(struct sim_file *file);

/* With its unsynced changes still unsynced. */
struct sim_file sim_file_copy(const struct sim_file *file);
/* What a power cut leaves: each unsynced block lands, is lost or is torn, whatever became of those before it. */
struct sim_file sim_file_after_power_cut(const struct sim_file *file, struct seeded *random);
