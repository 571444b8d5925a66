#include "core/json/base64.h"

#include <openssl/evp.h>

json_t *base64_to_json(const char *prefix, struct bytes bytes)
{
    struct buffer text = {0};
    buffer_add(&text, bytes_of(prefix));
    uint8_t *at = buffer_reserve(&text, bytes.size / 3 * 4 + 5);
    buffer_commit(&text, at + EVP_EncodeBlock(at, bytes.data, (int)bytes.size));
    json_t *string = document_text(buffer_bytes(&text));
    buffer_free(&text);
    return string;
}

bool base64_decode(struct buffer *out, struct bytes text)
{
    /* OpenSSL takes a dash for the end of a PEM block, and would drop what follows. */
    if (text.size == 0 || memchr(text.data, '-', text.size))
        return text.size == 0;
    EVP_ENCODE_CTX *context = xcheck(EVP_ENCODE_CTX_new());
    uint8_t *at = buffer_reserve(out, text.size);
    int size = 0, last = 0;
    EVP_DecodeInit(context);
    bool ok = EVP_DecodeUpdate(context, at, &size, text.data, (int)text.size) >= 0 &&
              EVP_DecodeFinal(context, at + size, &last) > 0;
    EVP_ENCODE_CTX_free(context);
    buffer_commit(out, at + size + last);
    return ok;
}

static void translate(uint8_t *text, size_t size, struct bytes from, struct bytes to)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == from.data[0] || text[i] == from.data[1])
            text[i] = to.data[text[i] == from.data[1]];
}

void base64url_encode(struct buffer *out, struct bytes bytes)
{
    uint8_t *at = buffer_reserve(out, bytes.size / 3 * 4 + 5);
    size_t size = (bytes.size * 4 + 2) / 3;
    EVP_EncodeBlock(at, bytes.data, (int)bytes.size);
    translate(at, size, BYTES("+/"), BYTES("-_"));
    buffer_commit(out, at + size);
}

bool base64url_decode(struct buffer *out, struct bytes text)
{
    struct buffer padded = {0};
    buffer_add(&padded, text);
    translate(padded.data, padded.size, BYTES("-_"), BYTES("+/"));
    while (padded.size % 4)
        buffer_add_u8(&padded, '=');
    bool ok = base64_decode(out, buffer_bytes(&padded));
    buffer_free(&padded);
    return ok;
}
