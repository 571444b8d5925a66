#include "streams/groups/group_membership.h"

#include "core/message/table.h"
#include "streams/stream_internal.h"

struct group_membership {
    struct attachment attachment;
    struct group_member member;
    uint64_t notices;
};

static void set_active(struct group_member *member, bool active)
{
    struct group_membership *membership = CONTAINER_OF(member, struct group_membership, member);
    struct consumer *consumer = membership->attachment.consumer;
    struct message *empty = message_create(&(struct message_parts){.properties = BYTES("\0\0")});
    const struct consumer_group *group = member->group;
    const struct tracked *seek_target =
        active && group->moved ? state_find(group->stream, TRACKED_POSITION, group->by_name.key) : NULL;
    uint64_t notice = seek_target ? MEMBERSHIP_NOTICE_AT + seek_target->value : active;
    consumer_deliver(consumer, &(struct delivery){.message = empty, .id = membership->notices++, .offset = notice});
    message_release(empty);
}

static void settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct group_membership *membership = consumer->state;
    if (settlement->first_id + settlement->count == membership->notices)
        consumer_group_release(&membership->member);
}

static void detach(struct consumer *consumer)
{
    struct group_membership *membership = consumer->state;
    list_remove(&membership->attachment.in_stream);
    free(membership);
}

static void cancel(struct consumer *consumer)
{
    struct group_membership *membership = consumer->state;
    if (consumer->exit == EXIT_CUT_OFF && membership->member.group->active == &membership->member)
        consumer_groups_delay_election(membership->attachment.stream);
    consumer_group_leave(&membership->member);
}

bool group_membership_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments,
                             struct error *err)
{
    /* At most two notices are on their way, so there is no flow control to resume. */
    static const struct attachment_ops ops = {settle, detach, .cancel = cancel};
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
