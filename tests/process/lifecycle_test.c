/* How the program starts, refuses to start, and stops. */
#include <criterion/criterion.h>
#include <signal.h>

#include "process/peer.h"
#include "support/captured_log.h"

static struct program program;

static void set_up(void)
{
    program_init(&program);
}

static void tear_down(void)
{
    program_free(&program);
}

TestSuite(lifecycle, .init = set_up, .fini = tear_down);

Test(lifecycle, a_second_broker_on_the_same_data_directory_is_refused)
{
    program_start(&program);
    struct program second;
    program_init(&second);
    second.data_directory = program.data_directory;
    assert_contains(program_start_refused(&second), "data directory %s is in use", program.data_directory);
    program_free(&second);

    struct peer peer;
    peer_open(&peer, &program);
    peer_round_trip(&peer, "q", QUEUE_QUORUM);
    peer_drop(&peer);
}

Test(lifecycle, a_bad_value_stops_the_start_and_names_file_line_and_key)
{
    unsigned line = program_configure(&program, "heartbeat = often");
    assert_contains(program_start_refused(&program), "%s:%u: heartbeat: expected an integer",
                    program_path(&program, "leveret.conf"), line);
}

Test(lifecycle, a_port_in_use_stops_the_start)
{
    program_start(&program);
    int port = program_port(&program, "TCP");
    struct program second;
    program_init(&second);
    program_configure(&second, "listeners.tcp.1 = 127.0.0.1:%d", port);
    assert_contains(program_start_refused(&second), "127.0.0.1:%d", port);
    program_free(&second);
}

Test(lifecycle, sigterm_closes_connections_with_320_and_exits_cleanly)
{
    static const char *const names[QUEUE_TYPE_COUNT] = {"classic", "quorum", "stream"};
    struct peer peers[QUEUE_TYPE_COUNT];
    program_start(&program);
    for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++) {
        peer_open(&peers[type], &program);
        peer_round_trip(&peers[type], names[type], type);
    }
    program_signal(&program, SIGTERM);
    for (size_t i = 0; i < LENGTH(peers); i++)
        cr_assert_eq(peer_await_close(&peers[i]), AMQP_CONNECTION_FORCED);
    program_await_exit(&program);
}

Test(lifecycle, a_client_that_never_answers_does_not_hold_up_the_stop)
{
    struct peer peer;
    program_start(&program);
    peer_open(&peer, &program);
    program_signal(&program, SIGINT);
    program_await_exit(&program);
    peer_drop(&peer);
}

Test(lifecycle, sighup_without_tls_changes_nothing)
{
    program_start(&program);
    program_signal(&program, SIGHUP);
    program_await_log(&program, "no TLS certificates to reload");
}
