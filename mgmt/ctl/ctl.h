/* ctl.h: leveretctl, a client of the HTTP API, by default on the control socket. Most commands are one request, and so
 * one row of a table. Their texts and exit codes are rabbitmqctl's. Ownership: the invocation retains what expand() and
 * request() return until the program exits. Failure: fail() prints the error and exits. */
#pragma once

#include <sysexits.h>

#include "core/json/document.h"

enum option {
    OPTION_DATA_DIR,
    OPTION_URL,
    OPTION_CACERT,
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
    OPTION_ONLINE,
    OPTION_OFFLINE,
    OPTION_LOCAL,
    OPTION_NONE =
        96, /* The table in options.c has fewer rows. Those that are only looked up by name have no constant. */
};

enum formatter { FORMATTER_TABLE, FORMATTER_JSON, FORMATTER_CSV, FORMATTER_PRETTY_TABLE, FORMATTER_ERLANG };

/* A name that the program answers to. */
struct tool {
    const char *name, *product;
    const char *queue_type; /* The only type that grow and shrink act on, or NULL for all. */
    const char *suffix;     /* Completes the names of its commands, as "list" is short for "list_plugins". */
};

struct invocation {
    const struct tool *tool;
    const struct ctl_command *command;
    const char *options[OPTION_NONE]; /* NULL if not given; "true" for a flag that is. */
    const char **arguments;
    size_t argument_count;
    enum formatter formatter;
    bool quiet, json;
    unsigned timeout;      /* Seconds; zero for none. */
    const char *node_name; /* Of the node that the command is for. NULL until the broker has told it. */
    json_t *retained;
};

/* In place of an exit code: a missing object is not an error. */
enum { EX_IGNORED = -1 };

/* In the texts, {1} to {9} stand for arguments, {*} for all but the first, {node} for the node's name, {tool},
 * {product} and {queue-type} for the members of struct tool, and any other name in braces for an option. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the table's rows give the first members by position. */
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
    /* Picks the rows of a listing, which also have their "node", "state" and "protocol". NULL for all. */
    bool (*selects)(struct invocation *run, const json_t *row);
    const char *timeout; /* The default of --timeout, if it is not the usual one. */
    bool is_boxed;       /* RabbitMQ's tools draw lines around this table. */
    bool defers_banner;  /* `run` prints the banner itself, because that depends on the arguments. */
};

enum { ANY_NUMBER = UINT8_MAX };

/* commands.c. It ends with a row that has no name. */
extern const struct ctl_command ctl_commands[];

/* refusals.c. What to do instead of a command of RabbitMQ's that has no meaning here. NULL for any other name. */
const char *refusal_for(const char *name);

/* main.c */
void run_command(struct invocation *run);
_Noreturn void fail(struct invocation *run, int code, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void fail_usage(struct invocation *run, const char *format, ...) PRINTF_LIKE(2);

/* help.c */
void print_usage(FILE *out, const struct invocation *run);
void print_overview(FILE *out, const struct tool *tool);
void print_help(const struct invocation *run);

/* options.c */
/* Sorts the words of the command line into options and arguments. */
void options_take(struct invocation *run, char **words);
/* Checks the options against the command, and fills in what follows from them. */
void options_check(struct invocation *run);
/* `name` is without the dashes. Returns OPTION_NONE if there is no such option. */
enum option option_named(struct bytes name);
/* The option's value or its default, or NULL. */
const char *option_value(const struct invocation *run, enum option option);
/* As option_value(), for an option that has no constant. */
const char *option_text(const struct invocation *run, const char *name);
/* Ends the program if the text is not a number. */
uint64_t number_of(struct invocation *run, const char *text, const char *what);

/* transport.c */
struct response {
    int status; /* Zero if there was no answer. */
    struct bytes text;
    const char *message_count; /* The header X-Message-Count, or "0". */
    json_t *body;              /* NULL if it is empty. */
};

/* Returns a descriptor of the control socket. */
int connect_to_broker(struct invocation *run);
/* `target` is already expanded. `header` is a whole line without its end, or NULL. */
struct response request_raw(struct invocation *run, const char *target, const char *header, struct bytes body);
/* As request_raw(), but the body of a success goes to `take`, at no more than `rate` bytes a second unless that is
 * zero. */

struct download {
    void (*take)(struct download *download, struct bytes data);
    uint64_t rate;
};
struct response request_download(struct invocation *run, const char *target, struct bytes body,
                                 struct download *download);
/* The node's "name", "state" and "os_pid", as server/services/control.h describes them. If the node cannot be reached,
 * the program ends if `required`, and otherwise the result is NULL. */
json_t *node_state(struct invocation *run, bool required);
/* Whether the command is for the broker of the data directory. */
bool node_is_local(struct invocation *run);

/* request.c */
/* Keeps a copy, which ends with a NUL. */
const char *retain_text(struct invocation *run, struct bytes text);
/* Like retain_text(), and frees the buffer. */
const char *retain_buffer(struct invocation *run, struct buffer *buffer);
json_t *retain_json(struct invocation *run, json_t *value);
const char *expand(struct invocation *run, const char *text);
/* Like expand(), and percent-encodes the values. */
const char *expand_target(struct invocation *run, const char *target);
/* Any answer but success ends the program as the command prescribes. */
void check_answer(struct invocation *run, struct response answer);
/* Expands `target` and `body` as for a command, sends the request, and checks the answer. */
struct response request(struct invocation *run, const char *target, const char *header, const char *body);
/* As request(), with a body that is ready. */
struct response request_json(struct invocation *run, const char *target, const json_t *body);

/* output.c */
/* Prints the text, expanded, unless the output is quiet. Accepts NULL. */
void print_banner(struct invocation *run, const char *text);
/* Prints a command's result, or as JSON that it went well. */
void print_done(struct invocation *run, const char *text);
void print_json(const json_t *value);
/* Prints the value in the formatter's notation and returns true, unless that formatter is for tables. */
bool print_if_structured(const struct invocation *run, const json_t *value);
/* Prints the rows with the columns that the arguments choose, or else with the command's. */
void print_rows(struct invocation *run, const json_t *rows);
/* Requests `target`, and prints its rows. */
void print_listing(struct invocation *run, const char *target);

/* formatters.c. Each row is an object whose members are the cells, in order. */
void format_rows(enum formatter formatter, const json_t *rows, bool with_headers);
void format_erlang_term(const json_t *value);

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline bool text_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(text_at(object, key), text) == 0;
}

static inline long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Whether the array has the string. */
static inline bool has_text(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (bytes_equal(document_bytes(json_array_get(array, i)), bytes_of(text)))
            return true;
    return false;
}

/* The commands that are more than one request, by file. */
typedef void ctl_action(struct invocation *run);
typedef bool ctl_filter(struct invocation *run, const json_t *row);

/* actions.c */
ctl_action run_add_user, run_with_password, run_authenticate_user, run_hash_password, run_set_permissions_globally,
    run_clear_topic_permissions, run_clear_user_limits, run_list_vhost_limits, run_list_user_limits,
    run_set_memory_watermark, run_set_disk_limit, run_close_connections, run_close_all_connections,
    run_export_definitions, run_import_definitions, run_set_policy, run_list_rows;

/* queues.c */
ctl_action run_delete_queue, run_peek, run_move, run_list_dead_letters, run_list_matching_policies, run_check_leaders;
ctl_filter select_queue, select_unresponsive_queue;

/* clients.c */
ctl_filter select_mqtt, select_web_mqtt, select_stomp;

/* bridges.c */
ctl_action run_restart_link;
ctl_filter select_link;

/* for_rabbitmq.c */
void adapt_for_rabbitmq(json_t *definitions);

/* migrate.c */
ctl_action run_migrate;

/* storage.c */
#define TAKE_OWNERSHIP_REQUEST "POST object-store/streams/{vhost}/{1}/take-ownership"
#define TAKE_OWNERSHIP_BODY "force:={force}"
ctl_action run_backup, run_scrub, run_restore_stream;

/* streams.c */
ctl_action run_add_super_stream, run_list_stream_tracking, run_list_consumer_groups, run_list_group_consumers,
    run_reset_offset;

/* diagnostics.c */
ctl_action run_status, run_version, run_server_version, run_alarms, run_listeners, run_check_port_connectivity,
    run_memory_breakdown, run_log_location, run_log_tail, run_certificates, run_report;
json_t *alarms_of(struct invocation *run, const json_t *node);
void print_alarms(const json_t *alarms);
/* `for_cluster` names each listener's node. */
void print_listeners(const json_t *listeners, bool for_cluster);

/* cluster.c */
ctl_action run_cluster_status, run_member_status, run_stream_status, run_grow_or_shrink, run_rebalance,
    run_check_initial_sync, run_force_shrink;

/* lifecycle.c */
ctl_action run_ping, run_is_running, run_is_booting, run_check_running, run_wait, run_await_startup, run_stop,
    run_stop_app, run_start_app, run_join_cluster, run_await_online_nodes, run_await_quorum_plus_one, run_eval;
/* Polls the condition. Returns false if it does not hold within the timeout. */
bool await_condition(struct invocation *run, bool (*holds)(struct invocation *run));

/* plugins.c */
ctl_action run_list_plugins, run_enable_plugins, run_disable_plugins, run_set_plugins, run_is_enabled,
    run_plugin_directories;
