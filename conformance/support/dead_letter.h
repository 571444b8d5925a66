/* dead_letter.h: queues that dead-letter, and the history that their messages then carry. */
#pragma once

#include "support/message.h"

struct dead_letter_route {
    const struct queue *source;
    const struct queue *target; /* A classic queue. */
};

/* Adds the arguments that send dead letters to `target` through the default exchange. */
amqp_table_t dead_letter_arguments(const struct queue *target, amqp_table_t arguments);
struct dead_letter_route dead_letter_route(struct channel *channel, enum queue_type type, amqp_table_t arguments);

/* An entry of x-death. The latest is number 0. */
amqp_table_t death_entry(const struct message *message, int number);
/* All of x-death, latest first, with "reason*count@queue" for an entry. */
const char *death_history(const struct message *message);
/* The next messages of the target are these, and each died once, in the source, for that reason. Returns the last. */
const struct message *expect_dead(struct channel *channel, struct dead_letter_route route, const char *bodies,
                                  const char *reason);
