#include "core/base/list.h"

#include <criterion/criterion.h>

struct item {
    char name;
    struct list link;
};

static void assert_order(const struct list *head, const char *expected)
{
    char names[8] = {0}, *at = names;
    LIST_EACH (item, head, struct item, link)
        *at++ = item->name;
    cr_assert_str_eq(names, expected);
}

Test(list, adding_and_removing_twice_change_nothing)
{
    struct item a = {.name = 'a'}, b = {.name = 'b'}, c = {.name = 'c'};
    struct list head;
    list_init(&head);
    list_add(&head, &a.link);
    list_add(&head, &b.link);
    list_add(&head, &a.link);
    list_add(&b.link, &c.link);
    assert_order(&head, "acb");
    list_remove(&c.link);
    list_remove(&c.link);
    assert_order(&head, "ab");
    cr_assert_eq(LIST_POP(&head, struct item, link), &a);
    cr_assert_not(list_linked(&a.link));
    cr_assert_eq(LIST_FIRST(&head, struct item, link), &b);
}

Test(list, moves_whole_and_empties_while_walked)
{
    struct item a = {.name = 'a'}, b = {.name = 'b'}, c = {.name = 'c'};
    struct list to, from;
    list_init(&to);
    list_init(&from);
    list_add(&to, &a.link);
    list_add(&from, &b.link);
    list_add(&from, &c.link);
    list_move_all(&to, &from);
    list_move_all(&to, &from);
    assert_order(&to, "abc");
    LIST_EACH (item, &to, struct item, link)
        list_remove(&item->link);
    cr_assert(list_empty(&to) && list_empty(&from));
    cr_assert_null(LIST_POP(&to, struct item, link));
}
