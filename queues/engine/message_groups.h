/* message_groups.h: lets the messages that share a header's value go out one at a time, and in order.
 *
 * Each such message is moved from the backlog to the end of its group's FIFO. The head of a FIFO can be delivered
 * unless the group is paused or locked. An item locks its group from message_groups_take() until
 * message_groups_requeue(), or until its settlement has committed. Only pauses are logged: the FIFOs follow from the
 * order of the log.
 *
 * Ownership: it takes over the items that it is given. */
#pragma once

#include "queues/engine/backlog.h"

/* At these numbers of blocked messages and of paused groups, the queue reads no further ahead. */
enum { GROUPS_BLOCKED_MAX = 4 * 1024 * 1024, GROUPS_PAUSED_MAX = 256 * 1024 };

struct message_groups {
    struct queue *queue;
    struct backlog *backlog;
    struct hash_table by_name;
    struct ring by_number, spare_numbers;
    struct sorted_map heads, ready_heads; /* Group numbers by head offset: all, and the deliverable. */
    uint64_t count, size;                 /* Of the messages in the FIFOs. */
    size_t held;                          /* Bytes of those that have their bodies. */
    uint32_t paused_count;
    uint64_t pause_total; /* How often a group has been paused. */
    struct buffer scratch;
    struct message_source *source;

    struct ring settling;  /* The numbers of the groups that a commit will unlock. */
    uint64_t unlock_count; /* How many were ever added to that. */
    struct confirm_tracker *commits;
    struct task await_commits, take_commits;
};

struct message_groups *message_groups_open(struct queue *queue, struct backlog *backlog);
void message_groups_close(struct message_groups *groups);

/* Returns the level for the record notes of a message that is about to be added to the backlog. */
uint16_t message_groups_choose_level(struct message_groups *groups, const struct message *message);

enum group_enqueue_result { GROUP_ENQUEUE_NOT_NEEDED, GROUP_ENQUEUE_DONE, GROUP_ENQUEUE_REFUSED };
/* Takes the backlog's head, if it is in a group and there is room. */
enum group_enqueue_result message_groups_enqueue(struct message_groups *groups, const struct queue_item *head);

static inline bool message_groups_have_free(const struct message_groups *groups)
{
    return groups && sorted_map_count(&groups->ready_heads) > 0;
}

/* Whether a group may be waiting for the commit of one of the first `unlock_count` settlements. */
static inline bool message_groups_are_settling(const struct message_groups *groups, uint64_t unlock_count)
{
    return groups && groups->count > 0 && groups->unlock_count - groups->settling.count < unlock_count;
}

/* Finds the oldest deliverable item, as backlog_peek() does. There must be one. */
enum log_read message_groups_peek(struct message_groups *groups, struct queue_item **item);
struct queue_item message_groups_take(struct message_groups *groups);
/* The oldest item of any group, perhaps without its message; or NULL. Taking it does not lock its group. */
struct queue_item *message_groups_oldest(const struct message_groups *groups);
struct queue_item message_groups_take_oldest(struct message_groups *groups);
void message_groups_requeue(struct message_groups *groups, struct queue_item item);
void message_groups_unlock(struct message_groups *groups, uint32_t number);
/* Pauses the group of an item that is about to die, if the queue's settings ask for that. */
void message_groups_note_death(struct message_groups *groups, const struct queue_item *item);
/* Settles all items in the FIFOs. Paused groups stay paused. */
void message_groups_purge(struct message_groups *groups);
/* Settles one item. Returns false if it is in no FIFO. */
bool message_groups_remove(struct message_groups *groups, const struct record *record);

/* Returns whether the group was paused. */
bool message_groups_resume(struct message_groups *groups, struct bytes value);
/* Resumes the group of a redriven message that has just been added to the backlog. */
void message_groups_note_redrive(struct message_groups *groups, const struct message *message);
/* The name of the message's group, which lasts until the next call; or NULL data unless that group is paused. */
struct bytes message_groups_paused_name(struct message_groups *groups, const struct message *message);
/* Writes the answer to QUERY_PAUSED_GROUPS, without the messages that are still in the backlog. */
void message_groups_list_paused(const struct message_groups *groups, struct buffer *out);
