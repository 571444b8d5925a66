#include "streams/read/decompress.h"

#include <libdeflate.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zstd.h>

enum { STEP_SIZE = 64 * 1024, ZSTD_WINDOW_LOG_MAX = 24 };

static const char too_large[] = "its batch claims to unpack to more than 16 MiB";

static const char *unpack_gzip(struct buffer *out, struct bytes packed)
{
    uint32_t size = packed.size < 4 ? 0 : __builtin_bswap32(load_u32(packed.data + packed.size - 4));
    if (size > UNPACKED_SIZE_MAX)
        return too_large;
    struct libdeflate_decompressor *decompressor = xcheck(libdeflate_alloc_decompressor());
    bool ok = libdeflate_gzip_decompress(decompressor, packed.data, packed.size, buffer_extend(out, size), size,
                                         NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(decompressor);
    return ok ? NULL : "its batch is not valid gzip";
}

static const char *unpack_snappy_block(struct buffer *out, struct bytes block)
{
    size_t size = 0;
    bool ok = snappy_uncompressed_length((const char *)block.data, block.size, &size) == SNAPPY_OK;
    if (ok && out->size + size > UNPACKED_SIZE_MAX)
        return too_large;
    ok = ok &&
         snappy_uncompress((const char *)block.data, block.size, (char *)buffer_extend(out, size), &size) == SNAPPY_OK;
    return ok ? NULL : "its batch is not valid snappy";
}

/* Most clients use the framing format, which the library lacks. The stream's own checksum makes its checksums needless.
 */
static const char *unpack_snappy(struct buffer *out, struct bytes packed)
{
    enum { COMPRESSED, UNCOMPRESSED, FIRST_SKIPPABLE = 0x80, CHECKSUM_SIZE = 4 };
    if (!bytes_start_with(packed, BYTES("\xFF\x06\0\0sNaPpY")))
        return unpack_snappy_block(out, packed);
    const char *fault = NULL;
    for (struct scanner in = scanner_of(packed); in.rest.size && !fault;) {
        uint32_t header = __builtin_bswap32(scan_u32(&in));
        uint8_t type = (uint8_t)header;
        struct bytes frame = scan_bytes(&in, header >> 8);
        if (in.failed || (type < FIRST_SKIPPABLE && (type > UNCOMPRESSED || frame.size < CHECKSUM_SIZE)))
            fault = "its batch is not valid snappy";
        else if (type == COMPRESSED)
            fault = unpack_snappy_block(out, bytes_skip(frame, CHECKSUM_SIZE));
        else if (type == UNCOMPRESSED)
            buffer_add(out, bytes_skip(frame, CHECKSUM_SIZE));
    }
    return fault;
}

static const char *unpack_lz4(struct buffer *out, struct bytes packed)
{
    LZ4F_dctx *context;
    size_t wanted = LZ4F_createDecompressionContext(&context, LZ4F_VERSION);
    for (size_t made = 1, taken = 1; !LZ4F_isError(wanted) && (made || taken) && out->size <= UNPACKED_SIZE_MAX;) {
        made = STEP_SIZE;
        taken = packed.size;
        wanted = LZ4F_decompress(context, buffer_reserve(out, made), &made, packed.data, &taken, NULL);
        out->size += made;
        packed = bytes_skip(packed, taken);
        if (wanted == 0 && packed.size == 0)
            break;
    }
    LZ4F_freeDecompressionContext(context);
    return wanted == 0 ? NULL : "its batch is not valid lz4";
}

static const char *unpack_zstd(struct buffer *out, struct bytes packed)
{
    ZSTD_DCtx *context = xcheck(ZSTD_createDCtx());
    ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG_MAX);
    ZSTD_inBuffer input = {packed.data, packed.size, 0};
    size_t wanted = 1;
    for (bool goes_on = true; goes_on && out->size <= UNPACKED_SIZE_MAX;) {
        ZSTD_outBuffer output = {buffer_reserve(out, STEP_SIZE), STEP_SIZE, 0};
        wanted = ZSTD_decompressStream(context, &output, &input);
        out->size += output.pos;
        goes_on = !ZSTD_isError(wanted) && (input.pos < input.size || (wanted && output.pos == output.size));
    }
    ZSTD_freeDCtx(context);
    return wanted == 0 ? NULL : "its batch is not valid zstd";
}

const char *decompress(struct buffer *out, unsigned compression, struct bytes packed)
{
    static const char *(*const unpackers[])(struct buffer * out,
                                            struct bytes packed) = {[COMPRESSION_GZIP] = unpack_gzip,
                                                                    [COMPRESSION_SNAPPY] = unpack_snappy,
                                                                    [COMPRESSION_LZ4] = unpack_lz4,
                                                                    [COMPRESSION_ZSTD] = unpack_zstd};
    if (compression >= LENGTH(unpackers) || !unpackers[compression])
        return "its batch is compressed by an unknown method";
    const char *fault = unpackers[compression](out, packed);
    if (out->size <= UNPACKED_SIZE_MAX)
        return fault;
    buffer_free(out);
    return too_large;
}
