/* message_groups.h: lets the messages that share a header's value go out one at a time, and in order.
 *
 * Each such message is moved from the backlog to the end of its group's line. The first of a line may go unless the
 * group is paused, or another item has its turn. An item has the turn from groups_take() until it comes back by
 * groups_return(), or until its settlement has committed.
 * Only the pauses are logged. The lines follow from the order of the log, and of its lanes.
 *
 * Ownership: it takes over the items that it is given. */
#pragma once

#include "queues/engine/backlog.h"

/* Past the first, or the second, no message is read ahead that would add to it. */
enum { GROUPS_BLOCKED_MAX = 4 * 1024 * 1024, GROUPS_PAUSED_MAX = 256 * 1024 };

struct groups {
    struct queue *queue;
    struct backlog *backlog;
    struct hash_table by_name;
    struct ring by_number, spare_numbers;
    struct sorted_map fronts,
        free_fronts;      /* The numbers of all lines, and of those that may go, by their first offset. */
    uint64_t count, size; /* Of the messages in lines. */
    size_t held;          /* Bytes of those that have their bodies. */
    uint32_t paused_count;
    struct buffer scratch;
    struct source *source;

    struct ring settling; /* The numbers of the groups whose turn ends with a commit. */
    uint64_t turns_ended; /* How many were ever added to that. */
    struct publisher *commits;
    struct task await_commits, take_commits;
};

struct groups *groups_open(struct queue *queue, struct backlog *backlog);
void groups_close(struct groups *groups);

/* For the notes of a message that is about to be added to the backlog. */
uint16_t groups_choose_lane(struct groups *groups, const struct message *message);

enum lining { LINING_NOT_NEEDED, LINING_DONE, LINING_REFUSED };
/* Takes the backlog's head, if it is in a group and there is room. */
enum lining groups_line_up(struct groups *groups, const struct item *head);

static inline bool groups_have_free(const struct groups *groups)
{
    return groups && sorted_map_count(&groups->free_fronts) > 0;
}

/* Whether a line may be waiting for the commit of one of the first `turns_ended` settlements. */
static inline bool groups_are_settling(const struct groups *groups, uint64_t turns_ended)
{
    return groups && groups->count > 0 && groups->turns_ended - groups->settling.count < turns_ended;
}

/* The oldest item that may go, as backlog_peek() finds one. There must be one. */
enum log_read groups_peek(struct groups *groups, struct item **item);
struct item groups_take(struct groups *groups);
/* The oldest of any line, perhaps without its message; or NULL. The second removes it, without the turn. */
struct item *groups_oldest(const struct groups *groups);
struct item groups_take_oldest(struct groups *groups);
void groups_return(struct groups *groups, struct item item);
void groups_end_turn(struct groups *groups, uint32_t number);
/* Pauses the group of an item that is about to die, if the queue's settings ask for that. */
void groups_note_death(struct groups *groups, const struct item *item);
/* Settles all that is in lines. Pauses stay. */
void groups_purge(struct groups *groups);

/* Returns whether it was paused. */
bool groups_resume(struct groups *groups, struct bytes value);
/* Resumes the group of a redriven message that has just been added to the backlog. */
void groups_note_redrive(struct groups *groups, const struct message *message);
/* As the answer to QUERY_PAUSED_GROUPS. */
void groups_list_paused(const struct groups *groups, struct buffer *out);
