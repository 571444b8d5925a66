/* What `help` prints. */
#include "mgmt/ctl/ctl.h"

static const char general_help[] =
    "\nOptions of every command:\n"
    "  --data-dir DIR       the broker's data directory (default: $LEVERET_DATA_DIR, ./data, /var/lib/leveret or\n"
    "                       /var/lib/rabbitmq/leveret)\n"
    "  --url URL            a broker's HTTP API instead, as in https://USER:PASSWORD@HOST:15671 (or $LEVERET_URL)\n"
    "  --cacert FILE        the authorities to trust for that, in place of the system's\n"
    "  -n, --node NAME      another node of the same cluster\n"
    "  -p, --vhost NAME     the vhost (default: /)\n"
    "  -q, --quiet          print only the result\n"
    "  -s, --silent         the same, and no table headers\n"
    "  --no-table-headers\n"
    "  --formatter NAME     table, json, csv, pretty_table or erlang\n"
    "  -t, --timeout N      give up after N seconds of silence (default: 60; also 'infinity')\n"
    "  --                   what follows is no option\n";

/* The name by which the tool offers the command. Empty if it does not. */
static struct bytes offered_name(const struct tool *tool, const struct ctl_command *command)
{
    const char *end = tool->suffix ? strstr(command->name, tool->suffix) : strchr(command->name, '\0');
    return (struct bytes){(const uint8_t *)command->name, end ? (size_t)(end - command->name) : 0};
}

void print_usage(FILE *out, const struct invocation *run)
{
    const struct ctl_command *command = run->command;
    struct bytes name = offered_name(run->tool, command);
    name = name.size ? name : bytes_of(command->name);
    fprintf(out, "Usage: %s [OPTION]... %.*s%s%s\n", run->tool->name, BYTES_ARGS(name), *command->usage ? " " : "",
            command->usage);
}

void print_overview(FILE *out, const struct tool *tool)
{
    fprintf(out, "Usage: %s [OPTION]... COMMAND [ARGUMENT]...\n\nCommands:\n", tool->name);
    for (const struct ctl_command *command = ctl_commands; command->name; command++)
        if (offered_name(tool, command).size)
            fprintf(out, "  %-30.*s %s\n", BYTES_ARGS(offered_name(tool, command)), command->help);
    fprintf(out, "%s\n'%s COMMAND --help' tells more.\n", general_help, tool->name);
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

void print_help(const struct invocation *run)
{
    const struct ctl_command *command = run->command;
    print_usage(stdout, run);
    printf("\n%s.\n", command->help);
    if (command->columns)
        print_column_names("\nColumns:", command->columns);
    if (command->other_columns)
        print_column_names("Other columns:", command->other_columns);
    fputs(general_help, stdout);
}
