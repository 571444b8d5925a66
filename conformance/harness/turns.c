#include "harness/turns.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* A byte of the file each. Whoever waits for the room holds the door, or a stream of sharers would never let it in. */
enum lock { DOOR, ROOM };

static const char path_variable[] = "CONFORMANCE_TURNS";
static char path[] = "/tmp/conformance-XXXXXX";

void turns_create(void)
{
    int file = mkstemp(path);
    if (file < 0 || setenv(path_variable, path, 1) != 0)
        err(EXIT_FAILURE, "%s", path);
    close(file);
}

void turns_destroy(void)
{
    unlink(path);
}

static void set_lock(int file, enum lock lock, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
    if (fcntl(file, F_SETLKW, &range) != 0)
        err(EXIT_FAILURE, "waiting for a turn");
}

void turns_wait(enum turn turn)
{
    const char *name = getenv(path_variable);
    int file = name ? open(name, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        err(EXIT_FAILURE, "%s", path_variable);
    set_lock(file, DOOR, F_WRLCK);
    set_lock(file, ROOM, turn == TURN_ALONE ? F_WRLCK : F_RDLCK);
    set_lock(file, DOOR, F_UNLCK);
}
