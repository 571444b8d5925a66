/* The commands of rabbitmq-plugins. A change is written to the file enabled_plugins, and then sent to the broker. */
#include <errno.h>

#include "mgmt/ctl/ctl.h"
#include "mgmt/plugins.h"
#include "policy/pattern.h"

struct plugin_state {
    const char *path;
    uint64_t enabled;
    bool is_up; /* The broker's process runs. */
};

/* A broker that is down would find the file in the same way. */
static const char *default_path(struct invocation *run)
{
    const char *given = getenv("RABBITMQ_ENABLED_PLUGINS_FILE"), *config = getenv("RABBITMQ_CONFIG_FILE");
    if (given && *given)
        return given;
    if (!config || !*config)
        return expand(run, "{data-dir}/enabled_plugins");
    const char *slash = strrchr(config, '/');
    struct buffer path = {0};
    buffer_format(&path, "%.*senabled_plugins", slash ? (int)(slash + 1 - config) : 0, config);
    return retain_buffer(run, &path);
}

static struct plugin_state read_state(struct invocation *run)
{
    const json_t *node = node_state(run, run->options[OPTION_ONLINE] || run->options[OPTION_URL]);
    struct plugin_state state = {node ? text_at(node, "plugins_file") : default_path(run), plugins_default(), node};
    struct error err;
    if (!node)
        run->node_name = "this machine";
    if (text_is(node, "state", "running")) {
        const json_t *row = request(run, "GET node?columns=enabled_plugins", NULL, NULL).body;
        state.enabled = 0;
        for (int i = 0; plugin_rows[i].name; i++)
            state.enabled |= has_text(json_object_get(row, "enabled_plugins"), plugin_rows[i].name) ? PLUGIN_BIT(i) : 0;
    }
    /* The file may hold a change that was made with --offline. */
    if ((!node || node_is_local(run)) && !plugins_read_file(state.path, &state.enabled, &err))
        fail(run, EX_DATAERR, "%s", err.text);
    return state;
}

static void print_plugin(const struct invocation *run, const json_t *row)
{
    const char *mark = text_is(row, "enabled", "enabled") ? "E" : text_is(row, "enabled", "implicit") ? "e" : " ";
    if (option_text(run, "minimal"))
        puts(text_at(row, "name"));
    else
        printf("[%s%s] %-39s %s\n", mark, json_is_true(json_object_get(row, "running")) ? "*" : " ",
               text_at(row, "name"), text_at(row, "version"));
}

void run_list_plugins(struct invocation *run)
{
    if (run->argument_count == 0)
        run->arguments[run->argument_count++] = ".*";
    struct plugin_state state = read_state(run);
    struct error err;
    struct pattern *pattern = pattern_compile(bytes_of(run->arguments[0]), &err);
    if (!pattern)
        fail_usage(run, "%s", err.text);
    uint64_t active = plugins_with_dependencies(state.enabled), shown = UINT64_MAX;
    if (option_text(run, "implicitly-enabled") || option_text(run, "enabled"))
        shown = option_text(run, "implicitly-enabled") ? active : state.enabled;
    json_t *rows = json_array();
    for (int i = 0; plugin_rows[i].name; i++) {
        const char *how = state.enabled & PLUGIN_BIT(i) ? "enabled"
                          : active & PLUGIN_BIT(i)      ? "implicit"
                                                        : "not_enabled";
        if (plugin_rows[i].support == PLUGIN_BUILT_IN && (shown & PLUGIN_BIT(i)) &&
            pattern_matches(pattern, bytes_of(plugin_rows[i].name)))
            json_array_append_new(rows,
                                  json_pack("{ss ss sb ss}", "name", plugin_rows[i].name, "enabled", how, "running",
                                            state.is_up && (active & PLUGIN_BIT(i)), "version", LEVERET_VERSION));
    }
    pattern_free(pattern);
    print_banner(run, run->command->banner);
    if (print_if_structured(run,
                            retain_json(run, json_pack("{ss ss so}", "status", state.is_up ? "running" : "node_down",
                                                       "format", "normal", "plugins", rows))))
        return;
    if (!option_text(run, "minimal"))
        print_banner(run, " Configured: E = explicitly enabled; e = implicitly enabled\n"
                          " | Status: * = running on {node}\n |/");
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_plugin(run, json_array_get(rows, i));
}

/* A plugin that Leveret lacks ends the program if `required`. */
static uint64_t named_plugins(struct invocation *run, bool required)
{
    uint64_t set = 0;
    for (int i = 0; run->options[OPTION_ALL] && plugin_rows[i].name; i++)
        set |= plugin_rows[i].support == PLUGIN_BUILT_IN ? PLUGIN_BIT(i) : 0;
    for (size_t i = 0; i < run->argument_count; i++) {
        int index = plugin_find(bytes_of(run->arguments[i]));
        if (index >= 0 && plugin_rows[index].support == PLUGIN_BUILT_IN)
            set |= PLUGIN_BIT(index);
        else if (required)
            fail(run, EX_SOFTWARE,
                 "{:plugins_not_found, [:%s]}\nLeveret loads no plugins. 'list' shows what is built in.",
                 run->arguments[i]);
    }
    return set;
}

static json_t *names_of(uint64_t set)
{
    json_t *names = json_array();
    for (int i = 0; plugin_rows[i].name; i++)
        if (set & PLUGIN_BIT(i))
            json_array_append_new(names, json_string(plugin_rows[i].name));
    return names;
}

static void print_set(const struct invocation *run, const char *verb, uint64_t set)
{
    if (set && !run->quiet)
        printf("The following plugins have been %s:\n", verb);
    for (int i = 0; !run->quiet && plugin_rows[i].name; i++)
        if (set & PLUGIN_BIT(i))
            printf("  %s\n", plugin_rows[i].name);
}

static void change(struct invocation *run, struct plugin_state state, uint64_t enabled)
{
    if (state.is_up && !node_is_local(run))
        fail(run, EX_USAGE, "each node keeps its plugins in a file, so run this on that node's machine");
    print_banner(run, run->command->banner);
    struct buffer contents = {0};
    plugins_format(&contents, enabled);
    const char *text = retain_buffer(run, &contents);
    FILE *file = enabled == state.enabled ? NULL : fopen(state.path, "we");
    if (enabled != state.enabled && (!file || fputs(text, file) < 0 || fclose(file) != 0))
        fail(run, EX_CANTCREAT, "cannot write %s: %s", state.path, strerror(errno));
    uint64_t before = plugins_with_dependencies(state.enabled), after = plugins_with_dependencies(enabled);
    print_set(run, "configured", after);
    if (state.is_up && !run->options[OPTION_OFFLINE]) {
        print_banner(run, "Applying plugin configuration to {node}...");
        run->arguments[0] = text;
        run->argument_count = 1;
        request(run, "PUT node/plugins", NULL, "plugins={1}");
    }
    print_set(run, "enabled", after & ~before);
    print_set(run, "disabled", before & ~after);
    print_banner(run, before == after ? "Plugin configuration unchanged." : NULL);
    print_if_structured(run,
                        retain_json(run, json_pack("{so so so}", "set", names_of(after), "started",
                                                   names_of(after & ~before), "stopped", names_of(before & ~after))));
}

static void require_names(struct invocation *run)
{
    if (run->argument_count == 0 && !run->options[OPTION_ALL])
        fail_usage(run, "not enough arguments.");
}

void run_enable_plugins(struct invocation *run)
{
    require_names(run);
    struct plugin_state state = read_state(run);
    change(run, state, state.enabled | named_plugins(run, true));
}

/* The plugins that need a disabled one go too. */
void run_disable_plugins(struct invocation *run)
{
    require_names(run);
    struct plugin_state state = read_state(run);
    uint64_t unwanted = named_plugins(run, false), enabled = state.enabled;
    for (int i = 0; plugin_rows[i].name; i++)
        if (plugins_with_dependencies(PLUGIN_BIT(i)) & unwanted)
            enabled &= ~PLUGIN_BIT(i);
    change(run, state, enabled);
}

void run_set_plugins(struct invocation *run)
{
    change(run, read_state(run), named_plugins(run, true));
}

void run_is_enabled(struct invocation *run)
{
    uint64_t active = plugins_with_dependencies(read_state(run).enabled);
    for (size_t i = 0; i < run->argument_count; i++) {
        int index = plugin_find(bytes_of(run->arguments[i]));
        if (index < 0 || !(active & PLUGIN_BIT(index)))
            fail(run, EX_UNAVAILABLE, "Plugin %s is not enabled on node %s", run->arguments[i], expand(run, "{node}"));
    }
    print_done(run, run->argument_count > 1 ? "Plugins {1}, {*} are enabled on node {node}"
                                            : "Plugin {1} is enabled on node {node}");
}

void run_plugin_directories(struct invocation *run)
{
    const char *path = read_state(run).path;
    if (!print_if_structured(run, retain_json(run, json_pack("{ss}", "enabled_plugins_file", path))))
        printf("Enabled plugins file: %s\n", path);
}
