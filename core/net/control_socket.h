/* control_socket.h: the Unix socket in a data directory, which only the directory's owner can use.
 * Failure: both functions return a descriptor, or a negative errno. */
#pragma once

#define CONTROL_SOCKET_NAME "control.sock"

/* Non-blocking. It replaces one that a crash left, so the caller must hold the directory's lock. */
int control_socket_listen(const char *data_directory);
void control_socket_remove(const char *data_directory);
/* Blocking. */
int control_socket_connect(const char *data_directory);
