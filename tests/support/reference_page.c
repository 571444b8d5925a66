#include "support/reference_page.h"

#include <criterion/criterion.h>

#include "core/base/file.h"

static void add_quoted(struct buffer *listed, struct bytes cell)
{
    for (bytes_take_word(&cell, '`'); cell.size; bytes_take_word(&cell, '`')) {
        struct bytes name = bytes_take_word(&cell, '`');
        const uint8_t *dot = memrchr(name.data, '.', name.size);
        struct bytes last = bytes_skip(name, dot ? (size_t)(dot + 1 - name.data) : name.size);
        name.size -= bytes_has_word(BYTES("NAME N"), ' ', last) ? last.size : 0;
        buffer_format(listed, "%.*s ", BYTES_ARGS(name));
    }
}

static void expect_subset(struct bytes part, struct bytes whole, const char *page, const char *fault)
{
    while (part.size) {
        struct bytes name = bytes_take_word(&part, ' ');
        cr_expect(bytes_has_word(whole, ' ', name), "%s %s %.*s", page, fault, BYTES_ARGS(name));
    }
}

void expect_page_lists(const char *page, const char *heading, struct bytes names)
{
    struct buffer text = {0}, listed = {0};
    struct error err;
    char *path = xformat(REFERENCE_DIRECTORY "/%s", page), *header = xformat("| %s |", heading);
    cr_assert(file_read(&text, path, MIB, &err), "%s", err.text);
    bool in_table = false;
    for (struct bytes rest = buffer_bytes(&text); rest.size;) {
        struct bytes line = bytes_take_word(&rest, '\n');
        in_table = bytes_start_with(line, bytes_of(header)) || (in_table && line.size);
        bytes_take_word(&line, '|');
        if (in_table)
            add_quoted(&listed, bytes_take_word(&line, '|'));
    }
    expect_subset(names, buffer_bytes(&listed), page, "lacks");
    expect_subset(buffer_bytes(&listed), names, page, "lists the unknown");
    buffer_free(&text);
    buffer_free(&listed);
    free(path);
    free(header);
}
