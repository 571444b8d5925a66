/* Sends requests: to the control socket, which passes those for another node on, or to a URL. */
#include <curl/curl.h>
#include <errno.h>
#include <unistd.h>

#include "core/base/histogram.h"
#include "core/net/control_socket.h"
#include "mgmt/ctl/ctl.h"
#include "mgmt/http/call.h"
#include "mgmt/http/forwarding.h"

int connect_to_broker(struct invocation *run)
{
    const char *directory = option_value(run, OPTION_DATA_DIR);
    int descriptor = control_socket_connect(directory);
    if (descriptor < 0)
        fail(run, EX_UNAVAILABLE, "cannot reach a broker at %s/" CONTROL_SOCKET_NAME ": %s\n%s", directory,
             strerror(-descriptor),
             descriptor == -EACCES ? "Only the broker's own user, and root, may use it."
                                   : "Is it running, and is --data-dir or LEVERET_DATA_DIR its data directory?");
    return descriptor;
}

struct reception {
    CURL *curl;
    struct download *download; /* May be NULL. */
    struct buffer text;
};

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct reception *reception = context;
    struct bytes bytes = {(const uint8_t *)data, count};
    long status = 0;
    curl_easy_getinfo(reception->curl, CURLINFO_RESPONSE_CODE, &status);
    if (reception->download && status == STATUS_OK)
        reception->download->take(reception->download, bytes);
    else
        buffer_add(&reception->text, bytes);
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

/* Returns the descriptor that keeps the socket's address valid, or -1. */
static int set_destination(CURL *curl, struct invocation *run, struct bytes path)
{
    const char *given = run->options[OPTION_URL], *base = given ? given : "http://localhost";
    struct buffer url = {0};
    buffer_format(&url, "%s%sapi/%.*s", base, *base && strchr(base, '\0')[-1] == '/' ? "" : "/", BYTES_ARGS(path));
    curl_easy_setopt(curl, CURLOPT_URL, retain_buffer(run, &url));
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    if (given) {
        curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
        curl_easy_setopt(curl, CURLOPT_NETRC, (long)CURL_NETRC_OPTIONAL);
        if (run->options[OPTION_CACERT])
            curl_easy_setopt(curl, CURLOPT_CAINFO, run->options[OPTION_CACERT]);
        return -1;
    }
    struct sockaddr_un address;
    int directory = control_socket_address(option_value(run, OPTION_DATA_DIR), &address);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, address.sun_path);
    return directory;
}

static struct curl_slist *make_headers(struct invocation *run, const char *header)
{
    const char *node = run->options[OPTION_NODE];
    struct curl_slist *headers = curl_slist_append(curl_slist_append(NULL, "Expect:"), "Content-Type:");
    if (node) {
        char *line = xformat(FORWARDING_HEADER ": %.*s", (int)strcspn(node, "\r\n"), node);
        curl_slist_append(headers, line);
        free(line);
    }
    return header ? curl_slist_append(headers, header) : headers;
}

static struct response transfer(struct invocation *run, const char *target, const char *header, struct bytes body,
                                struct download *download, CURLcode *result)
{
    struct bytes path = bytes_of(target), method = bytes_take_word(&path, ' ');
    struct curl_slist *headers = make_headers(run, header);
    CURL *curl = curl_easy_init();
    int directory = set_destination(curl, run, path);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, retain_text(run, method));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.size ? (const char *)body.data : "");
    struct progress progress = {run->timeout * UINT64_C(1000000), histogram_clock(), 0};
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_stalled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &progress);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    struct reception reception = {.curl = curl, .download = download};
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reception);
    if (download)
        curl_easy_setopt(curl, CURLOPT_MAX_RECV_SPEED_LARGE, (curl_off_t)download->rate);
    *result = curl_easy_perform(curl);

    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    struct response answer = {.status = *result == CURLE_OK ? (int)status : 0, .text.size = reception.text.size};
    answer.text.data = (const uint8_t *)retain_buffer(run, &reception.text);
    struct curl_header *count;
    bool has_count = curl_easy_header(curl, "X-Message-Count", 0, CURLH_HEADER, -1, &count) == CURLHE_OK;
    answer.message_count = has_count ? retain_text(run, bytes_of(count->value)) : "0";
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    if (directory >= 0)
        close(directory);
    answer.body = retain_json(
        run, json_loadb((const char *)answer.text.data, answer.text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    return answer;
}

static struct response transfer_or_fail(struct invocation *run, const char *target, const char *header,
                                        struct bytes body, struct download *download)
{
    CURLcode result;
    struct response answer = transfer(run, target, header, body, download, &result);
    /* libcurl does not say why it could not connect, and a second attempt does. */
    if (result == CURLE_COULDNT_CONNECT && !run->options[OPTION_URL])
        close(connect_to_broker(run));
    if (result == CURLE_ABORTED_BY_CALLBACK)
        fail(run, EX_TEMPFAIL, "the broker has not answered in %u seconds", run->timeout);
    if (result != CURLE_OK)
        fail(run, EX_UNAVAILABLE, "%s: %s",
             run->options[OPTION_URL] ? "cannot use the broker at --url" : "lost the connection to the broker",
             curl_easy_strerror(result));
    if (text_is(answer.body, "error", "unreachable"))
        fail(run, EX_UNAVAILABLE, "%s", text_at(answer.body, "reason"));
    if (answer.status == STATUS_UNAUTHORIZED)
        fail(run, EX_NOPERM, "access is refused: %s",
             answer.body ? text_at(answer.body, "reason") : "put a user and a password in the URL, or in ~/.netrc");
    return answer;
}

struct response request_raw(struct invocation *run, const char *target, const char *header, struct bytes body)
{
    if (run->options[OPTION_NODE] && !run->node_name)
        node_state(run, true);
    return transfer_or_fail(run, target, header, body, NULL);
}

struct response request_download(struct invocation *run, const char *target, struct bytes body,
                                 struct download *download)
{
    return transfer_or_fail(run, target, NULL, body, download);
}

/* A GET that returns, with a status of zero, if the node cannot be reached. */
static struct response request_if_up(struct invocation *run, const char *target)
{
    struct response answer = transfer(run, target, NULL, BYTES(""), NULL, &(CURLcode){0});
    return text_is(answer.body, "error", "unreachable") ? (struct response){0} : answer;
}

/* An HTTP port answers only while the broker runs, and passes nothing on. So it must be that of the node itself. */
static json_t *state_through_api(struct invocation *run)
{
    struct response answer = transfer_or_fail(run, "GET overview?columns=node", NULL, BYTES(""), NULL);
    const char *wanted = run->options[OPTION_NODE], *name = text_at(answer.body, "node");
    struct bytes rest = bytes_of(name);
    if (!*name)
        fail(run, EX_UNAVAILABLE, "the answer, with the status %d, is not a broker's", answer.status);
    if (wanted && strcmp(wanted, name) != 0 && !bytes_equal(bytes_of(wanted), bytes_take_word(&rest, '@')))
        fail(run, EX_UNAVAILABLE, "cannot reach the node %s from %s this way; address that node itself", wanted, name);
    return retain_json(run, json_pack("{ss ss}", "name", name, "state", "running"));
}

json_t *node_state(struct invocation *run, bool required)
{
    const char *target = "GET node/state";
    struct response answer =
        required ? transfer_or_fail(run, target, NULL, BYTES(""), NULL) : request_if_up(run, target);
    if (answer.status == 0)
        return NULL;
    if (answer.status == STATUS_UNAVAILABLE && required)
        fail(run, EX_UNAVAILABLE, "cannot reach the node %s, because %s", option_value(run, OPTION_NODE),
             text_at(answer.body, "reason"));
    if (answer.status == STATUS_UNAVAILABLE)
        return NULL;
    json_t *state = answer.status == STATUS_OK ? answer.body : state_through_api(run);
    run->node_name = text_at(state, "name");
    return state;
}

bool node_is_local(struct invocation *run)
{
    struct invocation local = *run;
    local.options[OPTION_NODE] = NULL;
    return !run->options[OPTION_URL] && text_is(node_state(&local, true), "name", expand(run, "{node}"));
}
