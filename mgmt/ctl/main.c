/* Finds the tool and the command that are meant, and runs it. */
#include <errno.h>
#include <stdarg.h>

#include "mgmt/ctl/ctl.h"

static const struct tool tools[] = {
    {"leveretctl", "Leveret", NULL, NULL},
    {"rabbitmqctl", "RabbitMQ", NULL, NULL},
    {"rabbitmq-diagnostics", "RabbitMQ", NULL, NULL},
    {"rabbitmq-upgrade", "RabbitMQ", NULL, NULL},
    {"rabbitmq-queues", "RabbitMQ", "quorum", NULL},
    {"rabbitmq-streams", "RabbitMQ", "stream", NULL},
    {"rabbitmq-plugins", "RabbitMQ", NULL, "_plugins"},
};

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

void fail_usage(struct invocation *run, const char *format, ...)
{
    char text[1024];
    FORMAT_ARGUMENTS(text, format);
    fflush(stdout);
    fprintf(stderr, "Error (argument validation): %s\n", text);
    if (run->command)
        print_usage(stderr, run);
    else
        fprintf(stderr, "'%s help' lists the commands.\n", run->tool->name);
    leave(run, EX_USAGE);
}

static const struct tool *find_tool(void)
{
    for (size_t i = 0; i < LENGTH(tools); i++)
        if (strcmp(tools[i].name, program_invocation_short_name) == 0)
            return &tools[i];
    return tools;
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
    const char *suffix = run->tool->suffix;
    for (const struct ctl_command *command = ctl_commands; command->name; command++) {
        const char *rest = strncmp(command->name, name, strlen(name)) == 0 ? command->name + strlen(name) : NULL;
        if (rest && (!*rest || (suffix && strcmp(rest, suffix) == 0)))
            return command;
    }
    if (refusal_for(name))
        fail(run, EX_USAGE, "Leveret has no command %s. %s", name, refusal_for(name));
    fail_usage(run, "Command '%s' not found.", name);
}

static void check_arguments(struct invocation *run)
{
    const struct ctl_command *command = run->command;
    if (run->argument_count < command->min_arguments)
        fail_usage(run, "not enough arguments.");
    if (run->argument_count > command->max_arguments && command->max_arguments != ANY_NUMBER)
        fail_usage(run, "too many arguments.");
    options_check(run);
}

void run_command(struct invocation *run)
{
    const struct ctl_command *command = run->command;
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

int main(int argc, char **argv)
{
    json_set_alloc_funcs(xmalloc, free);
    struct invocation run = {.arguments = xcalloc((size_t)argc + 1, sizeof *run.arguments), .retained = json_array()};
    run.tool = find_tool();
    options_take(&run, argv + (argc > 0));
    const char *name = shift_argument(&run);
    bool wants_help = run.options[OPTION_HELP] || (name && strcmp(name, "help") == 0);
    if (name && strcmp(name, "help") == 0)
        name = shift_argument(&run);
    if (!name) {
        print_overview(wants_help ? stdout : stderr, run.tool);
        leave(&run, wants_help ? EX_OK : EX_USAGE);
    }
    run.command = find_command(&run, name);
    if (wants_help) {
        print_help(&run);
    } else {
        check_arguments(&run);
        run_command(&run);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        fail(&run, EX_IOERR, "cannot write the output");
    leave(&run, EX_OK);
}
