/* driver.h: all that leveret-perf needs of a protocol.
 * Threading: a session is one connection, used by one thread at a time.
 * Failure: after one, a session can only be closed. */
#pragma once

#include "base/bytes.h"
#include "options.h"

struct session;

/* Called from within poll(). Returning false, with `err` filled, fails that call. */
struct events {
    /* Messages `first` to `first + count - 1`, as numbered by publish(). */
    bool (*confirmed)(struct events *events, uint64_t first, uint64_t count, struct error *err);
    bool (*received)(struct events *events, const struct bytes *bodies, size_t count, struct error *err);
    /* Instead of received(), for --count-only. */
    void (*counted)(struct events *events, uint64_t count);
};

struct driver {
    const char *scheme, *tls_scheme, *port, *tls_port;

    /* Logs in. `options` must outlive the session. Returns NULL on failure. */
    struct session *(*open)(const struct options *options, struct error *err);
    void (*close)(struct session *session);
    /* Succeeds if the stream exists already. */
    bool (*declare)(struct session *session, struct error *err);
    bool (*remove)(struct session *session, struct error *err);

    bool (*start_producing)(struct session *session, struct error *err);
    bool (*start_consuming)(struct session *session, struct error *err);
    /* Queues `count` bodies of the options' size, which lie end to end. They are numbered from `first`. */
    void (*publish)(struct session *session, uint64_t first, const uint8_t *bodies, size_t count);
    /* Sends what it can, and reports what has come. Waits up to `wait_ns` for either. */
    bool (*poll)(struct session *session, struct events *events, uint64_t wait_ns, struct error *err);
    /* Whether some of what was queued is still unsent. */
    bool (*is_congested)(const struct session *session);
};

extern const struct driver stream_driver;
