/* promises.h: what a broker has told its clients about a few queues, and whether another broker, started on what a
 * crash left, keeps to it. In each queue a message's number is its offset. */
#pragma once

#include "support/traffic.h"

enum subject { CLASSIC, QUORUM, STREAM, COMPACTED, STUCK, FLEETING, SUBJECT_COUNT };
enum existence { ABSENT, UNSURE, PRESENT };
enum { MESSAGES_MAX = 512, KEY_COUNT = 5, KEPT_MAX = 4 };

extern const char *const subject_names[SUBJECT_COUNT];

struct promise {
    enum existence queue;
    size_t published;
    uint8_t messages[MESSAGES_MAX]; /* Of enum existence. Those that are not yet published are absent. */
};

/* It can be copied. Zeroed, it is that of an empty disk. */
struct promises {
    struct promise subjects[SUBJECT_COUNT];
    enum existence exchange;
    /* Unfinished writes that a start has cut off, and has said that it keeps. */
    struct kept_file {
        struct sim_path path;
        uint32_t crc;
    } kept[KEPT_MAX];
};

/* What a reader has been given. */
struct sight {
    bool exists, has[MESSAGES_MAX];
    struct error fault;
};

/* Leaves the messages in the queue. Fails the test at one that is damaged or out of order. */
struct sight promises_look(struct node *node, enum subject subject);
/* These return NULL, or what is wrong. */
const char *promise_check(const struct promises *promises, enum subject subject, const struct sight *sight);
/* Afterwards nothing is unsure: what a broker has shown, it has promised. */
const char *promises_check_all(struct promises *promises, struct node *node);
void promises_note_kept_files(struct promises *promises, const struct sim_disk *disk);

/* A node that is down, and takes over the disk. It has the limits and the time of `model`. */
void node_init_after(struct node *node, const struct node *model, struct sim_disk *disk);
