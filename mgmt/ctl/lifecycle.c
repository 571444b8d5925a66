/* The commands that start and stop a node, or wait for it or its cluster. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/histogram.h"
#include "mgmt/ctl/ctl.h"
#include "mgmt/http/call.h"

/* What a poll fetches is freed, because a wait may last for days. */
bool await_condition(struct invocation *run, bool (*holds)(struct invocation *run))
{
    enum { FIRST_PAUSE = 10 * 1000, LONGEST_PAUSE = 500 * 1000 };
    uint64_t deadline = histogram_clock() + run->timeout * UINT64_C(1000000);
    for (useconds_t pause = FIRST_PAUSE;; pause = MIN(pause + pause / 4, LONGEST_PAUSE)) {
        size_t retained = json_array_size(run->retained);
        const char *node_name = run->node_name;
        if (holds(run))
            return true;
        run->node_name = node_name;
        while (json_array_size(run->retained) > retained)
            json_array_remove(run->retained, json_array_size(run->retained) - 1);
        if (run->timeout && histogram_clock() >= deadline)
            return false;
        usleep(pause);
    }
}

static void await_or_fail(struct invocation *run, bool (*holds)(struct invocation *run), const char *what)
{
    fflush(stdout);
    if (!await_condition(run, holds))
        fail(run, EX_TEMPFAIL, "timed out after %u seconds of waiting for %s", run->timeout, what);
}

/* ---- States ---- */

void run_ping(struct invocation *run)
{
    node_state(run, true);
    print_done(run, run->command->done);
}

#define IS_RUNNING "{product} on node {node} is fully booted and running"
#define IS_NOT_RUNNING "{product} on node {node} is not running or has not fully booted yet (check with is_booting)"

static void report_state(struct invocation *run, const char *state, const char *if_so, const char *if_not)
{
    bool is_so = text_is(node_state(run, true), "state", state);
    if (run->json)
        print_json(retain_json(run, json_pack("{sb}", "result", is_so)));
    else
        puts(expand(run, is_so ? if_so : if_not));
}

void run_is_running(struct invocation *run)
{
    report_state(run, "running", IS_RUNNING, IS_NOT_RUNNING);
}

void run_is_booting(struct invocation *run)
{
    report_state(run, "booting", "{product} on node {node} is booting",
                 "{product} on node {node} is fully booted (check with is_running), stopped or has not started "
                 "booting yet");
}

void run_check_running(struct invocation *run)
{
    if (!text_is(node_state(run, true), "state", "running"))
        fail(run, EX_UNAVAILABLE, "%s", expand(run, IS_NOT_RUNNING));
    print_done(run, IS_RUNNING);
}

/* ---- Starting ---- */

static bool is_running(struct invocation *run)
{
    return text_is(node_state(run, false), "state", "running");
}

void run_await_startup(struct invocation *run)
{
    /* After a timeout, the second call names the cause if there is no broker at all. */
    if (!await_condition(run, is_running))
        fail(run, EX_TEMPFAIL, "the broker is still %s after %u seconds", text_at(node_state(run, true), "state"),
             run->timeout);
    print_done(run, NULL);
}

/* Returns zero while the file is missing or empty. */
static pid_t awaited_process(struct invocation *run)
{
    if (run->argument_count == 0)
        return (pid_t)number_of(run, option_text(run, "pid"), "--pid");
    struct buffer text = {0};
    file_read(&text, run->arguments[0], KIB, &(struct error){0});
    return (pid_t)strtol(retain_buffer(run, &text), NULL, 10);
}

static bool has_process_started(struct invocation *run)
{
    pid_t process = awaited_process(run);
    if (process > 0 && kill(process, 0) != 0 && errno == ESRCH)
        fail(run, EX_UNAVAILABLE, "the process %d is not running", process);
    return process > 0 && is_running(run);
}

void run_wait(struct invocation *run)
{
    if (run->argument_count == !!option_text(run, "pid"))
        fail_usage(run, "give either a pid file or --pid");
    await_or_fail(run, has_process_started, "the broker to start");
    print_banner(run, "Applications 'rabbit_and_plugins' are running on node '{node}'");
    print_done(run, NULL);
}

static bool has_settled(struct invocation *run)
{
    const json_t *state = node_state(run, true);
    return text_is(state, "state", "running") || text_is(state, "state", "stopped");
}

void run_start_app(struct invocation *run)
{
    await_or_fail(run, has_settled, "the node to finish starting or stopping");
    request(run, run->command->request, NULL, run->command->body);
    await_or_fail(run, has_settled, "the broker to start");
    const json_t *state = node_state(run, true);
    if (!text_is(state, "state", "running"))
        fail(run, EX_UNAVAILABLE, "the broker has not started: %s", text_at(state, "failure"));
    print_done(run, NULL);
}

/* A running node answers, and then starts again as a member. A stopped one joins at start_app. */
void run_join_cluster(struct invocation *run)
{
    bool was_running = text_is(node_state(run, true), "state", "running");
    request(run, run->command->request, NULL, run->command->body);
    if (was_running)
        await_or_fail(run, is_running, "the node to start as a member");
    print_done(run, NULL);
}

/* ---- Stopping ---- */

/* Another node that has stopped cannot be reached any more. */
static bool has_stopped(struct invocation *run)
{
    const json_t *state = node_state(run, false);
    return !state || text_is(state, "state", "stopped");
}

void run_stop_app(struct invocation *run)
{
    request(run, run->command->request, NULL, run->command->body);
    await_or_fail(run, has_stopped, "the broker to stop");
    print_done(run, NULL);
}

static void stop_process(struct invocation *run)
{
    int control = connect_to_broker(run);
    struct ucred peer = {0};
    getsockopt(control, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    close(control);
    int process = pidfd_open(peer.pid, 0);
    if (process < 0 || pidfd_send_signal(process, SIGTERM, NULL, 0) < 0)
        fail(run, EX_UNAVAILABLE, "cannot signal the broker's process: %s", strerror(errno));
    int limit = run->timeout ? (int)MIN(run->timeout, INT32_MAX / 1000) * 1000 : -1;
    if (poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, limit) != 1)
        fail(run, EX_TEMPFAIL, "the broker has not stopped in %u seconds", run->timeout);
    close(process);
    print_done(run, NULL);
}

void run_stop(struct invocation *run)
{
    if (option_text(run, "idempotent") && !node_state(run, false))
        return;
    print_banner(run, run->command->banner);
    if (node_is_local(run))
        stop_process(run);
    else
        run_stop_app(run);
}

/* ---- The cluster ---- */

static bool has_enough_nodes(struct invocation *run)
{
    const json_t *nodes = request(run, "GET nodes?columns=running", NULL, NULL).body;
    uint64_t running = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        running += json_is_true(json_object_get(json_array_get(nodes, i), "running"));
    return running >= number_of(run, run->arguments[0], "the count");
}

void run_await_online_nodes(struct invocation *run)
{
    await_or_fail(run, has_enough_nodes, "more nodes");
    print_done(run, NULL);
}

static bool passes(struct invocation *run, const char *check)
{
    return request_raw(run, check, NULL, BYTES("")).status == STATUS_OK;
}

static bool is_dispensable(struct invocation *run)
{
    return passes(run, "GET health/checks/node-is-quorum-critical");
}

void run_await_quorum_plus_one(struct invocation *run)
{
    if (json_array_size(request(run, "GET nodes?columns=name", NULL, NULL).body) == 1) {
        print_done(run, "Target node seems to be the only one in a single node cluster, the command does not apply");
        return;
    }
    await_or_fail(run, is_dispensable, "more members of this node's queues to be online");
    print_done(run, NULL);
}

/* Leveret runs no Erlang. These are the expressions that probes and provisioning tools use. */
void run_eval(struct invocation *run)
{
    struct buffer compact = {0};
    for (const char *at = run->arguments[0]; *at; at++)
        if (!strchr(" \t\r\n.", *at))
            buffer_add_u8(&compact, (uint8_t)*at);
    const char *expression = retain_buffer(run, &compact);
    if (strcmp(expression, "node()") == 0)
        puts(expand(run, "{node}"));
    else if (strcmp(expression, "rabbit_nodes:reached_target_cluster_size()") == 0)
        puts(passes(run, "GET health/checks/reached-target-cluster-size") ? "true" : "false");
    else if (strcmp(expression, "rabbit:is_running()") == 0 || strcmp(expression, "rabbit:is_booted()") == 0)
        puts(text_is(node_state(run, true), "state", "running") ? "true" : "false");
    else
        fail(run, EX_USAGE, "Leveret runs no Erlang code. Use another command or the HTTP API: '%s help' lists them.",
             run->tool->name);
}
