#include "streams/groups/group_membership.h"

#include "core/message/table.h"
#include "streams/stream_internal.h"

struct group_membership {
    struct attachment attachment;
    struct group_member member;
    uint64_t notices;
};

static struct group_membership *group_membership_of(struct attachment *attachment)
{
    return CONTAINER_OF(attachment, struct group_membership, attachment);
}

static void set_active(struct group_member *member, bool active)
{
    struct group_membership *membership = CONTAINER_OF(member, struct group_membership, member);
    struct consumer *consumer = membership->attachment.consumer;
    struct message *empty = message_create(&(struct message_parts){.properties = BYTES("\0\0")});
    const struct consumer_group *group = member->group;
    const struct tracked *sought =
        active && group->moved ? state_find(group->stream, TRACKED_POSITION, group->by_name.key) : NULL;
    uint64_t notice = sought ? MEMBERSHIP_NOTICE_AT + sought->value : active;
    consumer_deliver(consumer, &(struct delivery){.message = empty, .id = membership->notices++, .offset = notice});
    message_release(empty);
}

/* It has at most two notices on their way, so it needs no credit. */
static void resume(struct attachment *attachment)
{
}

static void settle(struct attachment *attachment, const struct settlement *settlement)
{
    if (settlement->first_id + settlement->count == group_membership_of(attachment)->notices)
        consumer_group_release(&group_membership_of(attachment)->member);
}

static void cancel(struct attachment *attachment)
{
    struct group_member *member = &group_membership_of(attachment)->member;
    if (attachment->consumer->exit == EXIT_CUT_OFF && member->group->active == member)
        consumer_groups_hold(attachment->stream);
    consumer_group_leave(member);
}

static void detach(struct attachment *attachment)
{
    free(group_membership_of(attachment));
}

bool group_membership_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments,
                             struct error *err)
{
    static const struct attachment_ops ops = {resume, settle, cancel, detach, NULL};
    static const struct group_member_ops member_ops = {.set_active = set_active};
    struct group_membership *membership = xmalloc(sizeof *membership);
    *membership = (struct group_membership){.member = {.ops = &member_ops, .attachment = &membership->attachment}};
    if (!consumer_group_join(&membership->member, stream, table_string(arguments, GROUP_KEY), consumer, err)) {
        free(membership);
        return false;
    }
    attachment_init(&membership->attachment, &ops, stream, consumer);
    return true;
}
