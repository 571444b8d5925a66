/* The notations in which rows are printed. */
#include "mgmt/ctl/ctl.h"

/* ---- Cells ---- */

/* Escapes control characters, so that no name can forge a cell or a row, or steer the terminal. */
static void add_text(struct buffer *out, struct bytes text)
{
    static const char *const escapes[' '] = {['\t'] = "\\t", ['\n'] = "\\n", ['\r'] = "\\r"};
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (byte < ' ' && escapes[byte])
            buffer_add(out, bytes_of(escapes[byte]));
        else if (byte < ' ' || byte == 0x7F)
            buffer_format(out, "\\%03o", byte);
        else
            buffer_add_u8(out, byte);
    }
}

/* These hold field tables, which rabbitmqctl shows as lists of pairs. */
static bool is_table(const char *column)
{
    return bytes_has_word(BYTES("arguments client_properties properties"), ' ', bytes_of(column));
}

static void add_pairs(struct buffer *out, json_t *table)
{
    const char *key, *separator = "";
    json_t *value;
    buffer_add_u8(out, '[');
    json_object_foreach (table, key, value) {
        buffer_format(out, "%s{\"", separator);
        add_text(out, bytes_of(key));
        buffer_add(out, BYTES("\","));
        if (json_is_object(value))
            add_pairs(out, value);
        else
            document_write(out, value);
        buffer_add_u8(out, '}');
        separator = ",";
    }
    buffer_add_u8(out, ']');
}

static void add_cell(struct buffer *out, const char *column, json_t *value)
{
    bool is_verbatim = strcmp(column, "value") == 0;
    if (json_is_string(value) && !is_verbatim) {
        add_text(out, document_bytes(value));
    } else if (json_is_object(value) && is_table(column)) {
        add_pairs(out, value);
    } else if (json_is_array(value) && !is_verbatim) {
        buffer_add_u8(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            buffer_add(out, i ? BYTES(", ") : BYTES(""));
            add_cell(out, column, json_array_get(value, i));
        }
        buffer_add_u8(out, ']');
    } else if (!json_is_null(value)) {
        document_write(out, value);
    }
}

/* Returns the rows as arrays of strings, after the headers if those are wanted. */
static json_t *lines_of(const json_t *rows, bool with_headers)
{
    json_t *lines = json_array(), *value;
    struct buffer cell = {0};
    const char *column;
    for (size_t i = !with_headers; i <= json_array_size(rows) && json_array_size(rows); i++) {
        json_t *line = json_array();
        json_object_foreach (json_array_get(rows, i ? i - 1 : 0), column, value) {
            cell.size = 0;
            if (i)
                add_cell(&cell, column, value);
            json_array_append_new(line, document_text(i ? buffer_bytes(&cell) : bytes_of(column)));
        }
        json_array_append_new(lines, line);
    }
    buffer_free(&cell);
    return lines;
}

/* ---- Tables ---- */

static const char *cell_at(const json_t *line, size_t index)
{
    return json_string_value(json_array_get(line, index));
}

static void put_separated(const json_t *line, bool as_csv)
{
    for (size_t j = 0; j < json_array_size(line); j++) {
        fputs(j == 0 ? "" : as_csv ? "," : "\t", stdout);
        fputs(as_csv ? "\"" : "", stdout);
        for (const char *at = cell_at(line, j); *at; at++)
            printf("%c%s", *at, as_csv && *at == '"' ? "\"" : "");
        fputs(as_csv ? "\"" : "", stdout);
    }
    putchar('\n');
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static void put_rule(const int *widths, size_t count, const char *left, const char *middle, const char *right)
{
    for (size_t j = 0; j < count; j++) {
        fputs(j ? middle : left, stdout);
        for (int i = 0; i < widths[j] + 2; i++)
            fputs("─", stdout);
    }
    puts(right);
}

static void put_boxed(const json_t *lines)
{
    size_t count = json_array_size(json_array_get(lines, 0)), i;
    int *widths = xcalloc(count + 1, sizeof *widths);
    const json_t *line;
    json_array_foreach (lines, i, line)
        for (size_t j = 0; j < count; j++)
            widths[j] = MAX(widths[j], count_characters(cell_at(line, j)));
    json_array_foreach (lines, i, line) {
        put_rule(widths, count, i ? "├" : "┌", i ? "┼" : "┬", i ? "┤" : "┐");
        for (size_t j = 0; j < count; j++)
            printf("│ %s%*s ", cell_at(line, j), widths[j] - count_characters(cell_at(line, j)), "");
        puts("│");
    }
    if (count)
        put_rule(widths, count, "└", "┴", "┘");
    free(widths);
}

/* ---- JSON and Erlang ---- */

static json_t *triples_of(json_t *table)
{
    static const char *const types[] = {
        [JSON_OBJECT] = "table", [JSON_ARRAY] = "array", [JSON_STRING] = "longstr", [JSON_INTEGER] = "long",
        [JSON_REAL] = "double",  [JSON_TRUE] = "bool",   [JSON_FALSE] = "bool",     [JSON_NULL] = "void",
    };
    json_t *triples = json_array(), *value;
    const char *key;
    json_object_foreach (table, key, value)
        json_array_append_new(triples, json_pack("[s s o]", key, types[json_typeof(value)],
                                                 json_is_object(value) ? triples_of(value) : json_incref(value)));
    return triples;
}

static void put_json_rows(const json_t *rows)
{
    puts("[");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *out = json_object(), *cell;
        const char *column;
        json_object_foreach (json_array_get(rows, i), column, cell)
            json_object_set_new(out, column, is_table(column) ? triples_of(cell) : json_incref(cell));
        fputs(i ? "," : "", stdout);
        print_json(out);
        json_decref(out);
    }
    puts("]");
}

static void add_quoted(struct buffer *out, struct bytes text, char quote)
{
    buffer_add_u8(out, (uint8_t)quote);
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == (uint8_t)quote || text.data[i] == '\\')
            buffer_add_u8(out, '\\');
        add_text(out, (struct bytes){text.data + i, 1});
    }
    buffer_add_u8(out, (uint8_t)quote);
}

/* An object becomes a list of pairs whose keys are atoms, and a string becomes a binary. */
static void add_term(struct buffer *out, const json_t *value, const char *separator)
{
    if (json_is_string(value)) {
        buffer_add(out, BYTES("<<"));
        add_quoted(out, document_bytes(value), '"');
        buffer_add(out, BYTES(">>"));
        return;
    }
    if (!json_is_array(value) && !json_is_object(value)) {
        document_write(out, value);
        return;
    }
    size_t i;
    const char *key, *before = "";
    json_t *member;
    buffer_add_u8(out, '[');
    json_array_foreach (value, i, member) {
        buffer_add(out, bytes_of(i ? separator : ""));
        add_term(out, member, ",");
    }
    json_object_foreach ((json_t *)value, key, member) {
        buffer_format(out, "%s{", before);
        if (*key >= 'a' && !key[strspn(key, "abcdefghijklmnopqrstuvwxyz_0123456789")])
            buffer_add(out, bytes_of(key));
        else
            add_quoted(out, bytes_of(key), '\'');
        buffer_add_u8(out, ',');
        add_term(out, member, ",");
        buffer_add_u8(out, '}');
        before = separator;
    }
    buffer_add_u8(out, ']');
}

void format_erlang_term(const json_t *value)
{
    struct buffer text = {0};
    add_term(&text, value, ",\n ");
    printf("%.*s\n", BYTES_ARGS(buffer_bytes(&text)));
    buffer_free(&text);
}

void format_rows(enum formatter formatter, const json_t *rows, bool with_headers)
{
    if (formatter == FORMATTER_JSON) {
        put_json_rows(rows);
    } else if (formatter == FORMATTER_ERLANG) {
        format_erlang_term(rows);
    } else {
        json_t *lines = lines_of(rows, with_headers);
        if (formatter == FORMATTER_PRETTY_TABLE)
            put_boxed(lines);
        for (size_t i = 0; formatter != FORMATTER_PRETTY_TABLE && i < json_array_size(lines); i++)
            put_separated(json_array_get(lines, i), formatter == FORMATTER_CSV);
        json_decref(lines);
    }
}
