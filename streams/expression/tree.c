#include "streams/expression/tree.h"

#include "core/message/table.h"

static void *allocate(struct expression *expression, size_t size)
{
    return RING_PUSH(&expression->allocations, void *) = xcalloc(1, MAX(size, 1));
}

static struct bytes keep(struct expression *expression, struct bytes bytes)
{
    uint8_t *copy = allocate(expression, bytes.size);
    put_bytes(copy, bytes);
    return (struct bytes){copy, bytes.size};
}

struct tree_node *tree_add(struct expression *expression, enum operation operation, const struct tree_node *left,
                           const struct tree_node *right)
{
    struct tree_node *node = allocate(expression, sizeof *node);
    *node = (struct tree_node){.operation = operation, .left = left, .right = right};
    return node;
}

struct tree_node *tree_add_constant(struct expression *expression, struct operand constant)
{
    struct tree_node *node = tree_add(expression, OP_CONSTANT, NULL, NULL);
    node->constant = constant;
    node->constant.bytes = keep(expression, constant.bytes);
    return node;
}

struct tree_node *tree_add_application(struct expression *expression, struct bytes name)
{
    struct variable *variable = HASH_FIND(&expression->variables, name, struct variable, by_name);
    if (!variable) {
        variable = allocate(expression, sizeof *variable);
        hash_add(&expression->variables, &variable->by_name, keep(expression, name));
    }
    struct tree_node *node = tree_add(expression, OP_APPLICATION, NULL, NULL);
    node->variable = variable;
    return node;
}

struct tree_node *tree_add_property(struct expression *expression, struct bytes name)
{
    static const char *const names[] = {"message-id",
                                        "user-id",
                                        "to",
                                        "subject",
                                        "reply-to",
                                        "correlation-id",
                                        "content-type",
                                        "content-encoding",
                                        "absolute-expiry-time",
                                        "creation-time",
                                        "group-id",
                                        "group-sequence",
                                        "reply-to-group-id",
                                        NULL};
    uint8_t dashed[sizeof "absolute-expiry-time"];
    size_t size = MIN(name.size, sizeof dashed);
    for (size_t i = 0; i < size; i++)
        dashed[i] = name.data[i] == '_' ? '-' : name.data[i];
    int index = bytes_find_word(names, (struct bytes){dashed, size});
    if (index < 0)
        return NULL;
    struct tree_node *node = tree_add(expression, OP_PROPERTY, NULL, NULL);
    node->index = (unsigned)index;
    return node;
}

static struct operand integer(wide_integer number)
{
    return (struct operand){OPERAND_INTEGER, .integer = number};
}

struct operand operand_of(const struct amqp10_value *value)
{
    struct operand real = {.kind = OPERAND_REAL};
    switch (value->code) {
    case AMQP10_BOOLEAN:
        return (struct operand){OPERAND_BOOLEAN, .integer = value->number != 0};
    case AMQP10_UBYTE:
    case AMQP10_USHORT:
    case AMQP10_UINT:
    case AMQP10_ULONG:
        return integer(value->number);
    case AMQP10_BYTE:
        return integer((int)value->number - (value->number > INT8_MAX ? 0x100 : 0));
    case AMQP10_SHORT:
        return integer((int16_t)value->number);
    case AMQP10_INT:
        return integer((int32_t)value->number);
    case AMQP10_LONG:
    case AMQP10_TIMESTAMP:
        return integer((int64_t)value->number);
    case AMQP10_FLOAT:
    case AMQP10_DOUBLE:
        field_to_double((struct field){value->code == AMQP10_FLOAT ? FIELD_FLOAT : FIELD_DOUBLE, value->bytes},
                        &real.real);
        return real;
    default:
        if (amqp10_is_text(value) || value->code == AMQP10_UUID)
            return (struct operand){OPERAND_BYTES, .bytes = value->bytes};
        return (struct operand){.kind = OPERAND_NULL};
    }
}

static bool add_argument(struct expression *expression, struct bytes key, struct field field, struct error *err)
{
    struct error cause;
    const struct tree_node *node = NULL;
    if (field.type != FIELD_STRING && field.type != FIELD_BINARY)
        error_format(&cause, ERROR_INVALID, "it cannot be a %s", field_type_name(field.type));
    else if (bytes_equal(key, SQL_FILTER_KEY))
        node = sql_parse(expression, field.value, &cause);
    else
        node = property_filter_parse(expression, field.value, bytes_equal(key, APPLICATION_FILTER_KEY), &cause);
    if (!node)
        return error_set(err, ERROR_INVALID, "invalid filter '%.*s': %s", BYTES_ARGS(key), cause.text);
    expression->root = expression->root ? tree_add(expression, OP_AND, expression->root, node) : node;
    return true;
}

bool expression_compile(struct expression **expression, struct bytes arguments, struct error *err)
{
    const struct bytes keys[] = {PROPERTIES_FILTER_KEY, APPLICATION_FILTER_KEY, SQL_FILTER_KEY};
    struct field field;
    *expression = NULL;
    for (size_t i = 0; i < LENGTH(keys); i++) {
        if (!table_find(arguments, keys[i], &field))
            continue;
        if (!*expression) {
            *expression = xmalloc(sizeof **expression);
            **expression = (struct expression){.allocations = RING_OF(void *)};
        }
        if (!add_argument(*expression, keys[i], field, err)) {
            expression_free(*expression);
            *expression = NULL;
            return false;
        }
    }
    return true;
}

void expression_free(struct expression *expression)
{
    if (!expression)
        return;
    hash_free(&expression->variables);
    for (size_t i = 0; i < expression->allocations.count; i++)
        free(RING_AT(&expression->allocations, void *, i));
    ring_free(&expression->allocations);
    free(expression);
}
