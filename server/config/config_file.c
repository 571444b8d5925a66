#include "server/config/config_file.h"

#include "core/base/file.h"
#include "core/base/scanner.h"

#include <glob.h>

#define FILE_SIZE_MAX MIB
#define BYTE_ORDER_MARK BYTES("\xEF\xBB\xBF")
#define NO_BREAK_SPACE BYTES("\xC2\xA0")

static bool read_text(struct buffer *text, const char *path, struct error *err)
{
    if (!file_read(text, path, FILE_SIZE_MAX, err))
        return false;
    if (memchr(text->data, '\0', text->size))
        return error_set(err, ERROR_SYNTAX, "%s: holds NUL bytes; if it is UTF-16, save it as UTF-8", path);
    return true;
}

/* Takes bytes up to the first of `stops`, or to the end. */
static struct bytes scan_until(struct scanner *in, const char *stops)
{
    size_t size = 0;
    while (size < in->rest.size && !strchr(stops, in->rest.data[size]))
        size++;
    return scan_bytes(in, size);
}

static bool scan_literal(struct scanner *in, struct bytes literal)
{
    bool found = bytes_start_with(in->rest, literal);
    if (found)
        scan_bytes(in, literal.size);
    return found;
}

/* No-break spaces come with text that was copied from a web page. */
static void skip_spaces(struct scanner *in)
{
    while (scan_literal(in, BYTES(" ")) || scan_literal(in, BYTES("\t")) || scan_literal(in, NO_BREAK_SPACE))
        continue;
}

static struct bytes trim_end(struct bytes text)
{
    size_t size = 0;
    struct scanner in = scanner_of(text);
    for (skip_spaces(&in); in.rest.size; skip_spaces(&in)) {
        scan_u8(&in);
        size = text.size - in.rest.size;
    }
    return (struct bytes){text.data, size};
}

static bool at_line_end(struct scanner *line)
{
    skip_spaces(line);
    return line->rest.size == 0 || line->rest.data[0] == '#';
}

struct lines {
    struct scanner rest;
    unsigned number; /* Of the line that was taken last. */
};

static struct scanner take_line(struct lines *lines)
{
    /* A byte-order mark may begin any line, because files get concatenated. */
    scan_literal(&lines->rest, BYTE_ORDER_MARK);
    struct bytes line = scan_until(&lines->rest, "\r\n");
    scan_literal(&lines->rest, BYTES("\r"));
    scan_literal(&lines->rest, BYTES("\n"));
    lines->number++;
    return scanner_of(line);
}

static bool is_triple_quote(struct scanner line)
{
    skip_spaces(&line);
    return scan_literal(&line, BYTES("'''")) && at_line_end(&line);
}

/* The value runs from the first text to the last, without the blanks around them. */
static const char *scan_long_value(struct lines *lines, struct bytes *value)
{
    *value = BYTES("");
    while (lines->rest.rest.size) {
        struct scanner line = take_line(lines);
        if (is_triple_quote(line))
            return NULL;
        skip_spaces(&line);
        struct bytes text = trim_end(line.rest);
        if (text.size)
            *value = value->size ? (struct bytes){value->data, (size_t)(text.data - value->data) + text.size} : text;
    }
    return "no later line has only the closing '''";
}

/* Returns what is wrong, or NULL. */
static const char *scan_value(struct scanner *line, struct lines *lines, struct bytes *value)
{
    if (at_line_end(line))
        return "the value is missing; write '' for an empty one";
    if (is_triple_quote(*line))
        return scan_long_value(lines, value);
    /* As in RabbitMQ, a quote that is never closed is part of the value. */
    struct scanner quoted = *line;
    if (scan_literal(&quoted, BYTES("'"))) {
        *value = scan_until(&quoted, "'");
        if (scan_literal(&quoted, BYTES("'")))
            return at_line_end(&quoted) ? NULL : "there is text after the closing quote";
    }
    *value = trim_end(scan_until(line, "#"));
    return NULL;
}

static void add_entry(struct config_file *file, struct config_entry entry)
{
    for (size_t i = 0; i < file->entries.count; i++) {
        const struct config_entry *earlier = ring_at(&file->entries, i);
        if (bytes_equal(earlier->key, entry.key)) {
            ring_remove(&file->entries, i, 1);
            break;
        }
    }
    RING_PUSH(&file->entries, struct config_entry) = entry;
}

static const char *keep(struct config_file *file, char *text)
{
    return RING_PUSH(&file->texts, char *) = text;
}

static bool expand_variables(struct config_file *file, struct config_entry *entry, struct error *err)
{
    const char *text = keep(file, xformat("%.*s", BYTES_ARGS(entry->value))), *start, *end;
    for (size_t from = 0; (start = strstr(text + from, "$(")) && (end = strchr(start, ')'));) {
        const char *name = keep(file, xformat("%.*s", (int)(end - start - 2), start + 2)), *value = getenv(name);
        if (!value)
            return error_set(err, ERROR_SYNTAX, "%s: %.*s: the environment has no variable %s", entry->origin,
                             BYTES_ARGS(entry->key), name);
        from = (size_t)(start - text) + strlen(value);
        text = keep(file, xformat("%.*s%s%s", (int)(start - text), text, value, end + 1));
    }
    entry->value = bytes_of(text);
    return true;
}

struct bytes config_entry_name(const struct config_entry *entry)
{
    struct scanner key = scanner_of(entry->key);
    return scan_until(&key, ":'\"");
}

/* The path may have wildcards, and is relative to the including file. */
static bool include(struct config_file *file, struct bytes pattern, const char *from, struct error *err)
{
    enum { INCLUDE_DEPTH_MAX = 8 };
    const char *slash = bytes_start_with(pattern, BYTES("/")) ? NULL : strrchr(from, '/');
    const char *whole = keep(file, xformat("%.*s%.*s", slash ? (int)(slash + 1 - from) : 0, from, BYTES_ARGS(pattern)));
    if (file->depth == INCLUDE_DEPTH_MAX)
        return error_set(err, ERROR_SYNTAX, "%s: includes are nested more than %d deep", from, INCLUDE_DEPTH_MAX);
    glob_t found = {0};
    glob(whole, GLOB_NOMAGIC, NULL, &found);
    bool ok = true;
    file->depth++;
    for (size_t i = 0; ok && i < found.gl_pathc; i++)
        ok = config_file_read(file, found.gl_pathv[i], err);
    file->depth--;
    globfree(&found);
    return ok;
}

/* Takes a line such as `export NAME="value"`. Anything that only a shell could work out is refused. */
static bool parse_shell_line(struct config_file *file, struct scanner line, const char *origin, struct error *err)
{
    scan_literal(&line, BYTES("export "));
    struct config_entry entry = {.key = scan_until(&line, "= \t"), .origin = origin};
    bool is_assignment = scan_literal(&line, BYTES("=")), is_literal = scan_literal(&line, BYTES("'"));
    const char *end = is_literal ? "'" : " \t";
    if (!is_literal && scan_literal(&line, BYTES("\"")))
        end = "\"";
    entry.value = scan_until(&line, end);
    scan_bytes(&line, MIN(line.rest.size, 1));
    struct scanner value = scanner_of(entry.value);
    if (!is_assignment || !at_line_end(&line) || (!is_literal && scan_until(&value, "$`").size < entry.value.size))
        return error_set(err, ERROR_SYNTAX,
                         "%s: expected NAME=value, without commands or variables; set it in the environment instead",
                         origin);
    add_entry(file, entry);
    return true;
}

static bool parse_line(struct config_file *file, struct lines *lines, const char *path, struct error *err)
{
    struct scanner line = take_line(lines);
    if (at_line_end(&line))
        return true;
    const char *origin = keep(file, xformat("%s:%u", path, lines->number));
    if (file->is_shell)
        return parse_shell_line(file, line, origin, err);
    struct config_entry entry = {.key = trim_end(scan_until(&line, "=# \t")), .origin = origin};
    if (!at_line_end(&line) && bytes_equal(entry.key, BYTES("include")) && line.rest.data[0] != '=')
        return include(file, trim_end(scan_until(&line, "#")), path, err);
    const char *fault = "expected 'key = value'";
    if (entry.key.size && scan_literal(&line, BYTES("=")))
        fault = scan_value(&line, lines, &entry.value);
    struct bytes shown = config_entry_name(&entry);
    if (fault)
        return error_set(err, ERROR_SYNTAX, "%s: %.*s%s%s", entry.origin, BYTES_ARGS(shown), shown.size ? ": " : "",
                         fault);
    if (!expand_variables(file, &entry, err))
        return false;
    add_entry(file, entry);
    return true;
}

bool config_file_read(struct config_file *file, const char *path, struct error *err)
{
    struct buffer text = {0};
    bool ok = read_text(&text, path, err);
    keep(file, (char *)text.data);
    for (struct lines lines = {scanner_of(buffer_bytes(&text)), 0}; ok && lines.rest.rest.size;)
        ok = parse_line(file, &lines, path, err);
    return ok;
}

void config_file_set(struct config_file *file, const char *key, const char *origin, const char *format, ...)
{
    char value[4 * KIB];
    FORMAT_ARGUMENTS(value, format);
    add_entry(file, (struct config_entry){bytes_of(key), bytes_of(keep(file, xstrdup(value))), origin});
}

bool config_file_sets(const struct config_file *file, const char *prefix)
{
    RING_EACH (entry, &file->entries, const struct config_entry)
        if (bytes_start_with(entry->key, bytes_of(prefix)))
            return true;
    return false;
}

void config_file_free(struct config_file *file)
{
    file_list_free(&file->texts);
    ring_free(&file->entries);
}
