/* dismantling.h: deleting a vhost or an exchange. One command would hold up the loop if there were very many queues or
 * bindings, so most of those go first, a few at a time. A failure on the way leaves the rest, to be deleted again. */
#pragma once

#include "broker/command.h"
#include "queues/request.h"

/* As topology_submit(), for COMMAND_DELETE_VHOST and COMMAND_DELETE_EXCHANGE. */
void dismantling_submit(struct broker *broker, const struct command *command, struct request *request);
void dismantlings_free(struct broker *broker);
