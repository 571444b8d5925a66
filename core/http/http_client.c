#include "core/http/http_client.h"

#include <curl/curl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/base/system_clock.h"

enum { POLL_TIME = 1000 /* Milliseconds. */ };
enum { IDLE_CONNECTIONS_MAX = 64, TRANSFER_BUFFER_SIZE = 256 * KIB, STALL_SPEED = KIB /* Bytes per second. */ };
/* libcurl visits every running transfer whenever one has work, so a server that hangs would keep the thread busy. */
enum { RUNNING_MAX = 64 };
enum { STATUS_OK = 200, STATUS_PARTIAL = 206, STATUS_REDIRECT = 300 };

/* It belongs to the thread from `submitted` to `finished`, except for the first three members. */
struct http_transfer {
    struct http_fetch *fetch; /* NULL once that has been cancelled. */
    struct http_client *client;
    atomic_bool is_cancelled;
    struct list link;
    CURL *curl;
    uint64_t deadline; /* In milliseconds of CLOCK_MONOTONIC, or zero for none. */
    bool is_running;
    struct buffer body;
    size_t size_max;
    struct curl_slist *headers;
    const struct bytes *slices;
    size_t slice_count, slice_index, slice_position; /* The last two say what is sent next. */
    struct fetch_range range;
    size_t range_size;
    CURLcode result;
    char detail[CURL_ERROR_SIZE];
};

struct http_client {
    struct reactor *reactor;
    CURLM *multi; /* NULL until the thread has started. */
    pthread_t thread;
    int notifier;
    struct watch watch;
    struct list waiting, running; /* These and their count are the thread's own. */
    size_t running_count;
    pthread_mutex_t lock;
    struct list submitted, finished;
    bool is_closing;
};

/* ---- On the thread ---- */

static int status_of(const struct http_transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static bool ignores_range(const struct http_transfer *transfer)
{
    int status = status_of(transfer);
    return transfer->range.size && status >= STATUS_OK && status < STATUS_REDIRECT && status != STATUS_PARTIAL;
}

static bool fills_range(const struct http_transfer *transfer)
{
    return transfer->range.size && status_of(transfer) == STATUS_PARTIAL;
}

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct http_transfer *transfer = context;
    if (ignores_range(transfer))
        return 0;
    if (fills_range(transfer)) {
        if (count > transfer->range.size - transfer->range_size)
            return 0;
        memcpy(transfer->range.space + transfer->range_size, data, count);
        transfer->range_size += count;
        return count;
    }
    if (count > transfer->size_max - transfer->body.size)
        return 0;
    buffer_add(&transfer->body, (struct bytes){(const uint8_t *)data, count});
    return count;
}

/* Moves on by up to `count` bytes of the request's body, and copies them unless `out` is NULL. */
static size_t advance_body(struct http_transfer *transfer, char *out, size_t count)
{
    size_t moved = 0;
    while (moved < count && transfer->slice_index < transfer->slice_count) {
        struct bytes rest = bytes_skip(transfer->slices[transfer->slice_index], transfer->slice_position);
        size_t size = MIN(rest.size, count - moved);
        if (out && size)
            memcpy(out + moved, rest.data, size);
        moved += size;
        transfer->slice_position = size == rest.size ? 0 : transfer->slice_position + size;
        transfer->slice_index += size == rest.size;
    }
    return moved;
}

static size_t read_body(char *out, size_t size, size_t count, void *context)
{
    return advance_body(context, out, size * count);
}

/* libcurl sends a body again if it finds that the server has closed a connection that was being reused. */
static int seek_body(void *context, curl_off_t position, int origin)
{
    struct http_transfer *transfer = context;
    if (origin != SEEK_SET || position < 0)
        return CURL_SEEKFUNC_CANTSEEK;
    transfer->slice_index = transfer->slice_position = 0;
    return advance_body(transfer, NULL, (size_t)position) == (size_t)position ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static void start_waiting(struct http_client *client)
{
    for (struct http_transfer *transfer;
         client->running_count < RUNNING_MAX && (transfer = LIST_POP(&client->waiting, struct http_transfer, link));) {
        uint64_t now = system_clock_milliseconds(CLOCK_MONOTONIC);
        if (transfer->deadline)
            curl_easy_setopt(transfer->curl, CURLOPT_TIMEOUT_MS, (long)(MAX(transfer->deadline, now + 1) - now));
        curl_multi_add_handle(client->multi, transfer->curl);
        list_add(&client->running, &transfer->link);
        transfer->is_running = true;
        client->running_count++;
    }
}

static void finish(struct http_client *client, struct http_transfer *transfer, CURLcode result)
{
    transfer->result = result;
    if (transfer->is_running)
        curl_multi_remove_handle(client->multi, transfer->curl);
    client->running_count -= transfer->is_running;
    list_remove(&transfer->link);
    pthread_mutex_lock(&client->lock);
    list_add(&client->finished, &transfer->link);
    pthread_mutex_unlock(&client->lock);
    eventfd_write(client->notifier, 1);
}

static void finish_cancelled(struct http_client *client, struct list *transfers)
{
    LIST_EACH (transfer, transfers, struct http_transfer, link)
        if (transfer->is_cancelled)
            finish(client, transfer, CURLE_ABORTED_BY_CALLBACK);
}

/* Returns false once the client is closing. */
static bool take_submitted(struct http_client *client)
{
    pthread_mutex_lock(&client->lock);
    list_move_all(&client->waiting, &client->submitted);
    bool is_closing = client->is_closing;
    pthread_mutex_unlock(&client->lock);
    finish_cancelled(client, &client->running);
    finish_cancelled(client, &client->waiting);
    start_waiting(client);
    return !is_closing;
}

static void *run(void *argument)
{
    struct http_client *client = argument;
    while (take_submitted(client)) {
        curl_multi_perform(client->multi, &(int){0});
        for (const CURLMsg *message; (message = curl_multi_info_read(client->multi, &(int){0}));) {
            char *transfer;
            curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
            finish(client, (struct http_transfer *)transfer, message->data.result);
        }
        if (list_empty(&client->waiting) || client->running_count == RUNNING_MAX)
            curl_multi_poll(client->multi, NULL, 0, POLL_TIME, NULL);
    }
    return NULL;
}

/* ---- On the loop ---- */

static const char *header_of(const struct http_transfer *transfer, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(transfer->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

static void report(struct http_transfer *transfer, struct http_fetch *fetch)
{
    int status = status_of(transfer);
    if (ignores_range(transfer))
        error_format(&fetch->err, ERROR_UNAVAILABLE, "status %d: the server has ignored the Range header", status);
    else if (transfer->result == CURLE_WRITE_ERROR)
        error_format(&fetch->err, ERROR_UNAVAILABLE, "the answer has more than %zu bytes (status %d)",
                     fills_range(transfer) ? transfer->range.size : transfer->size_max, status);
    else if (transfer->result != CURLE_OK)
        error_format(&fetch->err, ERROR_UNAVAILABLE, "%s",
                     transfer->detail[0] ? transfer->detail : curl_easy_strerror(transfer->result));
    fetch->status = fetch->err.code ? 0 : status;
    fetch->range_size = transfer->range_size;
    snprintf(fetch->content_range, sizeof fetch->content_range, "%s", header_of(transfer, "Content-Range"));
    fetch->has_etag = *header_of(transfer, "ETag") != 0;
    fetch->body = transfer->body;
    transfer->body = (struct buffer){0};
    fetch->transfer = NULL;
    loop_defer(&transfer->client->reactor->loop, &fetch->done);
}

static void take_finished(struct task *task)
{
    struct http_client *client = CONTAINER_OF(task, struct http_client, watch.task);
    struct list finished;
    list_init(&finished);
    eventfd_read(client->notifier, &(eventfd_t){0});
    pthread_mutex_lock(&client->lock);
    list_move_all(&finished, &client->finished);
    pthread_mutex_unlock(&client->lock);
    LIST_EACH (transfer, &finished, struct http_transfer, link) {
        if (transfer->fetch)
            report(transfer, transfer->fetch);
        curl_easy_cleanup(transfer->curl);
        curl_slist_free_all(transfer->headers);
        buffer_free(&transfer->body);
        free(transfer);
    }
}

static void start_thread(struct http_client *client)
{
    sigset_t all, before;
    sigfillset(&all);
    client->multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    /* By default the limit follows the number of transfers, so connections would be closed whenever that falls. */
    if (client->multi)
        curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!client->multi || pthread_create(&client->thread, NULL, run, client) != 0)
        logger_fatal("cannot start the HTTP client");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    watch_descriptor(&client->watch, client->reactor, client->notifier, take_finished);
}

static void set_tls(CURL *curl, const struct tls_options *tls)
{
    if (tls->authority_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, tls->authority_file);
        /* libcurl would trust the system's directory of authorities as well. */
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, tls->certificate_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, tls->key_file);
    curl_easy_setopt(curl, CURLOPT_KEYPASSWD, tls->password ? tls->password : "");
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, (long)tls->verify_peer);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, tls->verify_peer ? 2L : 0L);
    if (!tls->versions)
        return;
    /* libcurl takes a range. Its constants for the versions are in the order of ours. */
    long lowest = CURL_SSLVERSION_TLSv1_0 + __builtin_ctz(tls->versions);
    long highest = CURL_SSLVERSION_TLSv1_0 + 31 - __builtin_clz(tls->versions);
    curl_easy_setopt(curl, CURLOPT_SSLVERSION, lowest | highest << 16);
}

static struct http_transfer *prepare(struct http_client *client, struct http_fetch *fetch,
                                     const struct fetch_options *options)
{
    if (!client->multi)
        start_thread(client);
    http_fetch_end(fetch);
    struct http_transfer *transfer = fetch->transfer = xmalloc(sizeof *transfer);
    CURL *curl = xcheck(curl_easy_init());
    *transfer = (struct http_transfer){.fetch = fetch, .client = client, .curl = curl, .size_max = options->size_max};
    transfer->deadline = options->timeout ? system_clock_milliseconds(CLOCK_MONOTONIC) + options->timeout : 0;
    curl_easy_setopt(curl, CURLOPT_URL, options->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERNAME, options->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, options->password);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    set_tls(curl, options->tls);
    return transfer;
}

static void submit(struct http_transfer *transfer)
{
    struct http_client *client = transfer->client;
    pthread_mutex_lock(&client->lock);
    list_add(&client->submitted, &transfer->link);
    pthread_mutex_unlock(&client->lock);
    curl_multi_wakeup(client->multi);
}

void http_client_get(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options)
{
    submit(prepare(client, fetch, options));
}

static void set_body(struct http_transfer *transfer, const struct bytes *slices, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += slices[i].size;
    transfer->slices = slices;
    transfer->slice_count = count;
    CURL *curl = transfer->curl;
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)size);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_body);
    curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, seek_body);
    curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
}

static void set_range(struct http_transfer *transfer, struct fetch_range range)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "-%" PRIu64, range.position, range.position + range.size - 1);
    transfer->range = range;
    curl_easy_setopt(transfer->curl, CURLOPT_RANGE, text);
    curl_easy_setopt(transfer->curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER_SIZE);
}

void http_client_send(struct http_client *client, struct http_fetch *fetch, const struct fetch_options *options,
                      const struct transfer_options *more)
{
    struct http_transfer *transfer = prepare(client, fetch, options);
    CURL *curl = transfer->curl;
    for (const char *const *header = more->headers; header && *header; header++)
        transfer->headers = xcheck(curl_slist_append(transfer->headers, *header));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    /* HTTP/2 would put all transfers on one connection, whose window would then limit them together. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS,
                     more->connect_time ? (long)more->connect_time : 1000L * more->stall_time);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)more->stall_time);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_SPEED);
    if (more->signature)
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, more->signature);
    if (more->method == METHOD_PUT)
        set_body(transfer, more->body, more->body_count);
    else if (more->method == METHOD_DELETE)
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "DELETE");
    else if (more->form)
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, more->form);
    else if (more->range.size)
        set_range(transfer, more->range);
    submit(transfer);
}

void http_fetch_end(struct http_fetch *fetch)
{
    struct http_transfer *transfer = fetch->transfer;
    if (transfer) {
        transfer->fetch = NULL;
        transfer->is_cancelled = true;
        curl_multi_wakeup(transfer->client->multi);
    }
    task_cancel(&fetch->done);
    buffer_free(&fetch->body);
    *fetch = (struct http_fetch){.done.run = fetch->done.run};
}

bool http_client_takes_url(const char *url)
{
    CURLU *parts = xcheck(curl_url());
    bool is_valid = curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parts);
    return is_valid && !strchr(url, '#') &&
           (bytes_start_with(bytes_of(url), BYTES("http://")) || bytes_start_with(bytes_of(url), BYTES("https://")));
}

struct http_client *http_client_open(struct reactor *reactor)
{
    struct http_client *client = xmalloc(sizeof *client);
    *client = (struct http_client){
        .reactor = reactor, .notifier = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (client->notifier < 0)
        logger_fatal("cannot start the HTTP client: no descriptor is left");
    list_init(&client->waiting);
    list_init(&client->running);
    list_init(&client->submitted);
    list_init(&client->finished);
    return client;
}

void http_client_close(struct http_client *client)
{
    if (!client)
        return;
    if (client->multi) {
        pthread_mutex_lock(&client->lock);
        client->is_closing = true;
        pthread_mutex_unlock(&client->lock);
        curl_multi_wakeup(client->multi);
        pthread_join(client->thread, NULL);
        take_finished(&client->watch.task);
        watch_stop(&client->watch);
        curl_multi_cleanup(client->multi);
    }
    close(client->notifier);
    free(client);
}
