#include "broker/topology/command.h"

#include <criterion/criterion.h>

/* These bytes are stored, so the test spells them out. */
Test(command, a_binding_keeps_its_stored_form)
{
    struct command command = {.kind = COMMAND_BIND,
                              .vhost = BYTES("/"),
                              .sender = {1, 2, 3},
                              .binding = {BYTES("x"), BYTES("q"), BYTES("k"), BYTES(""), 7}},
                   decoded;
    struct buffer out = {0};
    command_encode(&command, &out);
    cr_assert(bytes_equal(buffer_bytes(&out), BYTES("\11\0\1\2\3\7\0\1/\1x\0\1q\1k\0")));
    struct scanner in = scanner_of(buffer_bytes(&out));
    cr_assert(command_decode(&decoded, &in));
    cr_assert(decoded.binding.queue_id == 7 && bytes_equal(decoded.binding.key, BYTES("k")));
    buffer_free(&out);
}
