#include "mgmt/definitions/login_check.h"

#include "broker/broker.h"
#include "core/json/document.h"
#include "core/message/table.h"

static bool can_administer(struct bytes description)
{
    struct principal user = {.tags = table_string(description, USER_TAGS)};
    return table_string(description, USER_PASSWORD_HASH).size && principal_has_tag(&user, BYTES("administrator"));
}

void login_check_add(struct login_check *check, const struct user *current, struct bytes description, bool is_caller)
{
    struct bytes before = current ? current->description : BYTES(""), after = bytes_copy(before);
    table_update(&after, description);
    check->imports_administrator |= can_administer(after);
    if (is_caller && !bytes_equal(table_string(before, USER_PASSWORD_HASH), table_string(after, USER_PASSWORD_HASH)))
        check->changes_own_password = true;
    bytes_free(after);
}

void login_check_report(const struct login_check *check, const struct import *import, json_t *report)
{
    bool has_administrator = check->imports_administrator || import->users.count == 0;
    HASH_EACH (user, broker_table(import->broker, TABLE_USERS), struct user, by_name)
        has_administrator |= !hash_find(&import->users, user->name) && can_administer(user->description);
    document_set_flag(report, "changes_own_password", check->changes_own_password);
    document_set_flag(report, "leaves_no_administrator", !has_administrator);
}
