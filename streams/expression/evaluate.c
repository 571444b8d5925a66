/* Evaluates an expression in SQL's three-valued logic, in which a null is unknown. Only `true` matches. */
#include "core/base/logger.h"
#include "streams/expression/tree.h"

/* About a few milliseconds. Only long values with patterns that backtrack reach it. */
#define WORK_MAX (4 * MIB)

enum { DEFAULT_PRIORITY = 4 };

struct evaluation {
    struct amqp10_sections sections;
    uint64_t message, now;
    size_t work;
};

static const struct operand unknown = {.kind = OPERAND_NULL};

static struct operand truth(bool value)
{
    return (struct operand){OPERAND_BOOLEAN, .integer = value};
}

static bool is(struct operand operand, bool value)
{
    return operand.kind == OPERAND_BOOLEAN && operand.integer == value;
}

static bool is_number(struct operand operand)
{
    return operand.kind == OPERAND_INTEGER || operand.kind == OPERAND_REAL;
}

/* A long double holds any 64-bit integer exactly on the usual machines. */
static long double real_of(struct operand operand)
{
    return operand.kind == OPERAND_REAL ? operand.real : (long double)operand.integer;
}

/* Values of different kinds are unequal, and have no order. */
static bool compare(enum operation operation, struct operand left, struct operand right)
{
    bool is_less = false, is_greater = false, is_equal = left.kind == right.kind && left.integer == right.integer;
    if (left.kind == OPERAND_BYTES && right.kind == OPERAND_BYTES) {
        int order = bytes_compare(left.bytes, right.bytes);
        is_less = order < 0;
        is_greater = order > 0;
        is_equal = order == 0;
    } else if (is_number(left) && is_number(right)) {
        is_less = real_of(left) < real_of(right);
        is_greater = real_of(left) > real_of(right);
        is_equal = real_of(left) == real_of(right);
    } else if (operation != OP_EQUAL && operation != OP_UNEQUAL) {
        return false;
    }
    if (operation == OP_EQUAL || operation == OP_UNEQUAL)
        return is_equal == (operation == OP_EQUAL);
    if (operation == OP_LESS || operation == OP_GREATER)
        return operation == OP_LESS ? is_less : is_greater;
    return is_equal || (operation == OP_LESS_OR_EQUAL ? is_less : is_greater);
}

/* Returns false if the result is no integer, or too large for one. */
static bool calculate_exactly(enum operation operation, wide_integer left, wide_integer right, wide_integer *result)
{
    if (operation == OP_ADD)
        return !__builtin_add_overflow(left, right, result);
    if (operation == OP_SUBTRACT)
        return !__builtin_sub_overflow(left, right, result);
    if (operation == OP_MULTIPLY)
        return !__builtin_mul_overflow(left, right, result);
    *result = operation == OP_REMAINDER && right != -1 ? left % right : 0;
    return operation == OP_REMAINDER;
}

static struct operand calculate(enum operation operation, struct operand left, struct operand right)
{
    struct operand result = {.kind = OPERAND_INTEGER};
    if (!is_number(left) || !is_number(right) || (operation >= OP_DIVIDE && real_of(right) == 0))
        return unknown;
    if (left.kind == OPERAND_INTEGER && right.kind == OPERAND_INTEGER &&
        calculate_exactly(operation, left.integer, right.integer, &result.integer))
        return result;
    double a = (double)real_of(left), b = (double)real_of(right);
    if (operation == OP_ADD || operation == OP_SUBTRACT)
        return (struct operand){OPERAND_REAL, .real = operation == OP_ADD ? a + b : a - b};
    if (operation == OP_REMAINDER)
        return unknown;
    return (struct operand){OPERAND_REAL, .real = operation == OP_MULTIPLY ? a * b : a / b};
}

static size_t after_character(struct bytes text, size_t index)
{
    do
        index++;
    while (index < text.size && (text.data[index] & 0xC0) == 0x80);
    return index;
}

/* After a mismatch, only the last WILDCARD_ANY has to take more. */
static bool is_like(struct bytes text, struct bytes pattern, size_t *work)
{
    size_t at = 0, next = 0, retry_at = 0, retry_next = 0;
    for (; at < text.size && *work <= WORK_MAX; ++*work) {
        int wanted = next < pattern.size ? pattern.data[next] : -1;
        if (wanted == WILDCARD_ANY) {
            retry_next = ++next;
            retry_at = at;
        } else if (wanted == WILDCARD_ONE || wanted == text.data[at]) {
            at = wanted == WILDCARD_ONE ? after_character(text, at) : at + 1;
            next++;
        } else if (retry_next) {
            at = retry_at = after_character(text, retry_at);
            next = retry_next;
        } else {
            return false;
        }
    }
    while (next < pattern.size && pattern.data[next] == WILDCARD_ANY)
        next++;
    return next == pattern.size;
}

static struct operand match(enum operation operation, struct operand text, struct bytes pattern, size_t *work)
{
    if (text.kind != OPERAND_BYTES)
        return unknown;
    if (operation == OP_LIKE)
        return truth(is_like(text.bytes, pattern, work));
    size_t skipped = operation == OP_SUFFIX ? text.bytes.size - MIN(pattern.size, text.bytes.size) : 0;
    return truth(bytes_start_with(bytes_skip(text.bytes, skipped), pattern));
}

static struct operand evaluate(struct evaluation *self, const struct tree_node *node);

static struct operand evaluate_logic(struct evaluation *self, const struct tree_node *node, struct operand left)
{
    bool decisive = node->operation == OP_OR;
    if (is(left, decisive))
        return left;
    struct operand right = evaluate(self, node->right);
    return is(right, decisive) || (is(left, !decisive) && is(right, !decisive)) ? right : unknown;
}

static struct operand evaluate_binary(struct evaluation *self, const struct tree_node *node, struct operand left)
{
    if (node->operation <= OP_OR)
        return evaluate_logic(self, node, left);
    if (node->operation >= OP_LIKE)
        return match(node->operation, left, node->right->constant.bytes, &self->work);
    for (const struct tree_node *item = node->right; item && left.kind != OPERAND_NULL; item = item->next_in_list) {
        struct operand right = evaluate(self, item);
        self->work += MIN(left.bytes.size, right.bytes.size) / 16;
        if (node->operation == OP_IN && compare(OP_EQUAL, left, right))
            return truth(true);
        if (node->operation == OP_IN)
            continue;
        if (node->operation >= OP_ADD)
            return calculate(node->operation, left, right);
        return right.kind == OPERAND_NULL ? unknown : truth(compare(node->operation, left, right));
    }
    return left.kind == OPERAND_NULL ? unknown : truth(false);
}

static struct operand evaluate_leaf(const struct evaluation *self, const struct tree_node *node)
{
    struct amqp10_value value;
    switch (node->operation) {
    case OP_PRIORITY:
        value = amqp10_list_item(self->sections.header, HEADER_PRIORITY);
        return (struct operand){OPERAND_INTEGER,
                                .integer = value.code == AMQP10_UBYTE ? value.number : DEFAULT_PRIORITY};
    case OP_PROPERTY:
        value = amqp10_list_item(self->sections.properties, node->index);
        return operand_of(&value);
    case OP_APPLICATION:
        return node->variable->message == self->message ? node->variable->value : unknown;
    case OP_NOW:
        return (struct operand){OPERAND_INTEGER, .integer = self->now};
    default:
        return node->constant;
    }
}

static struct operand evaluate(struct evaluation *self, const struct tree_node *node)
{
    self->work += 4;
    if (!node->left)
        return evaluate_leaf(self, node);
    struct operand left = evaluate(self, node->left), zero = {.kind = OPERAND_INTEGER};
    switch (node->operation) {
    case OP_NOT:
        return left.kind == OPERAND_BOOLEAN ? truth(!left.integer) : unknown;
    case OP_IS_NULL:
        return truth(left.kind == OPERAND_NULL);
    case OP_PLUS:
    case OP_MINUS:
        return calculate(node->operation == OP_PLUS ? OP_ADD : OP_SUBTRACT, zero, left);
    default:
        return evaluate_binary(self, node, left);
    }
}

/* One pass serves all the names. */
static void read_variables(struct expression *expression, struct evaluation *self)
{
    self->work += self->sections.application.size;
    for (struct scanner in = scanner_of(self->sections.application); in.rest.size;) {
        struct amqp10_value name, value;
        amqp10_scan(&in, &name);
        amqp10_scan(&in, &value);
        struct variable *variable = HASH_FIND(&expression->variables, name.bytes, struct variable, by_name);
        if (!variable || !amqp10_is_text(&name))
            continue;
        variable->value = operand_of(&value);
        variable->message = self->message;
    }
}

bool expression_matches(struct expression *expression, struct bytes encoded, uint64_t now, size_t *work)
{
    struct evaluation self = {.message = ++expression->message_count, .now = now};
    if (!amqp10_find_sections(&self.sections, encoded))
        return true;
    if (expression->variables.count)
        read_variables(expression, &self);
    *work += self.work;
    self.work = 0;
    bool matches = is(evaluate(&self, expression->root), true);
    *work += self.work;
    if (self.work > WORK_MAX)
        logger_limited(LOGGER_WARNING, "a stream's filter lets a message pass, because it takes too long to match");
    return matches || self.work > WORK_MAX;
}
