/* client_events.h: the events of logins, connections, channels and consumers. They go only to the event exchange, and
 * these functions do nothing while that is off. */
#pragma once

#include "broker/session/receiver.h"

/* `user` is the name that was tried. */
void client_event_login(const struct connection *connection, struct bytes user, const struct error *err);
void client_event_connection(const struct connection *connection, bool created);
void client_event_channel(const struct session *session, bool created);
void client_event_consumer(const struct session_consumer *consumer, bool created);
