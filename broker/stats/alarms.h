/* alarms.h: the memory and disk alarms. While one is raised, connections that publish are not read; others go on.
 * A node's alarm holds for the whole cluster, as any publisher may fill that node's members.
 * It measures nothing itself, but asks its probe once a second, and more often near the disk's limit. */
#pragma once

#include "cluster/mesh.h"

enum alarm { ALARM_MEMORY = 1 << 0, ALARM_DISK = 1 << 1 };

struct resource_usage {
    uint64_t memory_used, memory_total, disk_free;
    bool disk_full; /* A write has found no space, whatever `disk_free` says. */
};

/* A number of bytes or, if `relative`, a share of the machine's memory. */
struct watermark {
    bool relative;
    double share;
    uint64_t bytes;
};

struct alarm_options {
    struct watermark memory_high, disk_low;
    /* NULL for no alarms. */
    struct resource_usage (*probe)(void *context);
    void *context;
    /* Returns freed memory to the system, so that the probe no longer counts it. May be NULL. */
    void (*release_memory)(void);
};

struct alarms {
    struct loop *loop;
    struct mesh *mesh;
    struct mesh_service service;
    struct alarm_options options;
    struct resource_usage usage;
    unsigned own, raised;          /* Of enum alarm: on this node, and on any that is up. */
    struct list waiters, watchers; /* Tasks that wait for all alarms to clear, and for one to be raised. */
    struct timer timer;
    uint64_t next_release;                                                 /* The earliest time for `release_memory`. */
    void (*changed)(struct alarms *alarms, enum alarm alarm, bool raised); /* On this node. May be NULL. */
};

void alarms_init(struct alarms *alarms, struct mesh *mesh, const struct alarm_options *options);
void alarms_close(struct alarms *alarms);
/* Measures now. Call it after changing a watermark in `options`. */
void alarms_check(struct alarms *alarms);
uint64_t alarms_limit(const struct alarms *alarms, struct watermark watermark);
/* These run `task` when no alarm is raised, and when one is. */
void alarms_await_clear(struct alarms *alarms, struct task *task);
void alarms_await_raised(struct alarms *alarms, struct task *task);
/* Refuses a publisher that cannot be made to wait, while an alarm is raised. */
bool alarms_check_clear(const struct alarms *alarms, struct error *err);
/* As in "low on memory". */
const char *alarms_reason(const struct alarms *alarms);
