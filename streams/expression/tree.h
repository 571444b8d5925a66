/* tree.h: a compiled expression, as the files of this folder share it. */
#pragma once

#include "core/base/hash.h"
#include "core/base/ring.h"
#include "core/message/amqp10_sections.h"
#include "streams/expression/expression.h"

/* As in RabbitMQ. They also bound the depth of the tree. */
enum { SQL_SIZE_MAX = 4096, SQL_TOKENS_MAX = 200, FILTER_FIELDS_MAX = 16 };

/* Holds any signed or unsigned 64-bit integer. */
typedef __int128 wide_integer;

struct operand {
    enum { OPERAND_NULL, OPERAND_BOOLEAN, OPERAND_INTEGER, OPERAND_REAL, OPERAND_BYTES } kind;
    wide_integer integer; /* Also a boolean. */
    double real;
    struct bytes bytes;
};

enum operation {
    OP_CONSTANT,
    OP_PRIORITY,
    OP_PROPERTY,    /* `index` is an enum bare_field. */
    OP_APPLICATION, /* `variable` has its value. */
    OP_NOW,
    OP_NOT,
    OP_IS_NULL,
    OP_PLUS,
    OP_MINUS,
    OP_AND,
    OP_OR,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_LESS_OR_EQUAL,
    OP_GREATER,
    OP_GREATER_OR_EQUAL,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_REMAINDER,
    OP_IN,     /* The right side is the first of a list. */
    OP_LIKE,   /* The right side is a constant, in which the two bytes below are the wildcards. */
    OP_PREFIX, /* The right side is a constant, as for the next. */
    OP_SUFFIX,
};

/* Neither occurs in UTF-8. */
enum { WILDCARD_ONE = 0xFE, WILDCARD_ANY = 0xFF };

/* An application property that the expression names. */
struct variable {
    struct hash_link by_name;
    struct operand value;
    uint64_t message; /* The number of the message that the value is of. */
};

struct tree_node {
    enum operation operation;
    const struct tree_node *left, *right, *next_in_list;
    unsigned index;
    const struct variable *variable;
    struct operand constant;
};

struct expression {
    const struct tree_node *root;
    struct hash_table variables;
    struct ring allocations; /* Of pointers to all that it owns. */
    uint64_t message_count;
};

/* tree.c. What these return lasts as long as the expression. */
struct tree_node *tree_add(struct expression *expression, enum operation operation, const struct tree_node *left,
                           const struct tree_node *right);
struct tree_node *tree_add_constant(struct expression *expression, struct operand constant);
struct tree_node *tree_add_application(struct expression *expression, struct bytes name);
/* Takes a name with dashes or with underscores. Returns NULL if the properties section has no such field. */
struct tree_node *tree_add_property(struct expression *expression, struct bytes name);
/* Null for what cannot be compared. */
struct operand operand_of(const struct amqp10_value *value);

/* These two return NULL for an error. */
const struct tree_node *sql_parse(struct expression *expression, struct bytes text, struct error *err);
const struct tree_node *property_filter_parse(struct expression *expression, struct bytes map, bool is_application,
                                              struct error *err);
