#include "core/tls/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "core/base/logger.h"

struct tls {
    SSL *ssl;
    char *end_reason; /* NULL while input can come. */
    bool established, failed, finished;
};

struct tls *tls_open(const struct tls_context *context, int descriptor)
{
    struct tls *tls = xmalloc(sizeof *tls);
    *tls = (struct tls){.ssl = SSL_new(context->current)};
    if (!tls->ssl || (descriptor >= 0 && SSL_set_fd(tls->ssl, descriptor) != 1))
        logger_fatal("out of memory");
    if (context->server_name)
        SSL_set_tlsext_host_name(tls->ssl, context->server_name);
    if (context->connects)
        SSL_set_connect_state(tls->ssl);
    else
        SSL_set_accept_state(tls->ssl);
    return tls;
}

void tls_free(struct tls *tls)
{
    SSL_free(tls->ssl);
    free(tls->end_reason);
    free(tls);
}

SSL *tls_share(struct tls *tls)
{
    SSL_up_ref(tls->ssl);
    return tls->ssl;
}

static char *describe_end(const struct tls *tls, int error, int system_error)
{
    if (error != SSL_ERROR_SSL)
        return xstrdup(error == SSL_ERROR_SYSCALL && system_error ? strerror(system_error)
                                                                  : "the client closed the TLS connection");
    long verify_result = SSL_get_verify_result(tls->ssl);
    /* A session that was made from a shared key has no certificate, and so keeps the initial result. */
    if (verify_result != X509_V_OK && verify_result != X509_V_ERR_UNSPECIFIED)
        return xformat("%s: %s", tls_take_cause(), X509_verify_cert_error_string(verify_result));
    return xstrdup(tls_take_cause());
}

static enum tls_status status_after(struct tls *tls, int result)
{
    int system_error = errno, error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ)
        return TLS_WANTS_READ;
    if (error == SSL_ERROR_WANT_WRITE)
        return TLS_WANTS_WRITE;
    /* After close_notify alone, the peer may still be reading. */
    tls->failed |= error != SSL_ERROR_ZERO_RETURN || !tls->established;
    if (!tls->end_reason)
        tls->end_reason = describe_end(tls, error, system_error);
    return TLS_ENDED;
}

/* Closing with input unread would reset the connection, and the peer could lose the alert that tells it why. */
static void discard_input(const struct tls *tls, uint8_t *space, size_t room)
{
    recv(tls_descriptor(tls), space, room, 0);
}

enum tls_status tls_handshake(struct tls *tls)
{
    ERR_clear_error();
    int result = SSL_do_handshake(tls->ssl);
    tls->established = result == 1;
    enum tls_status status = tls->established ? TLS_READY : status_after(tls, result);
    uint8_t space[SSL3_RT_MAX_PLAIN_LENGTH];
    if (status == TLS_ENDED)
        discard_input(tls, space, sizeof space);
    return status;
}

enum tls_status tls_read(struct tls *tls, uint8_t *space, size_t room, size_t *size)
{
    *size = 0;
    if (tls->end_reason)
        return TLS_ENDED;
    ERR_clear_error();
    enum tls_status status = TLS_READY;
    while (status == TLS_READY && room - *size >= SSL3_RT_MAX_PLAIN_LENGTH) {
        size_t got;
        if (SSL_read_ex(tls->ssl, space + *size, room - *size, &got))
            *size += got;
        else
            status = status_after(tls, 0);
    }
    if (status != TLS_ENDED)
        return status;
    if (*size) {
        shutdown(SSL_get_fd(tls->ssl), SHUT_RD);
        return TLS_READY;
    }
    discard_input(tls, space, room);
    return TLS_ENDED;
}

enum tls_status tls_write(struct tls *tls, struct bytes output, size_t *sent)
{
    if (tls->failed)
        return TLS_ENDED;
    ERR_clear_error();
    for (size_t taken; output.size; output = bytes_skip(output, taken)) {
        if (!SSL_write_ex(tls->ssl, output.data, output.size, &taken))
            return status_after(tls, 0);
        *sent += taken;
    }
    return TLS_READY;
}

void tls_finish(struct tls *tls)
{
    if (tls->established && !tls->failed && !tls->finished)
        SSL_shutdown(tls->ssl);
    tls->finished = true;
}

int tls_descriptor(const struct tls *tls)
{
    return SSL_get_fd(tls->ssl);
}

bool tls_speaks_first(const struct tls *tls)
{
    return !SSL_is_server(tls->ssl);
}

bool tls_has_sent(const struct tls *tls)
{
    return BIO_number_written(SSL_get_wbio(tls->ssl)) > 0;
}

bool tls_has_received(const struct tls *tls)
{
    return BIO_number_read(SSL_get_rbio(tls->ssl)) > 0;
}

const char *tls_end_reason(const struct tls *tls)
{
    return tls->end_reason;
}

const X509 *tls_peer_certificate(const struct tls *tls)
{
    bool verified = tls->established && SSL_get_verify_result(tls->ssl) == X509_V_OK;
    return verified ? SSL_get0_peer_certificate(tls->ssl) : NULL;
}

const char *tls_version(const struct tls *tls)
{
    static const char *const names[] = {"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"};
    size_t index = (size_t)(SSL_version(tls->ssl) - TLS1_VERSION);
    return index < LENGTH(names) ? names[index] : SSL_get_version(tls->ssl);
}

const char *tls_cipher(const struct tls *tls)
{
    return SSL_CIPHER_standard_name(SSL_get_current_cipher(tls->ssl));
}
