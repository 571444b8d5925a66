#include "support/sim_file.h"

struct sim_block {
    size_t references;
    uint8_t data[SIM_BLOCK];
};

/* A new version of one block, or without one a truncation. */
struct change {
    struct sim_block *block;
    size_t index;
    uint64_t size; /* Where the write ends, or the file is cut. */
};

static struct sim_block *hold(struct sim_block *block)
{
    if (block)
        block->references++;
    return block;
}

static void release(struct sim_block *block)
{
    if (block && --block->references == 0)
        free(block);
}

static struct sim_block *block_at(const struct sim_contents *contents, size_t index)
{
    return index < contents->blocks.count ? RING_AT(&contents->blocks, struct sim_block *, index) : NULL;
}

static struct sim_block *draft_of(const struct sim_contents *contents, size_t index)
{
    const struct sim_block *old = block_at(contents, index);
    struct sim_block *block = xcalloc(1, sizeof *block);
    if (old)
        memcpy(block->data, old->data, SIM_BLOCK);
    block->references = 1;
    return block;
}

/* Takes over the reference. */
static void put_block(struct sim_contents *contents, size_t index, struct sim_block *block)
{
    while (contents->blocks.count <= index)
        RING_PUSH(&contents->blocks, struct sim_block *) = NULL;
    release(block_at(contents, index));
    RING_AT(&contents->blocks, struct sim_block *, index) = block;
}

static void cut(struct sim_contents *contents, uint64_t size)
{
    struct sim_block *last = draft_of(contents, size / SIM_BLOCK);
    memset(last->data + size % SIM_BLOCK, 0, SIM_BLOCK - size % SIM_BLOCK);
    for (size_t i = size / SIM_BLOCK; i < contents->blocks.count; i++)
        put_block(contents, i, NULL);
    put_block(contents, size / SIM_BLOCK, last);
    contents->size = size;
}

static void apply(struct sim_contents *contents, const struct change *change)
{
    if (!change->block) {
        cut(contents, change->size);
        return;
    }
    put_block(contents, change->index, hold(change->block));
    contents->size = MAX(contents->size, change->size);
}

static void make_change(struct sim_file *file, struct change change)
{
    apply(&file->live, &change);
    RING_PUSH(&file->changes, struct change) = change;
}

static struct sim_contents copy_contents(const struct sim_contents *contents)
{
    struct sim_contents copy = {contents->size, RING_OF(struct sim_block *)};
    for (size_t i = 0; i < contents->blocks.count; i++)
        RING_PUSH(&copy.blocks, struct sim_block *) = hold(block_at(contents, i));
    return copy;
}

static void free_contents(struct sim_contents *contents)
{
    for (size_t i = 0; i < contents->blocks.count; i++)
        release(block_at(contents, i));
    ring_free(&contents->blocks);
}

struct sim_file sim_file_empty(void)
{
    struct sim_contents nothing = {0, RING_OF(struct sim_block *)};
    return (struct sim_file){nothing, nothing, RING_OF(struct change)};
}

void sim_file_free(struct sim_file *file)
{
    for (size_t i = 0; i < file->changes.count; i++)
        release(RING_AT(&file->changes, struct change, i).block);
    ring_free(&file->changes);
    free_contents(&file->live);
    free_contents(&file->durable);
}

size_t sim_file_read(const struct sim_file *file, uint8_t *out, size_t size, uint64_t position)
{
    size = position < file->live.size ? MIN(size, file->live.size - position) : 0;
    for (size_t done = 0, part; done < size; done += part, position += part) {
        const struct sim_block *block = block_at(&file->live, position / SIM_BLOCK);
        part = MIN(size - done, SIM_BLOCK - position % SIM_BLOCK);
        if (block)
            memcpy(out + done, block->data + position % SIM_BLOCK, part);
        else
            memset(out + done, 0, part);
    }
    return size;
}

void sim_file_write(struct sim_file *file, struct bytes bytes, uint64_t position)
{
    for (size_t part; bytes.size; bytes = bytes_skip(bytes, part), position += part) {
        struct sim_block *block = draft_of(&file->live, position / SIM_BLOCK);
        part = MIN(bytes.size, SIM_BLOCK - position % SIM_BLOCK);
        memcpy(block->data + position % SIM_BLOCK, bytes.data, part);
        make_change(file, (struct change){block, position / SIM_BLOCK, MAX(file->live.size, position + part)});
    }
}

void sim_file_truncate(struct sim_file *file, uint64_t size)
{
    make_change(file, (struct change){.size = size});
}

void sim_file_sync(struct sim_file *file)
{
    for (const struct change *change; (change = ring_first(&file->changes)); ring_pop(&file->changes)) {
        apply(&file->durable, change);
        release(change->block);
    }
}

struct sim_file sim_file_copy(const struct sim_file *file)
{
    struct sim_file copy = {copy_contents(&file->live), copy_contents(&file->durable), RING_OF(struct change)};
    for (size_t i = 0; i < file->changes.count; i++) {
        struct change *change = ring_at(&file->changes, i);
        hold(change->block);
        RING_PUSH(&copy.changes, struct change) = *change;
    }
    return copy;
}

static void tear(struct sim_contents *contents, const struct change *change, struct seeded *random)
{
    struct sim_block *torn = draft_of(contents, change->index);
    for (size_t at = 0; at < SIM_BLOCK; at += SIM_SECTOR)
        if (seeded_one_in(random, 2))
            memcpy(torn->data + at, change->block->data + at, SIM_SECTOR);
    put_block(contents, change->index, torn);
    contents->size = MAX(contents->size, change->size);
}

struct sim_file sim_file_after_power_cut(const struct sim_file *file, struct seeded *random)
{
    /* Without the extremes, a long write would hardly ever be all there, all gone, or short of just one block. */
    static const size_t percents_harmed[] = {0, 3, 50, 100};
    size_t percent = percents_harmed[seeded_below(random, LENGTH(percents_harmed))];
    struct sim_contents left = copy_contents(&file->durable);
    for (size_t i = 0; i < file->changes.count; i++) {
        const struct change *change = ring_at(&file->changes, i);
        if (seeded_below(random, 100) >= percent)
            apply(&left, change);
        else if (change->block && percent < 100 && seeded_one_in(random, 2))
            tear(&left, change, random);
    }
    return (struct sim_file){copy_contents(&left), left, RING_OF(struct change)};
}
