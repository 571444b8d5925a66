/* login_check.h: what an import would do to the logins of the administrators, for its dry run. */
#pragma once

#include <jansson.h>

#include "broker/ops/import.h"

/* A zeroed check is ready. */
struct login_check {
    bool imports_administrator;
    bool changes_own_password;
};

/* Call it for each user that the import puts. `is_caller` is true for the one who imports. */
void login_check_add(struct login_check *check, const struct user *current, struct bytes description, bool is_caller);
/* Adds "changes_own_password" and "leaves_no_administrator". */
void login_check_report(const struct login_check *check, const struct import *import, json_t *report);
