#include "auth/oauth2/signature.h"

#include <dlfcn.h>
#include <jose/jws.h>
#include <jose/openssl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

enum { RSA_BITS_MIN = 2048, KEY_MEMBER_SIZE_MAX = 3000 /* Enough for RSA with 16,384 bits. */ };

static struct {
    __typeof__(jose_cfg) *new_settings;
    __typeof__(jose_cfg_set_err_func) *set_reporter;
    __typeof__(jose_jws_ver) *verify;
    __typeof__(jose_openssl_jwk_from_EVP_PKEY) *convert_key;
    jose_cfg_t *settings;
} jose;

/* By default, libjose prints its errors. */
static void ignore_error(void *context, const char *file, int line, uint64_t code, const char *format, va_list args)
{
}

bool signature_load_library(struct error *err)
{
    if (jose.settings)
        return true;
    void *library = dlopen("libjose.so.0", RTLD_NOW);
    if (!library || !(jose.new_settings = dlsym(library, "jose_cfg")) ||
        !(jose.set_reporter = dlsym(library, "jose_cfg_set_err_func")) ||
        !(jose.verify = dlsym(library, "jose_jws_ver")) ||
        !(jose.convert_key = dlsym(library, "jose_openssl_jwk_from_EVP_PKEY")))
        return error_set(err, ERROR_UNSUPPORTED, "the oauth2 back end needs libjose: %s", dlerror());
    jose.settings = xcheck(jose.new_settings());
    jose.set_reporter(jose.settings, ignore_error, NULL);
    return true;
}

/* ---- Keys ---- */

/* OpenSSL would otherwise ask on the terminal for the password of an encrypted block. */
static int refuse_password(char *space, int size, int is_writing, void *context)
{
    return -1;
}

static EVP_PKEY *read_public_key(struct bytes text)
{
    BIO *in = xcheck(BIO_new_mem_buf(text.size ? text.data : (const uint8_t *)"", (int)text.size));
    X509 *certificate = PEM_read_bio_X509(in, NULL, refuse_password, NULL);
    (void)BIO_reset(in);
    EVP_PKEY *key = certificate ? X509_get_pubkey(certificate) : PEM_read_bio_PUBKEY(in, NULL, refuse_password, NULL);
    X509_free(certificate);
    BIO_free(in);
    return key;
}

json_t *signing_key_from_pem(struct bytes text, struct error *err)
{
    EVP_PKEY *key = read_public_key(text);
    json_t *converted = NULL;
    if (!key)
        error_format(err, ERROR_SYNTAX, "it holds no public key and no certificate in PEM format");
    else if (EVP_PKEY_is_a(key, "RSA") && EVP_PKEY_get_bits(key) < RSA_BITS_MIN)
        error_format(err, ERROR_SYNTAX, "its RSA key has fewer than %d bits", RSA_BITS_MIN);
    else if (!(converted = jose.convert_key(jose.settings, key)))
        error_format(err, ERROR_SYNTAX, "its key is neither RSA nor ECDSA on P-256, P-384 or P-521");
    EVP_PKEY_free(key);
    ERR_clear_error();
    return converted;
}

static bool has_value(const json_t *key, const char *member, const char *values)
{
    return bytes_has_word(bytes_of(values), ' ', document_bytes(json_object_get(key, member)));
}

/* libjose would take any key that has the member "k" for a shared secret. */
static json_t *copy_public_members(const json_t *key)
{
    static const char *const members[] = {"kty", "alg", "n", "e", "crv", "x", "y"};
    json_t *copy = json_object();
    for (size_t i = 0; i < LENGTH(members); i++) {
        struct bytes value = document_bytes(json_object_get(key, members[i]));
        if (value.size && value.size <= KEY_MEMBER_SIZE_MAX)
            document_set_text(copy, members[i], value);
    }
    return copy;
}

json_t *signing_keys_from_document(const json_t *document, struct error *err)
{
    json_t *keys = json_object(), *key;
    size_t index;
    json_array_foreach (json_object_get(document, "keys"), index, key) {
        struct bytes id = document_bytes(json_object_get(key, "kid"));
        if (has_value(key, "kty", "RSA EC") && (!json_object_get(key, "use") || has_value(key, "use", "sig")))
            json_object_setn_new(keys, (const char *)id.data, id.size, copy_public_members(key));
    }
    if (json_object_size(keys) && json_object_size(keys) <= SIGNING_KEYS_MAX)
        return keys;
    error_format(err, ERROR_UNAVAILABLE, "expected a key set with 1 to %d RSA or ECDSA signing keys, but found %zu",
                 SIGNING_KEYS_MAX, json_object_size(keys));
    json_decref(keys);
    return NULL;
}

/* ---- Signatures ---- */

bool signature_verify(const struct jwt *token, const json_t *key, struct error *err)
{
    struct bytes algorithm = jwt_algorithm(token);
    /* libjose 11 notices only some of the differences from the algorithm that a key names. */
    const json_t *named = json_object_get(key, "alg");
    if (!bytes_has_word(BYTES(SIGNATURE_ALGORITHMS), ' ', algorithm) ||
        (named && !bytes_equal(document_bytes(named), algorithm)) ||
        !has_value(key, "kty", algorithm.data[0] == 'E' ? "EC" : "RSA"))
        return error_set(err, ERROR_DENIED, "the token's algorithm does not fit its key");
    json_t *parts = json_pack("{so so so}", "protected", document_text(token->encoded_header), "payload",
                              document_text(token->encoded_claims), "signature", document_text(token->signature));
    bool is_valid = jose.verify(jose.settings, parts, NULL, key, false);
    json_decref(parts);
    ERR_clear_error();
    return is_valid || error_set(err, ERROR_DENIED, "the token's signature is not valid");
}
