#include "core/tls/revocation.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "core/base/file.h"

static void add_if_issued(STACK_OF(X509_CRL) * lists, X509_CRL *list, const X509_NAME *issuer)
{
    if (X509_NAME_cmp(X509_CRL_get_issuer(list), issuer) != 0 || !sk_X509_CRL_push(lists, list))
        X509_CRL_free(list);
}

/* A file holds any number of lists in PEM, or one in DER. */
static void read_lists(STACK_OF(X509_CRL) * lists, const char *path, const X509_NAME *issuer)
{
    BIO *file = BIO_new_file(path, "rb");
    size_t count = 0;
    for (X509_CRL *list; file && (list = PEM_read_bio_X509_CRL(file, NULL, NULL, NULL)); count++)
        add_if_issued(lists, list, issuer);
    X509_CRL *binary = file && count == 0 && BIO_reset(file) == 0 ? d2i_X509_CRL_bio(file, NULL) : NULL;
    if (binary)
        add_if_issued(lists, binary, issuer);
    BIO_free(file);
}

static STACK_OF(X509_CRL) * find_lists(const X509_STORE_CTX *store, const X509_NAME *issuer)
{
    const SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    /* OpenSSL also comes here, with no connection, while it completes the broker's own chain. */
    if (!ssl)
        return NULL;
    const struct ring *directories = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    ERR_set_mark();
    STACK_OF(X509_CRL) *lists = X509_STORE_CTX_get1_crls(store, issuer);
    if (!lists)
        lists = xcheck(sk_X509_CRL_new_null());
    struct ring paths = RING_OF(char *);
    /* A directory that has become unreadable has no lists, which refuses the client unless that is allowed. */
    RING_EACH (directory, directories, char *)
        file_list(&paths, *directory, NULL, &(struct error){0});
    RING_EACH (path, &paths, char *)
        read_lists(lists, *path, issuer);
    file_list_free(&paths);
    ERR_pop_to_mark();
    return lists;
}

static int allow_unknown_status(int is_valid, X509_STORE_CTX *store)
{
    int cause = X509_STORE_CTX_get_error(store);
    if (is_valid || (cause != X509_V_ERR_UNABLE_TO_GET_CRL && cause != X509_V_ERR_CRL_HAS_EXPIRED))
        return is_valid;
    X509_STORE_CTX_set_error(store, X509_V_OK);
    return true;
}

bool revocation_configure(SSL_CTX *context, const struct tls_options *options, struct error *err)
{
    if (options->revocation == REVOCATION_OFF)
        return true;
    RING_EACH (directory, options->crl_directories, char *)
        if (access(*directory, R_OK) != 0)
            return error_set(err, ERROR_NOT_FOUND, "%s.crl_sources: %s: %s", options->key_prefix, *directory,
                             strerror(errno));
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK |
                                    (options->revocation == REVOCATION_PEER ? 0 : X509_V_FLAG_CRL_CHECK_ALL));
    X509_STORE_set_lookup_crls(store, find_lists);
    SSL_CTX_set_app_data(context, (void *)options->crl_directories);
    if (options->revocation == REVOCATION_BEST_EFFORT)
        SSL_CTX_set_verify(context, SSL_CTX_get_verify_mode(context), allow_unknown_status);
    return true;
}
