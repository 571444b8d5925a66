#include "auth/ldap/query.h"

#include <ctype.h>

#include "core/base/percent.h"
#include "core/base/scanner.h"
#include "policy/pattern.h"

/* Each function that reads returns false after filling `err`, and leaves what it has built for the caller to free. */
struct query_parser {
    struct bytes text;
    struct scanner in;
    unsigned depth;
    struct error *err;
};

typedef bool item_reader(struct query_parser *parser, struct ldap_query *query);

/* ---- Erlang's tokens ---- */

/* Zero at the end. */
static uint8_t peek(const struct query_parser *parser)
{
    return parser->in.rest.size ? *parser->in.rest.data : 0;
}

static uint8_t peek_token(struct query_parser *parser)
{
    while (isspace(peek(parser)) || peek(parser) == '%')
        if (scan_u8(&parser->in) == '%')
            bytes_take_word(&parser->in.rest, '\n');
    return peek(parser);
}

static PRINTF_LIKE(2) bool refuse(const struct query_parser *parser, const char *format, ...)
{
    char cause[sizeof parser->err->text];
    FORMAT_ARGUMENTS(cause, format);
    size_t line = 1, column = 1;
    for (size_t i = 0; i < parser->text.size - parser->in.rest.size; i++) {
        line += parser->text.data[i] == '\n';
        column = parser->text.data[i] == '\n' ? 1 : column + 1;
    }
    return error_set(parser->err, ERROR_SYNTAX, "line %zu, column %zu of the query: %s", line, column, cause);
}

static bool accept_token(struct query_parser *parser, const char *token)
{
    peek_token(parser);
    bool found = bytes_start_with(parser->in.rest, bytes_of(token));
    scan_bytes(&parser->in, found ? strlen(token) : 0);
    return found;
}

static bool expect(struct query_parser *parser, const char *token)
{
    return accept_token(parser, token) || refuse(parser, "expected '%s'", token);
}

static uint8_t read_digits(struct query_parser *parser, int base, unsigned count)
{
    int value = 0;
    for (int digit; count-- && (digit = hex_digit_value(peek(parser))) >= 0 && digit < base; scan_u8(&parser->in))
        value = value * base + digit;
    return (uint8_t)value;
}

/* Reads what follows a backslash. Zero stands for an escape that is broken, or has no use in a query. */
static uint8_t read_escape(struct query_parser *parser)
{
    static const char letters[] = "bdefnrstv", meanings[] = "\b\x7F\x1B\f\n\r \t\v";
    if (peek(parser) >= '0' && peek(parser) <= '7')
        return read_digits(parser, 8, 3);
    uint8_t letter = scan_u8(&parser->in);
    if (letter == 'x')
        return read_digits(parser, 16, 2);
    const char *known = strchr(letters, letter);
    return known ? (uint8_t)meanings[known - letters] : letter;
}

static bool read_quoted(struct query_parser *parser, struct buffer *out)
{
    uint8_t quote = scan_u8(&parser->in);
    while (peek(parser) != quote) {
        if (!peek(parser))
            return refuse(parser, "a quote is not closed");
        uint8_t byte = scan_u8(&parser->in);
        if (byte == '\\' && !(byte = read_escape(parser)))
            return refuse(parser, "this escape is not supported");
        buffer_add_u8(out, byte);
    }
    scan_u8(&parser->in);
    return true;
}

static bool keep(struct buffer *text, struct bytes *out, bool ok)
{
    bytes_free(*out);
    *out = bytes_copy(buffer_bytes(text));
    buffer_free(text);
    return ok;
}

static bool is_at_string(struct query_parser *parser)
{
    return peek_token(parser) == '"' || peek(parser) == '<';
}

/* Also takes a binary. Strings that follow each other are joined. */
static bool read_string(struct query_parser *parser, struct bytes *out)
{
    struct buffer text = {0};
    bool is_binary = accept_token(parser, "<<");
    bool ok = peek_token(parser) == '"' || refuse(parser, "expected a string in double quotes");
    while (ok && peek_token(parser) == '"')
        ok = read_quoted(parser, &text);
    return keep(&text, out, ok && (!is_binary || expect(parser, ">>")));
}

static bool read_atom(struct query_parser *parser, struct bytes *out)
{
    struct buffer text = {0};
    if (peek_token(parser) == '\'')
        return keep(&text, out, read_quoted(parser, &text));
    if (!islower(peek(parser)))
        return refuse(parser, "expected an atom, which is a word in lower case or in single quotes");
    while (isalnum(peek(parser)) || peek(parser) == '_' || peek(parser) == '@')
        buffer_add_u8(&text, scan_u8(&parser->in));
    return keep(&text, out, true);
}

static bool read_choice(struct query_parser *parser, const char *const *words, const char *expected, int *index)
{
    struct bytes word = {0};
    bool ok = read_atom(parser, &word) && ((*index = bytes_find_word(words, word)) >= 0 ||
                                           refuse(parser, "expected %s, not '%.*s'", expected, BYTES_ARGS(word)));
    bytes_free(word);
    return ok;
}

/* ---- Queries ---- */

static item_reader read_condition, read_text;

static bool read_item(struct query_parser *parser, struct ldap_query **slot, item_reader *read)
{
    if (parser->depth == LDAP_QUERY_DEPTH_MAX)
        return refuse(parser, "queries are nested more than %d deep", LDAP_QUERY_DEPTH_MAX);
    *slot = xcalloc(1, sizeof **slot);
    parser->depth++;
    bool ok = read(parser, *slot);
    parser->depth--;
    return ok;
}

static bool read_list(struct query_parser *parser, struct ldap_query **slot, item_reader *read)
{
    if (!expect(parser, "["))
        return false;
    if (accept_token(parser, "]"))
        return true;
    for (; read_item(parser, slot, read); slot = &(*slot)->next)
        if (!accept_token(parser, ","))
            return expect(parser, "]");
    return false;
}

static bool read_template(struct query_parser *parser, struct ldap_query *query)
{
    return read_string(parser, &query->template) &&
           (ldap_template_check(query->template, VARIABLE_COUNT, parser->err) ||
            refuse(parser, "%s", parser->err->text));
}

static bool read_attribute(struct query_parser *parser, struct ldap_query *query)
{
    return read_string(parser, &query->attribute) &&
           (ldap_is_attribute_name(query->attribute) || refuse(parser, "that is not the name of an attribute"));
}

static bool read_group(struct query_parser *parser, struct ldap_query *query)
{
    static const char *const scopes[] = {"subtree", "onelevel", "one_level", "singlelevel", "single_level", NULL};
    int scope = 0;
    query->attribute = bytes_copy(BYTES("member"));
    bool ok = read_template(parser, query) && (!accept_token(parser, ",") || read_attribute(parser, query));
    if (ok && query->form == FORM_IN_GROUP_NESTED && accept_token(parser, ","))
        ok = read_choice(parser, scopes, "subtree or onelevel", &scope);
    query->is_one_level = scope > 0;
    return ok;
}

static bool read_case(struct query_parser *parser, struct ldap_query *query)
{
    if (!expect(parser, "{") || !read_atom(parser, &query->label))
        return false;
    query->variable = ldap_variable_find(query->label);
    if (query->variable == VARIABLE_COUNT)
        return refuse(parser, "there is no variable %.*s", BYTES_ARGS(query->label));
    return expect(parser, ",") &&
           (is_at_string(parser) ? read_string(parser, &query->label) : read_atom(parser, &query->label)) &&
           expect(parser, ",") && read_condition(parser, query) && expect(parser, "}");
}

/* Values are escaped, so whether a pattern is valid hardly depends on them. */
static bool check_pattern(const struct query_parser *parser, const struct ldap_query *source)
{
    struct ldap_variables samples;
    for (enum ldap_variable variable = 0; variable < VARIABLE_COUNT; variable++)
        samples.values[variable] = BYTES("a");
    struct bytes filled = ldap_template_fill(source->template, &samples, ESCAPE_FOR_PATTERN);
    struct pattern *pattern = pattern_compile(filled, parser->err);
    bool ok = pattern || refuse(parser, "%s", parser->err->text);
    pattern_free(pattern);
    bytes_free(filled);
    return ok;
}

static bool read_comparison(struct query_parser *parser, struct ldap_query *query)
{
    if (!read_item(parser, &query->operands, read_text) || !expect(parser, ",") ||
        !read_item(parser, &query->operands->next, read_text))
        return false;
    const struct ldap_query *second = query->operands->next;
    return query->form != FORM_MATCH || second->form != FORM_STRING || check_pattern(parser, second);
}

static bool read_operands(struct query_parser *parser, struct ldap_query *query)
{
    static const char *const truths[] = {"false", "true", NULL};
    int truth = 0;
    switch (query->form) {
    case FORM_CONSTANT:
        if (!read_choice(parser, truths, "true or false", &truth))
            return false;
        query->constant = truth;
        return true;
    case FORM_IN_GROUP:
    case FORM_IN_GROUP_NESTED:
        return read_group(parser, query);
    case FORM_FOR:
        return read_list(parser, &query->operands, read_case);
    case FORM_AND:
    case FORM_OR:
        return read_list(parser, &query->operands, read_condition);
    case FORM_NOT:
        return read_item(parser, &query->operands, read_condition);
    case FORM_EQUALS:
    case FORM_MATCH:
        return read_comparison(parser, query);
    case FORM_ATTRIBUTE:
        return read_template(parser, query) && expect(parser, ",") && read_attribute(parser, query);
    default:
        return read_template(parser, query);
    }
}

static bool read_form(struct query_parser *parser, struct ldap_query *query, const char *const *names,
                      enum ldap_form first, const char *expected)
{
    int index = 0;
    if (!expect(parser, "{") || !read_choice(parser, names, expected, &index))
        return false;
    query->form = first + (unsigned)index;
    return expect(parser, ",") && read_operands(parser, query) && expect(parser, "}");
}

static bool read_condition(struct query_parser *parser, struct ldap_query *query)
{
    static const char *const names[] = {"constant", "exists", "in_group", "in_group_nested", "for", "and",
                                        "or",       "not",    "equals",   "match",           NULL};
    return read_form(parser, query, names, FORM_CONSTANT, "a query that is true or false");
}

static bool read_text(struct query_parser *parser, struct ldap_query *query)
{
    static const char *const names[] = {"string", "attribute", NULL};
    query->form = FORM_STRING;
    return is_at_string(parser) ? read_template(parser, query)
                                : read_form(parser, query, names, FORM_STRING, "string or attribute");
}

static bool read_tag(struct query_parser *parser, struct ldap_query *query)
{
    if (!expect(parser, "{") || !read_atom(parser, &query->label))
        return false;
    if (!query->label.size || memchr(query->label.data, ' ', query->label.size) ||
        bytes_utf8_prefix(query->label) != query->label.size)
        return refuse(parser, "a tag is one word");
    return expect(parser, ",") && read_condition(parser, query) && expect(parser, "}");
}

static bool conclude(struct query_parser *parser, struct ldap_query **query, bool ok)
{
    accept_token(parser, ".");
    peek_token(parser);
    if (ok && (!parser->in.rest.size || refuse(parser, "there is text after its end")))
        return true;
    ldap_query_free(*query);
    *query = NULL;
    return false;
}

bool ldap_query_parse(struct bytes text, struct ldap_query **query, struct error *err)
{
    struct query_parser parser = {text, scanner_of(text), .err = err};
    *query = NULL;
    return conclude(&parser, query, read_item(&parser, query, read_condition));
}

bool ldap_query_parse_tags(struct bytes text, struct ldap_query **first, struct error *err)
{
    struct query_parser parser = {text, scanner_of(text), .err = err};
    *first = NULL;
    return conclude(&parser, first, read_list(&parser, first, read_tag));
}

bool ldap_is_attribute_name(struct bytes name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum(name.data[i]) && !(i && strchr("-_.;", name.data[i])))
            return false;
    return name.size > 0;
}

void ldap_query_free(struct ldap_query *query)
{
    for (struct ldap_query *next; query; query = next) {
        next = query->next;
        ldap_query_free(query->operands);
        bytes_free(query->template);
        bytes_free(query->attribute);
        bytes_free(query->label);
        free(query);
    }
}
