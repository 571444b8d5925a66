#include "harness/control.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/scratch.h"

struct deferred {
    const char *line;
    struct deferred *next;
};

static struct deferred *deferred;

static const char *required(const char *variable)
{
    const char *command = environment_get(variable, NULL);
    if (!command)
        cr_skip_test("%s is not set", variable);
    return command;
}

static const char *command_line(const char *const *words)
{
    const char *line = required("CONFORMANCE_CONTROL");
    for (; *words; words++)
        line = text_format("%s '%s'", line, text_replace(*words, "'", "'\\''"));
    return line;
}

/* The output goes through a file, since a pipe would be held open by a broker that the command starts. */
static bool run_shell(const char *line, const char **output)
{
    FILE *file = tmpfile();
    CHECK(file);
    /* rabbitmqctl is slow, so each command gets the time of a whole case. */
    check_start_watchdog();
    int status = system(text_format("exec </dev/null >/dev/fd/%d 2>&1; %s", fileno(file), line));

    char block[4096];
    *output = "";
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        *output = text_format("%s%.*s", *output, (int)size, block);
    fclose(file);
    return status == 0;
}

static const char *run_expecting(bool success, const char *line)
{
    const char *output;
    if (run_shell(line, &output) != success)
        check_fail("%s %s: %.600s", line, success ? "failed" : "succeeded", output);
    return output;
}

const char *control_run(bool must_succeed, const char *const *words)
{
    return run_expecting(must_succeed, command_line(words));
}

void control_defer(const char *const *words)
{
    deferred = scratch_copy(&(struct deferred){command_line(words), deferred}, sizeof *deferred);
}

void control_undo_all(void)
{
    for (const char *ignored; deferred; deferred = deferred->next)
        run_shell(deferred->line, &ignored);
}

const char *control_json(const char *text)
{
    return text_replace(text, "'", "\"");
}

struct login user_create(void)
{
    struct login login = broker_login();
    login.user = text_unique();
    login.password = text_unique();
    CONTROL_AT_END("delete_user", login.user);
    CONTROL("add_user", login.user, login.password);
    return login;
}

void user_permit(struct login login, const char *configure, const char *write, const char *read)
{
    CONTROL("set_permissions", "-p", login.vhost, login.user, configure, write, read);
}

struct login vhost_create(void)
{
    struct login login = broker_login();
    login.vhost = text_unique();
    CONTROL_AT_END("delete_vhost", login.vhost);
    CONTROL("add_vhost", login.vhost);
    user_permit(login, ".*", ".*", ".*");
    return login;
}

static const char *clear_command(struct policy policy)
{
    return policy.by_operator ? "clear_operator_policy" : "clear_policy";
}

struct policy policy_create(struct policy policy)
{
    policy.name = text_unique();
    CONTROL_AT_END(clear_command(policy), policy.name);
    policy_set(policy);
    return policy;
}

void policy_set(struct policy policy)
{
    /* Without a value for --apply-to, the list of words ends before it. */
    CONTROL(policy.by_operator ? "set_operator_policy" : "set_policy", policy.name, policy.pattern,
            control_json(policy.definition), "--priority", text_format("%d", policy.priority),
            policy.apply_to ? "--apply-to" : NULL, policy.apply_to);
}

void policy_clear(struct policy policy)
{
    CONTROL(clear_command(policy), policy.name);
}

static const char *restart_command(void)
{
    return required("CONFORMANCE_RESTART");
}

void broker_require_restart(void)
{
    restart_command();
}

struct channel *broker_restart(void)
{
    run_expecting(true, restart_command());
    return channel_connect();
}
