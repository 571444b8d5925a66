/* AMQP's property filters: a map of the values that a message must have. A string that begins with "&p:" or "&s:" is a
 * prefix or a suffix, "&&" stands for "&", and a null matches any value. */
#include "streams/expression/tree.h"

static const struct tree_node *parse_match(struct expression *expression, const struct tree_node *subject,
                                           const struct amqp10_value *reference, struct error *err)
{
    struct operand constant = operand_of(reference);
    enum operation operation = OP_EQUAL;
    if (reference->code == AMQP10_NULL)
        return tree_add(expression, OP_NOT, tree_add(expression, OP_IS_NULL, subject, NULL), NULL);
    if (constant.kind == OPERAND_NULL) {
        error_format(err, ERROR_INVALID, "a value must be of a simple type");
        return NULL;
    }
    if (reference->code == AMQP10_STRING && bytes_start_with(constant.bytes, BYTES("&"))) {
        if (bytes_start_with(constant.bytes, BYTES("&p:")) || bytes_start_with(constant.bytes, BYTES("&s:"))) {
            operation = constant.bytes.data[1] == 'p' ? OP_PREFIX : OP_SUFFIX;
        } else if (!bytes_start_with(constant.bytes, BYTES("&&"))) {
            error_format(err, ERROR_INVALID, "a string may begin with &p:, &s: or &&, but with no other &");
            return NULL;
        }
        constant.bytes = bytes_skip(constant.bytes, operation == OP_EQUAL ? 1 : BYTES("&p:").size);
    }
    return tree_add(expression, operation, subject, tree_add_constant(expression, constant));
}

const struct tree_node *property_filter_parse(struct expression *expression, struct bytes map, bool is_application,
                                              struct error *err)
{
    const struct tree_node *all = NULL;
    struct scanner in = scanner_of(map);
    for (size_t count = 0; count < FILTER_FIELDS_MAX && in.rest.size; count++) {
        struct amqp10_value key, reference;
        amqp10_scan(&in, &key);
        amqp10_scan(&in, &reference);
        const struct tree_node *subject = NULL, *match;
        if (amqp10_is_text(&key))
            subject =
                is_application ? tree_add_application(expression, key.bytes) : tree_add_property(expression, key.bytes);
        if (!subject) {
            error_format(err, ERROR_INVALID, "'%.*s' is not the name of a property", BYTES_ARGS(key.bytes));
            return NULL;
        }
        if (!(match = parse_match(expression, subject, &reference, err)))
            return NULL;
        all = all ? tree_add(expression, OP_AND, all, match) : match;
    }
    if (all && scanner_done(&in))
        return all;
    error_format(err, ERROR_INVALID, "it must be a map of 1 to %d properties", FILTER_FIELDS_MAX);
    return NULL;
}
