#include "core/net/link.h"

/* Fewer bytes than this are cheaper to copy than to send with sendfile(). */
enum { SEND_FILE_MIN = 16 * 1024 };

struct link_name link_name(const struct link *link)
{
    struct link_name name;
    snprintf(name.text, sizeof name.text, "%s -> %s", address_format(&link->peer).text,
             address_format(&link->local).text);
    return name;
}

void link_add_stored(struct link *link, struct bytes bytes, int file, uint64_t position)
{
    if (file >= 0 && link->ops->send_file && !link->is_tls && bytes.size >= SEND_FILE_MIN)
        bytes = bytes_skip(bytes, link->ops->send_file(link, file, position, bytes.size));
    buffer_add(link_output(link), bytes);
}
