#include "core/net/control_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/common.h"

typedef bool socket_action(int descriptor, const struct sockaddr_un *address);

int control_socket_address(const char *data_directory, struct sockaddr_un *address)
{
    int directory = open(data_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* A socket's path has room for 107 bytes. A directory that lies deeper is reached through its descriptor. */
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t room = sizeof address->sun_path;
    if ((size_t)snprintf(address->sun_path, room, "%s/" CONTROL_SOCKET_NAME, data_directory) >= room)
        snprintf(address->sun_path, room, "/proc/self/fd/%d/" CONTROL_SOCKET_NAME, directory);
    return directory < 0 ? -errno : directory;
}

static int open_socket(const char *data_directory, int flags, socket_action *act)
{
    struct sockaddr_un address;
    int directory = control_socket_address(data_directory, &address);
    if (directory < 0)
        return directory;
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    int result = descriptor >= 0 && act(descriptor, &address) ? descriptor : -errno;
    if (result < 0 && descriptor >= 0)
        close(descriptor);
    close(directory);
    return result;
}

/* Nobody can connect before listen(), so the mode is in place in time. */
static bool listen_at(int descriptor, const struct sockaddr_un *address)
{
    return bind(descriptor, (const struct sockaddr *)address, sizeof *address) == 0 &&
           chmod(address->sun_path, S_IRUSR | S_IWUSR) == 0 && listen(descriptor, SOMAXCONN) == 0;
}

static bool connect_to(int descriptor, const struct sockaddr_un *address)
{
    return connect(descriptor, (const struct sockaddr *)address, sizeof *address) == 0;
}

int control_socket_listen(const char *data_directory)
{
    control_socket_remove(data_directory);
    return open_socket(data_directory, SOCK_NONBLOCK, listen_at);
}

void control_socket_remove(const char *data_directory)
{
    char *path = xformat("%s/" CONTROL_SOCKET_NAME, data_directory);
    unlink(path);
    free(path);
}

int control_socket_connect(const char *data_directory)
{
    return open_socket(data_directory, 0, connect_to);
}
