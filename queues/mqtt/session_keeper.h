/* session_keeper.h: what the store's leader does by itself. It runs the sessions' clocks, closes the sessions of nodes
 * that have gone, and publishes the wills that are due, at least once. Private to this folder. */
#pragma once

#include "queues/appender.h"
#include "queues/mqtt/session_table.h"

struct session_keeper {
    struct queue *queue;
    struct appender *appender;
    struct session_table table;
    bool is_serving;

    struct timer tick;
    uint64_t peers;        /* A fingerprint of the nodes that are up, with their boots. */
    unsigned stable_ticks; /* For which that has not changed. */
    struct confirm_tracker *tracker;
    uint64_t first_will, next_will; /* The numbers of the first will that this leader sends, and of its next. */
    struct task take_outcomes, room;
};

void session_keeper_init(struct session_keeper *keeper, struct queue *queue, struct appender *appender,
                         struct retained_set *retained);
void session_keeper_start(struct session_keeper *keeper);
/* Does nothing unless it has been started. */
void session_keeper_stop(struct session_keeper *keeper);
/* A control entry is a series of: u64 time | command. */
void session_keeper_log(struct session_keeper *keeper, const struct session_command *command);
void session_keeper_send_wills(struct session_keeper *keeper);
