/* link.h: a connection's bytes, as a protocol sees them. Sockets and tests implement it.
 * Ownership: the link's user calls link_close() exactly once, and the link frees itself after that. */
#pragma once

#include "core/net/address.h"
#include "core/tls/certificate.h"

struct link;

/* Lives inside the protocol's connection. Any of these may call link_close(). */
struct link_user {
    /* Returns how many bytes it consumed. The rest is offered again with what follows; the protocol bounds it. */
    size_t (*receive)(struct link_user *user, struct bytes input);
    /* The link was congested, and has sent all that it had then. */
    void (*drained)(struct link_user *user);
    /* Nothing more will arrive. `reason` is NULL if the link has logged it. */
    void (*ended)(struct link_user *user, const char *reason);
    /* Reports bytes that have been written. May be NULL, and may not close the link. */
    void (*sent)(struct link_user *user, size_t size);
};

struct link_ops {
    void (*flush)(struct link *link);
    void (*set_reading)(struct link *link, bool reading);
    void (*close)(struct link *link);
    /* Sends the output, and then what it can of the file without waiting. Returns how much of the file. May be NULL. */
    size_t (*send_file)(struct link *link, int file, uint64_t position, size_t size);
    /* Sends the output now, if there is enough to be worth it. The flush still follows. May be NULL. */
    void (*send_early)(struct link *link);
    /* The output so far is one message, for a link that has such. May be NULL. */
    void (*end_message)(struct link *link);
};

struct link {
    const struct link_ops *ops;
    struct link_user *user;
    struct buffer output;
    bool flush_due;
    bool full; /* The socket has just refused part of a file. */
    struct address peer, local;
    uint64_t bytes_received, bytes_sent;
    bool is_remote;     /* The client may be on another machine, even if `peer` is a loopback address. */
    bool is_cross_site; /* The client is a web page from another site, which must not log in without a password. */
    bool is_websocket, is_tls;
    const char *tls_version, *tls_cipher; /* NULL until a TLS handshake is over. */
    const X509 *certificate;              /* The peer's, if TLS has verified one. Set before the first input. */
    struct bytes authorization;           /* That header of a WebSocket's request. */
};

/* As in "127.0.0.1:50000 -> 127.0.0.1:5672". */
struct link_name {
    char text[2 * sizeof(struct address_text) + 4];
};

struct link_name link_name(const struct link *link);

enum { LINK_OUTPUT_HIGH = 256 * 1024 };

/* The buffer to add output to. It is written at the end of the turn, or after link_send_early(). */
static inline struct buffer *link_output(struct link *link)
{
    if (!link->flush_due) {
        link->flush_due = true;
        link->ops->flush(link);
    }
    return &link->output;
}

/* Call this between the frames of a long burst, so that the peer can start on it while the rest is produced. */
static inline void link_send_early(struct link *link)
{
    if (link->ops->send_early)
        link->ops->send_early(link);
}

static inline void link_end_message(struct link *link)
{
    if (link->ops->end_message)
        link->ops->end_message(link);
}

/* Whether optional output should pause until `drained` runs. */
static inline bool link_congested(const struct link *link)
{
    return link->output.size >= LINK_OUTPUT_HIGH || link->full;
}

/* Adds `bytes` to the output. The open file holds them too, in the page cache, so that they need not be copied.
 * With -1 there is no such file. */
void link_add_stored(struct link *link, struct bytes bytes, int file, uint64_t position);

static inline void link_set_reading(struct link *link, bool reading)
{
    link->ops->set_reading(link, reading);
}

/* The output so far is still sent, if the peer takes it soon. The user is not called again. */
static inline void link_close(struct link *link)
{
    link->ops->close(link);
}
