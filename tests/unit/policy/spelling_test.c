#include "policy/spelling.h"

#include "support/captured_log.h"
#include "support/literals.h"

Test(spelling, a_slip_is_traced_to_its_argument)
{
    static const char *const slips[][2] = {
        {"x-mesage-ttl", "x-message-ttl"},
        {"x_dead_letter_exchange", "x-dead-letter-exchange"},
        {"max-length", "x-max-length"},
        {"X-Queue-Type", "x-queue-type"},
        {"x-max-length-byte", "x-max-length-bytes"},
    };
    for (size_t i = 0; i < LENGTH(slips); i++)
        cr_assert_str_eq(spelling_nearest_argument(bytes_of(slips[i][0])), slips[i][1]);
    static const char *const others[] = {"x-max-length", "x-max-segment-size-bytes", "x-ha-policy", "owner", ""};
    for (size_t i = 0; i < LENGTH(others); i++)
        cr_assert_null(spelling_nearest_argument(bytes_of(others[i])), "%s", others[i]);
}

Test(spelling, each_slip_is_logged_once)
{
    captured_log_begin();
    spelling_check_arguments(TABLE(ENTRY("x-expire", field_int(1))), "first");
    spelling_check_arguments(TABLE(ENTRY("x-expire", field_int(1))), "second");
    const char *log = captured_log_end();
    assert_contains(log, "first has the unknown argument 'x-expire', which has no effect; did you mean 'x-expires'?");
    cr_assert_null(strstr(log, "second"));
}
