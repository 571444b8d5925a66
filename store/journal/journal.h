/* journal.h: the file that all durable logs share, so that one sync confirms them all.
 *
 * Two files alternate, one per generation, so that steady writes overwrite blocks and syncs touch no metadata. After
 * its first block, which holds the file header, a file is a series of batches. Each starts on a fresh block:
 *
 *   u64 store id | u64 generation | u64 sequence | u32 size | u32 flags | u32 CRC-32 of the records
 *   u32 CRC-32 of all before it | records | padding
 *
 * The store id is random and secret, so a message body cannot pass for a batch. Once a batch is flagged `complete`, its
 * generation holds all the state of the one before, and the other file is free.
 *
 * Threading: these calls block. journal_write() runs on a disk thread, one call at a time.
 * Failure: a failed write or sync stops the broker, unless it only ran out of space. */
#pragma once

#include "core/base/buffer.h"
#include "store/disk/disk.h"

enum { JOURNAL_BLOCK = 4096, JOURNAL_BATCH_HEADER_SIZE = 40 };
static_assert(JOURNAL_BLOCK % DISK_BLOCK == 0, "batches are written directly");

struct journal {
    struct disk *disk;
    int files[2];
    int direct_files[2]; /* The same files, for batches. */
    uint8_t *aligned;    /* Direct writes are made from here. NULL until the first. */
    uint64_t sizes[2];
    uint32_t versions[2]; /* The format version of each file. */
    uint64_t store_id;
    uint64_t generation; /* Its lowest bit picks the file. */
    uint64_t sequence;   /* The sequence number of the next batch. */
    uint64_t position;
    bool complete;
    bool low_on_space; /* The files cannot grow, and writes are using up their reserve. */
    bool was_torn;
    bool is_checked; /* A read error counts as damage, and does not stop the process. */
};

/* Zeros written ahead: syncs there are quick, and settlements and deletions still fit when the disk is full. */
enum { JOURNAL_RESERVE = 1024 * 1024 };

struct journal_plan {
    bool complete;
    uint64_t room;    /* Space to keep free besides the reserve, after this batch and in the other file. */
    uint32_t version; /* The file's format version is raised to this. */
    bool shrinks;     /* Both files give back what they have beyond that room. The batch must be complete. */
};

typedef bool journal_visitor(void *context, struct bytes records, struct error *err);

/* Fails if a file is of another version of the format. */
bool journal_check_format(struct disk *disk, struct error *err);
/* Gives `visit` the records of every batch that still counts. Makes a journal if there is none and `may_create`. */
bool journal_open(struct journal *journal, struct disk *disk, bool may_create, journal_visitor *visit, void *context,
                  struct error *err);
void journal_close(struct journal *journal);
/* Starts a generation. The present one must be complete. */
void journal_rotate(struct journal *journal);
/* `batch` holds JOURNAL_BATCH_HEADER_SIZE spare bytes, then the records. Returns false if there is no space for it. */
bool journal_write(struct journal *journal, struct buffer *batch, struct journal_plan plan);
/* The bytes that can be written without growing a file: in this generation, and in the next. */
uint64_t journal_room(const struct journal *journal);
uint64_t journal_next_room(const struct journal *journal);

struct journal_check {
    journal_visitor *visit;
    void (*rescue)(void *context, struct bytes records); /* Gets the records of a batch with a bad checksum. */
    void (*note)(void *context, const char *damage);
    void *context;
    const bool *may_have_rotated; /* As the records last visited tell. */
    bool fails_at_read_error;
    /* The results: batches that were synced may be lost, and those may be the last ones. */
    bool is_broken, end_is_unknown;
};

/* As journal_open(), but it changes nothing and goes on past damage. The store id is zero if no file tells it. */
bool journal_check(struct journal *journal, struct disk *disk, struct journal_check *check, struct error *err);
/* Durably writes a draft journal that holds only `batch`, beside the journal that was checked. */
bool journal_draft(const struct journal *old, uint64_t store_id, struct buffer *batch, struct error *err);
/* Quarantines the old journal, and puts the draft in its place. It is safe to call again after a crash. */
bool journal_adopt_draft(struct disk *disk, struct error *err);
