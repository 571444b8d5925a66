#include "simulation/trio.h"

struct history history;
struct world *const world = &history.world;
struct host *const hosts = history.world.hosts;

void trio_begin(void)
{
    history_open(&history, 1, 4, 3);
}

void trio_end(void)
{
    history_close(&history);
}

bool trio_finish(struct call *call, bool started)
{
    if (started)
        AWAIT(15000, call->done);
    return started && !request_failed(&call->request);
}

void trio_command(struct command command)
{
    struct call call;
    topology_submit(hosts[0].node.broker, command, call_begin(&call));
    cr_assert(trio_finish(&call, true), "%s", call.request.err.text);
}

void trio_publish_both(struct host *host, unsigned count, uint32_t size)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        history_publish(&history, host, subject, count, size);
}

struct declared_queue *trio_declare(struct host *host, struct queue_spec spec)
{
    struct call call;
    struct name name;
    cr_assert(trio_finish(&call, broker_declare_queue(&host->node.guest, spec, &name, call_begin(&call))), "%s",
              call.request.err.text);
    return declared_queue_find(host->node.guest.vhost, spec.name);
}

struct declared_queue *trio_find(const struct host *host, const char *name)
{
    return declared_queue_find(host->node.guest.vhost, bytes_of(name));
}

bool trio_is_settled_on(struct host *host, enum subject subject, size_t count)
{
    const struct declared_queue *queue = history_queue(host, subject);
    return queue && placement_of(queue).settled && placement_of(queue).members.count == count;
}
