/* The messages inside a chunk's batches, which are stored as a client sent them. */
#include "streams/read/unpacker.h"

#include <libdeflate.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zstd.h>

#include "core/base/ranges.h"
#include "support/literals.h"

static struct buffer wire;

static void set_up(void)
{
    memset(buffer_extend(&wire, CHUNK_HEADER_SIZE), 0, CHUNK_HEADER_SIZE);
}

TestSuite(unpacker, .init = set_up);

/* A message for each letter. */
static struct bytes messages(const char *letters)
{
    struct buffer out = {0};
    for (; *letters; letters++)
        buffer_add_long(&out, (struct bytes){(const uint8_t *)letters, 1});
    return literal_keep(&out);
}

static struct bytes gzip(struct bytes plain)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(1);
    struct buffer out = {0};
    size_t room = libdeflate_gzip_compress_bound(compressor, plain.size);
    uint8_t *packed = buffer_extend(&out, room);
    out.size = libdeflate_gzip_compress(compressor, plain.data, plain.size, packed, room);
    libdeflate_free_compressor(compressor);
    return literal_keep(&out);
}

/* With another plain size in its trailer. */
static struct bytes claiming(struct bytes packed, uint32_t size)
{
    struct buffer out = {0};
    buffer_add(&out, (struct bytes){packed.data, packed.size - 4});
    buffer_add_u32(&out, __builtin_bswap32(size));
    return literal_keep(&out);
}

static void add_single(const char *letter)
{
    buffer_add(&wire, messages(letter));
}

/* The plain size in its header is wrong, as it is from some clients. */
static void add_batch(unsigned compression, uint16_t count, struct bytes content)
{
    buffer_add_u8(&wire, (uint8_t)(0x80 | compression << 4));
    buffer_add_u16(&wire, count);
    buffer_add_u32(&wire, 1);
    buffer_add_long(&wire, content);
}

/* Each message's first letter, and a fault as "(count: reason)". */
static const char *unpack(struct range offsets)
{
    struct unpacker unpacker = {0};
    struct buffer text = {0};
    unpacker_start(&unpacker, (struct chunk){.wire = buffer_bytes(&wire), .count = (uint32_t)offsets.end},
                   (uint32_t)offsets.first);
    while (offsets.first < offsets.end) {
        struct unpacked next = unpacker_next(&unpacker);
        if (next.fault)
            buffer_format(&text, "(%u: %s)", next.count, next.fault);
        else
            buffer_add_u8(&text, next.message.data[0]);
        cr_assert(next.count > 0 && unpacker.inflated.size <= UNPACKED_SIZE_MAX);
        offsets.first += next.count;
    }
    unpacker_free(&unpacker);
    buffer_add_u8(&text, 0);
    return (const char *)literal_keep(&text).data;
}

#define assert_unpacked(first, end, text) cr_assert_str_eq(unpack((struct range){first, end}), text)

/* Whatever is wrong with the batch, the message after it keeps its offset. */
static void expect_batch(unsigned compression, uint16_t count, struct bytes content, uint32_t skip, const char *text)
{
    wire.size = CHUNK_HEADER_SIZE;
    add_batch(compression, count, content);
    add_single("z");
    assert_unpacked(skip, count + 1U, text);
}

Test(unpacker, starts_at_any_message_of_plain_and_gzip_batches)
{
    add_single("a");
    add_batch(COMPRESSION_NONE, 3, messages("bcd"));
    add_batch(COMPRESSION_GZIP, 3, gzip(messages("efg")));
    add_batch(COMPRESSION_GZIP, 1, gzip(messages("h")));
    add_single("i");
    for (uint32_t skip = 0; skip < 9; skip++)
        assert_unpacked(skip, 9, &"abcdefghi"[skip]);
}

Test(unpacker, the_messages_that_a_chunk_only_claims_are_one_fault)
{
    add_single("a");
    assert_unpacked(0, 4000000000, "a(3999999999: its chunk holds fewer messages than it claims)");
    assert_unpacked(9, 4000000000, "(3999999991: its chunk holds fewer messages than it claims)");
}

Test(unpacker, a_batch_passes_over_no_more_than_its_chunk_holds)
{
    add_single("a");
    add_batch(COMPRESSION_NONE, 60000, messages("b"));
    assert_unpacked(0, 4, "ab(2: its batch holds fewer messages than it claims)");
}

Test(unpacker, the_messages_of_a_batch_share_its_filter_value)
{
    add_single("a");
    add_batch(COMPRESSION_NONE, 2, messages("bc"));
    add_single("d");
    struct chunk chunk = {.wire = buffer_bytes(&wire), .filters = BYTES("\0\0\0\5\0\0\0\7")};
    const uint32_t filters[] = {5, 7, 7, 0};
    struct unpacker unpacker = {0};
    for (uint32_t skip = 0; skip < LENGTH(filters); skip++) {
        unpacker_start(&unpacker, chunk, skip);
        for (size_t i = skip; i < LENGTH(filters); i++)
            cr_assert_eq(unpacker_next(&unpacker).filter, filters[i]);
    }
}

static struct bytes gzip_of_size(uint32_t size)
{
    struct buffer plain = {0};
    buffer_add_u32(&plain, size - 4);
    memset(buffer_extend(&plain, size - 4), 'a', size - 4);
    return gzip(literal_keep(&plain));
}

Test(unpacker, a_gzip_bomb_is_refused_whatever_it_claims)
{
    struct bytes bomb = gzip_of_size(UNPACKED_SIZE_MAX + 1);
    expect_batch(COMPRESSION_GZIP, 1, gzip_of_size(UNPACKED_SIZE_MAX), 0, "az");
    expect_batch(COMPRESSION_GZIP, 1, bomb, 0, "(1: its batch claims to unpack to more than 16 MiB)z");
    expect_batch(COMPRESSION_GZIP, 1, claiming(bomb, 100), 0, "(1: its batch is not valid gzip)z");
}

Test(unpacker, broken_gzip_is_a_fault_for_the_rest_of_its_batch)
{
    struct bytes good = gzip(messages("abc"));
    const struct bytes broken[] = {BYTES(""),          BYTES("ab"),        claiming(good, 0),
                                   claiming(good, 14), claiming(good, 16), bytes_skip(good, 1)};
    for (size_t i = 0; i < LENGTH(broken); i++) {
        expect_batch(COMPRESSION_GZIP, 3, broken[i], 0, "(3: its batch is not valid gzip)z");
        expect_batch(COMPRESSION_GZIP, 3, broken[i], 2, "(1: its batch is not valid gzip)z");
    }
}

Test(unpacker, wrong_counts_and_sizes_shift_no_offset)
{
    expect_batch(COMPRESSION_NONE, 2, messages("abc"), 0, "abz");
    expect_batch(COMPRESSION_NONE, 5, messages("ab"), 0, "ab(3: its batch holds fewer messages than it claims)z");
    expect_batch(COMPRESSION_GZIP, 5, gzip(messages("ab")), 4, "(1: its batch holds fewer messages than it claims)z");
    expect_batch(COMPRESSION_NONE, UINT16_MAX, BYTES(""), 0, "(65535: its batch holds fewer messages than it claims)z");
    expect_batch(COMPRESSION_NONE, 2, BYTES("\0\0\0\1a\xff\xff\xff\xffz"), 0,
                 "a(1: its batch holds fewer messages than it claims)z");
}

/* The frame's fields are little-endian. */
static struct bytes framed_snappy(struct bytes plain)
{
    struct buffer out = {0};
    size_t size = snappy_max_compressed_length(plain.size);
    buffer_add(&out, BYTES("\xFF\x06\0\0sNaPpY"));
    uint8_t *frame = buffer_reserve(&out, 8 + size);
    cr_assert_eq(snappy_compress((const char *)plain.data, plain.size, (char *)frame + 8, &size), SNAPPY_OK);
    put_u32(put_u32(frame, __builtin_bswap32((uint32_t)(size + 4) << 8)), 0);
    out.size += 8 + size;
    return literal_keep(&out);
}

static struct bytes compress(enum compression compression, struct bytes plain)
{
    if (compression == COMPRESSION_SNAPPY)
        return framed_snappy(plain);
    struct buffer out = {0};
    size_t room = 2 * plain.size + KIB;
    uint8_t *packed = buffer_reserve(&out, room);
    out.size = compression == COMPRESSION_LZ4 ? LZ4F_compressFrame(packed, room, plain.data, plain.size, NULL)
                                              : ZSTD_compress(packed, room, plain.data, plain.size, 1);
    return literal_keep(&out);
}

Test(unpacker, reads_snappy_lz4_and_zstd_batches_unless_they_are_cut_or_too_large)
{
    struct buffer zeros = {0};
    memset(buffer_extend(&zeros, UNPACKED_SIZE_MAX + 1), 0, UNPACKED_SIZE_MAX + 1);
    struct bytes too_large = literal_keep(&zeros);
    for (enum compression compression = COMPRESSION_SNAPPY; compression <= COMPRESSION_ZSTD; compression++) {
        struct bytes packed = compress(compression, messages("abc"));
        expect_batch(compression, 3, packed, 1, "bcz");
        const struct bytes faulty[] = {{packed.data, packed.size - 1}, compress(compression, too_large)};
        for (size_t i = 0; i < LENGTH(faulty); i++) {
            wire.size = CHUNK_HEADER_SIZE;
            add_batch(compression, 3, faulty[i]);
            cr_assert(bytes_start_with(bytes_of(unpack((struct range){0, 3})), BYTES("(3: its batch")));
        }
    }
}
