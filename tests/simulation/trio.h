/* trio.h: the cluster of a directed test. Each test is a process of its own, and times are the simulated clock's. */
#pragma once

#include "simulation/history.h"

extern struct history history;
extern struct world *const world;
extern struct host *const hosts;

/* A suite whose tests begin with three founders up, and a fourth host that has yet to start. */
#define TRIO_SUITE(suite) TestSuite(suite, .init = trio_begin, .fini = trio_end)

#define AWAIT(limit, condition) HISTORY_AWAIT(&history, limit, condition)

void trio_begin(void);
void trio_end(void);
/* Takes what the call of an operation returned, awaits its end, and returns whether it succeeded. */
bool trio_finish(struct call *call, bool started);
/* Submits it through the first host. It must be accepted. */
void trio_command(struct command command);
/* That many messages to each subject. */
void trio_publish_both(struct host *host, unsigned count, uint32_t size);
struct declared_queue *trio_declare(struct host *host, struct queue_spec spec);
/* NULL while the host does not know it. */
struct declared_queue *trio_find(const struct host *host, const char *name);
/* Whether, as far as the host knows, the subject has that many members and none is on its way in or out. */
bool trio_is_settled_on(struct host *host, enum subject subject, size_t count);
