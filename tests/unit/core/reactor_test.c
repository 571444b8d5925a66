#include "core/net/reactor.h"

#include <criterion/criterion.h>
#include <event2/event_struct.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "core/net/io_threads.h"
#include "core/net/socket.h"
#include "core/tls/tls_secret.h"
#include "support/captured_log.h"

static struct reactor reactor;

Test(reactor, a_warning_of_libevent_is_a_line_of_the_log)
{
    struct event without_base = {0};
    reactor_open(&reactor);
    captured_log_begin();
    cr_assert_eq(event_add(&without_base, NULL), -1);
    assert_contains(captured_log_end(), "[warning] libevent: event_add");
    reactor_close(&reactor);
}

struct counted_task {
    struct task task;
    unsigned slices;
};

static unsigned all_slices;

static void run_slice(struct task *task)
{
    CONTAINER_OF(task, struct counted_task, task)->slices++;
    all_slices++;
    loop_yield(&reactor.loop, task);
}

Test(reactor, many_long_jobs_share_the_turns_equally)
{
    static struct counted_task jobs[3 * LOOP_RESUMED_MAX];
    reactor_open(&reactor);
    for (size_t i = 0; i < LENGTH(jobs); i++) {
        jobs[i].task.run = run_slice;
        loop_yield(&reactor.loop, &jobs[i].task);
    }
    for (unsigned turn = 1; turn <= 6; turn++) {
        reactor_turn(&reactor);
        cr_assert_eq(all_slices, turn * LOOP_RESUMED_MAX);
    }
    for (size_t i = 0; i < LENGTH(jobs); i++)
        cr_assert_eq(jobs[i].slices, 2);
    reactor_close(&reactor);
}

/* ---- Sockets ---- */

struct end {
    struct link_user user;
    struct link *link;
    bool is_slow; /* Each read of it uses up a slice. */
    size_t received;
};

static struct tls_secret secret;
static unsigned slow_reads;

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct end *end = CONTAINER_OF(user, struct end, user);
    end->received += input.size;
    slow_reads += end->is_slow;
    if (end->is_slow)
        usleep(REACTOR_SLICE);
    return input.size;
}

static void on_ended(struct link_user *user, const char *reason)
{
}

static void open_pair(struct end pair[2], bool between_nodes)
{
    int descriptors[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, descriptors), 0);
    for (int i = 0; i < 2; i++) {
        const struct tls_context *tls = i ? &secret.accepting : &secret.connecting;
        pair[i] = (struct end){.user = {.receive = on_receive, .ended = on_ended},
                               .link = socket_open(&reactor, descriptors[i], between_nodes ? tls : NULL)};
        pair[i].link->user = &pair[i].user;
    }
}

/* Returns once the byte has been written, which needs the handshake. */
static void send_byte(struct end *end)
{
    buffer_add_u8(link_output(end->link), 'x');
    for (loop_run(&reactor.loop); end->link->output.size;)
        reactor_turn(&reactor);
}

static void set_up(void)
{
    char path[] = "/tmp/leveret-secret-XXXXXX";
    int file = mkstemp(path);
    struct error err;
    cr_assert(write(file, path, sizeof path) > 0 && close(file) == 0 &&
              tls_secret_open(&secret, (struct secret_source){.name = path}, &err));
    unlink(path);
    signal(SIGPIPE, SIG_IGN);
    reactor_open(&reactor);
}

static void tear_down(void)
{
    tls_secret_close(&secret);
    socket_abandon_all(&reactor);
    reactor_close(&reactor);
    cr_assert_eq(reactor.socket_count, 0);
}

TestSuite(sockets, .init = set_up, .fini = tear_down);

Test(sockets, busy_clients_share_the_turns_and_do_not_delay_a_link_between_nodes)
{
    enum { CLIENTS = 12 };
    static struct end clients[CLIENTS][2], nodes[2];
    open_pair(nodes, true);
    send_byte(&nodes[1]);
    for (size_t i = 0; i < CLIENTS; i++) {
        open_pair(clients[i], false);
        clients[i][1].is_slow = true;
        buffer_add_u8(link_output(clients[i][0].link), 'x');
    }
    for (size_t sent = 1; slow_reads < CLIENTS; sent++) {
        send_byte(&nodes[0]);
        unsigned before = slow_reads;
        reactor_turn(&reactor);
        cr_assert_leq(slow_reads - before, 2, "one socket that is ready, and one that was postponed");
        cr_assert_eq(nodes[1].received, sent);
    }
}

Test(sockets, a_socket_that_is_not_read_goes_to_no_thread_that_would_read_ahead)
{
    static struct end pair[2];
    reactor.io_threads = io_threads_open(&reactor, 1, 0);
    open_pair(pair, false);
    link_set_reading(pair[0].link, false);
    link_set_reading(pair[1].link, false);
    send_byte(&pair[0]);
    cr_assert_eq(io_threads_socket_count(reactor.io_threads), 0);
    link_set_reading(pair[0].link, true);
    send_byte(&pair[0]);
    cr_assert_eq(io_threads_socket_count(reactor.io_threads), 1);
}

static pthread_t loop_thread;
static _Atomic unsigned steps_on_loop, steps_elsewhere;

static void note_step(const SSL *ssl, int where, int result)
{
    if (where & SSL_CB_LOOP)
        ++*(pthread_equal(pthread_self(), loop_thread) ? &steps_on_loop : &steps_elsewhere);
}

Test(sockets, handshakes_run_off_the_loop_however_many_come_at_once)
{
    static struct end pairs[100][2];
    loop_thread = pthread_self();
    SSL_CTX_set_info_callback(secret.accepting.current, note_step);
    SSL_CTX_set_info_callback(secret.connecting.current, note_step);
    for (size_t i = 0; i < LENGTH(pairs); i++) {
        open_pair(pairs[i], true);
        buffer_add_u8(link_output(pairs[i][0].link), 'x');
    }
    for (size_t i = 0; i < LENGTH(pairs); i++)
        while (!pairs[i][1].received)
            reactor_turn(&reactor);
    cr_assert(steps_on_loop == 0 && steps_elsewhere > 0);
}

Test(sockets, a_link_may_be_closed_at_any_step_of_its_handshake)
{
    static struct end pairs[100][2];
    for (size_t i = 0; i < LENGTH(pairs); i++)
        open_pair(pairs[i], true);
    captured_log_begin();
    for (size_t i = 0; i < LENGTH(pairs); i++) {
        link_close(pairs[i][0].link);
        link_close(pairs[i][1].link);
        reactor_turn(&reactor);
    }
    while (reactor.socket_count > 0)
        reactor_turn(&reactor);
    captured_log_end();
}
