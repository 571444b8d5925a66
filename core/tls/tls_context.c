#include "core/tls/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/stat.h>

#include "core/base/buffer.h"
#include "core/tls/revocation.h"

const char *tls_take_cause(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    const char *cause = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return cause ? cause : "unknown cause";
}

static bool refuse(const char *what, const char *which, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "cannot use the TLS %s %s: %s", what, which, tls_take_cause());
}

struct password_request {
    const char *password;
    bool asked;
};

/* Without this, OpenSSL would ask at the terminal. */
static int give_password(char *out, int room, int for_writing, void *argument)
{
    struct password_request *request = argument;
    if (!request)
        return -1;
    request->asked = true;
    if (!request->password || strlen(request->password) > (size_t)room)
        return -1;
    put_bytes((uint8_t *)out, bytes_of(request->password));
    return (int)strlen(request->password);
}

static bool load_identity(SSL_CTX *ssl, const struct tls_options *options, struct error *err)
{
    if (!options->certificate_file)
        return error_set(err, ERROR_INTERNAL, "a TLS listener needs %s.certfile", options->key_prefix);
    SSL_CTX_set_default_passwd_cb(ssl, give_password);
    if (SSL_CTX_use_certificate_chain_file(ssl, options->certificate_file) != 1)
        return refuse("certificate", options->certificate_file, err);
    const char *key_file = options->key_file ? options->key_file : options->certificate_file;
    struct password_request request = {.password = options->password};
    SSL_CTX_set_default_passwd_cb_userdata(ssl, &request);
    bool loaded = SSL_CTX_use_PrivateKey_file(ssl, key_file, SSL_FILETYPE_PEM) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(ssl, NULL);
    if (!loaded && request.asked && ERR_GET_LIB(ERR_peek_error()) != ERR_LIB_X509)
        return error_set(err, ERROR_INTERNAL, "cannot use the TLS key %s: its password is missing or wrong", key_file);
    return (loaded && SSL_CTX_check_private_key(ssl) == 1) || refuse("key", key_file, err);
}

static bool load_authorities(SSL_CTX *ssl, const struct tls_options *options, struct error *err)
{
    const char *file = options->authority_file;
    if (file && SSL_CTX_load_verify_file(ssl, file) != 1)
        return refuse("CA certificates", file, err);
    if (!options->verify_peer)
        return true;
    if (!file)
        return error_set(err, ERROR_INTERNAL, "verify_peer needs %s.cacertfile", options->key_prefix);
    /* Clients choose among their certificates by these names. */
    SSL_CTX_set_client_CA_list(ssl, SSL_load_client_CA_file(file));
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | (options->require_certificate ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                       NULL);
    SSL_CTX_set_verify_depth(ssl, options->depth);
    return revocation_configure(ssl, options, err);
}

/* OpenSSL keeps two lists, and skips in each the names that it does not know. Returns the versions with a cipher. */
static unsigned choose_ciphers(SSL_CTX *ssl, const char *ciphers)
{
    struct buffer modern = {0}, older = {0};
    for (struct bytes rest = bytes_of(ciphers); rest.size;) {
        char *name = (char *)bytes_copy(bytes_take_word(&rest, ':')).data;
        bool standard = bytes_start_with(bytes_of(name), BYTES("TLS_"));
        struct buffer *list = standard && !strstr(name, "_WITH_") ? &modern : &older;
        const char *known = standard && list == &older ? OPENSSL_cipher_name(name) : name;
        /* "(NONE)" means an unknown name, and is a syntax error that would void the whole list. */
        if (strcmp(known, "(NONE)") != 0)
            buffer_format(list, "%s%s", list->size ? ":" : "", known);
        free(name);
    }
    buffer_add_u8(&modern, 0);
    buffer_add_u8(&older, 0);
    unsigned versions = 0;
    if (modern.size > 1 && SSL_CTX_set_ciphersuites(ssl, (const char *)modern.data) == 1)
        versions |= 1U << TLS_1_3;
    if (older.size > 1 && SSL_CTX_set_cipher_list(ssl, (const char *)older.data) == 1)
        versions |= ~(1U << TLS_1_3);
    buffer_free(&modern);
    buffer_free(&older);
    ERR_clear_error();
    return versions;
}

static bool choose_versions(SSL_CTX *ssl, const struct tls_options *options, struct error *err)
{
    static const uint64_t bans[] = {SSL_OP_NO_TLSv1, SSL_OP_NO_TLSv1_1, SSL_OP_NO_TLSv1_2, SSL_OP_NO_TLSv1_3};
    unsigned versions = options->versions ? options->versions : 1U << TLS_1_2 | 1U << TLS_1_3;
    if (options->ciphers)
        versions &= choose_ciphers(ssl, options->ciphers);
    if (!versions)
        return error_set(err, ERROR_INTERNAL, "%s.ciphers has no known cipher for the TLS versions",
                         options->key_prefix);
    SSL_CTX_set_min_proto_version(ssl, TLS1_VERSION);
    for (size_t i = 0; i < LENGTH(bans); i++)
        if (!(versions & 1U << i))
            SSL_CTX_set_options(ssl, bans[i]);
    return true;
}

static void set_behaviour(SSL_CTX *ssl, const struct tls_options *options)
{
    /* No session is resumed, so every client is checked against the certificates of the last reload. */
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 0);
    /* Many clients hang up without close_notify. The protocols above frame their data, and so notice truncation. */
    SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                 SSL_OP_IGNORE_UNEXPECTED_EOF);
    if (options->honor_cipher_order)
        SSL_CTX_set_options(ssl, SSL_OP_CIPHER_SERVER_PREFERENCE);
    tls_context_set_modes(ssl);
    SSL_CTX_set_dh_auto(ssl, 1);
}

bool tls_context_reload(struct tls_context *context, struct error *err)
{
    const struct tls_options *options = context->options;
    ERR_clear_error();
    SSL_CTX *ssl = SSL_CTX_new(TLS_server_method());
    if (!ssl)
        return refuse("library", "OpenSSL", err);
    set_behaviour(ssl, options);
    if (!choose_versions(ssl, options, err) || !load_identity(ssl, options, err) ||
        !load_authorities(ssl, options, err)) {
        SSL_CTX_free(ssl);
        return false;
    }
    SSL_CTX_free(context->current);
    context->current = ssl;
    return true;
}

void tls_context_set_modes(SSL_CTX *context)
{
    SSL_CTX_set_mode(context,
                     SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    /* tls_read() relies on all that it has not returned being still in the kernel, where the loop sees it. */
    SSL_CTX_set_read_ahead(context, 0);
}

bool tls_context_open(struct tls_context *context, const struct tls_options *options, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    *context = (struct tls_context){.options = options};
    return tls_context_reload(context, err);
}

/* Reading the system's authorities takes tens of milliseconds, so it is done once. */
static X509_STORE *system_authorities(void)
{
    static X509_STORE *store;
    if (!store && (store = X509_STORE_new()))
        X509_STORE_set_default_paths(store);
    return store;
}

/* A URI names the file, and opening a pipe or a device could block the loop for good. */
static bool check_regular(const char *path, struct error *err)
{
    struct stat status;
    return !path || (stat(path, &status) == 0 && S_ISREG(status.st_mode)) ||
           error_set(err, ERROR_NOT_FOUND, "%s is missing, or is not a regular file", path);
}

bool tls_context_open_client(struct tls_context *context, const struct tls_options *options, const char *host,
                             struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    ERR_clear_error();
    SSL_CTX *ssl = SSL_CTX_new(TLS_client_method());
    *context = (struct tls_context){.options = options, .current = ssl, .connects = true};
    if (!ssl)
        return refuse("library", "OpenSSL", err);
    set_behaviour(ssl, options);
    if (!check_regular(options->certificate_file, err) || !check_regular(options->key_file, err) ||
        !check_regular(options->authority_file, err) || !choose_versions(ssl, options, err) ||
        (options->certificate_file && !load_identity(ssl, options, err)))
        return false;
    X509_VERIFY_PARAM *rules = SSL_CTX_get0_param(ssl);
    if (!X509_VERIFY_PARAM_set1_ip_asc(rules, host)) {
        context->server_name = host;
        if (!X509_VERIFY_PARAM_set1_host(rules, host, 0))
            return refuse("host name", host, err);
    }
    SSL_CTX_set_verify(ssl, options->verify_peer ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (!options->authority_file)
        SSL_CTX_set1_cert_store(ssl, system_authorities());
    return !options->authority_file || SSL_CTX_load_verify_file(ssl, options->authority_file) == 1 ||
           refuse("CA certificates", options->authority_file, err);
}

int64_t tls_context_days_left(const struct tls_context *context)
{
    int days = 0, seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(SSL_CTX_get0_certificate(context->current)));
    return days - (seconds < 0);
}

void tls_context_close(struct tls_context *context)
{
    SSL_CTX_free(context->current);
    context->current = NULL;
}
