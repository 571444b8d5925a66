/* Prints banners, results and listings as rabbitmqctl does. */
#include "mgmt/ctl/ctl.h"

enum { COLUMNS_MAX = 64 };

struct column {
    struct bytes name, path; /* A path that begins with a quote is a constant. */
};

struct columns {
    struct column items[COLUMNS_MAX];
    size_t count;
};

void print_banner(struct invocation *run, const char *text)
{
    if (text && !run->quiet)
        puts(expand(run, text));
}

void print_done(struct invocation *run, const char *text)
{
    if (run->json)
        puts("{\"result\":\"ok\"}");
    else if (text && !run->options[OPTION_SILENT])
        puts(expand(run, text));
}

static void put_json(const json_t *value)
{
    struct buffer text = {0};
    document_write(&text, value);
    fwrite(text.data, 1, text.size, stdout);
    buffer_free(&text);
}

void print_json(const json_t *value)
{
    put_json(value);
    putchar('\n');
}

/* ---- Cells ---- */

/* Escapes control characters, so that no name can forge a cell or a row, or steer the terminal. */
static void put_text(struct bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        static const char *const escapes[' '] = {['\t'] = "\\t", ['\n'] = "\\n", ['\r'] = "\\r"};
        if (byte < ' ' && escapes[byte])
            fputs(escapes[byte], stdout);
        else if (byte < ' ' || byte == 0x7F)
            printf("\\%03o", byte);
        else
            putchar(byte);
    }
}

/* These hold field tables, which rabbitmqctl shows as lists of pairs. */
static bool is_table(struct column column)
{
    return bytes_equal(column.name, BYTES("arguments")) || bytes_equal(column.name, BYTES("client_properties")) ||
           bytes_equal(column.name, BYTES("properties"));
}

static void put_pairs(json_t *table)
{
    const char *key, *separator = "";
    json_t *value;
    putchar('[');
    json_object_foreach (table, key, value) {
        printf("%s{\"", separator);
        put_text(bytes_of(key));
        fputs("\",", stdout);
        if (json_is_object(value))
            put_pairs(value);
        else
            put_json(value);
        putchar('}');
        separator = ",";
    }
    putchar(']');
}

static void put_cell(struct column column, json_t *value)
{
    bool is_verbatim = bytes_equal(column.name, BYTES("value"));
    if (json_is_string(value) && !is_verbatim) {
        put_text(document_bytes(value));
    } else if (json_is_object(value) && is_table(column)) {
        put_pairs(value);
    } else if (json_is_array(value) && !is_verbatim) {
        putchar('[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            fputs(i ? ", " : "", stdout);
            put_cell(column, json_array_get(value, i));
        }
        putchar(']');
    } else if (value && !json_is_null(value)) {
        put_json(value);
    }
}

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

/* Returns a new reference. An absent value becomes an empty string. */
static json_t *cell_of(struct column column, const json_t *row)
{
    if (bytes_start_with(column.path, BYTES("'")))
        return document_text(bytes_skip(column.path, 1));
    json_t *value = document_find(row, column.path);
    return value && !json_is_null(value) ? json_incref(value) : json_string("");
}

/* ---- Listings ---- */

static void print_json_rows(const struct columns *columns, const json_t *rows)
{
    puts("[");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *out = json_object();
        for (const struct column *column = columns->items; column < columns->items + columns->count; column++) {
            json_t *cell = cell_of(*column, json_array_get(rows, i));
            json_object_setn_new(out, (const char *)column->name.data, column->name.size,
                                 is_table(*column) ? triples_of(cell) : json_incref(cell));
            json_decref(cell);
        }
        fputs(i ? "," : "", stdout);
        print_json(out);
        json_decref(out);
    }
    puts("]");
}

static void print_table(const struct columns *columns, const json_t *rows, bool with_headers)
{
    for (size_t j = 0; with_headers && json_array_size(rows) && j < columns->count; j++)
        printf("%.*s%c", BYTES_ARGS(columns->items[j].name), j + 1 < columns->count ? '\t' : '\n');
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (size_t j = 0; j < columns->count; j++) {
            json_t *cell = cell_of(columns->items[j], json_array_get(rows, i));
            put_cell(columns->items[j], cell);
            json_decref(cell);
            putchar(j + 1 < columns->count ? '\t' : '\n');
        }
    }
}

static struct column next_column(struct bytes *list)
{
    struct bytes path = bytes_take_word(list, ' '), name = bytes_take_word(&path, '=');
    assert(name.data);
    return (struct column){name, path.size ? path : name};
}

static bool find_column(const char *list, struct bytes name, struct column *column)
{
    for (struct bytes rest = bytes_of(list ? list : ""); rest.size;) {
        *column = next_column(&rest);
        if (bytes_equal(column->name, name))
            return true;
    }
    return false;
}

/* The names may also be separated by commas. */
static void choose_columns(struct invocation *run, struct columns *columns)
{
    const struct ctl_command *command = run->command;
    for (size_t i = 0; command->max_arguments == ANY_NUMBER && i < run->argument_count; i++) {
        for (struct bytes rest = bytes_of(run->arguments[i]); rest.size;) {
            struct bytes name = bytes_take_word(&rest, ',');
            if (columns->count == COLUMNS_MAX)
                fail_usage(run, "too many arguments.");
            struct column *column = &columns->items[columns->count++];
            if (!find_column(command->columns, name, column) && !find_column(command->other_columns, name, column))
                fail_usage(run, "Info key(s) %.*s are not supported", BYTES_ARGS(name));
        }
    }
    if (columns->count > 0)
        return;
    for (struct bytes rest = bytes_of(command->columns); rest.size;)
        columns->items[columns->count++] = next_column(&rest);
}

static void print_columns(const struct invocation *run, const struct columns *columns, const json_t *rows)
{
    if (run->json)
        print_json_rows(columns, rows);
    else
        print_table(columns, rows, !run->options[OPTION_SILENT] && !run->options[OPTION_NO_TABLE_HEADERS]);
}

void print_rows(struct invocation *run, const json_t *rows)
{
    struct columns columns = {0};
    choose_columns(run, &columns);
    print_columns(run, &columns, rows);
}

/* The warning goes to standard error, so that the table stays as scripts expect it. */
static void warn_of_stale_rows(const json_t *rows)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        count += json_is_true(json_object_get(json_array_get(rows, i), "stale"));
    if (count)
        fprintf(stderr, "Warning: the counts in %zu row(s) are stale or missing, because a queue is unavailable.\n",
                count);
}

void print_listing(struct invocation *run, const char *target)
{
    struct columns columns = {0};
    choose_columns(run, &columns);
    print_banner(run, run->command->banner);
    struct buffer query = {0};
    buffer_format(&query, "%s?columns=stale", target);
    for (size_t i = 0; i < columns.count; i++)
        buffer_format(&query, ",%.*s", BYTES_ARGS(columns.items[i].path));
    const json_t *rows = request(run, retain_buffer(run, &query), NULL, NULL).body;
    print_columns(run, &columns, rows);
    warn_of_stale_rows(rows);
}
