/* The commands that change something, and need more than one fixed request. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "mgmt/ctl/ctl.h"

/* ---- Users ---- */

/* The last argument may be left out, and is then read from standard input, where `ps` does not show it. */
static void complete_password(struct invocation *run)
{
    if (run->argument_count == run->command->max_arguments)
        return;
    char *line = NULL;
    const char *typed = NULL;
    if (isatty(STDIN_FILENO))
        typed = getpass("Password: ");
    else if (getline(&line, &(size_t){0}, stdin) >= 0)
        typed = line;
    const char *password =
        typed ? retain_text(run, (struct bytes){(const uint8_t *)typed, strcspn(typed, "\r\n")}) : NULL;
    free(line);
    if (!password)
        fail(run, EX_DATAERR, "Password is not provided via argument or stdin");
    run->arguments[run->argument_count++] = password;
}

void run_add_user(struct invocation *run)
{
    complete_password(run);
    request(run, run->command->request, "If-None-Match: *",
            run->options[OPTION_PRE_HASHED] ? "tags= password_hash={2}" : "tags= password={2}");
    print_banner(run, run->command->done);
    print_done(run, NULL);
}

void run_with_password(struct invocation *run)
{
    complete_password(run);
    request(run, run->command->request, NULL, run->command->body);
    print_done(run, run->command->done);
}

static void print_texts(const char *label, const json_t *texts, const char *separator)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        printf("%s%s", i ? separator : label, json_string_value(json_array_get(texts, i)));
    if (json_array_size(texts))
        putchar('\n');
}

void run_authenticate_user(struct invocation *run)
{
    complete_password(run);
    json_t *login = request(run, run->command->request, NULL, run->command->body).body;
    document_set_string(login, "result", "ok");
    if (print_if_structured(run, login))
        return;
    print_done(run, run->command->done);
    if (run->quiet)
        return;
    if (*text_at(login, "refused_by"))
        printf("Refused by %s\n", text_at(login, "refused_by"));
    printf("Accepted by %s as '%s', with permissions from %s\n", text_at(login, "authenticated_by"),
           text_at(login, "name"), text_at(login, "authorized_by"));
    print_texts("Tags: ", json_object_get(login, "tags"), ", ");
    print_texts("Vhosts: ", json_object_get(login, "vhosts"), ", ");
    print_texts("Rights:\n  ", json_object_get(login, "rights"), "\n  ");
    if (json_object_get(login, "expires_in_seconds"))
        printf("Expires in %lld s\n", number_at(login, "expires_in_seconds"));
}

void run_hash_password(struct invocation *run)
{
    complete_password(run);
    puts(json_string_value(json_object_get(request(run, run->command->request, NULL, NULL).body, "ok")));
}

void run_set_permissions_globally(struct invocation *run)
{
    const json_t *vhosts = request(run, "GET vhosts?columns=name", NULL, NULL).body;
    for (size_t i = 0; i < json_array_size(vhosts); i++) {
        run->options[OPTION_VHOST] = text_at(json_array_get(vhosts, i), "name");
        request(run, run->command->request, NULL, run->command->body);
    }
    print_done(run, NULL);
}

void run_clear_topic_permissions(struct invocation *run)
{
    bool of_one = run->argument_count == 2;
    print_banner(run, of_one ? "Clearing topic permissions on \"{2}\" for user \"{1}\" in vhost \"{vhost}\" ..."
                             : "Clearing topic permissions for user \"{1}\" in vhost \"{vhost}\" ...");
    request(run, of_one ? "DELETE topic-permissions/{vhost}/{1}/{2}" : "DELETE topic-permissions/{vhost}/{1}", NULL,
            NULL);
    print_done(run, NULL);
}

/* ---- Limits ---- */

void run_clear_user_limits(struct invocation *run)
{
    if (strcmp(run->arguments[1], "all") == 0) {
        print_banner(run, "Clearing all limits for user \"{1}\" ...");
        request(run, "DELETE user-limits/{1}/max-connections", NULL, NULL);
        request(run, "DELETE user-limits/{1}/max-channels", NULL, NULL);
    } else {
        print_banner(run, "Clearing \"{2}\" limit for user \"{1}\" ...");
        request(run, "DELETE user-limits/{1}/{2}", NULL, NULL);
    }
    print_done(run, NULL);
}

static void list_limits(struct invocation *run, const char *banner, const char *of_all, const char *of_one)
{
    if (run->options[OPTION_GLOBAL]) {
        print_listing(run, of_all);
        return;
    }
    print_banner(run, banner);
    const json_t *limits = json_object_get(json_array_get(request(run, of_one, NULL, NULL).body, 0), "value");
    if (limits || run->json)
        print_json(limits ? limits : retain_json(run, json_object()));
    else
        putchar('\n');
}

void run_list_vhost_limits(struct invocation *run)
{
    list_limits(run, "Listing limits for vhost \"{vhost}\" ...", "GET vhost-limits", "GET vhost-limits/{vhost}");
}

void run_list_user_limits(struct invocation *run)
{
    if (!run->options[OPTION_USER])
        run->options[OPTION_USER] = "guest";
    list_limits(run, "Listing limits for user \"{user}\" ...", "GET user-limits", "GET user-limits/{user}");
}

/* `word` marks the form that takes two arguments. */
static bool has_word(struct invocation *run, const char *word)
{
    bool found = strcmp(run->arguments[0], word) == 0;
    if (run->argument_count != 1U + found)
        fail_usage(run, found ? "not enough arguments." : "too many arguments.");
    return found;
}

/* JSON has no ".5". */
static void set_share(struct invocation *run, const char *text)
{
    char *end, body[64];
    double share = strtod(text, &end);
    if (end == text || *end || !(share >= 0 && share < 1e9))
        fail_usage(run, "'%s' is no fraction", text);
    snprintf(body, sizeof body, "relative:=%.15g", share);
    request(run, run->command->request, NULL, body);
}

void run_set_memory_watermark(struct invocation *run)
{
    if (has_word(run, "absolute")) {
        print_banner(run, "Setting memory threshold on {node} to {2} bytes ...");
        request(run, run->command->request, NULL, "absolute={2}");
    } else {
        print_banner(run, "Setting memory threshold on {node} to {1} ...");
        set_share(run, run->arguments[0]);
    }
    print_done(run, NULL);
}

void run_set_disk_limit(struct invocation *run)
{
    if (has_word(run, "mem_relative")) {
        print_banner(run, "Setting disk free limit on {node} to {2} times the total RAM ...");
        set_share(run, run->arguments[1]);
    } else {
        print_banner(run, "Setting disk free limit on {node} to {1} bytes ...");
        request(run, run->command->request, NULL, "absolute={1}");
    }
    print_done(run, NULL);
}

/* ---- Connections ---- */

/* The reason is the last argument, which must not end the header's line. */
static const char *reason_header(struct invocation *run)
{
    char header[UINT8_MAX + sizeof "X-Reason: "];
    snprintf(header, sizeof header, "X-Reason: %s", run->arguments[run->argument_count - 1]);
    for (char *at = header; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    return retain_text(run, bytes_of(header));
}

void run_close_connections(struct invocation *run)
{
    request(run, run->command->request, reason_header(run), NULL);
    print_done(run, NULL);
}

void run_close_all_connections(struct invocation *run)
{
    bool everywhere = run->options[OPTION_GLOBAL];
    uint64_t limit = number_of(run, option_value(run, OPTION_LIMIT), "the limit");
    const char *in_vhost = limit ? "Closing {limit} connections in vhost {vhost}, reason: {1}..."
                                 : "Closing all connections in vhost {vhost}, reason: {1}...";
    print_banner(run,
                 everywhere ? "Closing all connections to node {node} (across all vhosts), reason: {1}..." : in_vhost);
    const char *target =
        everywhere ? "GET connections?columns=name,node" : "GET vhosts/{vhost}/connections?columns=name";
    const json_t *rows = request(run, target, NULL, NULL).body;
    const char *header = reason_header(run), *node = everywhere ? expand(run, "{node}") : NULL;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows) && (limit == 0 || count < limit); i++) {
        const json_t *row = json_array_get(rows, i);
        if (node && !bytes_equal(document_bytes(json_object_get(row, "node")), bytes_of(node)))
            continue;
        run->arguments[0] = json_string_value(json_object_get(row, "name"));
        request(run, "DELETE connections/{1}", header, NULL);
        count++;
    }
    char done[64];
    snprintf(done, sizeof done, "Closed %zu connections", count);
    print_done(run, done);
}

/* ---- Definitions ---- */

static const char *definitions_target(struct invocation *run, const char *whole, const char *of_vhost)
{
    if (strcmp(option_value(run, OPTION_FORMAT), "json") != 0)
        fail_usage(run, "the only format is json");
    return expand_target(run, run->options[OPTION_VHOST] ? of_vhost : whole);
}

/* Definitions hold password hashes, so an existing file is made private too. Pipes and devices are left alone. */
static int open_private(const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0)
        return -1;
    return !S_ISREG(status.st_mode) || (fchmod(file, S_IRUSR | S_IWUSR) == 0 && ftruncate(file, 0) == 0) ? file : -1;
}

void run_export_definitions(struct invocation *run)
{
    const char *path = run->arguments[0],
               *target = definitions_target(run, "GET definitions", "GET definitions/{vhost}");
    bool to_file = strcmp(path, "-") != 0;
    print_banner(run, to_file ? run->command->banner : NULL);
    struct response answer = request_raw(run, target, NULL, BYTES(""));
    check_answer(run, answer);
    if (option_text(run, "for-rabbitmq")) {
        struct buffer text = {0};
        adapt_for_rabbitmq(answer.body);
        document_write(&text, answer.body);
        answer.text = bytes_of(retain_buffer(run, &text));
    }
    int file = to_file ? open_private(path) : STDOUT_FILENO;
    if (file < 0 || dprintf(file, "%.*s\n", BYTES_ARGS(answer.text)) < 0 || (to_file && close(file) != 0))
        fail(run, EX_DATAERR, "cannot write %s: %s", path, strerror(errno));
}

void run_import_definitions(struct invocation *run)
{
    const char *target = definitions_target(run, "POST definitions", "POST definitions/{vhost}");
    bool from_file = run->argument_count && strcmp(run->arguments[0], "-") != 0;
    print_banner(run, from_file ? run->command->banner : "Importing definitions in JSON from standard input ...");
    struct buffer input = {0};
    struct error err;
    bool was_read = from_file ? file_read(&input, run->arguments[0], DOCUMENT_SIZE_MAX, &err)
                              : file_read_stream(&input, stdin, "standard input", DOCUMENT_SIZE_MAX, &err);
    struct bytes text = {.size = input.size};
    text.data = (const uint8_t *)retain_buffer(run, &input);
    if (!was_read)
        fail(run, EX_DATAERR, "%s", err.text);
    struct response answer = request_raw(run, target, NULL, text);
    check_answer(run, answer);
    const json_t *warnings = json_object_get(answer.body, "warnings");
    fflush(stdout);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(stderr, "Warning: %s\n", json_string_value(json_array_get(warnings, i)));
    print_done(run, NULL);
}

/* ---- Policies and rows ---- */

void run_set_policy(struct invocation *run)
{
    const struct ctl_command *command = run->command;
    bool is_real = !run->options[OPTION_DRY_RUN];
    print_banner(run, is_real ? command->banner : NULL);
    const json_t *report = request(run, command->request, NULL, command->body).body;
    if (is_real)
        print_done(run, command->done);
    else
        print_json(report);
}

void run_list_rows(struct invocation *run)
{
    print_rows(run, request(run, run->command->request, NULL, run->command->body).body);
}
