/* systemd.h: tells systemd how the service is doing, if $NOTIFY_SOCKET says that it wants to know. */
#pragma once

/* `state` is such as "READY=1". A failure is logged. */
void systemd_notify(const char *state);
