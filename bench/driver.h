/* driver.h: all that leveret-perf needs of a protocol.
 * Threading: a session is one connection, used by one thread at a time.
 * Failure: after one, a session can only be closed. */
#pragma once

#include "core/base/bytes.h"
#include "options.h"

enum { ANSWER_SECONDS = 30, BODIES_AT_ONCE = 256 };

/* Each driver defines it for itself. */
struct session;

/* Called from within poll(). Returning false, with `err` filled, fails that call. */
struct events {
    /* Messages `first` to `first + count - 1`, as numbered by publish(). */
    bool (*confirmed)(struct events *events, uint64_t first, uint64_t count, struct error *err);
    /* Counts messages that have come, and returns how many of them are wanted. The others stay unacknowledged. */
    size_t (*claim)(struct events *events, size_t count);
    /* For those that were claimed, except with --count-only. */
    bool (*received)(struct events *events, const struct bytes *bodies, size_t count, struct error *err);
    /* Set by the driver, once a message comes that somebody has had before. */
    bool has_redeliveries;
};

struct driver {
    const char *scheme, *tls_scheme, *port, *tls_port;
    const struct driver *declarer; /* Declares and removes queues in its place. May be NULL. */

    /* Logs in. `options` and `target` must outlive the session. Returns NULL on failure. */
    struct session *(*open)(const struct options *options, const struct target *target, struct error *err);
    void (*close)(struct session *session);
    /* Succeeds if the queue exists already. Both are NULL in a protocol without queues. */
    bool (*declare)(struct session *session, const char *queue, struct error *err);
    bool (*remove)(struct session *session, const char *queue, struct error *err);

    bool (*start_producing)(struct session *session, const char *queue, struct error *err);
    bool (*start_consuming)(struct session *session, const char *queue, struct error *err);
    /* Queues `count` bodies of the options' size, which lie end to end. They are numbered from `first`. */
    void (*publish)(struct session *session, uint64_t first, const uint8_t *bodies, size_t count);
    /* Sends what it can, and reports what has come. Waits up to `wait_ns` for either. */
    bool (*poll)(struct session *session, struct events *events, uint64_t wait_ns, struct error *err);
    /* Whether some of what was queued is still unsent. */
    bool (*is_congested)(const struct session *session);
};

extern const struct driver amqp_driver, amqp10_driver, mqtt_driver, stream_driver;
