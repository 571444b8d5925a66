/* plugins.h: RabbitMQ's plugins by name, and the file enabled_plugins that lists them. Leveret loads no code: what it
 * has of a plugin is built in, and enabling one at most opens its port or starts its events. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"

/* The plugins whose state changes what the broker does. They are the first rows of the table. */
enum plugin {
    PLUGIN_MANAGEMENT,
    PLUGIN_PROMETHEUS,
    PLUGIN_STREAM,
    PLUGIN_EVENT_EXCHANGE,
    PLUGIN_MQTT,
    PLUGIN_STOMP,
    PLUGIN_WEB_MQTT,
    PLUGIN_WEB_STOMP,
    PLUGIN_WEB_AMQP,
};

enum plugin_support {
    PLUGIN_BUILT_IN,
    PLUGIN_ABSENT, /* Enabling it is reported. Whatever needs it is refused when it is used. */
    PLUGIN_UNSAFE, /* Leveret lacks it, and ignoring it would change who gets in or which cluster forms. */
};

struct plugin_row {
    const char *name;
    enum plugin_support support;
    const char *needs; /* Another plugin that it enables, or NULL. */
};

/* Ends with a row that has no name. A set of plugins has a bit for each row. */
extern const struct plugin_row plugin_rows[];

#define PLUGIN_BIT(index) (UINT64_C(1) << (index))
/* What is enabled where there is no file. */
uint64_t plugins_default(void);
/* Returns -1 for an unknown name. */
int plugin_find(struct bytes name);
/* Adds the plugins that those in the set need. */
uint64_t plugins_with_dependencies(uint64_t set);
/* Reads names that are separated by commas, with or without the file's brackets, full stop and comments. A plugin that
 * Leveret lacks is logged and left out or, if that is not safe, refused. */
bool plugins_parse(struct bytes text, uint64_t *set, struct error *err);
/* Leaves `set` as it is if there is no such file. */
bool plugins_read_file(const char *path, uint64_t *set, struct error *err);
/* Appends the contents of a file. */
void plugins_format(struct buffer *out, uint64_t set);
