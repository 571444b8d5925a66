#include "harness/case_lock.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* A byte of the file each. A waiter holds the turnstile, so that shared holders cannot starve an exclusive one. */
enum lock { TURNSTILE, BROKER };

static const char path_variable[] = "CONFORMANCE_LOCK";
static char path[] = "/tmp/conformance-XXXXXX";

void case_lock_create(void)
{
    int file = mkstemp(path);
    if (file < 0 || setenv(path_variable, path, 1) != 0)
        err(EXIT_FAILURE, "%s", path);
    close(file);
}

void case_lock_destroy(void)
{
    unlink(path);
}

static void set_lock(int file, enum lock lock, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
    if (fcntl(file, F_SETLKW, &range) != 0)
        err(EXIT_FAILURE, "waiting for the case lock");
}

void case_lock_acquire(enum case_lock_mode mode)
{
    const char *name = getenv(path_variable);
    int file = name ? open(name, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        err(EXIT_FAILURE, "%s", path_variable);
    set_lock(file, TURNSTILE, F_WRLCK);
    set_lock(file, BROKER, mode == CASE_LOCK_EXCLUSIVE ? F_WRLCK : F_RDLCK);
    set_lock(file, TURNSTILE, F_UNLCK);
}
