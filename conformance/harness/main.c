#include <criterion/criterion.h>
#include <criterion/options.h>

#include "harness/case_lock.h"

/* Cases spend their time waiting for the broker, so Criterion's one job per core is too few. --jobs overrides this. */
enum { DEFAULT_JOBS = 12 };

int main(int argc, char *argv[])
{
    struct criterion_test_set *cases = criterion_initialize();
    bool passed = true;

    criterion_options.jobs = DEFAULT_JOBS;
    if (criterion_handle_args(argc, argv, true)) {
        case_lock_create();
        passed = criterion_run_all_tests(cases);
        case_lock_destroy();
    }
    criterion_finalize(cases);
    return passed ? 0 : 1;
}
