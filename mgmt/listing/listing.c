#include "mgmt/listing/listing.h"

#include <ctype.h>

#include "mgmt/http/call.h"
#include "mgmt/listing/cluster_query.h"

#define LISTED_SIZE_MAX (256 * MIB)

/* The value to sort by and then the key's parts, each after its size as a varint. */
struct listed {
    uint32_t size;
    uint8_t data[];
};

static struct scanner scan_entry(const struct listed *entry)
{
    return scanner_of((struct bytes){entry->data, entry->size});
}

static struct bytes scan_part(struct scanner *in)
{
    return scan_bytes(in, scan_varint(in));
}

static void add_part(struct buffer *out, struct bytes part)
{
    buffer_add_varint(out, part.size);
    buffer_add(out, part);
}

/* ---- The heap ---- */

static struct listed **slot(const struct listing *listing, size_t index)
{
    return ring_at(&listing->heap, index);
}

static bool precedes(const struct listing *listing, const struct listed *left, const struct listed *right)
{
    int order = 0;
    for (struct scanner a = scan_entry(left), b = scan_entry(right); order == 0 && a.rest.size;)
        order = bytes_compare(scan_part(&a), scan_part(&b));
    return listing->filter.reverse ? order > 0 : order < 0;
}

/* Moves the hole at `index` up the heap until `entry` fits there. */
static void rise(struct listing *listing, size_t index, struct listed *entry)
{
    for (; index > 0 && precedes(listing, entry, *slot(listing, (index - 1) / 2)); index = (index - 1) / 2)
        *slot(listing, index) = *slot(listing, (index - 1) / 2);
    *slot(listing, index) = entry;
}

/* The hole sinks to the bottom, where the last entry most likely belongs, for one comparison a level. */
static struct listed *pop(struct listing *listing)
{
    struct listed *first = *slot(listing, 0), *last = *slot(listing, --listing->heap.count);
    size_t index = 0, count = listing->heap.count;
    for (size_t child; (child = 2 * index + 1) < count; index = child) {
        if (child + 1 < count && precedes(listing, *slot(listing, child + 1), *slot(listing, child)))
            child++;
        *slot(listing, index) = *slot(listing, child);
    }
    if (count > 0)
        rise(listing, index, last);
    return first;
}

/* ---- Gathering ---- */

static bool contains(struct bytes text, struct bytes wanted)
{
    for (; text.size >= wanted.size; text = bytes_skip(text, 1)) {
        size_t same = 0;
        while (same < wanted.size && tolower(text.data[same]) == tolower(wanted.data[same]))
            same++;
        if (same == wanted.size)
            return true;
    }
    return false;
}

/* Encodes the value so that bytes sort as values do: other values first, then numbers and booleans, then strings. */
static void add_sort_value(struct buffer *out, const json_t *value)
{
    enum { OTHER, NUMBER, STRING };
    struct bytes text = document_bytes(value);
    uint8_t number[sizeof(uint64_t)];
    uint8_t rank = json_is_string(value) ? STRING : OTHER;
    if (json_is_number(value) || json_is_boolean(value)) {
        rank = NUMBER;
        union {
            double real;
            uint64_t bits;
        } cast = {json_is_true(value) ? 1 : json_number_value(value)};
        put_u64(number, cast.bits >> 63 ? ~cast.bits : cast.bits | UINT64_C(1) << 63);
        text = (struct bytes){number, sizeof number};
    }
    buffer_add_varint(out, 1 + text.size);
    buffer_add_u8(out, rank);
    buffer_add(out, text);
}

static void account(struct listing *listing, size_t size)
{
    listing->scan.view->mgmt->listed_size += size - listing->size;
    listing->size = size;
}

/* Entries come from large blocks, because freeing very many one by one would stall the loop. */
static struct listed *allocate(struct listing *listing, size_t size)
{
    enum { BLOCK_SIZE = 16 * 1024 };
    size = (sizeof(struct listed) + size + 3) / 4 * 4;
    struct buffer *block = ring_last(&listing->blocks);
    if (!block || block->capacity - block->size < size) {
        block = ring_push(&listing->blocks);
        *block = (struct buffer){0};
        buffer_reserve(block, MAX(size, BLOCK_SIZE));
    }
    return (struct listed *)buffer_extend(block, size);
}

json_t *listing_render(const struct listing *listing, const struct row_key *key)
{
    const struct collection *collection = listing->collection;
    json_t *row = cluster_query_complete(listing->cluster_query, key, collection->render(listing->scan.view, key));
    if (row && collection->complete)
        collection->complete(row, listing, key);
    return row;
}

static bool text_matches(const struct listing_filter *filter, struct bytes text)
{
    return filter->pattern ? pattern_matches(filter->pattern, text) : contains(text, filter->name);
}

static bool member_matches(const struct listing_filter *filter, const json_t *row)
{
    for (struct bytes paths = filter->search_in; paths.size;) {
        const json_t *value = document_find(row, bytes_take_word(&paths, ','));
        if (json_is_string(value) && text_matches(filter, document_bytes(value)))
            return true;
    }
    return false;
}

static bool meets_condition(const json_t *row, struct bytes condition)
{
    struct bytes wanted = condition, path = bytes_take_word(&wanted, '=');
    const json_t *value = document_find(row, path);
    if (path.size < condition.size)
        return json_is_string(value) && bytes_equal(document_bytes(value), wanted);
    return json_is_true(value) || json_number_value(value) != 0;
}

void listing_offer(struct table_scan *scan, const struct row_key *key)
{
    enum { ENTRY_OVERHEAD = 32 };
    struct listing *listing = CONTAINER_OF(scan, struct listing, scan);
    const struct listing_filter *filter = &listing->filter;
    bool name_matches = text_matches(filter, key->parts[listing->collection->name_part]);
    listing->offered++;
    if (!name_matches && filter->search_in.size == 0)
        return;
    listing->overflowed |= scan->view->mgmt->listed_size > LISTED_SIZE_MAX;
    if (listing->overflowed)
        return;
    json_t *row = filter->sort.size || filter->where.size || !name_matches ? listing_render(listing, key) : NULL;
    if (!(name_matches || member_matches(filter, row)) ||
        (filter->where.size && !meets_condition(row, filter->where))) {
        json_decref(row);
        return;
    }
    struct buffer *data = &listing->scratch;
    data->size = 0;
    add_sort_value(data, filter->sort.size ? document_find(row, filter->sort) : NULL);
    json_decref(row);
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        add_part(data, key->parts[i]);
    struct listed *entry = allocate(listing, data->size);
    entry->size = (uint32_t)data->size;
    put_bytes(entry->data, buffer_bytes(data));
    account(listing, listing->size + data->size + ENTRY_OVERHEAD);
    ring_push(&listing->heap);
    rise(listing, listing->heap.count - 1, entry);
}

void listing_offer_by_name(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    listing_offer(scan, ROW_KEY(vhost->name, item->key));
}

void listing_withhold(struct table_scan *scan)
{
    CONTAINER_OF(scan, struct listing, scan)->withheld = true;
}

void listing_open(struct listing *listing, const struct view *view, const struct collection *collection,
                  struct listing_filter filter)
{
    *listing = (struct listing){
        .collection = collection, .filter = filter, .heap = RING_OF(struct listed *), .blocks = RING_OF(struct buffer)};
    table_scan_begin(&listing->scan, view, collection->sources);
}

bool listing_gather(struct listing *listing)
{
    struct mgmt *mgmt = listing->scan.view->mgmt;
    if (mgmt->listed_size > LISTED_SIZE_MAX / 2)
        api_shed_stalled(mgmt);
    return !listing->overflowed && table_scan_step(&listing->scan);
}

bool listing_take(struct listing *listing, struct row_key *key)
{
    if (listing->heap.count == 0)
        return false;
    struct scanner in = scan_entry(pop(listing));
    scan_part(&in);
    for (size_t i = 0; i < KEY_PARTS_MAX; i++)
        key->parts[i] = scan_part(&in);
    return true;
}

void listing_close(struct listing *listing)
{
    if (!listing->collection)
        return;
    for (size_t i = 0; i < listing->blocks.count; i++)
        buffer_free(ring_at(&listing->blocks, i));
    ring_free(&listing->blocks);
    account(listing, 0);
    ring_free(&listing->heap);
    buffer_free(&listing->scratch);
    table_scan_end(&listing->scan);
    listing->collection = NULL;
}
