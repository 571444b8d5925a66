/* template.h: texts with variables, such as "cn=${username},dc=example". Threading: any thread. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"

enum ldap_variable {
    VARIABLE_USERNAME,
    VARIABLE_AD_DOMAIN, /* With the next, the parts of a name such as DOMAIN\user. */
    VARIABLE_AD_USER,
    VARIABLE_USER_DN,
    VARIABLE_VHOST,
    VARIABLE_RESOURCE,
    VARIABLE_NAME,
    VARIABLE_PERMISSION,
    VARIABLE_ROUTING_KEY,
    VARIABLE_CLIENT_ID,
    VARIABLE_COUNT,
};

/* Borrowed. A variable without a value has NULL data. */
struct ldap_variables {
    struct bytes values[VARIABLE_COUNT];
};

/* How a value is kept from being taken as syntax. */
enum ldap_escaping {
    ESCAPE_NOTHING,
    /* RFC 4514. It spares ${user_dn}, and a template without "=" or ",", such as a bind name or a whole DN. */
    ESCAPE_FOR_DN,
    ESCAPE_FOR_PATTERN,
};

struct ldap_variables ldap_variables_of_user(struct bytes name);
void ldap_variables_set(struct ldap_variables *variables, enum ldap_variable variable, struct bytes value);
/* VARIABLE_COUNT if there is none of that name. */
enum ldap_variable ldap_variable_find(struct bytes name);

/* Whether it names only variables before `end`. */
bool ldap_template_check(struct bytes template, enum ldap_variable end, struct error *err);
/* Returns a copy as from bytes_copy(), or NULL data if one of its variables has no value. */
struct bytes ldap_template_fill(struct bytes template, const struct ldap_variables *variables,
                                enum ldap_escaping escaping);
