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

void print_json(const json_t *value)
{
    struct buffer text = {0};
    document_write(&text, value);
    buffer_add_u8(&text, '\n');
    fwrite(text.data, 1, text.size, stdout);
    buffer_free(&text);
}

bool print_if_structured(const struct invocation *run, const json_t *value)
{
    if (run->json)
        print_json(value);
    else if (run->formatter == FORMATTER_ERLANG)
        format_erlang_term(value);
    return run->json || run->formatter == FORMATTER_ERLANG;
}

/* ---- Listings ---- */

/* Returns a new reference. An absent value becomes an empty string. */
static json_t *cell_of(struct column column, const json_t *row)
{
    if (bytes_start_with(column.path, BYTES("'")))
        return document_text(bytes_skip(column.path, 1));
    json_t *value = document_find(row, column.path);
    return value && !json_is_null(value) ? json_incref(value) : json_string("");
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
    for (struct bytes rest = bytes_of(option_text(run, "verbose") ? command->other_columns : ""); rest.size;)
        columns->items[columns->count++] = next_column(&rest);
}

/* A column's name has "~" in place of a space. */
static json_t *pick_cells(const struct columns *columns, const json_t *row)
{
    json_t *cells = json_object();
    for (const struct column *column = columns->items; column < columns->items + columns->count; column++) {
        char *name = xformat("%.*s", BYTES_ARGS(column->name));
        for (char *at = name; (at = strchr(at, '~'));)
            *at = ' ';
        json_object_set_new(cells, name, cell_of(*column, row));
        free(name);
    }
    return cells;
}

static void print_columns(struct invocation *run, const struct columns *columns, const json_t *rows)
{
    json_t *picked = retain_json(run, json_array());
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!run->command->selects || run->command->selects(run, json_array_get(rows, i)))
            json_array_append_new(picked, pick_cells(columns, json_array_get(rows, i)));
    format_rows(run->formatter, picked, !run->options[OPTION_SILENT] && !run->options[OPTION_NO_TABLE_HEADERS]);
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
    buffer_format(&query, "%s%ccolumns=stale%s", target, strchr(target, '?') ? '&' : '?',
                  run->command->selects ? ",node,state,protocol" : "");
    for (size_t i = 0; i < columns.count; i++)
        buffer_format(&query, ",%.*s", BYTES_ARGS(columns.items[i].path));
    const json_t *rows = request(run, retain_buffer(run, &query), NULL, NULL).body;
    print_columns(run, &columns, rows);
    warn_of_stale_rows(rows);
}
