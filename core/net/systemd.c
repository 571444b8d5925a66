#include "core/net/systemd.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/base/logger.h"

void systemd_notify(const char *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("NOTIFY_SOCKET");
    size_t size = path ? strlen(path) : 0;
    if (size == 0 || size > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, size);
    /* A leading "@" stands for a name in the abstract namespace. */
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0 || sendto(descriptor, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
                                 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) < 0)
        logger_warning("cannot tell the service manager at %s of %s: %s", path, state, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
}
