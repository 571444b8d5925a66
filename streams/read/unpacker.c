#include "streams/read/unpacker.h"

void unpacker_free(struct unpacker *unpacker)
{
    buffer_free(&unpacker->inflated);
}

void unpacker_start(struct unpacker *unpacker, struct chunk chunk, uint32_t skip)
{
    unpacker_free(unpacker);
    *unpacker = (struct unpacker){.chunk = chunk,
                                  .items = chunk_items(&chunk),
                                  .remainders = scanner_of(chunk.remainders),
                                  .to_skip = skip,
                                  .position = skip};
}

static const char *open_batch(struct unpacker *unpacker, const struct chunk_item *item)
{
    unpacker_free(unpacker);
    unpacker->batch = scanner_of(item->content);
    if (item->compression == COMPRESSION_NONE)
        return NULL;
    const char *fault = decompress(&unpacker->inflated, item->compression, item->content);
    unpacker->batch = scanner_of(buffer_bytes(&unpacker->inflated));
    return fault;
}

static struct chunk_item next_item(struct unpacker *unpacker)
{
    for (;;) {
        struct chunk_item item = chunk_scan_item(&unpacker->items);
        unpacker->next_item++;
        if (item.count > unpacker->to_skip || unpacker->items.failed)
            return item;
        unpacker->to_skip -= item.count;
    }
}

static struct unpacked next_message(struct unpacker *unpacker)
{
    struct unpacked next = {.count = 1};
    if (unpacker->left_in_batch == 0) {
        struct chunk_item item = next_item(unpacker);
        next.filter = chunk_filter(&unpacker->chunk, unpacker->next_item - 1);
        next.message = item.content;
        next.remainder = chunk_scan_remainder(&unpacker->remainders, unpacker->next_item - 1);
        if (!item.is_batch || unpacker->items.failed)
            return next;
        next.fault = open_batch(unpacker, &item);
        unpacker->left_in_batch = item.count - unpacker->to_skip;
        for (; unpacker->to_skip > 0; unpacker->to_skip--)
            scan_long(&unpacker->batch);
    }
    next.filter = chunk_filter(&unpacker->chunk, unpacker->next_item - 1);
    next.message = scan_long(&unpacker->batch);
    if (!next.fault && unpacker->batch.failed)
        next.fault = "its batch holds fewer messages than it claims";
    if (next.fault)
        next.count = unpacker->left_in_batch;
    unpacker->left_in_batch -= next.count;
    return next;
}

struct unpacked unpacker_next(struct unpacker *unpacker)
{
    struct unpacked next = next_message(unpacker);
    uint32_t left = MAX(unpacker->chunk.count, unpacker->position + 1) - unpacker->position;
    if (unpacker->items.failed)
        next.fault = "its chunk holds fewer messages than it claims";
    /* A few bytes can claim billions of messages, so those are skipped at once, but never past the chunk's end. */
    if (unpacker->items.failed || next.count > left)
        next.count = left;
    unpacker->position += next.count;
    return next;
}
