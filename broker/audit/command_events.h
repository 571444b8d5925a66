/* command_events.h: the events that a change of the topology causes, with RabbitMQ's routing keys and headers. They are
 * drafted before the command is applied, while what it replaces or destroys is still there. */
#pragma once

#include "broker/audit/audit.h"
#include "broker/topology/command.h"

struct command_events {
    struct broker *broker;
    const struct command *command;
    struct vhost *vhost; /* May be NULL. */
    struct ring drafts;  /* Of struct audit_event. */
};

/* There are none unless this node has submitted the command. */
void command_events_draft(struct command_events *events, struct broker *broker, struct vhost *vhost,
                          const struct command *command);
/* The command that is being applied has removed the last binding of an auto-delete exchange. */
void command_events_note_auto_delete(struct vhost *vhost, struct exchange *exchange);
/* Emits the events if the command has taken effect, and frees them. */
void command_events_conclude(struct command_events *events, bool applied);
