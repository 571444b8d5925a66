/* workload.h: a seeded mix of all that makes a broker write. The promises are up to date whenever the disk works. */
#pragma once

#include "storage/promises.h"

struct workload {
    struct node node;
    struct promises promises;
    struct seeded random;
    struct test_sender senders[SUBJECT_COUNT];
    size_t first_sent[SUBJECT_COUNT], confirmed[SUBJECT_COUNT];
};

/* With a node that has not been started. */
void workload_init(struct workload *workload, uint64_t seed);
/* Publishes, acknowledges, purges, declares and deletes, until there have been checkpoints, a rewrite and a compaction.
 * The node must be up, and stays so. */
void workload_run(struct workload *workload);
/* Has one more message confirmed by the queue, if that exists. Its number is no longer its offset. */
void workload_publish_one(struct workload *workload, enum subject subject, uint32_t size);
