#include "net/link.h"

#include <stdio.h>

struct link_name link_name(const struct link *link)
{
    struct link_name name;
    snprintf(name.text, sizeof name.text, "%s -> %s", address_format(&link->peer).text,
             address_format(&link->local).text);
    return name;
}
