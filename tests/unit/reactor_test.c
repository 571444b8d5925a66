#include "net/reactor.h"

#include <criterion/criterion.h>
#include <event2/event_struct.h>

#include "support/captured_log.h"

Test(reactor, a_warning_of_libevent_is_a_line_of_the_log)
{
    struct reactor reactor;
    struct event without_base = {0};
    reactor_open(&reactor);
    captured_log_begin();
    cr_assert_eq(event_add(&without_base, NULL), -1);
    assert_contains(captured_log_end(), "[warning] libevent: event_add");
    reactor_close(&reactor);
}
