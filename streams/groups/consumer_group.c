#include "streams/groups/consumer_group.h"

#include "streams/groups/shared_group.h"

enum { REGROUPING_TIME = 500 /* Milliseconds. */ };

void consumer_groups_delay_election(struct stream *stream)
{
    stream->groups_wait_until = stream_loop(stream)->now + REGROUPING_TIME;
}

static struct group_member *choose(const struct consumer_group *group)
{
    if (group->partition == 0 && group->active)
        return group->active;
    uint32_t place = group->partition ? (group->partition - 1U) % group->member_count : 0;
    LIST_EACH (member, &group->members, struct group_member, in_group)
        if (place-- == 0)
            return member;
    return NULL;
}

static void elect(struct task *task)
{
    struct consumer_group *group = CONTAINER_OF(task, struct consumer_group, elect);
    struct loop *loop = stream_loop(group->stream);
    if (loop->now < group->stream->groups_wait_until) {
        timer_set(loop, &group->timeout, group->stream->groups_wait_until - loop->now);
        return;
    }
    struct group_member *chosen = choose(group);
    if (chosen == group->active || group->yielding)
        return;
    group->yielding = group->active != NULL;
    if (!group->yielding)
        group->active = chosen;
    bool begins = !group->yielding;
    group->active->ops->set_active(group->active, begins);
    group->moved &= !begins;
}

static void schedule(struct consumer_group *group)
{
    loop_defer(stream_loop(group->stream), &group->elect);
}

static void on_timeout(struct timer *timer)
{
    schedule(CONTAINER_OF(timer, struct consumer_group, timeout));
}

static struct consumer_group *create(struct stream *stream, struct bytes name, uint16_t partition)
{
    struct consumer_group *group = xmalloc(sizeof *group);
    *group = (struct consumer_group){
        .stream = stream, .partition = partition, .elect.run = elect, .timeout.fire = on_timeout};
    const struct tracked *delivered = state_find(stream, TRACKED_DELIVERED, name);
    group->delivered_end = delivered ? delivered->value : 0;
    list_init(&group->members);
    hash_add(&stream->groups, &group->by_name, bytes_copy(name));
    return group;
}

static void destroy(struct consumer_group *group)
{
    if (list_linked(&group->in_unlogged))
        groups_log_positions(group->stream);
    task_cancel(&group->elect);
    timer_cancel(stream_loop(group->stream), &group->timeout);
    hash_remove(&group->stream->groups, &group->by_name);
    bytes_free(group->by_name.key);
    free(group);
}

bool consumer_group_join(struct group_member *member, struct stream *stream, struct bytes name,
                         const struct consumer *consumer, struct error *err)
{
    struct consumer_group *group = consumer_group_find(stream, name);
    if (shared_group_exists(stream, name))
        return error_set(err, ERROR_INVALID, "group '%.*s' of %s is shared", BYTES_ARGS(name),
                         stream->queue.identity->label);
    if (group && group->partition != consumer->partition)
        return error_set(err, ERROR_INVALID,
                         "the members of group '%.*s' of %s must all consume it through the same super stream, or none",
                         BYTES_ARGS(name), stream->queue.identity->label);
    if (!group)
        group = create(stream, name, consumer->partition);
    member->group = group;
    member->rank = consumer->rank;
    struct list *before = group->members.previous;
    while (before != &group->members && CONTAINER_OF(before, struct group_member, in_group)->rank > member->rank)
        before = before->previous;
    list_add(before->next, &member->in_group);
    group->member_count++;
    schedule(group);
    return true;
}

static void clear_active(struct consumer_group *group)
{
    group->active = NULL;
    group->yielding = false;
}

void consumer_group_leave(struct group_member *member)
{
    struct consumer_group *group = member->group;
    if (!group)
        return;
    member->group = NULL;
    list_remove(&member->in_group);
    if (group->active == member)
        clear_active(group);
    if (--group->member_count == 0)
        destroy(group);
    else
        schedule(group);
}

void consumer_group_release(struct group_member *member)
{
    struct consumer_group *group = member->group;
    if (!group || group->active != member || !group->yielding)
        return;
    clear_active(group);
    schedule(group);
}

struct consumer_group *consumer_group_find(const struct stream *stream, struct bytes name)
{
    return HASH_FIND(&stream->groups, name, struct consumer_group, by_name);
}

uint32_t group_count_members(const struct stream *stream, struct bytes name)
{
    const struct consumer_group *group = consumer_group_find(stream, name);
    return group ? group->member_count : shared_group_count_members(stream, name);
}

void consumer_group_move(struct consumer_group *group, uint64_t offset)
{
    struct group_member *active = group->active;
    group->delivered_end = 0;
    group->moved = !active || !active->ops->move;
    if (!group->moved) {
        active->ops->move(active, offset);
    } else if (active && !group->yielding) {
        group->yielding = true;
        active->ops->set_active(active, false);
    }
}
