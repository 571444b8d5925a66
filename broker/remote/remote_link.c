#include "broker/remote/remote_link.h"

/* Raft's entries wait at the same size, so neither can keep the link to itself. */
#define UNSENT_MAX (16 * MIB)
#define BURST_MAX (8 * MIB)

enum { POLL_TIME = 1 /* Milliseconds. */ };

void room_waiters_init(struct room_waiters *waiters)
{
    list_init(&waiters->unserved);
    list_init(&waiters->served);
}

void room_waiters_add(struct room_waiters *waiters, struct task *task, bool was_served)
{
    list_add(was_served ? &waiters->served : &waiters->unserved, &task->link);
}

void room_waiters_wake(struct room_waiters *waiters, struct loop *loop)
{
    list_move_all(&loop->soon, &waiters->unserved);
    list_move_all(&loop->soon, &waiters->served);
}

static void reopen(struct remote_link *link)
{
    if (mesh_unsent(link->mesh, link->node) >= UNSENT_MAX) {
        timer_set(link->mesh->loop, &link->poll, POLL_TIME);
        return;
    }
    link->burst_size = 0;
    room_waiters_wake(&link->waiters, link->mesh->loop);
}

static void end_burst(struct task *task)
{
    reopen(CONTAINER_OF(task, struct remote_link, end_burst));
}

static void on_poll(struct timer *timer)
{
    reopen(CONTAINER_OF(timer, struct remote_link, poll));
}

/* The link's buffer is looked at only between bursts, so it may exceed its bound by one burst. */
bool remote_link_check_room(struct remote_link *link, struct task *task, bool was_served)
{
    if (link->burst_size < BURST_MAX)
        return true;
    room_waiters_add(&link->waiters, task, was_served);
    if (!timer_is_set(&link->poll))
        loop_yield(link->mesh->loop, &link->end_burst);
    return false;
}

struct remote_link *remote_link_create(struct mesh *mesh, uint64_t node)
{
    struct remote_link *link = xmalloc(sizeof *link);
    *link = (struct remote_link){.mesh = mesh, .node = node, .end_burst.run = end_burst, .poll.fire = on_poll};
    room_waiters_init(&link->waiters);
    link_cache_init(&link->cache, mesh, node);
    return link;
}

void remote_link_destroy(struct remote_link *link)
{
    link_cache_clear(&link->cache);
    task_cancel(&link->end_burst);
    timer_cancel(link->mesh->loop, &link->poll);
    list_remove(&link->in_remote);
    free(link);
}
