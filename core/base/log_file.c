#include "core/base/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    char path[PATH_MAX];
    int descriptor;
    uint64_t size_max;
    unsigned kept_count;
} file = {PTHREAD_MUTEX_INITIALIZER, .descriptor = -1};

/* After a failure, the old file stays in use. */
static bool open_path(void)
{
    int descriptor = open(file.path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640);
    if (descriptor < 0)
        return false;
    if (file.descriptor >= 0)
        close(file.descriptor);
    file.descriptor = descriptor;
    return true;
}

static void rotate(void)
{
    for (unsigned number = file.kept_count; number-- > 0;) {
        char *from = number ? xformat("%s.%u", file.path, number - 1) : xstrdup(file.path);
        char *to = xformat("%s.%u", file.path, number);
        rename(from, to);
        free(from);
        free(to);
    }
    if (file.kept_count == 0)
        unlink(file.path);
    open_path();
}

bool log_file_open(const char *path, uint64_t size_max, unsigned kept_count, struct error *err)
{
    snprintf(file.path, sizeof file.path, "%s", path);
    file.size_max = size_max;
    file.kept_count = kept_count;
    return open_path() || error_set(err, ERROR_INTERNAL, "cannot open the log file %s: %s", path, strerror(errno));
}

void log_file_reopen(void)
{
    pthread_mutex_lock(&file.lock);
    if (file.descriptor >= 0)
        open_path();
    pthread_mutex_unlock(&file.lock);
}

void log_file_write(struct bytes line)
{
    pthread_mutex_lock(&file.lock);
    if (write(file.descriptor, line.data, line.size) > 0 && file.size_max &&
        lseek(file.descriptor, 0, SEEK_CUR) >= (off_t)file.size_max)
        rotate();
    pthread_mutex_unlock(&file.lock);
}
