#include "fuzz/fatal_trap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

static jmp_buf *landing;
static bool has_trapped;

int __lsan_is_turned_off(void)
{
    return has_trapped;
}

_Noreturn void __wrap_logger_fatal(const char *format, ...)
{
    if (!landing || getenv("FUZZ_SHOW_HALTS")) {
        va_list arguments;
        va_start(arguments, format);
        vfprintf(stderr, format, arguments);
        va_end(arguments);
        fputs(" (halted)\n", stderr);
    }
    if (!landing)
        abort();
    longjmp(*landing, 1);
}

_Noreturn void __wrap___assert_fail(const char *condition, const char *file, unsigned line, const char *function)
{
    /* C-Raft's sources lie right in its src/, and none of ours do. */
    const char *name = strrchr(file, '/');
    if (!name || name - file < 3 || strncmp(name - 3, "src", 3) != 0)
        landing = NULL;
    __wrap_logger_fatal("%s:%u: %s: the assertion %s failed", file, line, function, condition);
}

bool fatal_trap_run(void (*work)(void *context), void *context)
{
    static jmp_buf here;
    landing = &here;
    if (setjmp(here)) {
        landing = NULL;
        return has_trapped = true;
    }
    work(context);
    landing = NULL;
    return false;
}

void fatal_trap_abandon(struct node *node)
{
    node->broker = NULL;
    loop_init(&node->loop);
    for (size_t worker = 0; worker < DISK_WORKER_COUNT; worker++) {
        list_init(&node->disk->queued[worker]);
        list_init(&node->disk->worked[worker]);
    }
}
