/* retained_search.h: fetches the retained messages of new subscriptions from the vhost's store, a part at a time, and
 * gives them to the deliverer. No queue holds them, so a session that is resumed before it has acknowledged them gets
 * them all again. */
#pragma once

#include "protocols/mqtt/deliverer.h"

/* Does nothing unless the session has a subscription of that name. */
void mqtt_retained_add(struct mqtt_connection *connection, struct bytes name);
/* Asks for the next part, if the last has been sent. */
void mqtt_retained_continue(struct mqtt_deliverer *deliverer);
/* Call it after deliveries have been sent or acknowledged. */
void mqtt_retained_note_progress(struct mqtt_deliverer *deliverer);
void mqtt_retained_stop(struct mqtt_deliverer *deliverer);
