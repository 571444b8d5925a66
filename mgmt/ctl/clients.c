/* Picks connections by their protocol, whose name goes on with a version. */
#include "mgmt/ctl/ctl.h"

static bool speaks(const json_t *row, const char *protocol)
{
    return bytes_start_with(bytes_of(text_at(row, "protocol")), bytes_of(protocol));
}

bool select_mqtt(struct invocation *run, const json_t *row)
{
    return speaks(row, "MQTT");
}

bool select_web_mqtt(struct invocation *run, const json_t *row)
{
    return speaks(row, "Web MQTT");
}

bool select_stomp(struct invocation *run, const json_t *row)
{
    return speaks(row, "STOMP");
}
