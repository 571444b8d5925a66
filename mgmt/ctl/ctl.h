/* ctl.h: leveretctl, a client of the HTTP API on the control socket. Most commands are one request, and so one row of a
 * table. Their texts and exit codes are rabbitmqctl's.
 * Ownership: the invocation retains what expand() and request() return until the program exits.
 * Failure: fail() prints the error and exits. */
#pragma once

#include <sysexits.h>

#include "mgmt/http/document.h"

enum option {
    OPTION_DATA_DIR,
    OPTION_VHOST,
    OPTION_NODE,
    OPTION_QUIET,
    OPTION_SILENT,
    OPTION_NO_TABLE_HEADERS,
    OPTION_FORMATTER,
    OPTION_TIMEOUT,
    OPTION_LONGNAMES,
    OPTION_HELP,
    /* A command takes one of the rest only if its usage names it. */
    OPTION_PRE_HASHED,
    OPTION_GLOBAL,
    OPTION_USER,
    OPTION_LIMIT,
    OPTION_FORMAT,
    OPTION_PARTITIONS,
    OPTION_BINDING_KEYS,
    OPTION_ROUTING_KEYS,
    OPTION_ROUTE_BY_HASH,
    OPTION_MAX_AGE,
    OPTION_LEADER_LOCATOR,
    OPTION_INITIAL_CLUSTER_SIZE,
    OPTION_ALL,
    OPTION_OFFSET,
    OPTION_WRITER,
    OPTION_DRY_RUN,
    OPTION_NONE = 64, /* The table in main.c has fewer rows. Those that are only looked up by name have no constant. */
};

struct invocation {
    const struct ctl_command *command;
    const char *options[OPTION_NONE]; /* NULL if not given; "true" for a flag that is. */
    const char **arguments;
    size_t argument_count;
    bool quiet, json;
    bool node_is_checked; /* Against --node. */
    unsigned timeout;     /* Seconds; zero for none. */
    json_t *retained;
};

/* In place of an exit code: a missing object is not an error. */
enum { EX_IGNORED = -1 };

/* In the texts, {1} to {9} stand for arguments, {*} for all but the first, {node} for the node's name, and any other
 * name in braces for an option. */
struct ctl_command {
    const char *name, *usage, *help;
    uint8_t min_arguments, max_arguments;
    const char *banner;
    const char *request; /* As in "PUT users/{1}". */
    /* Members with spaces between: KEY=TEXT for a string, KEY:=TEXT for JSON. One with an unset option is left out. */
    const char *body;
    const char *done;
    /* For a listing, with spaces between: NAME, or NAME=PATH in the row. The arguments may choose among both. */
    const char *columns, *other_columns;
    const char *user; /* The user who must exist. */
    /* Exit codes, where they are not EX_UNAVAILABLE: for a refusal, and for a missing vhost, user or other object. */
    int refused, no_vhost, no_user, missing;
    void (*run)(struct invocation *run); /* NULL for the request alone. */
    bool defers_banner;                  /* `run` prints the banner itself, because that depends on the arguments. */
};

enum { ANY_NUMBER = UINT8_MAX };

/* commands.c. It ends with a row that has no name. */
extern const struct ctl_command ctl_commands[];

/* main.c */
_Noreturn void fail(struct invocation *run, int code, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void fail_usage(struct invocation *run, const char *format, ...) PRINTF_LIKE(2);
/* `name` is without the dashes. Returns OPTION_NONE if there is no such option. */
enum option option_named(struct bytes name);
/* The option's value or its default, or NULL. */
const char *option_value(const struct invocation *run, enum option option);

/* request.c */
struct response {
    int status;
    struct bytes text;
    const char *message_count; /* The header X-Message-Count, or "0". */
    json_t *body;              /* NULL if it is empty. */
};

/* Keeps a copy, which ends with a NUL. */
const char *retain_text(struct invocation *run, struct bytes text);
/* Like retain_text(), and frees the buffer. */
const char *retain_buffer(struct invocation *run, struct buffer *buffer);
json_t *retain_json(struct invocation *run, json_t *value);
const char *expand(struct invocation *run, const char *text);
/* Like expand(), and percent-encodes the values. */
const char *expand_target(struct invocation *run, const char *target);
/* Returns a descriptor. Fails if --node names another node. */
int connect_to_broker(struct invocation *run);
/* `target` is already expanded. `header` is a whole line without its end, or NULL. */
struct response request_raw(struct invocation *run, const char *target, const char *header, struct bytes body);
/* Any answer but success ends the program as the command prescribes. */
void check_answer(struct invocation *run, struct response answer);
/* Expands `target` and `body` as for a command, sends the request, and checks the answer. */
struct response request(struct invocation *run, const char *target, const char *header, const char *body);

/* output.c */
/* Prints the text, expanded, unless the output is quiet. Accepts NULL. */
void print_banner(struct invocation *run, const char *text);
/* Prints a command's result, or as JSON that it went well. */
void print_done(struct invocation *run, const char *text);
void print_json(const json_t *value);
/* Prints the rows with all of the command's columns. */
void print_rows(struct invocation *run, const json_t *rows);
/* Requests `target`, and prints its rows. */
void print_listing(struct invocation *run, const char *target);

/* actions.c, diagnostics.c and streams.c: the commands that are more than one request. */
typedef void ctl_action(struct invocation *run);
ctl_action run_add_user, run_with_password, run_hash_password, run_clear_topic_permissions, run_clear_user_limits,
    run_list_vhost_limits, run_list_user_limits, run_set_memory_watermark, run_set_disk_limit, run_close_connections,
    run_close_all_connections, run_delete_queue, run_export_definitions, run_import_definitions, run_stop;
ctl_action run_status, run_await_startup, run_version, run_server_version, run_alarms, run_listeners,
    run_check_port_connectivity, run_cluster_status, run_member_status, run_join_cluster;
ctl_action run_add_super_stream, run_list_stream_tracking, run_list_rows, run_set_policy, run_redrive;
