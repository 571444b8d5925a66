/* segment.h: one file of a log: a file header, then entries in order of index. Settled entries may be left out.
 *
 * Beside a large segment lies a sparse index, with a slot for each 256 KiB that describes the entry at that position:
 *
 *   u64 position | u64 index | u64 offset | u64 timestamp | u32 CRC-32 of all before it
 *
 * The index is a hint. It is never synced, and a search that has to do without it writes it again.
 * Threading: everything here that takes a disk blocks. */
#pragma once

#include "store/disk/disk.h"
#include "store/segment/entry.h"

#define SEGMENT_DIRECTORY "segments"

/* What is remembered of a segment, in memory and in the journal. */
struct segment {
    uint64_t log_id, number; /* These two name the file. */
    uint64_t size;           /* Zero until the file is made. */
    uint64_t first_index, last_index;
    struct range offsets; /* The offsets of its messages; empty if it has none. */
    uint64_t last_timestamp;
    uint64_t live_count; /* How many of its messages were live when they were written. */
    bool sealed;         /* The segment is closed, and any entries in the file after `last_index` are truncated. */
    bool awaits_healing; /* Not stored; see healing.h. */
    bool damaged;        /* Not stored: a damaged segment is quarantined instead of removed. */
};

struct segment_path {
    char text[64];
};

struct segment_path segment_path(const struct segment *segment);
/* Reads the name of a segment or of its index. */
bool segment_parse_name(const char *name, struct segment *segment);
/* Extends the segment's bounds and size by one entry. */
void segment_include(struct segment *segment, const struct entry *entry);
/* Removes its files, or quarantines a damaged segment. A failure is logged. */
bool segment_remove(struct disk *disk, const struct segment *segment);

/* Appends entries to a segment, making the file if need be. */
struct segment_writer {
    struct disk *disk;
    struct segment segment;
    uint64_t size_before;
    int file, result; /* `result` is the first error. */
    struct buffer staged;
};

void segment_writer_open(struct segment_writer *writer, struct disk *disk, const struct segment *segment);
void segment_writer_add(struct segment_writer *writer, const struct entry *entry);
/* Writes all that is staged. Returns false if space ran out; any other error stops the broker. */
bool segment_writer_finish(struct segment_writer *writer);
/* With `undo`, puts the file back as it was. Otherwise, with `sync`, makes its data durable, but not its name. */
void segment_writer_close(struct segment_writer *writer, bool undo, bool sync);

/* Reads a segment in runs of whole, checked entries. */
struct segment_reader {
    size_t run_size; /* How much to read at once. It may be raised after opening. */
    struct disk *disk;
    struct segment segment;
    int file;
    uint64_t position;   /* The file position after the run. */
    struct block *block; /* Holds the run. The caller may take it and leave NULL. */
    uint64_t block_position;
    struct bytes run; /* The unread part of the run. */
};

bool segment_reader_open(struct segment_reader *reader, struct disk *disk, const struct segment *segment,
                         struct error *err);
/* A file of another format is not damaged, nor is one that cannot be opened for lack of permission or descriptors. */
bool segment_fault_is_damage(const struct error *fault);
void segment_reader_close(struct segment_reader *reader);
/* Leaves `run` at the first entry that reaches `target`, or empty at the end. A `position` other than zero is the
 * start of an entry that is not past it. */
bool segment_reader_seek(struct segment_reader *reader, struct entry_target target, uint64_t position,
                         struct error *err);
/* Takes the next entry, which lasts until the next call. Returns false at the end, and with `err->code` set on a fault.
 * The code is ERROR_UNAVAILABLE if the read itself failed. */
bool segment_reader_next(struct segment_reader *reader, struct entry *entry, struct error *err);
