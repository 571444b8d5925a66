/* Fills in a command's texts, and asks the broker. */
#include <curl/curl.h>
#include <errno.h>
#include <unistd.h>

#include "core/base/histogram.h"
#include "core/base/percent.h"
#include "core/net/control_socket.h"
#include "mgmt/ctl/ctl.h"

enum { NOT_FOUND = 404, FIRST_FAILURE = 400 };

json_t *retain_json(struct invocation *run, json_t *value)
{
    json_array_append_new(run->retained, value);
    return value;
}

const char *retain_text(struct invocation *run, struct bytes text)
{
    return json_string_value(
        retain_json(run, json_stringn_nocheck(text.size ? (const char *)text.data : "", text.size)));
}

const char *retain_buffer(struct invocation *run, struct buffer *buffer)
{
    const char *text = retain_text(run, buffer_bytes(buffer));
    buffer_free(buffer);
    return text;
}

/* ---- Texts ---- */

/* Returns NULL if the variable is not set. */
static const char *variable(struct invocation *run, struct bytes name)
{
    uint64_t number;
    if (bytes_to_u64(name, &number))
        return number <= run->argument_count ? run->arguments[number - 1] : NULL;
    if (bytes_equal(name, BYTES("node")))
        return json_string_value(json_object_get(request(run, "GET node?columns=name", NULL, NULL).body, "name"));
    if (!bytes_equal(name, BYTES("*")))
        return option_named(name) != OPTION_NONE ? option_value(run, option_named(name)) : NULL;
    struct buffer list = {0};
    for (size_t i = 1; i < run->argument_count; i++)
        buffer_format(&list, "%s%s", i > 1 ? ", " : "", run->arguments[i]);
    return retain_buffer(run, &list);
}

/* Clears `*complete` if a variable is not set. */
static const char *fill(struct invocation *run, struct bytes rest, bool encode, bool *complete)
{
    const char *text = retain_text(run, bytes_take_word(&rest, '{'));
    while (rest.size) {
        /* This may end the program, so no buffer is held meanwhile. */
        const char *value = variable(run, bytes_take_word(&rest, '}'));
        struct bytes inserted = bytes_of(value ? value : "");
        struct buffer out = {0};
        *complete = *complete && value;
        buffer_add(&out, bytes_of(text));
        if (encode)
            buffer_commit(&out, percent_encode(buffer_reserve(&out, PERCENT_ESCAPE_SIZE * inserted.size), inserted));
        else
            buffer_add(&out, inserted);
        buffer_add(&out, bytes_take_word(&rest, '{'));
        text = retain_buffer(run, &out);
    }
    return text;
}

const char *expand(struct invocation *run, const char *text)
{
    return fill(run, bytes_of(text), false, &(bool){true});
}

const char *expand_target(struct invocation *run, const char *target)
{
    const char *filled = fill(run, bytes_of(target), true, &(bool){true});
    /* An empty last segment would name the whole collection. */
    if (filled[strcspn(filled, "?") - 1] == '/')
        fail_usage(run, "a name must not be empty");
    return filled;
}

static struct bytes make_body(struct invocation *run, const char *members)
{
    json_t *body = retain_json(run, json_object());
    for (struct bytes rest = bytes_of(members); rest.size;) {
        struct bytes member = bytes_take_word(&rest, ' '), key = bytes_take_word(&member, '=');
        bool is_json = key.data[key.size - 1] == ':', complete = true;
        const char *text = fill(run, member, false, &complete);
        struct error err;
        if (!complete)
            continue;
        json_t *value = is_json ? document_parse(bytes_of(text), &err) : json_string(text);
        if (!value)
            fail(run, EX_UNAVAILABLE, "the %.*s is %s", (int)key.size - is_json, (const char *)key.data,
                 is_json ? err.text : "not UTF-8");
        json_object_setn_new(body, (const char *)key.data, key.size - is_json, value);
    }
    struct buffer out = {0};
    document_write(&out, body);
    return bytes_of(retain_buffer(run, &out));
}

/* ---- Requests ---- */

/* The control socket leads to one node only, so a command that is meant for another must not run. As in rabbitmqctl, a
 * name without a host means a node on this machine. */
static void check_node(struct invocation *run)
{
    const char *wanted = run->options[OPTION_NODE];
    if (!wanted || run->node_is_checked)
        return;
    run->node_is_checked = true;
    const json_t *node = request_raw(run, "GET node?columns=name", NULL, BYTES("")).body;
    struct bytes name = document_bytes(json_object_get(node, "name")), rest = name;
    if (!name.size)
        fail(run, EX_UNAVAILABLE, "the broker does not tell its name, so it may not be the node %s", wanted);
    if (!bytes_equal(bytes_of(wanted), name) && !bytes_equal(bytes_of(wanted), bytes_take_word(&rest, '@')))
        fail(run, EX_UNAVAILABLE,
             "cannot reach the node %s: the broker of %s is %.*s\n"
             "Run leveretctl on that node's machine, with its data directory.",
             wanted, option_value(run, OPTION_DATA_DIR), BYTES_ARGS(name));
}

int connect_to_broker(struct invocation *run)
{
    check_node(run);
    const char *directory = option_value(run, OPTION_DATA_DIR);
    int descriptor = control_socket_connect(directory);
    if (descriptor < 0)
        fail(run, EX_UNAVAILABLE, "cannot reach a broker at %s/" CONTROL_SOCKET_NAME ": %s\n%s", directory,
             strerror(-descriptor),
             descriptor == -EACCES ? "Only the broker's own user, and root, may use it."
                                   : "Is it running, and is --data-dir or LEVERET_DATA_DIR its data directory?");
    return descriptor;
}

static size_t collect(char *data, size_t size, size_t count, void *buffer)
{
    buffer_add(buffer, (struct bytes){(const uint8_t *)data, count});
    return count;
}

struct progress {
    uint64_t timeout, last_change; /* Microseconds. */
    curl_off_t transferred;
};

/* libcurl's own low-speed limit averages over several seconds, which it would add to the timeout after any upload. */
static int is_stalled(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send, curl_off_t sent)
{
    struct progress *progress = context;
    if (progress->transferred != received + sent)
        *progress = (struct progress){progress->timeout, histogram_clock(), received + sent};
    return progress->timeout && histogram_clock() - progress->last_change >= progress->timeout;
}

struct response request_raw(struct invocation *run, const char *target, const char *header, struct bytes body)
{
    check_node(run);
    struct sockaddr_un address;
    int directory = control_socket_address(option_value(run, OPTION_DATA_DIR), &address);
    struct bytes path = bytes_of(target), method = bytes_take_word(&path, ' ');
    struct buffer url = {0}, text = {0};
    buffer_format(&url, "http://localhost/api/%.*s", BYTES_ARGS(path));
    struct curl_slist *headers = curl_slist_append(curl_slist_append(NULL, "Expect:"), "Content-Type:");
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, address.sun_path);
    curl_easy_setopt(curl, CURLOPT_URL, retain_buffer(run, &url));
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, retain_text(run, method));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, header ? curl_slist_append(headers, header) : headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.size ? (const char *)body.data : "");
    struct progress progress = {run->timeout * UINT64_C(1000000), histogram_clock(), 0};
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_stalled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &progress);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &text);
    CURLcode result = curl_easy_perform(curl);

    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    struct response answer = {.status = (int)status, .text.size = text.size};
    answer.text.data = (const uint8_t *)retain_buffer(run, &text);
    struct curl_header *count;
    bool has_count = curl_easy_header(curl, "X-Message-Count", 0, CURLH_HEADER, -1, &count) == CURLHE_OK;
    answer.message_count = has_count ? retain_text(run, bytes_of(count->value)) : "0";
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    close(directory);
    /* libcurl does not say why it could not connect, and a second attempt does. */
    if (result == CURLE_COULDNT_CONNECT)
        close(connect_to_broker(run));
    if (result == CURLE_ABORTED_BY_CALLBACK)
        fail(run, EX_TEMPFAIL, "the broker has not answered in %u seconds", run->timeout);
    if (result != CURLE_OK)
        fail(run, EX_UNAVAILABLE, "lost the connection to the broker: %s", curl_easy_strerror(result));
    answer.body = retain_json(
        run, json_loadb((const char *)answer.text.data, answer.text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    return answer;
}

/* ---- Refusals ---- */

static bool lacks(struct invocation *run, const char *collection, const char *name)
{
    char target[64];
    snprintf(target, sizeof target, "GET %s/%s?columns=name", collection, name);
    return request_raw(run, expand_target(run, target), NULL, BYTES("")).status == NOT_FOUND;
}

static void fail_unless_ignored(struct invocation *run, int code, const char *kind, const char *name)
{
    if (code != EX_IGNORED)
        fail(run, code ? code : EX_UNAVAILABLE, "%s'%s' does not exist", kind, name);
}

/* The API does not tell which of the things that a path names is missing, so we ask. */
void check_answer(struct invocation *run, struct response answer)
{
    const struct ctl_command *command = run->command;
    if (answer.status < FIRST_FAILURE)
        return;
    const char *reason = json_string_value(json_object_get(answer.body, "reason"));
    bool is_missing = answer.status == NOT_FOUND || (reason && strcmp(reason, "vhost_or_user_not_found") == 0);
    if (!is_missing)
        fail(run, command->refused ? command->refused : EX_UNAVAILABLE, "%s",
             reason ? reason : "the broker has refused the request");
    if (command->user && lacks(run, "users", command->user))
        fail_unless_ignored(run, command->no_user, "User ", expand(run, command->user));
    else if (strstr(command->usage, "--vhost") && lacks(run, "vhosts", "{vhost}"))
        fail_unless_ignored(run, command->no_vhost, "Virtual host ", option_value(run, OPTION_VHOST));
    else if (command->min_arguments > 0)
        fail_unless_ignored(run, command->missing, "", run->arguments[command->min_arguments - 1]);
    else
        fail(run, EX_UNAVAILABLE, "%s: what it acts on does not exist", command->name);
}

struct response request(struct invocation *run, const char *target, const char *header, const char *body)
{
    struct response answer =
        request_raw(run, expand_target(run, target), header, body ? make_body(run, body) : BYTES(""));
    check_answer(run, answer);
    return answer;
}
