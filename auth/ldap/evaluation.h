/* evaluation.h: the outcome of a query. Threading: that of the session, or any thread without one. */
#pragma once

#include "auth/ldap/query.h"
#include "auth/ldap/session.h"

enum {
    LDAP_NESTED_GROUPS_MAX = 1000, /* That one in_group_nested visits. */
    LDAP_COMPARISONS_MAX = 10000,  /* Pairs of values in one equals or match. */
};

struct ldap_evaluation {
    struct ldap_session *session; /* Without one, all but `constant`, `for` and the logical forms is OUTCOME_ERROR. */
    const char *group_base;
    struct ldap_variables variables;
};

enum ldap_outcome ldap_evaluate(const struct ldap_evaluation *evaluation, const struct ldap_query *query);
