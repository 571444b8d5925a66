/* control_socket.h: the Unix socket in a data directory, which only the directory's owner can use.
 * Failure: the functions return a descriptor, or a negative errno. */
#pragma once

#include <sys/un.h>

#define CONTROL_SOCKET_NAME "control.sock"

/* Opens the directory and fills `address`, which is valid until the returned descriptor is closed. */
int control_socket_address(const char *data_directory, struct sockaddr_un *address);
/* The socket is non-blocking. It replaces any left by a crash, so the caller must hold the directory's lock. */
int control_socket_listen(const char *data_directory);
void control_socket_remove(const char *data_directory);
/* The socket is blocking. */
int control_socket_connect(const char *data_directory);
