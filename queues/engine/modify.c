#include "queues/engine/modify.h"

#include "core/base/logger.h"
#include "core/message/amqp10.h"
#include "core/message/table.h"

void modify_note(struct backlog *backlog, const struct queue *queue, const struct queue_item *item,
                 struct outcome_details details)
{
    struct modifications *set = &backlog->queue_state->levels[item->level].modifications;
    struct modification modification = modify_find(backlog, item);
    struct buffer merged = {0};
    table_add_merged(&merged, modification.annotations, details.annotations);
    if (merged.size > ANNOTATIONS_SIZE_MAX || table_count(buffer_bytes(&merged)) > ANNOTATIONS_COUNT_MAX ||
        set->size - modification.annotations.size + merged.size > MODIFICATIONS_SIZE_MAX) {
        logger_limited(LOGGER_WARNING,
                       "%s takes a message back unmodified, because it has too many annotations to keep",
                       queue->identity->label);
    } else {
        modification.version++;
        modification.release_count += details.is_release;
        modification.annotations = buffer_bytes(&merged);
        queue_state_add_modification(backlog_add_control(backlog), item->level, item->offset, modification);
        modifications_put(set, item->offset, modification);
    }
    buffer_free(&merged);
}

struct message *modify_apply(const struct backlog *backlog, const struct queue_item *item)
{
    struct bytes annotations = modify_find(backlog, item).annotations;
    return annotations.size ? amqp10_with_annotations(item->message, annotations) : message_hold(item->message);
}
