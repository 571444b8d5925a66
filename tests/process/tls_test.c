/* TLS listeners: whom they let in, under which name, and how their certificates are renewed. */
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#include <criterion/criterion.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "process/issuer.h"
#include "process/peer.h"
#include "support/captured_log.h"

#define TLS_LISTENER "TLS (SSL)"

struct visit {
    const char *trusts;      /* "ca" if NULL. */
    const char *certificate; /* None if NULL. */
    bool external, only_tls_1_2;
};

static struct program program;

static const char *pem(const char *name)
{
    return issuer_path(&program, name, "pem");
}

static void set_up(void)
{
    program_init(&program);
    issuer_make(&program, (struct issue){"ca", .is_authority = true});
    issuer_make(&program, (struct issue){"other-ca", .is_authority = true});
    issuer_make(&program, (struct issue){"server", .issuer = "ca"});
    issuer_make(&program, (struct issue){"guest", .issuer = "ca"});
    program_configure(&program, "listeners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = %s\nssl_options.keyfile = %s",
                      pem("server"), issuer_path(&program, "server", "key"));
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(tls, .init = set_up, .fini = tear_down);

static bool try_open(struct peer *peer, struct visit visit)
{
    peer->state = amqp_new_connection();
    amqp_socket_t *socket = amqp_ssl_socket_new(peer->state);
    amqp_ssl_socket_set_verify_hostname(socket, false);
    cr_assert_eq(amqp_ssl_socket_set_cacert(socket, pem(visit.trusts ? visit.trusts : "ca")), AMQP_STATUS_OK);
    if (visit.certificate) {
        const char *key = issuer_path(&program, visit.certificate, "key");
        cr_assert_eq(amqp_ssl_socket_set_key(socket, pem(visit.certificate), key), AMQP_STATUS_OK);
    }
    if (visit.only_tls_1_2)
        SSL_CTX_set_max_proto_version(amqp_ssl_socket_get_context(socket), TLS1_2_VERSION);
    return peer_try_login(peer, socket, program_port(&program, TLS_LISTENER),
                          visit.external ? AMQP_SASL_METHOD_EXTERNAL : AMQP_SASL_METHOD_PLAIN);
}

static bool gets_in(struct visit visit)
{
    struct peer peer;
    if (!try_open(&peer, visit))
        return false;
    peer_drop(&peer);
    return true;
}

static void verify_peers(void)
{
    program_configure(&program, "ssl_options.verify = verify_peer\nssl_options.cacertfile = %s", pem("ca"));
    program_configure(&program, "auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL");
}

Test(tls, messages_pass_in_both_versions_and_a_stop_is_announced)
{
    struct peer modern, older;
    program_start(&program);
    cr_assert(try_open(&modern, (struct visit){0}) && try_open(&older, (struct visit){.only_tls_1_2 = true}));
    peer_round_trip(&modern, "a", QUEUE_CLASSIC);
    peer_round_trip(&older, "b", QUEUE_STREAM);
    program_signal(&program, SIGTERM);
    cr_assert_eq(peer_await_close(&modern), AMQP_CONNECTION_FORCED);
    cr_assert_eq(peer_await_close(&older), AMQP_CONNECTION_FORCED);
    program_await_exit(&program);
}

Test(tls, a_version_that_is_not_listed_is_refused)
{
    program_configure(&program, "ssl_options.versions.1 = tlsv1.3");
    program_start(&program);
    cr_assert_not(gets_in((struct visit){.only_tls_1_2 = true}));
    cr_assert(gets_in((struct visit){0}));
}

Test(tls, a_cipher_that_openssl_lacks_takes_no_other_with_it)
{
    program_configure(&program, "ssl_options.ciphers.1 = TLS_ECDH_ECDSA_WITH_AES_256_GCM_SHA384\n"
                                "ssl_options.ciphers.2 = TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384\n"
                                "ssl_options.ciphers.3 = TLS_AES_256_GCM_SHA384");
    program_start(&program);
    cr_assert(gets_in((struct visit){.only_tls_1_2 = true}));
    cr_assert(gets_in((struct visit){0}));
}

Test(tls, plain_text_is_not_served_on_its_port)
{
    program_start(&program);
    struct peer peer = {amqp_new_connection()};
    cr_assert_not(peer_try_login(&peer, amqp_tcp_socket_new(peer.state), program_port(&program, TLS_LISTENER),
                                 AMQP_SASL_METHOD_PLAIN));
    program_await_log(&program, "TLS handshake with 127.0.0.1:");
}

Test(tls, a_stalled_handshake_is_ended_and_keeps_nobody_waiting)
{
    program_configure(&program, "handshake_timeout = 3000");
    program_start(&program);
    struct peer stalled = {amqp_new_connection()};
    amqp_socket_t *socket = amqp_tcp_socket_new(stalled.state);
    cr_assert_eq(amqp_socket_open(socket, "127.0.0.1", program_port(&program, TLS_LISTENER)), AMQP_STATUS_OK);
    cr_assert_eq(write(amqp_socket_get_sockfd(socket), "\x16\3\1", 3), 3);
    cr_assert(gets_in((struct visit){0}));
    for (char byte; read(amqp_socket_get_sockfd(socket), &byte, 1) != 0;)
        cr_assert_eq(poll(&(struct pollfd){amqp_socket_get_sockfd(socket), POLLIN, 0}, 1, -1), 1);
    peer_drop(&stalled);
}

Test(tls, files_that_cannot_be_used_stop_the_start)
{
    const char *key = issuer_path(&program, "server", "key");
    issuer_make(&program, (struct issue){"server", .issuer = "ca", .password = "secret"});
    assert_contains(program_start_refused(&program), "%s: its password is missing or wrong", key);
    program_configure(&program, "ssl_options.password = secret");
    program_start(&program);
    program_stop(&program);

    program_configure(&program, "ssl_options.verify = verify_peer");
    assert_contains(program_start_refused(&program), "verify_peer needs ssl_options.cacertfile");
    program_configure(&program, "ssl_options.certfile = %s", pem("guest"));
    assert_contains(program_start_refused(&program), "cannot use the TLS key %s", key);
    unlink(pem("guest"));
    assert_contains(program_start_refused(&program), "%s: No such file or directory", pem("guest"));
}

Test(tls, verify_peer_takes_only_certificates_of_the_authority)
{
    issuer_make(&program, (struct issue){"stranger", .issuer = "other-ca"});
    verify_peers();
    program_start(&program);
    cr_assert(gets_in((struct visit){.certificate = "guest"}));
    cr_assert_not(gets_in((struct visit){.certificate = "stranger"}));
    cr_assert_not(gets_in((struct visit){0}));
    program_stop(&program);

    program_configure(&program, "ssl_options.fail_if_no_peer_cert = false");
    program_start(&program);
    cr_assert(gets_in((struct visit){0}));
    cr_assert_not(gets_in((struct visit){.external = true}));
    cr_assert_not(gets_in((struct visit){.certificate = "stranger"}));
}

Test(tls, depth_bounds_the_intermediate_certificates)
{
    issuer_make(&program, (struct issue){"upper", .issuer = "ca", .is_authority = true});
    issuer_make(&program, (struct issue){"lower", .issuer = "upper", .is_authority = true});
    issuer_make(&program, (struct issue){"near", .issuer = "upper"});
    issuer_make(&program, (struct issue){"far", .issuer = "lower"});
    verify_peers();
    program_configure(&program, "ssl_options.depth = 1");
    program_start(&program);
    cr_assert(gets_in((struct visit){.certificate = "near"}));
    cr_assert_not(gets_in((struct visit){.certificate = "far"}));
}

static void check_external_login(const char *login_from, const char *user)
{
    issuer_make(&program, (struct issue){"app", .issuer = "ca"});
    verify_peers();
    program_configure(&program, "ssl_cert_login_from = %s\ndefault_user = %s", login_from, user);
    program_start(&program);
    cr_assert(gets_in((struct visit){.certificate = "app", .external = true}));
    cr_assert_not(gets_in((struct visit){.certificate = "guest", .external = true}));
}

Test(tls, external_logs_in_by_distinguished_name)
{
    check_external_login("distinguished_name", "CN=app,O=Example");
}

Test(tls, external_logs_in_by_common_name)
{
    check_external_login("common_name", "app");
}

Test(tls, external_logs_in_by_alternative_name)
{
    check_external_login("subject_alternative_name", "app.example");
}

Test(tls, external_needs_a_certificate_that_was_verified)
{
    verify_peers();
    program_configure(&program, "ssl_cert_login_from = common_name\nssl_options.verify = verify_none");
    program_start(&program);
    cr_assert_not(gets_in((struct visit){.certificate = "guest", .external = true}));
}

Test(tls, sighup_renews_the_certificates_unless_they_are_bad)
{
    struct peer early;
    program_start(&program);
    cr_assert(try_open(&early, (struct visit){0}));

    cr_assert_eq(truncate(pem("server"), 100), 0);
    program_signal(&program, SIGHUP);
    assert_contains(program_await_log(&program, "the old TLS certificates stay in use"), "%s", pem("server"));
    cr_assert(gets_in((struct visit){0}));

    issuer_make(&program, (struct issue){"server", .issuer = "other-ca"});
    program_signal(&program, SIGHUP);
    program_await_log(&program, "reloaded the TLS certificates");
    cr_assert(gets_in((struct visit){.trusts = "other-ca"}));
    cr_assert_not(gets_in((struct visit){0}));
    peer_round_trip(&early, "q", QUEUE_CLASSIC);
    peer_drop(&early);
}
