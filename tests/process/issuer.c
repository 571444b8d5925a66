#include "process/issuer.h"

#include <criterion/criterion.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum { DAY = 24 * 60 * 60 };

const char *issuer_path(const struct program *program, const char *name, const char *extension)
{
    char file[64];
    snprintf(file, sizeof file, "%s.%s", name, extension);
    return program_path(program, file);
}

static BIO *open_file(const struct program *program, const char *name, const char *extension, const char *mode)
{
    BIO *file = BIO_new_file(issuer_path(program, name, extension), mode);
    cr_assert_not_null(file);
    return file;
}

static void add_name(X509 *certificate, const char *field, const char *value)
{
    cr_assert(X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                         (const unsigned char *)value, -1, -1, 0));
}

static void add_extension(X509 *certificate, int kind, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);
    cr_assert(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static X509 *draft(struct issue issue, EVP_PKEY *key)
{
    static long serial;
    X509 *certificate = X509_new();
    X509_set_version(certificate, X509_VERSION_3);
    ASN1_INTEGER_set(X509_get_serialNumber(certificate), ++serial);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY);
    X509_gmtime_adj(X509_getm_notAfter(certificate), DAY);
    X509_set_pubkey(certificate, key);
    add_name(certificate, "O", "Example");
    add_name(certificate, "CN", issue.name);
    char alternative[64];
    snprintf(alternative, sizeof alternative, "DNS:%s.example", issue.name);
    add_extension(certificate, NID_subject_alt_name, alternative);
    add_extension(certificate, NID_basic_constraints, issue.is_authority ? "critical,CA:TRUE" : "CA:FALSE");
    return certificate;
}

static void sign(X509 *certificate, const X509 *issuer, EVP_PKEY *key, BIO *out)
{
    cr_assert(issuer && key && X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
    cr_assert(X509_sign(certificate, key, EVP_sha256()) && PEM_write_bio_X509(out, certificate));
}

static void sign_by(const struct program *program, const char *name, X509 *certificate, BIO *out)
{
    BIO *chain = open_file(program, name, "pem", "r"), *key_file = open_file(program, name, "key", "r");
    EVP_PKEY *key = PEM_read_bio_PrivateKey(key_file, NULL, NULL, NULL);
    X509 *above = PEM_read_bio_X509(chain, NULL, NULL, NULL);
    sign(certificate, above, key, out);
    for (; above; above = PEM_read_bio_X509(chain, NULL, NULL, NULL)) {
        PEM_write_bio_X509(out, above);
        X509_free(above);
    }
    EVP_PKEY_free(key);
    BIO_free(key_file);
    BIO_free(chain);
}

void issuer_make(const struct program *program, struct issue issue)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = draft(issue, key);
    BIO *out = open_file(program, issue.name, "pem", "w"), *key_out = open_file(program, issue.name, "key", "w");
    if (issue.issuer)
        sign_by(program, issue.issuer, certificate, out);
    else
        sign(certificate, certificate, key, out);
    const EVP_CIPHER *cipher = issue.password ? EVP_aes_256_cbc() : NULL;
    cr_assert(PEM_write_bio_PrivateKey(key_out, key, cipher, NULL, 0, NULL, (void *)issue.password));
    BIO_free(key_out);
    BIO_free(out);
    X509_free(certificate);
    EVP_PKEY_free(key);
}
