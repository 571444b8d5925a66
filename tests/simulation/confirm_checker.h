/* confirm_checker.h: whether every confirm was right. It learns what clients were told, and from all hosts' topologies
 * when each queue and binding really existed. A confirmed message must come out of its queue in the end, unless:
 *   - it was returned, and its route was missing within the failure timeout before that; or
 *   - its queue was deleted without conditions after it was published. */
#pragma once

#include "simulation/client.h"
#include "simulation/history.h"

/* Where a message is published. */
enum target {
    TARGET_REDECLARED_QUORUM,
    TARGET_REDECLARED_CLASSIC,
    TARGET_EMPTIED,  /* A classic queue that is deleted only if it is empty. */
    TARGET_EXPIRING, /* Its messages go on to that one, as at-least-once dead letters. */
    TARGET_FANOUT,   /* An exchange, whose one binding comes and goes. */
    TARGET_INPUT,    /* Transactions move its messages to OUTPUT_QUEUE. */
    TARGET_HELD,     /* It allows one delivery, and its consumers never give a message back. */
    TARGET_COUNT,
};

#define OUTPUT_QUEUE "output"
#define FANOUT_EXCHANGE "amq.fanout"

struct confirm_checker {
    struct history *history;
    struct ring messages;                /* By number. */
    struct ring lifetimes[TARGET_COUNT]; /* Of its queue, or for the exchange of its binding. */
    uint64_t topology_index;             /* The highest that any host has applied. */
};

const char *target_queue(enum target target);

void checker_init(struct confirm_checker *checker, struct history *history);
void checker_free(struct confirm_checker *checker);
/* After each turn of a host, and before any event of its clients. */
void checker_observe(struct confirm_checker *checker, struct host *host);
/* Returns the message's number. */
uint64_t checker_note_publish(struct confirm_checker *checker, enum target target);
/* A delivery counts as the message's end, so one to a client that moves it on is not noted. */
void checker_note(struct confirm_checker *checker, enum client_event event, uint64_t number);
/* The first confirmed message that is not yet accounted for, as text to free; or NULL. */
char *checker_find_missing(const struct confirm_checker *checker);
