#include <unistd.h>

#include "mgmt/ctl/ctl.h"

#define SERVICE_DATA_DIR "/var/lib/leveret"

enum { FIRST_OWN_OPTION = OPTION_HELP + 1 };

static const struct {
    const char *name;
    char letter;
    bool takes_value;
    const char *fallback;
} options[] = {
    [OPTION_DATA_DIR] = {"data-dir", 0, true, NULL},
    [OPTION_VHOST] = {"vhost", 'p', true, "/"},
    [OPTION_NODE] = {"node", 'n', true, NULL},
    [OPTION_QUIET] = {"quiet", 'q', false, NULL},
    [OPTION_SILENT] = {"silent", 's', false, NULL},
    [OPTION_NO_TABLE_HEADERS] = {"no-table-headers", 0, false, NULL},
    [OPTION_FORMATTER] = {"formatter", 0, true, "table"},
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
    {"parked", 0, false, NULL},
    {"description", 0, true, NULL},
};
static_assert(LENGTH(options) <= OPTION_NONE, "struct invocation has room for every option");

static const char general_help[] =
    "\nOptions of every command:\n"
    "  --data-dir DIR       the broker's data directory (default: $LEVERET_DATA_DIR, ./data or " SERVICE_DATA_DIR ")\n"
    "  -p, --vhost NAME     the vhost (default: /)\n"
    "  -q, --quiet          print only the result\n"
    "  -s, --silent         the same, and no table headers\n"
    "  --no-table-headers\n"
    "  --formatter json     print the result as JSON\n"
    "  -t, --timeout N      give up after N seconds of silence (default: 60; also 'infinity')\n"
    "  -n, --node NAME      fail unless that is the node of the data directory\n"
    "  --                   what follows is no option\n";

static _Noreturn void leave(struct invocation *run, int code)
{
    json_decref(run->retained);
    free(run->arguments);
    exit(code);
}

void fail(struct invocation *run, int code, const char *format, ...)
{
    char text[1024];
    FORMAT_ARGUMENTS(text, format);
    fflush(stdout);
    if (run->json)
        json_dumpf(retain_json(run, json_pack("{ss so}", "result", "error", "message", document_text(bytes_of(text)))),
                   stderr, JSON_COMPACT);
    else
        fprintf(stderr, "Error:\n%s", text);
    fputc('\n', stderr);
    leave(run, code);
}

static void print_usage(FILE *out, const struct ctl_command *command)
{
    fprintf(out, "Usage: leveretctl [OPTION]... %s%s%s\n", command->name, *command->usage ? " " : "", command->usage);
}

void fail_usage(struct invocation *run, const char *format, ...)
{
    char text[1024];
    FORMAT_ARGUMENTS(text, format);
    fprintf(stderr, "Error (argument validation): %s\n", text);
    if (run->command)
        print_usage(stderr, run->command);
    else
        fputs("'leveretctl help' lists the commands.\n", stderr);
    leave(run, EX_USAGE);
}

/* ---- Help ---- */

static void print_overview(FILE *out)
{
    fputs("Usage: leveretctl [OPTION]... COMMAND [ARGUMENT]...\n\nCommands:\n", out);
    for (const struct ctl_command *command = ctl_commands; command->name; command++)
        fprintf(out, "  %-30s %s\n", command->name, command->help);
    fprintf(out, "%s\n'leveretctl COMMAND --help' tells more.\n", general_help);
}

static void print_column_names(const char *label, const char *columns)
{
    fputs(label, stdout);
    for (struct bytes rest = bytes_of(columns); rest.size;) {
        struct bytes column = bytes_take_word(&rest, ' '), name = bytes_take_word(&column, '=');
        printf(" %.*s", BYTES_ARGS(name));
    }
    putchar('\n');
}

static void print_help(const struct ctl_command *command)
{
    print_usage(stdout, command);
    printf("\n%s.\n", command->help);
    if (command->columns)
        print_column_names("\nColumns:", command->columns);
    if (command->other_columns)
        print_column_names("Other columns:", command->other_columns);
    fputs(general_help, stdout);
}

/* ---- Arguments ---- */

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

static enum option find_option(const char *word)
{
    if (word[1] == '-')
        return option_named((struct bytes){(const uint8_t *)word + 2, strcspn(word + 2, "=")});
    for (enum option option = 0; option < LENGTH(options); option++)
        if (options[option].letter == word[1] && !word[2])
            return option;
    return OPTION_NONE;
}

/* Returns how many words it took. */
static int take_option(struct invocation *run, char **words)
{
    enum option option = find_option(words[0]);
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
static void take_words(struct invocation *run, char **words)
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

static const char *shift_argument(struct invocation *run)
{
    const char *first = run->arguments[0];
    if (first)
        memmove(run->arguments, run->arguments + 1, run->argument_count-- * sizeof *run->arguments);
    return first;
}

static const struct ctl_command *find_command(struct invocation *run, const char *name)
{
    for (const struct ctl_command *command = ctl_commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    fail_usage(run, "Command '%s' not found.", name);
}

static void check_arguments(struct invocation *run)
{
    const struct ctl_command *command = run->command;
    if (run->argument_count < command->min_arguments)
        fail_usage(run, "not enough arguments.");
    if (run->argument_count > command->max_arguments && command->max_arguments != ANY_NUMBER)
        fail_usage(run, "too many arguments.");
    for (size_t option = FIRST_OWN_OPTION; option < LENGTH(options); option++) {
        const char *name = options[option].name, *found = strstr(command->usage, name);
        if (run->options[option] && (!found || found == command->usage || found[-1] != '-'))
            fail_usage(run, "Invalid options for this command: --%s", name);
    }
    const char *formatter = option_value(run, OPTION_FORMATTER), *timeout = option_value(run, OPTION_TIMEOUT);
    uint64_t seconds = 0;
    if (strcmp(timeout, "infinity") != 0 && (!bytes_to_u64(bytes_of(timeout), &seconds) || seconds > INT32_MAX))
        fail_usage(run, "the timeout must be a number of seconds, or infinity");
    if (strcmp(formatter, "json") != 0 && strcmp(formatter, "table") != 0)
        fail_usage(run, "the formatter must be table or json");
    run->timeout = (unsigned)seconds;
    run->json = strcmp(formatter, "json") == 0;
    run->quiet = run->json || run->options[OPTION_QUIET] || run->options[OPTION_SILENT];
}

static void execute(struct invocation *run)
{
    const struct ctl_command *command = run->command;
    check_arguments(run);
    if (command->columns && !command->run) {
        print_listing(run, command->request);
        return;
    }
    print_banner(run, command->defers_banner ? NULL : command->banner);
    if (command->run) {
        command->run(run);
        return;
    }
    request(run, command->request, NULL, command->body);
    print_done(run, command->done);
}

/* The default is the installed service's directory, unless a broker has been run from the working directory. */
static const char *default_data_directory(void)
{
    const char *given = getenv("LEVERET_DATA_DIR");
    if (given)
        return given;
    return access("data/segments", F_OK) != 0 && access(SERVICE_DATA_DIR, F_OK) == 0 ? SERVICE_DATA_DIR : "data";
}

int main(int argc, char **argv)
{
    json_set_alloc_funcs(xmalloc, free);
    struct invocation run = {.arguments = xcalloc((size_t)argc + 1, sizeof *run.arguments), .retained = json_array()};
    run.options[OPTION_DATA_DIR] = default_data_directory();
    take_words(&run, argv + (argc > 0));
    const char *name = shift_argument(&run);
    bool wants_help = run.options[OPTION_HELP] || (name && strcmp(name, "help") == 0);
    if (name && strcmp(name, "help") == 0)
        name = shift_argument(&run);
    if (!name) {
        print_overview(wants_help ? stdout : stderr);
        leave(&run, wants_help ? EX_OK : EX_USAGE);
    }
    run.command = find_command(&run, name);
    if (wants_help)
        print_help(run.command);
    else
        execute(&run);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail(&run, EX_IOERR, "cannot write the output");
    leave(&run, EX_OK);
}
