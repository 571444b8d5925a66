/* transport.h: reading and writing a connected, non-blocking descriptor, with or without TLS.
 * Ownership: the descriptor and `tls` are borrowed. Threading: one thread at a time.
 * Failure: the end of input and a failure of output are permanent. */
#pragma once

#include "core/tls/tls.h"

struct transport {
    int descriptor;
    struct tls *tls;                           /* NULL for plain text. */
    int read_error;                            /* An errno value, or zero. */
    bool read_awaits_write, write_awaits_read; /* TLS has messages of its own, in both directions. */
    bool input_ended, output_failed;
};

/* TLS reads whole records. */
enum { TRANSPORT_ROOM_MIN = 16 * 1024 };

/* These return how many bytes they have moved. The second leaves them undecrypted, for input that nobody wants. */
size_t transport_read(struct transport *transport, uint8_t *space, size_t room);
size_t transport_read_raw(struct transport *transport, uint8_t *space, size_t room);
/* What was not taken must be offered again. The flags are those of send(), and TLS ignores them. */
size_t transport_write(struct transport *transport, struct bytes output, int flags);
const char *transport_end_reason(const struct transport *transport);
