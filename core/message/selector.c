#include "core/message/selector.h"

#include "core/message/table.h"

static bool has_headers(const struct message *message, struct bytes headers)
{
    struct buffer wanted_space = {0}, found_space = {0};
    struct scanner in = scanner_of(headers);
    struct bytes key;
    bool matches = true;
    for (struct field wanted; matches && table_next(&in, &key, &wanted);) {
        struct bytes found = message_header_text(message, key, &found_space);
        matches = wanted.type == FIELD_VOID ? !found.data
                                            : found.data && bytes_equal(found, field_text(wanted, &wanted_space));
    }
    buffer_free(&wanted_space);
    buffer_free(&found_space);
    return matches;
}

bool selector_matches(struct message_selector selector, const struct message *message)
{
    struct bytes body = message_body(message), text = selector.contains;
    return has_headers(message, selector.headers) &&
           (text.size == 0 || memmem(body.data, body.size, text.data, text.size));
}
