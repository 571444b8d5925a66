/* The options of the command line. */
#include <unistd.h>

#include "mgmt/ctl/ctl.h"

enum { FIRST_OWN_OPTION = OPTION_HELP + 1 };

static const struct {
    const char *name;
    char letter;
    bool takes_value;
    const char *fallback;
} options[] = {
    [OPTION_DATA_DIR] = {"data-dir", 0, true, NULL},
    [OPTION_URL] = {"url", 0, true, NULL},
    [OPTION_CACERT] = {"cacert", 0, true, NULL},
    [OPTION_VHOST] = {"vhost", 'p', true, "/"},
    [OPTION_NODE] = {"node", 'n', true, NULL},
    [OPTION_QUIET] = {"quiet", 'q', false, NULL},
    [OPTION_SILENT] = {"silent", 's', false, NULL},
    [OPTION_NO_TABLE_HEADERS] = {"no-table-headers", 0, false, NULL},
    [OPTION_FORMATTER] = {"formatter", 0, true, NULL},
    [OPTION_TIMEOUT] = {"timeout", 't', true, "60"},
    [OPTION_LONGNAMES] = {"longnames", 'l', false, NULL},
    [OPTION_HELP] = {"help", '?', false, NULL},
    [OPTION_PRE_HASHED] = {"pre-hashed-password", 0, false, NULL},
    [OPTION_GLOBAL] = {"global", 0, false, NULL},
    [OPTION_USER] = {"user", 0, true, NULL},
    [OPTION_LIMIT] = {"limit", 0, true, "0"},
    [OPTION_FORMAT] = {"format", 0, true, "json"},
    [OPTION_PARTITIONS] = {"partitions", 0, true, "3"},
    [OPTION_BINDING_KEYS] = {"binding-keys", 0, true, NULL},
    [OPTION_ROUTING_KEYS] = {"routing-keys", 0, true, NULL},
    [OPTION_ROUTE_BY_HASH] = {"route-by-hash", 0, false, NULL},
    [OPTION_MAX_AGE] = {"max-age", 0, true, NULL},
    [OPTION_LEADER_LOCATOR] = {"leader-locator", 0, true, NULL},
    [OPTION_INITIAL_CLUSTER_SIZE] = {"initial-cluster-size", 0, true, NULL},
    [OPTION_ALL] = {"all", 0, false, NULL},
    [OPTION_OFFSET] = {"offset", 0, false, NULL},
    [OPTION_WRITER] = {"writer", 0, false, NULL},
    [OPTION_DRY_RUN] = {"dry-run", 0, false, "false"},
    [OPTION_ONLINE] = {"online", 0, false, NULL},
    [OPTION_OFFLINE] = {"offline", 0, false, NULL},
    [OPTION_LOCAL] = {"local", 0, false, NULL},
    /* These are only ever looked up by name. */
    {"tags", 0, true, NULL},
    {"default-queue-type", 0, true, NULL},
    {"protected-from-deletion", 0, true, NULL},
    {"priority", 0, true, "0"},
    {"apply-to", 0, true, "all"},
    {"if-empty", 'e', false, "false"},
    {"if-unused", 'u', false, "false"},
    {"within", 0, true, "1"},
    {"unit", 0, true, "weeks"},
    {"vhost-pattern", 0, true, NULL},
    {"queue-pattern", 0, true, NULL},
    {"max-length-bytes", 0, true, NULL},
    {"stream-max-segment-size-bytes", 0, true, NULL},
    {"count", 0, true, NULL},
    {"encoding", 0, true, NULL},
    {"truncate", 0, true, NULL},
    {"reason", 0, true, NULL},
    {"headers", 0, true, NULL},
    {"contains", 0, true, NULL},
    {"scan-limit", 0, true, NULL},
    {"origin", 0, true, NULL},
    {"base64", 0, true, NULL},
    {"rate", 0, true, "50"},
    {"only-down", 0, false, NULL},
    {"for-rabbitmq", 0, false, NULL},
    {"id", 0, true, NULL},
    {"take-ownership", 0, false, NULL},
    {"force", 0, false, "false"},
    {"queues", 0, true, NULL},
    {"skip-unsupported", 0, false, NULL},
    {"amqp-port", 0, true, NULL},
    {"amqp-url", 0, true, NULL},
    {"stream-port", 0, true, NULL},
    {"stream-url", 0, true, NULL},
    {"parked", 0, false, NULL},
    {"description", 0, true, NULL},
    {"pid", 'P', true, NULL},
    {"number", 'N', true, "50"},
    {"stream", 0, true, NULL},
    {"reference", 0, true, NULL},
    {"object-type", 0, true, "queue"},
    {"across-all-vhosts", 0, false, NULL},
    {"errors-only", 0, false, NULL},
    {"minimal", 'm', false, NULL},
    {"verbose", 'v', false, NULL},
    {"enabled", 'E', false, NULL},
    {"implicitly-enabled", 'e', false, NULL},
    /* These are accepted for the sake of scripts, and change nothing. */
    {"disc", 0, false, NULL},
    {"ram", 0, false, NULL},
    {"membership", 0, true, NULL},
    {"queue-timeout", 0, true, NULL},
    {"idempotent", 0, false, NULL},
    {"wait", 0, false, NULL},
    {"opt-in", 0, false, NULL},
    {"experimental", 0, false, NULL},
    {"used", 0, false, NULL},
};
static_assert(LENGTH(options) <= OPTION_NONE, "struct invocation has room for every option");

enum option option_named(struct bytes name)
{
    for (enum option option = 0; option < LENGTH(options); option++)
        if (bytes_equal(name, bytes_of(options[option].name)))
            return option;
    return OPTION_NONE;
}

const char *option_value(const struct invocation *run, enum option option)
{
    return run->options[option] ? run->options[option] : options[option].fallback;
}

static enum option find_option(const struct invocation *run, const char *word)
{
    if (word[1] == '-')
        return option_named((struct bytes){(const uint8_t *)word + 2, strcspn(word + 2, "=")});
    /* To any other command, -e is --if-empty. */
    if (strcmp(word, "-e") == 0 && (run->tool->suffix || (run->argument_count && strstr(run->arguments[0], "plugins"))))
        return option_named(BYTES("implicitly-enabled"));
    for (enum option option = 0; option < LENGTH(options); option++)
        if (options[option].letter == word[1] && !word[2])
            return option;
    return OPTION_NONE;
}

/* Returns how many words it took. */
static int take_option(struct invocation *run, char **words)
{
    enum option option = find_option(run, words[0]);
    const char *attached = strchr(words[0], '=');
    if (option == OPTION_NONE)
        fail_usage(run, "Invalid options for this command: %s", words[0]);
    /* To list_stream_tracking, --offset is a flag. */
    bool has_offset =
        option == OPTION_OFFSET && run->argument_count && strcmp(run->arguments[0], "list_stream_tracking") != 0;
    if (!options[option].takes_value && !has_offset) {
        run->options[option] = attached && strcmp(attached, "=false") == 0 ? NULL : "true";
        return 1;
    }
    if (!attached && !words[1])
        fail_usage(run, "%s needs a value", words[0]);
    run->options[option] = attached ? attached + 1 : words[1];
    return attached ? 1 : 2;
}

/* Options may stand anywhere. A negative number is not an option. */
void options_take(struct invocation *run, char **words)
{
    for (bool options_ended = false; *words;) {
        const char *word = *words;
        if (options_ended || word[0] != '-' || word[1] == '\0' || (word[1] >= '0' && word[1] <= '9')) {
            run->arguments[run->argument_count++] = *words++;
        } else if (strcmp(word, "--") == 0) {
            options_ended = true;
            words++;
        } else {
            words += take_option(run, words);
        }
    }
}

const char *option_text(const struct invocation *run, const char *name)
{
    return option_value(run, option_named(bytes_of(name)));
}

uint64_t number_of(struct invocation *run, const char *text, const char *what)
{
    uint64_t number;
    if (!bytes_to_u64(bytes_of(text), &number))
        fail_usage(run, "%s must be a number", what);
    return number;
}

/* A broker that has been run from the working directory comes first, then the service, then the container. */
static const char *default_data_directory(void)
{
    static const char *const places[][2] = {{"data/segments", "data"},
                                            {"/var/lib/leveret/segments", "/var/lib/leveret"},
                                            {"/var/lib/rabbitmq/mnesia/leveret", "/var/lib/rabbitmq/mnesia/leveret"},
                                            {"/var/lib/rabbitmq/leveret", "/var/lib/rabbitmq/leveret"},
                                            {"/var/lib/leveret", "/var/lib/leveret"}};
    const char *given = getenv("LEVERET_DATA_DIR");
    for (size_t i = 0; !given && i < LENGTH(places); i++)
        if (access(places[i][0], F_OK) == 0)
            return places[i][1];
    return given ? given : "data";
}

static void choose_broker(struct invocation *run)
{
    const char *url = getenv("LEVERET_URL");
    if (url && *url && !run->options[OPTION_URL] && !run->options[OPTION_DATA_DIR])
        run->options[OPTION_URL] = url;
    if (!run->options[OPTION_DATA_DIR])
        run->options[OPTION_DATA_DIR] = default_data_directory();
}

static void choose_formatter(struct invocation *run)
{
    static const char *const names[] = {"table", "json", "csv", "pretty_table", "erlang", NULL};
    const char *given = run->options[OPTION_FORMATTER];
    bool is_boxed = run->command->is_boxed && strcmp(run->tool->product, "RabbitMQ") == 0;
    int formatter = bytes_find_word(names, bytes_of(given ? given : names[is_boxed ? FORMATTER_PRETTY_TABLE : 0]));
    if (formatter < 0)
        fail_usage(run, "the formatter must be table, json, csv, pretty_table or erlang");
    run->formatter = (enum formatter)formatter;
    run->json = run->formatter == FORMATTER_JSON;
    run->quiet =
        run->json || run->formatter == FORMATTER_CSV || run->options[OPTION_QUIET] || run->options[OPTION_SILENT];
}

static bool usage_names(const char *usage, const char *name)
{
    for (const char *at = usage; (at = strstr(at, "--")); at += 2)
        if (bytes_equal((struct bytes){(const uint8_t *)at + 2, strcspn(at + 2, " |]")}, bytes_of(name)))
            return true;
    return false;
}

void options_check(struct invocation *run)
{
    for (size_t option = FIRST_OWN_OPTION; option < LENGTH(options); option++)
        if (run->options[option] && !usage_names(run->command->usage, options[option].name))
            fail_usage(run, "Invalid options for this command: --%s", options[option].name);
    if (!run->options[OPTION_TIMEOUT])
        run->options[OPTION_TIMEOUT] = run->command->timeout;
    const char *timeout = option_value(run, OPTION_TIMEOUT);
    uint64_t seconds = 0;
    if (strcmp(timeout, "infinity") != 0 && (!bytes_to_u64(bytes_of(timeout), &seconds) || seconds > INT32_MAX))
        fail_usage(run, "the timeout must be a number of seconds, or infinity");
    run->timeout = (unsigned)seconds;
    choose_formatter(run);
    choose_broker(run);
}
