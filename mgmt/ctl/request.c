/* Fills in a command's texts, and asks the broker. */
#include "core/base/percent.h"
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
        return run->node_name ? run->node_name : text_at(node_state(run, true), "name");
    if (bytes_equal(name, BYTES("tool")))
        return run->tool->name;
    if (bytes_equal(name, BYTES("product")))
        return run->tool->product;
    if (bytes_equal(name, BYTES("queue-type")))
        return run->tool->queue_type;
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

/* ---- Refusals ---- */

static bool lacks(struct invocation *run, const char *collection, const char *name)
{
    char target[64];
    snprintf(target, sizeof target, "GET %s/%s?columns=name", collection, name);
    return request_raw(run, expand_target(run, target), NULL, BYTES("")).status == NOT_FOUND;
}

static bool begins_with_queue(const struct ctl_command *command)
{
    return strstr(command->usage, "] QUEUE ") || strstr(command->usage, "] STREAM ");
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
    if (text_is(answer.body, "error", "not_running"))
        fail(run, EX_USAGE, "this command requires the 'rabbit' app to be running on the target node: %s", reason);
    if (!is_missing)
        fail(run, command->refused ? command->refused : EX_UNAVAILABLE, "%s",
             reason ? reason : "the broker has refused the request");
    if (run->options[OPTION_URL] && command->request && strstr(command->request, " node/"))
        fail(run, EX_USAGE, "%s works only through the control socket, so run it on one of the cluster's machines",
             command->name);
    if (command->user && lacks(run, "users", command->user))
        fail_unless_ignored(run, command->no_user, "User ", expand(run, command->user));
    else if (strstr(command->usage, "--vhost") && lacks(run, "vhosts", "{vhost}"))
        fail_unless_ignored(run, command->no_vhost, "Virtual host ", option_value(run, OPTION_VHOST));
    else if (command->min_arguments > 1 && begins_with_queue(command) && lacks(run, "queues", "{vhost}/{1}"))
        fail_unless_ignored(run, command->missing, "", run->arguments[0]);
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

struct response request_json(struct invocation *run, const char *target, const json_t *body)
{
    struct buffer text = {0};
    document_write(&text, body);
    struct bytes kept = bytes_of(retain_buffer(run, &text));
    struct response answer = request_raw(run, expand_target(run, target), NULL, kept);
    check_answer(run, answer);
    return answer;
}
