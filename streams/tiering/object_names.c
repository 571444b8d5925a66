#include "streams/tiering/object_names.h"

#include "core/base/percent.h"

#define STREAMS_PREFIX "streams/"

enum { NUMBER_DIGITS = 16, LOW_DIGITS = 5, LOW_BITS = 4 * LOW_DIGITS };

static uint64_t scan_hex(struct scanner *in, size_t digits)
{
    uint64_t number = 0;
    while (digits-- > 0) {
        int digit = hex_digit_value(scan_u8(in));
        if (digit < 0)
            scanner_fail(in);
        number = number << 4 | (uint64_t)(digit & 15);
    }
    return number;
}

static void expect(struct scanner *in, struct bytes text)
{
    if (!bytes_equal(scan_bytes(in, text.size), text))
        scanner_fail(in);
}

/* ---- Epochs ---- */

struct epoch_name epoch_name(struct tier_epoch epoch)
{
    struct epoch_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%" PRIu64, epoch.number, epoch.stream_id);
    return name;
}

/* Takes the separator that follows it too. */
static struct tier_epoch scan_epoch(struct scanner *in, uint8_t separator)
{
    struct tier_epoch epoch = {.number = scan_hex(in, NUMBER_DIGITS)};
    expect(in, BYTES("-"));
    if (!bytes_to_u64(bytes_take_word(&in->rest, separator), &epoch.stream_id))
        scanner_fail(in);
    return epoch;
}

bool epoch_name_parse(struct bytes text, struct tier_epoch *epoch)
{
    struct scanner in = scanner_of(text);
    *epoch = scan_epoch(&in, '/');
    return scanner_done(&in);
}

struct object_name epoch_prefix(struct tier_epoch epoch)
{
    return object_name_of(STREAMS_PREFIX "%s/", epoch_name(epoch).text);
}

struct object_name epoch_name_before(struct tier_epoch epoch, uint64_t offset)
{
    return object_name_of("%s%011" PRIx64 "/%05" PRIx64, epoch_prefix(epoch).text, offset >> LOW_BITS,
                          offset % (1 << LOW_BITS));
}

struct object_name item_name(struct tier_epoch epoch, const struct manifest_item *item)
{
    return object_name_of("%s-%016" PRIx64 "-%" PRIu64 "-%08" PRIx32 ".%s",
                          epoch_name_before(epoch, item->first.offset).text, item->end.offset, item->term, item->nonce,
                          item->is_page ? "page" : "data");
}

bool item_name_parse(const struct object_name *name, struct range *offsets, bool *is_page)
{
    struct scanner in = scanner_of(bytes_of(name->text));
    expect(&in, BYTES(STREAMS_PREFIX));
    scan_epoch(&in, '/');
    offsets->first = scan_hex(&in, NUMBER_DIGITS - LOW_DIGITS) << LOW_BITS;
    expect(&in, BYTES("/"));
    offsets->first |= scan_hex(&in, LOW_DIGITS);
    expect(&in, BYTES("-"));
    offsets->end = scan_hex(&in, NUMBER_DIGITS);
    bytes_take_word(&in.rest, '.');
    *is_page = bytes_start_with(in.rest, BYTES("page"));
    return !in.failed && offsets->first < offsets->end && (*is_page || bytes_start_with(in.rest, BYTES("data")));
}

struct object_name members_prefix(struct tier_epoch epoch)
{
    return object_name_of("%smembers/", epoch_prefix(epoch).text);
}

struct object_name member_marker_name(struct tier_epoch epoch, uint64_t node)
{
    return object_name_of("%s%016" PRIx64, members_prefix(epoch).text, node);
}

/* ---- The catalog ---- */

struct digest stream_digest(struct bytes vhost, struct bytes name)
{
    struct buffer both = {0};
    buffer_add_long(&both, vhost);
    buffer_add(&both, name);
    struct digest digest = hash_digest(buffer_bytes(&both));
    buffer_free(&both);
    return digest;
}

struct object_name catalog_prefix(struct digest stream)
{
    return object_name_of(CATALOG_PREFIX "%016" PRIx64 "%016" PRIx64 "/", load_u64(stream.data),
                          load_u64(stream.data + 8));
}

struct object_name checkpoint_name_format(struct checkpoint_name name)
{
    return object_name_of("%s%s-%016" PRIx64, catalog_prefix(name.stream).text, epoch_name(name.epoch).text,
                          name.index);
}

bool checkpoint_name_parse(const struct object_name *text, struct checkpoint_name *name)
{
    struct scanner in = scanner_of(bytes_of(text->text));
    expect(&in, BYTES(CATALOG_PREFIX));
    uint8_t *second_half = put_u64(name->stream.data, scan_hex(&in, NUMBER_DIGITS));
    put_u64(second_half, scan_hex(&in, NUMBER_DIGITS));
    expect(&in, BYTES("/"));
    name->epoch = scan_epoch(&in, '-');
    name->index = scan_hex(&in, NUMBER_DIGITS);
    name->is_unfinished = in.rest.size > 0;
    return !in.failed;
}
