/* io_threads.h: threads that read, write and encrypt for busy sockets while the broker is under load.
 *
 * To the loop, a thread is a further pair of socket buffers, which it reaches without a system call. A thread knows
 * nothing of protocols or of closing. It hands a socket back when the load has passed, when the socket has become idle,
 * and when its input ends or its output fails, which the loop then finds out for itself.
 *
 * Ownership: a thread has the socket's transport until it hands it back. Threading: all this is for the loop thread. */
#pragma once

#include "core/net/reactor.h"
#include "core/net/transport.h"

/* The most input that waits in a thread for one socket. */
enum { IO_INPUT_MAX = 128 * 1024 };

struct io_socket;

/* Lives inside the socket. */
struct io_user {
    struct task *readable, *writable; /* Deferred when input has come, and when a short write may go on. */
    /* The io_socket is gone. `input` has been read and not taken, and `unsent` has been taken and not written. */
    void (*returned)(struct io_user *user, const struct transport *transport, struct bytes input, struct bytes unsent);
    uint32_t period, uses; /* How often it has been read or written in the period. */
};

/* They are used while the process takes at least `load` percent of a core. */
struct io_threads *io_threads_open(struct reactor *reactor, size_t count, unsigned load);
/* Hands back every socket. Accepts NULL. */
void io_threads_close(struct io_threads *threads);
/* Notes a read or a write, on any thread. Returns whether the socket is worth handing over. */
bool io_threads_note_use(struct io_threads *threads, struct io_user *user);
size_t io_threads_socket_count(const struct io_threads *threads);

struct io_socket *io_socket_open(struct io_threads *threads, struct io_user *user, const struct transport *transport);
/* These two return how many bytes they have copied. `space` has room for IO_INPUT_MAX. */
size_t io_socket_read(struct io_socket *socket, uint8_t *space);
size_t io_socket_write(struct io_socket *socket, struct bytes output);
/* The user's `returned` follows in a later turn. Its tasks are not deferred meanwhile. */
void io_socket_recall(struct io_socket *socket);
