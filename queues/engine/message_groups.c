#include "queues/engine/message_groups.h"

#include "core/base/logger.h"
#include "core/message/envelope.h"
#include "queues/engine/group_fifo.h"

/* For the bodies of blocked messages, which would otherwise be read back one by one. */
#define HELD_MAX (8 * MIB)

struct message_group {
    struct hash_link by_name; /* Its key is the name. */
    struct group_fifo fifo;
    uint64_t paused_at; /* Only a redriven message from this offset on resumes the group. */
    uint32_t number;
    uint32_t urgent_count; /* Redriven messages, which are at the head of the FIFO. */
    bool locked, paused;
    uint8_t name[];
};

static struct message_group *group_at(const struct message_groups *groups, uint64_t number)
{
    return RING_AT(&groups->by_number, struct message_group *, number - 1);
}

static struct message_group *first_of(const struct message_groups *groups, const struct sorted_map *heads)
{
    const struct sorted_pair *first = sorted_map_from(heads, 0);
    return first ? group_at(groups, first->value) : NULL;
}

static bool is_urgent(const struct message_groups *groups, const struct queue_item *item)
{
    return item->level == groups->backlog->queue_state->urgent_level;
}

/* ---- Names ---- */

/* The end of a long value is replaced by a hash of the whole value. */
static struct bytes name_for(struct message_groups *groups, struct bytes value)
{
    enum { HASH_DIGITS = 16 };
    if (value.size <= UINT8_MAX)
        return value;
    groups->scratch.size = 0;
    buffer_add(&groups->scratch, (struct bytes){value.data, UINT8_MAX - HASH_DIGITS});
    buffer_format(&groups->scratch, "%016jx", (uintmax_t)hash_stable(value));
    return buffer_bytes(&groups->scratch);
}

/* NULL data for a message that is in no group. */
static struct bytes name_of(struct message_groups *groups, const struct message *message)
{
    struct bytes header = settings_string(groups->queue->identity->settings, SETTING_MESSAGE_GROUP_HEADER);
    if (!header.data)
        return header;
    struct bytes value = message_header_text(message, header, &groups->scratch);
    return name_for(groups, value.data ? value : amqp10_group_id(message));
}

static struct message_group *find(const struct message_groups *groups, struct bytes name)
{
    return HASH_FIND(&groups->by_name, name, struct message_group, by_name);
}

static struct message_group *create(struct message_groups *groups, struct bytes name)
{
    struct message_group *group = xmalloc(sizeof *group + name.size);
    const uint32_t *spare = ring_last(&groups->spare_numbers);
    *group = (struct message_group){.fifo = GROUP_FIFO_EMPTY, .number = spare ? *spare : groups->by_number.count + 1};
    if (spare)
        groups->spare_numbers.count--;
    else
        ring_push(&groups->by_number);
    RING_AT(&groups->by_number, struct message_group *, group->number - 1) = group;
    put_bytes(group->name, name);
    hash_add(&groups->by_name, &group->by_name, (struct bytes){group->name, name.size});
    return group;
}

static void destroy(struct message_groups *groups, struct message_group *group)
{
    hash_remove(&groups->by_name, &group->by_name);
    RING_PUSH(&groups->spare_numbers, uint32_t) = group->number;
    group_fifo_free(&group->fifo);
    free(group);
}

/* ---- FIFOs ---- */

/* Every change of a group's head, lock or pause goes between unindex() and reindex(), which may free the group. */
static void unindex(struct message_groups *groups, const struct message_group *group)
{
    const struct queue_item *front = group_fifo_first(&group->fifo);
    if (front)
        sorted_map_remove(&groups->heads, front->offset, front->offset + 1);
    if (front && !group->locked && !group->paused)
        sorted_map_remove(&groups->ready_heads, front->offset, front->offset + 1);
}

static void reindex(struct message_groups *groups, struct message_group *group)
{
    const struct queue_item *front = group_fifo_first(&group->fifo);
    if (front)
        sorted_map_put(&groups->heads, (struct sorted_pair){front->offset, group->number});
    if (group->locked || group->paused)
        return;
    if (front)
        sorted_map_put(&groups->ready_heads, (struct sorted_pair){front->offset, group->number});
    else
        destroy(groups, group);
}

static size_t memory_of(const struct queue_item *item)
{
    return item->message ? message_data_size(item->message) + sizeof *item : 0;
}

static void count_in(struct message_groups *groups, const struct queue_item *item)
{
    groups->count++;
    groups->size += item->size;
    groups->held += memory_of(item);
}

static void count_out(struct message_groups *groups, const struct queue_item *item)
{
    groups->size -= item->size;
    groups->held -= memory_of(item);
    if (--groups->count == 0)
        message_source_close(&groups->source);
}

static struct queue_item take_front(struct message_groups *groups, struct message_group *group)
{
    struct queue_item item = group_fifo_take(&group->fifo);
    group->urgent_count -= group->urgent_count > 0;
    count_out(groups, &item);
    return item;
}

static void set_paused(struct message_groups *groups, struct message_group *group, bool paused)
{
    groups->paused_count += (uint32_t)(paused - group->paused);
    groups->pause_total += paused;
    group->paused = paused;
}

/* The caller must reindex the group. */
static void resume_group(struct message_groups *groups, struct message_group *group)
{
    queue_state_add_resume(backlog_add_control(groups->backlog), group->by_name.key);
    set_paused(groups, group, false);
}

uint16_t message_groups_choose_level(struct message_groups *groups, const struct message *message)
{
    /* A priority must not put a message ahead of its group. */
    bool is_redriven = message->flags & MESSAGE_REDRIVEN;
    if ((!is_redriven && !message->priority) || !name_of(groups, message).data)
        return 0;
    return (uint16_t)(1 + (is_redriven ? groups->backlog->queue_state->urgent_level : 0));
}

static bool has_room_for(const struct message_groups *groups, const struct message_group *group,
                         const struct queue_item *item)
{
    const char *label = groups->queue->identity->label;
    if (!group && groups->paused_count >= GROUPS_PAUSED_MAX) {
        logger_limited(LOGGER_WARNING, "%s has %d paused groups, and starts no others", label, GROUPS_PAUSED_MAX);
        return false;
    }
    /* Redriven messages get extra room, because they may be all that can unblock the groups. */
    if (!group || groups->count < (is_urgent(groups, item) ? 2 : 1) * (uint64_t)GROUPS_BLOCKED_MAX)
        return true;
    logger_limited(LOGGER_WARNING, "%s has %d messages that wait for their groups, and reads no further ahead", label,
                   GROUPS_BLOCKED_MAX);
    return false;
}

static bool keeps_body(const struct message_groups *groups, const struct message_group *group)
{
    const struct message_cache *cache = groups->backlog->cache;
    return group_fifo_takes_messages(&group->fifo) && !group->paused && groups->held < HELD_MAX &&
           cache->used < cache->budget - cache->budget / 4;
}

enum group_enqueue_result message_groups_enqueue(struct message_groups *groups, const struct queue_item *head)
{
    struct bytes name = name_of(groups, head->message);
    if (!name.data)
        return GROUP_ENQUEUE_NOT_NEEDED;
    struct message_group *group = find(groups, name);
    if (!has_room_for(groups, group, head))
        return GROUP_ENQUEUE_REFUSED;
    bool is_blocked = group != NULL;
    if (!group)
        group = create(groups, name);
    struct queue_item item = backlog_take(groups->backlog, head);
    if (is_blocked && item.logged && !keeps_body(groups, group))
        backlog_unload(groups->backlog, &item);
    count_in(groups, &item);
    bool goes_ahead = is_urgent(groups, &item) || !item.logged;
    if (!goes_ahead && group->fifo.count) {
        group_fifo_add(&group->fifo, &item);
        return GROUP_ENQUEUE_DONE;
    }
    unindex(groups, group);
    /* An unlogged item was delivered before groups were turned on, so it is older than all packed items. */
    group_fifo_insert(&group->fifo, is_urgent(groups, &item) ? group->urgent_count++ : group->fifo.whole.count, &item);
    /* A crash may have come between the redriven message and the record that resumed its group. */
    if (is_urgent(groups, &item) && group->paused && item.offset >= group->paused_at)
        resume_group(groups, group);
    reindex(groups, group);
    return GROUP_ENQUEUE_DONE;
}

enum log_read message_groups_peek(struct message_groups *groups, struct queue_item **item)
{
    *item = group_fifo_first(&first_of(groups, &groups->ready_heads)->fifo);
    groups->held -= memory_of(*item);
    enum log_read result = backlog_fetch(groups->backlog, *item, &groups->source, groups->backlog->wake);
    groups->held += memory_of(*item);
    return result;
}

struct queue_item message_groups_take(struct message_groups *groups)
{
    struct message_group *group = first_of(groups, &groups->ready_heads);
    unindex(groups, group);
    struct queue_item item = take_front(groups, group);
    item.group = group->number;
    group->locked = true;
    reindex(groups, group);
    return item;
}

void message_groups_requeue(struct message_groups *groups, struct queue_item item)
{
    struct message_group *group = group_at(groups, item.group);
    unindex(groups, group);
    item.group = 0;
    count_in(groups, &item);
    group_fifo_insert(&group->fifo, is_urgent(groups, &item) ? 0 : group->urgent_count, &item);
    group->urgent_count += is_urgent(groups, &item);
    group->locked = false;
    reindex(groups, group);
}

/* Settles in log order, so that the settlements of interleaved groups still join into ranges. */
void message_groups_purge(struct message_groups *groups)
{
    for (struct message_group *group; (group = first_of(groups, &groups->heads)); reindex(groups, group)) {
        unindex(groups, group);
        const struct sorted_pair *other = sorted_map_from(&groups->heads, 0);
        uint64_t end = other ? other->key : UINT64_MAX;
        while (group->fifo.count && group_fifo_first(&group->fifo)->offset < end) {
            struct queue_item item = take_front(groups, group);
            backlog_settle(groups->backlog, &item);
        }
    }
}

bool message_groups_remove(struct message_groups *groups, const struct record *record)
{
    struct message *message = record_to_head(record->head, record->data);
    struct bytes name = name_of(groups, message);
    struct message_group *group = name.data ? find(groups, name) : NULL;
    message_release(message);
    if (!group)
        return false;
    struct queue_item item;
    unindex(groups, group);
    size_t place = group_fifo_remove(&group->fifo, record->offset, &item);
    if (place != SIZE_MAX) {
        group->urgent_count -= place < group->urgent_count;
        count_out(groups, &item);
        backlog_settle(groups->backlog, &item);
    }
    reindex(groups, group);
    return place != SIZE_MAX;
}

/* ---- Unlocking ---- */

void message_groups_unlock(struct message_groups *groups, uint32_t number)
{
    RING_PUSH(&groups->settling, uint32_t) = number;
    groups->unlock_count++;
    loop_defer(groups->backlog->appender->replica.loop, &groups->await_commits);
}

static void await_commits(struct task *task)
{
    struct message_groups *groups = CONTAINER_OF(task, struct message_groups, await_commits);
    backlog_log_settled(groups->backlog);
    while (groups->commits->pending.count < groups->settling.count) {
        struct confirm_token token = confirm_tracker_begin(groups->commits);
        appender_await_token(groups->backlog->appender, token);
        confirm_token_answer(token, 1, true);
    }
}

static void take_commits(struct task *task)
{
    struct message_groups *groups = CONTAINER_OF(task, struct message_groups, take_commits);
    for (struct confirm_run run; confirm_tracker_take(groups->commits, &run);) {
        for (; run.count > 0; run.count--, ring_pop(&groups->settling)) {
            struct message_group *group = group_at(groups, RING_AT(&groups->settling, uint32_t, 0));
            group->locked = false;
            reindex(groups, group);
        }
    }
    loop_defer(groups->backlog->appender->replica.loop, groups->backlog->wake);
}

/* ---- Pausing ---- */

static bool pauses_on_failure(const struct message_groups *groups)
{
    return queue_setting(groups->queue, SETTING_MESSAGE_GROUP_ON_FAILURE, GROUP_FAILURE_CONTINUE) ==
           GROUP_FAILURE_PAUSE;
}

/* The group must be unindexed. */
static void pause_group(struct message_groups *groups, struct message_group *group)
{
    if (group->paused)
        return;
    group->paused_at = groups->backlog->next_offset;
    queue_state_add_pause(backlog_add_control(groups->backlog), group->by_name.key, group->paused_at);
    set_paused(groups, group, true);
    logger_limited(LOGGER_WARNING, "%s pauses the message group '%.*s', of which a message has died",
                   groups->queue->identity->label, BYTES_ARGS(group->by_name.key));
}

struct queue_item *message_groups_oldest(const struct message_groups *groups)
{
    const struct message_group *group = first_of(groups, &groups->heads);
    return group ? group_fifo_first(&group->fifo) : NULL;
}

struct queue_item message_groups_take_oldest(struct message_groups *groups)
{
    struct message_group *group = first_of(groups, &groups->heads);
    unindex(groups, group);
    struct queue_item item = take_front(groups, group);
    if (pauses_on_failure(groups))
        pause_group(groups, group);
    reindex(groups, group);
    return item;
}

void message_groups_note_death(struct message_groups *groups, const struct queue_item *item)
{
    if (!pauses_on_failure(groups))
        return;
    struct bytes name = !item->group && item->message ? name_of(groups, item->message) : (struct bytes){0};
    struct message_group *group = name.data ? find(groups, name) : NULL;
    if (item->group)
        group = group_at(groups, item->group);
    if (!group && (!name.data || !has_room_for(groups, NULL, item)))
        return;
    if (!group)
        group = create(groups, name);
    unindex(groups, group);
    pause_group(groups, group);
    reindex(groups, group);
}

bool message_groups_resume(struct message_groups *groups, struct bytes value)
{
    struct message_group *group = find(groups, name_for(groups, value));
    if (!group || !group->paused)
        return false;
    resume_group(groups, group);
    reindex(groups, group);
    return true;
}

void message_groups_note_redrive(struct message_groups *groups, const struct message *message)
{
    struct bytes name = name_of(groups, message);
    if (name.data)
        message_groups_resume(groups, name);
}

struct bytes message_groups_paused_name(struct message_groups *groups, const struct message *message)
{
    struct bytes name = name_of(groups, message);
    const struct message_group *group = name.data ? find(groups, name) : NULL;
    return group && group->paused ? name : (struct bytes){0};
}

void message_groups_list_paused(const struct message_groups *groups, struct buffer *out)
{
    size_t left = MIN(groups->paused_count, PAUSED_LISTED_MAX);
    HASH_EACH (group, &groups->by_name, struct message_group, by_name) {
        if (left == 0)
            break;
        if (!group->paused)
            continue;
        buffer_add_short(out, group->by_name.key);
        buffer_add_varint(out, group->fifo.count);
        left--;
    }
}

/* ---- Opening and closing ---- */

struct message_groups *message_groups_open(struct queue *queue, struct backlog *backlog)
{
    struct message_groups *groups = xmalloc(sizeof *groups);
    *groups = (struct message_groups){
        .queue = queue,
        .backlog = backlog,
        .by_number = RING_OF(struct message_group *),
        .spare_numbers = RING_OF(uint32_t),
        .settling = RING_OF(uint32_t),
        .commits = confirm_tracker_create(queue->host->loop, &groups->take_commits),
        .await_commits.run = await_commits,
        .take_commits.run = take_commits,
    };
    HASH_EACH (paused, &backlog->queue_state->paused, struct paused_group, by_name) {
        struct message_group *group = create(groups, paused->by_name.key);
        group->paused_at = paused->offset;
        set_paused(groups, group, true);
    }
    return groups;
}

void message_groups_close(struct message_groups *groups)
{
    HASH_EACH (group, &groups->by_name, struct message_group, by_name) {
        for (size_t i = 0; i < group->fifo.whole.count; i++)
            backlog_release(groups->backlog, ring_at(&group->fifo.whole, i));
        destroy(groups, group);
    }
    ring_free(&groups->by_number);
    ring_free(&groups->spare_numbers);
    ring_free(&groups->settling);
    sorted_map_free(&groups->heads);
    sorted_map_free(&groups->ready_heads);
    buffer_free(&groups->scratch);
    message_source_close(&groups->source);
    confirm_tracker_abandon(groups->commits);
    task_cancel(&groups->await_commits);
    free(groups);
}
