/* list.h: a circular, doubly linked list whose links live inside the items.
 * A head needs list_init(). A zeroed link is on no list. */
#pragma once

#include "core/base/common.h"

struct list {
    struct list *next, *previous;
};

/* Declares `item`. The body may remove or free `item`, but no other member. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and a type. */
#define LIST_EACH(item, head, type, member)                                                                            \
    for (type *item = list_item_at(head, (head)->next, offsetof(type, member)), *item##_next;                          \
         item && (item##_next = list_item_at(head, item->member.next, offsetof(type, member)), true);                  \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These give NULL for an empty list. */
#define LIST_FIRST(head, type, member) ((type *)list_item_at(head, (head)->next, offsetof(type, member)))
#define LIST_POP(head, type, member) ((type *)list_pop_item(head, offsetof(type, member)))

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): it loses track of a link that has moved to another list. */
static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct list *link)
{
    return link->next != NULL;
}

/* Inserts `link` before `next`, which for a head means last. Does nothing if `link` is on a list already. */
static inline void list_add(struct list *next, struct list *link)
{
    if (list_linked(link))
        return;
    *link = (struct list){.next = next, .previous = next->previous};
    next->previous->next = link;
    next->previous = link;
}

/* Does nothing if `link` is on no list. */
static inline void list_remove(struct list *link)
{
    if (!list_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    *link = (struct list){0};
}

/* Moves every item of `from` to the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline void *list_item_at(const struct list *head, struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

static inline void *list_pop_item(struct list *head, size_t offset)
{
    struct list *link = head->next;
    if (link == head)
        return NULL;
    head->next = link->next;
    head->next->previous = head;
    *link = (struct list){0};
    return (char *)link - offset;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */
