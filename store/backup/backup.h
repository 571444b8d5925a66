/* backup.h: a copy of a running store as of one batch of its journal, as a stream of frames:
 *
 *   u8 kind | u32 size | body
 *
 * The receiver first says which segments it has, in an inventory with an item for each:
 *
 *   u64 log id | u64 number | u64 size | u32 CRC-32 of the file's last BACKUP_SAMPLE_SIZE bytes
 *
 * Until a file has been sent, the store does not remove or overwrite it. Every entry is checked as it is read.
 * Threading: loop thread only.
 * Failure: a backup gives way if the disk fills, or if it holds up the journal's checkpoints for too long. */
#pragma once

#include "core/base/buffer.h"
#include "store/store.h"

enum backup_frame_kind {
    /* u64 bytes that the receiver has already, u64 size, and the path. What no data follows for is zeros. The journal's
     * file in use comes first, then its other file, and then the segments. */
    BACKUP_FILE = 1,
    BACKUP_DATA,
    BACKUP_END,     /* The word for the marker, and the queues of which the node has no copy, in a line each. */
    BACKUP_FAILURE, /* The cause, in place of the rest. */
};

enum { BACKUP_SAMPLE_SIZE = 4096, BACKUP_FRAME_HEADER_SIZE = 5 };

/* Marks a directory as a backup, until a broker has started in it. It holds one of the two words. */
#define BACKUP_MARKER "backup"
#define BACKUP_OF_LONE_NODE "standalone"
#define BACKUP_OF_MEMBER "cluster"

enum backup_status { BACKUP_WAITS, BACKUP_GOES_ON, BACKUP_IS_WHOLE, BACKUP_FAILED };

struct backup;

/* The copy has all that is durable now. Returns NULL if another backup is running, or the inventory is malformed. */
struct backup *backup_begin(struct store *store, struct bytes inventory, struct task *wake, struct error *err);
/* Appends the next frames, except for the last. After BACKUP_WAITS, `wake` runs. */
enum backup_status backup_read(struct backup *backup, struct buffer *out, struct error *err);
/* Accepts NULL. */
void backup_end(struct backup *backup);
