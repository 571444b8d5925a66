/* query.h: the query language of RabbitMQ's LDAP plugin, parsed from Erlang terms.
 * Ownership: a query owns its texts, its operands and the queries after it. Threading: any thread may read one.
 * Failure: the error says what was expected, and at which line and column of the value. */
#pragma once

#include "auth/ldap/template.h"

enum { LDAP_QUERY_DEPTH_MAX = 32 };

struct ldap_query {
    enum ldap_form {
        FORM_CONSTANT,
        FORM_EXISTS,
        FORM_IN_GROUP,
        FORM_IN_GROUP_NESTED,
        FORM_FOR,
        FORM_AND,
        FORM_OR,
        FORM_NOT,
        FORM_EQUALS,
        FORM_MATCH,
        /* These two give texts, and are only operands of the two before. */
        FORM_STRING,
        FORM_ATTRIBUTE,
    } form;
    bool constant, is_one_level;
    struct bytes template, attribute; /* Both end with a NUL. */
    struct ldap_query *operands, *next;
    /* For a case of `for`, its variable and that one's value. For the query of a tag, the label is the tag. */
    enum ldap_variable variable;
    struct bytes label;
};

bool ldap_query_parse(struct bytes text, struct ldap_query **query, struct error *err);
/* A list of {Tag, Query}. The first is NULL if the list is empty. */
bool ldap_query_parse_tags(struct bytes text, struct ldap_query **first, struct error *err);
/* Whether it can stand in a filter as it is. */
bool ldap_is_attribute_name(struct bytes name);
/* Accepts NULL. */
void ldap_query_free(struct ldap_query *query);
