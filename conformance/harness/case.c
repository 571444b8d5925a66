#include "harness/case.h"

#include <stdlib.h>

#include "harness/case_lock.h"
#include "support/native.h"

void check_abandon(const char *report)
{
    cr_assert_fail("%s", report);
    abort();
}

void case_begin(void)
{
    case_lock_acquire(CASE_LOCK_SHARED);
    check_start_watchdog();
}

void case_begin_alone(void)
{
    case_lock_acquire(CASE_LOCK_EXCLUSIVE);
    check_start_watchdog();
}

void case_end(void)
{
    connection_release_all();
    native_release_all();
    control_undo_all();
    topology_delete_all();
    connection_release_all();
    scratch_release();
}
