/* The SQL filter of AMQP, as far as RabbitMQ has it. From the loosest binding to the tightest:
 *
 *   OR | AND | NOT | comparison, [NOT] LIKE, [NOT] IN, IS [NOT] NULL | + - | * / % | sign | constant, name, UTC(), ( )
 *
 * After a fault the parser sees only the end, so that it returns by itself, and no function needs to check. */
#include "streams/expression/sql_lexer.h"

struct parser {
    struct expression *expression;
    struct sql_lexer lexer;
    const char *fault;
    size_t fault_position;
};

struct binary_operator {
    const char *text; /* NULL at the end of a list. */
    enum operation operation;
};

typedef struct tree_node *term_parser(struct parser *parser);

static struct tree_node *fail(struct parser *parser, const char *fault)
{
    if (!parser->fault) {
        parser->fault = fault;
        parser->fault_position = parser->lexer.position;
    }
    parser->lexer.kind = TOKEN_END;
    return tree_add(parser->expression, OP_CONSTANT, NULL, NULL);
}

static void advance(struct parser *parser)
{
    const char *fault = parser->fault ? NULL : sql_lexer_next(&parser->lexer);
    if (fault)
        fail(parser, fault);
}

static bool take(struct parser *parser, const char *text)
{
    const struct sql_lexer *lexer = &parser->lexer;
    if ((lexer->kind != TOKEN_SYMBOL && lexer->kind != TOKEN_WORD) || !bytes_equal_any_case(lexer->value.bytes, text))
        return false;
    advance(parser);
    return true;
}

static void expect(struct parser *parser, const char *text, const char *fault)
{
    if (!take(parser, text))
        fail(parser, fault);
}

static struct tree_node *negate_if(struct parser *parser, bool negates, struct tree_node *node)
{
    return negates ? tree_add(parser->expression, OP_NOT, node, NULL) : node;
}

static const struct binary_operator *take_operator(struct parser *parser, const struct binary_operator *operators)
{
    for (; operators->text; operators++)
        if (take(parser, operators->text))
            return operators;
    return NULL;
}

static struct tree_node *parse_chain(struct parser *parser, term_parser *parse_term,
                                     const struct binary_operator *operators)
{
    struct tree_node *node = parse_term(parser);
    for (const struct binary_operator *found; (found = take_operator(parser, operators));)
        node = tree_add(parser->expression, found->operation, node, parse_term(parser));
    return node;
}

/* ---- Values ---- */

static struct tree_node *parse_condition(struct parser *parser);

static bool is_reserved(struct bytes word)
{
    static const char *const words[] = {"and",   "or",     "not",    "like",      "in",  "is",
                                        "null",  "escape", "exists", "nan",       "inf", "lower",
                                        "upper", "left",   "right",  "substring", "date"};
    for (size_t i = 0; i < LENGTH(words); i++)
        if (bytes_equal_any_case(word, words[i]))
            return true;
    return false;
}

static struct tree_node *parse_name(struct parser *parser)
{
    struct bytes word = parser->lexer.value.bytes, name = word, section = bytes_take_word(&name, '.');
    struct tree_node *node = NULL;
    if (is_reserved(word))
        return fail(parser, "expected a value; a name that is a keyword needs [brackets]");
    if (section.size == word.size)
        node = tree_add_application(parser->expression, word);
    else if (bytes_has_word(BYTES("a application_properties"), ' ', section) && name.size)
        node = tree_add_application(parser->expression, name);
    else if (bytes_has_word(BYTES("p properties"), ' ', section))
        node = tree_add_property(parser->expression, name);
    else if (bytes_has_word(BYTES("h header"), ' ', section) && bytes_equal(name, BYTES("priority")))
        node = tree_add(parser->expression, OP_PRIORITY, NULL, NULL);
    return node ? node : fail(parser, "no filter can read this field");
}

static struct tree_node *parse_primary(struct parser *parser)
{
    const struct sql_lexer *lexer = &parser->lexer;
    struct tree_node *node;
    if (take(parser, "(")) {
        node = parse_condition(parser);
        expect(parser, ")", "expected )");
        return node;
    }
    if (take(parser, "utc")) {
        expect(parser, "(", "expected UTC()");
        expect(parser, ")", "expected UTC()");
        return tree_add(parser->expression, OP_NOW, NULL, NULL);
    }
    bool is_true = take(parser, "true");
    if (is_true || take(parser, "false"))
        return tree_add_constant(parser->expression, (struct operand){OPERAND_BOOLEAN, .integer = is_true});
    if (lexer->kind == TOKEN_WORD)
        node = parse_name(parser);
    else if (lexer->kind == TOKEN_DELIMITED_NAME)
        node = tree_add_application(parser->expression, lexer->value.bytes);
    else if (lexer->kind == TOKEN_STRING || lexer->kind == TOKEN_OTHER_CONSTANT)
        node = tree_add_constant(parser->expression, lexer->value);
    else
        node = fail(parser, "expected a value");
    advance(parser);
    return node;
}

static struct tree_node *parse_signed(struct parser *parser)
{
    static const struct binary_operator signs[] = {{"+", OP_PLUS}, {"-", OP_MINUS}, {0}};
    const struct binary_operator *sign = take_operator(parser, signs);
    struct tree_node *node = parse_primary(parser);
    return sign ? tree_add(parser->expression, sign->operation, node, NULL) : node;
}

static struct tree_node *parse_product(struct parser *parser)
{
    static const struct binary_operator operators[] = {{"*", OP_MULTIPLY}, {"/", OP_DIVIDE}, {"%", OP_REMAINDER}, {0}};
    return parse_chain(parser, parse_signed, operators);
}

static struct tree_node *parse_sum(struct parser *parser)
{
    static const struct binary_operator operators[] = {{"+", OP_ADD}, {"-", OP_SUBTRACT}, {0}};
    return parse_chain(parser, parse_product, operators);
}

/* ---- Conditions ---- */

static struct bytes take_string(struct parser *parser)
{
    if (parser->lexer.kind != TOKEN_STRING)
        return fail(parser, "expected a string")->constant.bytes;
    struct bytes text = tree_add_constant(parser->expression, parser->lexer.value)->constant.bytes;
    advance(parser);
    return text;
}

static bool is_one_character(struct bytes text)
{
    size_t starts = 0;
    for (size_t i = 0; i < text.size; i++)
        starts += (text.data[i] & 0xC0) != 0x80;
    return starts == 1;
}

static struct tree_node *parse_pattern(struct parser *parser)
{
    struct scanner in = scanner_of(take_string(parser));
    struct bytes escape = BYTES("");
    if (take(parser, "escape") && !is_one_character(escape = take_string(parser)))
        return fail(parser, "ESCAPE takes one character");
    struct buffer pattern = {0};
    while (in.rest.size) {
        bool is_escaped = escape.size && bytes_start_with(in.rest, escape);
        scan_bytes(&in, is_escaped ? escape.size : 0);
        uint8_t byte = scan_u8(&in);
        if (!is_escaped && (byte == '%' || byte == '_'))
            byte = byte == '%' ? WILDCARD_ANY : WILDCARD_ONE;
        buffer_add_u8(&pattern, byte);
    }
    struct tree_node *node =
        tree_add_constant(parser->expression, (struct operand){OPERAND_BYTES, .bytes = buffer_bytes(&pattern)});
    buffer_free(&pattern);
    return in.failed ? fail(parser, "a pattern ends with its escape character") : node;
}

static struct tree_node *parse_list(struct parser *parser)
{
    expect(parser, "(", "expected (");
    struct tree_node *first = parse_sum(parser);
    for (struct tree_node *last = first, *next; take(parser, ","); last = next)
        last->next_in_list = next = parse_sum(parser);
    expect(parser, ")", "expected , or )");
    return first;
}

static struct tree_node *parse_predicate(struct parser *parser)
{
    static const struct binary_operator comparisons[] = {
        {"=", OP_EQUAL},          {"<>", OP_UNEQUAL}, {"!=", OP_UNEQUAL},          {"<", OP_LESS},
        {"<=", OP_LESS_OR_EQUAL}, {">", OP_GREATER},  {">=", OP_GREATER_OR_EQUAL}, {0}};
    struct expression *expression = parser->expression;
    struct tree_node *left = parse_sum(parser);
    const struct binary_operator *comparison = take_operator(parser, comparisons);
    if (comparison)
        return tree_add(expression, comparison->operation, left, parse_sum(parser));
    bool is_null_test = take(parser, "is"), negates = take(parser, "not");
    if (is_null_test) {
        expect(parser, "null", "expected NULL");
        return negate_if(parser, negates, tree_add(expression, OP_IS_NULL, left, NULL));
    }
    if (take(parser, "like"))
        return negate_if(parser, negates, tree_add(expression, OP_LIKE, left, parse_pattern(parser)));
    if (take(parser, "in"))
        return negate_if(parser, negates, tree_add(expression, OP_IN, left, parse_list(parser)));
    return negates ? fail(parser, "expected LIKE or IN") : left;
}

static struct tree_node *parse_negation(struct parser *parser)
{
    return take(parser, "not") ? negate_if(parser, true, parse_negation(parser)) : parse_predicate(parser);
}

static struct tree_node *parse_conjunction(struct parser *parser)
{
    return parse_chain(parser, parse_negation, (const struct binary_operator[]){{"and", OP_AND}, {0}});
}

static struct tree_node *parse_condition(struct parser *parser)
{
    return parse_chain(parser, parse_conjunction, (const struct binary_operator[]){{"or", OP_OR}, {0}});
}

const struct tree_node *sql_parse(struct expression *expression, struct bytes text, struct error *err)
{
    struct parser parser = {expression, .lexer = {.text = text, .rest = text}};
    if (text.size > SQL_SIZE_MAX || bytes_utf8_prefix(text) < text.size) {
        error_format(err, ERROR_INVALID, "it must be UTF-8, of at most %d bytes", SQL_SIZE_MAX);
        return NULL;
    }
    advance(&parser);
    const struct tree_node *root = parse_condition(&parser);
    if (parser.lexer.kind != TOKEN_END)
        fail(&parser, "expected AND, OR or the end");
    buffer_free(&parser.lexer.scratch);
    if (parser.fault)
        error_format(err, ERROR_INVALID, "at byte %zu, %s", parser.fault_position + 1, parser.fault);
    return parser.fault ? NULL : root;
}
